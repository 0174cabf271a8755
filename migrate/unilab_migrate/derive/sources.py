"""The source of a release's modules, from a folder, a wheel or a package index."""

import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from unilab_migrate.engine.errors import UsageError
from unilab_migrate.syntax.source import MAX_BYTES

MAX_TOTAL_BYTES = 200_000_000
_MODULE = re.compile(r"((?:[^\W\d]\w*/)*[^\W\d]\w*)(\.pyi?|(?:\.[\w-]+)?\.(?:so|pyd))")
_NOT_THE_LIBRARY = {"tests", "test", "docs", "examples", "benchmarks", "setup", "conftest", "build"}
#: By `/`-separated path without its suffix. A compiled module with no stub has None.
Sources = dict[str, bytes | None]


def read_release(given: str) -> Sources:
    path = Path(given)
    if path.is_dir():
        sources = _from_folder(path.resolve())
    elif path.is_file():
        sources = _from_wheel(path)
    else:
        sources = _from_index(given)
    if not sources:
        raise UsageError(f"{given} holds no Python package")
    return sources


def _from_folder(folder: Path) -> Sources:
    """The folder is a package itself, or holds packages, perhaps under `src`."""
    is_package = (folder / "__init__.py").is_file()
    if not is_package and (folder / "src").is_dir() and any((folder / "src").glob("*/*.py")):
        folder = folder / "src"
    top, sizes = folder.parent if is_package else folder, dict[str, int]()
    for place, folders, names in os.walk(folder):
        folders[:] = [
            f for f in folders if not Path(place, f, "pyvenv.cfg").exists() and f[0] != "."
        ]
        files = filter(Path.is_file, (Path(place, name) for name in names))
        sizes |= {file.relative_to(top).as_posix(): file.stat().st_size for file in files}
    return _modules(sizes, lambda name: (top / name).read_bytes())


def _from_wheel(path: Path) -> Sources:
    try:
        with zipfile.ZipFile(path) as wheel:
            return _modules(
                {each.filename: each.file_size for each in wheel.infolist()}, wheel.read
            )
    except zipfile.BadZipFile:
        raise UsageError(f"{path} is not a wheel: unpack it, and name the folder") from None


def _from_index(requirement: str) -> Sources:
    """Only a wheel will do, as pip would run a source distribution's build."""
    try:
        is_from_index = Requirement(requirement).url is None and not requirement.endswith(".whl")
    except InvalidRequirement:
        is_from_index = False
    if not is_from_index:
        raise UsageError(f"{requirement} is no folder, wheel or requirement such as 'shapes==1.2'")
    with tempfile.TemporaryDirectory() as folder:
        options = ["--no-deps", "--only-binary=:all:", "--ignore-requires-python", "--dest", folder]
        command = [sys.executable, "-m", "pip", "download", *options, requirement]
        # `-m` looks in the current folder first, which must not be somebody's project.
        result = subprocess.run(command, capture_output=True, text=True, cwd=folder)
        wheel = next(Path(folder).glob("*.whl"), None)
        if wheel is None:
            cause = result.stderr.strip().rpartition("\n")[2]
            raise UsageError(f"pip found no wheel of {requirement}: {cause}")
        return _from_wheel(wheel)


def _modules(sizes: dict[str, int], read: Callable[[str], bytes]) -> Sources:
    found: dict[str, str | None] = {}
    # Source comes last, so that it takes the place of a stub, and a stub that of a binary.
    for name in sorted(sizes, key=lambda name: (name.endswith(".py"), name.endswith(".pyi"))):
        module = _MODULE.fullmatch(name)
        parts = module[1].split("/") if module else []
        if module and parts[0] not in _NOT_THE_LIBRARY and "tests" not in parts:
            is_text = module[2].startswith(".py") and module[2] != ".pyd"
            found[module[1]] = name if is_text and sizes[name] <= MAX_BYTES else None
    if sum(sizes[name] for name in found.values() if name) > MAX_TOTAL_BYTES:
        raise UsageError(f"the release has more than {MAX_TOTAL_BYTES // 10**6} MB of source")
    return {module: read(name) if name else None for module, name in found.items()}
