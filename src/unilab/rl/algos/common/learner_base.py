"""What every learner shares: the optimiser step, data parallelism, CUDA paths and checkpoints."""

import importlib.util
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from unilab.rl.algos.common import kernels
from unilab.rl.algos.common import state as parts
from unilab.rl.algos.common.compilation import Compiler
from unilab.rl.algos.common.graphs import StepGraphs
from unilab.rl.algos.common.memory import reuse_freed_memory
from unilab.rl.algos.common.optim import FusedAdam, clip_gradients
from unilab.rl.algos.common.recording import Step, Tensors, is_recording, on_host
from unilab.rl.algos.common.replayable import Frozen, Inspector
from unilab.rl.algos.common.tapes import StepTapes
from unilab.rl.contracts.errors import UnilabError
from unilab.rl.runtime.checkpoint import CheckpointError

GradientSync = Callable[[Iterable[Tensor]], None]


class LearnerOptionError(UnilabError, ValueError):
    """A learner was given an option that it cannot honour."""


def require_above(floor: float, **options: float) -> None:
    """Refuse, by name, an option that is not greater than `floor`."""
    for name, value in options.items():
        if not value > floor:
            raise LearnerOptionError(f"{name} must be above {floor}, not {value}")


def parameters_of(module: nn.Module) -> list[Tensor]:
    """Each of a module's parameters once, in torch's order, without the cost of naming them."""
    owners: list[Any] = [module]
    found: list[Tensor] = []
    while owners:
        if (owner := owners.pop()) is not None:
            owners += reversed([*kernels.children(owner).values()])
            found += kernels.own_parameters(owner).values()
    return list({id(param): param for param in found if param is not None}.values())


@torch.no_grad()
def polyak_update_target(target: nn.Module, source: nn.Module, tau: float) -> None:
    """Move `target`'s parameters a fraction `tau` of the way to `source`'s."""
    kernels.lerp_each_(parameters_of(target), parameters_of(source), tau)


def _on_host_with_gradients(params: list[Tensor], work: Callable[[], object]) -> None:
    if not is_recording():
        work()
        return
    gradients = [param.grad for param in params]

    def restore_and_work() -> None:
        # In a replay, `.grad` is whatever the last step in Python left there.
        for param, gradient in zip(params, gradients, strict=True):
            param.grad = gradient
        work()

    on_host(restore_and_work)


def _step_if_finite(optimizer: Any, health: Tensor) -> None:
    if math.isfinite(health.item()):
        optimizer.step()


class Learner:
    """The base of the APPO, SAC and FlashSAC learners."""

    # Attributes that a checkpoint must hold, and those that only some do, under the same names.
    _required_parts: ClassVar[tuple[str, ...]]
    _optional_parts: ClassVar[tuple[str, ...]]
    # The attribute that a checkpoint holds as `update_count`.
    _count_attribute: ClassVar[str] = "update_count"

    def __init__(self, device: str | torch.device) -> None:
        self.device: Any = device
        self._device_type = torch.device(device).type
        self.scaler: torch.amp.GradScaler | None = None
        self._gradient_sync: GradientSync | None = None
        self._graphs: StepGraphs | None = None
        self._tapes, self._inspector = StepTapes(), Inspector()
        self._zero_metric = torch.zeros((), device=device)
        if self._device_type == "cpu":
            reuse_freed_memory()

    def set_gradient_sync(self, sync: GradientSync | None) -> None:
        """Train data-parallel: `sync` averages the given parameters' gradients over the ranks.

        Running statistics are then pooled too, over torch.distributed's default group.
        """
        self._gradient_sync = sync
        self._forget_recordings()

    def dp_initial_sync(self) -> Tensors:
        """The live tensors that rank 0 broadcasts before training."""
        tensors = {}
        for name, part in self._parts().items():
            if isinstance(part, nn.Module):
                tensors.update(part.state_dict(prefix=f"{name}."))
            elif isinstance(part, Tensor):
                tensors[name] = part
        return tensors

    @property
    def _has_ranks(self) -> bool:
        return self._gradient_sync is not None and torch.distributed.is_initialized()

    def _descend(
        self, optimizer: Any, loss: Tensor, owner: Any, max_norm: float = 0.0, alone: bool = False
    ) -> Tensor:
        """Step down `loss`, unless it is not finite. Returns the gradient norm when clipping.

        `owner` is the module or parameters that are clipped. With `alone`, the learner's other
        networks get no gradients. A subclass's optimiser may hold other parameters too.
        """
        held = [param for group in optimizer.param_groups for param in group["params"]]
        optimizer.zero_grad(set_to_none=True)
        params = [param for param in held if param.requires_grad]
        if isinstance(owner, nn.Module) and (alone or max_norm > 0):
            owner = [param for param in parameters_of(owner) if param.requires_grad]
        inputs = self._with_added(owner, params) if alone else None
        kernels.backward(self.scaler.scale(loss) if self.scaler else loss, inputs)
        if self._gradient_sync is not None:
            _on_host_with_gradients(params, partial(self._gradient_sync, params))
        if self.scaler:
            self.scaler.unscale_(optimizer)
        health = clip_gradients(owner, max_norm) if max_norm > 0 else loss.detach()
        if self._gradient_sync is not None and max_norm <= 0:
            # Ranks share gradients but not losses, so only the norm lets them all skip together.
            health = clip_gradients(params, 0.0)
        if self.scaler:
            self.scaler.step(optimizer)
            self.scaler.update()
        elif not health.is_cpu and isinstance(optimizer, FusedAdam):
            optimizer.found_inf = (health * 0).isnan().float().reshape(())  # type: ignore[attr-defined]
            optimizer.step()
            del optimizer.found_inf  # type: ignore[attr-defined]
        else:
            # A frozen parameter too, or the gradient that another tape left would move it.
            _on_host_with_gradients(held, partial(_step_if_finite, optimizer, health))
        return health if max_norm > 0 else self._zero_metric

    def _with_added(self, owner: list[Tensor], params: list[Tensor]) -> list[Tensor]:
        """`owner`, and those of `params` that a subclass keeps outside the learner's networks."""
        if set(map(id, params)) <= set(map(id, owner)):
            return owner
        networks = (part for part in self._parts().values() if isinstance(part, nn.Module))
        known = {id(param) for network in networks for param in parameters_of(network)}
        return [*owner, *(param for param in params if id(param) not in known)]

    def _cuda_option(self, name: str, wanted: bool | None) -> bool:
        """Whether a CUDA speed-up is on. None asks for it wherever it exists."""
        if wanted and self._device_type != "cuda":
            warnings.warn(f"{name} needs CUDA, so it is off on {self.device}", stacklevel=2)
        return self._device_type == "cuda" and (wanted is None or bool(wanted))

    def _compile(
        self, option: str, wanted: bool | None, *methods: str, dynamic: bool | None = False
    ) -> bool:
        """Compile `methods` if `option` asks for it and this machine can. Returns whether."""
        if not self._cuda_option(option, wanted):
            return False
        has_triton = importlib.util.find_spec("triton") is not None
        if wanted and not has_triton:
            raise LearnerOptionError(f"{option} needs Triton: install it, or turn {option} off")
        compiler = Compiler(dynamic)
        for name in methods if has_triton else ():
            setattr(self, name, compiler.whole(getattr(self, name)))
        return has_triton

    def _enable_graphs(self) -> None:
        self._graphs = StepGraphs(torch.device(self.device))

    def _forget_recordings(self) -> None:
        self._tapes.clear()
        if self._graphs:
            self._graphs.clear()

    def _graph_settings(self) -> Frozen | None:
        """What a CUDA graph of an update would freeze, or None if there can be no such graph."""
        if self._graphs is None or not self._graphs.works:
            return None
        return self._inspector.frozen(self, records_optimizers=True)

    def _taped(self, step: Step) -> Step:
        """`step`, from a tape where it can be, for as long as this learner is left as it is now."""
        if self._device_type != "cpu" or self._graphs:
            return step
        return partial(self._tapes.run, step, frozen=self._inspector.frozen(self))

    def _overrides(self, base: type, *methods: str) -> bool:
        """Whether a subclass or this instance has its own version of one of `base`'s methods."""
        own = (getattr(getattr(self, name), "__func__", None) for name in methods)
        return any(one is not getattr(base, name) for one, name in zip(own, methods, strict=True))

    def _optimizers(self) -> list[Any]:
        names = self._required_parts + self._optional_parts
        return [getattr(self, name) for name in names if name.endswith("optimizer")]

    def _parameter_groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self._optimizers() for group in optimizer.param_groups]

    @contextmanager
    def _stepping_at(self, rates: Tensor) -> Iterator[None]:
        """Give each parameter group its learning rate as a tensor, which a graph reads anew."""
        groups = self._parameter_groups()
        before = [group["lr"] for group in groups]
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate
        try:
            yield
        finally:
            for group, rate in zip(groups, before, strict=True):
                group["lr"] = rate

    def _parts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._required_parts + self._optional_parts}

    def get_state_dict(self) -> dict[str, Any]:
        """Everything needed to train on. As in torch, the tensors are the live ones."""
        state = {name: parts.state_of(part) for name, part in self._parts().items()}
        return state | {"update_count": getattr(self, self._count_attribute)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore a checkpoint whole, or raise `CheckpointError` and change nothing."""
        if missing := [name for name in self._required_parts if name not in state_dict]:
            raise CheckpointError(
                f"this is not a checkpoint of {type(self).__name__}: it lacks "
                f"{', '.join(missing)}, and holds {', '.join(map(str, state_dict)) or 'nothing'}"
            )
        # Loading overwrites weights in place, but leaves an optimiser's old tensors as they are.
        before = {
            name: saved if name.endswith("optimizer") else parts.snapshot(saved)
            for name, saved in self.get_state_dict().items()
        }
        self._forget_recordings()
        try:
            self._restore(state_dict)
        except BaseException:
            self._restore(before)
            raise

    def _restore(self, state: Mapping[str, Any]) -> None:
        for name, part in self._parts().items():
            if part is not None and (name in self._required_parts or state.get(name)):
                parts.restore(name, part, state[name])
        try:
            setattr(self, self._count_attribute, int(state.get("update_count", 0)))
        except (TypeError, ValueError, OverflowError) as error:
            raise CheckpointError("the checkpoint's 'update_count' is not a count") from error
