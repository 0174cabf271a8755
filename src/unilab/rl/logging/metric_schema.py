"""The scalar tags that loggers may write. `metrics.csv` gives the meaning of each.

Tags that rsl-rl also writes keep its spelling, so that all algorithms share one dashboard.
"""

import csv
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unilab.rl.contracts.errors import UnilabError

METRIC_SCHEMA_VERSION = 1

_STEP_AXIS = "env steps in OffPolicyLogger, iterations from zero in OnPolicyLogger"
_BACKENDS = ("tensorboard", "wandb")
_RANK_MEAN = "cross-rank mean"


class MetricError(UnilabError, ValueError):
    """A metric that the schema does not allow."""


@dataclass(frozen=True)
class MetricSpec:
    """What one tag means."""

    tag: str
    owner: str
    unit: str
    aggregation: str
    step_axis: str
    description: str
    backends: tuple[str, ...] = _BACKENDS
    distributed_aggregation: str = _RANK_MEAN


@dataclass(frozen=True)
class MetricFamilySpec:
    """What the tags under one prefix mean. Users choose the rest of the name."""

    prefix: str
    owner: str
    unit: str
    aggregation: str
    step_axis: str
    description: str
    backends: tuple[str, ...] = _BACKENDS
    distributed_aggregation: str = _RANK_MEAN


def _read_specs() -> tuple[dict[str, MetricSpec], dict[str, MetricFamilySpec]]:
    specs, families = {}, {}
    with Path(__file__).with_name("metrics.csv").open(encoding="utf-8") as table:
        for row in csv.DictReader(table):
            tag, meaning = row.pop("tag"), dict[str, Any](row, step_axis=_STEP_AXIS)
            if tag.endswith("/"):
                families[tag] = MetricFamilySpec(tag, **meaning)
            else:
                specs[tag] = MetricSpec(tag, **meaning)
    return specs, families


METRIC_SPECS, METRIC_FAMILIES = _read_specs()

# Loggers work these out from their own arguments, so `metrics` must not hold them.
LOGGER_OWNED_METRICS = frozenset(
    {"Train/iteration", "Perf/total_fps", "Perf/iteration_time", "Perf/learning_time"}
    | {tag for tag, spec in METRIC_SPECS.items() if spec.owner == "collector"}
)

# What rsl-rl 6 calls the tags of rsl-rl 5.
RSL_RL_6_TAGS = {
    "Training/mean_reward": "Train/mean_reward",
    "Training/mean_episode_length": "Train/mean_episode_length",
    "Optimizer/learning_rate": "Loss/learning_rate",
    "Model/mean_policy_std": "Policy/mean_std",
    "Performance/steps_per_second": "Perf/total_fps",
    "Performance/collection_time": "Perf/collection_time",
    "Performance/learning_time": "Perf/learning_time",
}

# As reward terms, these would be taken for the episode return.
_RESERVED_TAGS = ("reward/", "reward/mean", "reward/mean_ep100")


def metric_spec(tag: str) -> MetricSpec | MetricFamilySpec | None:
    """What `tag` means, or None if the schema does not have it."""
    if tag in _RESERVED_TAGS:
        return None
    group, slash, _ = tag.partition("/")
    return METRIC_SPECS.get(tag) or METRIC_FAMILIES.get(group + slash)


def validate_metric_tags(tags: Iterable[str]) -> None:
    """Refuse tags that the schema does not have."""
    if unknown := sorted(tag for tag in tags if metric_spec(tag) is None):
        raise MetricError(f"unregistered metric tags: {', '.join(unknown)}")


def normalize_metric_map(metrics: Mapping[str, float]) -> dict[str, float]:
    """`metrics` with checked tags and plain floats."""
    validate_metric_tags(metrics)
    return {tag: float(value) for tag, value in metrics.items()}


def reward_term_key(term: str) -> str:
    """The tag of the reward term called `term`."""
    tag = f"reward/{term}"
    if term.startswith("reward/"):
        raise MetricError(f"name the reward term {term!r} without its 'reward/' prefix")
    if tag in _RESERVED_TAGS:
        raise MetricError(f"{term!r} is reserved, and cannot name a reward term")
    return tag
