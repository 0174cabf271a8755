"""Gymnasium envs, behind the env contract."""

import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

import gymnasium as gym
import numpy as np
import psutil
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import CloudpickleWrapper
from torch import Tensor

from unilab.rl.adapters import gymnasium_wrappers as wrappers
from unilab.rl.adapters.gymnasium_final_obs import FinalObservationGuard
from unilab.rl.adapters.gymnasium_spaces import (
    ByteImages,
    Flattened,
    actions_of,
    choice_counts,
    describe_array,
    is_image,
)
from unilab.rl.contracts.env import REPORTED_DONE, REPORTED_REWARD
from unilab.rl.contracts.errors import EnvContractError, SettingError
from unilab.rl.runtime.seed import check_seed
from unilab.rl.runtime.settings import own_copy

_ONE_EACH = (
    "Make a new env in each call, as `lambda: gymnasium.make(...)` does and `lambda: env` does not"
)
_RESET_API = (
    "reset must take `seed` and `options`, and return (observation, info), with an observation "
    "of the space's shape. The old Gym API, with neither seed nor info, is not supported"
)
_STEP_API = (
    "step must return (observation, reward, terminated, truncated, info), with an observation of "
    "the space's shape, one number as the reward, and a dict as the info. The old Gym API, with "
    "four values, is not supported"
)
# The code that calls an env's methods, and takes apart what they return.
_CALLERS = (
    *("gymnasium.vector.sync_vector_env", "gymnasium.vector.utils.", "gymnasium.wrappers."),
    *("gymnasium.core", "numpy.", "functools", "unilab.rl.adapters.gymnasium"),
)
# By the `id` of an unwrapped env, the adapter that started it last, which also keeps it alive.
_STARTED_BY: "WeakValueDictionary[int, GymnasiumVecEnv]" = WeakValueDictionary()


@dataclass
class GymnasiumState:
    """The result of one step."""

    obs: dict[str, Tensor]
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    info: dict[str, Any] = field(default_factory=dict)
    final_observation: dict[str, Tensor] | None = None


class GymnasiumVecEnv:
    """A Gymnasium `VectorEnv` in any autoreset mode, as an env that resets in the same step.

    Policies act in [-1, 1], which is stretched over each bounded action, and times `action_scale`
    for any other. Anything beyond the bounds is clipped, and a discrete action is one-hot.
    Without a `seed`, one is drawn from
    NumPy's global generator, so that each seeded worker gets episodes of its own.
    """

    device = torch.device("cpu")
    play_capabilities = SimpleNamespace(supports_physics_state_playback=False)
    _is_displaced = False

    def __init__(
        self,
        envs: VectorEnv,
        *,
        seed: int | None = None,
        max_episode_steps: int | None = None,
        action_scale: float | None = None,
    ) -> None:
        observations = envs.single_observation_space
        self._actions = actions_of(envs.single_action_space, action_scale)
        if not isinstance(observations, Box):
            raise EnvContractError(f"the env needs Box observations, but it has {observations}")
        if len(ids := wrappers.unwrapped_ids(envs)) > len(set(ids)):
            raise EnvContractError(f"several of the envs are one and the same object. {_ONE_EACH}")
        self.envs = envs
        self.num_envs = envs.num_envs
        self.observation_space = gym.spaces.flatten_space(observations)
        self.obs_groups_spec = {"obs": gym.spaces.flatdim(observations)}
        steps = max_episode_steps or (envs.spec and envs.spec.max_episode_steps) or 1000
        self.cfg = SimpleNamespace(max_episode_seconds=float(steps), ctrl_dt=1.0)
        self.state: GymnasiumState | None = None
        seed = np.random.randint(2**31) if seed is None else seed
        self._seed: int | None = check_seed(seed, "env.seed")

        #: Whether [-1, 1] covers only a part of the actions, and nobody has said which.
        self.needs_action_scale = self._actions.needs_scale
        #: Whether an episode has ended with no return recorded by Gymnasium.
        self.has_unrecorded_returns = False
        self._returns, self._ages = np.zeros(self.num_envs), np.zeros(self.num_envs, int)
        self._final_guard = FinalObservationGuard(envs)
        self._recorded_steps = wrappers.step_counter(envs)
        self._recorded_at_start = np.zeros(self.num_envs, int)
        self.action_space = self._actions.policy_space
        self.action_counts = choice_counts(envs.single_action_space)
        self._dtype = np.uint8 if is_image(observations) else np.float32

    def describe_spaces(self) -> dict[str, Any]:
        """What a checkpoint needs in order to act in the env's own units, as plain data."""
        whole = [describe_array(self.envs.single_observation_space)]
        first = next(iter(wrappers.rows_of(self.envs)), None)
        return {
            "observation": first.describe() if isinstance(first, Flattened) else whole,
            "action": self._actions.describe(),
            "is_normalized": wrappers.running_statistics(self.envs, "obs_rms"),
            "has_own_step": type(self).step is not GymnasiumVecEnv.step,
        }

    def init_state(self) -> GymnasiumState:
        self._take_over()
        observations, _ = _explained(self.envs.reset, _RESET_API, seed=self._seed)
        self._seed = None  # Later resets carry on from the envs' own generators.
        self._begin_episodes(np.ones(self.num_envs, dtype=np.bool_))
        nobody = torch.zeros(self.num_envs, dtype=torch.bool)
        obs = {"obs": self._rows(observations)}
        self.state = GymnasiumState(obs, torch.zeros(self.num_envs), nobody, nobody.clone())
        return self.state

    def reset(self, env_indices: Tensor | None = None) -> tuple[dict[str, Tensor], dict[str, Any]]:
        if env_indices is None:
            return self.init_state().obs, {}
        state = self.state or self.init_state()
        chosen = np.zeros(self.num_envs, dtype=np.bool_)
        chosen[np.asarray(env_indices)] = True
        if chosen.any():
            state.obs = {"obs": self._restart(chosen, state.obs["obs"])}
            self._begin_episodes(chosen)
        return {"obs": state.obs["obs"][env_indices]}, {}

    def step(self, actions: Tensor) -> GymnasiumState:
        if self._is_displaced:
            raise EnvContractError(
                "the env was reset from elsewhere in mid-episode, as when training and evaluation "
                f"share one object. {_ONE_EACH}"
            )
        commands = self._actions.for_env(actions.numpy(force=True))
        observations, reward, terminated, truncated, info = _explained(
            self.envs.step, _STEP_API, commands
        )
        obs, final = self._rows(observations), None
        done, extra = terminated | truncated, {}
        self._returns += reward
        self._ages += 1
        if done.any():
            # The info shows whether the envs have reset already. Their metadata cannot be
            # trusted for that: vector envs of one class share a single dict.
            recorded = {
                row: wrappers.recorded_return(info, row, self._ages[row])
                for row in np.flatnonzero(done).tolist()
            }
            if (ends := wrappers.final_observations(info)) is not None:
                last = [ends[i] if done[i] else o for i, o in enumerate(observations)]
                final = {"obs": self._rows(last)}
                if self._final_guard.is_in_doubt:
                    pair = final["obs"].numpy()[done], obs.numpy()[done]
                    self._final_guard.check(*pair, timed_out=(truncated & ~terminated).any())
                wrappers.restart_tallies(self.envs, done)
            else:
                final, obs = {"obs": obs}, self._restart(done, obs)
            extra = self._reported(reward, done, recorded)
        self.state = GymnasiumState(
            obs={"obs": obs},
            reward=torch.from_numpy(np.array(reward, dtype=np.float32)),
            terminated=torch.from_numpy(np.array(terminated)),
            # An episode that ends by itself on its last allowed step has no future to bootstrap.
            truncated=torch.from_numpy(truncated & ~terminated),
            info=extra,
            final_observation=final,
        )
        return self.state

    def _take_over(self) -> None:
        """Envs may pass from one adapter to the next, but the earlier one cannot then go on."""
        for key in wrappers.unwrapped_ids(self.envs):
            _STARTED_BY.get(key, self)._is_displaced = True
            _STARTED_BY[key] = self
        self._is_displaced = False

    def _begin_episodes(self, rows: np.ndarray) -> None:
        self._returns[rows] = self._ages[rows] = 0
        # A wrapper may take steps as it resets, which a recorder inside it counts.
        if counted := self._recorded_steps():
            self._recorded_at_start[rows] = np.array(counted)[rows]

    def _reported(
        self, reward: Any, done: np.ndarray, recorded: dict[int, float | None]
    ) -> dict[str, Tensor]:
        """The rewards and ends that make each reported episode the one that Gymnasium recorded."""
        ended, corrections = np.array(done), np.zeros(self.num_envs)
        counted = self._recorded_steps() if None in recorded.values() else []
        for row, total in recorded.items():
            if total is not None:
                corrections[row] = total - self._returns[row]
            elif counted and counted[row] >= self._recorded_at_start[row] + self._ages[row]:
                ended[row] = False  # The reset did not reach the recorder, as after a lost life.
            else:
                self.has_unrecorded_returns = True
        self._begin_episodes(ended)
        info = {} if np.array_equal(ended, done) else {REPORTED_DONE: torch.from_numpy(ended)}
        if corrections.any():
            info[REPORTED_REWARD] = torch.from_numpy(np.float32(reward + corrections))
        return info

    def check_for_evaluation(self) -> None:
        """Refuse wrappers whose statistics start afresh here, and differ from the run's."""
        self._final_guard.is_in_doubt = False  # An evaluation reads no final observation.
        if wrappers.running_statistics(self.envs, "obs_rms"):
            raise EnvContractError(
                "a wrapper normalises the observations, and a run does not keep its statistics. "
                "Train without it, as the networks can normalise (obs_normalization), or have "
                "the factory load them and set update_running_mean to False"
            )
        if wrappers.records_normalized_rewards(self.envs) or (
            self.has_unrecorded_returns and wrappers.running_statistics(self.envs, "return_rms")
        ):
            raise EnvContractError(
                "a wrapper normalises the rewards, so their sum is not the env's return. "
                "Put RecordEpisodeStatistics inside that wrapper"
            )

    def render_first(self) -> tuple[np.ndarray, float]:
        """The first env as an RGB image, and how many of its steps make a second."""
        if self.envs.render_mode != "rgb_array" or "rgb_array" not in self.envs.metadata.get(
            "render_modes", ["rgb_array"]
        ):
            raise SettingError(
                "to be recorded, the env must support render_mode='rgb_array', and be made with it"
            )
        try:
            # A wrapper around the vector may change the picture.
            own = wrappers.rows_of(self.envs) if self.envs is self.envs.unwrapped else ()
            frame = own[0].render() if own else self.envs.render()[0]  # type: ignore[index]
        except gym.error.Error as error:
            raise SettingError(f"the env cannot be drawn: {error}") from error
        return np.asarray(frame, np.uint8)[..., :3], self.envs.metadata.get("render_fps") or 30

    def set_nan_guard(self, guard: Any) -> None:
        """Gymnasium shows no physics state to record. Runners check what `step` returns."""

    def close(self) -> None:
        self.envs.close()

    def _rows(self, observations: Any) -> Tensor:
        return torch.from_numpy(np.array(observations, self._dtype).reshape(self.num_envs, -1))

    def _restart(self, chosen: np.ndarray, before: Tensor) -> Tensor:
        with wrappers.partial_reset(self.envs, chosen):
            after = self._rows(self.envs.reset(options={"reset_mask": chosen.copy()})[0])
        if not np.array_equal(after.numpy()[~chosen], before.numpy()[~chosen], equal_nan=True):
            name = getattr(self.envs.spec, "id", "Name-v0")
            raise EnvContractError(
                f"{self.envs} changed other envs when asked to reset only some. Write "
                f'gymnasium.make_vec("{name}", {self.num_envs}, vectorization_mode="sync"), with '
                "any other arguments as before. A VectorEnv of your own must honour `reset_mask`, "
                "or use AutoresetMode.SAME_STEP"
            )
        return after


def _explained(method: Callable[..., Any], api: str, *args: Any, **options: Any) -> Any:
    """Call it, and state the `api` if an env breaks that. The env's own errors pass as they are."""
    try:
        return method(*args, **options)
    except EnvContractError:
        raise
    except (TypeError, ValueError, AttributeError) as error:
        _, *frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        if frames and all(f.f_globals.get("__name__", "").startswith(_CALLERS) for f in frames):
            cause = str(error).rstrip(".")
            raise EnvContractError(f"Gymnasium cannot run the env: {cause}. Its {api}") from error
        raise


def _failed_line(error: Exception) -> str:
    """A bare `assert` has no message, but its source says what was wrong."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {last.filename}:{last.lineno}: {last.line}"


def _refuse_differing_spaces(envs: list[gym.Env]) -> None:
    for name in ("observation_space", "action_space"):
        first, *others = (getattr(env, name) for env in envs)
        for other in others:
            if other != first:
                raise EnvContractError(
                    f"each env must have the same {name}, and one has {first} and another {other}"
                )


class _RecordsOnly(SyncVectorEnv):
    """Gymnasium stacks each info value, and fails on one whose type or shape varies by env."""

    def _add_info(
        self, vector_infos: dict[str, Any], env_info: dict[str, Any], env_num: int
    ) -> dict[str, Any]:
        if record := wrappers.episode_record(env_info):
            stacked = vector_infos.setdefault(
                "episode", {key: np.zeros(self.num_envs) for key in record}
            )
            for key, value in record.items():
                stacked[key][env_num] = value
        return vector_infos


class _Borrowed(GymnasiumVecEnv):
    def close(self) -> None:
        """The envs are their owner's to close."""


def borrow_vector_env(
    envs: VectorEnv, _num_envs: int, overrides: Mapping[str, Any] | None = None
) -> GymnasiumVecEnv:
    """An `EnvFactory`, once bound to `envs`, that hands out those same envs each time."""
    options = dict(overrides or {})
    if others := sorted(options.keys() - {"seed", "action_scale"}):
        raise SettingError(f"env.{others[0]} cannot reach a VectorEnv, which is already made")
    return _Borrowed(envs, **options)


class GymnasiumEnvFactory:
    """The `EnvFactory` of a Gymnasium id, or of a function `make` that returns one env.

    Overrides go to `gymnasium.make` or that function, except `seed`, `action_scale` and a rank's
    `cpu_ids`. A `Dict` is flattened in the order of `paths`, or else in that of the first env made.
    """

    def __init__(
        self,
        env_id: str,
        make: Callable[..., gym.Env] | None = None,
        paths: Sequence[Sequence[str | int]] = (),
    ) -> None:
        self.env_id, self._is_function, self._paths = env_id, make is not None, paths
        # Sent by value, as a worker has not run the notebook that defined or registered it.
        if make is None and env_id in gym.registry:
            make = partial(gym.make, gym.registry[env_id])
        self._maker = CloudpickleWrapper(make or partial(gym.make, env_id))
        # So is the id that a function passes to `gymnasium.make`, once a call has shown it.
        self._registered: Any = CloudpickleWrapper({})  # type: ignore[arg-type]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        gym.registry.update(self._registered.fn)

    def __call__(
        self, num_envs: int, overrides: Mapping[str, Any] | None = None
    ) -> GymnasiumVecEnv:
        options = dict(overrides or {})
        seed, scale = options.pop("seed", None), options.pop("action_scale", None)
        if cpus := options.pop("cpu_ids", None):
            try:
                psutil.Process().cpu_affinity(cpus)
            except ValueError as error:
                raise SettingError(f"cannot run the env on CPUs {cpus}: {error}") from None
        made = [self._make(options) for _ in range(num_envs)]
        limit = getattr(made[0].spec, "max_episode_steps", None)
        made = list(map(self._batchable, made))
        _refuse_differing_spaces(made)
        # The adapter resets the envs, and copies what they return.
        makers = [iter(made).__next__] * num_envs
        envs = _RecordsOnly(makers, copy=False, autoreset_mode=AutoresetMode.DISABLED)
        return GymnasiumVecEnv(envs, seed=seed, max_episode_steps=limit, action_scale=scale)

    def _make(self, options: dict[str, Any]) -> gym.Env:
        try:
            env = self._maker.fn(**own_copy(options))
        except (gym.error.Error, AssertionError, ImportError, TypeError, ValueError) as error:
            cause = str(error) or _failed_line(error)
            raise SettingError(f"cannot make the env {self.env_id!r}: {cause}") from error
        if not isinstance(env, gym.Env):
            raise SettingError(
                f"{self.env_id} must return one Gymnasium env, not a {type(env).__name__}"
            )
        spec = env.unwrapped.spec  # An env may have a use of its own for this name.
        if self._is_function and isinstance(spec, EnvSpec) and spec.id in gym.registry:
            self._registered.fn[spec.id] = gym.registry[spec.id]
        # Envs seldom check their arguments, and would fail far from the cause.
        for name, parameter in inspect.signature(type(env.unwrapped)).parameters.items():
            if type(parameter.default) is float and isinstance(options.get(name), str):
                raise SettingError(f"env.{name} must be a number, not {options[name]!r}")
        return env

    def _batchable(self, env: gym.Env) -> gym.Env:
        """A vector casts to the space's dtype, and a loaded policy takes the values as they are."""
        if is_image(space := env.observation_space):
            return ByteImages(env)
        if isinstance(space, Box) and space.dtype in (np.float32, np.float64):
            return env
        flattened = Flattened(env, self._paths)
        # Keys that come from a set have another order in a worker.
        self._paths = [part["path"] for part in flattened.describe()]
        return flattened
