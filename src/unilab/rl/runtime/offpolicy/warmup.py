"""What a learner is given to compile or capture its updates before collection starts."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch

from unilab.rl.runtime import seed


@dataclass(frozen=True)
class OffPolicyWarmupContext:
    """The run's shapes and schedule, with zeros on the learner's device in place of data."""

    inference_observations: torch.Tensor
    inference_dones: torch.Tensor
    batch_size: int
    updates_per_step: int
    policy_frequency: int
    target_frequency: int
    policy_before_critic: bool
    replay_batch: dict[str, torch.Tensor] | None = None


class OffPolicyLearnerPreparation(Protocol):
    def prepare_for_collection(self, warmup_context: OffPolicyWarmupContext) -> None:
        """Do slow first-time work, and leave weights, optimisers and generators as they were."""


class RngState(NamedTuple):
    generators: dict[str, Any]
    device: str | torch.device


def capture_rng_state(device: str | torch.device) -> RngState:
    """A snapshot of the global generators that remembers its device."""
    return RngState(seed.capture_generators(device), device)


def restore_rng_state(state: RngState) -> None:
    seed.restore_generators(*state)


def build_offpolicy_warmup_batch(
    context: OffPolicyWarmupContext,
    *,
    obs_dim: int,
    critic_obs_dim: int,
    action_dim: int,
    device: str | torch.device,
) -> dict[str, torch.Tensor]:
    """Zeros in the shape of one iteration's replay batch."""
    rows = max(context.batch_size * context.updates_per_step, 1)
    widths: dict[str, tuple[int, ...]] = {"actions": (action_dim,)}
    widths |= dict.fromkeys(("obs", "next_obs"), (obs_dim,))
    widths |= dict.fromkeys(("critic", "next_critic"), (critic_obs_dim,))
    widths |= dict.fromkeys(("rewards", "dones", "truncated"), ())
    return {name: torch.zeros((rows, *width), device=device) for name, width in widths.items()}
