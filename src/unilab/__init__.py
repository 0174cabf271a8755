"""Reinforcement learning on one machine or on Ray."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unilab.training.compare import compare, compare_many
    from unilab.training.deploy.export import export
    from unilab.training.deploy.policy import Policy, load
    from unilab.training.evaluate import evaluate
    from unilab.training.monitor import Progress
    from unilab.training.train import train

__version__ = "1.4.0+rl"
__all__ = ["Policy", "Progress", "compare", "compare_many", "evaluate", "export", "load", "train"]

# Imported at first use: collectors and `unilab --help` import this package too.
_MODULES = {
    "compare_many": "compare",
    "Progress": "monitor",
    "Policy": "deploy.policy",
    "load": "deploy.policy",
    "export": "deploy.export",
}

if os.path.exists(os.path.join(__path__[0], "base", "registry.py")):
    raise ImportError(
        f"{__path__[0]} mixes two projects: this library has overwritten files of the simulator "
        "suite that is also named unilab. Run `pip uninstall unilab`, install the simulator "
        "again, and put unilab-addon beside it"
    )


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"unilab.training.{_MODULES.get(name, name)}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
