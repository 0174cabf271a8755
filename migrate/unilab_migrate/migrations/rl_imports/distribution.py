"""The requirement that installs this library, and the lists that the add-on joins.

The names on PyPI belong to other projects.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from urllib.parse import quote, urlsplit

import unilab_migrate
from unilab_migrate.engine.copies import PACKAGING, text_of
from unilab_migrate.migrations.rl_imports.extras import MAIN_LISTS, OLD, own_names
from unilab_migrate.operations.entries import Wanted
from unilab_migrate.syntax.dependencies import Dependency
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.source import SourceFile

ADDON = "unilab-addon"
#: The folder of the repository that each distribution holding this tool is built from.
_FOLDERS = {"unilab_migrate": "migrate", "unilab_addon": "addon", "unilab": ""}
_NEW_VERSION = re.compile(r"""(?m)^\s*version *= *["']?(?!0\.|1\.[0-3]\b)\d""")


def default_requirement(target: str) -> Wanted:
    """The commit that this tool was installed from, else a version that no index can serve."""
    if target == "upstream":
        return Wanted("unilab", (), ">=1.4")
    name, folder = (ADDON, "addon") if target == "beside" else ("unilab", "")
    if (source := _git_source()) is None:
        return Wanted(name, (), f"=={unilab_migrate.__version__}")
    url, commit, root = source
    subdirectory = quote(str(root / folder))
    fragment = "" if subdirectory == "." else f"#subdirectory={subdirectory}"
    return Wanted(name, (), f"@ git+{url}@{commit}{fragment}")


def is_own_repository(url: str) -> bool:
    """Whether a requirement's URL leads to where this tool was installed from, at any commit."""
    source = _git_source()
    return source is not None and f"{url.removeprefix('git+')}@".startswith(f"{source[0]}@")


def places_for(
    addon: str, listing: Fragment, found: Sequence[Dependency], is_fork: bool
) -> list[Dependency]:
    """The entries to put the add-on beside: one in each list that installs the project's RL."""
    if "constraint" in listing.file.path.name:
        return []
    installed = [e for e in found if not re.search("constraint|override", str(e.group))]
    ours = [entry for entry in installed if entry.name in (OLD, "unilab")]
    main = [entry for entry in (installed if is_fork else ours) if entry.group in MAIN_LISTS]
    candidates = main or [entry for entry in ours if entry.name == OLD] or ours
    places: dict[object, Dependency] = {}
    for entry in sorted(candidates, key=lambda entry: (entry.name != OLD, bool(entry.marker))):
        places.setdefault(entry.group, entry)
    # Poetry installs an optional entry only through the extras that name it.
    if in_poetry := places.get(("tool", "poetry", "dependencies")):
        places |= {e.group: e for e in ours if e.is_poetry_extra and e.name == in_poetry.name}
    served = {entry.group for entry in installed if entry.name == addon}
    if not served.isdisjoint(MAIN_LISTS):
        return []
    return [entry for group, entry in places.items() if group not in served]


def is_installed_as_unilab(registry: SourceFile) -> bool:
    """Whether the fork that holds this file meets the add-on's requirement on `unilab`."""
    holder = registry.path.parents[2]
    folders = (holder, holder.parent) if holder.name == "src" else (holder,)
    texts = (text_of(folder / name) for folder in folders for name in PACKAGING)
    return any("unilab" in own_names(text) and not _NEW_VERSION.search(text) for text in texts)


@cache
def _git_source() -> tuple[str, str, PurePosixPath] | None:
    """The URL, the commit, and this project's folder in that repository, as PEP 610 has them."""
    site = Path(unilab_migrate.__file__).parent.parent
    for name, folder in _FOLDERS.items():
        record = site / f"{name}-{unilab_migrate.__version__}.dist-info" / "direct_url.json"
        if not record.is_file():
            continue
        origin = json.loads(record.read_bytes())
        if origin.get("vcs_info", {}).get("vcs") == "git":
            built_in = PurePosixPath(origin.get("subdirectory", ""))
            root = built_in.parent if folder else built_in
            return _without_credentials(origin["url"]), origin["vcs_info"]["commit_id"], root
    return None


def _without_credentials(url: str) -> str:
    """An SSH login's name is no secret, and is needed. Over HTTP a name alone may be a token."""
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    user = re.sub(r":.*", "", login) if parts.scheme == "ssh" else ""
    host = host or "localhost"  # pip 23 refuses a requirement with `git+file:///`.
    return f"{parts.scheme}://{f'{user}@' if user else ''}{host}{parts.path}"
