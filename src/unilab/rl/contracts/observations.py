"""Which observation group feeds which network, and where an episode's last observation is."""

from collections.abc import Mapping
from typing import Any, TypeVar

Value = TypeVar("Value")


def split_obs_dict(obs: Mapping[str, Value]) -> tuple[Value, Value]:
    """The actor's and the critic's input. Without a `critic` group, both see `obs`."""
    return obs["obs"], obs.get("critic", obs["obs"])


def get_obs_dims(obs_groups_spec: Mapping[str, int]) -> tuple[int, int]:
    """The widths of the actor's and the critic's input."""
    return split_obs_dict({"obs": 0, **obs_groups_spec})


def final_observation(state: Any) -> Mapping[str, Any] | None:
    """The groups as they were before finished rows were reset. Other rows mean nothing."""
    for groups in (getattr(state, "final_observation", None), state.info.get("final_observation")):
        if isinstance(groups, Mapping):
            return groups
    return None
