"""The field's name in a Hydra config that builds a Sample with `_target_`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.annotations import instance_of
from unilab_migrate.analysis.python.calls import is_class
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.migrations.group_id.keywords import init_takes, may_forward
from unilab_migrate.migrations.group_id.samples import (
    Sample,
    samples_in,
)
from unilab_migrate.migrations.group_id.sites import THE_PROJECTS, Site
from unilab_migrate.migrations.group_id.spelling import Spelling

if TYPE_CHECKING:
    from unilab_migrate.syntax.yaml import YamlFragment

TARGET = "_target_"


def config_sites(
    tracer: Tracer, config: YamlFragment, old: Spelling, new: Spelling
) -> Iterator[Site]:
    """Questions only, since overrides and interpolations elsewhere may name the key."""
    for _, _, mapping in config.walk() if TARGET in config.text else ():
        entries = {key.value: (key, value) for key, value in config.entries(mapping)}
        if TARGET not in entries or old.field not in entries:
            continue
        target = entries[TARGET][1].value
        if isinstance(target, str) and (samples := _built(tracer, config, target, old.field)):
            why = (
                f"`{target}` gives this key to a Sample: rename it to `{new.field}`,"
                " with its overrides and interpolations"
            )
            yield Site(config, config.span(entries[old.field][0])[0], why, samples)


def _built(tracer: Tracer, config: YamlFragment, target: str, field: str) -> tuple[Sample, ...]:
    """The Samples whose field the target fills from a keyword."""
    found = tracer.imported(target, config)
    if any(isinstance(each, v.Definition) and may_forward(tracer, each, field) for each in found):
        return THE_PROJECTS
    made = samples_in(instance_of(tracer, frozenset(filter(is_class, found))))
    return tuple(each for each in made if not init_takes(tracer, each, field))
