"""Finds the source of a library: vendored, in a submodule, or installed in an environment."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from unilab_migrate.engine.git import list_files
from unilab_migrate.engine.project import Project
from unilab_migrate.syntax.source import SourceFile, text_of

PACKAGING = ("setup.py", "pyproject.toml", "setup.cfg")
_VERSION = r"""(?m)^(?:[ \t]*(?:__)?version(?:__)? *= *["']?)?(\d+\.\d[\w.+]*)"""


def in_tree(project: Project, library: str) -> Iterator[tuple[Path, str]]:
    """Each package of this name under the project's root, with its version."""
    for package in _packages(project, library):
        yield package, _version_in(package)


def is_the_project(project: Project, package: Path) -> bool:
    """Whether the package is what this project publishes, and not a copy that it carries."""
    if package == project.root:
        return True
    if _checkout(package) != project.root:
        return False
    named = re.compile(rf"""\bname *= *["']?{package.name}(?![\w.-])""")
    if any(named.search(text_of(project.root / name)) for name in PACKAGING):
        return True
    programs = (file for file in project.everything if file.kind == "python")
    return all(file.path.is_relative_to(package) for file in programs)


def own_package(project: Project, library: str) -> Path | None:
    return next((p for p in _packages(project, library) if is_the_project(project, p)), None)


class Vendored:
    """The copies of libraries that the project carries, with their examples and tests."""

    def __init__(self, project: Project, *libraries: str) -> None:
        packages = (package for name in libraries for package in _packages(project, name))
        self._folders = []
        for package in (each for each in packages if not is_the_project(project, each)):
            checkout = _checkout(package)
            is_its_own = package.name in checkout.name.lower() and checkout != project.root
            self._folders.append(f"{(checkout if is_its_own else package).as_posix()}/")

    def folder_of(self, file: SourceFile) -> str | None:
        return next(filter(file.full_name.startswith, self._folders), None)


def submodule_refs(project: Project, library: str) -> Iterator[str]:
    """The commit that git records for the library's submodule, then the branch that it follows."""
    for section in text_of(project.root / ".gitmodules").split("[submodule"):
        settings = dict(re.findall(r"(?m)^\s*(\w+) *= *(.*?)\s*$", section))
        if re.search(rf"/{library}(\.git)?/?$", settings.get("url", "")):
            entries = list_files(project.root, "--stage", "--", settings.get("path", "")) or ()
            yield from (entry.split()[1] for entry in entries if entry.startswith("160000 "))
            if "branch" in settings:
                yield settings["branch"]


def installed(project: Project, library: str) -> Iterator[tuple[Path, str]]:
    """The package in the project's own environments or, failing those, in the active one."""
    active = [Path(path) for path in map(os.getenv, ("VIRTUAL_ENV", "CONDA_PREFIX")) if path]
    for environments in (project.walk.environments, active[:1], active[1:]):
        found = [each for prefix in environments for each in _installed_in(prefix, library)]
        if found:
            yield from found
            return


def _installed_in(prefix: Path, library: str) -> Iterator[tuple[Path, str]]:
    for site in (*prefix.glob("lib/python*/site-packages"), prefix / "Lib" / "site-packages"):
        record = next(site.glob(f"{library}-[0-9]*.dist-info"), None)
        sources = [site]
        for link in (*site.glob(f"*{library}*.pth"), site / f"{library}.egg-link"):
            sources += [site / line for line in text_of(link).splitlines()[:1] if line]
        if record:
            sources += _editable_source(record)
        packages = (source / library for source in sources)
        package = next(filter(os.path.isdir, packages), None)
        if package or record:
            package = package or site / library
            yield package, record.stem.partition("-")[2] if record else _version_in(package)


def _editable_source(record: Path) -> list[Path]:
    try:
        url = json.loads(text_of(record / "direct_url.json"))["url"]
        return [Path(unquote(url.removeprefix("file://")))]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return []


def _packages(project: Project, library: str) -> list[Path]:
    # Other folders bear the library's name too (`backends/slime/`), but have no such module.
    suffix = f"/{library}/utils/"
    names = (f"/{file.rooted_name}" for file in project.everything)
    folders = {name[: name.rindex(suffix)] for name in names if suffix in name}
    candidates = {project.root.parent / folder[1:] / library for folder in folders}
    # Submodules and ignored clones are not among the files.
    for folder in (*project.walk.submodules, project.root / library):
        candidates |= {folder / library, folder / "src" / library, folder}
    return sorted(each for each in candidates if each.name == library and _is_package(each))


def _is_package(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in ("utils/types.py", "version/version"))


def _checkout(package: Path) -> Path:
    return package.parent.parent if package.parent.name == "src" else package.parent


def _version_in(package: Path) -> str:
    places = [package / name for name in ("version/version", "version.py", "__init__.py")]
    if package.name in _checkout(package).name.lower():
        places += [_checkout(package) / name for name in PACKAGING]
    found = (re.search(_VERSION, text_of(place)) for place in places)
    return next((match[1] for match in found if match), "")
