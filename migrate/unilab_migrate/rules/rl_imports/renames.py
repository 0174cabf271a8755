"""Renames a variable wherever it is used, `__all__` and quoted annotations included."""

from __future__ import annotations

import ast
import re

from unilab_migrate.engine.rule import Edit
from unilab_migrate.formats.python import PythonFragment
from unilab_migrate.formats.scopes import Scope
from unilab_migrate.rules.rl_imports.symbols import called_name, enclosing, text_of

_DYNAMIC = re.compile(r"\b(globals|locals|vars|eval|exec)\(|sys\.modules\[__name__")
_TAKE_TYPES = ("cast", "TypeVar", "ForwardRef", "NewType", "assert_type")
_GENERICS = re.compile(r"(\w+\.)*(Optional|Union|Type|type|Callable|list|List|Sequence|tuple)")


def renamed_uses(code: PythonFragment, owner: Scope, old: str, new: str) -> list[Edit] | None:
    """None when some use cannot be renamed, so that the variable has to keep its name."""
    edits = [Edit(*code.span(use), new) for use in code.scopes.uses(old, owner)]
    if any(re.match(r"\s*=[}!:]", code.text[edit.end : edit.end + 8]) for edit in edits):
        return None  # f"{name=}" prints the name.
    word = re.compile(rf"(?<![\w.]){old}\b")
    for node in code.near(old):
        if isinstance(node, ast.Global | ast.Nonlocal) and old in node.names:
            return None
        text = text_of(node)
        if text is None or not word.search(text):
            continue
        if _names_a_variable(code, node, text == old):
            if code.scopes.owner(old, code.scopes.of(node)) is owner:
                hits = word.finditer(code.text, *code.span(node))
                edits += [Edit(*hit.span(), new) for hit in hits]
        elif _DYNAMIC.search(code.text) or re.search(rf"(?m)^\s*(>>>|\.\.\.) .*\b{old}\b", text):
            return None
    in_magic = code.file.kind == "notebook" and re.search(rf"(?m)^\s*[%!?].*\b{old}\b", code.text)
    if in_magic or any(code.skipped(edit.start) for edit in edits):
        return None
    return edits


def is_type_expression(code: PythonFragment, string: ast.AST) -> bool:
    """Whether a string is an annotation, or a type handed to `cast` or a generic."""
    node, holder = string, code.parent_of(string)
    while holder is not None:
        if isinstance(holder, ast.Subscript):
            generic = code.source(holder.value)
            first = getattr(holder.slice, "elts", [holder.slice])[0]
            in_metadata = generic.endswith("Annotated") and string not in ast.walk(first)
            if generic.endswith("Literal") or in_metadata:
                return False
            if _GENERICS.fullmatch(generic):
                return True
        elif isinstance(holder, ast.Call):
            is_value = called_name(holder) == "cast" and node not in holder.args[:1]
            return called_name(holder) in _TAKE_TYPES and not is_value
        elif isinstance(holder, ast.arg | ast.stmt):
            annotation = getattr(holder, "annotation", None) or getattr(holder, "returns", None)
            is_alias = annotation is not None and code.source(annotation).endswith("TypeAlias")
            return node is annotation or is_alias
        node, holder = holder, code.parent_of(holder)
    return False


def _names_a_variable(code: PythonFragment, string: ast.AST, exact: bool) -> bool:
    listed = code.source(enclosing(code, string, ast.stmt)).startswith("__all__")
    return (exact and listed) or is_type_expression(code, string)
