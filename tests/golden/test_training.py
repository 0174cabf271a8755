"""Migrated programs print what the real releases printed. `oracle.py` records and rechecks that."""

import json
import re
import subprocess
import sys
from importlib.metadata import version

import pytest

from tests.golden import equivalence
from tests.golden.equivalence import CASES, HERE

ALGORITHMS = ("ppo", "appo", "sac", "flash_sac")
ALL_CASES = CASES | {f"{name}_off": CASES[name].with_discount_off() for name in ALGORITHMS}


def recorded(name):
    return json.loads((HERE / "expected" / f"{name}.json").read_text())


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = equivalence.write_project(tmp_path_factory.mktemp("golden") / "project", ALL_CASES)
    migration = equivalence.migrate(folder)
    assert migration.returncode == 0, migration.stdout + migration.stderr
    assert not any("from uni_rl" in path.read_text() for path in folder.glob("*.py"))
    return folder


@pytest.fixture(scope="module")
def printed(project):
    return equivalence.run(project, ALL_CASES)


def skip_ppo_on_rsl_rl_6(name):
    if name.startswith("ppo") and not version("rsl-rl-lib").startswith("5."):
        pytest.skip("the program prints what rsl-rl 5's update returns")


@pytest.mark.parametrize("name", CASES)
def test_a_migrated_program_prints_what_it_did_before(printed, name):
    skip_ppo_on_rsl_rl_6(name)
    assert equivalence.differences(CASES[name], printed[name], recorded(name)) == []


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_discount_off_by_a_thousandth_is_caught(printed, name):
    skip_ppo_on_rsl_rl_6(name)
    assert equivalence.differences(CASES[name], printed[f"{name}_off"], recorded(name))


def test_migrated_data_parallel_ranks_end_with_equal_weights(project):
    output = subprocess.check_output([sys.executable, project / "dp_gloo.py"], text=True)
    reports = [json.loads(report) for report in re.findall(r"{.*?}", output)]
    for algorithm in ("SACLearner", "FlashSACLearner"):
        first, second = (report for report in reports if report["algo"] == algorithm)
        assert {first["rank"], second["rank"]} == {0, 1}
        assert first["sha256"] == second["sha256"]
