"""Which distributions a recorded program imported, read from its own `sys.path`."""

import re
from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple

# A package, a module or, as an editable install lists neither, the distribution's own name.
_TOP_LEVEL_NAME = re.compile(r"\n(\w+)(?=/__init__\.py,|\.py,|-[^/\n]*/METADATA,|\n|$)")


class _Package(NamedTuple):
    name: str
    version: str
    modules: frozenset[str]


def versions_of(modules: Collection[str], path: Iterable[str]) -> dict[str, str]:
    """The version of each distribution on `path` that has one of those top-level `modules`."""
    found: dict[str, str] = {}
    for package in (package for folder in path for package in _packages_in(folder)):
        if not package.modules.isdisjoint(modules):
            found.setdefault(package.name, package.version)
    return dict(sorted(found.items()))


@cache
def _packages_in(folder: str) -> list[_Package]:
    # Not at the top, where they would delay the program's start.
    from importlib.metadata import distributions

    from packaging.utils import canonicalize_name

    packages = []
    for package in distributions(path=[folder]):
        files = package.read_text("top_level.txt") or package.read_text("RECORD") or ""
        # `package.metadata` would parse each long description too, which is slow.
        about = package.read_text("METADATA") or package.read_text("PKG-INFO") or ""
        name, version = (re.search(rf"(?m)^{key}: *(\S+)", about) for key in ("Name", "Version"))
        if name and version:
            modules = frozenset(_TOP_LEVEL_NAME.findall(f"\n{files}"))
            packages.append(_Package(canonicalize_name(name[1]), version[1], modules))
    return packages
