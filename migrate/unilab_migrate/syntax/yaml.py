"""YAML as PyYAML nodes, whose marks give character spans. Nothing is constructed or expanded."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import cast

import yaml

from unilab_migrate.syntax.excerpt import Excerpt, indented, refusing
from unilab_migrate.syntax.fragment import Damage, Fragment, Span
from unilab_migrate.syntax.kinds import kind_by_name

MAX_DEPTH = 100
MAX_ALIAS_NODES = 1_000_000
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_COMMAND_KEYS = {
    *("run", "script", "before_script", "after_script", "install", "setup", "bash"),
    *("command", "commands", "cmd", "entrypoint"),
}
#: A block under a file's name is that file, as in a Kubernetes ConfigMap.
_EMBEDDED_FILES = ("python", "yaml", "shell")
_WORKFLOW_EXPRESSION = r"\$\{\{.*?\}\}"
_FOLD = r"[ \t]*\n[ \t]*"

KeyPath = tuple[str | int, ...]


class YamlFragment(Fragment):
    @property
    def documents(self) -> list[yaml.Node]:
        return self._parsed[0]

    @cached_property
    def damage(self) -> list[Damage]:
        return self._parsed[1]

    def span(self, node: yaml.Node) -> Span:
        return node.start_mark.index, node.end_mark.index

    def walk(self) -> Iterator[tuple[KeyPath, yaml.Node | None, yaml.Node]]:
        """Each value in source order, with its path and its key (None in a list or at the top).

        What an alias points to is entered once, at its anchor.
        """
        seen: set[yaml.Node] = set()
        stack: list[tuple[KeyPath, yaml.Node | None, yaml.Node]]
        stack = [((), None, document) for document in reversed(self.documents)]
        while stack:
            path, _, node = entry = stack.pop()
            yield entry
            if node in seen:
                continue
            seen.add(node)
            if isinstance(node, yaml.MappingNode):
                stack += [((*path, _name(key)), key, value) for key, value in node.value[::-1]]
            elif isinstance(node, yaml.SequenceNode):
                stack += [((*path, i), None, item) for i, item in enumerate(node.value)][::-1]

    def entries(self, mapping: yaml.Node) -> Iterator[tuple[yaml.Node, yaml.Node]]:
        """A mapping's named entries, those that it merges with `<<` first."""
        pairs = mapping.value if isinstance(mapping, yaml.MappingNode) else []
        for merged in (value for key, value in pairs if key.value == "<<"):
            for source in merged.value if isinstance(merged, yaml.SequenceNode) else [merged]:
                yield from self.entries(source)
        yield from (pair for pair in pairs if _name(pair[0]) not in ("", "<<"))

    def extent(self, key: yaml.Node, value: yaml.Node) -> Span:
        """Where a value is written. A block's own end mark runs on to whatever comes next."""
        last_key, last = key, value
        while last.start_mark.index >= last_key.end_mark.index:
            if isinstance(last, yaml.ScalarNode) or getattr(last, "flow_style", False):
                start, end = value.start_mark.index, last.end_mark.index
                while end > start and self.text[end - 1] in " \n":
                    end -= 1
                return start, end
            last_key, last = (
                last.value[-1] if isinstance(last, yaml.MappingNode) else (last_key, last.value[-1])
            )
        # An alias has the marks of its anchor.
        alias = re.compile(r"\*[^\s,\]}]+").search(self.text, last_key.end_mark.index)
        end = alias.end() if alias else last_key.end_mark.index
        return (alias.start() if alias and last is value else value.start_mark.index), end

    def scalar(self, node: yaml.ScalarNode) -> Excerpt:
        """The content of a scalar, without its quotes, tag, anchor or margin."""
        start, end = self.span(node)
        properties = re.compile(r"(?:[&!]\S*\s+)*").match(self.text, start, end)
        start = properties.end() if properties else start
        if node.style in ("|", ">"):
            start = min(self.line_span(start)[1] + 1, end)
            if node.style == ">":
                return Excerpt(self.text, start, end, r"(?<=\S)\n +", _unescape, one_line=True)
            margin = re.compile(r"(?m)^( *)\S").search(self.text, start, end)
            return indented(self.text, start, end, margin[1] if margin else "")
        if node.style == "'":
            escapes, encode = f"''|{_FOLD}", lambda text: text.replace("'", "''")
        elif node.style == '"':
            escapes = rf'\\\n[ \t]*|\\["\\/nt]|{_FOLD}'
            encode = lambda text: json.dumps(text, ensure_ascii=False)[1:-1]  # noqa: E731
        else:
            return Excerpt(
                self.text, start, end, _FOLD, _unescape, encode=refusing("#"), one_line=True
            )
        inner = start + 1, end - 1
        return Excerpt(self.text, *inner, escapes, _unescape, encode=encode, one_line=True)

    @cached_property
    def _parsed(self) -> tuple[list[yaml.Node], list[Damage]]:
        text = self.masked()
        try:
            _check_limits(text)
            return list(yaml.compose_all(text, _LOADER)), []
        except yaml.MarkedYAMLError as error:
            offset, cause = error.problem_mark.index if error.problem_mark else 0, error.problem
        except yaml.YAMLError as error:
            offset, cause = 0, str(error).splitlines()[0]
        return [], [Damage(0, len(text), offset, cause or "invalid YAML")]

    def _find_children(self) -> Iterator[Fragment]:
        shells: dict[KeyPath, str] = {}
        scripts: dict[yaml.ScalarNode, tuple[KeyPath, str]] = {}
        for path, _, node in self.walk():
            if not path or not isinstance(node, yaml.ScalarNode):
                continue
            if path[-1] == "shell":
                shells[path[:-1]] = node.value
            key = path[-2] if isinstance(path[-1], int) and len(path) > 1 else path[-1]
            is_command = key in _COMMAND_KEYS or (key == "args" and node.style == "|")
            # One word is an argument or a name, which the rules read as the YAML that it is.
            if is_command and len(node.value.split(maxsplit=1)) > 1:
                scripts.setdefault(node, (path, "shell"))
            elif node.style == "|" and (kind := kind_by_name(str(key))) in _EMBEDDED_FILES:
                scripts.setdefault(node, (path, kind))
        for node, (path, kind) in scripts.items():
            language = "python" if shells.get(path[:-1], "").startswith("python") else kind
            script = self.child(language, self.scalar(node), placeholders=_WORKFLOW_EXPRESSION)
            # Under the other keys, text that does not parse is simply something else.
            if path[-1] == "run" or script.readable:
                yield script

    def _statement_span(self, start: int, end: int) -> Span:
        """The line, and the block that is indented under it."""
        line = self.text[start:end]
        deeper = len(line) - len(line.lstrip()) + 1
        items = "" if line.lstrip().startswith("-") else rf"| {{{deeper - 1}}}- .*"
        block = re.compile(rf"(?:\n(?: {{{deeper}}}.*{items}| *(?:#.*)?$))*", re.MULTILINE)
        found = block.match(self.text, end)
        return start, found.end() if found else end


def _name(key: yaml.Node) -> str:
    return key.value if isinstance(key, yaml.ScalarNode) else ""


def _unescape(escape: str) -> str:
    if escape == "''":
        return "'"
    if escape[0] != "\\":
        return " "
    return "" if escape[1] == "\n" else json.loads(f'"{escape}"')


def _check_limits(text: str) -> None:
    """Refuse, from the flat stream of events, what would overflow the composer or a loader."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    total = from_aliases = 0
    for event in yaml.parse(text, _LOADER):
        total += 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        elif isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 0)
            from_aliases += sizes.get(event.anchor, 0)
        if isinstance(event, yaml.AliasEvent) and any(event.anchor == a for a, _ in opened):
            problem = f"*{event.anchor} stands inside the block that it refers to, so it never ends"
        elif len(opened) > MAX_DEPTH:
            problem = f"it nests deeper than the limit of {MAX_DEPTH} levels"
        elif from_aliases > MAX_ALIAS_NODES:
            problem = f"its aliases expand past the limit of {MAX_ALIAS_NODES:,} nodes"
        else:
            continue
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=cast(yaml.Mark, event.start_mark))
