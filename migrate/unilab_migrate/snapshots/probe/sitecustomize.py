"""Starts the probe in each Python process of a recorded command.

This folder goes first on the command's PYTHONPATH, so Python imports this file as it starts. The
probe runs in the user's environment: it needs only Python 3.8 and, once they import it, torch.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType


class _AfterImport:
    """An import finder that calls a function once a module has been run."""

    def __init__(self, actions: dict[str, Callable[[ModuleType], None]]) -> None:
        self._actions = actions

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        action = self._actions.pop(name, None)
        if action is None:
            return None
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._actions[name] = action
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    action(module)

            spec.loader.exec_module = exec_module
        return spec


def _start(folder: str) -> None:
    if os.path.exists(os.path.join(folder, "stop")):
        os._exit(130)  # A driver script has gone on to its next program.
    if not hasattr(sys, "addaudithook"):  # Without it, the program's writes cannot be taken back.
        with open(os.path.join(folder, f"{os.getpid()}.jsonl"), "a") as stream:
            stream.write('{"fault": "it runs a Python older than 3.8"}\n')
        os._exit(1)
    import unilab_probe_files

    open(os.path.join(folder, f"{os.getpid()}.python"), "w").close()
    guard = unilab_probe_files.Guard(folder, os.environ["UNILAB_PROBE_PROJECT"])
    sys.addaudithook(guard.on_event)

    def watch_optimizers(module: ModuleType) -> None:
        import unilab_probe_steps

        unilab_probe_steps.install(module, folder)

    def avoid_cuda_graphs(module: Any) -> None:
        """unilab-rl's SAC and FlashSAC hide their steps in a graph, which this attribute turns on.

        They must still compile, as that decides which random numbers SAC draws.
        """
        if base := getattr(module, "LearnerBoilerplateMixin", None):
            base._compile_full_update_cycle = property(lambda _: False, lambda *_: None)

    actions = {
        "uni_rl.algos.common.learner_boilerplate": avoid_cuda_graphs,
        "torch.optim.optimizer": watch_optimizers,
        "torch.serialization": guard.wrapping("save", "f"),
        "safetensors.torch": guard.wrapping("save_file", "filename"),
    }
    sys.meta_path.insert(0, _AfterImport(actions))


def _run_hidden_sitecustomize() -> None:
    """The environment may have a module of this name too, which may even import torch."""
    here = os.path.dirname(__file__)
    others = [entry for entry in sys.path if entry != here]
    sys.path[:] = [*others, here]
    spec = importlib.machinery.PathFinder.find_spec(__name__, others)
    if spec and spec.loader:
        sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    if os.path.isdir(os.environ.get("UNILAB_PROBE", "")):
        _start(os.environ["UNILAB_PROBE"])
    _run_hidden_sitecustomize()
