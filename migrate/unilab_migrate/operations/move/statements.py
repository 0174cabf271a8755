"""Writes an import statement again, as several when its names part, keeping its comments."""

import ast
import re
from typing import NamedTuple

from unilab_migrate.engine.rule import Edit
from unilab_migrate.syntax.python import PythonFragment

Statement = ast.Import | ast.ImportFrom
_PRAGMA = re.compile(r"#\s*(noqa|type:|pyright:|pylint:|isort:|ruff:|pragma)", re.IGNORECASE)
_LINE_LENGTH = 88


class Imported(NamedTuple):
    """`from module import name as alias`. Without a module, `import name as alias`."""

    module: str
    name: str
    alias: str | None = None

    def __str__(self) -> str:
        return f"{self.name} as {self.alias}" if self.alias else self.name


class _Item(NamedTuple):
    text: str
    comments_above: list[str]
    comment: str


def as_written(statement: Statement, alias: ast.alias) -> Imported:
    return Imported(getattr(statement, "module", None) or "", alias.name, alias.asname)


def rewritten(
    code: PythonFragment, statement: Statement, changes: dict[ast.alias, list[Imported]]
) -> list[Edit]:
    """The edits that put `changes` in place of some of the statement's aliases."""
    new = {a: changes.get(a) or [as_written(statement, a)] for a in statement.names}
    modules = {entry.module for entries in new.values() for entry in entries}
    start, end = code.span(statement)
    if isinstance(statement, ast.Import):
        separator = _separator(code, statement)
        joint = ", " if len(new) > 1 else f"{separator}import "
        plain = {alias: [str(e) for e in new[alias] if not e.module] for alias in changes}
        names = dict.fromkeys(e for alias in changes for e in new[alias] if e.module)
        after = "".join(f"{separator}from {entry.module} import {entry}" for entry in names)
        edits = [Edit(*code.span(alias), joint.join(plain[alias])) for alias in changes]
        return [*edits, Edit(end, end, after)]
    if len(modules) > 1 or "" in modules or any(len(entries) > 1 for entries in new.values()):
        return [Edit(start, end, _split(code, statement, new))]
    head = re.compile(r"from[\s\\]+(.*?)[\s\\]+import\b", re.DOTALL).match(code.text, start)
    edits = [Edit(*head.span(1), modules.pop())] if head else []
    changed = (
        alias for alias in changes if str(new[alias][0]) != str(as_written(statement, alias))
    )
    return edits + [Edit(*code.span(alias), str(new[alias][0])) for alias in changed]


def _indent(code: PythonFragment, offset: int) -> str:
    return code.text[code.line_span(offset)[0] : offset]


def _separator(code: PythonFragment, statement: Statement) -> str:
    """What joins the new statements. After `if x:`, a new line would leave the block."""
    start, end = code.span(statement)
    indent, after = _indent(code, start), code.text[end : code.line_span(end)[1]]
    if indent.strip() or not code.allows_newline(start):
        return "; "
    return f"  {after.strip()}\n{indent}" if _PRAGMA.match(after.strip()) else f"\n{indent}"


def _split(
    code: PythonFragment, statement: ast.ImportFrom, new: dict[ast.alias, list[Imported]]
) -> str:
    start, end = code.span(statement)
    opening, items, closing = _comments(code, statement)
    groups: dict[str, list[_Item]] = {}
    for alias, item in zip(statement.names, items, strict=True):
        for index, entry in enumerate(new[alias]):
            head = f"from {entry.module} import" if entry.module else "import"
            own = item._replace(text=str(entry)) if index == 0 else _Item(str(entry), [], "")
            groups.setdefault(head, []).append(own)
    stacked = "(" in code.text[start:end] and statement.lineno != statement.end_lineno
    outer = re.match(r"[ \t]*", _indent(code, start))[0]  # type: ignore[index]
    inner = _indent(code, code.span(statement.names[-1])[0])
    inner = inner if inner.isspace() else f"{outer}    "
    pieces = []
    for index, (head, members) in enumerate(groups.items()):
        remark = opening if index == 0 or _PRAGMA.match(opening) else ""
        below = closing if index == len(groups) - 1 else []
        line = f"{head} {', '.join(member.text for member in members)}"
        commented = remark or below or any(m.comment or m.comments_above for m in members)
        short = len(outer + line) <= _LINE_LENGTH and not commented
        if short or not stacked or head == "import":
            pieces.append(line)
            continue
        lines = []
        for member in members:
            lines += [*member.comments_above, f"{member.text},  {member.comment}".rstrip()]
        body = "".join(f"\n{inner}{text}" for text in (*lines, *below))
        pieces.append(f"{f'{head} (  {remark}'.rstrip()}{body}\n{outer})")
    return _separator(code, statement).join(pieces)


def _comments(
    code: PythonFragment, statement: ast.ImportFrom
) -> tuple[str, list[_Item], list[str]]:
    """The comment after `(`, those above and beside each name, and those before `)`."""
    start, end = code.span(statement)
    spans = [code.span(alias) for alias in statement.names]
    beside, above = [], []
    for gap_start, gap_end in zip(
        [start, *(span[1] for span in spans)], [*(span[0] for span in spans), end], strict=True
    ):
        first_line, _, later_lines = code.text[gap_start:gap_end].partition("\n")
        beside.append("".join(re.findall(r"#.*", first_line)))
        above.append(re.findall(r"#.*", later_lines))
    items = [_Item("", *comments) for comments in zip(above[:-1], beside[1:], strict=True)]
    return beside[0], items, above[-1]
