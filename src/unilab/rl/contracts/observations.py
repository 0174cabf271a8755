"""Which observation group feeds which network."""

from collections.abc import Mapping
from typing import TypeVar

Value = TypeVar("Value")


def split_obs_dict(obs: Mapping[str, Value]) -> tuple[Value, Value]:
    """The actor's and the critic's input. Without a `critic` group, both see `obs`."""
    return obs["obs"], obs.get("critic", obs["obs"])


def get_obs_dims(obs_groups_spec: Mapping[str, int]) -> tuple[int, int]:
    """The widths of the actor's and the critic's input."""
    return split_obs_dict({"obs": 0, **obs_groups_spec})
