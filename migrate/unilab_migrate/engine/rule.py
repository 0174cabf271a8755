"""The base class of rules."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from keyword import iskeyword
from typing import TYPE_CHECKING, cast

from unilab_migrate.engine.findings import Finding
from unilab_migrate.syntax.excerpt import CannotEmbed, Edit
from unilab_migrate.syntax.source import OUT_OF_MEMORY, Unreadable

if TYPE_CHECKING:
    from unilab_migrate.catalog import RuleEntry
    from unilab_migrate.engine.on_purpose import OnPurpose
    from unilab_migrate.engine.project import Project
    from unilab_migrate.syntax.fragment import Damage, Fragment
    from unilab_migrate.syntax.python import PythonFragment
    from unilab_migrate.syntax.source import SourceFile

__all__ = ["Edit", "Rule", "names_in", "trimmed"]

_NOT_EDITED = "files of this type are not edited (--exclude it if it is the record of a run)"


class Rule:
    """Subclasses define `visit_<language>(fragment)` for each language that they read.

    The engine calls it with every fragment that holds a trigger word, wherever that is embedded.
    """

    def __init__(self, entry: RuleEntry, project: Project) -> None:
        self.name, self.triggers, self.project = entry.name, entry.triggers, project
        #: Joins the summary line.
        self.summary: str | None = None
        #: The libraries whose version had to be assumed, which a person may know.
        self.unknown_versions: set[str] = set()
        self.findings: dict[Finding, None] = {}
        self.edits: dict[SourceFile, list[Edit]] = {}
        #: The files that must stay as they are, with the cause.
        self.failures: dict[SourceFile, str] = {}
        #: The names that were edited away, which a cell that does not parse may still use.
        self._gone: dict[Fragment, set[str]] = {}

    def run(self, files: Sequence[SourceFile], progress: Callable[[str, int, int], None]) -> None:
        """Plan the whole rule, given the files that hold one of its trigger words."""
        wanted = [file for file in files if self.wants(file)]
        self.prepare(wanted)
        for done, file in enumerate(wanted):
            progress(self.name, done, len(wanted))
            with self.guarding(file):
                self.visit(file.root)
        self.finish()
        for fragment, names in self._gone.items():
            for damage in fragment.damage:
                if names & names_in(fragment.text[damage.start : damage.end]):
                    self.unreadable(fragment, damage)

    def wants(self, file: SourceFile) -> bool:
        """Whether a file that holds a trigger word is worth parsing."""
        return True

    def prepare(self, files: Sequence[SourceFile]) -> None:
        """Gather evidence from the whole project, before the first visit."""

    def visit(self, fragment: Fragment) -> None:
        """Hand a fragment, and those inside it, to the methods for their languages."""
        if not self.triggered_by(fragment.text):
            return
        for damage in fragment.damage:
            if self.triggered_by(fragment.text[damage.start : damage.end]):
                self.unreadable(fragment, damage)
        if len(fragment.damage) == len(fragment.parts):
            return
        self.read(fragment)
        for child in fragment.children:
            self.visit(child)

    def visit_configs(self, words: Sequence[str], is_wanted: Callable[[SourceFile], bool]) -> None:
        """Each edit that a file without a reader needs becomes a finding."""
        for file in filter(is_wanted, self.project.configs_holding(*words)):
            for fragment in file.fragments():
                fragment.frozen = _NOT_EDITED
                with self.guarding(file):
                    self.visit(fragment)

    def in_patches(self, library: str, pattern: str) -> Iterator[tuple[Fragment, int]]:
        """The first match that each of the project's patches adds to a library."""
        for file in self.project.patches_holding(*self.triggers):
            from unilab_migrate.syntax.patches import first_added

            for patch in file.fragments():
                if (offset := first_added(patch, library, pattern)) is not None:
                    yield patch, offset

    def read(self, fragment: Fragment) -> None:
        """Work on one fragment, without those inside it."""
        if visit := getattr(self, f"visit_{fragment.language}", None):
            visit(fragment)

    def finish(self) -> None:
        """Decide what depends on every file, after the last visit."""

    @contextmanager
    def guarding(self, file: SourceFile) -> Iterator[None]:
        """Work on one file, which must not stop the others even by our own fault."""
        try:
            yield
        except Unreadable as cause:
            self.failures[file] = str(cause)
        except RecursionError:
            self.failures[file] = f"it nests too deeply for {self.name}"
        except MemoryError:
            self.failures[file] = OUT_OF_MEMORY
        except Exception as error:
            self.failures[file] = f"{self.name} failed on it ({error!r}); please report this"

    def triggered_by(self, text: str) -> bool:
        lowered = text.lower()
        return any(word in lowered for word in self.triggers)

    def unreadable(self, fragment: Fragment, damage: Damage) -> None:
        """Report a stretch that matters to the rule and does not parse."""
        if fragment.in_docs:
            message = f"this example does not parse ({damage.cause}), so update it by hand"
            self.manual(fragment, damage.offset, message)
        else:
            message = f"could not be parsed as {fragment.language}: {damage.cause}"
            self._report(fragment, damage.offset, "error", message)

    def edit(self, fragment: Fragment, offset: int, message: str, *edits: Edit) -> bool:
        """Rewrite one site, wholly or not at all. Returns whether it will be rewritten."""
        places = (offset, *(edit.start for edit in edits if not edit.text.startswith("\n")))
        if not fragment.file.editable or any(map(fragment.skipped, places)):
            return False
        if fragment.language == "python":
            code, new_word = cast("PythonFragment", fragment), _first_new_word(fragment.text, edits)
            doubts = (self._on_purpose.doubt(code, place, new_word) for place in places)
            if doubt := next(filter(None, doubts), None):
                self.manual(code, offset, f"if {doubt}, skip the line. If not, edit it: {message}")
                return False
        try:
            if fragment.frozen:
                raise CannotEmbed(fragment.frozen)
            shortest = (trimmed(edit, fragment.text) for edit in edits)
            lifted = [
                fragment.lift(edit) for edit in shortest if edit.end > edit.start or edit.text
            ]
        except CannotEmbed as reason:
            self.manual(fragment, offset, f"change this by hand, as {reason}: {message}")
            return False
        if lifted:
            self.edits.setdefault(fragment.file, []).extend(lifted)
            self._report(fragment, offset, "edit", message)
            if fragment.damage:
                old = " ".join(fragment.text[start:end] for start, end, _ in edits)
                new = " ".join(edit.text for edit in edits)
                gone = names_in(re.sub(r"\w+\.[\w.]+", "", old)) - names_in(new)  # Less paths.
                self._gone.setdefault(fragment, set()).update(gone)
        return True

    @cached_property
    def _on_purpose(self) -> OnPurpose:
        from unilab_migrate.engine.on_purpose import OnPurpose

        return OnPurpose(self.project)

    def note(self, fragment: Fragment, offset: int, message: str) -> None:
        """Say something worth knowing, where there is nothing to do."""
        self._report(fragment, offset, "note", message)

    def manual(self, fragment: Fragment, offset: int, message: str) -> None:
        """Ask a person to act. The message says why, and what to do."""
        self._report(fragment, offset, "manual", message)

    def told_so_far(self) -> Callable[[Fragment, int], bool]:
        """A test for whether a place has been edited by now, or its line been asked about."""
        asked = {(f.path, f.line) for f in self.findings if f.kind == "manual"}
        edited = {(f.path, f.line, f.column) for f in self.findings if f.kind == "edit"}

        def is_told(fragment: Fragment, offset: int) -> bool:
            path, (line, column) = fragment.file.path, fragment.position(offset)
            return (path, line) in asked or (path, line, column) in edited

        return is_told

    def _report(self, fragment: Fragment, offset: int, kind: str, message: str) -> None:
        if not fragment.skipped(offset):
            line, column = fragment.position(offset)
            finding = Finding(fragment.file.path, line, column, self.name, kind, message)
            self.findings[finding] = None


def names_in(text: str) -> set[str]:
    return {word for word in re.findall(r"[^\W\d]\w*", text) if not iskeyword(word)}


def _first_new_word(text: str, edits: Sequence[Edit]) -> str:
    old = names_in(" ".join(text[start:end] for start, end, _ in edits))
    words = re.findall(r"\w+", " ".join(edit.text for edit in edits))
    return next((word for word in words if word not in old and not iskeyword(word)), "")


def trimmed(edit: Edit, text: str) -> Edit:
    """`edit` without the text that it would write back unchanged, whose bytes then stay."""
    start, end, new = edit
    old = text[start:end]
    head = _shared_length(old, new)
    tail = _shared_length(old[head:][::-1], new[head:][::-1])
    return Edit(start + head, end - tail, new[head : len(new) - tail])


def _shared_length(first: str, second: str) -> int:
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
