"""Adam in a few kernel calls per step, and the gradient plumbing around any optimiser."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch._utils import _flatten_dense_tensors, _unflatten_dense_tensors
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks


class _Slots:
    """The optimiser state of parameters that step together, arranged for whole-list kernels."""

    def __init__(self, params: list[Tensor], states: list[dict[str, Tensor]]) -> None:
        self.params, self.states = params, states
        self.lists = {name: [state[name] for state in states] for name in states[0]}
        self.steps = self.flatten("step")
        self.flat: tuple[Tensor, ...] = ()
        self.scales: list[Tensor] = []

    def flatten(self, name: str) -> Tensor:
        """Make every parameter's `name` a view of one tensor, and return that."""
        flat = torch.cat([part.reshape(-1) for part in self.lists[name]])
        self.lists[name] = list(_unflatten_dense_tensors(flat, self.lists[name]))
        for state, view in zip(self.states, self.lists[name], strict=True):
            state[name] = view
        return flat


class FusedAdam(torch.optim.Adam):
    """torch's fused Adam or AdamW, without the per-step bookkeeping that small networks feel.

    Its state dict is torch's own, and its step can be recorded in a CUDA graph.
    """

    # torch wraps these to hide them from its compiler, and spends a second importing it to do so.
    add_param_group = inspect.unwrap(torch.optim.Adam.add_param_group)
    state_dict = inspect.unwrap(torch.optim.Adam.state_dict)

    def __init__(self, params: Iterable[Tensor], **options: Any) -> None:
        params = list(params)
        super().__init__(params, fused=True, capturable=params[0].is_cuda, **options)
        self._forget_slots()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._forget_slots()

    def _forget_slots(self) -> None:
        self._slots: dict[int, _Slots] = {}
        self._staged_rates: dict[int, Tensor] = {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # How the step runs is this machine's business, not the file's.
        flags = ("fused", "foreach", "capturable", "decoupled_weight_decay")
        ours = {flag: self.defaults[flag] for flag in flags}
        groups = [group | ours for group in state_dict["param_groups"]]
        inspect.unwrap(torch.optim.Adam.load_state_dict)(
            self, {**state_dict, "param_groups": groups}
        )

    def stage_rates(self) -> tuple[Tensor, ...]:
        """Put the learning rates where a CUDA graph reads them. Loading a state renews those."""
        for index, group in enumerate(self.param_groups):
            if index not in self._staged_rates:
                self._staged_rates[index] = torch.zeros((), device=group["params"][0].device)
            if not isinstance(group["lr"], Tensor):
                self._staged_rates[index].fill_(group["lr"])
        return tuple(self._staged_rates.values())

    @property
    def has_hooks(self) -> bool:
        own = self._optimizer_step_pre_hooks or self._optimizer_step_post_hooks
        return bool(own or _global_optimizer_pre_hooks or _global_optimizer_post_hooks)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        step = self.profile_hook_step(FusedAdam._step) if self.has_hooks else FusedAdam._step
        return step(self, closure)

    # Or torch would wrap every step in a profiler range, which costs as much as a small step.
    step.hooked = True  # type: ignore[attr-defined]

    def _step(self, closure: Callable[[], Any] | None) -> Any:
        loss = torch.enable_grad()(closure)() if closure else None
        for index, group in enumerate(self.param_groups):
            if params := [param for param in group["params"] if param.grad is not None]:
                with torch.no_grad():
                    slots = self._slots_of(index, params)
                    self._step_group(group, slots, self._rate(index, params[0]))
        return loss

    def _slots_of(self, index: int, params: list[Tensor]) -> _Slots:
        slots = self._slots.get(index)
        if (
            slots is None
            or list(map(id, params)) != list(map(id, slots.params))
            or self.state[params[0]].get("step") is not slots.lists["step"][0]
        ):
            amsgrad = self.param_groups[index]["amsgrad"]
            for param in params:
                state = self.state[param]
                state.setdefault("step", torch.zeros((), dtype=torch.float32, device=param.device))
                for moment in ("exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * amsgrad):
                    state.setdefault(moment, torch.zeros_like(param))
            slots = self._slots[index] = _Slots(params, [self.state[param] for param in params])
        return slots

    def _rate(self, index: int, param: Tensor) -> Tensor | float:
        rate = self.param_groups[index]["lr"]
        if isinstance(rate, Tensor):
            return rate.item() if param.is_cpu else rate.float()
        recording = param.is_cuda and torch.cuda.is_current_stream_capturing()
        return self._staged_rates[index] if recording else rate

    def _step_group(self, group: dict[str, Any], slots: _Slots, rate: Any) -> None:
        # As in torch's fused optimisers, `found_inf` cancels a step without a trip to the host.
        found_inf = getattr(self, "found_inf", None)
        slots.steps.add_(1 if found_inf is None else 1 - found_inf)
        kernel = torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_
        kernel(
            slots.params,
            [param.grad for param in slots.params],  # type: ignore[misc]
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
            grad_scale=getattr(self, "grad_scale", None),
            found_inf=found_inf,
        )


class FlatAdam(FusedAdam):
    """Adam that rounds exactly as torch's default one does on a CPU, on all moments at once."""

    def _step_group(self, group: dict[str, Any], slots: _Slots, rate: Any) -> None:
        counts = set(slots.steps.tolist())
        if len(counts) > 1 or group["weight_decay"] or group["amsgrad"] or group["maximize"]:
            super()._step_group(group, slots, rate)
            return
        if not slots.flat:
            average, square = slots.flatten("exp_avg"), slots.flatten("exp_avg_sq")
            slots.flat = (average, square, torch.empty_like(square))
            slots.scales = list(_unflatten_dense_tensors(slots.flat[-1], slots.params))
        (average, square, scale), (beta1, beta2) = slots.flat, group["betas"]
        count = counts.pop() + 1
        slots.steps.fill_(count)
        gradient = _flatten_dense_tensors([param.grad for param in slots.params])
        average.lerp_(gradient, 1 - beta1)
        square.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
        torch.sqrt(square, out=scale).div_((1 - beta2**count) ** 0.5).add_(group["eps"])
        size = rate / (1 - beta1**count)
        torch._foreach_addcdiv_(slots.params, slots.lists["exp_avg"], slots.scales, value=-size)


def clip_gradients(params: list[Tensor], max_norm: float) -> Tensor:
    """Scale gradients down to a joint norm of `max_norm`, if positive. Returns the norm before."""
    gradients = [param.grad for param in params if param.grad is not None]
    if not gradients:
        return params[0].new_zeros(())
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
    # A CPU can look for free whether there is anything to scale.
    if max_norm > 0 and not (norm.is_cpu and norm.item() + 1e-5 < 0.999 * max_norm):
        torch._foreach_mul_(gradients, (max_norm / (norm + 1e-6)).clamp_(max=1.0))
    return norm
