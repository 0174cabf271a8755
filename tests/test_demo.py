import json
import math
import subprocess
import sys
from copy import deepcopy

import pytest

from examples import demo


def project_bytes():
    return {path: path.read_bytes() for path in demo.PROJECT.rglob("*") if path.is_file()}


def test_the_demo_migrates_a_copy_and_gets_the_recorded_numbers(tmp_path):
    before = project_bytes()
    result = subprocess.run(
        [sys.executable, demo.__file__], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    for shown in (
        "-unilab-rl==1.2.1",
        "+unilab==1.4.0+rl",
        "algo.actor.hidden_dims",
        "Same numbers",
    ):
        assert shown in result.stdout
    assert project_bytes() == before


@pytest.mark.parametrize(
    "change",
    [
        lambda run: run["losses"][5].update(surrogate=run["losses"][5]["surrogate"] + 2e-4),
        lambda run: run["weights"].update(critic=math.nan),
        lambda run: run["losses"].pop(),
    ],
)
def test_the_comparison_can_fail(change, capsys):
    references = json.loads(demo.REFERENCE.read_text())["runs"]
    results = deepcopy(references)
    assert demo.compare(references, results)
    change(results[-1])
    assert not demo.compare(references, results)
    assert capsys.readouterr().out.count("DIFFERENT") == 1
