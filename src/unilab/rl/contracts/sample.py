"""A generated sequence, and the rules for the groups that sequences are trained in."""

import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NoReturn

from unilab.rl.contracts.errors import UnilabError

_SIBLING_DEPTH = 2


class SampleError(UnilabError, ValueError):
    """Samples that cannot be trained on as they are."""


@dataclass
class Sample:
    """A prompt with its response, which is the last `response_length` of `tokens`.

    `group_index` names the prompt: rollouts that share it are compared for advantages.
    `group_id` names the rollout: samples that share it are siblings, and count once in the loss.
    The fields, and their order, are those of slime 0.3.0, so that its rollout code runs here.
    """

    class Status(Enum):
        PENDING = "pending"
        COMPLETED = "completed"
        TRUNCATED = "truncated"
        ABORTED = "aborted"
        FAILED = "failed"

    group_index: int | None = None
    index: int | None = None
    group_id: int | None = None
    prompt: Any = ""
    tokens: list[int] = field(default_factory=list)
    multimodal_inputs: dict[str, Any] | None = None
    multimodal_train_inputs: dict[str, Any] | None = None
    response: str = ""
    response_length: int = 0
    label: Any = None
    reward: float | dict[str, Any] | None = None
    loss_mask: list[int] | None = None
    weight_versions: list[str] = field(default_factory=list)
    rollout_log_probs: list[float] | None = None
    # [len(tokens) - 1, layers, top_k]: the last token is never fed back to the policy.
    rollout_routed_experts: Any = None
    remove_sample: bool = False
    teacher_log_probs: list[float] | None = None
    status: Status = Status.PENDING
    metadata: dict[str, Any] = field(default_factory=dict)
    generate_function_path: str | None = None
    train_metadata: dict[str, Any] | None = None
    session_id: str | None = None
    non_generation_time: float = 0.0
    # An inference server's counters, in the form that a dump holds them.
    spec_info: dict[str, int] = field(default_factory=dict)
    prefix_cache_info: dict[str, int] = field(default_factory=dict)

    # A property, unlike __getattribute__ or __setattr__, costs the other attributes nothing.
    @property
    def rollout_id(self) -> NoReturn:
        raise AttributeError("Sample.rollout_id is write-only: read Sample.group_id")

    @rollout_id.setter
    def rollout_id(self, value: int | None) -> None:
        if value is not None:
            message = "Sample.rollout_id is deprecated: assign Sample.group_id"
            warnings.warn(message, DeprecationWarning, stacklevel=2)
            self.group_id = value

    @property
    def effective_response_length(self) -> int:
        """How many response tokens the loss mask keeps."""
        return self.response_length if self.loss_mask is None else sum(self.loss_mask)

    def get_reward_value(self, args: Any) -> Any:
        """The reward, or its entry at `args.reward_key` if that is set."""
        reward: Any = self.reward
        return reward[args.reward_key] if args.reward_key else reward

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"status": self.status.value}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Sample":
        """Undo `to_dict`. Keys that are not fields become attributes, so a dump loses nothing."""
        rest = dict(data)
        stored_id = rest.pop("rollout_id", None)
        sample = cls(**{name: rest.pop(name) for name in cls.__dataclass_fields__ if name in rest})
        sample.status = cls.Status(sample.status)
        if sample.group_id is None:
            sample.group_id = stored_id
        if rest:  # Asking for vars() would slow every later attribute read.
            vars(sample).update(rest)
        return sample


def _validate_group_id_annotated(node: Any, depth: int = 0) -> None:
    """Check nested rollout output, `[prompt][rollout][sibling]`: siblings need one shared id."""
    if isinstance(node, Sample):
        return
    if not isinstance(node, list | tuple):
        raise SampleError(f"rollouts must be Samples or lists of them, not {type(node).__name__}")
    for child in node:
        _validate_group_id_annotated(child, depth + 1)
    if depth < _SIBLING_DEPTH:
        return
    ids = [sibling.group_id for sibling in flatten_samples(node)]
    if len(ids) > 1 and (None in ids or len(set(ids)) > 1):
        raise SampleError(
            f"one rollout was split into {len(ids)} samples with group_id {ids}. Give them all "
            "the same group_id, or the rollout would count more than once in the loss"
        )


def flatten_samples(node: Any) -> Iterator[Sample]:
    """The samples in nested lists, in order."""
    if isinstance(node, Sample):
        yield node
    else:
        for child in node:
            yield from flatten_samples(child)


def resolve_group_ids(samples: Sequence[Sample]) -> list[int]:
    """Each sample's `group_id`. An unset one gets an id that no other sample has."""
    taken = {sample.group_id for sample in samples}
    unused = (candidate for candidate in itertools.count() if candidate not in taken)
    return [next(unused) if sample.group_id is None else sample.group_id for sample in samples]
