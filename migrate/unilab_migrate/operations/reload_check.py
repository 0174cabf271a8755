"""The last check of moved settings: rewritten YAML must load as the old data under the new keys."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import cast

import yaml

from unilab_migrate.operations.setting_edits import Fates, Move, edits_for
from unilab_migrate.syntax.excerpt import Edit, Excerpt, Overlap, merged
from unilab_migrate.syntax.source import spliced
from unilab_migrate.syntax.yaml import YamlFragment

#: The keys that lead to a value. A dotted key counts as its parts.
_Path = tuple[str | int, ...]
_Leaf = tuple[_Path, object]
_PLAIN_TAG = "tag:yaml.org,2002:"
_NULL = (f"{_PLAIN_TAG}null", "")


def loads_as_planned(config: YamlFragment, fates: Fates, edits: list[Edit]) -> bool:
    """Whether `edits` move or delete the entries among `fates`, and change no other data."""
    in_values = edits_for({site: move for site, move in fates.items() if not site.entry})
    try:
        before, after = _edited(config, in_values), _edited(config, edits)
    except Overlap:
        return False
    if not (before.readable and after.readable):
        return False
    places = {key.start_mark.index: path for path, key, _ in _walk(config, config.documents) if key}
    moves: dict[_Path, Move | None] = {}
    for site, move in fates.items():
        replaced = move.replaced if move else ()
        for each, fate in [(site, move), *((other, None) for other in replaced)]:
            if each.entry:
                moves[places[each.entry.start]] = fate
    wanted, optional = _moved(list(_leaves(before)), moves)
    found = Counter(_leaves(after))
    return all(leaf in optional for leaf in (wanted - found) + (found - wanted))


def _edited(config: YamlFragment, edits: list[Edit]) -> YamlFragment:
    text = spliced(config.masked(), merged(edits))
    result = Excerpt(text, 0, len(text))
    return cast(YamlFragment, config.child("yaml", result, placeholders=config.placeholders))


def _moved(
    leaves: list[_Leaf], moves: dict[_Path, Move | None]
) -> tuple[Counter[_Leaf], set[_Leaf]]:
    """The leaves that the result must have, and those that it may have or lack."""
    wanted, optional = Counter[_Leaf](), set[_Leaf]()
    for path, value in leaves:
        ends = (end for end in range(len(path) + 1) if path[:end] in moves)
        if (end := next(ends, None)) is None:
            wanted[path, value] += 1
        elif move := moves[path[:end]]:
            old, new = move.changed_parts
            start = max(at for at in range(end) if path[at : at + len(old)] == (*old,))
            below = path[start + len(old) :]
            leaf = (*path[:start], *new, *below), value
            # A key with no value may become the block that takes the entry in.
            optional.update((leaf[0][:at], _NULL) for at in range(start + len(new)))
            is_left_out = below and move.fields and below[0] not in move.fields
            if is_left_out or below[:1] == (move.omitted,):
                optional.add(leaf)
            else:
                wanted[leaf] += 1
    return wanted, optional


def _walk(
    config: YamlFragment, node: yaml.Node | list[yaml.Node], path: _Path = ()
) -> Iterator[tuple[_Path, yaml.Node | None, yaml.Node]]:
    """Merges are resolved. A list's scalars are not counted, as overrides among them may go."""
    if isinstance(node, yaml.MappingNode):
        own = {key for key, _ in node.value}
        names = {key.value for key in own if isinstance(key, yaml.ScalarNode)}
        for key, value in config.entries(node):
            if key in own or key.value not in names:
                inner = (*path, *key.value.split("."))
                yield inner, key, value
                yield from _walk(config, value, inner)
    elif not isinstance(node, yaml.ScalarNode):
        blocks = 0
        for item in node if isinstance(node, list) else node.value:
            yield (*path, blocks), None, item
            yield from _walk(config, item, (*path, blocks))
            blocks += not isinstance(item, yaml.ScalarNode)


def _leaves(config: YamlFragment) -> Iterator[_Leaf]:
    """Each scalar and each custom tag. An empty block is no data, as a move may leave one."""
    for path, _, node in _walk(config, config.documents):
        if isinstance(node, yaml.ScalarNode):
            # A relative interpolation gains dots as its entry moves down.
            text = "" if node.tag == _NULL[0] else re.sub(r"(?<=[{:])\.+", ".", node.value)
            yield path, (node.tag, text)
        elif not node.tag.startswith(_PLAIN_TAG):
            yield path, node.tag
