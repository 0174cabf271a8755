"""Teaches the tracer where Samples come from, and what is made of them."""

import ast
import re
from collections.abc import Callable

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.annotations import instance_of, words
from unilab_migrate.analysis.python.calls import constructed
from unilab_migrate.analysis.python.model import Model
from unilab_migrate.analysis.python.values import UNKNOWN, Definition, Value
from unilab_migrate.dotted import leaf
from unilab_migrate.engine.project import Project
from unilab_migrate.migrations.group_id.hooks import Hooks
from unilab_migrate.migrations.group_id.samples import (
    FieldName,
    Sample,
    SampleDict,
    SampleFrame,
    library_of,
    named,
    samples_in,
)
from unilab_migrate.migrations.group_id.spelling import FAN_OUT, FIELDS
from unilab_migrate.syntax.nodes import text_of
from unilab_migrate.syntax.python import PythonFragment

STAND_IN = re.compile(
    r"_+Sample|_*(Fake|Stub|Mock|Dummy)\w*Sample|_*Sample(Like|Stub|Mock|Protocol|Mixin)"
)
_HOMES = (".types", ".sample")
_FIELD_TABLES = ("__dataclass_fields__", "model_fields", "__fields__")
_TO_DICT = words("builtins.vars dataclasses.asdict attr.asdict attrs.asdict")
_FRAME_MAKERS = words("DataFrame json_normalize from_records from_dicts from_list from_pylist")
_LIBRARY_SOURCES = words(f"""
    generate generate_streaming generate_and_rm generate_and_rm_group pop_first filter_long_prompt
    {FAN_OUT}
""")


class SampleModel(Model):
    strings = FIELDS

    def __init__(self, project: Project) -> None:
        super().__init__(lambda module, name: name == "Sample" and module.endswith(_HOMES))
        self._hooks = Hooks(project)

    def outside_instance(self, dotted: str) -> Value | None:
        module, _, name = dotted.rpartition(".")
        if name != "Sample":
            return None
        if library_of(dotted) or not module:
            return v.one(Sample(library_of(dotted), by_name=not module))
        return v.one(v.Lookalike(name))

    def instance(self, cls: Definition, inherited: Value) -> Value | None:
        classes = self.tracer.classes
        if samples := samples_in(inherited):
            return frozenset(Sample(each.origin, cls, each.by_name) for each in samples)
        if cls.name == "Sample" and any(classes.has_field(cls, name) for name in FIELDS):
            return v.one(Sample(cls, cls))
        declared = any(classes.declarations(c, n) for c in classes.lineage(cls) for n in FIELDS)
        if STAND_IN.fullmatch(cls.name) or (cls.name == "Sample" and declared):
            return v.one(v.Lookalike(cls.name))
        is_mock = any(isinstance(each, v.Lookalike) for each in inherited)
        return v.one(v.Instance(cls)) if declared and not is_mock else None

    def attribute(self, owner: object, name: str) -> Value | None:
        match owner:
            case Sample() if name in ("__dict__", "model_fields_set", *_FIELD_TABLES):
                return v.one(SampleDict())
            case SampleFrame() if name in ("loc", "iloc", "at", "columns"):
                return v.one(owner)
            case FieldName() if name == "name":
                return v.one(owner)
            case v.Imported() | Definition() if name in _FIELD_TABLES:
                instance = next(iter(instance_of(self.tracer, v.one(owner))))
                return self.tracer.attribute(v.one(instance), name)
            case Sample() if name == "metadata":
                return v.one(v.Table(UNKNOWN, UNKNOWN))
            case Sample(subclass=Definition() as cls):
                return self.tracer.classes.member(cls, name)
        return None

    def subscript(self, whole: Value, index: ast.expr) -> Value | None:
        return v.one(SampleFrame()) if SampleFrame() in whole and text_of(index) is None else None

    def function_result(self, code: PythonFragment, call: ast.Call, dotted: str) -> Value | None:
        tracer, first = self.tracer, call.args[:1]
        if dotted == "dataclasses.fields":
            owner = constructed(tracer, code, first[0]) if first else v.NOTHING
            has_fields = samples_in(owner | tracer.either(code, first))
            return v.many(v.one(FieldName())) if has_fields else UNKNOWN
        if dotted in _TO_DICT:
            return v.one(SampleDict()) if samples_in(tracer.either(code, first)) else UNKNOWN
        if leaf(dotted) in _FRAME_MAKERS:
            rows = tracer.either(code, [*first, *(each.value for each in call.keywords)])
            if any(isinstance(each, (Sample, SampleDict)) for each in v.leaves(rows)):
                return v.one(SampleFrame())
        if library_of(dotted) and leaf(dotted) in _LIBRARY_SOURCES:
            return v.one(Sample(library_of(dotted), nested=True))
        return None

    def method_result(self, owner: Value, name: str) -> Value | None:
        if SampleFrame() in owner:
            return v.one(SampleFrame())
        if name == "get_samples":  # slime's data sources
            return v.one(Sample(by_name=True, nested=True))
        if name in ("to_dict", "_asdict", "model_dump", "dict") and samples_in(owner):
            return v.one(SampleDict())
        if SampleDict() in owner and name in ("keys", "items"):
            keys = v.iterated(owner)
            return v.many(keys if name == "keys" else v.one(v.Row((keys, UNKNOWN))))
        return None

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
        return named(name, value)
