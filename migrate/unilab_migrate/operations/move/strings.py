"""Python strings that hold old names: paths, and code."""

import ast
import re
from collections.abc import Collection, Iterator
from functools import cache, lru_cache
from typing import cast

from unilab_migrate.analysis.python.structure import function_of, is_type_expression, user_of
from unilab_migrate.dotted import is_file_name, root
from unilab_migrate.engine.findings import untraced
from unilab_migrate.operations.migration import Migration
from unilab_migrate.operations.move import paths
from unilab_migrate.operations.table import Name
from unilab_migrate.syntax.excerpt import Edit, Excerpt, indented
from unilab_migrate.syntax.fragment import Spans
from unilab_migrate.syntax.nodes import called_name, enclosing, last_name, reads_of_targets, text_of
from unilab_migrate.syntax.python import PythonFragment

_OPENING = re.compile(r"""([a-zA-Z]*)('''|\"\"\"|'|")""")
_IMPORT_LINE = re.compile(r"(?m)^[ \t]*(from \S+ import .*|import \S+(?: as \w+)?$)")
LOGGERS = ("getLogger", "get_logger", "at_level", "set_level", "assertLogs")
#: They take the name of a distribution.
METADATA = ("version", "distribution", "metadata", "get_distribution", "requires", "from_name")
_LOOKUPS = (*LOGGERS, *METADATA, "find_spec", "__import__", "run_module", "files", "filterwarnings")


@lru_cache(maxsize=8)
def module_name_parts(code: PythonFragment) -> list[ast.AST]:
    """What the code looks for in a class's `__module__`, as a part of it."""
    found: list[ast.AST] = []
    for name in (node for node in code.near("__module__") if last_name(node) == "__module__"):
        match user := code.parent_of(name):
            case ast.Compare(left=part, ops=[ast.In() | ast.NotIn()]) if part is not name:
                found.append(part)
            case ast.Attribute(attr="startswith" | "endswith"):
                found += getattr(code.parent_of(user), "args", [])
    return found


class Strings:
    def __init__(
        self, migration: Migration, code: PythonFragment, followed: set[ast.AST], listed: Spans
    ) -> None:
        self._migration, self._code = migration, code
        self._followed, self._listed = followed, listed
        self._paths_in = cache(lambda node: set(re.findall(r"[\w.:]*\w", code.source(node))))

    def move(self) -> Iterator[PythonFragment]:
        """Deal with every string. Yields those that are run as programs."""
        code = self._code
        words = self._words()
        for node in code.strings_near(*words):
            start, end = code.span(node)
            is_own_package = code.file.path.name == "setup.py" and (
                getattr(enclosing(code, node, ast.keyword), "arg", "") == "packages"
            )
            written = code.source(node)
            matters = any(word in written for word in words)
            is_listed = (start + end) // 2 in self._listed
            if is_listed or is_own_package or not matters or node in self._followed:
                continue
            opening = _OPENING.match(code.text, start)
            if opening is None:
                continue
            start, end = opening.end(), end - len(opening[2])
            if isinstance(code.parent_of(node), ast.Expr):
                self._docstring(start, end)
            elif program := self._program(node, opening, start, end):
                yield program
            else:
                self._string(node, start, end)

    def _words(self) -> Collection[str]:
        """A string that holds none of these is not looked at."""
        return self._migration.stems

    def _docstring(self, start: int, end: int) -> None:
        """It stays as it is. An example's import gets a note, but a doctest runs."""
        migration, code = self._migration, self._code
        for line in _IMPORT_LINE.finditer(code.text, start, end):
            if imported := paths.old_import(migration, line[1]):
                message = f"this example has an old import of {imported[1] or imported[3]}"
                migration.rule.note(code, line.start(1), f"{message}. Docstrings are not edited.")
        for line in re.compile(r"(?m)(?:>>>|^[ \t]*\.\.\.) .*").finditer(code.text, start, end):
            olds = (hit[0] for hit in paths.paths_in(migration, line[0]) if migration.find(hit[0]))
            if imported := paths.old_import(migration, line[0]):
                message = f"this doctest imports {root(imported[1] or imported[3])}"
            elif old := next((each for each in olds if root(each) in migration.holders), None):
                message = f"this doctest uses {old}"
            else:
                continue
            migration.rule.manual(code, line.start(), f"{message}: update it by hand.")

    def _string(self, node: ast.AST, start: int, end: int) -> None:
        migration, code = self._migration, self._code
        value = text_of(node) or ""
        if value and is_type_expression(code, node):
            imported = code.scopes.owner(root(value), code.scopes.of(node))
            if imported or root(value) not in migration.retired:
                return
        is_path = re.fullmatch(rf"{migration.stem_pattern}(\.\w+)*(:\w+(\.\w+)*)?", value)
        if value in migration.retired:
            self._package_name(node, value, start, end)
        elif is_path and not is_file_name(value):
            self._path(node, value, start, end)
        else:
            paths.in_value(migration, code, start, end, fields=paths.fields_of(code, [node]))

    def _path(self, node: ast.AST, path: str, start: int, end: int) -> None:
        migration, code = self._migration, self._code
        name = migration.find(path.replace(":", "."))
        if name is None:
            return
        is_prefix = any(map(self._is_extended, self._with_reads(node)))
        if is_prefix and not (name.is_module and migration.names.moved_whole(name.origin)):
            migration.leave(code, start, migration.computed_advice(path), name)
            return
        call, written = called_name(user_of(code, node)), code.text[start:end]
        any_home = call in (*LOGGERS, "find_spec")
        patched = call in paths.PATCHERS or self._may_be_patched(node, name)
        new = migration.names.resolve(path, patched)
        if new and new != path and self._translates(node, new):
            advice = "unless this reads stored names, or means both"
            migration.rule.manual(code, start, f"{untraced(path)}: write {new}, {advice}.")
        elif written == path:
            paths.move_path(migration, code, start, path, any_home=any_home, patched=patched)
            if new and root(path) in migration.retired and not name.is_module:
                self._report_compared(node, path, start)
        elif new and "#" not in written and code.text[start - 1] == code.text[end]:
            # Several literals side by side become one, since the path may break elsewhere now.
            migration.move(code, start, f"{path} is now {new}", Edit(start, end, new))
        else:
            migration.leave(code, start, paths.untraced_advice(migration, path), name)

    def _may_be_patched(self, node: ast.AST, name: Name) -> bool:
        """A path through a module that merely imports the name is seldom written but to patch it.

        It may reach the patch through a variable, a list or a helper.
        """
        holder = self._code.parent_of(node)
        is_setting = isinstance(holder, ast.Dict) and node in holder.values
        is_indirect = self._migration.names.holder(name) != name.new
        return is_indirect and not is_setting and bool(paths.SAYS_PATCH.search(self._code.text))

    def _report_compared(self, node: ast.AST, path: str, start: int) -> None:
        """Run records and checkpoints keep the old paths of the classes that they name."""
        code, holder = self._code, self._code.parent_of(node)
        if isinstance(holder, ast.Tuple | ast.List | ast.Set):
            holder = code.parent_of(holder)
        is_example = code.in_docs or enclosing(code, node, ast.Assert)
        if isinstance(holder, ast.Compare) and not is_example:
            message = f"if this is compared with what an old run stored, accept {path} too."
            self._migration.rule.manual(code, start, message)

    def _translates(self, node: ast.AST, new: str) -> bool:
        """An unpickler, or a statement that has the new path too, needs the old spelling."""
        is_unpickler = getattr(function_of(self._code, node), "name", "") == "find_class"
        return is_unpickler or new in self._paths_in(enclosing(self._code, node, ast.stmt))

    def _package_name(self, node: ast.AST, value: str, start: int, end: int) -> None:
        """A retired package's bare name is a label, unless something looks it up."""
        holder, name = self._code.parent_of(node), self._migration.find(value)
        is_key = isinstance(holder, ast.Subscript | ast.Compare)
        if self._imported_name(user_of(self._code, node)) in _LOOKUPS or (
            holder and is_key and "sys.modules" in self._code.source(holder)
        ):
            fate = f"it is now {name.new}" if name and name.new else "it is gone"
            self._migration.leave(self._code, start, f"{untraced(value)}: {fate}.")

    def _imported_name(self, call: ast.AST | None) -> str:
        """The called function's own name, under whatever alias it was imported."""
        bindings = self._code.scopes.bindings(getattr(call, "func", None))
        return next((b.name for b in bindings if isinstance(b, ast.alias)), called_name(call))

    def _is_extended(self, node: ast.AST) -> bool:
        """Whether more of the path is added to a string, or it is compared with part of one."""
        code, holder = self._code, self._code.parent_of(node)
        if isinstance(holder, ast.FormattedValue):
            return code.text[code.span(node)[1] :][:2] in ("}.", "}:")
        if node in module_name_parts(code):
            return True
        if isinstance(holder, ast.BinOp):
            return isinstance(holder.op, ast.Add) and holder.left is node
        if isinstance(holder, ast.Tuple | ast.List):
            return called_name(code.parent_of(holder)) in ("join", "startswith")
        call = user_of(self._code, node)
        is_anchor = called_name(call) == "import_module" and node not in vars(call)["args"][:1]
        return is_anchor or called_name(call) in ("startswith", "format")

    def _with_reads(self, value: ast.AST) -> list[ast.AST]:
        """A value, and the reads of the variable that it is assigned to."""
        holder = self._code.parent_of(value)
        is_assigned = isinstance(holder, ast.Assign | ast.AnnAssign)
        return [value, *reads_of_targets(self._code, holder if is_assigned else None)]

    def _program(
        self, node: ast.AST, opening: re.Match[str], start: int, end: int
    ) -> PythonFragment | None:
        """The string as Python, when it is handed to `python -c` or `exec`."""
        code, value = self._code, text_of(node)
        if value is None or not re.search(r"\bimport\b", value) or not self._is_run(node):
            return None
        written, prefix, quote = code.text[start:end], *opening.groups()
        if written == value and len(quote) == 3:
            margin = min(re.findall(r"(?m)^([ \t]*)\S", written), key=len)
            part = indented(code.text, start, end, margin)
        elif written == value:
            part = Excerpt(code.text, start, end, one_line=True)
        elif "r" not in prefix.lower() and written.replace("\\n", "\n") == value:
            part = Excerpt(code.text, start, end, r"\\n", lambda _: "\n", newline="\\n")
        else:
            return None
        program = cast(PythonFragment, code.child("python", part))
        return program if program.readable else None

    def _is_run(self, node: ast.AST) -> bool:
        code = self._code
        while (holder := code.parent_of(node)) and (
            called_name(holder) in ("dedent", "strip", "lstrip")
            or isinstance(holder, ast.Attribute)
        ):
            node = holder
        for value in self._with_reads(node):
            holder = code.parent_of(value)
            items = getattr(holder, "elts", [])
            follows_flag = value in items[1:] and text_of(items[items.index(value) - 1]) == "-c"
            if follows_flag or called_name(holder) == "exec":
                return True
        return False
