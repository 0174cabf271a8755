"""The tensors of one forward pass, and the parts of train data that they are made from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unilab.rl.algos.grpo.train_data import TrainData
from unilab.rl.runtime.router_replay.config import RouterReplayError
from unilab.rl.runtime.router_replay.routing import store_routes


@dataclass(frozen=True)
class Episode:
    """One sample, as a model sees it."""

    tokens: list[int]
    trained: np.ndarray  # The positions in `tokens` that the loss mask keeps.
    routes: np.ndarray | None


@dataclass
class Batch:
    """`inputs` are `[rows, time]`. The output at `predictors[i]`, counted along the flattened
    inputs, predicts `targets[i]`. Those are the trained tokens of `episodes`, in order."""

    episodes: list[int]
    inputs: Tensor
    routes: Tensor | None
    predictors: Tensor
    targets: Tensor
    layout: Any = None  # How sequences share a packed row.
    oversized: bool = False  # Over the token budget, so that activations are best recomputed.


def episodes_of(data: TrainData, *, with_routes: bool) -> list[Episode]:
    routes = _checked_routes(data) if with_routes else [None] * len(data["tokens"])
    return [
        Episode(tokens, np.flatnonzero(mask) + len(tokens) - len(mask), taken)
        for tokens, mask, taken in zip(data["tokens"], data["loss_masks"], routes, strict=True)
    ]


def targets_of(episodes: Sequence[Episode], device: str | torch.device) -> Tensor:
    return joined([np.asarray(one.tokens)[one.trained] for one in episodes], device)


def joined(parts: Sequence[np.ndarray], device: str | torch.device) -> Tensor:
    return torch.from_numpy(np.concatenate(parts)).to(device, non_blocking=True)


def _checked_routes(data: TrainData) -> Sequence[np.ndarray]:
    if "rollout_routed_experts" not in data:
        raise RouterReplayError(
            "R3 has no routes to replay: the samples have no rollout_routed_experts"
        )
    column = [store_routes([] if one is None else one) for one in data["rollout_routed_experts"]]
    for tokens, routes, group_id in zip(data["tokens"], column, data["group_ids"], strict=True):
        fed = len(tokens) - 1
        # Some engines also report the last token, whose route changes no loss.
        if (
            routes.ndim != 3
            or routes.shape[1:] != column[0].shape[1:]
            or len(routes) not in (fed, fed + 1)
        ):
            raise RouterReplayError(
                f"a sample of group {group_id} has {len(tokens)} tokens, so its "
                f"rollout_routed_experts must be [{fed}, layers, top_k], not {list(routes.shape)}"
            )
    return [r[: len(t) - 1].numpy() for r, t in zip(column, data["tokens"], strict=True)]
