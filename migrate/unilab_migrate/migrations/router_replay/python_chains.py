"""Paths into a config object: attributes, subscripts, `.get`, `getattr` and `OmegaConf.select`."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from unilab_migrate.migrations.router_replay.settings import NAME, Move, Site
from unilab_migrate.operations.mappings import ByHand
from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.nodes import called_name
from unilab_migrate.syntax.python import PythonFragment

_LOOKUP_METHODS = ("get", "pop", "setdefault")
_LOOKUP_FUNCTIONS = ("getattr", "hasattr", "setattr", "delattr", "select", "update", "is_missing")
_ROLE_NAME = re.compile(r"_*(actor|ref)_(?:cfg|conf|config|dict)")
_MAX_STEPS = 40


class Step(NamedTuple):
    """`node` looks up the key that `key` spells, or an attribute, in `receiver`."""

    node: ast.expr
    receiver: ast.expr
    names: tuple[str, ...]
    key: ast.expr | None


class Chain(NamedTuple):
    root: str
    path: tuple[str, ...]
    steps: tuple[Step, ...]
    """Only those written in this expression, and not those behind an alias."""

    @property
    def key(self) -> str:
        """The path from the last part that verl's config is known to have."""
        anchors = ("actor", "ref", "rollout", "model_engine")
        starts = [index for index, name in enumerate(self.path) if name in anchors]
        return ".".join(self.path[starts[-1] :]) if starts else ""


def step_of(node: ast.expr) -> Step | None:
    match node:
        case ast.Attribute(value=receiver, attr=name):
            return Step(node, receiver, (name,), None)
        case ast.Subscript(value=receiver, slice=ast.Constant(value=str(name)) as key):
            return Step(node, receiver, tuple(name.split(".")), key)
        case ast.Call(
            func=ast.Attribute(value=receiver, attr=method),
            args=[ast.Constant(value=str(name)) as key, *_],
        ) if method in _LOOKUP_METHODS:
            return Step(node, receiver, tuple(name.split(".")), key)
        case ast.Call(args=[receiver, ast.Constant(value=str(name)) as key, *_]) if (
            called_name(node) in _LOOKUP_FUNCTIONS
        ):
            return Step(node, receiver, tuple(name.split(".")), key)
        case ast.Compare(
            left=ast.Constant(value=str(name)) as key,
            ops=[ast.In() | ast.NotIn()],
            comparators=[receiver],
        ) if name == NAME:
            return Step(node, receiver, (name,), key)
    return None


def chain_of(code: PythonFragment, node: ast.expr) -> Chain:
    """The path that an expression takes, through variables that are bound once."""
    path: tuple[str, ...] = ()
    steps: list[Step] = []
    is_written_here = True
    for _ in range(_MAX_STEPS):
        if step := step_of(node):
            path, node = step.names + path, step.receiver
            steps += [step] * is_written_here
        elif isinstance(node, ast.BoolOp):  # `config.get("actor") or {}`
            node = node.values[0]
        elif isinstance(node, ast.Name) and (value := sole_value(code, node)) and _is_path(value):
            node, is_written_here = value, False
        else:
            break
    root = node.id if isinstance(node, ast.Name) else ""
    return Chain(root, (role_of(root), *path), tuple(steps))


def role_of(name: str) -> str:
    """`actor` for a variable named like `actor_cfg`; any other name as it is."""
    match = _ROLE_NAME.fullmatch(name)
    return match[1] if match else name


def sole_value(code: PythonFragment, name: ast.Name) -> ast.expr | None:
    bindings = code.scopes.bindings(name)
    statement = code.parent_of(bindings[0]) if len(bindings) == 1 else None
    return statement.value if isinstance(statement, ast.Assign | ast.AnnAssign) else None


def is_config(chain: Chain, step: Step) -> bool:
    """Whether the `actor` in a chain is a config, and not a worker or a model of that name."""
    above = chain.path[: len(chain.path) - len(chain.key.split("."))]
    by_key = step.key is not None and (not isinstance(step.node, ast.Call) or step.names[0] != NAME)
    is_mapping = by_key or (isinstance(step.node, ast.Call) and called_name(step.node) == "get")
    return is_mapping or above not in ((), ("self",)) or chain.root not in ("actor", "ref", "self")


def actor_holders(code: PythonFragment) -> set[tuple[str, ...]]:
    """The paths of the attributes and parameters that this file hands an actor's config to."""
    holders: set[tuple[str, ...]] = set()
    for node in code.near("actor"):
        if not isinstance(node, ast.expr) or not (step := step_of(node)):
            continue
        chain, parent = chain_of(code, node), code.parent_of(node)
        if chain.key != "actor" or not is_config(chain, step):
            continue
        if isinstance(parent, ast.Assign | ast.AnnAssign) and parent.value is node:
            targets = parent.targets if isinstance(parent, ast.Assign) else [parent.target]
            holders.update(chain_of(code, t).path for t in targets if step_of(t))
        elif isinstance(parent, ast.keyword) and parent.arg:
            holders.update({(parent.arg,), ("self", parent.arg)})
        elif isinstance(parent, ast.Call) and node in parent.args:
            for name in _parameters(code, called_name(parent), parent.args.index(node)):
                holders.update({(name,), ("self", name)})
    return holders


def _parameters(code: PythonFragment, called: str, index: int) -> Iterator[str]:
    """The parameter at `index` of each function or class of that name in this file."""
    for node in code.near(called) if called else ():
        if getattr(node, "name", None) != called:
            continue
        for function in node.body if isinstance(node, ast.ClassDef) else [node]:
            if isinstance(function, ast.FunctionDef) and function.name in (called, "__init__"):
                names = [one.arg for one in function.args.args if one.arg not in ("self", "cls")]
                yield from names[index : index + 1]


def _is_path(value: ast.expr) -> bool:
    return step_of(value.values[0] if isinstance(value, ast.BoolOp) else value) is not None


class ChainSite(Site):
    """The step of a chain that looks up `router_replay`."""

    def __init__(self, code: PythonFragment, step: Step) -> None:
        start, end = code.span(step.key or step.node)
        super().__init__(code, max(code.text.rfind(NAME, start, end), start))
        self._code, self._step = code, step

    def move(self, move: Move) -> list[Edit]:
        node, receiver, names, key = self._step
        function = called_name(node) if isinstance(node, ast.Call) else ""
        if key is None or len(names) > 1 or function in ("select", "update", "is_missing"):
            return super().move(move)
        start, end = self._code.span(key)
        engine = self._code.source(key).replace(NAME, move.engine)
        dropped = [edit for site in move.replaced for edit in site.delete()]
        if isinstance(node, ast.Subscript):
            return [Edit(start, start, f"{engine}]["), *dropped]
        if function == "get":
            return [Edit(start, start, f"{engine}, {{}}).get(")]
        if isinstance(node, ast.Call) and function in ("getattr", "hasattr"):
            start, end = self._code.span(receiver)
            if function == "getattr" and len(node.args) == 2:
                return [Edit(start, start, "getattr("), Edit(end, end, f", {engine})")]
            return [Edit(start, start, "getattr("), Edit(end, end, f", {engine}, None)")]
        raise ByHand(
            f"verl 0.9.1 has no actor.router_replay: do this to actor.{move.engine} instead, or "
            "remove it"
        )
