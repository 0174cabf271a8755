"""The edits that move or delete a setting, for each way of spelling one."""

from __future__ import annotations

import ast
from collections.abc import Set
from typing import NamedTuple

from unilab_migrate.analysis.config.settings import Site
from unilab_migrate.analysis.python.accesses import BY_DOTTED_KEY, Access
from unilab_migrate.dotted import is_within
from unilab_migrate.operations.move_entries import Copy, Relocation, rearranged
from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.mappings import ByHand, remove_entry
from unilab_migrate.syntax.nodes import called_name
from unilab_migrate.syntax.python import PythonFragment


class Move(NamedTuple):
    old: str
    new: str
    #: The fields that must get to the new key, if that has a block already.
    fields: tuple[str, ...] = ()
    #: The settings of the new key that give way.
    replaced: tuple[Site, ...] = ()
    #: A field that does not move, and is deleted.
    omitted: str = ""
    #: An override's new prefix, if that changes.
    prefix: str | None = None

    @property
    def changed_parts(self) -> tuple[list[str], list[str]]:
        """The old key and the new one, from the first part in which they differ."""
        old, new = self.old.split("."), self.new.split(".")
        while old[0] == new[0] and len(old) > 1 and len(new) > 1:
            old, new = old[1:], new[1:]
        return old, new


#: What becomes of each site. None deletes it.
Fates = dict[Site, Move | None]


def edits_for(fates: Fates, deleted: Set[ast.stmt] = frozenset()) -> list[Edit]:
    """Move or delete these sites of one fragment. Raises `ByHand`.

    `deleted` holds every statement that this run deletes.
    """
    edits: list[Edit] = []
    relocations, gone = [], []
    _check_new_names(fates)
    for site, move in fates.items():
        if move and _is_relocated(site, move):
            relocations.append(_relocation(site, move))
            continue
        if move:
            edits += _respelled(site, move)
        for each in move.replaced if move else [site]:
            if each.entry:
                gone.append(each.entry)
            else:
                edits += _removal(each, deleted)
    for relocation in relocations:  # Edits inside an entry travel with it.
        start, end = relocation.copy.entry.value
        relocation.copy.patches += [edit for edit in edits if start <= edit.start < end]
        edits = [edit for edit in edits if not start <= edit.start < end]
    return edits + rearranged(relocations, gone)


def _check_new_names(fates: Fates) -> None:
    """A key that is renamed where it stands cannot take in what other moves put at its new name."""
    moves = {move[:2]: site for site, move in fates.items() if move and site.entry}
    for (old, new), site in moves.items():
        is_shared = any(other != old and is_within(there, new) for other, there in moves)
        if is_shared and not _is_relocated(site, Move(old, new)):
            raise ByHand("another setting moves to the same key")


def _is_relocated(site: Site, move: Move) -> bool:
    """Whether it is an entry that goes to another mapping. A dotted key stays where it is."""
    old, new = move.changed_parts
    if site.entry and "." in site.entry.name:
        return not _is_spelled(site, old)
    return bool(site.entry) and len(old + new) > 2


def _is_spelled(site: Site, parts: list[str]) -> bool:
    """Whether the site ends in these parts. A variable of the same name is not one of them."""
    text, end = site.fragment.text, site.offset + len(parts[-1])
    starts = (".", '"', "'") if site.lookup and len(parts) > 1 else ("",)
    return text.endswith(tuple(start + ".".join(parts) for start in starts), 0, end)


def _relocation(site: Site, move: Move) -> Relocation:
    assert site.entry
    old, new = move.changed_parts
    if any(inner.entry for inner in site.inner) or not site.entry.name.endswith(old[-1]):
        raise ByHand("the key has other parts, which move elsewhere")
    if any(other.entry is None or "." in other.entry.name for other in move.replaced):
        raise ByHand("the new key is set here too")
    return Relocation(Copy(site.entry, _omission(site, move)), old, new, move.fields, site.anchors)


def _omission(site: Site, move: Move) -> list[Edit]:
    field = site.entry and site.entry.mapping and site.entry.mapping.get(move.omitted)
    return remove_entry(field) if field else []


def _respelled(site: Site, move: Move) -> list[Edit]:
    old, new = move.changed_parts
    step = site.lookup
    takes_dots = step and (called_name(step.node) in BY_DOTTED_KEY or "." in (step.name or ""))
    if step and step.key and not takes_dots and len(old + new) > 2:
        return _nested_lookup(site, step, old, new)
    if not _is_spelled(site, old):
        raise ByHand("the part of it that changes is not written here")
    if entry := site.entry:
        name = entry.name.replace(".".join(old), ".".join(new), 1)
        twin, replaced = entry.owner.get(name), [other.entry for other in move.replaced]
        is_taken = (twin and twin not in replaced) or name in entry.owner.merged
        if is_taken or any(other and other.owner is not entry.owner for other in replaced):
            raise ByHand("the new key is set here too")
    end = site.offset + len(old[-1])
    edits = [Edit(end - len(".".join(old)), end, ".".join(new)), *_omission(site, move)]
    if site.prefix and move.prefix is not None:
        edits.append(Edit(*site.prefix, move.prefix))
    return edits


def _nested_lookup(site: Site, step: Access, old: list[str], new: list[str]) -> list[Edit]:
    """Turn one lookup into several of the same kind."""
    code, function = site.fragment, called_name(step.node)
    assert isinstance(code, PythonFragment) and step.key
    *blocks, last = (code.source(step.key).replace(old[-1], name) for name in new)
    if len(old) == 1 and isinstance(step.node, ast.Subscript):
        return [Edit(*code.span(step.key), "][".join([*blocks, last]))]
    if len(old) == 1 and function == "get":
        return [Edit(*code.span(step.key), ", {}).get(".join([*blocks, last]))]
    if len(old) == 1 and function in ("getattr", "hasattr"):
        is_strict = function == "getattr" and len(vars(step.node)["args"]) == 2
        ends = "".join(f", {block}{'' if is_strict else ', None'})" for block in blocks)
        start, end = code.span(step.owner)
        around = [Edit(start, start, "getattr(" * len(blocks)), Edit(end, end, ends)]
        return [*around, Edit(*code.span(step.key), last)]
    raise ByHand("this kind of lookup has no safe rewrite")


def _removal(site: Site, deleted: Set[ast.stmt]) -> list[Edit]:
    """A block of Python that loses all of its statements gets a `pass`."""
    code, (statement, block) = site.fragment, site.statement or (None, [])
    if isinstance(code, PythonFragment) and block[:1] == [statement] and deleted >= {*block}:
        return [Edit(*code.span(block[0]), "pass")]
    return site.removal or []
