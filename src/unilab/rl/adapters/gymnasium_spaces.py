"""Gymnasium's spaces: a network's inputs and outputs in the env's terms, and as plain data."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from numbers import Integral, Real
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import Env, ObservationWrapper, Wrapper, spaces
from gymnasium.spaces import Box, Space

from unilab.rl.contracts.errors import EnvContractError, SettingError

# Envs often write "no bound" as the largest float. Nothing this far away is a real one.
_NO_BOUND = 1e9
_DISCRETE = (spaces.Discrete, spaces.MultiDiscrete)


class ContinuousActions:
    """Stretches [-1, 1] over each bounded action, and multiplies any other by `scale`."""

    def __init__(self, space: Box, scale: float | None) -> None:
        if scale is not None and not (isinstance(scale, Real) and scale > 0):
            raise SettingError(f"env.action_scale must be above zero, not {scale!r}")
        far = _far(space.dtype)
        bounded, reach = _is_bounded(space.low, space.high, far), scale or 1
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
    if isinstance(space, _DISCRETE):
        if scale is not None:
            raise SettingError("env.action_scale does not apply to discrete actions")
        return DiscreteActions(space)
    if not isinstance(space, Box) or not np.issubdtype(space.dtype, np.floating):
        raise EnvContractError(
            f"actions must be a Box of floats, Discrete or MultiDiscrete, and the env has {space}"
        )
    return ContinuousActions(space, scale)


def described_scale(described: Mapping[str, Any]) -> float:
    """The `scale` of the `ContinuousActions` that gave this description."""
    low, high, radius = (np.ravel(described[name]) for name in ("low", "high", "radius"))
    return float(next(iter(radius[~_is_bounded(low, high, _far(described["dtype"]))]), 1))


def choice_counts(space: Space) -> list[int] | None:
    """How many options each choice has, if the space is discrete."""
    return _choices(space)["counts"] if isinstance(space, _DISCRETE) else None


def is_image(space: Space) -> bool:
    """An image stays bytes on its way to the networks."""
    return isinstance(space, Box) and space.dtype == np.uint8 and len(space.shape) > 1


class ByteImages(ObservationWrapper):
    """Refuses an image that would change as it becomes bytes."""

    def observation(self, observation: Any) -> np.ndarray:
        given = np.asarray(observation)
        image = given.astype(np.uint8, copy=False)
        if image is not given and (changed := given[image != given]).size:
            raise EnvContractError(
                f"the env's observation holds {changed[0]}, and its space says uint8"
            )
        return image


class Flattened(Wrapper):
    """Our own flattening, which a loaded policy must do too. A user's belongs to their env.

    The arrays come in Gymnasium's order, or in that of `paths` if those name the same ones.
    """

    def __init__(self, env: Env, paths: Sequence[Sequence[Any]] = ()) -> None:
        super().__init__(env)
        leaves = dict(_leaves(env.observation_space, ()))
        order = list(map(tuple, paths))
        self._leaves = {path: leaves[path] for path in (order if {*order} == {*leaves} else leaves)}
        flat: Any = spaces.flatten_space(spaces.Tuple(self._leaves.values()))
        with np.errstate(over="ignore"):  # The largest float64 stands for no bound.
            self.observation_space = Box(flat.low.astype(np.float32), flat.high.astype(np.float32))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._flatten(observation), info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._flatten(observation, terminated), reward, terminated, truncated, info

    def describe(self) -> list[dict[str, Any]]:
        """Each array's `path` through `Dict` and `Tuple`, and its `shape`.

        A discrete one becomes one-hot, so it also has the `counts` and `starts` of its choices.
        """
        try:
            return [describe_array(leaf, path) for path, leaf in self._leaves.items()]
        except NotImplementedError:  # Such as text, which a policy then takes already flattened.
            return [describe_array(self.observation_space)]

    def _flatten(self, observation: Any, is_terminal: bool = False) -> np.ndarray:
        arrays: list[Any] = []
        for path, leaf in self._leaves.items():
            try:
                value = reduce(getitem, path, observation)
            except LookupError:
                raise EnvContractError(f"the env gave no {_name(path)}") from None
            if isinstance(leaf, Box | spaces.MultiBinary):
                # Not cast to the space's dtype, as a loaded policy takes the values as they are.
                arrays.append(np.asarray(value))
            elif not isinstance(leaf, _DISCRETE) or _is_choice(value, leaf):
                arrays.append(spaces.flatten(leaf, value))
            elif is_terminal:  # Such as a step off a grid. Nothing is learned from this one.
                arrays.append(np.zeros(spaces.flatdim(leaf)))
            else:
                raise EnvContractError(f"the env's {_name(path)} is {value}, and not in {leaf}")
        return np.concatenate(arrays, axis=None, dtype=np.float32, casting="unsafe")


def describe_array(space: Space, path: Sequence[Any] = ()) -> dict[str, Any]:
    part = {"path": list(map(_plain, path)), "shape": [int(size) for size in space.shape or ()]}
    if isinstance(space, _DISCRETE):
        return part | _choices(space)
    if isinstance(space, Box | spaces.MultiBinary):
        return part
    raise NotImplementedError


def _leaves(space: Space, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Space]]:
    """Refuses the first part that is no fixed number of values."""
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, part in parts:
            yield from _leaves(part, (*path, key))
        return
    with suppress(NotImplementedError, TypeError, ValueError):
        if isinstance(spaces.flatten_space(space), Box):
            yield path, space
            return
    raise EnvContractError(
        f"the env's {_name(path)} is a {type(space).__name__}, which cannot be flattened to a "
        "fixed number of values. Wrap the env to drop or encode it, as with FilterObservation, in "
        "a function or a module:factory"
    )


def _name(path: Sequence[Any]) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def _plain(key: Any) -> str | int:
    """A key that a checkpoint can hold, and that finds the same entry as, say, an enum's member."""
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, Integral):
        return int(key)
    raise NotImplementedError


def _is_choice(value: Any, space: spaces.Discrete | spaces.MultiDiscrete) -> bool:
    """Gymnasium would flatten any other value into another's place. Its dtype does not matter."""
    if isinstance(space, spaces.Discrete):
        return bool(int(space.start) <= value < int(space.start) + int(space.n))
    offsets = np.ravel(value) - space.start.ravel().astype(np.int64)
    return bool(((offsets >= 0) & (offsets < space.nvec.ravel())).all())


def _choices(space: spaces.Discrete | spaces.MultiDiscrete) -> dict[str, list[int]]:
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return {"counts": np.ravel(counts).tolist(), "starts": np.ravel(space.start).tolist()}


def _far(dtype: Any) -> float:
    return min(_NO_BOUND, float(np.finfo(dtype).max))


def _is_bounded(low: np.ndarray, high: np.ndarray, far: float) -> np.ndarray:
    return (low > -far) & (high < far)


def _within(bounds: np.ndarray, far: float) -> np.ndarray:
    return np.where(abs(bounds) < far, bounds, np.copysign(np.inf, bounds))
