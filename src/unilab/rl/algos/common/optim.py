"""Adam with one kernel call per step, and the gradient plumbing around any optimiser."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch._utils import _flatten_dense_tensors, _unflatten_dense_tensors


class FusedAdam(torch.optim.Adam):
    """torch's fused Adam or AdamW, without the per-step bookkeeping that small networks feel.

    Its state dict is torch's own, and its step can be recorded in a CUDA graph.
    """

    def __init__(self, params: Iterable[Tensor], **options: Any) -> None:
        params = list(params)
        self._flags = {"fused": True, "foreach": None, "capturable": params[0].is_cuda}
        super().__init__(params, **self._flags, **options)
        self._one = torch.ones((), device=params[0].device)
        self._staged_rates: dict[int, Tensor] = {}

    def stage_rates(self) -> None:
        """Put the learning rates where a CUDA graph, which cannot see Python, reads them."""
        for index, group in enumerate(self.param_groups):
            if index not in self._staged_rates:
                self._staged_rates[index] = torch.zeros((), device=group["params"][0].device)
            if not isinstance(group["lr"], Tensor):
                self._staged_rates[index].fill_(group["lr"])

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = torch.enable_grad()(closure)() if closure else None
        self.step_unwrapped()
        return loss

    def step_unwrapped(self) -> None:
        """`step`, without the profiler range and hooks that torch wraps around it."""
        for index, group in enumerate(self.param_groups):
            if params := [param for param in group["params"] if param.grad is not None]:
                with torch.no_grad():
                    self._step_group(group, params, self._rate(index, params[0]))
        self._opt_called = True  # a scheduler warns without it

    def _rate(self, index: int, param: Tensor) -> Tensor | float:
        rate = self.param_groups[index]["lr"]
        if isinstance(rate, Tensor):
            return rate.item() if param.is_cpu else rate.float()
        recording = param.is_cuda and torch.cuda.is_current_stream_capturing()
        return self._staged_rates[index] if recording else rate

    def _step_group(self, group: dict[str, Any], params: list[Tensor], rate: Any) -> None:
        states = [self.state[param] or self._start_state(param, group) for param in params]
        steps = [state["step"] for state in states]
        # As in torch's fused optimisers, `found_inf` cancels a step without a trip to the host.
        found_inf = getattr(self, "found_inf", None)
        one = self._one if found_inf is None else 1 - found_inf
        torch._foreach_add_(steps, [one] * len(steps))
        kernel = torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_
        kernel(
            params,
            [param.grad for param in params],  # type: ignore[misc]
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [state["max_exp_avg_sq"] for state in states] if group["amsgrad"] else [],
            steps,
            lr=rate,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            amsgrad=group["amsgrad"],
            maximize=group["maximize"],
            grad_scale=getattr(self, "grad_scale", None),
            found_inf=found_inf,
        )

    def _start_state(self, param: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        moments = ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * group["amsgrad"]]
        self.state[param] = {
            "step": torch.zeros((), dtype=torch.float32, device=param.device),
            **{name: torch.zeros_like(param) for name in moments},
        }
        return self.state[param]

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # How the step runs is this machine's business, not the file's.
        kept = self._flags | {"decoupled_weight_decay": self.defaults["decoupled_weight_decay"]}
        groups = [group | kept for group in state_dict["param_groups"]]
        super().load_state_dict({**state_dict, "param_groups": groups})


class FlatAdam(FusedAdam):
    """Adam that rounds exactly as torch's default CPU one, with its moments in one flat tensor."""

    _averages: list[Tensor] = []  # noqa: RUF012

    def _step_group(self, group: dict[str, Any], params: list[Tensor], rate: Any) -> None:
        states = [self.state[param] or self._start_state(param, group) for param in params]
        if group["weight_decay"] or group["amsgrad"] or group["maximize"]:
            return super()._step_group(group, params, rate)
        if [id(state["exp_avg"]) for state in states] != list(map(id, self._averages)):
            self._flatten(states)
        steps = [state["step"] for state in states]
        torch._foreach_add_(steps, [self._one] * len(steps))
        counts, (beta1, beta2) = torch.stack(steps).tolist(), group["betas"]
        if min(counts) != max(counts):
            torch._foreach_sub_(steps, 1)
            return super()._step_group(group, params, rate)
        average, square, scale = self._flat
        gradient = _flatten_dense_tensors([param.grad for param in params])
        average.lerp_(gradient, 1 - beta1)
        square.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
        torch.sqrt(square, out=scale).div_((1 - beta2 ** counts[0]) ** 0.5).add_(group["eps"])
        size = rate / (1 - beta1 ** counts[0])
        torch._foreach_addcdiv_(params, self._averages, self._scales, value=-size)
        return None

    def _flatten(self, states: list[dict[str, Tensor]]) -> None:
        moments = [[state[name] for state in states] for name in ("exp_avg", "exp_avg_sq")]
        self._flat = [_flatten_dense_tensors(parts).clone() for parts in (*moments, moments[1])]
        self._averages, squares, self._scales = (
            list(_unflatten_dense_tensors(flat, moments[0])) for flat in self._flat
        )
        for state, average, square in zip(states, self._averages, squares, strict=True):
            state.update(exp_avg=average, exp_avg_sq=square)


def take_step(optimizer: torch.optim.Optimizer) -> None:
    """`optimizer.step()`, by the shortest way that still runs whatever is attached to it."""
    hooked = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    if type(optimizer) in (FusedAdam, FlatAdam) and not hooked:
        optimizer.step_unwrapped()  # type: ignore[attr-defined]
    else:
        optimizer.step()


def trainable(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    """The parameters that `optimizer` moves."""
    return [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]


def clip_gradients(params: list[Tensor], max_norm: float) -> Tensor:
    """Scale gradients down to a joint norm of `max_norm`, if positive. Returns the norm before."""
    gradients = [param.grad for param in params if param.grad is not None]
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
    if max_norm > 0:
        torch._foreach_mul_(gradients, (max_norm / (norm + 1e-6)).clamp_(max=1.0))
    return norm
