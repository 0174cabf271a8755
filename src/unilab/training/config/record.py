"""How settings are kept in `run_config.json`, so that they read back as they were.

A record's text is never interpolated. JSON has only text keys, so `typed_keys` lists the others.
A path or bytes is stored as text too, and `typed_values` says which it was.
Text that came from an environment variable may be a secret: it is stored as `${oc.env:NAME}`,
and `environment_variables` lists those names.
"""

import json
import os
import pathlib
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

Path = tuple[Any, ...]

# Where a checkpoint holds its `algo:` section, as `record_entries` gives it.
SETTINGS_KEY = "unilab_settings"

_VARIABLE = r"oc\.env:\s*['\"]?(\w+)"
# In text that does not name a variable itself, a shorter value may well be there by chance.
_SHORTEST_SECRET = 4
# What the run was is never a secret, and must not change with the reader's environment.
_ALWAYS_LITERAL = r"algo\.(?!.*(token|key|secret|password))|training\.(task_name|sim_backend)$"


def walk(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every value in nested mappings and lists, the containers too, with the keys to it."""
    yield path, tree
    if isinstance(tree, Mapping | list):
        for key, value in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from walk(value, (*path, key))


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def literal(tree: Any, variables: Collection[str] = ()) -> Any:
    """`tree`, escaped so that OmegaConf interpolates nothing in it but these variables."""

    def escape(found: re.Match[str]) -> str:
        return found[1] * 2 + ("${" if found[2] in variables else "\\${")

    pattern = r"(\\*)\$\{(?=(?:oc\.env:(\w+)\})?)"
    return with_text(tree, lambda _, text: re.sub(pattern, escape, text))


def hide_variables(written: Any, resolved: Any) -> tuple[Any, list[str]]:
    """`resolved`, with references in place of the variables' values, and those variables' names."""
    formulas = {p: text for p, text in walk(written) if isinstance(text, str) and "${" in text}
    names = {name for text in formulas.values() for name in re.findall(_VARIABLE, text)}
    values = {os.environ[name]: name for name in sorted(names) if os.environ.get(name)}
    hidden = set()

    def refer(found: re.Match[str]) -> str:
        hidden.add(values[found[0]])
        return f"${{oc.env:{values[found[0]]}}}"

    def hide(path: Path, text: str) -> str:
        formula = "".join(formulas.get(path[:depth], "") for depth in range(len(path) + 1))
        if not formula or re.match(_ALWAYS_LITERAL, dotted(path)):
            return text
        own = re.findall(_VARIABLE, formula)
        secrets = [v for v, name in values.items() if name in own or len(v) >= _SHORTEST_SECRET]
        longest_first = map(re.escape, sorted(secrets, key=len, reverse=True))
        return re.sub("|".join(longest_first), refer, text) if secrets else text

    return with_text(resolved, hide), sorted(hidden)


def without_values(text: str, variables: Collection[str]) -> str:
    """`text`, such as an env's error, with references in place of these variables' values."""
    for name in sorted(variables, key=lambda name: -len(os.environ.get(name, ""))):
        if len(value := os.environ.get(name, "")) >= _SHORTEST_SECRET:
            text = text.replace(value, f"${{oc.env:{name}}}")
    return text


def record_entries(settings: Mapping[str, Any], variables: list[str]) -> dict[str, Any]:
    """The part of a record that `settings_in` reads."""
    typed = [
        [*path, key]
        for path, node in walk(settings)
        if isinstance(node, Mapping)
        for key in node
        if isinstance(key, int | float)
    ]
    kinds = {
        _as_stored(path): "bytes" if isinstance(value, bytes) else "path"
        for path, value in walk(settings)
        if isinstance(value, bytes | pathlib.Path)
    }
    notes = {"typed_keys": typed, "typed_values": kinds, "environment_variables": variables}
    config = _with_values(settings, lambda _, value: as_text(value))
    return {"config": config} | {name: note for name, note in notes.items() if note}


def as_text(value: Any) -> Any:
    """A path or bytes as a record holds it. Any other value stays as it is."""
    if isinstance(value, bytes):
        return value.decode("latin-1")
    return str(value) if isinstance(value, pathlib.Path) else value


def with_paths_as_text(tree: Any) -> Any:
    """For YAML, which has bytes but no paths."""
    return _with_values(tree, lambda _, x: str(x) if isinstance(x, pathlib.Path) else x)


def settings_in(record: Mapping[str, Any]) -> Any:
    """A record's settings, as a layer for OmegaConf."""
    variables, typed = (record.get(name) for name in ("environment_variables", "typed_keys"))
    settings = with_text(record["config"], partial(_from_text, record.get("typed_values")))
    settings = literal(settings, variables if isinstance(variables, list) else ())
    for path in typed if isinstance(typed, list) else ():
        # Someone may have edited the settings, and not the list.
        with suppress(LookupError, TypeError, AttributeError):
            node = settings
            for key in path[:-1]:
                node = node[key]
            renamed = {path[-1] if k == json.dumps(path[-1]) else k: v for k, v in node.items()}
            node.clear()
            node.update(renamed)
    return settings


def _as_stored(path: Path) -> str:
    return ".".join(key if isinstance(key, str) else json.dumps(key, default=str) for key in path)


def _from_text(kinds: Any, path: Path, text: str) -> Any:
    kind = kinds.get(_as_stored(path)) if isinstance(kinds, dict) else None
    if kind == "bytes":
        with suppress(UnicodeEncodeError):  # Someone has edited it.
            return text.encode("latin-1")
    # For a setting that is declared as text, OmegaConf would interpolate a path, unescaped.
    is_inert = "${" not in text or path[:1] == ("env",)
    return pathlib.Path(text) if kind == "path" and is_inert else text


def with_text(tree: Any, change: Callable[[Path, str], Any]) -> Any:
    return _with_values(tree, lambda at, x: change(at, x) if isinstance(x, str) else x)


def _with_values(tree: Any, change: Callable[[Path, Any], Any], path: Path = ()) -> Any:
    if isinstance(tree, Mapping):
        return {key: _with_values(value, change, (*path, key)) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [_with_values(value, change, (*path, index)) for index, value in enumerate(tree)]
    return change(path, tree)
