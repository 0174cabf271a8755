"""Pad a micro-batch of train data into tensors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from unilab.rl.algos.grpo.policy import pad_tokens
from unilab.rl.algos.grpo.train_data import TrainData, take
from unilab.rl.runtime.router_replay.config import RouterReplayError
from unilab.rl.runtime.router_replay.routing import UNRECORDED, store_routes


@dataclass
class Batch:
    """Position `t` of each `[samples, time]` tensor is about predicting token `t + 1`."""

    inputs: Tensor
    targets: Tensor
    loss_masks: Tensor
    advantages: Tensor
    group_mask_sums: Tensor
    routes: Tensor | None


def padded_batches(
    data: TrainData, max_tokens: int, device: str, *, with_routes: bool
) -> Iterator[Batch]:
    """Usually one batch; more where padding short samples to a long one would pass `max_tokens`."""
    lengths = [len(tokens) for tokens in data["tokens"]]
    rows = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    start = 0
    while start < len(rows):
        count = max(max_tokens // lengths[rows[start]], 1)
        yield _pad(take(data, rows[start : start + count]), device, with_routes)
        start += count


def _pad(data: TrainData, device: str, with_routes: bool) -> Batch:
    width = max(2, *map(len, data["tokens"]))
    tokens = pad_tokens(data["tokens"], width, device)
    masks = [
        [0] * (len(sequence) - len(mask)) + mask
        for sequence, mask in zip(data["tokens"], data["loss_masks"], strict=True)
    ]
    routes = _pad_routes(data, width - 1) if with_routes else None
    return Batch(
        inputs=tokens[:, :-1],
        targets=tokens[:, 1:],
        loss_masks=pad_tokens(masks, width, device)[:, 1:].bool(),
        advantages=torch.tensor(data["rewards"], device=device),
        group_mask_sums=torch.tensor(data["group_mask_sums"], device=device),
        routes=None if routes is None else routes.to(device),
    )


def _pad_routes(data: TrainData, width: int) -> Tensor | None:
    column: list[Any] | None = data.get("rollout_routed_experts")
    if column is None:
        return None
    padded = None
    for row, (tokens, recorded) in enumerate(zip(data["tokens"], column, strict=True)):
        routes = store_routes([] if recorded is None else recorded)
        if padded is None:
            padded = routes.new_full((len(column), width, *routes.shape[1:]), UNRECORDED)
        fed = len(tokens) - 1
        # Some engines also report the last token, whose route changes no loss.
        if (
            routes.ndim != 3
            or routes[:fed].shape != padded[row, :fed].shape
            or len(routes) > fed + 1
        ):
            raise RouterReplayError(
                f"a sample of group {data['group_ids'][row]} has {len(tokens)} tokens, so its "
                f"rollout_routed_experts must be [{fed}, layers, top_k], not {list(routes.shape)}"
            )
        padded[row, :fed] = routes[:fed]
    return padded
