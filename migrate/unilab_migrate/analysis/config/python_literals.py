"""The settings in a Python expression: override strings, lists of them, and dict literals."""

import ast
import re
from functools import lru_cache

from unilab_migrate.analysis.config.held_settings import Variables, bounded
from unilab_migrate.analysis.config.index import Index
from unilab_migrate.analysis.config.overrides import Scanner, is_option, literal
from unilab_migrate.analysis.config.python_chains import as_step, names_in, sole_value
from unilab_migrate.analysis.config.settings import ALWAYS, Guard, Setting, Site, arms, under
from unilab_migrate.analysis.python.accesses import access_named_by
from unilab_migrate.dotted import leaf, parent
from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.mappings import Entry, Mapping, remove_item
from unilab_migrate.syntax.nodes import called_name
from unilab_migrate.syntax.python import PythonFragment

_Path = tuple[str, ...]
_Removal = list[Edit] | None
_PRINTERS = re.compile(r"p?print|debug|info|warn(ing)?|error|log|len|\w*(Error|Exception)")
_CONTAINERS = (ast.List, ast.Tuple, ast.Set, ast.Dict)
_STEPPERS = ("enumerate", "zip", "product", "map")
_STEPS = (ast.For, ast.comprehension, ast.Subscript)


class Literals:
    def __init__(self, index: Index, code: PythonFragment, variables: Variables) -> None:
        self._index, self._code, self._variables = index, code, variables
        self._schema = index.schema

    def consume(self, node: ast.expr, guard: Guard, is_looped: bool = False) -> None:
        """Read an expression whose value goes where it cannot be followed."""
        if is_looped and isinstance(node, ast.List | ast.Tuple):
            for item in node.elts:
                self._index.add_if_unused(self.collect(item, guard))
        elif isinstance(node, ast.Call) and not _PRINTERS.fullmatch(called_name(node)):
            self._index.add(self.collect(node, guard))
        else:
            self._index.add_if_unused(self.collect(node, guard))

    def collect(
        self, node: ast.expr, guard: Guard, removal: _Removal = None, path: _Path = ()
    ) -> list[Setting]:
        """The settings that `node` holds. `removal` takes the whole of it away."""
        found: list[Setting] = []
        match node:
            case ast.Constant(value=str()) | ast.JoinedStr():
                found = self._string(node, guard, removal)
            case ast.Name() | ast.Attribute():
                found = self._variables.settings(self._code.source(node), guard)
            case ast.List() | ast.Tuple() | ast.Set():
                found = self._sequence(node, guard)
            case ast.Dict():
                found = self._dict(node, guard, path, None, None)
            case ast.Starred(value=inner) | ast.Await(value=inner):
                found = self.collect(inner, guard)
            case ast.BinOp():
                found = [s for term in _terms(node) for s in self.collect(term, guard, path=path)]
            case ast.IfExp():
                for arm, value in zip(arms(guard), (node.body, node.orelse), strict=True):
                    found += self.collect(value, arm, path=path)
            case ast.Call():
                found = self._call(node, guard, path)
            case _:
                for child in ast.iter_child_nodes(node):
                    if isinstance(child, ast.expr):
                        self._index.add_if_unused(self.collect(child, guard))
        return under(guard, bounded(found))

    def spelled(self, node: ast.expr) -> tuple[str | None, str]:
        """An expression's value, if it can only be one, and its spelling."""
        value = sole_value(self._code, node) if isinstance(node, ast.Name) else node
        if not isinstance(value, ast.Constant):
            return None, self._code.source(node)
        text = "null" if value.value is None else str(value.value)
        return literal(text), text if value is node else self._code.source(node)

    def base(self, path: _Path) -> _Path:
        """Where in a config a value lands when it is assigned to `path`."""
        return path[-1:] if path[-1] in self._schema.sections else ()

    def _string(self, node: ast.expr, guard: Guard, removal: _Removal) -> list[Setting]:
        start, end = self._code.span(node)
        text = getattr(node, "value", "")
        if re.fullmatch(r"[\w.]+", text) and "." in text and self._schema.occurs_in(text):
            return self._bare_key(node, text)
        holes = {
            f"{{{self._code.source(part.value)}}}": part.value
            for part in getattr(node, "values", ())
            if isinstance(part, ast.FormattedValue)
        }

        def resolve(spelling: str) -> str | None:
            return self.spelled(holes[spelling])[0] if spelling in holes else literal(spelling)

        scanner = Scanner(self._index, self._code, resolve)
        spliced = [s for hole in holes.values() for s in self.collect(hole, guard)]
        return scanner.argument(start, end, removal) + spliced

    def _bare_key(self, node: ast.expr, text: str) -> list[Setting]:
        """A key with no value, as in a table of keys. Those in a lookup belong to its chain."""
        key = self._schema.canonical(text)
        if access_named_by(self._code, node) or not self._schema.matters(key):
            return []
        site = self._index.site(key, text, Site(self._code, self._code.span(node)[0], "name"))
        return [Setting(key, None, site=site, is_read=True)] if site else []

    def _sequence(self, node: ast.List | ast.Tuple | ast.Set, guard: Guard) -> list[Setting]:
        sources = [self._code.source(item) for item in node.elts]
        has_word = self._schema.occurs_in
        # A tuple's items may be told by position.
        may_delete = isinstance(node, ast.List) or (
            sum(not has_word(s) for s in sources) > 1 and all("=" in source for source in sources)
        )
        may_delete = may_delete and not (any(map(has_word, sources)) and self._is_stepped(node))
        rivals = Scanner(self._index, self._code).alternatives(sources)
        found: list[Setting] = []
        for index, item in enumerate(node.elts):
            if isinstance(sole_value(self._code, item) or item, _CONTAINERS):
                self._index.add_if_unused(self.collect(item, guard))
                continue
            is_value = index and is_option(sources[index - 1].strip("\"'"))
            is_free = may_delete and has_word(sources[index]) and not (is_value or index in rivals)
            removal = self._removal(node, item) if is_free else None
            found += self.collect(item, guard | rivals.get(index, ALWAYS), removal)
        return found

    def _is_stepped(self, sequence: ast.expr) -> bool:
        """Whether a loop or an index takes it item by item, so that each item may be a run."""
        code, uses = self._code, [sequence]
        for target in getattr(code.parent_of(sequence), "targets", ()):
            if isinstance(target, ast.Name):
                uses += code.scopes.uses(target.id, code.scopes.of(target))
        return any(
            isinstance(user, _STEPS) or called_name(user) in _STEPPERS
            for user in map(code.parent_of, uses)
        )

    def _removal(self, sequence: ast.expr, item: ast.expr) -> _Removal:
        start, end = self._code.span(item)
        after = re.compile(r"\s*(\)?)").match(self._code.text, end)
        is_bracketed = after and after[1] and after.end() < self._code.span(sequence)[1]
        return None if is_bracketed else remove_item(self._code, (start, end))

    def _call(self, call: ast.Call, guard: Guard, path: _Path) -> list[Setting]:
        parts: list[list[Setting]] = []
        whole: list[list[Setting]] = []
        receiver = [call.func.value] if isinstance(call.func, ast.Attribute) else []
        for node in (*receiver, *call.args):
            settings = self.collect(node, guard, path=path)
            is_word = isinstance(node, ast.Constant | ast.JoinedStr | ast.Starred)
            (whole if is_word else parts).append(settings)
        for keyword in call.keywords:
            if keyword.arg == "config_name":
                name = self.spelled(keyword.value)[0]
                whole.insert(0, self._index.base_config(name, self._code.file))
            else:
                base = self.base((keyword.arg or "",))
                parts.append(self.collect(keyword.value, guard, path=base))
                self.field(keyword, keyword.arg, called_name(call), path)
        parts = [part for part in parts if part]
        may_be_separate = len(parts) > 1 and called_name(call) not in ("merge", "dict")
        if may_be_separate:
            for part in parts:
                self._index.add_if_unused(part)
            parts = []
        return [setting for part in (*whole, *parts) for setting in part]

    def field(self, node: ast.AST, name: str | None, owner: str, path: _Path = ()) -> None:
        """A field or keyword of a class like `ActorConfig`, or of a call that gives a section.

        `owner` is the name of what is called, or those of a class and its bases.
        """
        for old in self._schema.moves if name in self._schema.words else ():
            section, word = leaf(parent(old)), leaf(old)
            is_named = re.search(rf"(?i){section}_?(config|conf|cfg)\b", owner)
            if section and word == name and (is_named or path[-1:] == (parent(old),)):
                self._index.add_doubt(old, Site(self._code, self._code.span(node)[0], "name"))

    def _dict(
        self, node: ast.Dict, guard: Guard, path: _Path, holder: Entry | None, site: Site | None
    ) -> list[Setting]:
        mapping = Mapping(self._code, self._code.span(node), True, holder)
        if holder:
            holder.mapping = mapping
        # Merged one level deep into another dict, a new engine block would replace that one's.
        user = self._code.parent_of(node)
        mapping.is_open = (
            isinstance(user, ast.BinOp | ast.AugAssign) or called_name(user) == "update"
        )
        found: list[Setting] = []
        for key, value in zip(node.keys, node.values, strict=True):
            if not (isinstance(key, ast.Constant) and isinstance(key.value, str)):
                mapping.is_open = True
                if site:
                    found.append(
                        Setting(self._schema.canonical(".".join((*path, "?"))), None, site=site)
                    )
                elif key is None:
                    found += self.collect(value, guard, path=path)
                else:
                    self._index.add_if_unused(self.collect(value, guard))
                continue
            entry = Entry(key.value, mapping, self._code.span(key)[0], self._code.span(value))
            if self._schema.is_structure(key.value):
                entry.is_structure = not _is_looked_up(self._code, key.value)
            mapping.entries.append(entry)
            inner = (*path, *key.value.lstrip("+").split("."))
            found += self._entry(entry, value, guard, inner, site)
        return found

    def _entry(
        self, entry: Entry, value: ast.expr, guard: Guard, path: _Path, outer: Site | None
    ) -> list[Setting]:
        key = self._schema.canonical(".".join(path))
        old = self._schema.old_key(key)
        # A key of one word, such as "lr", is in many dicts that are no configs.
        site = None if old and "." not in old.old else self._index.entry_site(entry, path, outer)
        if site and "(" in self._code.text[entry.start : entry.value[0]]:
            site.obstacle = "its value stands in brackets"
        if isinstance(value, ast.Dict) and value.keys:
            return self._dict(value, guard, path, entry, site)
        if isinstance(value, ast.Dict):
            self._dict(value, guard, path, entry, site)
        if self._schema.matters(key):
            return [Setting(key, *self.spelled(value), site)]
        self._index.add_if_unused(self.collect(value, guard, path=self.base(path)))
        return []


@lru_cache(maxsize=8)
def _is_looked_up(code: PythonFragment, name: str) -> bool:
    """Whether the code takes a key or attribute of this name from any object."""
    return any(name in names_in(step) for step in map(as_step, code.near(name)) if step)


def _terms(node: ast.expr) -> list[ast.expr]:
    """The operands of `a + b + c`, found without recursion since there may be thousands."""
    terms = []
    while isinstance(node, ast.BinOp):
        terms.append(node.right)
        node = node.left
    return [node, *reversed(terms)]
