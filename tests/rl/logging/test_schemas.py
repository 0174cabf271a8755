import copy
import functools
import operator

import pytest

from unilab.rl.logging import metric_schema as metrics
from unilab.rl.logging.runtime_manifest_schema import (
    RUNTIME_MANIFEST_SCHEMA_VERSION,
    validate_runtime_manifest,
)

MANIFEST = {
    "schema_version": RUNTIME_MANIFEST_SCHEMA_VERSION,
    "collector_metrics_interval": 1,
    "collector_backend_device": None,
    "backend_diagnostics": {
        "available": True,
        "backend_type": "mujoco",
        "diagnostics": {"graph": {"requested": True, "enabled": False, "disable_reason": "CPU"}},
    },
}


def test_a_tag_has_a_spec_of_its_own_or_of_its_family():
    own, family = metrics.metric_spec("Perf/total_fps"), metrics.metric_spec("reward/feet/slip")
    assert isinstance(own, metrics.MetricSpec)
    assert (own.unit, own.distributed_aggregation) == ("env steps/s", "cross-rank sum")
    assert isinstance(family, metrics.MetricFamilySpec)
    assert family is metrics.METRIC_FAMILIES["reward/"]
    assert metrics.METRIC_SCHEMA_VERSION == 1


@pytest.mark.parametrize("tag", ["reward", "reward/", "reward/mean", "Loss/other", "loss/value"])
def test_other_tags_are_refused(tag):
    assert metrics.metric_spec(tag) is None
    with pytest.raises(ValueError, match=tag):
        metrics.validate_metric_tags(["Loss/value", tag])


def test_only_a_completed_run_needs_every_section():
    validate_runtime_manifest(MANIFEST, completed=True)
    validate_runtime_manifest({"schema_version": 2, "anything": object()})
    with pytest.raises(ValueError, match="collector_metrics_interval is required"):
        validate_runtime_manifest({"schema_version": 2}, completed=True)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("schema_version", 1),
        ("collector_metrics_interval", True),
        ("collector_backend_device", ""),
        ("backend_diagnostics.available", "yes"),
        ("backend_diagnostics.diagnostics.graph.disable_reason", None),
    ],
)
def test_a_bad_manifest_field_is_named(path, value):
    manifest = copy.deepcopy(MANIFEST)
    *parents, key = path.split(".")
    functools.reduce(operator.getitem, parents, manifest)[key] = value
    with pytest.raises(ValueError, match=f"runtime_manifest.{path} must be"):
        validate_runtime_manifest(manifest)
