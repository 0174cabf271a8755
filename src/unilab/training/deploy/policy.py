"""A checkpoint as a function from observations to actions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unilab.rl.contracts.driver import EnvDriver
from unilab.rl.contracts.errors import EnvContractError, SettingError
from unilab.rl.contracts.probe import ENV_KEY, describe_env
from unilab.rl.runtime.checkpoint import CheckpointError
from unilab.rl.runtime.seed import kept_generators
from unilab.training.config.sources import key_of
from unilab.training.deploy.network import Part, PolicyNetwork
from unilab.training.envs import Env, env_factory_of, env_overrides_of
from unilab.training.job import algorithm_of
from unilab.training.plan import Plan, plan_run


class Policy:
    """A trained policy on the CPU, which takes its most likely action. `load` makes one."""

    def __init__(self, network: PolicyNetwork) -> None:
        self.network = network
        self._state: list[Tensor] = []

    def __call__(self, observation: Any) -> Any:
        """The env's action for one observation, or its actions for a batch.

        Observations are as the env gives them, and actions as it takes them. Tensors give a
        tensor on their device, and anything else gives a NumPy array.
        """
        parts = self.network.parts
        given = [_pick(observation, part, parts) for part in parts]
        inputs = [_as_tensor(value, part) for value, part in zip(given, parts, strict=True)]
        batch = _batch_shape(inputs, parts)
        inputs = [x.reshape(-1, *part.shape) for x, part in zip(inputs, parts, strict=True)]
        for rows, part in zip(inputs, parts, strict=True):
            _check_choices(rows, part)
        actions = self._step([x.to(part.dtype) for x, part in zip(inputs, parts, strict=True)])
        actions = actions if batch else actions[0]
        if isinstance(given[0], Tensor):
            return actions.to(given[0].device)
        return actions.numpy().astype(self.network.action_dtype, copy=False)[()]

    def reset(self, done: Any = None) -> None:
        """Start new episodes: in every row, or in those where the mask `done` is true.

        Only a recurrent policy remembers anything, but any policy may be reset.
        """
        if done is None:
            self._state = []
        elif self._state:
            ended = torch.as_tensor(done).cpu().bool().reshape(1, -1, 1)
            if ended.shape[1] != (rows := self._state[0].shape[1]):
                raise EnvContractError(f"done must hold one flag for each of the {rows} rows")
            self._state = [part.masked_fill(ended, 0) for part in self._state]

    @torch.no_grad()
    def _step(self, inputs: list[Tensor]) -> Tensor:
        state = self._state or self.network.actor.initial_state(len(inputs[0]))
        if not state:
            return self.network(*inputs)
        if state[0].shape[1] != len(inputs[0]):
            raise EnvContractError(
                f"the policy remembers {state[0].shape[1]} episodes, and was given "
                f"{len(inputs[0])} observations: call reset() first"
            )
        actions, *self._state = self.network(*inputs, *state)
        return actions


def load(
    run: str | Path,
    *,
    env: Env | None = None,
    task: str | None = None,
    config_dir: str | Path | None = None,
    overrides: Sequence[str] = (),
) -> Policy:
    """Load the policy of a checkpoint, or of a run folder's newest.

    Args:
        run: A run folder or a checkpoint, of any release.
        env: Another env than the run's, whose spaces the policy then follows. It is needed
            only for a checkpoint that describes no env and has no `run_config.json`.
        task: A simulator's task, in place of `env`.
        config_dir: A project's own Hydra configs, for `task`.
        overrides: `KEY=VALUE` words, for what an old checkpoint does not say.
    """
    for word in overrides:
        if key_of(word).startswith("training."):
            raise SettingError(f"{word} has no effect on a trained policy")
    plan = plan_run(
        env=env, task=task, config_dir=config_dir, resume=run, overrides=overrides, needs_env=False
    )
    is_other_env = env is not None or task or any(key_of(w).startswith("env.") for w in overrides)
    return policy_of(plan, measure_env=bool(is_other_env))


def policy_of(plan: Plan, *, measure_env: bool = False) -> Policy:
    """The plan's checkpoint, for the env that it describes, or else for the plan's."""
    if plan.cfg["algo"]["algo"] == "grpo":
        raise SettingError(
            f"{plan.checkpoint} is of a language model: load the run's model_<n> folder with "
            "transformers' from_pretrained"
        )
    with kept_generators():  # Building a network draws its first weights.
        described = None if measure_env else (plan.state or {}).get(ENV_KEY)
        described = described or _measure_env(plan)
        with _as_damage(plan):
            stand_in, spaces = _StandIn(described), dict(described["gymnasium"] or {})
        actor = algorithm_of(plan.cfg).actor_of(plan, stand_in)
    if spaces:
        _refuse_missing_parts(spaces, actor.groups)
    with _as_damage(plan):
        network = PolicyNetwork(actor, described)
        if spaces and sum(part.width for part in network.parts) != described["groups"]["obs"]:
            raise ValueError("the observation's parts do not add up")
    return Policy(network)


def _refuse_missing_parts(spaces: Mapping[str, Any], groups: Sequence[str]) -> None:
    if spaces.get("is_normalized"):
        raise EnvContractError(
            "a wrapper normalised this policy's observations, and a run does not keep its "
            "statistics. Train without it, as the networks can normalise, or name an env "
            "whose wrapper has loaded and frozen them"
        )
    if spaces.get("has_own_step") or list(groups) != ["obs"]:
        raise EnvContractError(
            "the env overrides GymnasiumVecEnv.step, so its units are unknown. If that leaves "
            "observations and actions as they are, name the Gymnasium env itself with --env"
        )


@contextmanager
def _as_damage(plan: Plan) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise CheckpointError(
            f"{plan.checkpoint} has a damaged description of its env: {error!r}"
        ) from error


def _measure_env(plan: Plan) -> dict[str, Any]:
    if not plan.cfg["training"]["task_name"]:
        raise SettingError(
            f"{plan.checkpoint} does not hold its env's action bounds: say which env to use, as "
            "in --env Pendulum-v1"
        )
    with closing(env_factory_of(plan, "cpu")(1, env_overrides_of(plan.cfg))) as env:
        EnvDriver(env)  # Starts it, which shows the order of its groups.
        return describe_env(env)


class _StandIn:
    """An env of the described sizes, to build networks for, so that no simulator is needed."""

    num_envs = 1
    device = torch.device("cpu")
    cfg = SimpleNamespace(max_episode_seconds=1.0, ctrl_dt=1.0)

    def __init__(self, described: Mapping[str, Any]) -> None:
        self.obs_groups_spec = widths = dict(described["groups"])
        self.observation_space = SimpleNamespace(shape=(widths["obs"],))
        self.action_space = SimpleNamespace(shape=(int(described["action_dim"]),))
        obs = {name: torch.zeros(1, width) for name, width in widths.items()}
        self.state = SimpleNamespace(obs=obs, info={})

    def reset(self, _rows: Any) -> tuple[dict[str, Tensor], dict[str, Any]]:
        return self.state.obs, {}


def _pick(observation: Any, part: Part, parts: list[Part]) -> Any:
    # An env of our contract hands over all its groups, even if the policy reads only one.
    path = part.path or (["obs"] if isinstance(observation, Mapping) else [])
    try:
        for depth, key in enumerate(path):
            if isinstance(key, int) and not isinstance(observation, Mapping):
                _check_length(observation, path[:depth], parts)
            observation = observation[key]
    except (LookupError, TypeError):
        raise EnvContractError(f"the observation has no entry {list(path)}") from None
    return observation


def _check_length(entries: Any, path: Sequence[str | int], parts: list[Part]) -> None:
    """A list of `Tuple` observations would otherwise pass for the entries of one."""
    depth = len(path)
    count = len({part.path[depth] for part in parts if part.path[:depth] == path})
    if len(entries) != count:
        raise EnvContractError(
            f"{Part(path, ()).name} has {len(entries)} entries, and the policy takes {count}. "
            "A batch is one tuple of arrays, as a vector env gives it"
        )


def _check_choices(rows: Tensor, part: Part) -> None:
    """The one-hot row of any other value would be all zeros."""
    if not part.counts:
        return
    offsets = rows.reshape(-1, len(part.counts)).double() - torch.tensor(part.starts)
    is_choice = (offsets >= 0) & (offsets < torch.tensor(part.counts)) & (offsets % 1 == 0)
    if not is_choice.all():
        value = rows.flatten()[~is_choice.flatten()][0].item()
        raise EnvContractError(f"{part.name} holds {value}, which is not in its discrete space")


def _as_tensor(value: Any, part: Part) -> Tensor:
    try:
        tensor = value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
    except (TypeError, ValueError):
        raise EnvContractError(
            f"{part.name} must be an array of numbers, and is a {type(value).__name__}. "
            "Note that Gymnasium's reset() returns (observation, info)"
        ) from None
    if not tensor.isfinite().all():
        raise EnvContractError(f"{part.name} holds NaN or infinity")
    return tensor.cpu()


def _batch_shape(inputs: list[Tensor], parts: list[Part]) -> tuple[int, ...]:
    """Empty for one observation."""
    batch = tuple(inputs[0].shape[:1]) if inputs[0].ndim > len(parts[0].shape) else ()
    for tensor, part in zip(inputs, parts, strict=True):
        if tensor.shape != (*batch, *part.shape):
            raise EnvContractError(
                f"{part.name} has shape {tuple(tensor.shape)}, and the policy takes "
                f"{tuple(part.shape)} or a batch of those"
            )
    return batch
