"""Replaces requirements on `unilab-rl`, once it is known whether any use of it remains."""

from __future__ import annotations

import re
from functools import cached_property
from typing import TYPE_CHECKING

from unilab_migrate.formats.dependencies import Dependency, dependencies, embedded_lists, normalised
from unilab_migrate.formats.excerpt import CannotEmbed, Edit
from unilab_migrate.formats.fragment import Fragment, Spans
from unilab_migrate.formats.kinds import DOCS
from unilab_migrate.rules.rl_imports import entries, pins
from unilab_migrate.rules.rl_imports.entries import Wanted
from unilab_migrate.rules.rl_imports.evidence import IMPORTS_OLD_PACKAGE
from unilab_migrate.rules.rl_imports.leftovers import OLD, OLD_EXTRA, REVISION_ADVICE, Leftovers

if TYPE_CHECKING:
    from unilab_migrate.rules.rl_imports.migration import Migration

_REFRESH = {
    "uv.lock": "uv lock",
    "poetry.lock": "poetry lock",
    "pdm.lock": "pdm lock",
    "pixi.lock": "pixi lock",
    "pipfile.lock": "pipenv lock",
    "conda-lock.yml": "conda-lock",
    "conda-lock.yaml": "conda-lock",
}


class Requirements:
    def __init__(self, migration: Migration) -> None:
        self._migration, self._rule = migration, migration.rule
        self._found: dict[Fragment, list[Dependency]] = {}
        self.locks: list[Fragment] = []

    def collect(self, fragment: Fragment) -> Spans:
        """Remember a fragment's requirements, and return where they stand."""
        found = self._found[fragment] = dependencies(fragment)
        spans = [(entry.start, entry.end) for entry in found]
        for listing in embedded_lists(fragment):
            self.collect(listing)
            spans.append((listing.parts[0].start, listing.parts[0].end))
        return Spans(spans)

    def rewrite(self) -> None:
        leftovers = Leftovers(self._migration, self._found)
        was_in_use = self._migration.first_edit is not None or any(
            entry.name == OLD for found in self._found.values() for entry in found
        )
        for fragment, found in self._found.items():
            keep = bool(found) and bool(self._still_needed)
            lists: dict[object, list[Dependency]] = {}
            for entry in found:
                if keep or not leftovers.is_in_dropped_extra(fragment, entry):
                    lists.setdefault(entry.group, []).append(entry)
            is_unilab = leftovers.is_unilab(fragment)
            for members in lists.values():
                self._rewrite_list(fragment, members, keep, is_unilab)
        if self._still_needed:
            leftovers.keep()
        else:
            leftovers.remove()
        leftovers.report_revisions()
        self._check_neighbours(was_in_use or self._migration.first_edit is not None)
        for lock in self.locks:
            if self._migration.first_edit or (OLD in lock.text and not self._still_needed):
                command = _REFRESH.get(lock.file.path.name.lower(), "the tool that wrote it")
                message = f"lock files are not edited: refresh this one with `{command}`"
                self._rule.note(lock, max(0, lock.text.find(OLD)), message)

    @cached_property
    def _still_needed(self) -> str | None:
        """A place that will still import the old package. Excluded files count too."""
        migration = self._migration
        others = (
            file.name
            for file in migration.project.context
            if file.kind in ("python", "notebook")
            and IMPORTS_OLD_PACKAGE.search(file.data)
            and not migration.layout.is_copied(file)
        )
        return next(iter(migration.remaining), None) or next(others, None)

    @cached_property
    def _wanted(self) -> Wanted:
        given = self._migration.project.options.requirement
        if given is None:
            return Wanted("unilab", (), ">=1.4")
        from packaging.requirements import Requirement

        parsed = Requirement(given)
        written = re.findall(r"[<>=!~][^;]*|$", given)[0].strip()
        version = f"@ {parsed.url}" if parsed.url else written if parsed.specifier else ""
        return Wanted(parsed.name, tuple(sorted(parsed.extras)), version, str(parsed.marker or ""))

    def _new_for(self, old: Dependency, extras: tuple[str, ...] = ()) -> Wanted:
        wanted = self._wanted
        markers = [marker for marker in dict.fromkeys((old.marker, wanted.marker)) if marker]
        marker = " and ".join(f"({m})" for m in markers) if len(markers) > 1 else "".join(markers)
        return wanted._replace(
            extras=tuple(dict.fromkeys((*extras, *wanted.extras))), marker=marker
        )

    def _rewrite_list(
        self, fragment: Fragment, members: list[Dependency], keep: bool, is_unilab: bool
    ) -> None:
        old = [entry for entry in members if entry.name == OLD]
        new = [
            entry for entry in members if entry.name in ("unilab", normalised(self._wanted.name))
        ]
        for entry in (*new, *old):
            try:
                if entry.name != OLD:
                    if not (is_unilab and keep):
                        self._raise_pin(fragment, entry, bool(old), keep and not old, is_unilab)
                    continue
                covered = is_unilab or any(other.marker in ("", entry.marker) for other in new)
                self._replace(fragment, entry, keep, covered)
                new += [] if covered else [entry]
            except CannotEmbed as reason:
                self._rule.manual(
                    fragment, entry.start, f"require {self._wanted} here by hand: {reason}"
                )

    def _replace(self, fragment: Fragment, entry: Dependency, keep: bool, covered: bool) -> None:
        new = self._new_for(entry)
        if keep:
            message = (
                f"unilab-rl stays required, so that the project still starts: {self._still_needed} "
                "uses it. Run the codemod again once nothing does."
            )
            self._rule.note(fragment, entry.start, message)
            if not covered:
                self._edit(
                    fragment, entry, f"require {new} too", entries.adding(fragment, entry, new)
                )
        elif covered:
            removal = entries.removing(
                fragment, entry.start - len(entry.flag), entry.end, entry.layout
            )
            self._edit(fragment, entry, "unilab-rl is now part of unilab", removal)
        else:
            replacement = entries.replacing(fragment, entry, new)
            self._edit(fragment, entry, f"unilab-rl is now part of {new}", replacement)

    def _raise_pin(
        self, fragment: Fragment, entry: Dependency, takes_over: bool, add_old: bool, is_own: bool
    ) -> None:
        """`takes_over` says that this entry now stands for `unilab-rl` as well."""
        fits = pins.overlap(entry.specifier, ">=1.4") if entry.specifier and not is_own else True
        extras = tuple(extra for extra in entry.extras if normalised(extra) != OLD_EXTRA)
        is_given = self._migration.project.options.requirement is not None and not is_own
        if fits is None:
            message = f"make sure that {entry.specifier} lets in unilab 1.4 or later"
            self._rule.manual(fragment, entry.start, message)
        if fits is False or (is_given and (takes_over or extras != entry.extras)):
            new = self._new_for(entry, extras)
            edits, message = [entries.replacing(fragment, entry, new)], f"require {new}"
        elif extras != entry.extras:
            edits, message = (
                [entries.without_extra(fragment, entry)],
                "unilab has no uni_rl extra any more",
            )
        else:
            return
        if add_old:
            # Before 1.4, unilab or its extra brought unilab-rl along.
            releases = self._migration.last_releases - {"1.4.15"}
            version = f"<={pins.earliest(releases)}" if releases else ""
            edits.insert(0, entries.adding(fragment, entry, Wanted(OLD, (), version, entry.marker)))
            message += f", and unilab-rl{version} for as long as {self._still_needed} uses it"
        self._edit(fragment, entry, message, *edits)

    def _edit(self, fragment: Fragment, entry: Dependency, message: str, *edits: Edit) -> None:
        if entry.hashed:
            message += ". This list has hashes, so change its source and compile it again."
            self._rule.manual(fragment, entry.start, message)
        else:
            self._migration.edit(fragment, entry.start, message, *edits)

    def _check_neighbours(self, was_in_use: bool) -> None:
        """The pins that would keep the target from being installed."""
        ours = {
            f.file
            for f, found in self._found.items()
            if any(e.name in (OLD, "unilab") for e in found)
        }
        folders = {file.path.parent for file in ours if file.kind not in DOCS}
        for file in self._migration.project.files if folders else ():
            lists_pins = file.kind in ("requirements", "toml", "ini") or file.name.endswith(
                "setup.py"
            )
            if file in ours or (lists_pins and file.path.parent in folders):
                for fragment in (f for f in file.fragments() if not f.in_docs):
                    for listing in (fragment, *embedded_lists(fragment)):
                        self._check_pins(listing, was_in_use)

    def _check_pins(self, fragment: Fragment, was_in_use: bool) -> None:
        needs = pins.NEEDS[self._migration.names.target]
        for entry in dependencies(fragment):
            name = "torch" if entry.name == "pytorch" else entry.name
            if name in needs and pins.overlap(entry.specifier, needs[name]) is False:
                message = f"unilab needs {name}{needs[name]}: change the pin {entry.specifier}."
                self._rule.manual(fragment, entry.start, message)
            elif was_in_use and name == "unilab" and self._is_fixed(entry.url):
                self._rule.manual(fragment, entry.start, REVISION_ADVICE)

    def _is_fixed(self, url: str) -> bool:
        pinned = re.search(
            r"[^/]/[^/@]+@(?!main\b|master\b|v?1\.[4-9])[^/]+$|unilab-(0|1\.[0-3])\.", url
        )
        return bool(pinned) and f"@ {url}" != self._wanted.version
