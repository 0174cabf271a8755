"""Whether a learner's update can be replayed, and what a recording of it would freeze."""

import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import partial, partialmethod
from itertools import chain
from operator import attrgetter, is_
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from unilab.rl.algos.common import kernels
from unilab.rl.algos.common.optim import FusedAdam

_OUR_CODE = tuple(f"unilab.rl.algos.{name}." for name in ("common", "appo", "sac", "flash_sac"))
# Code that launches the same kernels on every call, and does nothing else.
_KNOWN_CODE = ("unilab.rl.", "torch.", "rsl_rl.", "tensordict.", "numpy.")
_OPAQUE_CODE = ("torch.jit.", "torch.fx.", "unittest.")
# The origin of a value that may change with no sign of it.
_UNSEEN = "unknown."
_OUTSIDE_UPDATES = ("__init__", "get_state_dict", "load_state_dict")
# Attributes that change between updates, and that no recording holds.
_NOT_FROZEN = frozenset(("update_count", "_update_counter", "_gradient_sync", "g_r", "_log_probs"))
_PLAIN_VALUES = (int, float, str, np.generic, type(None))
_requires_grad = attrgetter("requires_grad")


class Frozen(NamedTuple):
    """The numbers that an update reads from Python, and the addresses of its tensors' memory."""

    values: tuple[Any, ...]
    memory: frozenset[int]
    is_compiled: bool


class Inspector:
    """Looks over a learner before each replay. While nothing has changed, that is quick."""

    def __init__(self) -> None:
        self._networks: _Networks | None = None
        self._trained: set[int] = set()
        self._optimizer_methods: list[Any] = []
        self._knows_optimizers = True

    def __reduce__(self) -> tuple[Any, ...]:
        return Inspector, ()

    def frozen(self, learner: Any, records_optimizers: bool = False) -> Frozen | None:
        """None if an update runs a user's code, which a replay would skip.

        With `records_optimizers`, their steps are recorded too, all but their learning rates.
        """
        owners = [learner]
        if scaler := getattr(learner, "reward_normalizer", None):
            owners += (scaler, getattr(scaler, "rms", scaler))
        found = _Attributes(map(vars, owners))
        roots = [*map(type, owners), *found.modules]
        if self._networks is None or not self._networks.are_still(roots):
            self._networks = _Networks(roots)
            self._trained = set(map(id, _trained_weights(learner)))
        networks = self._networks
        if not (networks.is_known and all(map(_is_known, found.origins))) or networks.have_hooks():
            return None
        optimizers = learner._optimizers()
        if not self._are_stock(optimizers):
            return None
        held = [tuple(map(id, group["params"])) for x in optimizers for group in x.param_groups]
        # A replay neither sets nor adds to the gradient of a weight that is stepped elsewhere.
        if self._trained.difference(*held):
            return None
        values = [networks, *found.values, *map(id, optimizers), *held, learner._has_ranks]
        for optimizer in optimizers if records_optimizers else ():
            if not isinstance(optimizer, FusedAdam) or kernels.optimizer_has_hooks(optimizer):
                return None
            values += _optimizer_settings(optimizer)
        is_compiled = networks.is_compiled or _has_compiled_code(found.origins)
        return Frozen(tuple(values), networks.memory.union(found.memory), is_compiled)

    def _are_stock(self, optimizers: list[Any]) -> bool:
        """A user's step or hook could change a weight's memory, or a setting, within a replay.

        Global hooks pass, so that observers such as `unilab-migrate verify` see the usual path.
        """
        methods = [method for x in optimizers for method in (x.step, x.zero_grad)]
        if methods != self._optimizer_methods:
            self._optimizer_methods = methods
            origins = chain.from_iterable(map(_origins, methods))
            self._knows_optimizers = all(map(_is_known, origins))
        return self._knows_optimizers and not any(map(kernels.optimizer_has_own_hooks, optimizers))


class _Attributes:
    """The values in some objects' tables, by what they mean to a recording."""

    def __init__(self, tables: Iterable[Mapping[str, Any]]) -> None:
        self.values: list[Any] = []
        self.tensors: list[Tensor] = []
        self.modules: list[nn.Module] = []
        self.origins: set[str] = set()
        for name, value in chain.from_iterable(table.items() for table in tables):
            if name not in _NOT_FROZEN and name not in _OUTSIDE_UPDATES:
                self._add(value)

    def _add(self, value: Any) -> None:
        if isinstance(value, _PLAIN_VALUES):
            self.values.append(value)
        elif isinstance(value, nn.Module):
            self.modules.append(value)
            self.values.append(id(value))
        elif isinstance(value, np.ndarray) or nn.parameter.is_lazy(value):
            self.origins.add(_UNSEEN)
        elif isinstance(value, Tensor):
            self.tensors.append(value)
            self.values.append((value.data_ptr(), value.requires_grad, value.shape, value.stride()))
        elif isinstance(value, list | tuple):
            self.values.append(len(value))
            for item in value:
                self._add(item)
        elif callable(value):
            self.origins.update(_origins(value))
            self.values.append(value if isinstance(value, Hashable) else id(value))

    @property
    def memory(self) -> Iterator[int]:
        return (tensor.untyped_storage().data_ptr() for tensor in self.tensors)


class _Networks:
    """Some modules and classes at one moment. Two are equal if a replay cannot tell them apart."""

    def __init__(self, roots: list[Any]) -> None:
        self._roots = roots
        layers = [x for root in roots if isinstance(root, nn.Module) for x in root.modules()]
        parts = (vars, kernels.children, kernels.own_parameters, kernels.own_buffers)
        tables = [part(layer) for layer in layers for part in parts]
        found = _Attributes(tables)
        classes = {x if isinstance(x, type) else type(x) for x in (*roots, *layers)}
        bases = {base for cls in classes for base in cls.__mro__} - {nn.Module, object}
        ours = [one for name, one in list(sys.modules.items()) if name.startswith(_OUR_CODE)]
        code = [vars(owner) for owner in (*bases, *ours)]
        members = [x for base in bases for k, x in vars(base).items() if k not in _OUTSIDE_UPDATES]
        # The compiler leaves its output among the globals of a module that it has traced.
        members += (x for one in ours for k, x in vars(one).items() if not k.startswith("__"))
        origins = found.origins.union(*map(_origins, members))
        self.is_known, self.is_compiled = all(map(_is_known, origins)), _has_compiled_code(origins)
        self.memory = frozenset(found.memory)
        self._values = (*map(type, layers), *found.values)
        self._hash = hash(self._values)
        self._tensors, self._hook_tables = found.tensors, kernels.module_hook_tables(layers)
        self._states = self._tensor_states()
        self._live = [table.values() for table in (*tables, *code)]
        self._seen = list(chain.from_iterable(self._live))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Networks) and self._values == other._values

    def _tensor_states(self) -> list[Any]:
        return [*map(Tensor.data_ptr, self._tensors), *map(_requires_grad, self._tensors)]

    def are_still(self, roots: list[Any]) -> bool:
        return (
            roots == self._roots
            and sum(map(len, self._live)) == len(self._seen)
            and all(map(is_, chain.from_iterable(self._live), self._seen))
            and self._tensor_states() == self._states
        )

    def have_hooks(self) -> bool:
        return any(self._hook_tables) or kernels.any_tensor_has_hooks(self._tensors)


def _trained_weights(learner: Any) -> Iterator[Tensor]:
    for name, part in learner._parts().items():
        if isinstance(part, nn.Module) and "target" not in name:
            yield from filter(_requires_grad, part.parameters())


def _optimizer_settings(optimizer: FusedAdam) -> Iterator[Any]:
    yield optimizer.state_version()
    for group in optimizer.param_groups:
        yield (*group["betas"], group["eps"], group["weight_decay"], group["maximize"])
        states = (optimizer.state.get(param) for param in group["params"])
        yield next((state["step"].data_ptr() for state in states if state), None)


def _origins(value: Any) -> Iterator[str]:
    """The module of a callable or descriptor, and of each one that it wraps. Data has none."""
    if type(value) is property:
        value = value.fget
    elif isinstance(value, staticmethod | classmethod):
        value = value.__func__
    if callable(value) or hasattr(type(value), "__get__"):
        # A function's globals say where it was written, even if it has taken another's name.
        written_in = getattr(value, "__globals__", {}).get("__name__")
        yield f"{written_in or getattr(value, '__module__', None) or 'builtins'}."
        is_partial = isinstance(value, partial | partialmethod)
        yield from _origins(value.func if is_partial else getattr(value, "__wrapped__", None))


def _has_compiled_code(origins: set[str]) -> bool:
    return any(origin.startswith("torch._dynamo.") for origin in origins)


def _is_known(origin: str) -> bool:
    """Whether code is ours, torch's or Python's, and no stand-in for a user's."""
    is_pythons = origin.partition(".")[0] in sys.stdlib_module_names
    return (is_pythons or origin.startswith(_KNOWN_CODE)) and not origin.startswith(_OPAQUE_CODE)
