"""Finds and removes the entries of nested mappings: YAML blocks, YAML flow and Python dicts."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.fragment import Fragment, Span


class ByHand(Exception):
    """A site has no safe edit. The message says why."""


@dataclass(eq=False)
class Mapping:
    fragment: Fragment
    span: Span
    has_braces: bool
    holder: Entry | None
    entries: list[Entry] = field(default_factory=list)
    #: A `<<`, and the keys that it takes from elsewhere through that.
    merged: set[str] = field(default_factory=set)
    #: It takes unknown keys from elsewhere, as through `**`.
    is_open: bool = False
    #: Entries are about to be moved into it.
    receives: bool = False

    def get(self, name: str) -> Entry | None:
        return next((entry for entry in reversed(self.entries) if entry.name == name), None)

    @property
    def is_emptied(self) -> bool:
        is_kept = self.is_open or self.merged or self.receives
        return not is_kept and all(entry.is_leaving for entry in self.entries)


@dataclass(eq=False)
class Entry:
    name: str
    owner: Mapping
    start: int
    value: Span
    mapping: Mapping | None = None
    is_deleted: bool = False
    #: Code looks it up by name, so it may move but not go.
    is_looked_up: bool = False
    #: It goes too once it is empty, rather than stay as `{}`.
    is_structure: bool = False

    @property
    def is_leaving(self) -> bool:
        if self.is_deleted or not (self.mapping and self.mapping.entries):
            return self.is_deleted
        return self.is_structure and self.mapping.is_emptied

    @property
    def margin(self) -> str | None:
        """Its indentation, or None when something else stands before it on its line."""
        fragment = self.owner.fragment
        before = fragment.text[fragment.line_span(self.start)[0] : self.start]
        return None if before.strip() else before

    def lines(self, with_comments_above: bool = False) -> Span:
        """The whole lines of a block entry, without the last newline."""
        fragment, margin = self.owner.fragment, self.margin or ""
        start, end = fragment.line_span(self.start)[0], fragment.line_span(self.value[1])[1]
        while with_comments_above and start:
            above = fragment.line_span(start - 1)[0]
            if not fragment.text.startswith(f"{margin}#", above):
                break
            start = above
        is_header = start == 0 or "@package" in fragment.text[start : self.start]
        if is_header:  # Comments at the top speak for the file.
            start = fragment.line_span(self.start)[0]
        below = re.compile(rf"(?:\n{margin} +#.*)*").match(fragment.text, end)
        return start, below.end() if below else end


def remove_item(fragment: Fragment, span: Span, is_last: bool = False) -> list[Edit] | None:
    """Delete one item, and one comma, from between brackets. None if its shape is unusual."""
    text, (start, end) = fragment.text, span
    after = re.compile(r"[ \t]*(?P<comma>,[ \t]*)?(?P<rest>(?:#.*)?\n)?").match(text, end)
    assert after
    if not after["comma"] and not re.compile(r"(?:\s|#.*)*[\]})]").match(text, end):
        return None
    line_start = fragment.line_span(start)[0]
    before = text[max(line_start, start - 200) : start]
    if after["rest"] and not before.strip():
        return [Edit(line_start, after.end(), "")]
    separator = re.search(r",[ \t]*\Z", before)
    if separator and (is_last or not after["comma"]):
        return [Edit(start - len(separator[0]), end, "")]
    if separator and after["rest"]:
        return [Edit(start - len(separator[0]) + 1, after.start("comma") + 1, "")]
    return [Edit(start, after.end("comma") if after["comma"] else end, "")]


def remove_lines(fragment: Fragment, span: Span) -> Edit:
    start, end = span
    text = fragment.text
    if end == len(text):
        return Edit(max(start - 1, 0), end, "")
    # Between two blank lines, one of them goes too.
    is_paragraph = text.endswith("\n\n", 0, start) and text.startswith("\n\n", end)
    return Edit(start, end + 1 + is_paragraph, "")


def remove_entry(entry: Entry) -> list[Edit]:
    fragment = entry.owner.fragment
    if entry.owner.has_braces:
        later = entry.owner.entries[entry.owner.entries.index(entry) :]
        is_last = not entry.owner.is_open and all(other.is_leaving for other in later)
        edits = remove_item(fragment, (entry.start, entry.value[1]), is_last)
    elif entry.margin is not None:
        edits = [remove_lines(fragment, entry.lines())]
    else:  # the first key of a list item, whose dash the next key takes over
        following = re.compile(r"\s*").match(fragment.text, entry.lines()[1])
        edits = [Edit(entry.start, following.end(), "")] if following else None
    if edits is None:
        raise ByHand("it is written in a way that cannot be cut out safely")
    return edits


def emptied(mapping: Mapping) -> list[Edit]:
    """Write `{}`, since a block with no entries would be null and erase what it is merged over."""
    if mapping.has_braces:
        return [Edit(*mapping.span, "{}")]
    return [Edit(mapping.entries[0].start, mapping.entries[-1].lines()[1], "{}")]


def indent_step(entry: Entry) -> str:
    holder = entry.owner.holder
    inner = entry.mapping.entries[0].margin if entry.mapping and entry.mapping.entries else None
    for outer, deeper in ((entry.margin, inner), (holder and holder.margin, entry.margin)):
        if isinstance(outer, str) and deeper and len(deeper) > len(outer):
            return deeper[len(outer) :]
    return "  "
