"""The possibilities that the tracer gains for Samples, and for things made from their fields."""

from dataclasses import dataclass

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.values import Definition, Modelled, Value
from unilab_migrate.migrations.group_id.spelling import LIBRARIES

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


@dataclass(frozen=True)
class SampleDict(Modelled):
    """A Sample's fields as a dict."""

    is_mapping = True

    def iterated(self, beside_container: bool) -> Value:
        return v.one(FieldName())


@dataclass(frozen=True)
class SampleFrame(Modelled):
    """A data frame with a column for each of a Sample's fields."""


@dataclass(frozen=True)
class FieldName(Modelled):
    """The name of one of a Sample's fields, or the `dataclasses.Field` that has it."""


def library_of(dotted: str) -> str | None:
    return next((part for part in dotted.split(".")[:-1] if part in LIBRARIES), None)


def samples_in(value: Value) -> list[Sample]:
    return [each for each in value if isinstance(each, Sample)]


def named(name: str, value: Value) -> Value:
    """Fall back on the variable's name when its type cannot be inferred."""
    if name not in ("sample", "samples"):
        return value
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
