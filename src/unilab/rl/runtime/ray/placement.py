"""Reserve the bundles of a GPU plan on the cluster, and start workers on them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from unilab.rl.runtime.ray.actors import create_actor
from unilab.rl.runtime.ray.api import ray
from unilab.rl.runtime.ray.plan import GpuPlan, PlanError

logger = logging.getLogger(__name__)

BUSY_TIMEOUT_S = 20.0
# An actor, a critic and a rollout engine can all sit on one bundle.
_SHARE_OF_BUNDLE = 0.25


@dataclass(frozen=True)
class Placement:
    """A reserved plan. Its bundles are in order of node, which keeps nearby ranks together."""

    group: Any
    ray_indices: list[int]
    nodes: list[str]
    gpu: bool

    def start(self, bundle: int, cls: type, *args: Any, **options: Any) -> Any:
        """Start an actor on one of the plan's bundles, such as `plan.rollout[0]`."""
        if bundle not in range(len(self.ray_indices)):
            raise PlanError(f"the plan has {len(self.ray_indices)} bundles, and none is {bundle}")
        strategy = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(
            self.group, placement_group_bundle_index=self.ray_indices[bundle]
        )
        gpus = _SHARE_OF_BUNDLE if self.gpu else 0
        options = {"num_cpus": _SHARE_OF_BUNDLE, "num_gpus": gpus, **options}
        return create_actor(cls, *args, scheduling_strategy=strategy, **options)


@contextmanager
def reserve(
    plan: GpuPlan, *, gpu: bool = True, timeout_s: float = BUSY_TIMEOUT_S
) -> Iterator[Placement]:
    """Hold the plan's bundles inside the block. Leaving it ends the actors started on them.

    A bundle is a GPU and a CPU, or with `gpu=False` a CPU alone.
    """
    for note in plan.notes:
        logger.warning(note)
    bundle = {"CPU": 1.0, "GPU": 1.0} if gpu else {"CPU": 1.0}
    check_capacity(plan.bundles, bundle)
    group = ray.util.placement_group([bundle] * plan.bundles, strategy="PACK")
    try:
        if not group.wait(timeout_s):
            raise PlanError(
                f"{_need(plan.bundles, bundle)}, but after {timeout_s:g} s the cluster has only "
                f"{_amounts(ray.available_resources(), bundle)} free"
            )
        node_of = ray.util.placement_group_table(group)["bundles_to_node_id"]
        order = sorted(node_of, key=lambda index: (node_of[index], index))
        yield Placement(group, order, [node_of[index] for index in order], gpu)
    finally:
        ray.util.remove_placement_group(group)


def check_capacity(count: int, bundle: dict[str, float]) -> None:
    """Refuse what would not fit even on the idle cluster, where Ray would wait for ever."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    room = sum(min(node.get(name, 0) // bundle[name] for name in bundle) for node in nodes)
    if room < count:
        raise PlanError(
            f"{_need(count, bundle)}, but the cluster has room for {room:g}: "
            f"{_amounts(ray.cluster_resources(), bundle)} on {len(nodes)} node(s)"
        )


def _need(count: int, bundle: dict[str, float]) -> str:
    return f"this run needs {count} bundles of {_amounts(bundle, bundle)}"


def _amounts(resources: dict[str, float], bundle: dict[str, float]) -> str:
    return " and ".join(f"{resources.get(name, 0):g} {name}" for name in bundle)
