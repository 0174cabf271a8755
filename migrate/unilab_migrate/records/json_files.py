"""Read JSON and JSON Lines, and write them back with every key and digit as it was."""

import io
import json
import os
import re
from collections.abc import Callable
from json.encoder import encode_basestring
from typing import Any, BinaryIO

from unilab_migrate.records.opening import FilePath, opened
from unilab_migrate.records.results import RecordError
from unilab_migrate.records.tree import TOO_DEEP, Number, RepeatedKey

MAX_JSON_BYTES = 100 * 1024 * 1024

_SPACE = re.compile(r"[ \t\r\n]*")


def read_json(path: FilePath) -> Any:
    """The value in a JSON file, or the list of values in a JSON Lines file."""
    with opened(path) as file:
        values = [value for value, _, _ in _parse(_read_text(file), json.JSONDecoder())]
    return values[0] if len(values) == 1 else values


class JsonFile:
    """A file read so that it can be written again: numbers as spelled, repeated keys kept."""

    def __init__(self, path: FilePath) -> None:
        exact = json.JSONDecoder(
            object_pairs_hook=_keep_repeats,
            parse_float=Number,
            parse_constant=Number,
            parse_int=_exact_int,
        )
        with opened(path) as file:
            self._text = _read_text(file)
            self._values = _parse(self._text, exact)
        self._is_lines = len(self._values) > 1
        self.record = [value for value, _, _ in self._values]
        if not self._is_lines:
            self.record = self.record[0]

    def render(self, record: Any) -> bytes:
        """This file, in UTF-8, with a mapped `record` in place of its own."""
        output, done = [], 0
        results = record if self._is_lines else [record]
        for result, (value, start, end) in zip(results, self._values, strict=True):
            if result is not value:
                line_start = re.compile(r"(\n)([ \t]*)(?=\S)").search(self._text, start, end)
                written = io.StringIO()
                _write(result, written.write, *(line_start.groups() if line_start else ("", "")))
                output += [self._text[done:start], written.getvalue()]
                done = end
        output += [self._text[done:].rstrip(), "\n"]
        # A lone surrogate has no UTF-8, and Python's escape for it is also JSON's.
        return "".join(output).encode("utf-8", "backslashreplace")


def _read_text(file: BinaryIO) -> str:
    if os.fstat(file.fileno()).st_size > MAX_JSON_BYTES:
        raise RecordError(f"larger than the limit of {MAX_JSON_BYTES >> 20} MB for JSON")
    data = file.read()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise RecordError(
            f"not JSON: byte {error.start} is not valid {error.encoding.upper()}"
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")  # a JSON string holds no bare CR


def _parse(text: str, decoder: json.JSONDecoder) -> list[tuple[Any, int, int]]:
    """Each top-level value, with where it starts and ends."""
    values: list[tuple[Any, int, int]] = []
    start = _after_space(text, 0)
    try:
        while start < len(text) or not values:
            if values and "\n" not in text[values[-1][2] : start]:
                raise json.JSONDecodeError("Extra data", text, start)
            value, end = decoder.raw_decode(text, start)
            values.append((value, start, end))
            start = _after_space(text, end)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise RecordError(
            f"not valid JSON at line {error.lineno}, column {error.colno}: {cause}{_hint(error)}"
        ) from None
    except (RecursionError, ValueError) as error:
        line = text.count("\n", 0, start) + 1
        cause = TOO_DEEP if isinstance(error, RecursionError) else f"unreadable ({error})"
        raise RecordError(f"the value that starts at line {line} is {cause}") from None
    return values


def _hint(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :].rstrip()
    if rest.startswith(("//", "/*", "#")):
        return "; JSON has no comments"
    if before.endswith(",") and rest.startswith(("}", "]")):
        return "; JSON allows no comma after the last item"
    is_cut = "\n" not in rest and not rest.endswith(("}", "]"))
    return "; the file may be cut short" if is_cut else ""


def _after_space(text: str, offset: int) -> int:
    space = _SPACE.match(text, offset)
    return space.end() if space else offset


def _exact_int(digits: str) -> int | Number:
    return int(digits) if len(digits) < 20 and digits != "-0" else Number(digits)


def _keep_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) == len(pairs):
        return mapping
    last = {key: index for index, (key, _) in enumerate(pairs)}
    return {
        key if last[key] == index else RepeatedKey(key): value
        for index, (key, value) in enumerate(pairs)
    }


def _write(value: Any, emit: Callable[[str], object], newline: str, indent: str) -> None:
    """Like `json.dump`, which cannot keep a number's spelling. No `newline` means one line."""
    if type(value) is str:
        emit(encode_basestring(value))
    elif type(value) in (Number, int):
        emit(str(value))
    elif not value or not isinstance(value, (dict, list)):
        emit(json.dumps(value))
    else:
        opening, closing = "{}" if isinstance(value, dict) else "[]"
        inner = newline + indent
        before, between = opening + inner, "," + (inner or " ")
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            emit(f"{before}{encode_basestring(key)}: " if isinstance(key, str) else before)
            _write(item, emit, inner, indent)
            before = between
        emit(newline + closing)
