"""What the project as a whole shows: which packages it holds itself, and which target it is on."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from unilab_migrate.engine.source import Unreadable
from unilab_migrate.formats.kinds import DOCS
from unilab_migrate.formats.python import PythonFragment
from unilab_migrate.names import public_names, read_derived

if TYPE_CHECKING:
    from unilab_migrate.engine.project import Project
    from unilab_migrate.engine.rule import Rule
    from unilab_migrate.engine.source import SourceFile

SIMULATOR_EXTRAS = {"drake", "genesis", "mjwarp", "motrix", "mujoco", "newton", "superdex"}
IMPORTS_OLD_PACKAGE = re.compile(rb"(?m)^[ \t\"]*(?:from|import) +uni_rl\b")
_IMPORTED_BY_NAME = re.compile(
    rb"""(?m)^(?:[ -]*_target_: *["']?|[^#\n]*import_module\(["'])(unilab\.[\w.]+)"""
)
_MAY_IMPORT = re.compile(rb"(?:from|import) +(unilab[\w.]*)(?: +import +(\([^)]*|[\w, ]*))?")


class Layout:
    """The old packages that the project's tree holds itself."""

    def __init__(self, project: Project) -> None:
        self._project = project

    @cached_property
    def sources(self) -> dict[str, SourceFile]:
        """The whole project's Python files, by their path from the root's parent."""
        return {f.rooted_name: f for f in self._project.everything if f.kind == "python"}

    @cached_property
    def owns_unilab_rl(self) -> bool:
        return any("/unilab/rl/" in name or name.endswith("/unilab/rl.py") for name in self.sources)

    def is_copied(self, file: SourceFile) -> bool:
        return file.rooted_name.startswith(self._copies)

    def report_copies(self, rule: Rule) -> None:
        for folder in self._copies:
            file = self.sources[f"{folder}__init__.py"]
            try:
                if file.editable:
                    rule.manual(
                        file.root,
                        0,
                        "this is the project's own copy of uni_rl, which is left as it is while "
                        "its importers move. Carry over any changes that you made to it, then "
                        "delete it.",
                    )
            except Unreadable:
                continue

    @cached_property
    def _copies(self) -> tuple[str, ...]:
        """Folders that are imported as `uni_rl`, which `pkg/uni_rl` usually is not."""
        folders = (
            n[: -len("__init__.py")] for n in self.sources if n.endswith("/uni_rl/__init__.py")
        )
        if self._project.root.name == "uni_rl" and "uni_rl/__init__.py" in self.sources:
            return ("uni_rl/",)
        return tuple(
            folder
            for folder in folders
            if f"{folder.removesuffix('uni_rl/')}__init__.py" not in self.sources
            or any(
                name.startswith(f"{folder}algos/") and IMPORTS_OLD_PACKAGE.search(file.data)
                for name, file in self.sources.items()
            )
        )


def choose_target(project: Project, mentioning: Sequence[SourceFile]) -> tuple[str, str]:
    """The target, and why."""
    asked = project.options.target
    if asked == "upstream":
        return asked, "as asked"
    files = [f for f in (*mentioning, *project.context) if f.kind not in (*DOCS, "lock")]
    for file in files:
        if why := _upstream_import(file) or _simulator_extra(file) or _upstream_target(file):
            why = f"{file.name} {why}"
            return (asked, f"as asked, though {why}") if asked else ("upstream", why)
    return "here", "as asked" if asked else "nothing in the project needs upstream's simulators"


def _only_upstream_has(path: str) -> bool:
    offers, parts = read_derived("here")["offers"], path.split(".")
    if parts[:2] == ["unilab", "rl"]:
        homes = ((row["here"], row["upstream"]) for row in public_names().values())
        return ("-", path) in homes
    steps = ((".".join(parts[:index]), parts[index]) for index in range(1, len(parts)))
    return any(
        step not in offers.get(holder, [step]) and not step.startswith(("_", "*"))
        for holder, step in steps
    )


def _upstream_import(file: SourceFile) -> str | None:
    """Look at the bytes first, and parse only to be sure that a hit is not a comment."""
    candidates = (
        f"{module.decode()}.{name.decode()}".rstrip(".")
        for module, names in _MAY_IMPORT.findall(file.data)
        for name in re.findall(rb"\w+", names) or [b""]
    )
    if not any(map(_only_upstream_has, candidates)):
        return None
    for code in file.fragments():
        for node in code.near("unilab") if isinstance(code, PythonFragment) else ():
            if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for path in (prefix + alias.name for alias in node.names):
                    if _only_upstream_has(path):
                        return f"imports {path}, which only upstream has"
    return None


def _simulator_extra(file: SourceFile) -> str | None:
    if not re.search(rb"unilab *(\[|= *\{.*extras)", file.data.lower()):
        return None
    from unilab_migrate.formats.dependencies import dependencies, normalised

    for fragment in file.fragments():
        for found in dependencies(fragment):
            extras = SIMULATOR_EXTRAS.intersection(map(normalised, found.extras))
            if found.name == "unilab" and extras:
                return f"requires upstream's simulator extra {min(extras)}"
    return None


def _upstream_target(file: SourceFile) -> str | None:
    """Hydra imports what `_target_` names, and `import_module` what it is given."""
    if b"_target_" not in file.data and b"import_module" not in file.data:
        return None
    for path in map(bytes.decode, _IMPORTED_BY_NAME.findall(file.data)):
        if _only_upstream_has(path):
            return f"imports {path} by name, which only upstream has"
    return None
