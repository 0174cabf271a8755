"""Requires the target, once it is known what has moved and whether `unilab-rl` is still in use."""

import re
from functools import cached_property

from unilab_migrate.analysis.requirements.pins import requirements_in
from unilab_migrate.migrations.rl_imports.distribution import (
    ADDON,
    default_requirement,
    is_installed_as_unilab,
    places_for,
)
from unilab_migrate.migrations.rl_imports.extras import OLD, OLD_EXTRA, Extras, drop_extra
from unilab_migrate.migrations.rl_imports.migration import RlMigration
from unilab_migrate.names import needs_of
from unilab_migrate.operations import entries
from unilab_migrate.operations.entries import Wanted
from unilab_migrate.operations.requirement import Listings, Requirements
from unilab_migrate.syntax.dependencies import Dependency, normalised, uv_sources
from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.source import SourceFile
from unilab_migrate.syntax.specifiers import overlap

_REFRESH = {
    "uv.lock": "uv lock",
    "poetry.lock": "poetry lock",
    "pdm.lock": "pdm lock",
    "pixi.lock": "pixi lock",
    "pipfile.lock": "pipenv lock",
    "conda-lock.yml": "conda-lock",
    "conda-lock.yaml": "conda-lock",
}
_CONDA_TORCH = ("pytorch", "pytorch-cpu", "pytorch-gpu")
_PIN_BY_HAND = {
    "upstream": (
        "raise this pin to {} once your envs are ported. {}, and in 1.4 the simulators went from "
        "NumPy to tensors and lost names. --target beside keeps the simulator as it is."
    ),
    "here": (
        "{} would take the place of the simulators, and {}. Change this pin once nothing needs "
        "them, or keep both with --target beside."
    ),
}
_RELEASED = r"(?i)[/:]unilabsim/unilab[-_]rl\b|/unilab_rl-[\d.]+(-py3|\.tar)"
_FORK = (
    "unilab-rl came from a source of your own, which the moved code no longer runs. Carry over "
    "any changes that were made to it."
)
_NOT_THE_ADDON = (
    f"--requirement names unilab, which is the simulator in this project. Name {ADDON} instead, "
    f"as in '{ADDON} @ git+URL#subdirectory=addon', and run the codemod again."
)
_RENAMED_FORK = (
    f"{ADDON} is not added to the requirements. It requires unilab<1.4, and this fork has another "
    "name or version, so pip would install PyPI's over your package. Install the add-on with "
    "--no-deps, and then what `pip check` says that it lacks, except unilab."
)


class RlRequirements(Requirements):
    _migration: RlMigration

    def __init__(self, migration: RlMigration, listings: Listings, locks: list[Fragment]) -> None:
        given = migration.project.options.requirement
        wanted = Wanted.parse(given) if given else default_requirement(migration.target)
        super().__init__(migration, listings, wanted)
        self._locks = locks
        #: The first requirement that this run rewrites.
        self._first_entry: tuple[Fragment, int] | None = None

    def rewrite(self) -> None:
        migration = self._migration
        old_extra = Extras(migration, self._listings)
        if migration.has_moved_code:
            self._report_forks()
        if migration.target != "beside":
            self._replace_old(old_extra)
        elif migration.has_moved_code or migration.simulator.has_moved_paths:
            self._add_addon(old_extra)
        else:
            return
        drops_old = migration.target != "beside" and not migration.still_needed
        for lock in self._locks:
            if migration.first_edit or (drops_old and OLD in lock.text):
                command = _REFRESH.get(lock.file.path.name.lower(), "the tool that wrote it")
                message = f"lock files are not edited: refresh this one with `{command}`"
                self._rule.note(lock, max(0, lock.text.find(OLD)), message)
        if migration.first_edit and self._would_replace_fork:
            self._rule.manual(*migration.first_edit, _RENAMED_FORK)
        elif migration.first_edit and migration.target != "upstream":
            self._rule.note(*(self._first_entry or migration.first_edit), self._how_to_install())

    def _report_forks(self) -> None:
        """A checkout is as often the library's own, but another's URL is a fork."""
        for fragment, found in self._listings.items():
            sources = uv_sources(fragment) if fragment.language == "toml" else ()
            for entry in (*found, *sources):
                is_other = entry.url and not re.search(_RELEASED, entry.url)
                if entry.name == OLD and is_other and not fragment.in_docs:
                    report = self._rule.manual if ":" in entry.url else self._rule.note
                    report(fragment, entry.start, _FORK)

    def _edit(self, fragment: Fragment, entry: Dependency, message: str, *edits: Edit) -> None:
        super()._edit(fragment, entry, message, *edits)
        if (fragment, entry.name) in self._edited and not fragment.in_docs:
            self._first_entry = self._first_entry or (fragment, entry.start)

    @cached_property
    def _would_replace_fork(self) -> bool:
        fork = self._migration.simulator.fork if self._migration.target == "beside" else None
        return fork is not None and not is_installed_as_unilab(fork)

    def _add_addon(self, old_extra: Extras) -> None:
        """The simulator's pin stays, and so does `unilab-rl`, which its scripts import."""
        name = normalised(self._wanted.name)
        self._check_neighbours(was_in_use=False)
        if self._would_replace_fork:
            return
        for fragment, found in self._listings.items():
            is_fork = bool(found) and old_extra.is_unilab(fragment)
            for entry in places_for(ADDON if name == "unilab" else name, fragment, found, is_fork):
                if name == "unilab":
                    self._rule.manual(fragment, entry.start, _NOT_THE_ADDON)
                    continue
                new = self._wanted.in_place_of(entry) if entry.name == OLD else self._wanted
                with self._or_by_hand(fragment, entry):
                    addition = entries.adding(fragment, entry, new)
                    self._edit(fragment, entry, f"require {new}, which holds unilab.rl", addition)

    def _how_to_install(self) -> str:
        is_beside = self._migration.target == "beside"
        if self._wanted.version.startswith("@"):
            how = f'`pip install "{self._wanted}"`'
        else:
            name, folder = (ADDON, "addon") if is_beside else ("unilab", "")
            how = (
                f"`pip install path/to/clone{folder and f'/{folder}'}`, as no index serves it; for "
                f"a project that others install, have its URL written with --requirement '{name} @ "
                f"git+URL{folder and f'#subdirectory={folder}'}'"
            )
        if is_beside:
            return (
                "the simulator keeps its version, and unilab-rl stays, as upstream's own scripts "
                f"import it. Add this library to that environment with {how}."
            )
        return f"PyPI's unilab is another project, a simulator suite. Install this one with {how}."

    def _replace_old(self, old_extra: Extras) -> None:
        for fragment, found in self._listings.items():
            keep = bool(found) and bool(self._migration.still_needed)
            lists: dict[object, list[Dependency]] = {}
            for entry in found:
                if keep or not old_extra.is_in_dropped_extra(fragment, entry):
                    lists.setdefault(entry.group, []).append(entry)
            is_unilab = old_extra.is_unilab(fragment)
            for members in lists.values():
                self._rewrite_list(fragment, members, keep, is_unilab)
        if self._migration.still_needed:
            old_extra.keep()
        else:
            handled = {f: old_extra.remove(f) for f in self._listings if f.language != "python"}
            message = "unilab-rl is now part of unilab: name that here, or delete this."
            self._report_mentions(OLD, handled, message)
        was_listed = any(entry.name == OLD for found in self._listings.values() for entry in found)
        self._check_neighbours(was_listed or self._migration.first_edit is not None)

    def _rewrite_list(
        self, fragment: Fragment, members: list[Dependency], keep: bool, is_unilab: bool
    ) -> None:
        old = [entry for entry in members if entry.name == OLD]
        new = [
            entry for entry in members if entry.name in ("unilab", normalised(self._wanted.name))
        ]
        for entry in (*new, *old):
            with self._or_by_hand(fragment, entry):
                if entry.name != OLD:
                    if not (is_unilab and keep):
                        self._raise_pin(fragment, entry, bool(old), keep and not old, is_unilab)
                    continue
                covered = is_unilab or any(other.marker in ("", entry.marker) for other in new)
                self._succeed(fragment, entry, self._wanted.in_place_of(entry), covered)
                new += [] if covered else [entry]

    def _raise_pin(
        self, fragment: Fragment, entry: Dependency, takes_over: bool, add_old: bool, is_own: bool
    ) -> None:
        """`takes_over` says that this entry now stands for `unilab-rl` as well."""
        fits = overlap(entry.specifier, ">=1.4") if entry.specifier and not is_own else True
        extras = tuple(extra for extra in entry.extras if normalised(extra) != OLD_EXTRA)
        options = self._migration.project.options
        is_given = options.requirement is not None and not is_own
        # A version that an index can serve would fetch upstream's package.
        is_ours = entry.url or "+rl" in entry.specifier or is_own or options.requirement
        fetches_upstream = options.target == "here" and not is_ours
        if fits is False and (use := self._migration.simulator.used_by_code):
            message = _PIN_BY_HAND[self._migration.target].format(
                self._wanted.in_place_of(entry, extras), use
            )
            self._rule.manual(fragment, entry.start, message)
            return
        if fits is None:
            message = f"make sure that {entry.specifier} lets in unilab 1.4 or later"
            self._rule.manual(fragment, entry.start, message)
        if (
            fits is False
            or fetches_upstream
            or (is_given and (takes_over or extras != entry.extras))
        ):
            new = self._wanted.in_place_of(entry, extras)
            edits, message = [entries.replacing(fragment, entry, new)], f"require {new}"
        elif extras != entry.extras:
            written = drop_extra(fragment.text[entry.start : entry.end])
            edits, message = (
                [Edit(entry.start, entry.end, written)],
                "unilab has no uni_rl extra any more",
            )
        else:
            return
        if add_old:
            from packaging.version import Version

            # Before 1.4, unilab or its extra brought unilab-rl along.
            releases = self._migration.last_releases - {"1.4.15"}
            version = f"<={min(releases, key=Version)}" if releases else ""
            edits.insert(0, entries.adding(fragment, entry, Wanted(OLD, (), version, entry.marker)))
            message += (
                f", and unilab-rl{version} for as long as {self._migration.still_needed} uses it"
            )
        self._edit(fragment, entry, message, *edits)

    def _check_neighbours(self, was_in_use: bool) -> None:
        """The pins that would keep the target from being installed."""
        lists = (
            f for f, found in self._listings.items() if {OLD, "unilab"} & {e.name for e in found}
        )
        folders = {each.file.path.parent for each in lists if not each.in_docs}
        for file in self._migration.project.files if folders else ():
            if file.path.parent in folders:
                self._check_pins(file, was_in_use)

    def _check_pins(self, file: SourceFile, was_in_use: bool) -> None:
        needs = needs_of(self._migration.target)
        names = ("unilab", *_CONDA_TORCH, *needs)
        for fragment, entry in requirements_in(file, *names, with_sources=True):
            name = "torch" if entry.name in _CONDA_TORCH else entry.name
            if name in needs and overlap(entry.specifier, needs[name]) is False:
                message = f"unilab needs {name}{needs[name]}: change the pin {entry.specifier}."
                self._rule.manual(fragment, entry.start, message)
            elif was_in_use and name == "unilab" and self._is_fixed(entry.url):
                message = (
                    "unilab is pinned to one revision here: make sure that it is 1.4 or later."
                )
                self._rule.manual(fragment, entry.start, message)

    def _is_fixed(self, url: str) -> bool:
        pinned = re.search(
            r"[^/]/[^/@]+@(?!main\b|master\b|v?1\.[4-9])[^/]+$|unilab-(0|1\.[0-3])\.", url
        )
        return bool(pinned) and f"@ {url}" != self._wanted.version
