"""Gives settings a new key in YAML, in interpolations and in Hydra overrides."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cache, cached_property
from typing import TYPE_CHECKING, cast

from unilab_migrate.analysis.config.keys import INTERPOLATION, Key, Mounts
from unilab_migrate.dotted import is_within, leaf
from unilab_migrate.operations.mappings import ByHand
from unilab_migrate.operations.migration import untraced
from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.fragment import Spans
from unilab_migrate.syntax.python import PythonFragment

if TYPE_CHECKING:
    from unilab_migrate.engine.rule import Rule
    from unilab_migrate.syntax.fragment import Fragment
    from unilab_migrate.syntax.yaml import YamlFragment

_BEFORE_OVERRIDE = re.compile(r"""(?:\A|[\s"'`(\[,])(\+\+?|~|)\Z""")
#: Between two steps of a key, as code spells it: `a.b`, `a["b"]` or `a.get("b")`.
_STEP = r"""(?:["'][\])])?(?:\.|\[["']|\.get\(["'])"""


class MoveSettings:
    def __init__(self, rule: Rule, moves: dict[str, str]) -> None:
        self._rule = rule
        self._strings = cache(_strings)
        self._moves = dict(sorted(moves.items(), key=lambda move: -len(move[0])))

    @cached_property
    def _mounts(self) -> Mounts:
        return Mounts(self._rule.project)

    def visit(self, fragment: Fragment) -> None:
        moves = {old: new for old, new in self._moves.items() if leaf(old) in fragment.text}
        if not moves:
            return
        is_yaml = fragment.language == "yaml"
        done = self._in_keys(cast("YamlFragment", fragment), moves) if is_yaml else set()
        done |= self._in_interpolations(fragment, moves)
        for old, new in moves.items():
            for start in self._spellings(fragment, old):
                if start not in done:
                    done.add(start)
                    self._in_text(fragment, start, old, new)

    def _in_keys(self, config: YamlFragment, moves: dict[str, str]) -> set[int]:
        """Move a config's own keys. Returns where those that were dealt with start."""
        from unilab_migrate.operations.yaml_moves import YamlMove, relocated

        mount, done = self._mounts.of(config), set()
        folders, planned = (*config.file.name.split("/")[:-1],), list[YamlMove]()
        for path, key in config.keys().items():
            own, start = _split(path), config.span(key)[0]
            for old, new in moves.items():
                is_named = _ends_with((*folders, *own), old) or _ends_with((*mount, *own), old)
                if (*mount, *own) == _split(old) and _split(new)[: len(mount)] == mount:
                    if not config.skipped(start):
                        planned.append(YamlMove(path, _split(new)[len(mount) :], start, old, new))
                elif (*mount, *own) == _split(old) or (
                    is_named and "." in old and not _ends_with((*mount, *own), new)
                ):
                    self._report(config, start, old, new)
                else:
                    continue
                done.add(start)
        try:
            edits = relocated(config, planned)
        except ByHand as reason:
            for move in planned:
                message = f"move {move.old} to {move.new} by hand, as {reason}."
                self._rule.manual(config, move.offset, message)
        else:
            message = ", ".join(f"{move.old} is now {move.new}" for move in planned)
            if planned:
                self._rule.edit(config, planned[0].offset, message, *edits)
        return done

    def _in_interpolations(self, fragment: Fragment, moves: dict[str, str]) -> set[int]:
        done = set()
        for hit in INTERPOLATION.finditer(fragment.text):
            start, key = hit.start("key"), hit["key"]
            if fragment.in_comment(start) or fragment.covered(start):
                continue
            for old, new in moves.items():
                # Outside YAML, `${name}` is the shell's.
                is_read = "." in old or fragment.language == "yaml"
                if hit["dots"] and leaf(old) in key.split("."):
                    self._report(fragment, start, old, new)
                elif is_read and not hit["dots"] and is_within(key, old):
                    self._rename(fragment, start, old, new)
                else:
                    continue
                done.add(start)
                break
        return done

    def _spellings(self, fragment: Fragment, old: str) -> Iterator[int]:
        """Where the text spells the key. One of a single word must be followed by its value."""
        steps = _STEP.join(map(re.escape, old.split(".")))
        pattern = rf"(?<!\w){steps}(?!\w)" if "." in old else rf"(?<![\w.]){steps}(?==[^=])"
        strings = self._strings(fragment, leaf(old)) if "." not in old else None
        for hit in re.finditer(pattern, fragment.text):
            is_live = not (fragment.in_comment(hit.start()) or fragment.covered(hit.start()))
            if is_live and (strings is None or hit.start() in strings):
                yield hit.start()

    def _in_text(self, fragment: Fragment, start: int, old: str, new: str) -> None:
        text, end = fragment.text, start + len(old)
        before = text[max(fragment.line_span(start)[0], start - 200) : start]
        prefix = _BEFORE_OVERRIDE.search(before)
        is_set = re.compile(r"(?:\.\w+)*=(?!=)").match(text, end) or (prefix and prefix[1] == "~")
        strings = self._strings(fragment, leaf(old))
        is_override = prefix and is_set and "." in old and (strings is None or start in strings)
        if is_override and text.startswith(old, start) and fragment.language not in ("toml", "ini"):
            self._rename(fragment, start, old, new)
        elif not f"{before}{old}".endswith(new):
            self._report(fragment, start, old, new)

    def _rename(self, fragment: Fragment, start: int, old: str, new: str) -> None:
        self._rule.edit(fragment, start, f"{old} is now {new}", Edit(start, start + len(old), new))

    def _report(self, fragment: Fragment, start: int, old: str, new: str) -> None:
        report = self._rule.note if fragment.language == "inline" else self._rule.manual
        report(fragment, start, f"{untraced(old)}: if it is that setting, it is now {new}.")


def _split(key: str | tuple[str | int, ...]) -> Key:
    return (*(key if isinstance(key, str) else ".".join(map(str, key))).split("."),)


def _ends_with(key: Key, dotted: str) -> bool:
    return key[-len(_split(dotted)) :] == _split(dotted)


def _strings(fragment: Fragment, word: str) -> Spans | None:
    """The strings near a word, if the fragment is Python."""
    if not isinstance(fragment, PythonFragment):
        return None
    nodes = fragment.near(word)
    return Spans(fragment.span(n) for n in nodes if isinstance(n, ast.Constant | ast.JoinedStr))
