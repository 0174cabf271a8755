"""Follows a section of a config that code takes whole, to where one of its keys is used."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import cast

from unilab_migrate.analysis.config.mentions import Mention
from unilab_migrate.analysis.config.python_chains import Chains, as_step, names_in
from unilab_migrate.analysis.config.schema import Schema
from unilab_migrate.analysis.config.settings import Site
from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.accesses import as_access
from unilab_migrate.analysis.python.annotations import words
from unilab_migrate.analysis.python.backward_flow import sources
from unilab_migrate.analysis.python.forward_flow import Place, is_cut_short
from unilab_migrate.analysis.python.importers import words_of
from unilab_migrate.analysis.python.keyword_uses import collectors, takers
from unilab_migrate.analysis.python.member_uses import offset_of
from unilab_migrate.analysis.python.model import Model
from unilab_migrate.analysis.python.modules import Modules
from unilab_migrate.analysis.python.parameters import by_position
from unilab_migrate.analysis.python.structure import (
    Function,
    function_of,
    parameters,
    spells,
    user_of,
)
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.dotted import leaf, parent
from unilab_migrate.syntax.nodes import (
    FUNCTIONS,
    assigned_value,
    bound_name,
    called_name,
    last_name,
    text_of,
    through_partial,
)
from unilab_migrate.syntax.python import PythonFragment, nodes_near, python_in

_Spelling = tuple[PythonFragment, ast.AST]
_Section = tuple[PythonFragment, ast.expr]
#: Their other arguments are laid over the config that they are given.
_OVERLAYS = words("instantiate call merge unsafe_merge merge_with update dict replace")
_OVERLAYS |= {"merge_with_dotlist"}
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
        for code, section in (*self._sections(old), *self._interpolated(parent(old))):
            places, chains = self._places(Place(code, section)), Chains(self._schema, code)
            if is_cut_short(places) and chains.is_composed(chains.of(section).origin):
                yield Mention(code, code.span(section)[0], old)
            yield from self._used_at(places, old)
        fillers = self._fillers(leaf(parent(old)), leaf(old))
        yield from _as_mentions(self._keys_in(list(fillers), leaf(old)), old)

    def _used_at(self, places: Iterable[Place], old: str) -> Iterator[Mention]:
        for place in (place for place in places if not place.keys):
            yield from _as_mentions(self._uses(place.code, place.node, leaf(old)), old)

    def parameters(self, site: Site, old: str) -> Iterator[Mention]:
        """What takes an old key in the project's class that a `_target_` beside it names."""
        target = site.entry and site.entry.owner.get("_target_")
        if target:
            path = site.fragment.text[slice(*target.value)].strip("\"'")
            callees = self._tracer.imported(path, site.fragment)
            yield from _as_mentions(takers(self._tracer, callees, leaf(old)), old)
            for code, rest in collectors(self._tracer, callees, leaf(old)):
                yield from self._used_at(self._tracer.forward.places(code, rest), old)

    def _fillers(self, section: str, word: str) -> Iterator[_Section]:
        """What is given as the section: by its name, or to the `ConfigStore` for its group."""
        spelled = re.compile(rf"""\b{section}(["']\]? *[:=,)]| *[:=])""".encode())
        files = (f for f in self._schema.project.containing(section) if spelled.search(f.data))
        likely = (f for f in files if words_of(f.data) & {word, "ConfigStore"})
        for code, node in nodes_near(likely, section):
            if spells(node, section) or bound_name(node) == section:
                yield from ((code, value) for value in _given_as(code, node))

    def _keys_in(self, values: list[_Section], word: str) -> Iterator[_Spelling]:
        """The key in each dict that a value comes from, and the field of a class that it is."""
        seen = set(values)
        for code, value in values:
            for home, node in sources(self._tracer, (code, value)):
                is_stored = getattr(home.parent_of(node), "arg", None) == "node"
                if isinstance(node, ast.Dict) or called_name(node) == "dict" or is_stored:
                    keys = getattr(node, "keys", None) or getattr(node, "keywords", ())
                    yield from ((home, key) for key in keys if key and spells(key, word))
                elif isinstance(node, ast.Call) and called_name(node) in _ConfigModel.copiers:
                    copied = [(home, e) for e in node.args if not isinstance(e, ast.Attribute)]
                    values += [each for each in copied if each not in seen]
                    seen.update(copied)
                elif called_name(node) == "from_dotlist" or isinstance(node, ast.List):
                    texts = (e for e in ast.walk(node) if (text_of(e) or "").startswith(f"{word}="))
                    yield from ((home, text) for text in texts)
            classes = self._tracer.value(code, getattr(value, "func", value))
            fields = takers(self._tracer, classes, word)
            yield from ((home, node) for home, node in fields if isinstance(node, ast.Name))

    def _places(self, section: Place) -> tuple[Place, ...]:
        """Where it goes, also by way of a thread or a pool that is given it with a function."""
        spread = self._tracer.forward.spread
        places = spread([section])
        taken = [read for place in places for read in self._run_with(place.code, place.node)]
        return spread(list(dict.fromkeys([*places, *taken]))) if taken else places

    def _run_with(self, code: PythonFragment, given: ast.AST) -> Iterator[Place]:
        """The reads of all parameters, as each library places the arguments in its own way."""
        tracer, call = self._tracer, user_of(code, given)
        if not isinstance(call, ast.Call) or tracer.definitions(code, through_partial(call)):
            return
        for argument in (*call.args, *(each.value for each in call.keywords)):
            for function in tracer.functions(code, argument):
                flow = tracer.flow(function.code)
                for parameter in parameters(cast(Function, function.node)):
                    yield from (Place(function.code, read) for read in flow.reached_by(parameter))

    def _sections(self, old: str) -> Iterator[_Section]:
        """The expressions that are the section, or a likely shorter path to it."""
        above = tuple(parent(old).split("."))
        for file in self._schema.project.containing(above[-1]):
            for code in python_in(file) if _may_take_whole(file.data, above[-1]) else ():
                chains = Chains(self._schema, code)
                steps = filter(None, map(as_step, list(code.near(above[-1]))))
                named = (step for step in steps if names_in(step)[-1] == above[-1])
                sections = [step.node for step in named if chains.may_be_section(step, old)]
                yield from ((code, section) for section in sections)
                yield from self._likely_takers(code, sections)

    def _likely_takers(self, code: PythonFragment, given: list[ast.expr]) -> Iterator[_Section]:
        """Where the callee is not traced, the reads of this file's parameters that fit by name."""
        names = dict.fromkeys(filter(None, (self._untraced_taker(code, each) for each in given)))
        found = _parameters_in(code) if names else {}
        for parameter in (parameter for name in names for parameter in found.get(name, ())):
            yield from ((code, read) for read in self._tracer.flow(code).reached_by(parameter))

    def _untraced_taker(self, code: PythonFragment, given: ast.expr) -> str | None:
        """An argument's keyword, or else `callee/position`, if its callee is not traced."""
        call = user_of(code, given)
        if not isinstance(call, ast.Call) or self._tracer.callees(code, call):
            return None
        if given not in call.args:
            return getattr(code.parent_of(given), "arg", None)
        callee = last_name(call.func)
        callee = last_name(getattr(call.func, "value", None)) if callee == "remote" else callee
        return f"{callee}/{call.args.index(given)}"

    def _interpolated(self, section: str) -> Iterator[_Section]:
        """After `name: ${section}`, each lookup of that name, and each constructor's parameter."""
        project = self._schema.project
        for name in sorted(self._schema.references.get(section, ())):
            files = (f for f in project.containing(name) if self._schema.words & words_of(f.data))
            for code, node in nodes_near(files, name):
                if isinstance(node, ast.arg) and node.arg == name:
                    if getattr(function_of(code, node), "name", "") == "__init__":
                        yield from ((code, e) for e in self._tracer.flow(code).reached_by(node))
                elif (step := as_step(node)) and step.name == name:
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
            yield from ((code, each) for each in call.keywords if spells(each, word))
            yield from self._keys_in([(code, e) for e in call.args if e is not section], word)
        if is_unpacked:
            yield from takers(self._tracer, self._tracer.value(code, through_partial(call)), word)


def _as_mentions(spellings: Iterable[_Spelling], old: str) -> Iterator[Mention]:
    return (Mention(code, offset_of(code, node, leaf(old)), old) for code, node in spellings)


def _given_as(code: PythonFragment, name: ast.AST) -> list[ast.expr]:
    """The value for a key, a keyword or an attribute, or the class that a field is declared as."""
    holder = user_of(code, name)
    match holder:
        case ast.Call() if called_name(holder) == "store":
            return [each.value for each in holder.keywords if each.arg == "node"]
        case ast.Call() if called_name(holder) == "update" and name in holder.args[1:2]:
            return holder.args[2:3]
        case ast.Call() if isinstance(name, ast.keyword):
            return [name.value]
        case ast.Dict() if name in holder.keys:
            value = holder.values[holder.keys.index(name)]
            return [] if isinstance(value, ast.Dict) else [value]  # That is read by its whole key.
        case ast.AnnAssign() if isinstance(code.parent_of(holder), ast.ClassDef):
            return [holder.annotation]
    target = holder if isinstance(holder, ast.Subscript) else name
    assigned = assigned_value(code, target)
    return [assigned] if assigned and not isinstance(target, ast.Name) else []


def _parameters_in(code: PythonFragment) -> dict[str, list[ast.arg]]:
    """By their own names, and as `callee/position`."""
    found = defaultdict(list)
    for function in (node for node in code.nodes if isinstance(node, FUNCTIONS)):
        owner = code.parent_of(function) if function.name == "__init__" else function
        for parameter in parameters(function):
            found[parameter.arg].append(parameter)
        for at, parameter in enumerate(by_position(code, function)):
            found[f"{getattr(owner, 'name', '')}/{at}"].append(parameter)
    return found


def _may_take_whole(data: bytes, section: str) -> bool:
    """Most files only take keys from a section, and need no parse."""
    whole = rf"""[."']{section}\b(?!\.(?!copy|update|merge|items)\w)"""
    return bool(re.search(whole.encode(), data))
