"""A policy's weights under training: kept and updated in float32, whatever it computes in."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from unilab.rl.algos.grpo.config import ActorConfig
from unilab.rl.algos.grpo.model import Model, at_least_float32
from unilab.rl.runtime.checkpoint import CheckpointError


def set_precision(policy: nn.Module, dtype: str | None) -> None:
    """Make the policy compute in `dtype`. Buffers, such as rotary frequencies, keep their own."""
    if dtype is None and any(p.dtype == torch.float16 for p in policy.parameters()):
        policy.float()  # Without loss scaling, float16 would round most gradients to zero.
    elif dtype is not None:
        exempt = getattr(policy, "_keep_in_fp32_modules_strict", None) or ()
        for name, parameter in policy.named_parameters():
            if parameter.is_floating_point() and not any(part in name for part in exempt):
                parameter.data = parameter.data.to(getattr(torch, dtype))


class Weights:
    """Whole on every rank. A bfloat16 weight is the rounded copy of a float32 master, because an
    update is usually far below the distance between two bfloat16 numbers."""

    def __init__(self, model: Model, settings: ActorConfig, device: str) -> None:
        assert isinstance(model.policy, nn.Module)
        self.model, self.policy, self.settings = model, model.policy, settings
        self.masters = self._make_masters(model, device)
        self.optimizer = torch.optim.Adam(self.masters.values(), lr=settings.lr, fused=True)

    def _make_masters(self, model: Model, device: str) -> dict[Tensor, Tensor]:
        """Each trained parameter's master, which is the parameter itself if it is wide enough."""
        self.policy.to(device)
        masters: dict[Tensor, Tensor] = {
            p: p.detach() for p in self.policy.parameters() if p.requires_grad
        }
        set_precision(self.policy, self.settings.dtype)
        model.check_precision()
        for parameter, original in masters.items():
            if parameter.dtype == torch.bfloat16:
                masters[parameter] = at_least_float32(original)
            else:
                masters[parameter] = parameter
        return masters

    def backward(self, loss: Tensor) -> None:
        with ExitStack() as hooks:
            for parameter, master in self.masters.items():
                if master is not parameter:
                    move = partial(_move_gradient, master)
                    hooks.enter_context(parameter.register_post_accumulate_grad_hook(move))
            loss.backward()

    def passes_for(self, batches: int) -> int:
        """How many forward passes a rank with so many batches must make."""
        return batches

    def sum_gradients(self) -> None:
        # Zeros, not None: Adam must treat an idle expert alike however the samples were split.
        for master in self.masters.values():
            if master.grad is None:
                master.grad = torch.zeros_like(master)
        if dist.is_initialized():
            for work in [dist.all_reduce(m.grad, async_op=True) for m in self.masters.values()]:
                work.wait()

    def clip_gradients(self) -> float:
        """Return their norm from before."""
        return nn.utils.clip_grad_norm_(self.masters.values(), self.settings.max_grad_norm).item()

    def step(self) -> None:
        self.optimizer.step()
        self._round_masters()

    def state_of(self, policy: nn.Module, *, exact: bool = True) -> dict[str, Any]:
        """The state dict of the policy or its reference, with the masters if `exact`."""
        state, masters = policy.state_dict(keep_vars=True), self.masters if exact else {}
        # One tensor for all the names of a tied weight, so that it is stored and sent once.
        copies = {t: masters.get(t, t).detach().cpu() for t in set(_tensors(state).values())}
        return state | {name: copies[tensor] for name, tensor in _tensors(state).items()}

    def optimizer_state(self) -> dict[str, Any]:
        state = self.optimizer.state_dict()
        moments = {
            at: {name: self._whole(value) for name, value in entry.items()}
            for at, entry in state["state"].items()
        }
        return state | {"state": moments}

    @torch.no_grad()
    def load_into(self, policy: nn.Module, state: dict[str, Any]) -> None:
        policy.load_state_dict(state)
        for name, parameter in policy.named_parameters():
            if (master := self.masters.get(parameter, parameter)) is not parameter:
                master.copy_(state[name])

    def load_optimizer(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state)
        # The config, not the checkpoint, says what the rate is.
        self.optimizer.param_groups[0]["lr"] = self.settings.lr

    def check_fit(self, state: dict[str, Any]) -> None:
        """Refuse the checkpoint of another policy before anything has been changed."""
        ours, theirs = (
            {name: list(tensor.shape) for name, tensor in _tensors(weights).items()}
            for weights in (self.policy.state_dict(), state["policy"])
        )
        for name in ours | theirs:
            if ours.get(name) != theirs.get(name):
                raise CheckpointError(
                    f"the checkpoint is of another policy: {name} is "
                    f"{theirs.get(name, 'missing')} in it, and {ours.get(name, 'missing')} here"
                )
        trained = len(state["optimizer"]["param_groups"][0]["params"])
        if trained != len(self.masters):
            raise CheckpointError(
                f"the checkpoint trained {trained} of the policy's weights, not {len(self.masters)}"
            )

    def move_to(self, device: str) -> None:
        self.optimizer.zero_grad()
        self.model.to(device)
        for parameter, master in self.masters.items():
            if master is not parameter:
                master.data = master.data.to(device)
        # Loading puts the state on its parameter's device.
        self.optimizer.load_state_dict(self.optimizer.state_dict())

    def _whole(self, tensor: Tensor) -> Tensor:
        return tensor.detach().cpu()

    @torch.no_grad()
    def _round_masters(self) -> None:
        for parameter, master in self.masters.items():
            if master is not parameter:
                parameter.copy_(master)


def _move_gradient(master: Tensor, parameter: Tensor) -> None:
    """Micro-batches add up in float32, and no second set of gradients stays in memory."""
    assert parameter.grad is not None
    if master.grad is None:
        master.grad = parameter.grad.to(master.dtype)
    else:
        master.grad += parameter.grad
    parameter.grad = None


def _tensors(state: dict[str, Any]) -> dict[str, Tensor]:
    return {name: value for name, value in state.items() if isinstance(value, Tensor)}
