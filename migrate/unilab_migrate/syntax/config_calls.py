"""Configs that name something to call, as Hydra's do with `_target_`."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, cast

from unilab_migrate.dotted import TARGET_KEYS
from unilab_migrate.syntax.nodes import text_of
from unilab_migrate.syntax.python import PythonFragment

if TYPE_CHECKING:
    from unilab_migrate.syntax.fragment import Fragment
    from unilab_migrate.syntax.source import SourceFile
    from unilab_migrate.syntax.yaml import YamlFragment


def may_pass(file: SourceFile, keys: Collection[str]) -> bool:
    """Whether it may have a call with one of these keys. This spares parsing most files."""
    data, quote = file.searchable(), "[\"']" if file.is_program else "[\"']?"

    def has_key(name: str) -> bool:
        return bool(re.search(rf"{name}\\?{quote}\s*:".encode(), data))

    present = (key for key in keys if key.encode() in data)
    return any(map(has_key, TARGET_KEYS)) and any(map(has_key, present))


def config_calls(fragment: Fragment) -> Iterator[tuple[str, dict[str, int]]]:
    """Each path that a YAML mapping or a Python dict has called, and where its keys stand."""
    if fragment.language == "yaml":
        for _, _, mapping in (config := cast("YamlFragment", fragment)).walk():
            pairs = {key.value: (key, value) for key, value in config.entries(mapping)}
            for target in (pairs[name][1].value for name in TARGET_KEYS & pairs.keys()):
                yield str(target), {name: config.span(key)[0] for name, (key, _) in pairs.items()}
    elif isinstance(fragment, PythonFragment):
        near = fragment.near_any(*sorted(TARGET_KEYS))
        for table in (node for node in near if isinstance(node, ast.Dict)):
            offsets = {text_of(key) or "": fragment.span(key)[0] for key in table.keys if key}
            for key, value in zip(table.keys, table.values, strict=True):
                if text_of(key) in TARGET_KEYS and (path := text_of(value)):
                    yield path, offsets
