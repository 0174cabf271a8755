"""Moves and deletes `router_replay` where it is an entry of a mapping."""

from __future__ import annotations

import re

from unilab_migrate.migrations.router_replay.settings import NAME, Move, Site
from unilab_migrate.operations.mappings import (
    ByHand,
    Entry,
    Mapping,
    emptied,
    indent_step,
    remove_entry,
    remove_lines,
)
from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.fragment import Span

#: Left empty, these go too. Anything above them may be an experiment's name, and stays as `{}`.
_STRUCTURE = ("actor", "ref", "actor_rollout_ref")
_COMMENT = re.compile(r""""[^"\n]*"|'[^'\n]*'|(#.*)""")


class VerlEntry(Entry):
    @property
    def is_structure(self) -> bool:
        return self.name.rpartition(".")[2] in _STRUCTURE


class EntrySite(Site):
    """An entry whose key is `router_replay`, or is a dotted key that holds that word."""

    def __init__(self, entry: Entry, offset: int) -> None:
        super().__init__(entry.owner.fragment, offset)
        self.entry, self.can_delete = entry, True

    def foresee(self, move: Move | None) -> None:
        self.entry.is_deleted = move is None

    def delete(self) -> list[Edit]:
        entry = self.entry
        while entry.owner.holder and entry.owner.holder.is_leaving:
            entry = entry.owner.holder
        return emptied(entry.owner) if entry.owner.is_emptied else remove_entry(entry)

    def move(self, move: Move) -> list[Edit]:
        entry = self.entry
        home = entry.owner.get(move.engine)
        if entry.name != NAME:
            return self._rename(move)
        if home is None and not entry.owner.is_open and not move.replaced:
            return self._wrap(move.engine)
        block = home.mapping.get(NAME) if home and home.mapping else None
        if block and block.mapping and entry.mapping:
            return self._relocate(block, self._merge(entry.mapping, block, move))
        if home and block is None and not move.replaced:
            return self._relocate(home, [self._insert(home, [entry])])
        raise ByHand(
            f"the {move.engine} block is put together elsewhere, so merging could lose keys: move "
            f"this to actor.{move.engine}.router_replay by hand"
        )

    def _relocate(self, destination: Entry, arrival: list[Edit]) -> list[Edit]:
        """Comments that neither stay nor arrive with the entry go above its destination."""
        departure, arrived = self._vacate(destination), "".join(edit.text for edit in arrival)
        cut = "".join(self.fragment.text[edit.start : edit.end] for edit in departure)
        found = _COMMENT.findall(cut) if self.entry.owner.has_braces else ()
        lost = [comment for comment in found if comment and comment not in arrived]
        if lost and destination.margin is None:
            raise ByHand("its comments do not fit the engine's one-line block: move it by hand")
        above = "".join(f"{comment}\n{destination.margin}" for comment in lost)
        return [*departure, Edit(destination.start, destination.start, above), *arrival]

    def _vacate(self, destination: Entry) -> list[Edit]:
        """Remove the entry, and the comments above it if they can go where it goes."""
        is_inline = destination.mapping and destination.mapping.has_braces
        if is_inline or self.entry.owner.has_braces or self.entry.margin is None:
            return remove_entry(self.entry)
        return [remove_lines(self.fragment, self.entry.lines(with_comments_above=True))]

    def _rename(self, move: Move) -> list[Edit]:
        new_name = self.entry.name.replace(NAME, f"{move.engine}.{NAME}")
        twin = self.entry.owner.get(new_name)
        replaced = [site.entry for site in move.replaced if isinstance(site, EntrySite)]
        if (twin and twin not in replaced) or any(
            e.owner is not self.entry.owner for e in replaced
        ):
            raise ByHand(f"{new_name} is set here too: merge the two by hand")
        target = self.entry.mapping.get("_target_") if self.entry.mapping else None
        return super().move(move) + (remove_entry(target) if target else [])

    def _wrap(self, engine: str) -> list[Edit]:
        """Put a new engine block around the entry, where it stands."""
        entry, text = self.entry, self.fragment.text
        if entry.owner.has_braces:
            key = text[entry.start : entry.value[0]].partition(":")[0].replace(NAME, engine)
            return [Edit(entry.start, entry.value[1], f"{key}: {{{self._inline(entry)}}}")]
        if entry.margin is None:
            raise ByHand(f"move this to actor.{engine}.router_replay by hand")
        inner = self._block(entry, entry.margin + indent_step(entry))
        return [Edit(*entry.lines(with_comments_above=True), f"{entry.margin}{engine}:\n{inner}")]

    def _merge(self, old: Mapping, block: Entry, move: Move) -> list[Edit]:
        """Carry single fields into the `router_replay` that the engine has already."""
        assert block.mapping
        if block.mapping.has_braces:
            self._inline(self.entry)  # refuses when comments would be lost
        edits, added = [], []
        for leaf in filter(None, map(old.get, move.fields)):
            present = block.mapping.get(leaf.name)
            if present is None:
                added.append(leaf)
            elif present.mapping or present.value[0] == present.value[1]:
                edits += remove_entry(present)
                added.append(leaf)
            else:
                edits += self._overwrite(present, leaf)
        return edits + ([self._insert(block, added)] if added else [])

    def _overwrite(self, present: Entry, leaf: Entry) -> list[Edit]:
        text = self.fragment.text
        value, comments = _one_level_down(text[slice(*leaf.value)]), ""
        if not present.owner.has_braces and not leaf.owner.has_braces:
            value += text[leaf.value[1] : self.fragment.line_span(leaf.value[1])[1]].rstrip()
        elif present.owner.has_braces:
            value = self._inline_value(leaf)
        if present.margin is not None and not present.owner.has_braces:
            head = text[self.entry.lines(with_comments_above=True)[0] : leaf.start]
            comments = "".join(f"{c}\n{present.margin}" for c in re.findall(r"(?<!\S)#.*", head))
        return [Edit(present.start, present.start, comments), Edit(*present.value, value)]

    def _insert(self, holder: Entry, entries: list[Entry]) -> Edit:
        """Add entries at the top of the mapping that `holder` has, or leaves blank."""
        mapping, text = holder.mapping, self.fragment.text
        if mapping and mapping.has_braces and not mapping.is_open:
            inline = [self._inline(entry) for entry in entries]
            if not mapping.entries:
                return Edit(*mapping.span, f"{{{', '.join(inline)}}}")
            first = mapping.entries[0]
            gaps = (
                " " if first.margin is None else f"{_remark(entry)}\n{first.margin}"
                for entry in entries
            )
            items = (f"{item},{gap}" for item, gap in zip(inline, gaps, strict=True))
            return Edit(first.start, first.start, "".join(items))
        if mapping and not mapping.has_braces and mapping.entries:
            margin = mapping.entries[0].margin
        elif not text[slice(*holder.value)] and not holder.owner.has_braces:
            margin = f"{holder.margin}{indent_step(holder)}"
        else:
            margin = None
        if margin is None or (mapping and mapping.is_open and holder.name == NAME):
            raise ByHand(
                f"the {holder.name} block is put together elsewhere: move this into it by hand"
            )
        end = self.fragment.line_span(holder.start)[1]
        return Edit(end, end, "".join(f"\n{self._block(entry, margin)}" for entry in entries))

    def _block(self, entry: Entry, margin: str) -> str:
        """An entry's lines, comments included, at another indentation."""
        if entry.owner.has_braces:
            return margin + self._inline(entry)
        lines = self._without_target(entry, entry.lines(with_comments_above=True)).split("\n")
        old = entry.margin or ""
        return "\n".join(margin + line.removeprefix(old) if line.strip() else "" for line in lines)

    def _inline(self, entry: Entry) -> str:
        """An entry as it is written between braces."""
        if entry.owner.has_braces:
            return self._without_target(entry, (entry.start, entry.value[1]))
        if re.search(r"(?<!\S)#", self.fragment.text[slice(*entry.lines())]):
            raise ByHand("its comments do not fit the engine's one-line block: move it by hand")
        return f"{entry.name}: {self._inline_value(entry)}"

    def _inline_value(self, entry: Entry) -> str:
        if entry.mapping:
            kept = [leaf for leaf in entry.mapping.entries if leaf.name != "_target_"]
            return f"{{{', '.join(map(self._inline, kept))}}}"
        value = _one_level_down(self.fragment.text[slice(*entry.value)]) or "null"
        if entry.owner.has_braces or value[0] in "\"'" or not re.search(r"[][{},\n]", value):
            return value
        if re.search(r"['\n]", value):
            raise ByHand("its value does not fit the engine's one-line block: move it by hand")
        return f"'{value}'"

    def _without_target(self, entry: Entry, span: Span) -> str:
        """The text of `span`, less the `_target_` that names the class which verl dropped."""
        text, (start, end) = self.fragment.text, span
        target = entry.mapping.get("_target_") if entry.mapping else None
        cut = remove_entry(target)[0] if target else Edit(end, end, "")
        moved = text[start : cut.start] + text[cut.end : end]
        return _one_level_down(moved.rstrip("\n") if cut.end > end else moved)


def _remark(entry: Entry) -> str:
    """The comment after an entry that has its lines to itself, with the gap before it."""
    after = re.compile(r"[ \t]*,?([ \t]*#.*)").match(entry.owner.fragment.text, entry.value[1])
    return after[1] if after and entry.margin is not None else ""


def _one_level_down(text: str) -> str:
    """Keep `${..key}` pointing at the same key from one level deeper."""
    return re.sub(r"(\$\{(?:[\w.]+:)?)\.\.", r"\1...", text)
