"""Plan which GPUs train and which generate. Pure: it needs neither Ray nor a GPU."""

from dataclasses import dataclass

from unilab.rl.contracts.errors import UnilabError

MODES = ("separate", "colocated", "train_only", "rollout_only")


class PlanError(UnilabError, ValueError):
    """GPU counts that make no sense, or that the cluster cannot hold."""


@dataclass(frozen=True)
class GpuPlan:
    """One bundle is one GPU. Each role is the range of bundles that its workers run on."""

    bundles: int
    actor: range
    critic: range
    rollout: range
    offload_train: bool
    offload_rollout: bool
    notes: tuple[str, ...]


def plan_gpus(
    train_gpus: int,
    rollout_gpus: int | None = None,
    *,
    mode: str = "separate",
    use_critic: bool = False,
    offload_train: bool | None = None,
    offload_rollout: bool | None = None,
) -> GpuPlan:
    """Lay out the roles. A critic shares the actor's bundles, so it never changes a count."""
    if mode not in MODES:
        raise PlanError(f"the placement mode is {mode!r}; it must be one of {', '.join(MODES)}")
    colocated = mode == "colocated"
    training = 0 if mode == "rollout_only" else _count(train_gpus, "training", mode)
    notes: tuple[str, ...] = ()
    if colocated:
        rollout = range(training)
        if rollout_gpus not in (None, training):
            notes = (f"Colocated rollouts use the {training} training GPUs, not {rollout_gpus}",)
    elif mode == "train_only":
        rollout = range(0)
    else:
        rollout = range(training, training + _count(rollout_gpus, "rollout", mode))
    return GpuPlan(
        bundles=max(training, rollout.stop),
        actor=range(training),
        critic=range(training if use_critic else 0),
        rollout=rollout,
        offload_train=colocated if offload_train is None else offload_train,
        offload_rollout=colocated if offload_rollout is None else offload_rollout,
        notes=notes,
    )


def _count(gpus: int | None, role: str, mode: str) -> int:
    if not isinstance(gpus, int) or gpus < 1:
        raise PlanError(f"{mode} placement needs at least one {role} GPU, not {gpus!r}")
    return gpus
