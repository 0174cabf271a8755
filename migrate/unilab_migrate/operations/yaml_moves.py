"""Moves entries within a YAML document, and checks that nothing else about it changes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from unilab_migrate.analysis.config.keys import Key
from unilab_migrate.operations.mappings import ByHand, Entry, Mapping, indent_step, remove_lines
from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.fragment import Span
from unilab_migrate.syntax.yaml import KeyPath, YamlFragment

#: New keys, nested, down to the entries that go there.
_Arrivals = dict[str, Any]


class YamlMove(NamedTuple):
    #: Both are from the top of the document.
    source: KeyPath
    destination: Key
    offset: int
    old: str
    new: str


def relocated(config: YamlFragment, moves: list[YamlMove]) -> list[Edit]:
    """The edits for all of the moves together, which may share a new block. Raises `ByHand`."""
    if not moves:
        return []
    if len(config.documents) > 1:
        raise ByHand("this file has several documents")
    top, edits = _mapping(config, config.documents[0], None), []
    arrivals: dict[Mapping, tuple[Entry, _Arrivals]] = {}
    for move in moves:
        trail = _trail(top, move.source)
        if len(trail) < len(move.source) or not move.destination:
            raise ByHand("it is reached through an alias, or would leave this file")
        entry = trail[-1]
        if move.source[:-1] == move.destination[:-1]:
            start = config.text.index(entry.name, entry.start)
            edits.append(Edit(start, start + len(entry.name), move.destination[-1]))
            continue
        existing = _trail(top, move.destination[:-1])
        home = existing[-1].mapping if existing else top
        if home is None or home.has_braces or entry.owner.has_braces or entry.margin is None:
            raise ByHand("only entries of indented blocks are moved")
        if "${." in config.text[slice(*entry.value)]:
            raise ByHand("its value reads another by a relative path")
        entry.is_deleted = True
        beside = next((each for each in trail if each.owner is home), home.entries[0])
        block = arrivals.setdefault(home, (beside, {}))[1]
        for name in move.destination[len(existing) : -1]:
            block = block.setdefault(name, {})
            if not isinstance(block, dict):
                raise ByHand("another setting moves to the block that it goes into")
        block[move.destination[-1]] = entry
    for home, (beside, block) in arrivals.items():
        lines = _written(block, beside.margin or "", indent_step(beside))
        start = _with_comments(beside)[0]
        edits.append(Edit(start, start, "".join(f"{line}\n" for line in lines)))
        home.is_open = True  # So it does not count as emptied.
    edits += _removals(top)
    _check(config, edits, moves)
    return edits


def _mapping(config: YamlFragment, node: yaml.Node, holder: Entry | None) -> Mapping:
    mapping = Mapping(config, config.span(node), bool(vars(node).get("flow_style")), holder)
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        entry = Entry(str(key.value), mapping, config.span(key)[0], config.extent(key, value))
        is_alias = config.span(value)[0] < entry.start
        if isinstance(value, yaml.MappingNode) and not is_alias:
            entry.mapping = _mapping(config, value, entry)
        mapping.entries.append(entry)
    return mapping


def _trail(top: Mapping, path: KeyPath) -> list[Entry]:
    """The entries along a path, as far as it exists."""
    trail: list[Entry] = []
    for name in path:
        mapping = trail[-1].mapping if trail else top
        if not (mapping and (entry := mapping.get(str(name)))):
            break
        trail.append(entry)
    return trail


def _with_comments(entry: Entry) -> Span:
    """An entry's lines and the comments above it. Those at the top speak for the file."""
    span = entry.lines(with_comments_above=True)
    is_header = span[0] == 0 or "@package" in entry.owner.fragment.text[span[0] : entry.start]
    return entry.lines() if is_header else span


def _written(block: _Arrivals, margin: str, step: str) -> Iterator[str]:
    for name, inner in block.items():
        if isinstance(inner, dict):
            yield f"{margin}{name}:"
            yield from _written(inner, margin + step, step)
            continue
        text, (start, end) = inner.owner.fragment.text, _with_comments(inner)
        renamed = text[start : inner.start] + text[inner.start : end].replace(inner.name, name, 1)
        for line in renamed.split("\n"):
            yield margin + line.removeprefix(inner.margin) if line.strip() else line


def _removals(mapping: Mapping) -> Iterator[Edit]:
    for entry in mapping.entries:
        if entry.is_leaving:
            span = _with_comments(entry) if entry.is_deleted else entry.lines()
            yield remove_lines(mapping.fragment, span)
        elif entry.mapping:
            yield from _removals(entry.mapping)


def _check(config: YamlFragment, edits: list[Edit], moves: list[YamlMove]) -> None:
    """Anchors, merges and keys that are taken all show as a difference in what is loaded."""

    def moved(path: KeyPath) -> KeyPath:
        sources = (move for move in moves if path[: len(move.source)] == move.source)
        move = max(sources, key=lambda move: len(move.source), default=None)
        return (*move.destination, *path[len(move.source) :]) if move else path

    text = config.masked()
    wanted = [(moved(path), value) for path, value in _leaves(yaml.compose(text), ())]
    for edit in sorted(edits, reverse=True):
        text = text[: edit.start] + edit.text + text[edit.end :]
    try:
        found = list(_leaves(yaml.compose(text), ()))
    except yaml.YAMLError:
        found = []
    is_taken = any(
        path[: len(move.destination)] == move.destination
        for path, _, _ in config.walk()
        for move in moves
    )
    if is_taken:
        raise ByHand("the new key is set here too")
    if sorted(map(repr, found)) != sorted(map(repr, wanted)):
        raise ByHand("an edit would change other keys too, as through an anchor")


def _leaves(node: yaml.Node | None, path: KeyPath) -> Iterator[tuple[KeyPath, object]]:
    if node is None:
        return
    if isinstance(node, yaml.ScalarNode) or not node.value:
        yield path, (node.tag, node.value)
    elif isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            yield from _leaves(value, (*path, str(key.value)))
    else:
        for index, item in enumerate(node.value):
            yield from _leaves(item, (*path, index))
