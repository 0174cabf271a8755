"""Updating the observation normaliser of an rsl-rl model at each step, with no wait for a GPU."""

from importlib.metadata import version
from typing import Any

import torch
from packaging.version import Version
from rsl_rl.models import MLPModel
from rsl_rl.modules import EmpiricalNormalization
from tensordict import TensorDict

# These releases copy the batch's size to the device, and wait for that.
_RSL_RL_WAITS = Version(version("rsl-rl-lib")).release[:2] == (5, 5)


def update_normalization(model: Any, obs: TensorDict) -> None:
    """`model.update_normalization(obs)`, to the bit."""
    if not (_RSL_RL_WAITS and _is_plain_on_gpu(model)):
        model.update_normalization(obs)
        return
    running = model.obs_normalizer
    rows = torch.cat([obs[name] for name in model.obs_groups], -1)
    mean, var = rows.mean(0), rows.var(0, correction=0)
    # Not fused or rearranged, as each operation must round as rsl-rl's does.
    share = torch.full_like(running.count, len(rows)) / running.count.add_(len(rows))
    before = mean - running._mean
    after = mean - running._mean.add_(share * before)
    running._std = running._var.add_(share * (var - running._var + before * after)).sqrt()


def _is_plain_on_gpu(model: Any) -> bool:
    if getattr(model.update_normalization, "__func__", None) is not MLPModel.update_normalization:
        return False
    normalizer = model.obs_normalizer
    if not model.obs_normalization or type(normalizer) is not EmpiricalNormalization:
        return False
    is_learning = normalizer.training and normalizer.until is None
    does_more = "update" in vars(normalizer) or torch.distributed.is_initialized()
    return bool(is_learning and model.obs_groups and normalizer.count.is_cuda and not does_more)
