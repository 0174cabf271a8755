"""Gymnasium's spaces: how a network's outputs become actions, and both spaces as plain data."""

from collections.abc import Iterator
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box, Space

from unilab.rl.contracts.errors import EnvContractError, SettingError

# Envs often write "no bound" as the largest float. Nothing this far away is a real one.
_NO_BOUND = 1e9


class ContinuousActions:
    """Stretches [-1, 1] over each bounded action, and multiplies any other by `scale`."""

    def __init__(self, space: Box, scale: float | None) -> None:
        if scale is not None and not (isinstance(scale, Real) and scale > 0):
            raise SettingError(f"env.action_scale must be above zero, not {scale!r}")
        far = min(_NO_BOUND, float(np.finfo(space.dtype).max))  # type: ignore[type-var]
        bounded, reach = (space.low > -far) & (space.high < far), scale or 1
        low, high = np.where(bounded, space.low, -reach), np.where(bounded, space.high, reach)
        self._space, self._centre, self._radius = space, low / 2 + high / 2, high / 2 - low / 2
        self.needs_scale = scale is None and not bounded.all()
        self.policy_space = Box(
            np.where(bounded, -1, _within(space.low, far) / reach).astype(np.float32).ravel(),
            np.where(bounded, 1, _within(space.high, far) / reach).astype(np.float32).ravel(),
        )

    def for_env(self, outputs: np.ndarray) -> np.ndarray:
        space = self._space
        scaled = outputs.reshape(-1, *space.shape) * self._radius + self._centre
        return scaled.clip(space.low, space.high).astype(space.dtype, copy=False)

    def describe(self) -> dict[str, Any]:
        space = self._space
        arrays: dict[str, Any] = {"centre": self._centre, "radius": self._radius}
        arrays |= {"low": space.low, "high": space.high}
        return {"dtype": str(space.dtype)} | {k: np.asarray(v).tolist() for k, v in arrays.items()}


class DiscreteActions:
    """The policy gives a one-hot row for each choice."""

    needs_scale = False

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete) -> None:
        self._space, self._choices = space, _choices(space)
        self._ends = np.cumsum(self._choices["counts"])
        self.policy_space = Box(0, 1, (int(self._ends[-1]),))

    def for_env(self, outputs: np.ndarray) -> np.ndarray:
        picks = [part.argmax(1) for part in np.split(outputs, self._ends[:-1], axis=1)]
        actions = np.stack(picks, axis=1) + self._choices["starts"]
        return actions.reshape(-1, *self._space.shape or ()).astype(self._space.dtype)

    def describe(self) -> dict[str, Any]:
        shape = [int(size) for size in self._space.shape or ()]
        return {"dtype": str(self._space.dtype), "shape": shape, **self._choices}


def actions_of(space: Space, scale: float | None) -> ContinuousActions | DiscreteActions:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        if scale is not None:
            raise SettingError("env.action_scale does not apply to discrete actions")
        return DiscreteActions(space)
    if not isinstance(space, Box) or not np.issubdtype(space.dtype, np.floating):
        raise EnvContractError(
            f"actions must be a Box of floats, Discrete or MultiDiscrete, and the env has {space}"
        )
    return ContinuousActions(space, scale)


def choice_counts(space: Space) -> list[int] | None:
    """How many options each choice has, if the space is discrete."""
    is_discrete = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return _choices(space)["counts"] if is_discrete else None  # type: ignore[arg-type]


def refuse_unflattenable(space: Space, name: str = "observation") -> None:
    """Name the first part of an observation that is no fixed number of values."""
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, part in parts:
            refuse_unflattenable(part, f"{name}[{key!r}]")
        return
    with suppress(NotImplementedError, TypeError, ValueError):
        if isinstance(spaces.flatten_space(space), Box):
            return
    raise EnvContractError(
        f"the env's {name} is a {type(space).__name__}, which cannot be flattened to a fixed "
        "number of values. Wrap the env to drop or encode it, as with FilterObservation, in a "
        "function or a module:factory"
    )


def describe_observations(space: Space) -> list[dict[str, Any]]:
    """The arrays of an observation, in the order that Gymnasium flattens them.

    Each has its `path` through `Dict` and `Tuple`, and its `shape`. Flattening makes a discrete
    one one-hot, so that also has the `counts` and `starts` of its choices.
    """
    try:
        return list(_parts(space, []))
    except NotImplementedError:  # Such as text, which a policy then takes already flattened.
        return [{"path": [], "shape": [int(spaces.flatdim(space))]}]


def _parts(space: Space, path: list[Any]) -> Iterator[dict[str, Any]]:
    part = {"path": path, "shape": [int(size) for size in space.shape or ()]}
    if isinstance(space, spaces.Dict):
        for key, inner in space.spaces.items():
            if type(key) not in (str, int):
                raise NotImplementedError
            yield from _parts(inner, [*path, key])
    elif isinstance(space, spaces.Tuple):
        for index, inner in enumerate(space.spaces):
            yield from _parts(inner, [*path, index])
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        yield part | _choices(space)
    elif isinstance(space, Box | spaces.MultiBinary):
        yield part
    else:
        raise NotImplementedError


def _choices(space: spaces.Discrete | spaces.MultiDiscrete) -> dict[str, list[int]]:
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return {"counts": np.ravel(counts).tolist(), "starts": np.ravel(space.start).tolist()}


def _within(bounds: np.ndarray, far: float) -> np.ndarray:
    return np.where(abs(bounds) < far, bounds, np.copysign(np.inf, bounds))
