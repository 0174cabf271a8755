"""Writes docs/api.md from the docstrings of the public names in `unilab`."""

import ast
import inspect
import re
import textwrap
from pathlib import Path
from typing import Any

import unilab
from unilab.training.compare import Comparison, Overview

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
_INTRODUCTION = """\
# API reference

This page is generated from docstrings by `python -m tools.api_reference`. Bad input raises
`unilab.rl.contracts.errors.UnilabError`. With the add-on, import each name from the
module given under it.
"""
_FIRST = ("train", "Progress", "load", "Policy", "export", "evaluate", "compare")


def render() -> str:
    public = [getattr(unilab, name) for name in dict.fromkeys((*_FIRST, *unilab.__all__))]
    return "\n".join([_INTRODUCTION, *map(_entry, [*public, Comparison, Overview])])


def _entry(thing: Any) -> str:
    prefix = "unilab." if thing.__name__ in unilab.__all__ else ""
    text = f"## {prefix}{thing.__name__}\n\nIn `{thing.__module__}`.\n\n"
    if not inspect.isclass(thing):
        return f"{text}```text\n{_signature(thing)}\n```\n\n{_prose(thing)}\n"
    text += f"{_prose(thing)}\n"
    for name, method in vars(thing).items():
        if inspect.isfunction(method) and (name == "__call__" or not name.startswith("_")):
            text += f"\n### `{_signature(method)}`\n\n{_prose(method)}\n"
    return text


def _signature(function: Any) -> str:
    """From the source, so that types keep the names that they were written with."""
    node: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    arguments = re.sub(r"^self(, )?", "", ast.unparse(node.args))
    arguments, result = arguments.replace("=", " = "), ast.unparse(node.returns).strip("'")
    line = f"{node.name}({arguments}) -> {result}"
    if len(line) <= 100:
        return line
    rows = "".join(f"    {one},\n" for one in re.split(r", (?=\*|\w+:)", arguments))
    return f"{node.name}(\n{rows}) -> {result}"


def _prose(thing: Any) -> str:
    """A docstring in Google's style, with its lists as tables."""
    blocks = []
    for block in (inspect.getdoc(thing) or "").split("\n\n"):
        heading, *rows = re.sub(r"\n {8}", " ", block).split("\n    ")
        if heading in ("Args:", "Attributes:"):
            cells = (row.split(": ", 1) for row in rows)
            header = f"| {'Argument' if heading == 'Args:' else 'Attribute'} | Meaning |\n|---|---|"
            block = "\n".join([header, *(f"| `{name}` | {meaning} |" for name, meaning in cells)])
        elif heading == "Returns:":
            block = f"**Returns:** {' '.join(rows)}"
        blocks.append(block)
    return "\n\n".join(blocks)


if __name__ == "__main__":
    PAGE.write_text(render())
