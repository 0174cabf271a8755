"""Paths into a config object: attributes, subscripts, `.get`, `getattr` and `OmegaConf.select`."""

import ast
import re
from typing import NamedTuple

from unilab_migrate.analysis.config.schema import Schema
from unilab_migrate.analysis.python.accesses import Access, as_access
from unilab_migrate.syntax.nodes import FUNCTIONS, assigned_value, called_name, enclosing
from unilab_migrate.syntax.python import PythonFragment

_SECTION_NAME = re.compile(r"_*(\w+)_(?:cfg|conf|config|dict)")
_MAX_STEPS = 40
Path = tuple[str, ...]


class Chain(NamedTuple):
    #: The expression that it starts from, and that variable's name.
    origin: ast.expr
    root: str
    path: Path
    #: The path from the last part that starts a known key.
    key: str
    #: Only the steps written in this expression, and not those behind an alias. Last first.
    steps: tuple[Access, ...]


def as_step(node: ast.AST) -> Access | None:
    """An access with a literal name."""
    access = as_access(node)
    return access if access and access.name else None


def names_in(step: Access) -> list[str]:
    return (step.name or "").split(".")


def sole_value(code: PythonFragment, name: ast.expr) -> ast.expr | None:
    bindings = code.scopes.bindings(name)
    return assigned_value(code, bindings[0]) if len(bindings) == 1 else None


class Chains:
    def __init__(self, schema: Schema, code: PythonFragment) -> None:
        self._schema, self._code = schema, code

    def of(self, node: ast.expr) -> Chain:
        """The path that an expression takes, through variables that are bound once."""
        path: Path = ()
        steps: list[Access] = []
        is_written_here = True
        for _ in range(_MAX_STEPS):
            if step := as_step(node):
                path, node = (*names_in(step), *path), step.owner
                steps += [step] * is_written_here
            elif isinstance(node, ast.BoolOp):  # `config.get("actor") or {}`
                node = node.values[0]
            elif (value := sole_value(self._code, node)) and _is_path(value):
                node, is_written_here = value, False
            else:
                break
        root = node.id if isinstance(node, ast.Name) else ""
        path = (self._section_named(root), *path)
        starts = [at for at, name in enumerate(path) if name in self._schema.anchors]
        return Chain(node, root, path, ".".join(path[starts[-1] :]) if starts else "", (*steps,))

    def _section_named(self, name: str) -> str:
        """`actor` for a variable named like `actor_cfg`; any other name as it is."""
        match = _SECTION_NAME.fullmatch(name)
        return match[1] if match and match[1] in self._schema.sections else name

    def is_config(self, chain: Chain, step: Access) -> bool | None:
        """Whether the section in a chain is a config, and not an object of the same name."""
        above = (chain.root, *chain.path[1 : len(chain.path) - chain.key.count(".") - 1])
        if chain.path[1:] == (*chain.key.split("."),) and self.is_composed(chain.origin):
            return True
        is_item = step.is_item or "." in (step.name or "")
        how = "item" if is_item else "function" if step.key else "attribute"
        return self._schema.is_config(above, chain.key, how)

    def is_composed(self, variable: ast.expr) -> bool:
        """Whether it is the whole config, as Hydra's `compose` or `main` gives it."""
        code = self._code
        match code.scopes.bindings(variable):
            case [ast.arg() as parameter]:
                function = enclosing(code, parameter, FUNCTIONS)
                marks = map(code.source, function.decorator_list if function else ())
                is_main = any(mark.startswith("hydra.main(") for mark in marks)
                return is_main and function.args.args[:1] == [parameter]
        return "hydra" in code.text and called_name(sole_value(code, variable)) == "compose"

    def section_held_by(self, holder: Path, place: ast.AST) -> str | None:
        """The section that an attribute or a variable may hold, though its path does not say so."""
        if (named := self._section_named(holder[-1])) in self._schema.sections:
            return named
        cls = enclosing(self._code, place, ast.ClassDef)
        classes = [cls.name, *map(self._code.source, cls.bases)] if cls else []
        return self._schema.section_in_class(holder, classes)

    def may_be_section(self, step: Access, old: str) -> bool:
        """Whether an access may take the section that holds an old key, from a config."""
        chain, above = self.of(step.node), tuple(old.split(".")[:-1])
        path = chain.path[1:]
        if path[-len(above) :] != above[-len(path) :]:
            return False
        whole = chain._replace(path=(*chain.path[: -len(above)], *old.split(".")), key=old)
        return len(path) < len(above) or self.is_config(whole, step) is not False


def _is_path(value: ast.expr) -> bool:
    return as_step(value.values[0] if isinstance(value, ast.BoolOp) else value) is not None
