"""Dotted paths that stand as a value: in YAML, TOML, shell words, docs and Python strings."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

from unilab_migrate.analysis.python.structure import is_type_expression
from unilab_migrate.dotted import is_file_name, leaf, root
from unilab_migrate.engine.findings import untraced
from unilab_migrate.operations.migration import Migration
from unilab_migrate.syntax.excerpt import Edit, Excerpt
from unilab_migrate.syntax.fragment import Spans
from unilab_migrate.syntax.python import PythonFragment

if TYPE_CHECKING:
    from unilab_migrate.syntax.fragment import Fragment
    from unilab_migrate.syntax.shell import ShellFragment
    from unilab_migrate.syntax.toml import TomlFragment
    from unilab_migrate.syntax.yaml import YamlFragment

_REST_OF_PATH = r"(?:\.\w+)*(?::[A-Za-z_][\w.]*\w)?(?![\w/\\-])"
# After `key=`, an option, a resolver's or a tag's colon, a path is a value whatever follows it.
_INTRODUCED = r"""(?:[\w\]]=|-m |--\w[\w-]* |\$\{[\w.]+:-?|!!python/[\w/]+:)\\?["']?\Z"""
# After these options, a logger's keys or a warning filter's category, a bare name is no label.
_TAKES_PACKAGE = re.compile(
    r"""(?x) (?: (?: --(?:cov|pyargs|hidden-import|collect-\w+) | qualname | hydra\.verbose
        | \bcoverage\ run\ (?:.|\\\n)*--source ) [ =]+ ["'\[]* (?:[\w./]+,\ ?)*
    | ::: | Warning: ) \Z"""
)
# Elsewhere it must stand alone: on its line, after a key, or in a list.
_BEFORE_VALUE = r"""(?x) (?: (?:\A|\n)\s*(?:-\ )? | [=\[({] | [\[({][^\])}]*[,:] | ["'][,:]
    | (?:\n\s*(?:-\ )?\w+|class_name|_target_|runtime_resolver): ) \s* \\?["']? \Z"""
_AFTER_VALUE = re.compile(r"""\\?["']|[,\])}]|\(\)$|[ \t]*(?:$|#|\\$)""", re.MULTILINE)
_COMPUTED = re.compile(r"""[.:]?[${%*<]|[.:]["']|[.:]$""")
_WORD_BEFORE = r"""(?:^|[\s(])[^\W\d_]+[:,;.]?\s+(?:[\w.`]+,\s+)*[(`'"]*\Z"""
# A command's arguments are often plain words too.
_IN_COMMAND = r"""(?mx) ^\ * (?:\S*python[\d.]*|\{[^}]*\}|uv|torchrun|bash) \ (?:.*\ )?
    (?:\S+\.(?:py|sh)|-m) \ [^\\\n]*\Z"""
_WORD_AFTER = r"""[()`'"]*[:,;.]?\s+\(?[^\W\d_]+(?![\w=/]|\.\w)"""
_STUBS = re.compile(
    r"sys\.modules(\[.*\] *=[^=]|\.setdefault|\.update)|(setitem|dict)\(\W*sys\.modules"
)
PATCHERS = ("patch", "setattr", "delattr", "spy")
SAYS_PATCH = re.compile(rf"(?<![a-z])(?:monkey)?(?:{'|'.join(PATCHERS)})(?![a-z])")
# Their settings name the project's own source folders, not what it imports.
_SOURCE_TOOLS = re.compile(r"tool\.(mypy|ruff|isort|coverage|setuptools|hatch\.build)\.")


def whole(fragment: Fragment) -> Excerpt:
    return Excerpt(fragment.text, 0, len(fragment.text), one_line=True)


def language_of(snippet: str) -> str | None:
    """What a piece of inline code is, when it is more than a name."""
    if re.match(r"from [\w.]+ import |import [\w.]+", snippet):
        return "python"
    return "shell" if re.match(r"(pip3?|uv|python3?|poetry|conda) ", snippet) else None


def paths_in(migration: Migration, text: str) -> Iterator[re.Match[str]]:
    """Each dotted path that starts as old ones do, and is no part of a URL or a file's path."""
    return re.finditer(rf"(?<![\w./\\@]){migration.stem_pattern}{_REST_OF_PATH}", text)


def old_import(migration: Migration, text: str) -> re.Match[str] | None:
    """The first statement in a text that imports an old name."""
    module = rf"({migration.stem_pattern}(?:\.\w+)*)"
    for hit in re.finditer(
        rf"\b(?:from +{module} +import\b([\w, (]*)|import +{module})(?![\w/-])", text
    ):
        path = hit[1] or hit[3]
        taken = (f"{path}.{name}" for name in re.findall(r"\w+", hit[2] or ""))
        if any(map(migration.find, (path, *taken))):
            return hit
    return None


def _leave_code(migration: Migration, fragment: Fragment, start: int, code: re.Match[str]) -> None:
    package = root(code[1] or code[3])
    message = f"this text holds code that imports {package}. If it is ever run, update it by hand."
    migration.leave(fragment, start + code.start(), message)


def in_value(
    migration: Migration,
    fragment: Fragment,
    start: int,
    end: int,
    is_module: bool = False,
    fields: Spans | None = None,
) -> None:
    """Move the paths in a stretch of text.

    `is_module` says that a module's name is expected. An f-string's `fields` are code, and stay.
    """
    text = fragment.text[start:end]
    if code := old_import(migration, text):
        _leave_code(migration, fragment, start, code)
        return
    for package in migration.retired:
        if pattern := re.search(rf"(?<![\w./]){package}\\+\.", text):
            migration.leave(fragment, start + pattern.start(), migration.computed_advice(package))
    for hit in paths_in(migration, text):
        if fields and start + hit.start() in fields:
            continue
        before = text[max(0, hit.start() - 400) : hit.start()]
        is_introduced = re.search(_INTRODUCED, before)
        if is_file_name(hit[0]):
            continue
        at, starts_value = start + hit.start(), is_introduced or re.search(_BEFORE_VALUE, before)
        if hit[0] in migration.retired and _TAKES_PACKAGE.search(fragment.text, at - 200, at):
            migration.leave(fragment, at, untraced_advice(migration, hit[0]))
        elif starts_value and _COMPUTED.match(text, hit.end()):
            is_label = hit[0] == root(hit[0]) and text[hit.end()] == "<"  # As in `name<2`.
            is_old = migration.find(hit[0].replace(":", "."))
            if is_old and not is_label and fragment.language != "inline":
                migration.leave(fragment, at, migration.computed_advice(hit[0]))
        elif is_introduced or (starts_value and _AFTER_VALUE.match(text, hit.end())):
            if is_module or hit[0] != root(hit[0]):
                move_path(migration, fragment, at, hit[0], any_home=is_module)
            elif hit[0] in migration.retired:
                _left_as_prefix(migration, fragment, at, hit[0])
        else:
            _leave_unless_prose(migration, fragment, start, hit)


def _leave_unless_prose(
    migration: Migration, fragment: Fragment, start: int, hit: re.Match[str]
) -> None:
    """Report a path among other text, such as a command's arguments. Plain words make it prose."""
    path, text, start = hit[0], hit.string, start + hit.start()
    before, after = text[max(0, hit.start() - 200) : hit.start()], text[hit.end() : hit.end() + 40]
    has_words = re.search(_WORD_BEFORE, before) or re.match(_WORD_AFTER, after)
    if fragment.in_docs or (has_words and not re.search(_IN_COMMAND, before)):
        return
    name = migration.find(path.replace(":", ".")) if path != root(path) else None
    if name and migration.is_certain(fragment, start, path):
        migration.leave(fragment, start, untraced_advice(migration, path), name)


def untraced_advice(migration: Migration, path: str) -> str:
    new = migration.names.resolve(path)
    fate = f"it is now {new}." if new else migration.names.advice(path)
    return f"{untraced(path)}: {fate}"


def _left_as_prefix(migration: Migration, fragment: Fragment, start: int, module: str) -> bool:
    """Report a module's path if something adds to it, here or in another file."""
    if file := migration.prefixes.extended_in(fragment, start, module):
        advice = migration.computed_advice(module)
        migration.leave(fragment, start, f"{advice} See what {file.name} adds to it.")
    return file is not None


def move_path(
    migration: Migration,
    fragment: Fragment,
    start: int,
    path: str,
    *,
    any_home: bool = False,
    patched: bool = False,
) -> None:
    """`any_home` says that the main successor of a split module will do, as for a logger."""
    name = migration.find(path.replace(":", "."))
    if name is None:
        return
    new = migration.names.resolve(path, patched)
    if not (any_home or patched or migration.is_certain(fragment, start, path)):
        fate = f"write {new}" if new else "it is gone"
        migration.leave(
            fragment, start, f"{untraced(path)}: if it is an import path, {fate}.", name
        )
    elif name.is_module and not any_home and len(migration.names.module_homes(name.origin)) > 1:
        migration.leave(fragment, start, migration.split_advice(name.origin), name)
    elif new is None:
        migration.leave(fragment, start, migration.names.advice(path), name)
    elif any_home or not (name.is_module and _left_as_prefix(migration, fragment, start, path)):
        migration.move(fragment, start, f"{path} is now {new}", Edit(start, start + len(path), new))
        migration.arrived(fragment, start, name)
        if name.is_module and not any_home and (doubt := lost_name(migration, fragment, path)):
            migration.rule.manual(fragment, start, doubt)


@lru_cache(maxsize=64)
def lost_name(migration: Migration, fragment: Fragment, module: str) -> str | None:
    """A warning, if this text may take a name from a module whose successor lacks it."""
    names, successor, text = migration.names, migration.names.resolve(module), fragment.text
    if module in names.packages and names.merely_imported(module) and _STUBS.search(text):
        return (
            f"the names of {module} now come from modules of their own, so a stand-in for "
            f"{successor} does not supply them. If this is one, replace those modules instead."
        )
    lead = rf"""["']|: |--[\w-]+[ =]|(?<!\.{leaf(module)})\."""
    private = dict.fromkeys(re.findall(r"""["'.](_\w+)""", text))
    for word in (*names.defined_in(module), *names.merely_imported(module), *private):
        name = names.find(f"{module}.{word}")
        if not (name and names.find(name.origin) and names.is_known(name)):
            continue
        is_lost = names.holder(name) != f"{successor}.{word}"
        is_missed = names.is_bypassed(name) and SAYS_PATCH.search(text)
        if is_lost and re.search(rf"(?:{lead}){word}\b|\b{word}=", text):
            return f"{successor} has no {word}: check whether that is taken from this module."
        if is_missed and re.search(rf"\}}\.{word}\b|\b{word}=", text):
            return names.advice(name.old)
    return None


def in_yaml(migration: Migration, document: YamlFragment) -> None:
    for path, key, value in document.walk():
        if "python/" in value.tag and migration.matters(value.tag):
            tag = re.compile(r"!\S+").search(document.text, document.span(value)[0])
            in_value(migration, document, *(tag.span() if tag else (0, 0)))
        for node in (key, value):
            if node and isinstance(node.value, str) and migration.matters(node.value):
                part = document.scalar(node)  # type: ignore[arg-type]
                is_logger = node is key and path[-2:-1] == ("loggers",)
                if not document.covered(part.start):
                    in_value(migration, document, part.start, part.end, is_logger)


def in_shell(migration: Migration, script: ShellFragment) -> None:
    done = 0
    whole_words = ("word", "string", "raw_string", "concatenation", "heredoc_body")
    for node in script.nodes(*whole_words, "string_content", "variable_name", "command"):
        start, end = script.span(node)
        text = script.text[start:end]
        if node.type == "command":
            # An argument of `command: [python, -c, ...]` in YAML arrives as if it were shell.
            if text.startswith(("from ", "import ")) and (code := old_import(migration, text)):
                _leave_code(migration, script, start, code)
            continue
        has_commands = node.type not in ("raw_string", "heredoc_body") and "$(" in text
        if start < done or has_commands or not migration.matters(text):
            continue
        done = end
        if not script.covered(start + len(text) // 2):
            quoted = node.type in ("string", "raw_string")
            in_value(migration, script, start + quoted, end - quoted)


def in_toml(migration: Migration, document: TomlFragment) -> None:
    for entry in document.entries:
        is_source = _SOURCE_TOOLS.match(".".join(entry.path))
        if migration.matters(entry.string(document.text)) and not is_source:
            in_value(migration, document, *entry.content(document.text))


def in_lines(migration: Migration, fragment: Fragment) -> None:
    """The lines of a format that has no parser here, less comments and embedded commands."""
    for line in re.finditer(r"(?m)^[ \t]*([^#;\n][^#\n]*)", fragment.text):
        is_section = fragment.language == "ini" and line[1].startswith("[")
        if migration.matters(line[1]) and not is_section and not fragment.covered(line.end(1) - 1):
            in_value(migration, fragment, *line.span(1))


@lru_cache(maxsize=8)
def live_text(fragment: Fragment, *words: str) -> Callable[[int], bool]:
    """Whether a place near a word is a value. In Python that takes a string which is no prose."""
    if not isinstance(fragment, PythonFragment):
        return fragment.is_live
    strings = [s for s in fragment.strings_near(*words) if not is_type_expression(fragment, s)]
    live = Spans(fragment.span(s) for s in strings if type(fragment.parent_of(s)) is not ast.Expr)
    fields = fields_of(fragment, strings)
    return lambda offset: offset in live and offset not in fields


def fields_of(code: PythonFragment, strings: Iterable[ast.AST]) -> Spans:
    """The code inside f-strings."""
    parts = (part for string in strings for part in getattr(string, "values", ()))
    return Spans(code.span(part.value) for part in parts if isinstance(part, ast.FormattedValue))
