"""Moves, renames and deletes the entries of one nested mapping, in YAML or in a Python dict."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.fragment import Span
from unilab_migrate.syntax.mappings import (
    ByHand,
    Entry,
    Mapping,
    emptied,
    indent_step,
    remove_entry,
    remove_lines,
)
from unilab_migrate.syntax.source import spliced

_COMMENT = re.compile(r""""[^"\n]*"|'[^'\n]*'|(#.*)""")
_RELATIVE = re.compile(r"\$\{(?:[\w.]+:)?(\.+)")
#: New keys, nested, down to the copies that go there.
_Arrivals = dict[str, Any]


@dataclass
class Copy:
    """An entry's text for another place. `patches` are edits that apply on the way."""

    entry: Entry
    patches: list[Edit] = field(default_factory=list)

    def text(self, span: Span) -> str:
        start, end = span
        inside = sorted(edit for edit in self.patches if start <= edit.start <= end)
        shifted = ((edit.start - start, edit.end - start, edit.text) for edit in inside)
        return spliced(self.entry.owner.fragment.text[start:end], shifted).rstrip("\n")

    def block(self, margin: str) -> str:
        """Its lines, comments included, at another indentation."""
        if self.entry.owner.has_braces:
            return margin + self.inline()
        lines = self.text(self.entry.lines(with_comments_above=True)).split("\n")
        old = self.entry.margin or ""
        return "\n".join(margin + line.removeprefix(old) if line.strip() else "" for line in lines)

    def inline(self) -> str:
        """As it is written between braces."""
        entry = self.entry
        if entry.owner.has_braces:
            return self.text((entry.start, entry.value[1]))
        if re.search(r"(?<!\S)#", self.text(entry.lines())):
            raise ByHand("its comments do not fit the one-line block that it goes into")
        return f"{self.text((entry.start, entry.value[0])).partition(':')[0]}: {self.value()}"

    def value(self) -> str:
        """Its value, as that is written between braces."""
        entry = self.entry
        if entry.mapping and not entry.owner.has_braces:
            leaves = (Copy(leaf, self.patches) for leaf in entry.mapping.entries)
            return f"{{{', '.join(leaf.inline() for leaf in leaves if not leaf.is_cut)}}}"
        value = self.text(entry.value) or "null"
        if entry.owner.has_braces or value[0] in "\"'[" or not re.search(r"^- |[][{},\n]", value):
            return value
        if re.search(r"^- |['\n]", value):
            raise ByHand("its value does not fit the one-line block that it goes into")
        return f"'{value}'"

    @property
    def is_cut(self) -> bool:
        """Whether a patch deletes the entry."""
        return any(
            edit.start <= self.entry.start < edit.end - len(self.entry.name)
            for edit in self.patches
        )


@dataclass
class Relocation:
    """An entry whose key ends in the parts `old`, which become `new`."""

    copy: Copy
    old: Sequence[str]
    new: Sequence[str]
    #: The fields to carry over if the new key is there already. With none, that is refused.
    fields: Sequence[str] = ()
    #: Where its value has nodes that share a YAML anchor.
    anchors: Sequence[int] = ()


def rearranged(moves: list[Relocation], deleted: list[Entry]) -> list[Edit]:
    """The edits for all of these together, as they may share a new block or empty an old one."""
    leaving, plan = [*deleted, *(move.copy.entry for move in moves)], _Plan()
    try:
        for entry in leaving:
            entry.is_deleted = True
        for move in moves:
            plan.add(move)
        return [*plan.arrivals(), *plan.departures(leaving)]
    finally:
        for entry in leaving:
            entry.is_deleted = False
        for home in plan.homes:
            home.receives = False


class _Plan:
    def __init__(self) -> None:
        #: What arrives in each mapping, and the entry there that the first of it comes out of.
        self.homes: dict[Mapping, tuple[_Arrivals, Entry | None]] = {}
        self._edits: list[Edit] = []
        self._destinations: dict[Entry, Mapping] = {}
        #: The entries whose text the arrivals take the place of.
        self._overwritten: set[Entry] = set()

    def add(self, move: Relocation) -> None:
        entry = move.copy.entry
        source = _ancestor(entry, len(move.old))
        home, (*blocks, name) = source.owner, move.new
        while blocks and (block := home.get(blocks[0])):
            home, blocks = _mapping_under(block), blocks[1:]
        present = None if blocks else home.get(name)
        if not present and (home.is_open or [*blocks, name][0] in home.merged):
            raise ByHand("its new block is put together elsewhere, so merging could lose keys")
        stays_in_order = home is entry.owner
        if any(at >= min(entry.start, home.span[0]) for at in move.anchors) and not stays_in_order:
            raise ByHand("a YAML anchor could end up below its alias")
        if not entry.owner.has_braces and entry.margin is None:
            raise ByHand("it is the first key of a list item")
        patches = [*move.copy.patches, *_deeper_interpolations(move, source is entry)]
        if present:
            home = self._merge(Copy(entry, patches), present, move.fields)
        else:
            start = entry.owner.fragment.text.index(entry.name, entry.start)
            patches.append(Edit(start, start + len(entry.name), name))
            self._arrive(home, [*blocks, name], Copy(entry, patches), source)
        self._destinations[entry] = home

    def _arrive(self, home: Mapping, path: list[str], copy: Copy, source: Entry) -> None:
        home.receives = True
        block = self.homes.setdefault(home, ({}, source if source.owner is home else None))[0]
        for name in path[:-1]:
            block = block.setdefault(name, {}) if isinstance(block, dict) else block
        if not isinstance(block, dict) or block.setdefault(path[-1], copy) is not copy:
            raise ByHand("another setting moves to the same key")

    def _merge(self, copy: Copy, block: Entry, fields: Sequence[str]) -> Mapping:
        """Carry single fields into the block that the new key has already."""
        old, new = copy.entry.mapping, block.mapping
        if not (fields and old and new) or new.is_open or new.merged:
            raise ByHand("the new key is set here too")
        if new.has_braces:
            copy.inline()  # It refuses if comments would be lost.
        for leaf in filter(None, map(old.get, fields)):
            present = new.get(leaf.name)
            if present and not present.mapping and present.value[0] < present.value[1]:
                self._edits += _overwrite(present, Copy(leaf, copy.patches), copy.entry)
            else:
                self._edits += remove_entry(present) if present else []
                self._arrive(new, [leaf.name], Copy(leaf, copy.patches), leaf)
        return new

    def arrivals(self) -> Iterator[Edit]:
        for home, (block, beside) in self.homes.items():
            if beside and beside.is_leaving:
                self._overwritten.add(beside)
            write = _into_braces if home.has_braces else _into_block
            self._edits.append(write(home, block, beside))
        yield from self._edits

    def departures(self, leaving: list[Entry]) -> Iterator[Edit]:
        arrived = "".join(edit.text for edit in self._edits)
        for entry in leaving:
            outermost, home = entry, self._destinations.get(entry)
            while outermost.owner.holder and outermost.owner.holder.is_leaving:
                outermost = outermost.owner.holder
            if outermost in self._overwritten:
                continue
            if outermost.owner.is_emptied:
                edits = emptied(outermost.owner)
            elif home and outermost is entry and not (home.has_braces or entry.owner.has_braces):
                edits = [remove_lines(home.fragment, entry.lines(with_comments_above=True))]
            else:
                edits = remove_entry(outermost)
            yield from edits
            if home and entry.owner.has_braces:
                yield from _rescued_comments(home, edits, arrived)


def _ancestor(entry: Entry, parts: int) -> Entry:
    """The entry that spells the first of the last `parts` parts of this one's key."""
    while (parts := parts - entry.name.count(".") - 1) > 0 and entry.owner.holder:
        entry = entry.owner.holder
    if parts:
        raise ByHand("it would leave this file, a list or a dotted key")
    return entry


def _mapping_under(entry: Entry) -> Mapping:
    """An entry with no value at all gains an empty mapping."""
    if entry.value[0] == entry.value[1] and not (entry.mapping or entry.owner.has_braces):
        entry.mapping = Mapping(entry.owner.fragment, entry.value, False, entry)
    if entry.mapping is None or entry.mapping.is_open or entry.is_deleted:
        raise ByHand(f"the {entry.name} block is put together elsewhere")
    return entry.mapping


def _deeper_interpolations(move: Relocation, keeps_parent: bool) -> Iterator[Edit]:
    """Keep each `${..key}` that leaves the entry pointing at the same key."""
    entry = move.copy.entry
    text, leaves = entry.owner.fragment.text, entry.mapping.entries if entry.mapping else [entry]
    is_flat = not any(leaf.mapping or text.startswith(("-", "["), *leaf.value) for leaf in leaves)
    for match in _RELATIVE.finditer(text, *entry.value):
        if len(match[1]) > bool(entry.mapping):
            if not (keeps_parent and is_flat):
                raise ByHand("its value reads another by a relative path")
            yield Edit(match.start(1), match.start(1), "." * (len(move.new) - len(move.old)))


def _overwrite(present: Entry, copy: Copy, holder: Entry) -> list[Edit]:
    """Give a field of the new block the old one's value and comments."""
    fragment, leaf = present.owner.fragment, copy.entry
    if present.owner.has_braces:
        return [Edit(*present.value, copy.value())]
    end = leaf.value[1] if leaf.owner.has_braces else fragment.line_span(leaf.value[1])[1]
    head = fragment.text[holder.lines(with_comments_above=True)[0] : leaf.start]
    comments = re.findall(r"(?<!\S)#.*", head) if present.margin is not None else []
    above = "".join(f"{comment}\n{present.margin}" for comment in comments)
    value = copy.text((leaf.value[0], end)).rstrip()
    return [Edit(present.start, present.start, above), Edit(*present.value, value)]


def _into_block(home: Mapping, block: _Arrivals, beside: Entry | None) -> Edit:
    model = beside or next(iter(home.entries), home.holder)
    if model is None or model.margin is None:
        raise ByHand("it would become the first key of a list item")
    step = indent_step(model)
    lines = "\n".join(_lines(block, model.margin + step * (model is home.holder), step))
    if beside is None:
        end = home.fragment.line_span((home.holder or model).start)[1]
        return Edit(end, end, f"\n{lines}")
    if beside.is_leaving:
        return Edit(*beside.lines(with_comments_above=beside.is_deleted), lines)
    start = beside.lines(with_comments_above=True)[0]
    return Edit(start, start, f"{lines}\n")


def _lines(block: _Arrivals, margin: str, step: str) -> Iterator[str]:
    for name, inner in block.items():
        if isinstance(inner, Copy):
            yield inner.block(margin)
        else:
            yield f"{margin}{name}:"
            yield from _lines(inner, margin + step, step)


def _into_braces(home: Mapping, block: _Arrivals, beside: Entry | None) -> Edit:
    items = list(_items(block, '"' if home.fragment.language == "python" else ""))
    if beside and beside.is_leaving:
        return Edit(beside.start, beside.value[1], ", ".join(items))
    if not home.entries:
        return Edit(*home.span, f"{{{', '.join(items)}}}")
    first = home.entries[0]
    gaps = (
        " " if first.margin is None else f"{_remark(inner)}\n{first.margin}"
        for inner in block.values()
    )
    pairs = zip(items, gaps, strict=True)
    return Edit(first.start, first.start, "".join(f"{item},{gap}" for item, gap in pairs))


def _items(block: _Arrivals, quote: str) -> Iterator[str]:
    for name, inner in block.items():
        if isinstance(inner, Copy):
            yield inner.inline()
        else:
            items = ", ".join(_items(inner, quote))
            mark = items[0] if quote and items[0] in "\"'" else quote
            yield f"{mark}{name}{mark}: {{{items}}}"


def _remark(copy: object) -> str:
    """The comment after an entry that has its lines to itself, with the gap before it."""
    if not isinstance(copy, Copy) or copy.entry.margin is None:
        return ""
    text, end = copy.entry.owner.fragment.text, copy.entry.value[1]
    after = re.compile(r"[ \t]*,?([ \t]*#.*)").match(text, end)
    return after[1] if after else ""


def _rescued_comments(home: Mapping, removal: Iterable[Edit], arrived: str) -> Iterator[Edit]:
    """Comments that neither stay nor arrive with an entry go above its new block."""
    cut = "".join(home.fragment.text[edit.start : edit.end] for edit in removal)
    for comment in _COMMENT.findall(cut):
        if comment and comment not in arrived:
            if home.holder is None or home.holder.margin is None:
                raise ByHand("its comments do not fit the one-line block that it goes into")
            yield Edit(home.holder.start, home.holder.start, f"{comment}\n{home.holder.margin}")
