"""The views of a batch of rollouts that APPO's learner trains on and logs."""

from typing import Any

from torch import Tensor

from unilab.rl.algos.common.recording import Tensors

_QUANTILE_SAMPLE = 8192


def critic_view(batch: dict[str, Any], own: str, shared: str) -> Tensor:
    """The critic's observations, which are the actor's unless the env gives it its own."""
    return batch[shared] if batch.get(own) is None else batch[own]


def training_columns(batch: dict[str, Any]) -> Tensors:
    """One row per step, in the order of `_minibatch_loss_tensors`'s arguments."""
    advantages, critic_obs = batch["advantages"].flatten(), batch.get("_critic_obs_flat")
    if critic_obs is None:
        critic_obs = critic_view(batch, "critic", "observations").flatten(0, 1)
    return {
        "obs": batch["observations"].flatten(0, 1),
        "critic_obs": critic_obs,
        "actions": batch["actions"].flatten(0, 1),
        "returns": batch["returns"].flatten(),
        "advantages": (advantages - advantages.mean()) / (advantages.std() + 1e-8),
        "behavior": batch["actions_log_prob"].flatten(),
        "values": batch["values"].flatten(),
        "target_log_probs": batch["target_log_probs"].flatten(),
        "old_mean": batch["_old_mu"],
        "old_std": batch["_old_sigma"],
    }


def lag_metrics(batch: dict[str, Any], clip: float) -> Tensors:
    """How far the collector's policy was from the target's."""
    ratios = (batch["target_log_probs"] - batch["actions_log_prob"]).exp().flatten()
    sample = ratios[:: max(len(ratios) // _QUANTILE_SAMPLE, 1)][:_QUANTILE_SAMPLE]
    return {
        "Train/vtrace_rho_clip_fraction": (ratios > clip).float().mean(),
        "Train/vtrace_rho_p99": sample.quantile(0.99),
    }
