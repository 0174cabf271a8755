"""Finds out whether an old module's path is only the start of one, as in `${package}.learner`."""

import re
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

from unilab_migrate.dotted import is_file_name
from unilab_migrate.operations.migration import Migration
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.source import SourceFile

# A variable's end in each language. One pattern for all of them is several times slower.
_VARIABLE_ENDS = (rb"\}", rb"\$\(?\w+\)?", rb"%(?:\(\w+\))?s", rb"\+ *f?(?=[\"'])")
_REST = rb"""["']?[.:](?P<rest>[A-Za-z_][\w.]*|[${%]|["'] *\+)"""
_VARIABLE = re.compile(rb"[^\s{($]+[\s})+f\"']*\Z")
_KEY = re.compile(r"""(?:(\w+)["']?(?: in | *[:?]?[=:]-?)|--(\w+) )[\s"'(\[-]*\Z""")


class _Joint(NamedTuple):
    """A place where more of a path is put after a variable."""

    file: SourceFile
    #: The words that name the variable.
    words: frozenset[str]
    #: What is put after it. Empty if that is computed too.
    rest: str

    def reads(self, key: str, file: SourceFile) -> bool:
        is_local = self.file.kind == "python" and self.words == {key} and key.islower()
        return key in self.words and (file is self.file or not is_local)


class Prefixes:
    def __init__(self, migration: Migration) -> None:
        self._migration, self._names = migration, migration.names
        self._joints_in = cache(_joints_in)
        self._breaks = cache(self._find_breaks)

    def extended_in(self, fragment: Fragment, start: int, module: str) -> SourceFile | None:
        """A file that may add to the module's path at `start`, so that moving it would not do."""
        if fragment.language == "inline" or self._names.moved_whole(module):
            return None
        given = _KEY.search(fragment.text[max(0, start - 80) : start])
        key = given[1] or given[2] if given else ""
        is_label = "." not in module  # People name other things so too, so more must show.
        if fragment.in_docs:
            named = self._joints_in(fragment.file)
        else:
            named = self._by_word.get(key, []) if key else []
        for joint in named:
            if joint.reads(key, fragment.file) and (not is_label or self._is_inside(module, joint)):
                return joint.file
        return None if is_label or fragment.in_docs else self._breaks(module)

    def _find_breaks(self, module: str) -> SourceFile | None:
        """Through a list or a second variable, only what is added tells whose it is."""
        resolve = self._names.resolve
        for joint in (joint for joint in self._joints if self._is_inside(module, joint)):
            if resolve(f"{module}.{joint.rest}") != f"{resolve(module)}.{joint.rest}":
                return joint.file
        return None

    def _is_inside(self, module: str, joint: _Joint) -> bool:
        found = self._names.find(f"{module}.{joint.rest}") if joint.rest else None
        return found is not None and self._names.is_known(found)

    @cached_property
    def _joints(self) -> list[_Joint]:
        project, is_foreign = self._migration.project, self._migration.is_foreign
        files = (f for f in project.everything if f.may_run)
        holders = project.scan(files, lambda f: not is_foreign(f) and any(self._joints_in(f)))
        return [joint for file in holders for joint in self._joints_in(file)]

    @cached_property
    def _by_word(self) -> dict[str, list[_Joint]]:
        found: dict[str, list[_Joint]] = {}
        for joint in self._joints:
            for word in joint.words:
                found.setdefault(word, []).append(joint)
        return found


def _joints_in(file: SourceFile) -> list[_Joint]:
    return list(dict.fromkeys(joint for end in _VARIABLE_ENDS for joint in _after(end, file)))


def _after(variable_end: bytes, file: SourceFile) -> Iterator[_Joint]:
    for hit in re.finditer(variable_end + _REST, file.data):
        variable = _VARIABLE.search(file.data[max(0, hit.start() - 60) : hit.start("rest") - 1])
        words = re.findall(r"\w+", variable[0].decode(errors="replace")) if variable else ()
        rest = hit["rest"].decode().rstrip(".")
        if not is_file_name(f".{rest}"):
            yield _Joint(file, frozenset(words), rest if re.match(r"\w", rest) else "")
