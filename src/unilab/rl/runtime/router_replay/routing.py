"""Top-k routing that can follow recorded routes.

Routes travel as arguments, never as module state. A layer that is recomputed under activation
checkpointing therefore sees the same routes again, whenever and in whatever order backward runs.
"""

from typing import TypeVar

import torch
from torch import Tensor

from unilab.rl.runtime.router_replay.config import RouterReplayError

ROUTE_DTYPE = torch.int16
UNRECORDED = -1

Routes = TypeVar("Routes")


def route_tokens(
    logits: Tensor, top_k: int, recorded: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Gates and experts, both `[..., top_k]`, for router logits `[..., experts]`.

    `recorded` fixes the experts, except where it is `UNRECORDED`, as on padding. Gates always come
    from the current logits, which is how gradients reach the router.
    """
    experts = logits.topk(top_k, dim=-1).indices
    if recorded is not None:
        if recorded.shape != experts.shape:
            raise RouterReplayError(
                f"recorded routes have shape {tuple(recorded.shape)}, "
                f"but this router needs {tuple(experts.shape)}"
            )
        if (recorded >= logits.shape[-1]).any():
            raise RouterReplayError(f"a route names an expert beyond the {logits.shape[-1]} here")
        experts = torch.where(recorded == UNRECORDED, experts, recorded)
    # Over all experts: a softmax over the chosen ones would leave a top-1 router no gradient.
    return logits.softmax(dim=-1).gather(-1, experts), experts


def store_routes(experts: object) -> Tensor:
    """Expert indices as they are kept and sent: int16, on the CPU."""
    routes = torch.asarray(experts, device="cpu", copy=True)
    stored = routes.to(ROUTE_DTYPE)
    if (stored != routes).any() or (stored < UNRECORDED).any():
        limit = torch.iinfo(ROUTE_DTYPE).max
        raise RouterReplayError(f"routes must hold expert indices from 0 to {limit}")
    return stored


def select_routes(mode: str, *, rollout: Routes | None, trainer: Routes | None) -> Routes | None:
    """The routes to replay: R2 keeps the trainer's, R3 the rollout's."""
    if mode == "disabled":
        return None
    routes, source = {
        "R2": (trainer, "the policy returned none"),
        "R3": (rollout, "the samples have no rollout_routed_experts"),
    }[mode]
    if routes is None:
        raise RouterReplayError(f"{mode} has no routes to replay: {source}")
    return routes
