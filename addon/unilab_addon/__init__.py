"""Joins the add-on's modules to the simulator's package `unilab`, wherever that lives.

An installed wheel of the simulator shares a folder with them. A fork or an editable checkout does
not, and Python would look only in the checkout. `unilab_addon.pth` imports this module at the start
of every process, collectors included, so it imports next to nothing.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

_SITE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_SHARED_PACKAGES = ("unilab", "unilab.rl", "unilab.training")


class _AddonFinder:
    @staticmethod
    def find_spec(name: str, path: list[str] | None, target: object = None) -> ModuleSpec | None:
        parent = name.rpartition(".")[0]
        if parent not in _SHARED_PACKAGES:
            return None
        if name == "unilab.rl" and (problem := _conflict()):
            raise ImportError(problem)
        ours = os.path.join(_SITE, *parent.split("."))
        if ours in (path or ()) or PathFinder.find_spec(name, [ours]) is None:
            return None
        return PathFinder.find_spec(name, [*(path or ()), ours])  # The simulator's modules win.


def install_finder() -> None:
    """Let `import unilab.rl` find the add-on's files."""
    if _AddonFinder not in sys.meta_path:
        sys.meta_path.insert(0, _AddonFinder)  # type: ignore[arg-type]


def main() -> None:
    """The `unilab` command."""
    install_finder()  # Python reads no .pth file in a folder that is only on PYTHONPATH.
    if problem := _conflict():
        sys.exit(f"Error: {problem}")
    from unilab.training.cli import main

    main()


def _conflict() -> str | None:
    """Why the add-on cannot run beside the package `unilab` that is installed, if it cannot."""
    from importlib.util import find_spec

    spec = find_spec("unilab")
    if spec is None or spec.origin is None:
        return (
            "unilab-addon needs the simulator suite, which is not installed: install `unilab<1.4` "
            "or your fork of it. Without a simulator, use the whole library and not the add-on"
        )
    folder = os.path.dirname(spec.origin)
    if _has_its_own_algorithms(folder):
        return (
            f"unilab-addon is for the simulator suite before 1.4, and the unilab in {folder} has "
            "RL algorithms of its own, so the two are mixed. Run `pip uninstall unilab-addon "
            "unilab`, then install either that unilab alone, or `unilab<1.4` and the add-on"
        )
    return None


def _has_its_own_algorithms(folder: str) -> bool:
    marker = os.path.join("rl", "algos", "__init__.py")
    if not os.path.samefile(os.path.dirname(folder), _SITE):
        return os.path.exists(os.path.join(folder, marker))
    # In one folder, only the installer's records tell whose a file is.
    from importlib.metadata import distributions

    records = (found.read_text("RECORD") for found in distributions(name="unilab", path=[_SITE]))
    return any("unilab/rl/algos/" in (record or "") for record in records)
