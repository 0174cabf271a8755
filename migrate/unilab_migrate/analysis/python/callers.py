"""Who calls a function, and whether it escapes to callers that cannot be seen."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache
from itertools import starmap
from typing import TYPE_CHECKING

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.accesses import reflected
from unilab_migrate.analysis.python.annotations import words
from unilab_migrate.analysis.python.classes import class_of
from unilab_migrate.analysis.python.forward_flow import is_cut_short
from unilab_migrate.analysis.python.modules import module_parts
from unilab_migrate.analysis.python.structure import decorators, object_behind, parameters, user_of
from unilab_migrate.analysis.python.values import Definition
from unilab_migrate.dotted import leaf, parent, root
from unilab_migrate.syntax.kinds import DOCS
from unilab_migrate.syntax.nodes import FUNCTIONS, ancestors, called_name
from unilab_migrate.syntax.python import PythonFragment, python_in

if TYPE_CHECKING:
    from unilab_migrate.analysis.python.tracer import Tracer

MAX_CALLER_FILES = 12
#: Any other decorator may keep the function, as a registry does, or change its arguments.
_PLAIN_DECORATORS = words("""
    staticmethod classmethod abstractmethod override final cache lru_cache contextmanager
    asynccontextmanager dataclass total_ordering no_grad inference_mode
""")
_PLAIN_BASES = ("builtins", "abc", "typing", "enum")
#: These call no method of what they are given, other than special ones.
_ONLY_LOOK = words("""
    print repr str len id type super isinstance issubclass hasattr setattr cast copy deepcopy
    replace asdict append extend
""")
# The second group is empty where the string is only the start of the name. A pattern that starts
# with plain text is many times quicker than one with both.
_LOOKED_UP = rb"""\s*f?["'](\w+)(["']\s*[,)])?"""
_LOOKUPS = (rb"getattr\([^,\n]*," + _LOOKED_UP, rb"methodcaller\(" + _LOOKED_UP)


#: A call that may be to a function. None stands for a use that is no call.
Reference = tuple[PythonFragment, ast.Call | None]


class Callers:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.references = cache(lambda function: list(self._references(function)))
        # One module or class may have thousands of functions.
        self._named_under = cache(self._find_named_under)
        self._module_escapes = cache(self._find_module_escape)
        self._object_escapes = cache(self._find_object_escape)

    def sure_calls_to(self, function: Definition) -> Iterator[tuple[PythonFragment, ast.Call]]:
        """Those whose callee is traced to the function, and not only named like it."""
        for code, call in self.references(function):
            if call and function in self.tracer.value(code, call.func):
                yield code, call

    def calls_of_class(self, cls: Definition) -> Iterator[tuple[PythonFragment, ast.Call]]:
        """Those that spell its name."""
        for code in self._users(cls) or [cls.code]:
            for node in _spellings(code, cls.name):
                if isinstance(call := code.parent_of(node), ast.Call) and call.func is node:
                    yield code, call

    def may_run(self, function: Definition, callees: v.Value) -> bool:
        """Whether a call of these runs the function, as itself or as an override."""
        cls, classes = class_of(function), self.tracer.classes
        if function in callees or function.name == "__init__":
            return True
        if cls is None:
            return False
        # A mixin overrides the methods of the classes that it is joined to.
        bases = {base for each in classes.descendants(cls) for base in classes.lineage(each)}
        owners = filter(None, (class_of(e) for e in callees if isinstance(e, Definition)))
        return any(each in bases or classes.is_protocol(each) for each in owners)

    def is_unresolved(self, callee: object) -> bool:
        """Whether it is not traced, or stops at a module that may be one of the project's."""
        if isinstance(callee, v.Imported):
            return bool(self.tracer.modules.matches(parent(callee.dotted), callee.importer.file))
        return isinstance(callee, v.Untraced) and callee not in v.CIRCULAR

    def escapes(self, function: Definition) -> bool:
        """Whether a decorator, a lookup by name, a library or Python itself may call it."""
        name, cls, home = function.name, class_of(function), function.code
        if any(decorators(each.node) - _PLAIN_DECORATORS for each in (function, cls) if each):
            return True
        if cls and name == "__init__":
            return self._is_named_in_text(cls)
        if isinstance(home.parent_of(function.node), FUNCTIONS):
            return False
        is_special = name.startswith("__") and name.endswith("__")
        if is_special or f"{name}.".startswith(self._looked_up):
            return True
        if self._is_named_in_text(function):
            return True
        return self._object_escapes(cls) if cls else self._module_escapes(home)

    def _find_object_escape(self, cls: Definition) -> bool:
        """Whether a library has an object of the class: as a subclass of its own, or as given."""
        classes = self.tracer.classes
        family = dict.fromkeys([*classes.lineage(cls), *classes.descendants(cls)])
        bases = v.union(map(classes.bases, family)) - v.CIRCULAR
        outside = (each for each in bases if not isinstance(each, Definition))
        if any(root(getattr(each, "dotted", "")) not in _PLAIN_BASES for each in outside):
            return True
        objects = (found for each in family for found in self._objects_of(each))
        return any(
            is_cut_short(places) or any(self._is_handed_out(*each[:2]) for each in places)
            for places in starmap(self.tracer.forward.places, objects)
        )

    def _references(self, function: Definition) -> Iterator[Reference]:
        home, cls = function.code, class_of(function)
        called = cls if cls and function.name == "__init__" else function
        if cls and called is cls:
            yield from self._calls_without_its_name(cls)
        fragments = self._users(called)
        if fragments is None or any(code.damage for code in fragments[1:]):
            yield home, None
        for code in fragments or [home]:
            if any(self._is_imported_from(code, a) for a in _aliases(code).get(called.name, ())):
                yield code, None
            for node in _spellings(code, called.name):
                call = code.parent_of(node)
                if isinstance(call, ast.Call) and call.func is node:
                    yield code, call
                elif called is not cls or _is_class_as_value(code, node):
                    yield code, None

    def _calls_without_its_name(self, cls: Definition) -> Iterator[Reference]:
        """As in a classmethod's `cls(...)`, and in `type(x)(...)`."""
        methods = (node for node in ast.walk(cls.node) if isinstance(node, FUNCTIONS))
        of_class = (method for method in methods if "classmethod" in decorators(method))
        names = {"cls", *(first.arg for method in of_class for first in parameters(method)[:1])}
        calls = (node for node in ast.walk(cls.node) if isinstance(node, ast.Call))
        yield from ((cls.code, call) for call in calls if getattr(call.func, "id", "") in names)
        instance = self.tracer.classes.instance(cls) - v.UNKNOWN
        for code in self._users(cls) or [cls.code]:
            for call in (e for e in code.near_any("type(", "__class__") if isinstance(e, ast.Call)):
                model = object_behind(call.func)
                if model and instance & self.tracer.value(code, model):
                    yield code, call

    def _is_imported_from(self, code: PythonFragment, alias: str) -> bool:
        """Whether another file may take a definition from this one, under an alias."""
        word = rb"\b%b\b" % alias.encode()
        return any(re.search(word, file.data) for file in self.tracer.forward.importers(code))

    def _users(self, definition: Definition) -> list[PythonFragment] | None:
        """The code that may name a definition. None if there is too much of it."""
        home, name = definition.code, definition.name
        if isinstance(home.parent_of(definition.node), FUNCTIONS):
            return [home]
        if class_of(definition):  # An object gets to files that do not import its class.
            name = f".{name}"
            files = self.tracer.project.containing(name)
        else:
            files = self.tracer.forward.importers(home)
        files = [f for f in files if f.may_import() and f is not home.file]
        files = [file for file in files if re.search(re.escape(name.encode()) + rb"\b", file.data)]
        return None if len(files) > MAX_CALLER_FILES else [home, *python_in(*files)]

    def _is_named_in_text(self, definition: Definition) -> bool:
        """Whether a config, a script or a string has its path, or one through a package."""
        file, cls = definition.code.file, class_of(definition)
        owners = [cls.name] if cls else file.rooted_name.rpartition(".")[0].split("/")
        return any(definition.name in self._named_under(owner) for owner in owners)

    def _find_named_under(self, owner: str) -> set[str]:
        """Each name in a path `owner.name` or `owner:name`, less those that are patched."""
        project, found = self.tracer.project, set()
        for file in (*project.containing(owner), *project.configs_holding(owner)):
            end = """["']""" if file.kind == "python" else r"(?![\w(.])"
            path = rf"{re.escape(owner)}[.:](\w+){end}".encode(errors="replace")
            for hit in () if file.kind in DOCS else re.finditer(path, file.data):
                before = file.data[max(hit.start() - 200, 0) : hit.start()]
                if not re.search(rb"""(patch|setattr)\(\s*["'][\w.]*\Z""", before):
                    found.add(hit[1].decode())
        return found

    @cached_property
    def _looked_up(self) -> tuple[str, ...]:
        """How the names start that any file looks up by a string. A whole name ends in a dot."""
        files = self.tracer.project.containing("getattr(", "methodcaller(")
        code = b"\n".join(file.data for file in files if file.kind not in DOCS)
        found = {hit for lookup in _LOOKUPS for hit in re.findall(lookup, code)}
        return tuple(start.decode() + "." * bool(end) for start, end in found if start != b"_")

    def _find_module_escape(self, home: PythonFragment) -> bool:
        """Whether the module looks up its own names, or is itself imported and handed out."""
        if re.search(r"globals\(\)(\[|\.get)|modules\[__name__", home.text):
            return True
        tracer, stem = self.tracer, module_parts(home.file)[-1]
        word = re.escape(stem).encode(errors="replace")
        signs = (word + rb"(?: *[,)]| as )", rb"import (?:\([^)]*|.*)\b%b\b" % word)
        files = (
            f for f in tracer.forward.importers(home) if all(re.search(s, f.data) for s in signs)
        )
        return any(
            any(tracer.module(path, code) is home for path in tracer.paths(code, node))
            for file in files
            for code in python_in(file)
            for node in _spellings(code, stem)
            if self._is_handed_out(code, node)
        )

    def _objects_of(self, cls: Definition) -> Iterator[tuple[PythonFragment, ast.AST]]:
        """The calls of a class, and the `self` of its methods."""
        yield from self.calls_of_class(cls)
        selves = (node for node in ast.walk(cls.node) if getattr(node, "id", "") == "self")
        yield from ((cls.code, node) for node in selves)

    def _is_handed_out(self, code: PythonFragment, node: ast.AST) -> bool:
        """Whether it is given to something that may call whichever of its members it likes."""
        call = user_of(code, node)
        if isinstance(call, ast.Assign) and node is call.value:
            holders = [each.value for each in call.targets if isinstance(each, ast.Attribute)]
            owners = self.tracer.either(code, holders)
            return any(isinstance(each, (v.Imported, v.Other)) for each in owners)
        if not isinstance(call, ast.Call) or node is call.func or reflected(call):
            return False
        return called_name(call) not in _ONLY_LOOK and not self.tracer.functions(code, call.func)


def _spellings(code: PythonFragment, name: str) -> Iterator[ast.expr]:
    """The reads of a name as a variable or an attribute, or under an import's alias."""
    for spelled in (name, *_aliases(code).get(name, ())):
        yield from (node for node in code.scopes.spelled(spelled) if type(node.ctx) is ast.Load)


@lru_cache(maxsize=32)
def _aliases(code: PythonFragment) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for node in code.near(" as "):
        if isinstance(node, ast.alias) and node.asname:
            found.setdefault(leaf(node.name), []).append(node.asname)
    return found


def _is_class_as_value(code: PythonFragment, node: ast.AST) -> bool:
    """As opposed to a type, or the owner of an attribute. A subclass's calls run it too."""
    for holder in ancestors(code, node):
        if isinstance(holder, ast.Call):
            return called_name(holder) not in _ONLY_LOOK - {"append", "extend"}
        if isinstance(holder, (ast.Attribute, ast.Compare, ast.arg, ast.pattern)):
            return False
        if isinstance(holder, ast.stmt):
            return node not in (getattr(holder, key, None) for key in ("annotation", "returns"))
        node = holder
    return False
