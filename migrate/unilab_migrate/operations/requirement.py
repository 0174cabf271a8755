"""Replaces the requirements on one distribution."""

from __future__ import annotations

from typing import TYPE_CHECKING

from unilab_migrate.analysis.requirements.versions import Sighting
from unilab_migrate.operations import entries
from unilab_migrate.operations.entries import Wanted
from unilab_migrate.syntax.dependencies import Dependency, normalised
from unilab_migrate.syntax.excerpt import CannotEmbed

if TYPE_CHECKING:
    from unilab_migrate.operations.migration import Migration
    from unilab_migrate.syntax.fragment import Fragment


def replace_requirement(
    migration: Migration, listings: dict[Fragment, list[Dependency]], old: str, new: str
) -> None:
    wanted = Wanted.parse(new)
    for fragment, found in listings.items():
        for entry in (entry for entry in found if entry.name == normalised(old)):
            try:
                _replace(migration, fragment, found, entry, wanted)
            except CannotEmbed as reason:
                migration.rule.manual(fragment, entry.start, f"require {wanted} by hand: {reason}")


def _replace(
    migration: Migration,
    fragment: Fragment,
    found: list[Dependency],
    entry: Dependency,
    wanted: Wanted,
) -> None:
    name = normalised(wanted.name)
    is_same = entry.name == name
    if is_same and _is_met(entry, wanted):
        return
    if entry.hashed or entry.url or "::" in fragment.text[entry.start : entry.end]:
        raise CannotEmbed("this entry has hashes, a URL or a channel")
    new = wanted.in_place_of(entry, entry.extras)
    is_listed = not is_same and any(
        (other.name, other.group) == (name, entry.group) and other.marker in ("", entry.marker)
        for other in found
    )
    if migration.remaining and not is_same:
        why = f"{entry.name} stays required, as {migration.remaining[0]} uses it"
        migration.rule.note(fragment, entry.start, why)
        edits = [] if is_listed else [entries.adding(fragment, entry, new)]
    elif is_listed:
        edits = [entries.removing(fragment, entry.start - len(entry.flag), entry.end, entry.layout)]
    else:
        edits = [entries.replacing(fragment, entry, new)]
    migration.rule.edit(fragment, entry.start, f"require {new}", *edits)


def _is_met(entry: Dependency, wanted: Wanted) -> bool:
    if not {*wanted.extras} <= {*entry.extras}:
        return False
    if not wanted.version or wanted.version.startswith("@"):
        return wanted.version in ("", f"@ {entry.url}")
    allowed = Sighting(entry.name, "pin", "", entry.specifier)
    return entry.specifier == wanted.version or bool(allowed.within(wanted.version))
