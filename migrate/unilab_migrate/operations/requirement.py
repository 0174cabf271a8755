"""Replaces the requirements on one distribution."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from unilab_migrate.engine.findings import untraced
from unilab_migrate.operations import entries
from unilab_migrate.operations.entries import Wanted
from unilab_migrate.operations.migration import Migration
from unilab_migrate.operations.move.strings import METADATA
from unilab_migrate.syntax.dependencies import Dependency, normalised
from unilab_migrate.syntax.excerpt import CannotEmbed, Edit
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.python import python_in
from unilab_migrate.syntax.specifiers import within

Listings = dict["Fragment", list[Dependency]]
_ALLOW_URLS = "allow-direct-references"
_COMPILED = "This list has hashes or is generated, so change its source and compile it again."


class Requirements:
    """Writes `wanted` into the lists of requirements that a rule has visited."""

    def __init__(self, migration: Migration, listings: Listings, wanted: Wanted) -> None:
        self._migration, self._rule = migration, migration.rule
        self._listings, self._wanted = listings, wanted
        self._allowing_urls: set[Fragment] = set()
        self._edited: set[tuple[Fragment, str]] = set()

    def replace(self, old: str) -> None:
        """Put it in place of each requirement on `old` that does not meet it yet."""
        name = normalised(self._wanted.name)
        for fragment, found in self._listings.items():
            for entry in found:
                if entry.name != normalised(old) or (entry.name == name and self._is_met(entry)):
                    continue
                with self._or_by_hand(fragment, entry):
                    if entry.url or "::" in fragment.text[entry.start : entry.end]:
                        raise CannotEmbed("this entry has a URL or a channel")
                    new = self._wanted.in_place_of(entry, entry.extras)
                    if entry.name == name:
                        edit = entries.replacing(fragment, entry, new)
                        self._edit(fragment, entry, f"require {new}", edit)
                        continue
                    is_listed = any(
                        (other.name, other.group) == (name, entry.group)
                        and other.marker in ("", entry.marker)
                        for other in found
                    )
                    self._succeed(fragment, entry, new, is_listed)
        if name != normalised(old):
            self._report_lookups(normalised(old))

    def _report_lookups(self, old: str) -> None:
        """As in `importlib.metadata.version(old)`, which fails once that is not installed."""
        call = rf"""\b(?:{"|".join(METADATA)}|require\w*)\(\s*["']"""
        lookup = rf"{call}({old.replace('-', '[-_.]')})(?![\w.-])"
        message = f"{untraced(old)}: the distribution is now {self._wanted.name}."
        told = {(each.path, each.line) for each in self._rule.findings}
        for file in self._rule.project.containing(old, old.replace("-", "_")):
            for code in python_in(file) if file.editable else ():
                for hit in re.finditer(lookup, code.text):
                    if (file.path, code.position(hit.start(1))[0]) not in told:
                        self._rule.manual(code, hit.start(1), message)

    def _succeed(self, fragment: Fragment, entry: Dependency, new: Wanted, is_listed: bool) -> None:
        """Put `new` in place of another distribution, or beside it while that is still needed."""
        if self._migration.still_needed:
            message = (
                f"{entry.name} stays required, so that the project still starts: "
                f"{self._migration.still_needed} uses it. Run the codemod again once nothing does."
            )
            self._rule.note(fragment, entry.start, message)
            if not is_listed:
                addition = entries.adding(fragment, entry, new)
                self._edit(fragment, entry, f"require {new} too", addition)
        elif is_listed:
            start = entry.start - len(entry.flag)
            removal = entries.removing(fragment, start, entry.end, entry.layout)
            self._edit(fragment, entry, self._describe(entry, new.name), removal)
        else:
            replacement = entries.replacing(fragment, entry, new)
            self._edit(fragment, entry, self._describe(entry, str(new)), replacement)

    def _describe(self, old: Dependency, new: str) -> str:
        return f"require {new}"

    def _is_met(self, entry: Dependency) -> bool:
        version = self._wanted.version
        if not {*self._wanted.extras} <= {*entry.extras}:
            return False
        if not version or version.startswith("@"):
            return version in ("", f"@ {entry.url}")
        return entry.specifier == version or bool(within(entry.specifier, version))

    @contextmanager
    def _or_by_hand(self, fragment: Fragment, entry: Dependency) -> Iterator[None]:
        try:
            yield
        except CannotEmbed as reason:
            message = f"require {self._wanted} here by hand: {reason}"
            self._rule.manual(fragment, entry.start, message)

    def _edit(self, fragment: Fragment, entry: Dependency, message: str, *edits: Edit) -> None:
        if entry.is_poetry_extra and (fragment, entry.name) not in self._edited:
            return
        if entry.is_compiled:
            message += f". {_COMPILED}"
            self._rule.manual(fragment, entry.start, message)
        elif self._migration.edit(fragment, entry.start, message, *edits):
            self._edited.add((fragment, entry.name))
            has_url = any(" @ " in edit.text for edit in edits)
            if has_url and isinstance(entry.group, tuple) and entry.group[0] == "project":
                self._allow_urls(fragment)

    def _allow_urls(self, pyproject: Fragment) -> None:
        """Hatchling refuses to build a project that requires a URL, unless it is told to."""
        text = pyproject.text
        backend = re.search(r"""build-backend *= *["']hatchling""", text)
        if not backend or pyproject in self._allowing_urls or _ALLOW_URLS in text:
            return
        self._allowing_urls.add(pyproject)
        message = f"Hatchling needs {_ALLOW_URLS} = true in [tool.hatch.metadata] for a URL"
        if table := re.search(r"(?m)^\[tool\.hatch\.metadata\].*\n", text):
            edit = Edit(table.end(), table.end(), f"{_ALLOW_URLS} = true\n")
        elif re.search(r"(?m)^ *(tool\.)?(hatch\.)?(metadata|hatch) *[.=]", text):
            self._rule.manual(pyproject, backend.start(), message)
            return
        else:
            gap = "\n" if text.endswith("\n") else "\n\n"
            edit = Edit(len(text), len(text), f"{gap}[tool.hatch.metadata]\n{_ALLOW_URLS} = true\n")
        self._rule.edit(pyproject, backend.start(), message, edit)
