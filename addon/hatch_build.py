"""Builds the add-on from the library's own source, less the files that the simulator suite owns."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGES = ("src/unilab", "migrate/unilab_migrate")
SIMULATORS_FILES = {
    "unilab/__init__.py",
    "unilab/base/__init__.py",
    "unilab/base/env_factory.py",
    "unilab/rl/__init__.py",
    "unilab/training/__init__.py",
}
# The simulator owns these paths too, but migrated programs need what our files define.
MOVED = {
    "unilab/base/process_device.py": "unilab/rl/runtime/backend_device.py",
    "unilab/training/seed.py": "unilab/rl/runtime/config_seed.py",
}


class LibraryFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise ValueError("unilab-addon cannot be installed as editable: leave out -e")
        here = Path(self.root)
        # An sdist carries the packages inside it. In a checkout they lie one folder up.
        root = here if (here / "PKG-INFO").exists() else here.parent
        for package in PACKAGES:
            if not (root / package).is_dir():
                raise FileNotFoundError(f"{root / package} is missing: build in a whole checkout")
            for path in sorted((root / package).rglob("*")):
                name = path.relative_to((root / package).parent).as_posix()
                if path.is_file() and path.suffix != ".pyc" and name not in SIMULATORS_FILES:
                    in_sdist = path.relative_to(root).as_posix()
                    target = in_sdist if self.target_name == "sdist" else MOVED.get(name, name)
                    build_data["force_include"][str(path)] = target
