"""One file of the project: its bytes, its text, and its bytes again after edits."""

from __future__ import annotations

import codecs
import io
import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unilab_migrate.formats.excerpt import Edit
    from unilab_migrate.formats.fragment import Fragment

MAX_BYTES = 20_000_000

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
        #: Why `data` is empty, when the file could not be read.
        self.fault: str | None = None

    @cached_property
    def path(self) -> Path:
        return self._root / self.name

    @cached_property
    def data(self) -> bytes:
        try:
            with open(f"{self._root}/{self.name}", "rb", buffering=0) as stream:
                if stream.seek(0, io.SEEK_END) <= MAX_BYTES:
                    stream.seek(0)
                    return stream.readall()
            self.fault = f"it is larger than the limit of {MAX_BYTES // 10**6} MB"
        except OSError as error:
            self.fault = error.strerror
        return b""

    def release(self) -> None:
        """Free the bytes of a file that has not been parsed. They are read again on demand."""
        if "_decoded" not in vars(self):
            vars(self).pop("data", None)

    def searchable(self) -> bytes:
        """The bytes, in a form where an ASCII word can be found even in UTF-16."""
        return self.data.replace(b"\0", b"")

    @cached_property
    def root(self) -> Fragment:
        """The whole file as a fragment. Raises `Unreadable`."""
        from unilab_migrate.formats.excerpt import WholeFile
        from unilab_migrate.formats.fragment import open_fragment

        return open_fragment(self.kind, self, None, [WholeFile(self._decoded[0])])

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

                encoding, errors = (
                    tokenize.detect_encoding(io.BytesIO(self.data).readline)[0],
                    "strict",
                )
            else:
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


def spliced(data: bytes, splices: Sequence[Splice]) -> bytes:
    pieces, position = [], 0
    for start, end, new in splices:
        pieces += [data[position:start], new]
        position = end
    return b"".join([*pieces, data[position:]])
