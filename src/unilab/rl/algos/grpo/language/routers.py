"""Record and replay the routes of transformers' mixtures of experts, through their routers."""

from typing import Any

import torch
from torch import Tensor, nn

from unilab.rl.runtime.router_replay.config import RouterReplayError
from unilab.rl.runtime.router_replay.routing import route_tokens

# These take the top of a softmax over all experts, and return logits, gates and experts. Other
# routers add biases, use sigmoids or pick among groups, and replaying them so would be wrong.
_ROUTERS = {
    "MixtralTopKRouter": "Mixtral",
    "OlmoeTopKRouter": "OLMoE",
    "Qwen2MoeTopKRouter": "Qwen2-MoE",
    "Qwen3MoeTopKRouter": "Qwen3-MoE",
}


def find_routers(policy: nn.Module) -> list[nn.Module]:
    return [module for module in policy.modules() if type(module).__name__ in _ROUTERS]


def cannot_replay(policy: nn.Module) -> RouterReplayError:
    return RouterReplayError(
        f"router replay does not support {type(policy).__name__}. Of transformers' models, it "
        f"supports {', '.join(_ROUTERS.values())}: set actor.torch.router_replay.mode=disabled"
    )


class Routing:
    """The routes of one pass, `[tokens, layers, top_k]`: those to follow, and those taken."""

    def __init__(self, routers: list[Any], recorded: Tensor | None = None) -> None:
        self.depths = {router: depth for depth, router in enumerate(routers)}
        self._recorded = recorded
        self._taken: dict[nn.Module, Tensor] = {}
        if recorded is not None and recorded.shape[1:] != (len(routers), routers[0].top_k):
            raise RouterReplayError(
                f"the routes are for {recorded.shape[1]} layers of {recorded.shape[2]} experts, "
                f"and this model routes {len(routers)} layers to {routers[0].top_k}"
            )

    def hook(self, router: Any, _inputs: Any, output: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        logits, gates, experts = output
        if self._recorded is not None:
            recorded = self._recorded[:, self.depths[router]]
            exact, experts = route_tokens(logits.float(), router.top_k, recorded)
            if getattr(router, "norm_topk_prob", True):
                exact = exact / exact.sum(dim=-1, keepdim=True)
            gates = exact.to(gates.dtype)
        self._taken[router] = experts
        return logits, gates, experts

    def taken(self) -> Tensor:
        return torch.stack([self._taken[router] for router in self.depths], dim=1)
