"""Progress that belongs to the task, such as a curriculum level, and travels in checkpoints."""

import json
from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from unilab.rl.contracts.errors import EnvContractError


@runtime_checkable
class TrainingStateProvider(Protocol):
    """Owns the layout of its state, which must be plain JSON."""

    def export_training_state(self) -> Mapping[str, Any]: ...

    def import_training_state(self, state: Mapping[str, Any]) -> None:
        """Restore all of `state`, or raise and change nothing."""


class TrainingStateError(EnvContractError, TypeError):
    """Training state holds something that JSON would lose or change."""


def copy_training_state(state: Mapping[str, Any]) -> dict[str, Any]:
    """An independent copy of `state`, provided that JSON gives it back unchanged."""
    if not isinstance(state, Mapping):
        raise TrainingStateError(f"training state must be a mapping, not {type(state).__name__}")
    try:
        copy = json.loads(json.dumps(dict(state), allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise TrainingStateError(f"training state must be plain JSON: {error}") from error
    if copy != dict(state):
        raise TrainingStateError("training state must be plain JSON: use lists and string keys")
    return copy
