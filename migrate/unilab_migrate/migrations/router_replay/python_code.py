"""Follow Python code, without running it, to learn which settings end up in which config."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial

from unilab_migrate.migrations.router_replay.config_index import ConfigIndex, is_old
from unilab_migrate.migrations.router_replay.entry_sites import EntrySite
from unilab_migrate.migrations.router_replay.python_chains import (
    Chain,
    ChainSite,
    actor_holders,
    chain_of,
    is_config,
    role_of,
    sole_value,
    step_of,
)
from unilab_migrate.migrations.router_replay.python_literals import Literals
from unilab_migrate.migrations.router_replay.settings import (
    ALWAYS,
    DEFAULTS,
    ENGINES,
    NAME,
    Guard,
    Setting,
    branch,
    inherited,
    matters,
    old_key,
)
from unilab_migrate.migrations.router_replay.variables import Variables
from unilab_migrate.operations.mappings import remove_lines
from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.nodes import called_name, enclosing
from unilab_migrate.syntax.python import PythonFragment

_Function = ast.FunctionDef | ast.AsyncFunctionDef
#: Calls that give back a part of a config. Any other may be running a whole one.
_BUILDERS = {
    *("list", "tuple", "dict", "copy", "deepcopy", "create", "from_dotlist", "merge"),
    *("split", "join", "format", "dedent", "strip"),
}
_DOUBT = (
    "if this is verl's actor config, use its megatron.router_replay or veomni.router_replay, as "
    "verl 0.9.1 drops the key. If it is not, nothing changes"
)
_EXTENDERS = ("append", "extend", "insert", "update")


class PythonReader:
    """Reads one scope. A function is read after the scope that defines it, with its variables."""

    def __init__(
        self, config_index: ConfigIndex, code: PythonFragment, outer: "PythonReader | None" = None
    ) -> None:
        self._config_index, self._code = config_index, code
        self._variables: Variables = Variables(outer._variables if outer else None)
        self._actor_holders: Callable[[], set[tuple[str, ...]]] = (
            outer._actor_holders if outer else cache(partial(actor_holders, code))
        )
        self._literals = Literals(config_index, code, self._variables)
        self._functions: list[_Function] = []
        #: What is read from and written to each config object, by the name that holds it.
        self._touched: dict[str, list[Setting]] = defaultdict(list)

    def read(self, body: list[ast.stmt]) -> None:
        """Raises `TooTangled`."""
        self._block(body, ALWAYS)
        for root in list(self._touched):
            self._close(root)
        for function in self._functions:
            start, end = self._code.span(function)
            if self._code.text.find(NAME, start, end) >= 0 or self._holds_old_keys():
                PythonReader(self._config_index, self._code, self)._function(function)

    def _holds_old_keys(self) -> bool:
        return any(is_old(s) for held in self._variables.held.values() for s in held)

    def _function(self, function: _Function) -> None:
        names = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
        self._other(function.args, ALWAYS)
        for name in names:
            self._variables.assign(name, [], ALWAYS)
        for decorator in function.decorator_list:
            settings = self._literals.collect(decorator, ALWAYS)
            if names and isinstance(decorator, ast.Call) and called_name(decorator) == "main":
                self._variables.assign(names[0], settings, ALWAYS)
            self._config_index.add_if_unused(settings)
        self.read(function.body)

    def _block(self, body: list[ast.stmt], guard: Guard) -> None:
        for statement in body:
            if isinstance(statement, _Function):
                self._functions.append(statement)
            elif isinstance(statement, ast.If):
                self._conditional(statement, guard)
            elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
                self._assignment(statement, body, guard)
            elif not (isinstance(statement, ast.Expr) and self._call(statement, body, guard)):
                self._other(statement, guard)

    def _conditional(self, statement: ast.If, guard: Guard) -> None:
        choice = object()
        arms = guard | {(choice, 0)}, guard | {(choice, 1)}
        self._uses(statement.test, guard)
        self._learn_strategy(statement.test, *arms)
        self._block(statement.body, arms[0])
        self._block(statement.orelse, arms[1])

    def _learn_strategy(self, test: ast.expr, if_true: Guard, if_false: Guard | None) -> None:
        """Inside `if config.actor.strategy == "megatron":` the engine is known."""
        is_conjunction = isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And)
        for part in test.values if isinstance(test, ast.BoolOp) else [test]:
            chain = chain_of(self._code, part.left) if isinstance(part, ast.Compare) else None
            if not isinstance(part, ast.Compare) or not chain or chain.key != "actor.strategy":
                continue
            name = self._literals.spelled(part.comparators[0])[0]
            is_equal = isinstance(part.ops[0], ast.Eq) and (is_conjunction or part is test)
            is_unequal = isinstance(part.ops[0], ast.NotEq) and part is test
            for guard, is_known in ((if_true, is_equal), (if_false, is_unequal)):
                if guard is not None:
                    setting = Setting(chain.key, name if is_known else None, when=guard)
                    self._touched[chain.root].append(setting)

    def _other(self, statement: ast.AST, guard: Guard) -> None:
        if isinstance(statement, ast.Assert):
            self._learn_strategy(statement.test, guard, None)
        runs_once = isinstance(statement, ast.With | ast.AsyncWith | ast.ClassDef | ast.Try)
        for name, value in ast.iter_fields(statement):
            children = value if isinstance(value, list) else [value]
            if children and isinstance(children[0], ast.stmt):
                self._block(children, guard if runs_once and name == "body" else branch(guard))
                continue
            for child in children:
                if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
                    self._variables.assign(child.id, [], guard)
                elif isinstance(child, ast.expr):
                    self._uses(child, guard)
                    self._literals.consume(child, guard, is_looped=name == "iter")
                elif isinstance(child, ast.AST):
                    self._other(child, guard)

    def _assignment(
        self,
        statement: ast.Assign | ast.AnnAssign | ast.AugAssign,
        body: list[ast.stmt],
        guard: Guard,
    ) -> None:
        value = statement.value
        if value is None:
            return
        self._uses(value, guard)
        for target in (
            statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        ):
            chain = chain_of(self._code, target)
            if step_of(target) and matters(chain.key):
                self._write(chain, value, self._removal(statement, body), guard)
                continue
            name = self._code.source(target)
            settings = self._literals.collect(value, guard, path=_base(chain))
            if isinstance(value, ast.Call) and called_name(value) not in _BUILDERS:
                self._config_index.add(settings)
            if isinstance(statement, ast.AugAssign):
                self._variables.extend(name, settings, guard)
            else:
                self._close(name)
                self._variables.assign(name, settings, guard)
            self._config_index.add_if_unused(self._variables.settings(name, ALWAYS))

    def _call(self, statement: ast.Expr, body: list[ast.stmt], guard: Guard) -> bool:
        """Take `overrides.append(...)` or `OmegaConf.update(...)` as the assignment that it is."""
        call = statement.value
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Attribute):
            return False
        if called_name(call) not in _EXTENDERS or not call.args:
            return False
        removal, chain = self._removal(statement, body), chain_of(self._code, call)
        if chain.steps and len(call.args) > 2 and matters(chain.key):
            self._write(chain, call.args[2], removal, guard)
            return True
        self._uses(call, guard)
        name, path = (
            self._code.source(call.func.value),
            _base(chain_of(self._code, call.func.value)),
        )
        settings = self._literals.collect(call.args[-1], guard, removal, path)
        is_whole = isinstance(call.args[-1], ast.List | ast.Dict | ast.Name)
        if is_whole and called_name(call) == "append":
            self._config_index.add_if_unused(settings)  # one more command, not one more argument
        else:
            self._variables.extend(name, settings, guard)
            self._config_index.add_if_unused(self._variables.settings(name, ALWAYS))
        return True

    def _write(
        self, chain: Chain, value: ast.expr, removal: list[Edit] | None, guard: Guard
    ) -> None:
        site = self._site(chain)
        if site:
            site.allow_deletion(removal)
            if isinstance(value, ast.Call) and chain.key.endswith(NAME):
                site.obstacle = (
                    "the engine's key takes an EngineRouterReplayConfig: move it by hand"
                )
            elif self._lacks_engine_block(chain):
                site.obstacle = "this config is built here with no engine block: add one by hand"
        elif old_key(chain.key):
            return
        fields = {"": value}
        if isinstance(value, ast.Dict) and value.keys and chain.key.endswith(NAME):
            names = [f".{getattr(key, 'value', '?')}" for key in value.keys]
            fields = dict(zip(names, value.values, strict=True))
        for name, field in fields.items():
            setting = Setting(chain.key + name, *self._literals.spelled(field), site, when=guard)
            self._touched[chain.root].append(setting)

    def _lacks_engine_block(self, chain: Chain) -> bool:
        """Whether the object is a dict literal, in which `["megatron"]` would be a KeyError."""
        root = chain.steps[-1].receiver
        value = sole_value(self._code, root) if isinstance(root, ast.Name) else None
        if isinstance(value, ast.Call) and value.args:
            value = value.args[0]
        # An old entry brings the block with it as it moves.
        blocks = tuple(f"actor.{name}" for name in (*ENGINES, NAME))
        held = self._variables.settings(chain.root, ALWAYS)
        return isinstance(value, ast.Dict) and not any(s.key.startswith(blocks) for s in held)

    def _uses(self, expression: ast.expr, guard: Guard) -> None:
        """Note each read of a config in an expression."""
        stack: list[tuple[ast.AST, Guard]] = [(expression, guard)]
        while stack:
            node, guard = stack.pop()
            if isinstance(node, ast.IfExp):
                choice = object()
                arms = guard | {(choice, 0)}, guard | {(choice, 1)}
                self._learn_strategy(node.test, *arms)
                stack += [(node.test, guard), (node.body, arms[0]), (node.orelse, arms[1])]
            elif isinstance(node, ast.expr) and step_of(node):
                chain = chain_of(self._code, node)
                self._read(chain, guard)
                inside = {
                    part
                    for step in chain.steps
                    for part in (step.node, getattr(step.node, "func", None))
                }
                for step in chain.steps:
                    stack += [
                        (c, guard) for c in ast.iter_child_nodes(step.node) if c not in inside
                    ]
                if chain.steps[-1].receiver not in ast.iter_child_nodes(chain.steps[-1].node):
                    stack.append((chain.steps[-1].receiver, guard))
            else:
                stack += [(child, guard) for child in ast.iter_child_nodes(node)]

    def _read(self, chain: Chain, guard: Guard) -> None:
        site = self._site(chain)
        if not matters(chain.key) or (old_key(chain.key) and not site):
            return
        # A lookup with a default, or of the strategy, works on any engine and so tells nothing.
        is_probe = any(isinstance(step.node, ast.Call) for step in chain.steps)
        if NAME in chain.path or (chain.key.count(".") > 1 and not is_probe):
            when = branch(guard) if is_probe and not old_key(chain.key) else guard
            self._touched[chain.root].append(Setting(chain.key, None, "", site, True, when=when))

    def _site(self, chain: Chain) -> ChainSite | None:
        step = next((step for step in chain.steps if NAME in step.names), None)
        if step and not matters(chain.key) and self._may_be_actors(chain, step.node):
            doubt = self._config_index.site(ChainSite(self._code, step))
            doubt.obstacle = _DOUBT
            self._config_index.add([Setting(f"actor.{NAME}", None, site=doubt, is_read=True)])
        if step is None or not matters(chain.key):
            return None
        site = self._config_index.site(ChainSite(self._code, step))
        if old_key(chain.key) and not is_config(chain, step):
            is_likely = chain.path[-1] in DEFAULTS or isinstance(step.node, ast.Call)
            if not is_likely or not chain.key.startswith("actor."):
                return None
            site.obstacle = _DOUBT
        return site

    def _may_be_actors(self, chain: Chain, node: ast.AST) -> bool:
        """Whether `router_replay` is looked up in something that may hold the actor's config."""
        holder = chain.path[: chain.path.index(NAME)]
        if role_of(holder[-1]) == "actor" or holder in self._actor_holders():
            return True
        # In verl's own `MegatronPPOActor`, `self.config` is the actor's.
        cls = enclosing(self._code, node, ast.ClassDef)
        classes = [cls.name, *map(self._code.source, cls.bases)] if cls else []
        return holder == ("self", "config") and any(name.endswith("PPOActor") for name in classes)

    def _close(self, root: str) -> None:
        if touched := self._touched.pop(root, None):
            held = inherited(self._variables.settings(root, ALWAYS))
            self._config_index.add([*held, *touched])
            _keep_entries_in_use(held, touched)

    def _removal(self, statement: ast.stmt, body: list[ast.stmt]) -> list[Edit] | None:
        """Delete a statement that has its lines to itself. A block left empty gets `pass`."""
        code = self._code
        start, end = code.span(statement)
        if code.text.find(NAME, start, end) < 0:
            return None
        lines = code.line_span(start)[0], code.line_span(end)[1]
        around = (code.text[lines[0] : start] + code.text[end : lines[1]]).strip()
        is_simple = len(getattr(statement, "targets", ())) < 2 and around[:1] in ("", "#")
        if not is_simple or not code.allows_newline(start):
            return None
        is_needed = statement is body[0] and all(_may_go(code.source(other)) for other in body)
        return [Edit(start, end, "pass") if is_needed else remove_lines(code, lines)]


def _keep_entries_in_use(held: list[Setting], touched: list[Setting]) -> None:
    """A dict has no defaults to fall back on, so its only entry for a lookup must move, not go."""
    if any(NAME in setting.key and not old_key(setting.key) for setting in held):
        return
    blocks = {setting.key.partition(NAME)[0] for setting in touched if is_old(setting)}
    for setting in held:
        if isinstance(setting.site, EntrySite) and setting.key.partition(NAME)[0] in blocks:
            setting.site.can_delete = False


def _may_go(statement: str) -> bool:
    """Whether this rule might delete it: an old key, or an engine's key at its default."""
    is_on_engine = re.search(rf"({'|'.join(ENGINES)})\W+{NAME}", statement)
    return NAME in statement and (
        not is_on_engine or bool(re.search("disabled|None|null", statement))
    )


def _base(chain: Chain) -> tuple[str, ...]:
    """Where in a config a value lands when it is assigned to `chain`."""
    return (chain.path[-1],) if chain.path[-1] in ("actor", "ref") else ()
