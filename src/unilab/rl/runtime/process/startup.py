"""Trims the seconds that a run spends on importing rsl-rl, and on leaving the interpreter."""

import atexit
import functools
import gc
import importlib
import importlib.util
import sys
from collections.abc import Collection
from types import ModuleType
from typing import Any


@functools.cache
def exit_quickly() -> None:
    """Spare the exit from collecting garbage among all of torch's objects. Exit hooks still run."""
    # Triton's bindings report each object that is not collected as a leak.
    atexit.register(lambda: gc.unfreeze() if "triton" in sys.modules else gc.freeze())


class _Deferred(ModuleType):
    """Stands in for a module, and imports it at its first real use."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self.withdraw()
        return getattr(importlib.import_module(self.__name__), name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


def import_quickly(modules: Collection[str]) -> None:
    """Import without garbage collection, and put off rsl-rl's import of W&B until it is used."""
    if all(name in sys.modules for name in modules):
        return  # Counting the frozen objects, below, walks all of them.
    wandb, collecting = _Deferred("wandb"), gc.isenabled()
    if "wandb" not in sys.modules and importlib.util.find_spec("wandb"):
        sys.modules["wandb"] = wandb
    gc.disable()
    try:
        for name in modules:
            importlib.import_module(name)
    finally:
        wandb.withdraw()
        if not gc.get_freeze_count():  # Ages the new objects at once, without a walk over them.
            gc.freeze()
            gc.unfreeze()
        if collecting:
            gc.enable()
