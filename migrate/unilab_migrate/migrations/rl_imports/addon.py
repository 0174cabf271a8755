"""Where the add-on joins a simulator project's requirements."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from unilab_migrate.engine.copies import text_of
from unilab_migrate.migrations.rl_imports.extras import NAMED_UNILAB, OLD

if TYPE_CHECKING:
    from unilab_migrate.syntax.dependencies import Dependency
    from unilab_migrate.syntax.fragment import Fragment
    from unilab_migrate.syntax.source import SourceFile

_MAIN_LISTS = (
    ("project", "dependencies"),
    ("tool", "poetry", "dependencies"),
    ("options", "install_requires"),
    ("packages",),
)
_NEW_VERSION = re.compile(r"""(?m)^\s*version *= *["']?(?!0\.|1\.[0-3]\b)\d""")
_PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg")


def places_for(
    addon: str, listing: Fragment, found: Sequence[Dependency], is_fork: bool
) -> list[Dependency]:
    """The entries to put the add-on beside: one in each list that installs the project's RL."""
    if "constraint" in listing.file.path.name:
        return []
    installed = [e for e in found if not re.search("constraint|override", str(e.group))]
    ours = [entry for entry in installed if entry.name in (OLD, "unilab")]
    main = [entry for entry in (installed if is_fork else ours) if entry.group in _MAIN_LISTS]
    candidates = main or [entry for entry in ours if entry.name == OLD] or ours
    places: dict[object, Dependency] = {}
    for entry in sorted(candidates, key=lambda entry: (entry.name != OLD, bool(entry.marker))):
        places.setdefault(entry.group, entry)
    served = {entry.group for entry in installed if entry.name == addon}
    if not served.isdisjoint(_MAIN_LISTS):
        return []
    return [entry for group, entry in places.items() if group not in served]


def is_installed_as_unilab(registry: SourceFile) -> bool:
    """Whether the fork that holds this file meets the add-on's requirement on `unilab`."""
    holder = registry.path.parents[2]
    folders = (holder, holder.parent) if holder.name == "src" else (holder,)
    texts = (text_of(folder / name) for folder in folders for name in _PACKAGING)
    return any(NAMED_UNILAB.search(text) and not _NEW_VERSION.search(text) for text in texts)
