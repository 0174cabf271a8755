"""Adam in a few kernel calls per step, and the gradient plumbing around any optimiser."""

import inspect
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import chain
from operator import is_
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from unilab.rl.algos.common import kernels
from unilab.rl.algos.common.recording import is_recording

# The devices on which torch's fused Adam can cancel a step. On MPS it ignores `found_inf`.
_FUSED_DEVICES = ("cpu", "cuda")


def _views_like(flat: Tensor, parts: list[Tensor]) -> list[Tensor]:
    pieces = flat.split([part.numel() for part in parts])
    return [piece.view(part.shape) for piece, part in zip(pieces, parts, strict=True)]


class _Slots:
    """The optimiser state of parameters that step together, arranged for whole-list kernels."""

    def __init__(self, params: list[Tensor], states: list[dict[str, Tensor]]) -> None:
        self.params, self.states = params, states
        self.lists = {name: [state[name] for state in states] for name in states[0]}
        self._flat: dict[str, Tensor] = {}
        self._views: list[Tensor] = []
        self._addresses: list[int] = []
        #: torch's fused kernel pairs a weight with its moments by their places in memory.
        self.has_layout_of_params = True
        self.steps = self.flat("step")

    def flat(self, name: str) -> Tensor:
        """One tensor, of which every parameter's `name` is from now on a view."""
        if name not in self._flat:
            self._flat[name] = torch.cat([part.reshape(-1) for part in self.lists[name]])
            self.lists[name] = _views_like(self._flat[name], self.lists[name])
            for state, view in zip(self.states, self.lists[name], strict=True):
                state[name] = view
            self._views += self.lists[name]
            self._addresses += map(Tensor.data_ptr, self.lists[name])
            if name != "step":
                self.has_layout_of_params = all(map(Tensor.is_contiguous, self.params))
        return self._flat[name]

    def has_lost_a_view(self) -> bool:
        """Whether someone has given a part of the state other memory, through `.data`."""
        return list(map(Tensor.data_ptr, self._views)) != self._addresses

    @cached_property
    def scratch(self) -> tuple[Tensor, list[Tensor]]:
        """Room for a number beside each weight: as one tensor, and as a view for each parameter."""
        flat = torch.empty_like(self.flat("exp_avg"))
        return flat, _views_like(flat, self.params)

    def gradient(self) -> Tensor:
        return kernels.flatten([param.grad for param in self.params])


class FusedAdam(torch.optim.Adam):
    """torch's fused Adam, without the per-step bookkeeping that small networks feel.

    Its state dict is torch's own, and its step can be recorded in a CUDA graph.
    """

    # torch wraps these to hide them from its compiler, and spends a second importing it to do so.
    add_param_group = inspect.unwrap(torch.optim.Adam.add_param_group)
    state_dict = inspect.unwrap(torch.optim.Adam.state_dict)

    def __init__(self, params: Iterable[Any], *args: Any, **options: Any) -> None:
        options.update(fused=True, foreach=None)
        super().__init__(params, *args, **options)
        for group in (self.defaults, *self.param_groups):
            group["capturable"] = any(x.is_cuda for x in self.param_groups[0]["params"])
        self._forget_slots()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._forget_slots()

    def _forget_slots(self) -> None:
        self._slots: dict[int, _Slots] = {}
        self._seen_state = self._state_values()
        self._version = object()

    def _state_values(self) -> list[Any]:
        return list(chain.from_iterable(map(dict.values, self.state.values())))

    def state_version(self) -> object:
        """Another object once anyone has replaced or removed a part of the state, as resets do."""
        values = self._state_values()
        is_same = len(values) == len(self._seen_state) and all(map(is_, values, self._seen_state))
        if not is_same or any(map(_Slots.has_lost_a_view, self._slots.values())):
            self._forget_slots()
        return self._version

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # How the step runs is this machine's business, not the file's.
        flags = ("fused", "foreach", "capturable", "decoupled_weight_decay")
        ours = {flag: self.defaults[flag] for flag in flags}
        groups = [group | ours for group in state_dict["param_groups"]]
        inspect.unwrap(torch.optim.Adam.load_state_dict)(
            self, {**state_dict, "param_groups": groups}
        )

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none:
            super().zero_grad(set_to_none)
            return
        for group in self.param_groups:
            for param in group["params"]:
                param.grad = None

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        if kernels.optimizer_has_hooks(self):
            return self.profile_hook_step(FusedAdam._step)(self, closure)
        return self._step(closure)

    # Or torch would wrap every step in a profiler range, which costs as much as a small step.
    step.hooked = True  # type: ignore[attr-defined]

    def _step(self, closure: Callable[[], Any] | None) -> Any:
        loss = torch.enable_grad()(closure)() if closure else None
        self.state_version()
        for index, group in enumerate(self.param_groups):
            if params := [param for param in group["params"] if param.grad is not None]:
                rate = group["lr"]
                if isinstance(rate, Tensor):
                    rate = rate.item() if params[0].is_cpu else rate.float()
                elif params[0].is_cuda:  # A graph's rate can only be a float32.
                    rate = float(np.float32(rate))
                with torch.no_grad():
                    self._step_group(group, self._slots_of(index, params), rate)
        self._seen_state = self._seen_state or self._state_values()
        return loss

    def _slots_of(self, index: int, params: list[Tensor]) -> _Slots:
        slots = self._slots.get(index)
        if slots is None or list(map(id, params)) != list(map(id, slots.params)):
            amsgrad = self.param_groups[index]["amsgrad"]
            for param in params:
                state = self.state[param]
                step = torch.zeros((), dtype=torch.float32, device=param.device)
                state["step"] = step.copy_(state["step"]) if "step" in state else step
                for moment in ("exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * amsgrad):
                    if moment not in state:
                        state[moment] = torch.zeros_like(param)
                    elif state[moment].stride() != param.stride():
                        state[moment] = torch.empty_like(param).copy_(state[moment])
            slots = self._slots[index] = _Slots(params, [self.state[param] for param in params])
            self._seen_state = []  # The step may yet turn the moments into views.
        return slots

    def _step_group(self, group: dict[str, Any], slots: _Slots, rate: Any) -> None:
        # As in torch's fused optimisers, `found_inf` cancels a step without a trip to the host.
        found_inf = getattr(self, "found_inf", None)
        grad_scale = getattr(self, "grad_scale", None)
        slots.steps.add_(1 if found_inf is None else 1 - found_inf)
        kernel = kernels.fused_adamw_ if group["decoupled_weight_decay"] else kernels.fused_adam_
        can_fuse = slots.steps.device.type in _FUSED_DEVICES and slots.has_layout_of_params
        if kernel is None or not can_fuse:
            _unfused_step(group, slots, rate, found_inf, grad_scale)
            return
        kernel(
            slots.params,
            [param.grad for param in slots.params],
            slots.lists["exp_avg"],
            slots.lists["exp_avg_sq"],
            slots.lists["max_exp_avg_sq"] if group["amsgrad"] else [],
            slots.lists["step"],
            lr=rate,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            amsgrad=group["amsgrad"],
            maximize=group["maximize"],
            grad_scale=grad_scale,
            found_inf=found_inf,
        )


class FusedAdamW(FusedAdam, torch.optim.AdamW):
    """The same for AdamW."""


def _unfused_step(
    group: dict[str, Any], slots: _Slots, rate: Any, found_inf: Any, grad_scale: Any
) -> None:
    """The fused kernel's step in ordinary operations, on all weights at once and with no wait."""
    (beta1, beta2), decay = group["betas"], group["weight_decay"]
    weights, gradient = kernels.flatten(slots.params), slots.gradient()
    if grad_scale is not None:
        gradient = gradient / grad_scale
    if group["maximize"]:
        gradient = -gradient
    if not group["decoupled_weight_decay"]:
        gradient, decay = gradient.add(weights, alpha=decay), 0.0
    moments = {
        "exp_avg": slots.flat("exp_avg").lerp(gradient, 1 - beta1),
        "exp_avg_sq": (square := slots.flat("exp_avg_sq").lerp(gradient.square(), 1 - beta2)),
    }
    if group["amsgrad"]:
        moments["max_exp_avg_sq"] = square = square.maximum(slots.flat("max_exp_avg_sq"))
    counts = torch.cat(
        [n.expand(p.numel()) for n, p in zip(slots.steps, slots.params, strict=True)]
    )
    scale = (square / (1 - beta2**counts)).sqrt_().add_(group["eps"]).mul_(1 - beta1**counts)
    change = (moments["exp_avg"] / scale).add_(weights, alpha=decay).mul_(-rate)
    if found_inf is not None:
        change.masked_fill_(skip := found_inf.bool(), 0)
        moments = {name: slots.flat(name).where(skip, new) for name, new in moments.items()}
    for name, new in moments.items():
        slots.flat(name).copy_(new)
    kernels.add_each_(slots.params, _views_like(change, slots.params))


def _default_step(group: dict[str, Any], slots: _Slots, rate: float) -> None:
    options = ("amsgrad", "weight_decay", "decoupled_weight_decay", "eps", "maximize")
    adam(
        slots.params,
        [param.grad for param in slots.params if param.grad is not None],
        slots.lists["exp_avg"],
        slots.lists["exp_avg_sq"],
        slots.lists.get("max_exp_avg_sq", []),
        slots.lists["step"],
        lr=rate,
        beta1=group["betas"][0],
        beta2=group["betas"][1],
        **{name: group[name] for name in options},
    )


class FlatAdam(FusedAdam):
    """Adam that rounds exactly as torch's default one does on a CPU, on all moments at once."""

    def _step_group(self, group: dict[str, Any], slots: _Slots, rate: Any) -> None:
        counts = set(slots.steps.tolist())
        if len(counts) > 1 or group["weight_decay"] or group["amsgrad"] or group["maximize"]:
            _default_step(group, slots, rate)
            return
        average, square = slots.flat("exp_avg"), slots.flat("exp_avg_sq")
        (scale, scales), (beta1, beta2) = slots.scratch, group["betas"]
        count = counts.pop() + 1
        slots.steps.fill_(count)
        gradient = slots.gradient()
        average.lerp_(gradient, 1 - beta1)
        square.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
        torch.sqrt(square, out=scale).div_((1 - beta2**count) ** 0.5).add_(group["eps"])
        size = rate / (1 - beta1**count)
        kernels.addcdiv_each_(slots.params, slots.lists["exp_avg"], scales, value=-size)


def clip_gradients(params: list[Tensor], max_norm: float) -> Tensor:
    """Scale gradients down to a joint norm of `max_norm`, if positive. Returns the norm before."""
    gradients = [param.grad for param in params if param.grad is not None]
    if not gradients:
        return params[0].new_zeros(())
    norm = torch.linalg.vector_norm(torch.stack(kernels.norm_each(gradients)))
    # A CPU can look for free whether there is anything to scale.
    can_look = norm.is_cpu and not is_recording()
    if max_norm > 0 and not (can_look and norm.item() + 1e-5 < 0.999 * max_norm):
        kernels.mul_each_(gradients, (max_norm / (norm + 1e-6)).clamp_(max=1.0))
    return norm
