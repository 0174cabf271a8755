"""Reads a rule file: a migration written as data. Every fault is reported with its line."""

from __future__ import annotations

import json
import keyword
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unilab_migrate.dotted import is_within, root
from unilab_migrate.syntax.toml import BadToml, parse_toml

MAX_BYTES = 20_000_000
#: `derive`'s advice for a member that may not be lost. One answer settles all of its uses.
MAY_BE_SERVED = "its __getattr__ may still serve it, and then this rule can go"
Step = dict[str, Any]


class BadRuleFile(Exception):
    """The message starts with the file's name and line."""


def _is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


def _is_requirement(text: str) -> bool:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        Requirement(text)
    except InvalidRequirement:
        return False
    return text.isprintable()


_Kind = tuple[str, Callable[[str], object]]
_NAME: _Kind = "one Python name", _is_name
_PATH: _Kind = "a dotted path such as shapes.flat.Box", lambda t: all(map(_is_name, t.split(".")))
_FULL: _Kind = _PATH[0], lambda text: "." in text and _PATH[1](text)
_KEY: _Kind = "a key such as trainer.lr", re.compile(r"[A-Za-z_]\w*(\.\w+)*").fullmatch
_NEW_KEY: _Kind = _KEY[0], lambda text: _KEY[1](re.sub(r"\{\w+(\.\w+)*\}(?=\.)", "x", text))
_TEXT: _Kind = "some text", str.strip
_FLAG: _Kind = "true or false", bool
#: The keys of each operation.
OPERATIONS: dict[str, dict[str, _Kind]] = {
    "move": {"old": _PATH, "new": _PATH, "keep_name": _FLAG},
    "rename_member": {"class": _FULL, "old": _NAME, "new": _NAME},
    "rename_keyword": {"function": _FULL, "old": _NAME, "new": _NAME},
    "drop_keyword": {"function": _FULL, "name": _NAME},
    "alias": {"name": _FULL, "of": _FULL},
    "move_setting": {"old": _KEY, "new": _NEW_KEY},
    "drop_setting": {"name": _KEY},
    "removed": {"name": _PATH, "keyword": _NAME, "advice": _TEXT, "unique": _FLAG},
    "requirement": {
        "old": ("a distribution's name", re.compile(r"[A-Za-z0-9][\w.-]*").fullmatch),
        "new": ("a requirement such as shapes>=2", _is_requirement),
    },
}
#: Each of these settles the fate of the same names as another operation.
_RIVALS = {"removed": "move", "drop_keyword": "rename_keyword", "drop_setting": "move_setting"}
_OPTIONAL = ("keyword", "advice", "keep_name", "unique")


@dataclass(eq=False)
class RuleFile:
    name: str
    summary: str = ""
    steps: dict[str, list[Step]] = field(default_factory=lambda: {op: [] for op in OPERATIONS})
    path: Path | None = None

    @property
    def _keyword_steps(self) -> list[Step]:
        return [*self.steps["rename_keyword"], *self.steps["drop_keyword"]]

    @property
    def packages(self) -> list[str]:
        """The top-level packages whose names change."""
        paths = [step["old"] for step in self.steps["move"]]
        paths += [step["name"] for step in (*self.steps["removed"], *self.steps["alias"])]
        paths += [step["class"] for step in self.steps["rename_member"]]
        paths += [step["function"] for step in self._keyword_steps]
        return sorted(set(map(root, paths)))

    @property
    def renamed(self) -> set[str]:
        """The old members and keywords, which a file may use without naming the library."""
        steps = (*self.steps["rename_member"], *self._keyword_steps)
        return {step.get("old") or step["name"] for step in steps}

    @property
    def settings(self) -> dict[str, str | None]:
        """The new key for each old one, or None for one that is dropped."""
        steps = (*self.steps["move_setting"], *self.steps["drop_setting"])
        return {step.get("old") or step["name"]: step.get("new") for step in steps}

    @property
    def triggers(self) -> tuple[str, ...]:
        """A file that holds none of these lower-case words, and nothing `renamed`, is not read."""
        words = [*self.packages, *(old.split(".")[-1] for old in self.settings)]
        words += [re.split(r"[-_.]", step["old"])[0] for step in self.steps["requirement"]]
        if self.renamed:
            words += [root(step["new"]) for step in self.steps["move"]]
        return tuple(dict.fromkeys(word.lower() for word in words))

    def __str__(self) -> str:
        """The file as TOML."""
        head = {"name": self.name} | ({"summary": self.summary} if self.summary else {})
        tables = [(f"[[{op}]]\n", step) for op, steps in self.steps.items() for step in steps]
        return "\n".join(
            header + "".join(f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in t.items())
            for header, t in [("", head), *tables]
        )


def read_rule_file(path: Path) -> RuleFile:
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise BadRuleFile(f"{path}: there is no such file of at most {MAX_BYTES // 10**6} MB")
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data)).replace("\r\n", "\n")
        document = parse_toml(text)
    except OSError as error:
        raise BadRuleFile(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise BadRuleFile(f"{path}: it is not UTF-8; save it as that") from None
    except BadToml as error:
        raise BadRuleFile(f"{path}:{error.line}: this is not valid TOML: {error}") from None
    for place, fault in _faults(document):
        raise BadRuleFile(f"{path}:{_line_of(text, *place)}: {fault}")
    steps = {operation: document.get(operation, []) for operation in OPERATIONS}
    return RuleFile(document["name"], document.get("summary", ""), steps, path)


#: A top-level key, the number of one of its tables, and a key in that.
_Place = tuple[str, int, str]


def _faults(document: dict[str, Any]) -> Iterator[tuple[_Place, str]]:
    name = document.get("name")
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w.-]*", name)):
        yield ("name", 0, ""), 'the file must start with a name, as in name = "shapes-2"'
    for key, value in document.items():
        if key in ("name", "summary"):
            if not isinstance(value, str):
                yield (key, 0, ""), f"{key} must be a string"
        elif key not in OPERATIONS:
            yield (key, 0, ""), f"{key!r} is not an operation; they are {', '.join(OPERATIONS)}"
        elif not isinstance(value, list) or not all(isinstance(step, dict) for step in value):
            yield (key, 0, ""), f"write each {key} as a table of its own, under [[{key}]]"
        else:
            for number, step in enumerate(value):
                yield from (((key, number, at), why) for at, why in _step_faults(key, step))
    yield from _conflicts(document)


def _step_faults(operation: str, step: dict[str, Any]) -> Iterator[tuple[str, str]]:
    kinds = OPERATIONS[operation]
    for key, value in step.items():
        if key not in kinds:
            yield key, f"[[{operation}]] has no key {key!r}; its keys are {', '.join(kinds)}"
        elif kinds[key] is _FLAG:
            if not isinstance(value, bool):
                yield key, f"{key} must be {_FLAG[0]}"
        elif not (isinstance(value, str) and kinds[key][1](value)):
            yield key, f"{key} must be {kinds[key][0]}, in quotes"
    for key in kinds:
        if key not in step and key not in _OPTIONAL:
            yield "", f"this [[{operation}]] needs a key {key!r}"
    if operation == "move_setting" and is_within(step["new"], step["old"]):
        yield "new", "a setting cannot move into itself, as a second run would move it again"


def _conflicts(document: dict[str, Any]) -> Iterator[tuple[_Place, str]]:
    """Two fates for one name, and chains, which a second run would follow further."""
    fates: dict[tuple[str, ...], Step] = {}
    keyed = [
        (operation, number, step, (kind, step.get("class") or step.get("function") or ""))
        for operation in OPERATIONS
        for kind in [_RIVALS.get(operation, operation)]
        for number, step in enumerate(document.get(operation, []))
    ]
    for operation, number, step, scope in keyed:
        old = step.get("old") or step["name"]
        if fates.setdefault((*scope, old, step.get("keyword", "")), step) != step:
            yield (operation, number, ""), f"there is another rule for {old} already"
    for operation, number, step, scope in keyed:
        if operation != "requirement" and (*scope, step.get("new", ""), "") in fates:
            why = "is itself an old name, so a second run would change it again: use two files"
            yield (operation, number, "new"), f"{step['new']} {why}"


def _line_of(text: str, top: str, number: int, key: str) -> int:
    from unilab_migrate.syntax.toml_spans import toml_entries

    entries = [entry for entry in toml_entries(text) if entry.path[:1] == (top,)]
    tables = [e for e in entries if len(e.path) == 1 and e.kind in ("section", "table")]
    places = tables[number : number + 1] or entries[:1]
    places = [item for place in places for item in place.items if item.path[-1] == key] or places
    return text.count("\n", 0, places[0].start) + 1 if places else 1
