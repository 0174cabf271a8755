"""Chooses the target, from which old packages the project holds, and its use of the simulators."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from unilab_migrate.names import NEW_PACKAGE, public_names, read_derived
from unilab_migrate.operations.move.imports import imported_paths
from unilab_migrate.syntax.python import PythonFragment
from unilab_migrate.syntax.specifiers import within

if TYPE_CHECKING:
    from unilab_migrate.analysis.requirements.versions import Sighting
    from unilab_migrate.engine.project import Project
    from unilab_migrate.engine.rule import Rule
    from unilab_migrate.syntax.dependencies import Dependency
    from unilab_migrate.syntax.source import SourceFile

_IMPORTS_OLD_PACKAGE = rb"(?m)^[ \t\"]*(?:from|import) +uni_rl\b"
_OUR_EXTRAS = {"ray"}
_IMPORTED_BY_NAME = (
    rb"""(?m)(?:^[ -]*(?:_target_|func): *["']?|^[^#\n]*(?:(?:import|run)_module\(["']|-m +))"""
    rb"(unilab\.[\w.]+)"
)
_MAY_IMPORT = rb"(?:from|import) +(unilab[\w.]*)(?: +import +(\([^)]*|[\w, ]*))?"
_MOVED_PATH = rb"unilab\.rl\.(?:adapters|algos|contracts|logging|runtime)\b"
_OUR_VERSION = "+rl"


class Layout:
    """The old packages that the project's tree holds itself."""

    def __init__(self, project: Project) -> None:
        self._root, self.sources = project.root, project.sources

    @cached_property
    def owns_unilab_rl(self) -> bool:
        return any("/unilab/rl/" in name or name.endswith("/unilab/rl.py") for name in self.sources)

    def is_copied(self, file: SourceFile) -> bool:
        return file.rooted_name.startswith(self._copies)

    def report_copies(self, rule: Rule) -> None:
        for folder in self._copies:
            file = self.sources[f"{folder}__init__.py"]
            if file.editable and (whole := next(file.fragments(), None)):
                message = (
                    "this is the project's own copy of uni_rl, which is left as it is while its "
                    "importers move. Carry over any changes that you made to it, then delete it."
                )
                rule.manual(whole, 0, message)

    @cached_property
    def _copies(self) -> tuple[str, ...]:
        """Folders that are imported as `uni_rl`, which `pkg/uni_rl` usually is not."""
        folders = (
            n[: -len("__init__.py")] for n in self.sources if n.endswith("/uni_rl/__init__.py")
        )
        if self._root.name == "uni_rl" and "uni_rl/__init__.py" in self.sources:
            return ("uni_rl/",)
        return tuple(
            folder
            for folder in folders
            if f"{folder.removesuffix('uni_rl/')}__init__.py" not in self.sources
            or any(
                name.startswith(f"{folder}algos/") and re.search(_IMPORTS_OLD_PACKAGE, file.data)
                for name, file in self.sources.items()
            )
        )


class Simulator:
    """What a project shows of upstream's simulator suite."""

    def __init__(self, project: Project, layout: Layout, mentioning: Sequence[SourceFile]) -> None:
        self._project, self._layout, self._mentioning = project, layout, mentioning

    def choose_target(self) -> tuple[str, str]:
        """The target, and why."""
        asked = self._project.options.target
        if asked in ("upstream", "beside"):
            return asked, "as asked"
        need = self.used_by_code or self._required
        if asked:
            return asked, f"as asked, though {need}" if need else "as asked"
        if not need:
            return "here", "nothing in the project needs upstream's simulators"
        # A fork may number its versions as it likes, but shows what it holds.
        holds_new_library = any("/unilab/rl/algos/" in name for name in self._layout.sources)
        if holds_new_library or (not self.fork and self.is_within("<1.4") is False):
            return "upstream", f"{need}, and that is 1.4 or later"
        return "beside", need

    def is_within(self, specifier: str) -> bool | None:
        """Whether the project's release of upstream matches. None if that is unknown."""
        from unilab_migrate.analysis.requirements.versions import settle

        return settle(self._sightings, lambda sighting: sighting.within(specifier)).answer

    @cached_property
    def fork(self) -> SourceFile | None:
        """The env registry of upstream's package, if the project holds that package itself."""
        sources = self._layout.sources
        return next((sources[n] for n in sources if n.endswith("/unilab/base/registry.py")), None)

    @cached_property
    def used_by_code(self) -> str | None:
        """How the project's code depends on the simulators, which changed much in 1.4."""
        if self.fork:
            return f"{self.fork.name} belongs to a fork of upstream"
        for file in self._files:
            if why := _upstream_import(file) or _upstream_target(file):
                return f"{file.name} {why}"
        return None

    @cached_property
    def has_moved_paths(self) -> bool:
        """Whether some code is on `unilab.rl`'s new layout already."""
        return any(re.search(_MOVED_PATH, file.searchable()) for file in self._files)

    @cached_property
    def _files(self) -> list[SourceFile]:
        files = (*self._mentioning, *self._project.context)
        return [file for file in files if file.may_run]

    @cached_property
    def _sightings(self) -> list[Sighting]:
        """A branch says nothing here: a project that still needs `uni_rl` may be behind its tip."""
        from unilab_migrate.analysis.requirements.versions import sightings

        found = sightings(self._project, "unilab")
        return [each for each in found if _OUR_VERSION not in each.version and not each.is_branch]

    @cached_property
    def _required(self) -> str | None:
        from unilab_migrate.analysis.requirements.versions import requirements_on

        if "unilab" in self._project.options.assumed:
            return "a release of upstream is assumed"
        found = list(requirements_on(self._project, "unilab", "unilab-addon", "unilab-rl"))
        has_old = any(entry.name == "unilab-rl" for _, entry in found)
        for listing, entry in found:
            if entry.name == "unilab-addon":
                return f"{listing.file.name} requires {entry.name}"
            if entry.name == "unilab" and self._is_upstreams(entry, has_old):
                return f"{listing.file.name} requires upstream's unilab"
        return None

    def _is_upstreams(self, entry: Dependency, has_old: bool) -> bool:
        """Both projects are called `unilab`, and a URL or a bare name may stand for either."""
        from unilab_migrate.migrations.rl_imports.distribution import is_own_repository
        from unilab_migrate.syntax.dependencies import normalised

        if _OUR_VERSION in entry.specifier or is_own_repository(entry.url):
            return False
        if extras := set(map(normalised, entry.extras)):
            return extras.isdisjoint(_OUR_EXTRAS)
        is_older = within(entry.specifier, "<1.4") if entry.specifier else None
        if is_older:
            return True
        given = (self._project.options.requirement or "").replace(" ", "")
        source = (entry.url or entry.specifier).replace(" ", "")
        if source and source in given:
            return False
        if is_older is False or (has_old and not entry.url):
            return True
        return not self.has_moved_paths


def _only_upstream_has(path: str) -> bool:
    offers, parts = read_derived("here")["offers"], path.split(".")
    if parts[:2] == ["unilab", "rl"]:
        names_of_1_3 = {"distributed", "vec_env", *read_derived("modules")[NEW_PACKAGE]["imports"]}
        homes = ((row["here"], row["upstream"]) for row in public_names().values())
        return not names_of_1_3.isdisjoint(parts[2:3]) or ("-", path) in homes
    steps = ((".".join(parts[:index]), parts[index]) for index in range(1, len(parts)))
    return any(
        step not in offers.get(holder, [step]) and not step.startswith(("_", "*"))
        for holder, step in steps
    )


def _upstream_import(file: SourceFile) -> str | None:
    """Look at the bytes first, and parse only to be sure that a hit is not a comment."""
    candidates = (
        f"{module.decode()}.{name.decode()}".rstrip(".")
        for module, names in re.findall(_MAY_IMPORT, file.data)
        for name in re.findall(rb"\w+", names) or [b""]
    )
    if not any(map(_only_upstream_has, candidates)):
        return None
    for code in file.fragments():
        for node in code.near("unilab") if isinstance(code, PythonFragment) else ():
            for _, path in imported_paths(node):
                if _only_upstream_has(path):
                    return f"imports {path}, which only upstream has"
    return None


def _upstream_target(file: SourceFile) -> str | None:
    """Hydra imports what `_target_` names, and `import_module` or `python -m` what it is given."""
    if not any(word in file.data for word in (b"_target_", b"func:", b"_module(", b"-m unilab.")):
        return None
    for path in map(bytes.decode, re.findall(_IMPORTED_BY_NAME, file.data)):
        if _only_upstream_has(path):
            return f"imports {path} by name, which only upstream has"
    return None
