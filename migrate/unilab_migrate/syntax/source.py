"""One file of the project: its bytes, its text, and its bytes again after edits."""

from __future__ import annotations

import codecs
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, AnyStr

from unilab_migrate.syntax.kinds import DOCS
from unilab_migrate.syntax.search import search_for

if TYPE_CHECKING:
    from unilab_migrate.syntax.excerpt import Edit
    from unilab_migrate.syntax.fragment import Fragment

MAX_BYTES = 20_000_000
#: A parser takes up to a kilobyte for each word or sign, so those bound memory where bytes do not.
MAX_TOKENS = 2_000_000
_TOKENS_PER_CHILD = 20
_TOKEN = r"\w+|\S|\n\s*"
#: Of these kinds only parts are parsed, or nothing.
_NOT_PARSED_WHOLE = ("python", "notebook", "lock")
_HAS_SCRIPT_METADATA = search_for(["# /// script"])
OUT_OF_MEMORY = "there is not enough memory for it"

#: Replace the bytes from one offset up to another.
Splice = tuple[int, int, bytes]


class Unreadable(Exception):
    """A file cannot be taken as text. The message says why."""


class SourceFile:
    def __init__(self, root: Path, name: str, kind: str, editable: bool) -> None:
        self._root = root
        #: The `/`-separated path from the project's root.
        self.name = name
        self.kind, self.editable = kind, editable
        self.is_program = kind in ("python", "notebook")
        #: Docs and lock files only tell of the project, and nothing in them runs.
        self.may_run = kind not in DOCS and kind != "lock"
        #: Why the file, or a part that a rule asked for, could not be read.
        self.fault: str | None = None
        self._tokens_left = MAX_TOKENS

    @cached_property
    def rooted_name(self) -> str:
        """The path from the root's parent: the root may be a package itself."""
        return f"{self._root.name}/{self.name}"

    @property
    def full_name(self) -> str:
        """The absolute, `/`-separated path. It costs far less than `path`."""
        return f"{self._root.as_posix()}/{self.name}"

    @cached_property
    def path(self) -> Path:
        return self._root / self.name

    @cached_property
    def data(self) -> bytes:
        try:
            with open(f"{self._root}/{self.name}", "rb", buffering=0) as stream:
                if (size := stream.seek(0, io.SEEK_END)) <= MAX_BYTES:
                    stream.seek(0)
                    data = stream.read(size)  # `readall` takes three more system calls.
                    if data.startswith(b"version https://git-lfs"):
                        self.fault = "it is only a Git LFS pointer; run `git lfs pull`"
                    return data if len(data) == size else data + stream.readall()
            self.fault = f"it is larger than the limit of {MAX_BYTES // 10**6} MB"
        except OSError as error:
            self.fault = error.strerror
        return b""

    def release(self) -> None:
        """Free the bytes of a file that has not been parsed. They are read again on demand."""
        if "_decoded" not in vars(self):
            vars(self).pop("data", None)

    def release_trees(self) -> int:
        """Let go of what was parsed, which no rule may hold any more. Returns its size in bytes."""
        self._tokens_left = MAX_TOKENS
        return len(self.data) if vars(self).pop("root", None) else 0

    def may_match(self, pattern: bytes) -> bool:
        """Search a file of any size. One that cannot be opened may hold anything."""
        if self.data or not self.fault:
            return bool(re.search(pattern, self.searchable()))
        import mmap

        try:
            with self.path.open("rb") as stream:
                mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
            with mapped:
                return bool(re.search(pattern, mapped))
        except (OSError, ValueError):
            return True

    def may_list_requirements(self) -> bool:
        """Of Python files, only `setup.py` and scripts with inline metadata do."""
        if self.kind != "python" or self.name.endswith("setup.py"):
            return True
        return _HAS_SCRIPT_METADATA(self.searchable())

    def may_import(self) -> bool:
        """Whether it is a program, or may have one inside. Examples in docs do not run."""
        return self.is_program or (self.kind not in DOCS and b"import " in self.data)

    def searchable(self) -> bytes:
        """The bytes, in a form where an ASCII word can be found even in UTF-16."""
        return self.data.replace(b"\0", b"") if self._has_nul else self.data

    @cached_property
    def _has_nul(self) -> bool:
        return 0 in self.data

    @cached_property
    def root(self) -> Fragment:
        """The whole file as a fragment. Raises `Unreadable`."""
        from unilab_migrate.syntax.excerpt import WholeFile
        from unilab_migrate.syntax.fragment import open_fragment

        whole = WholeFile(self._decoded[0])
        if self.kind not in _NOT_PARSED_WHOLE and not self.affords(whole.text):
            raise Unreadable(self.fault)
        return open_fragment(self.kind, self, None, [whole])

    def affords(self, code: str) -> bool:
        """Count `code`, which is about to be parsed, towards the limit for one file."""
        if len(self.data) < MAX_TOKENS // _TOKENS_PER_CHILD:
            return True
        tokens = islice(re.finditer(_TOKEN, code), max(self._tokens_left, 0) + 1)
        return self._spend(sum(1 for _ in tokens))

    def affords_child(self) -> bool:
        """Count one more block or command inside another language towards that limit."""
        return self._spend(_TOKENS_PER_CHILD)

    def _spend(self, tokens: int) -> bool:
        self._tokens_left -= tokens
        if self._tokens_left < 0:
            self.fault = f"it takes more than the limit of {MAX_TOKENS:,} words and signs to parse"
        return self._tokens_left >= 0

    def fragments(self) -> Iterator[Fragment]:
        """Every fragment, nested ones too; none if the file is not text."""
        try:
            return self.root.family()
        except Unreadable:
            return iter(())

    def splices(self, edits: Sequence[Edit]) -> list[Splice]:
        """Sorted edits of the text, as changes to the bytes."""
        text, encoding = self._decoded
        encode = codecs.getincrementalencoder(encoding)("surrogateescape").encode
        splices, position, byte = [], 0, 0
        for start, end, new in edits:
            first = byte + len(encode(text[position:start]))
            position, byte = end, first + len(encode(text[start:end]))
            splices.append((first, byte, encode(new)))
        return splices

    def with_data(self, data: bytes) -> SourceFile:
        other = SourceFile(self._root, self.name, self.kind, self.editable)
        other.data = data
        return other

    @cached_property
    def _decoded(self) -> tuple[str, str]:
        try:
            if self.kind == "python":
                import tokenize

                encoding = tokenize.detect_encoding(io.BytesIO(self.data).readline)[0]
                errors = "strict"
            else:
                import json

                # Only the edited bytes change, so a stray byte in a comment can pass through.
                encoding, errors = json.detect_encoding(self.data), "surrogateescape"
            text = self.data.decode(encoding, errors)
            faithful = text.encode(encoding, errors) == self.data
        except (SyntaxError, UnicodeError, LookupError) as error:
            raise Unreadable(f"its encoding is wrong or undeclared ({error})") from None
        if "\0" in text:
            raise Unreadable("it holds binary data")
        if not faithful:
            raise Unreadable(f"it would not survive being saved as {encoding}; save it as UTF-8")
        return text, encoding


def text_of(path: Path) -> str:
    """Empty if the file is missing, unreadable or too large."""
    data = SourceFile(path.parent, path.name, "", False).data if os.path.isfile(path) else b""
    return data.decode("utf-8-sig", "surrogateescape")


def spliced(data: AnyStr, splices: Iterable[tuple[int, int, AnyStr]]) -> AnyStr:
    pieces: list[AnyStr] = []
    position = 0
    for start, end, new in splices:
        pieces += [data[position:start], new]
        position = end
    pieces.append(data[position:])
    return data[:0].join(pieces)
