"""Reserve the bundles of a GPU plan on the cluster, and start workers on them."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from unilab.rl.runtime.ray.actors import create_actor
from unilab.rl.runtime.ray.api import ray, require_session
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
    gpus_per_bundle: float

    def start(self, bundle: int, cls: type, *args: Any, **options: Any) -> Any:
        """Start an actor on one of the plan's bundles, such as `plan.rollout[0]`."""
        if bundle not in range(len(self.ray_indices)):
            raise PlanError(f"the plan has {len(self.ray_indices)} bundles, and none is {bundle}")
        strategy = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(
            self.group, placement_group_bundle_index=self.ray_indices[bundle]
        )
        options.setdefault("num_cpus", _SHARE_OF_BUNDLE)
        options.setdefault("num_gpus", _SHARE_OF_BUNDLE * self.gpus_per_bundle)
        return create_actor(cls, *args, scheduling_strategy=strategy, **options)


@contextmanager
def reserve(
    plan: GpuPlan,
    *,
    gpus_per_bundle: float = 1,
    timeout_s: float = BUSY_TIMEOUT_S,
    is_lost: Callable[[], bool] = bool,
) -> Iterator[Placement]:
    """Hold the plan's bundles inside the block. Leaving it ends the actors started on them.

    Each bundle also holds one CPU, so `gpus_per_bundle=0` lays the same plan out on CPUs.
    """
    require_session()
    for note in plan.notes:
        logger.warning(note)
    bundle = {"CPU": 1, "GPU": gpus_per_bundle} if gpus_per_bundle else {"CPU": 1.0}
    need = f"this run needs {plan.bundles} bundles of {_amounts(bundle, bundle)}"
    # Ray would wait for ever for what cannot fit.
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    room = sum(min(node.get(name, 0) // bundle[name] for name in bundle) for node in nodes)
    if room < plan.bundles:
        raise PlanError(
            f"{need}, but the cluster has room for {room:g}: "
            f"{_amounts(ray.cluster_resources(), bundle)} on {len(nodes)} node(s)"
        )
    group = ray.util.placement_group([bundle] * plan.bundles, strategy="PACK")
    try:
        if not group.wait(timeout_s):
            raise PlanError(
                f"{need}, but after {timeout_s:g} s the cluster has only "
                f"{_amounts(ray.available_resources(), bundle)} free"
            )
        node_of = ray.util.placement_group_table(group)["bundles_to_node_id"]
        yield Placement(group, sorted(node_of, key=lambda at: (node_of[at], at)), gpus_per_bundle)
    finally:
        if not is_lost():  # With no head, this would never return.
            ray.util.remove_placement_group(group)


def _amounts(resources: dict[str, float], bundle: dict[str, float]) -> str:
    return " and ".join(f"{resources.get(name, 0):g} {name}" for name in bundle)
