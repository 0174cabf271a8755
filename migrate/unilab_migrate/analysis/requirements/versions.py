"""Which version of a library a project uses, from what is written down. Nothing is run."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from unilab_migrate.analysis.requirements import pins
from unilab_migrate.engine import copies
from unilab_migrate.engine.project import Project
from unilab_migrate.syntax.kinds import DOCS
from unilab_migrate.syntax.specifiers import FAR_FUTURE, within

if TYPE_CHECKING:
    from unilab_migrate.syntax.dependencies import Dependency
    from unilab_migrate.syntax.fragment import Fragment

# The user's word comes first. Then what is in the tree outranks what is asked for, and that
# outranks what happens to be around.
_RANKS = {"assumed": -1, "copy": 0, "lock": 1, "pin": 1, "image": 2, "clone": 2, "installed": 3}
_MOVING_REF = re.compile(r"(main|master|HEAD|latest(-.*)?)")
_RELEASE = re.compile(r"(?:releases?[/-])?v?(\d+\.\d+(?:\.\d+)?)(?![\d.]*[\dx*])")
_COMMIT = re.compile(r"[0-9a-f]{7,40}")


class Sighting(NamedTuple):
    """One place that says something about the version."""

    library: str
    kind: str
    where: str
    #: A specifier such as `>=0.3`, a bare version, or "".
    version: str = ""
    #: A git tag, branch or commit, or an image's tag.
    ref: str | None = None
    #: The package's folder, where its source can be read.
    package: Path | None = None

    @property
    def label(self) -> str:
        return (self.commit or "")[:12] or self.ref or self.version

    @property
    def commit(self) -> str | None:
        return self.ref if _COMMIT.fullmatch(self.ref or "") else None

    @property
    def is_branch(self) -> bool:
        """Whether it follows the library's newest code."""
        return bool(_MOVING_REF.fullmatch(self.ref or ""))

    def __str__(self) -> str:
        return " ".join(filter(None, (self.library, self.label, f"({self.where})")))

    def within(self, specifier: str) -> bool | None:
        """Whether all (True) or none (False) of the versions that it allows match."""
        allowed = self._allowed()
        return None if allowed is None else within(allowed, specifier)

    def _allowed(self) -> SpecifierSet | None:
        if self.is_branch:
            return SpecifierSet(f"=={FAR_FUTURE}")
        if re.search(r"\d{20}", self.version + ("" if self.commit else self.ref or "")):
            return None
        exact = _RELEASE.match(self.ref or "") or _RELEASE.match(self.version.lstrip("= "))
        try:
            return SpecifierSet(f"=={exact[1]}" if exact else self.version) or None
        except InvalidSpecifier:
            return None


class Verdict(NamedTuple):
    """`answer` is None where there is no evidence, or where `evidence` disagrees with itself."""

    answer: bool | None
    evidence: list[Sighting]


def sightings(project: Project, library: str) -> list[Sighting]:
    """All that the project says of the library's version, strongest first."""
    found = [*_copies(project, library), *_written(project, library)]
    if stated := project.options.assumed.get(library):
        found.append(Sighting(library, "assumed", "assumed", stated))
    return sorted(found, key=lambda each: _RANKS[each.kind])


def requirements_on(project: Project, *names: str) -> Iterator[tuple[Fragment, Dependency]]:
    """The project's own requirements on these distributions, with a version or without."""
    from unilab_migrate.syntax.dependencies import dependencies, embedded_lists

    spellings = "|".join(name.replace("-", "[-_]") for name in names)
    listed = re.compile(
        rf"""(?m)(?<![\w.$-])(?:{spellings})(?:\.git|-\d|["']?[ \t]*(?:[\[(<>=!~@;,#&\\\]]|\r?$))"""
        rf"""|(?:install|add|--with) .*(?<![\w.$-])(?:{spellings})["']?[ \t]""".encode()
    )
    vendored = tuple(f"{f}/" for name in names for f in copies.vendored_folders(project, name))
    for file in project.everything:
        is_program = file.kind == "python" and not file.name.endswith("setup.py")
        if file.kind in (*DOCS, "lock") or (is_program and b"# /// script" not in file.data):
            continue
        data = file.searchable().lower()
        is_named = any(name.partition("-")[0].encode() in data for name in names)
        if is_named and listed.search(data) and not str(file.path).startswith(vendored):
            for fragment in file.fragments():
                for listing in (fragment, *embedded_lists(fragment)):
                    yield from ((listing, e) for e in dependencies(listing) if e.name in names)


def settle(found: Sequence[Sighting], judge: Callable[[Sighting], bool | None]) -> Verdict:
    """The answer of the strongest rank that has one."""
    for rank in sorted(set(_RANKS.values())):
        sides: dict[bool, Sighting] = {}
        for each in found:
            if _RANKS[each.kind] == rank and (answer := judge(each)) is not None:
                sides.setdefault(answer, each)
        if sides:
            return Verdict(next(iter(sides)) if len(sides) == 1 else None, list(sides.values()))
    return Verdict(None, [])


def _copies(project: Project, library: str) -> Iterator[Sighting]:
    for kind, finder in (("copy", copies.in_tree), ("installed", copies.installed)):
        for package, version in finder(project, library):
            inside = package.is_relative_to(project.root) and package != project.root
            where = package.relative_to(project.root).as_posix() if inside else str(package)
            yield Sighting(library, kind, where, version, package=package)
    for ref in copies.submodule_refs(project, library):
        yield Sighting(
            library, "pin" if _COMMIT.fullmatch(ref) else "clone", ".gitmodules", ref=ref
        )


def _written(project: Project, library: str) -> Iterator[Sighting]:
    vendored = tuple(f"{folder}/" for folder in copies.vendored_folders(project, library))
    for file in project.containing(library, library.capitalize()):
        if not (vendored and str(file.path).startswith(vendored)):
            for pin in pins.read(file, library):
                yield Sighting(library, pin.kind, f"{file.name}:{pin.line}", pin.version, pin.ref)
