"""Lend a transformers model our attention and routing for one pass, and leave it as it was.

A pass is an object, and a layer that is recomputed under activation checkpointing enters it
again. So it meets the same layout and routes, whenever its backward pass runs.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface

from unilab.rl.algos.grpo.language.attention import Attention
from unilab.rl.algos.grpo.language.products import quick_products
from unilab.rl.algos.grpo.language.routers import Routing

_NAME = "unilab_packed"
# Not cuDNN's, which plans anew for every shape.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_current: ContextVar["Pass"] = ContextVar(_NAME)


@dataclass
class Pass:
    policy: Any
    windows: list[int | None]
    attention: Attention
    routing: Routing | None

    @contextmanager
    def entered(self) -> Iterator[None]:
        config = self.policy.config
        with ExitStack() as undo:
            if _current.get(None) is not self:
                undo.callback(_current.reset, _current.set(self))
                undo.callback(setattr, config, "_attn_implementation", config._attn_implementation)
                config._attn_implementation = _NAME
                undo.enter_context(sdpa_kernel(_KERNELS))
                undo.enter_context(quick_products(self.policy.get_input_embeddings().weight))
                if self.routing is not None:
                    for router in self.routing.depths:
                        undo.enter_context(router.register_forward_hook(self.routing.hook))
            yield


@contextmanager
def recomputing(
    layers: Sequence[nn.Module], context: Callable[[], AbstractContextManager] = nullcontext
) -> Iterator[None]:
    """Checkpoint the layers' activations. transformers' own switch needs dropout to be on."""

    def checkpointed(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        def run(*args: Any) -> Any:
            with context():
                return forward(*args, **kwargs)

        return checkpoint(run, *args, use_reentrant=False, preserve_rng_state=False)

    with ExitStack() as undo:
        for layer in layers if torch.is_grad_enabled() else ():
            if "forward" in vars(layer):
                undo.callback(setattr, layer, "forward", layer.forward)
            else:
                undo.callback(delattr, layer, "forward")
            layer.forward = partial(checkpointed, layer.forward)
        yield


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, *others: Any, **options: Any
) -> tuple[Tensor, None]:
    """As transformers calls it, with `[1, heads, tokens, width]` states."""
    # A mask, bias or sink of the model's own may move logits too little for a check to see.
    options.pop("position_ids", None)
    if any(isinstance(one, Tensor) for one in (*others, *options.values())):
        raise NotImplementedError(f"{type(module).__name__} needs more than causal attention")
    this = _current.get()
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    window = this.windows[module.layer_idx]
    return this.attention(query, key, value, options.get("scaling"), window)[None], None


AttentionInterface.register(_NAME, _attend)
