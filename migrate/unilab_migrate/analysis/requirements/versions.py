"""Which version of a library a project uses, from what is written down. Nothing is run."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from unilab_migrate.analysis.requirements import pins
from unilab_migrate.engine import copies
from unilab_migrate.engine.project import Project
from unilab_migrate.syntax.dependencies import Dependency
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.source import SourceFile
from unilab_migrate.syntax.specifiers import FAR_FUTURE, within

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
        if self.is_branch:
            return within(FAR_FUTURE, specifier)
        exact = _RELEASE.match(self.ref or "") or _RELEASE.match(self.version.lstrip("= "))
        allowed = exact[1] if exact and "|" not in self.version else self.version
        return within(allowed, specifier) if allowed else None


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
    for file in _own_files(project, project.everything, *names):
        yield from pins.requirements_in(file, *names)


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
    for file in _own_files(project, project.containing(library, library.capitalize()), library):
        for pin in pins.pins_in(file, library):
            yield Sighting(library, pin.kind, f"{file.name}:{pin.line}", pin.version, pin.ref)


def _own_files(project: Project, files: list[SourceFile], *libraries: str) -> list[SourceFile]:
    """Less those of a vendored copy, whose requirements are the library's own."""
    vendored = copies.Vendored(project, *libraries)
    return [file for file in files if not vendored.folder_of(file)]
