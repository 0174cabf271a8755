"""What counts as a Sample: teaches the tracer where one comes from, and what is made of it."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.annotations import words
from unilab_migrate.analysis.python.classes import mentions
from unilab_migrate.analysis.python.records import Fields, RecordModel
from unilab_migrate.analysis.python.values import UNKNOWN, Definition, Modelled, Value
from unilab_migrate.dotted import leaf
from unilab_migrate.engine.project import Project
from unilab_migrate.migrations.group_id.hooks import Hooks
from unilab_migrate.migrations.group_id.spelling import (
    FAN_OUT,
    FIELDS,
    LIBRARIES,
    SAMPLE_ATTRIBUTES,
)
from unilab_migrate.syntax.python import PythonFragment

STAND_IN = re.compile(
    r"_+Sample|_*(Fake|Stub|Mock|Dummy)\w*Sample|_*Sample(Like|Stub|Mock|Protocol|Mixin)"
)
_LIBRARY_SOURCES = words(f"""
    generate generate_streaming generate_and_rm generate_and_rm_group pop_first filter_long_prompt
    {FAN_OUT}
""")
#: Whose Sample it is: a library's name, the project's class, or None for the one that it uses.
Origin = str | Definition | None


@dataclass(frozen=True)
class Sample(Modelled):
    origin: Origin = None
    subclass: Definition | None = None
    #: Nothing but a variable's name says that it is a Sample.
    by_name: bool = False
    #: It may also be a list of Samples, to any depth.
    nested: bool = False

    @property
    def is_guess(self) -> bool:
        return self.by_name

    def iterated(self, beside_container: bool) -> Value:
        if self.nested:
            return v.one(self)
        return v.NOTHING if beside_container else v.UNKNOWN


#: The Sample that the project uses, whichever that is.
THE_PROJECTS = (Sample(),)


def library_of(dotted: str) -> str | None:
    return next((part for part in dotted.split(".")[:-1] if part in LIBRARIES), None)


def samples_in(value: Value) -> list[Sample]:
    return [each for each in value if isinstance(each, Sample)]


class SampleModel(RecordModel):
    strings = FIELDS

    def __init__(self, project: Project, imports_a_library: Callable[[], bool]) -> None:
        self._imports_a_library = imports_a_library
        self._hooks = Hooks(project)

    def exports(self, module: str, name: str) -> bool:
        return name == "Sample" and module.endswith((".types", ".sample"))

    def is_record(self, possibility: object) -> bool:
        return isinstance(possibility, Sample)

    def outside_instance(self, dotted: str) -> Value | None:
        module, _, name = dotted.rpartition(".")
        if name == "Sample" and (library_of(dotted) or not module):
            return v.one(Sample(library_of(dotted), by_name=not module))
        # Its source is not read, so it may be a subclass.
        return v.one(v.Lookalike(name, is_mock=False)) if name.endswith("Sample") else None

    def instance(self, cls: Definition, inherited: Value) -> Value | None:
        classes = self.tracer.classes
        if samples := samples_in(inherited):
            return frozenset(Sample(each.origin, cls, each.by_name) for each in samples)
        if cls.name == "Sample" and any(classes.has_field(cls, name) for name in FIELDS):
            return v.one(v.Instance(cls) if self._is_unrelated(cls) else Sample(cls, cls))
        declared = any(classes.declarations(c, n) for c in classes.lineage(cls) for n in FIELDS)
        if STAND_IN.fullmatch(cls.name) or (cls.name == "Sample" and declared):
            return v.one(v.Lookalike(cls.name))
        is_mock = any(isinstance(each, v.Lookalike) for each in inherited)
        return v.one(v.Instance(cls)) if declared and not is_mock else None

    def _is_unrelated(self, cls: Definition) -> bool:
        """Beside the library's Sample, a class that shares no other field is only a namesake."""
        classes = self.tracer.classes
        names = {name for name in mentions(cls.node) if classes.has_field(cls, name)}
        others = {name for name in names - FIELDS if not name.startswith("_")}
        is_unlike = others and not others & SAMPLE_ATTRIBUTES and len(classes.lineage(cls)) == 1
        return bool(is_unlike) and self._imports_a_library()

    def attribute(self, owner: object, name: str) -> Value | None:
        match owner:
            case Sample() if name == "metadata":
                return v.one(v.Table(UNKNOWN, UNKNOWN))
            case Sample(subclass=Definition() as cls):
                return super().attribute(owner, name) or self.tracer.classes.member(cls, name)
        return super().attribute(owner, name)

    def function_result(self, code: PythonFragment, call: ast.Call, dotted: str) -> Value | None:
        if library_of(dotted) and leaf(dotted) in _LIBRARY_SOURCES:
            return v.one(Sample(library_of(dotted), nested=True))
        return super().function_result(code, call, dotted)

    def method_result(self, owner: Value, name: str) -> Value | None:
        if name == "get_samples":  # slime's data sources
            return v.one(Sample(by_name=True, nested=True))
        return super().method_result(owner, name)

    def parameter(
        self, function: Definition, names: list[str], place: int, passed: Callable[[], Value]
    ) -> Value | None:
        if names[place] == "args":
            return v.one(v.Other("argparse.Namespace"))
        if function.name.startswith("test"):
            return None
        if not self._hooks.takes_samples(function.code, function.name, names, place):
            return None
        return v.one(Sample(nested=True)) | {e for e in passed() if isinstance(e, v.Instance)}

    def without(self, value: Value, tested: Value) -> Value | None:
        if not any(each.subclass in (None, each.origin) for each in samples_in(tested)):
            return None
        samples = samples_in(value)
        lists = v.union(v.many(v.one(each)) for each in samples if each.nested)
        return value - frozenset(samples) - UNKNOWN | (lists or v.one(v.Other("not a Sample")))

    def by_name(self, name: str, value: Value) -> Value:
        """Fall back on the variable's name when its type cannot be inferred."""
        if name == "args" and value == UNKNOWN:
            return v.one(v.Other("argparse.Namespace"))
        if name not in ("sample", "samples"):
            return value
        value = value - {Fields()} if v.UNTRACED in value else value
        known = v.leaves(value) - v.UNKNOWN - v.CIRCULAR
        if not all(isinstance(each, Sample) for each in known):
            return value
        origins = {each.origin for each in samples_in(known)}
        guess = Sample(origins.pop() if len(origins) == 1 else None, None, True, name == "samples")
        return _guessed(value, v.one(guess))


def _guessed(value: Value, guess: Value) -> Value:
    def inside(each: object) -> Value:
        if isinstance(each, v.Many):
            return v.many(_guessed(each.items, guess))
        if isinstance(each, v.Table):
            return v.one(v.Table(each.keys, _guessed(each.items, guess)))
        return guess if each == v.UNTRACED else v.one(each)

    return v.union(map(inside, value)) if value else guess
