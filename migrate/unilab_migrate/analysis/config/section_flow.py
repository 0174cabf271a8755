"""Follows a section of a config that code takes whole, to where one of its keys is used."""

import ast
import re
from collections.abc import Iterator

from unilab_migrate.analysis.config.mentions import Mention
from unilab_migrate.analysis.config.python_chains import Chains, as_step, names_in
from unilab_migrate.analysis.config.schema import Schema
from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.accesses import as_access
from unilab_migrate.analysis.python.annotations import words
from unilab_migrate.analysis.python.member_uses import offset_of
from unilab_migrate.analysis.python.model import Model
from unilab_migrate.analysis.python.modules import Modules
from unilab_migrate.analysis.python.structure import parameters, spells, user_of
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.dotted import leaf, parent
from unilab_migrate.syntax.nodes import FUNCTIONS, last_name, through_partial
from unilab_migrate.syntax.python import PythonFragment, python_in

_Spelling = tuple[PythonFragment, ast.AST]
#: Their other arguments are laid over the config that they are given.
_OVERLAYS = words("instantiate call merge unsafe_merge merge_with update dict replace")
_METHODS = _OVERLAYS | words("get pop setdefault")


class _ConfigModel(Model):
    copiers = words("""
        to_container to_object create merge unsafe_merge structured DictConfig vars asdict
        Namespace SimpleNamespace EasyDict
    """)


class SectionFlow:
    def __init__(self, schema: Schema) -> None:
        self._schema, project, model = schema, schema.project, _ConfigModel()
        model.strings = schema.words
        programs = (file for file in project.everything if file.kind == "python")
        self._tracer = Tracer(project, Modules(programs, ()), model)

    def mentions(self, old: str) -> Iterator[Mention]:
        word = leaf(old)
        for code, section in self._sections(old):
            for place in self._tracer.forward.places(code, section):
                for home, node in () if place.keys else self._uses(place.code, place.node, word):
                    yield Mention(home, offset_of(home, node, word), old)

    def _sections(self, old: str) -> Iterator[_Spelling]:
        """The expressions that are the section, or a likely shorter path to it."""
        above = tuple(parent(old).split("."))
        for file in self._schema.project.containing(above[-1]):
            for code in python_in(file) if _may_take_whole(file.data, above[-1]) else ():
                chains = Chains(self._schema, code)
                for step in filter(None, map(as_step, list(code.near(above[-1])))):
                    if names_in(step)[-1] == above[-1] and chains.may_be_section(step, old):
                        yield code, step.node

    def _uses(self, code: PythonFragment, section: ast.AST, word: str) -> Iterator[_Spelling]:
        user = user_of(code, section)
        if isinstance(user, ast.Attribute) and user.attr in _METHODS:
            user = code.parent_of(user)
        if (access := as_access(user)) and access.owner is section:
            if (access.name or "").partition(".")[0] == word:
                yield code, access.key or access.node
            elif access.key and not access.name:
                keys = (e for e in self._tracer.value(code, access.key) if isinstance(e, v.Text))
                yield from ((each.code, each.node) for each in keys if spells(each.node, word))
        if isinstance(user, ast.Dict) and None in user.keys:
            yield from ((code, key) for key in user.keys if key and spells(key, word))
        if isinstance(user, ast.Call):
            yield from self._in_call(code, user, section, word)

    def _in_call(
        self, code: PythonFragment, call: ast.Call, section: ast.AST, word: str
    ) -> Iterator[_Spelling]:
        """The keys that are laid over the section, and the parameter that it is unpacked into."""
        is_unpacked = any(each.value is section and not each.arg for each in call.keywords)
        if is_unpacked or last_name(call.func) in _OVERLAYS:
            keys = (key for each in call.args for key in getattr(each, "keys", ()) if key)
            yield from ((code, each) for each in (*call.keywords, *keys) if spells(each, word))
        for callee in self._tracer.value(code, through_partial(call)) if is_unpacked else ():
            if isinstance(callee, v.Definition):
                yield from self._takers(callee, word)

    def _takers(self, callee: v.Definition, word: str) -> Iterator[_Spelling]:
        """The parameter of this name, or the field of a class that has no `__init__`."""
        classes, functions = self._tracer.classes, [callee]
        if isinstance(callee.node, ast.ClassDef):
            functions = classes.constructors(callee)
            for cls in () if functions else classes.lineage(callee):
                yield from ((cls.code, node) for node in classes.declarations(cls, word)[:1])
        for code, function in ((each.code, each.node) for each in functions):
            if isinstance(function, FUNCTIONS):
                yield from ((code, each) for each in parameters(function) if each.arg == word)


def _may_take_whole(data: bytes, section: str) -> bool:
    """Most files only take keys from a section, and need no parse."""
    whole = rf"""[."']{section}\b(?!\.(?!copy|update|merge|items)\w)"""
    return bool(re.search(whole.encode(), data))
