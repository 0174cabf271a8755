"""Gymnasium's wrappers, as far as they concern the adapter: records and running statistics."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from gymnasium import Env
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorObservationWrapper
from gymnasium.wrappers.vector import NormalizeObservation, NormalizeReward, RecordEpisodeStatistics

# What a vector wrapper keeps for each env's episode, and clears for all of them at a reset.
_TALLIES = {
    RecordEpisodeStatistics: (
        "episode_returns",
        "episode_lengths",
        "episode_start_times",
        "prev_dones",
    ),
    NormalizeReward: ("accumulated_reward",),
}
# For Stable-Baselines3's `Monitor` and Gymnasium's recorder: an attribute that only it has, the one
# that grows during an episode, and the steps that this stands for. `Monitor` comes first because
# it has `episode_lengths` too, with another meaning.
_RECORDERS: tuple[tuple[str, str, Callable[[Any], int]], ...] = (
    ("current_reset_info", "rewards", len),
    ("return_queue", "episode_lengths", int),
)

Info = Mapping[str, Any] | list[Mapping[str, Any]]


def final_observations(info: Info) -> list[Any] | None:
    """Each env's last observation before a reset in this step, if the envs reset themselves."""
    if isinstance(info, list):  # As `DictInfoToList` leaves it.
        found = [one.get("final_obs") for one in info]
        return found if any(obs is not None for obs in found) else None
    return list(info["final_obs"]) if "final_obs" in info else None


def recorded_return(info: Info, index: int, steps: int) -> float | None:
    """What `RecordEpisodeStatistics` says of the episode of `steps` that an env has just ended."""
    own = info[index] if isinstance(info, list) else info
    # Of two such wrappers, the one inside is nearer to the env's own reward.
    for place in (own.get("final_info", {}), own):
        episode: Any = place.get("episode")
        row = 0 if isinstance(info, list) else index
        is_recorded = isinstance(episode, Mapping) and {"r", "l"} <= episode.keys()
        is_one_number = is_recorded and np.size(episode["r"]) == np.size(episode["l"])
        if is_one_number and np.ravel(episode["l"])[row] >= steps:
            return float(np.ravel(episode["r"])[row])
    return None


def episode_record(info: Mapping[str, Any]) -> dict[str, float]:
    """The return and length in one env's info, for `recorded_return`, if each is a number."""
    if isinstance(episode := info.get("episode"), Mapping):
        with suppress(LookupError, TypeError, ValueError):
            return {key: float(np.ravel(episode[key]).item()) for key in ("r", "l")}
    return {}


def step_counter(envs: VectorEnv) -> Callable[[], list[int]]:
    """A way to ask each env's recorder how long its episode is. Without them, the list is empty."""
    inner: Any = envs.unwrapped
    for mark, name, count in _RECORDERS:
        if isinstance(inner, SyncVectorEnv):
            # Asked itself, as a wrapper around it may have an attribute of the same name.
            found = [next((x for x in _layers(env) if mark in vars(x)), None) for env in inner.envs]
            if None not in found:
                return partial(_counts, found, name, count)
        elif isinstance(inner, AsyncVectorEnv) and all(inner.call("has_wrapper_attr", mark)):
            with suppress(TypeError):  # Here such a wrapper answers in the recorder's place.
                _remote_counts(inner, name, count)
                return partial(_remote_counts, inner, name, count)
    return list


def _counts(recorders: list[Any], name: str, count: Callable[[Any], int]) -> list[int]:
    return [count(getattr(recorder, name)) for recorder in recorders]


def _remote_counts(envs: AsyncVectorEnv, name: str, count: Callable[[Any], int]) -> list[int]:
    return list(map(count, envs.get_attr(name)))


def rows_of(envs: VectorEnv) -> Sequence[Any]:
    """The single envs in a vector. A native or an asynchronous one shows none."""
    rows = getattr(envs.unwrapped, "envs", None)
    return rows if isinstance(rows, list | tuple) else ()


def unwrapped_ids(envs: VectorEnv) -> list[int]:
    """The `id` of each env under its wrappers, or of the vector if it does not show its envs."""
    if (rows := rows_of(envs)) and all(isinstance(env, Env) for env in rows):
        return [id(env.unwrapped) for env in rows]
    return [id(envs.unwrapped)]


def restart_tallies(envs: VectorEnv, restarted: np.ndarray) -> None:
    """After a SAME_STEP reset. The vector recorder of older releases would skip a step."""
    for layer in _layers(envs):
        if isinstance(layer, RecordEpisodeStatistics):
            layer.episode_returns[restarted] = layer.episode_lengths[restarted] = 0
            layer.prev_dones = np.zeros_like(restarted)


def running_statistics(envs: VectorEnv, name: str) -> bool:
    """Whether a wrapper, around the vector or inside it, still updates the statistics `name`."""
    inner: Any = envs.unwrapped
    if any(_updates(layer, name) for layer in _visible_layers(envs)):
        return True
    # Envs in other processes can only be asked.
    if not rows_of(envs) and hasattr(inner, "call"):
        return any(inner.call("has_wrapper_attr", name)) and (
            not all(inner.call("has_wrapper_attr", "update_running_mean"))
            or any(inner.get_attr("update_running_mean"))
        )
    return False


def records_normalized_rewards(envs: VectorEnv) -> bool:
    """Whether the innermost recorder lies around a wrapper that is still normalising rewards."""
    inner: Any = envs.unwrapped
    marks = [mark for mark, *_ in _RECORDERS]
    if isinstance(inner, AsyncVectorEnv) and any(
        all(inner.call("has_wrapper_attr", mark)) for mark in marks
    ):
        return False  # The order of wrappers in another process cannot be seen.
    recorders = [x for x in _visible_layers(envs) if not vars(x).keys().isdisjoint(marks)]
    if not recorders:
        return False
    if isinstance(recorders[-1], VectorEnv):
        return running_statistics(recorders[-1], "return_rms")
    return any(_updates(layer, "return_rms") for layer in _layers(recorders[-1]))


def _updates(layer: Any, name: str) -> bool:
    return name in vars(layer) and getattr(layer, "update_running_mean", True)


@contextmanager
def partial_reset(envs: VectorEnv, chosen: np.ndarray) -> Iterator[None]:
    """Make a reset of the `chosen` envs look, to wrappers and envs, like an automatic one."""
    with ExitStack() as stack:
        if isinstance(inner := envs.unwrapped, SyncVectorEnv):
            stack.callback(setattr, inner, "envs", inner.envs)
            rows: list[Any] = list(inner.envs)
            for row in np.flatnonzero(chosen).tolist():
                rows[row] = _WithoutEmptyOptions(rows[row])
            inner.envs = rows
        for layer in _layers(envs):
            for name in next((v for kind, v in _TALLIES.items() if isinstance(layer, kind)), ()):
                stack.callback(_restore_others, layer, name, getattr(layer, name).copy(), chosen)
            if isinstance(layer, NormalizeObservation):  # It refuses, unless it is paused.
                stack.callback(setattr, layer, "update_running_mean", layer.update_running_mean)
                layer.update_running_mean = False
                plain = partial(VectorObservationWrapper.reset, layer)
                stack.enter_context(patch.object(layer, "reset", plain))
        yield


class _WithoutEmptyOptions:
    """A vector passes on what the mask leaves of its options, and `{}` is not `None` to an env."""

    def __init__(self, env: Env) -> None:
        self._env = env

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._env.reset(seed=seed, options=options or None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)


def _restore_others(layer: Any, name: str, before: np.ndarray, chosen: np.ndarray) -> None:
    setattr(layer, name, np.where(chosen, getattr(layer, name), before))


def _layers(env: Any) -> Iterator[Any]:
    while env is not None:
        yield env
        env = vars(env).get("env")


def _visible_layers(envs: VectorEnv) -> list[Any]:
    """The vector's wrappers and then its first env's, from the outside in."""
    return [layer for chain in (envs, *rows_of(envs)[:1]) for layer in _layers(chain)]
