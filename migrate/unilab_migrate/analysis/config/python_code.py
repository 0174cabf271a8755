"""Follow Python code, without running it, to learn which settings end up in which config."""

import ast
from collections import defaultdict

from unilab_migrate.analysis.config.held_settings import Variables
from unilab_migrate.analysis.config.index import Index
from unilab_migrate.analysis.config.python_chains import (
    Chain,
    Chains,
    as_step,
    names_in,
    sole_value,
)
from unilab_migrate.analysis.config.python_literals import Literals
from unilab_migrate.analysis.config.settings import (
    ALWAYS,
    Config,
    Guard,
    Setting,
    Site,
    arms,
    branch,
    inherited,
)
from unilab_migrate.dotted import leaf
from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.mappings import remove_lines
from unilab_migrate.syntax.nodes import called_name, last_name, targets_of
from unilab_migrate.syntax.python import PythonFragment

_Function = ast.FunctionDef | ast.AsyncFunctionDef
#: Calls that give back a part of a config. Any other may be running a whole one.
_BUILDERS = {
    *("list", "tuple", "dict", "copy", "deepcopy", "create", "from_dotlist", "merge"),
    *("split", "join", "format", "dedent", "strip"),
}
_EXTENDERS = ("append", "extend", "insert", "update")


class PythonReader:
    """Reads one scope. A function is read after the scope that defines it, with its variables."""

    def __init__(
        self, index: Index, code: PythonFragment, outer: "PythonReader | None" = None
    ) -> None:
        self._index, self._schema, self._code = index, index.schema, code
        self._variables: Variables = Variables(index, outer._variables if outer else None)
        self._chains: Chains = outer._chains if outer else Chains(index.schema, code)
        self._literals = Literals(index, code, self._variables)
        self._functions: list[_Function] = []
        #: What is read from and written to each config object, by the name that holds it.
        self._touched: dict[str, list[Setting]] = defaultdict(list)

    def read(self, body: list[ast.stmt]) -> None:
        """Raises `TooTangled`."""
        self._block(body, ALWAYS)
        for root in list(self._touched):
            self._close(root)
        for function in self._functions:
            if self._schema.occurs_in(self._code.source(function)) or self._holds_old_keys():
                PythonReader(self._index, self._code, self)._function(function)

    def _holds_old_keys(self) -> bool:
        return any(self._index.is_old(s) for held in self._variables.held.values() for s in held)

    def _function(self, function: _Function) -> None:
        names = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
        self._other(function.args, ALWAYS)
        for name in names:
            self._variables.assign(name, [], ALWAYS)
        for decorator in function.decorator_list:
            settings = self._literals.collect(decorator, ALWAYS)
            if names and isinstance(decorator, ast.Call) and called_name(decorator) == "main":
                self._variables.assign(names[0], settings, ALWAYS)
            self._index.add_if_unused(settings)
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
        if_true, if_false = arms(guard)
        self._uses(statement.test, guard)
        self._learn_from(statement.test, if_true, if_false)
        self._block(statement.body, if_true)
        self._block(statement.orelse, if_false)

    def _learn_from(self, test: ast.expr, if_true: Guard, if_false: Guard | None) -> None:
        """Inside `if config.actor.strategy == "megatron":` that setting's value is known."""
        is_conjunction = isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And)
        for part in test.values if isinstance(test, ast.BoolOp) else [test]:
            if not isinstance(part, ast.Compare):
                continue
            if (chain := self._chains.of(part.left)).key not in self._schema.selectors:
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
            self._learn_from(statement.test, guard, None)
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
        value, cls = statement.value, self._code.parent_of(statement)
        if isinstance(statement, ast.AnnAssign) and isinstance(cls, ast.ClassDef):
            owners = " ".join([cls.name, *map(last_name, cls.bases)])
            self._literals.field(statement, last_name(statement.target), owners)
        if value is None:
            return
        self._uses(value, guard)
        for target in targets_of(statement):
            chain = self._chains.of(target)
            if as_step(target) and self._schema.matters(chain.key):
                self._write(chain, value, statement, body, guard)
                continue
            name = self._code.source(target)
            settings = self._literals.collect(value, guard, path=self._literals.base(chain.path))
            if isinstance(value, ast.Call) and called_name(value) not in _BUILDERS:
                self._index.add(settings)
            if isinstance(statement, ast.AugAssign):
                self._variables.extend(name, settings, guard)
            else:
                self._close(name)
                self._variables.assign(name, settings, guard)

    def _call(self, statement: ast.Expr, body: list[ast.stmt], guard: Guard) -> bool:
        """Take `overrides.append(...)` or `OmegaConf.update(...)` as the assignment that it is."""
        call = statement.value
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Attribute):
            return False
        if called_name(call) not in _EXTENDERS or not call.args:
            return False
        chain = self._chains.of(call)
        if chain.steps and len(call.args) > 2 and self._schema.matters(chain.key):
            self._write(chain, call.args[2], statement, body, guard)
            return True
        self._uses(call, guard)
        name = self._code.source(call.func.value)
        path = self._literals.base(self._chains.of(call.func.value).path)
        removal = self._removal(statement)
        settings = self._literals.collect(call.args[-1], guard, removal, path)
        for site in (s.site for s in settings if s.site and removal and s.site.removal is removal):
            site.statement = statement, body
        is_whole = isinstance(call.args[-1], ast.List | ast.Dict | ast.Name)
        if is_whole and called_name(call) == "append":
            self._index.add_if_unused(settings)  # one more command, not one more argument
        else:
            self._variables.extend(name, settings, guard)
        return True

    def _write(
        self, chain: Chain, value: ast.expr, statement: ast.stmt, body: list[ast.stmt], guard: Guard
    ) -> None:
        site = self._site(chain)
        if site:
            if not any(isinstance(node, ast.Call) for node in ast.walk(value)):
                site.removal, site.statement = self._removal(statement), (statement, body)
            whole = sole_value(self._code, chain.steps[-1].owner)
            whole = whole.args[0] if isinstance(whole, ast.Call) and whole.args else whole
            site.is_in_literal = isinstance(whole, ast.Dict)
        elif self._schema.old_key(chain.key):
            return
        fields = {"": value}
        if isinstance(value, ast.Dict) and value.keys and chain.path[-1] in self._schema.words:
            names = [f".{getattr(key, 'value', '?')}" for key in value.keys]
            fields = dict(zip(names, value.values, strict=True))
        for name, field in fields.items():
            setting = Setting(chain.key + name, *self._literals.spelled(field), site, when=guard)
            self._touched[chain.root].append(setting)

    def _uses(self, expression: ast.expr, guard: Guard) -> None:
        """Note each read of a config in an expression."""
        stack: list[tuple[ast.AST, Guard]] = [(expression, guard)]
        while stack:
            node, guard = stack.pop()
            if isinstance(node, ast.IfExp):
                if_true, if_false = arms(guard)
                self._learn_from(node.test, if_true, if_false)
                stack += [(node.test, guard), (node.body, if_true), (node.orelse, if_false)]
            elif isinstance(node, ast.expr) and as_step(node):
                chain = self._chains.of(node)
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
                if chain.steps[-1].owner not in ast.iter_child_nodes(chain.steps[-1].node):
                    stack.append((chain.steps[-1].owner, guard))
            else:
                stack += [(child, guard) for child in ast.iter_child_nodes(node)]

    def _read(self, chain: Chain, guard: Guard) -> None:
        site, is_old = self._site(chain), self._schema.old_key(chain.key)
        if not self._schema.matters(chain.key) or (is_old and not site):
            return
        # A lookup with a default works on any config, and so does not show what this one has.
        is_probe = any(isinstance(step.node, ast.Call) for step in chain.steps)
        has_word = not self._schema.words.isdisjoint(chain.path)
        if has_word or (chain.key.count(".") > 1 and not is_probe):
            when = branch(guard) if is_probe and not is_old else guard
            self._touched[chain.root].append(Setting(chain.key, None, "", site, True, when=when))

    def _site(self, chain: Chain) -> Site | None:
        """The step of a chain that looks up an old key, or the same word in a new one."""
        schema, code = self._schema, self._code
        old = schema.old_key(chain.key)
        words = {leaf(old.old)} if old else schema.words
        step = next((step for step in chain.steps if words.intersection(names_in(step))), None)
        if step is None:
            return None
        word = min(words.intersection(names_in(step)))
        start, end = code.span(step.key or step.node)
        offset = max(code.text.rfind(word, start, end), start)
        site = Site(code, offset, "lookup", lookup=step)
        if not schema.matters(chain.key):
            section = self._chains.section_held_by(
                chain.path[: chain.path.index(word, 1)], step.node
            )
            self._index.add_doubt(f"{section}.{word}", site)
            return None
        is_config = self._chains.is_config(chain, step) if old else True
        if is_config is False:
            self._index.claimed.add((code, offset))
            return None
        site.is_doubtful = not is_config
        return self._index.unique(site)

    def _close(self, root: str) -> None:
        if touched := self._touched.pop(root, None):
            held = inherited(self._variables.settings(root, ALWAYS))
            self._index.add([*held, *touched])
            self._keep_entries_in_use(held, touched)

    def _keep_entries_in_use(self, held: Config, touched: Config) -> None:
        """A dict has no defaults to fall back on, so its only entry for a lookup must not go."""
        keys = {s.site: self._schema.old_key(s.key) for s in held if s.site}
        used = {key.old for s in touched if s.site and (key := self._schema.old_key(s.key))}
        for site, key in keys.items() if all(keys.values()) else ():
            if site.entry and key and key.old in used:
                site.entry.is_looked_up = True

    def _removal(self, statement: ast.stmt) -> list[Edit] | None:
        """Delete a statement that has its lines to itself."""
        code = self._code
        start, end = code.span(statement)
        lines = code.line_span(start)[0], code.line_span(end)[1]
        around = (code.text[lines[0] : start] + code.text[end : lines[1]]).strip()
        is_simple = len(getattr(statement, "targets", ())) < 2 and around[:1] in ("", "#")
        return [remove_lines(code, lines)] if is_simple and code.allows_newline(start) else None
