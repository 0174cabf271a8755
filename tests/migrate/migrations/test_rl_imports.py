"""What before-and-after cases cannot show: the summary, and that migrated code runs."""

import runpy
from pathlib import Path

import pytest
import tomlkit

from tests.migrate.support import migrate, run, write_tree
from unilab.rl.logging.metric_schema import metric_spec
from unilab_migrate.migrations.rl_imports.metrics import NEW_TAGS
from unilab_migrate.names import needs_of
from unilab_migrate.operations.keywords import Calls
from unilab_migrate.syntax.specifiers import overlap

OLD_IMPORT = "from uni_rl.env_contract import EnvFactory\n"


@pytest.mark.parametrize(
    ("files", "args", "summary"),
    [
        ({}, [], "target here: nothing in the project needs"),
        ({"b.py": "import unilab.tasks\n"}, [], "target beside: b.py imports unilab.tasks"),
        ({"b.py": "from unilab import envs\n"}, [], "target beside: b.py imports unilab.envs"),
        ({"b.py": "import unilab.tasks\n"}, ["--exclude", "b.py"], "target beside: b.py"),
        ({"b.py": "import unilab.tasks\n"}, ["--target", "here"], "as asked, though b.py imports"),
        ({}, ["--target", "here"], "target here: as asked."),
        ({"b.py": "import unilab_tasks.go2\n"}, [], "target here"),
        ({"r.sh": "pip install 'UniLab[mujoco]'\n"}, [], "beside: r.sh requires upstream"),
        ({"r.sh": "pip install 'unilab[ray]'\n"}, [], "target here"),
        ({"b.py": "import_module('unilab.tasks')\n"}, [], "target beside: b.py"),
        ({"b.py": "# import_module('unilab.tasks')\n"}, [], "target here"),
        ({"c.yaml": "_target_: unilab.managers.Term\n"}, [], "target beside: c.yaml"),
    ],
)
def test_the_summary_names_the_target_and_why(files, args, summary, tmp_path):
    write_tree(tmp_path, {"a.py": OLD_IMPORT, **files})
    assert summary in run("codemod", tmp_path, "--check", *args).output


def test_a_migrated_patch_and_override_still_take_effect(tmp_path):
    program = """
from unittest import mock

import uni_rl.ipc.dp_launcher as dp
from uni_rl.algos.fast_sac.learner import FastSACLearner


class Mine(FastSACLearner):
    def _alpha_loss_tensor(self, log_probs):
        return "mine"


with mock.patch("uni_rl.ipc.dp_launcher.current_dp_rank", return_value=7):
    rank = dp.current_dp_rank()
entries = dp.visible_cuda_entries
"""
    assert migrate(tmp_path, {"a.py": program}).exit_code == 0
    result = runpy.run_path(str(tmp_path / "a.py"))

    assert result["rank"] == 7
    assert result["entries"].__module__ == "unilab.process_context"
    assert hasattr(result["Mine"].__base__, "_alpha_loss")
    assert result["Mine"]._alpha_loss(None, None) == "mine"


UNFIXED = {
    "override": "class A(FinalObservationAwarePPO):\n    def _actor_mean_std(self): ...",
    "attribute of 1.2": "FastSACLearner().use_cuda_graph_actor = False",
    "keyword": "FastSACLearner(use_cuda_graph_critic=True)",
    "keyword through a function": "make(FastSACLearner, backend_device_binder=None)",
    "position": "apply_dp_rank_config(cfg, devices, 0)",
    "three results": "class A(FastSACLearner):\n    def _actor_loss_tensors(s): return 1, 2, 3",
    "unknown receiver": "def f(learner): learner._alpha_loss_tensor(FastSACLearner)",
}
HOMES = {
    "FinalObservationAwarePPO": "uni_rl.algos.rsl_rl_ppo",
    "FastSACLearner": "uni_rl.algos.fast_sac.learner",
    "apply_dp_rank_config": "uni_rl.ipc.dp_launcher",
}


@pytest.mark.parametrize("code", UNFIXED.values(), ids=UNFIXED)
def test_what_is_not_fixed_is_reported_again_after_the_imports_moved(code, tmp_path):
    imports = "".join(f"from {home} import {n}\n" for n, home in HOMES.items() if n in code)
    files = {"a.py": f"{imports}{code}\n", "requirements.txt": "unilab-rl\ntorch==2.1.0\n"}
    first = migrate(tmp_path, files)
    second = migrate(tmp_path, first.files, "--check")

    assert "uni_rl" not in first.files["a.py"]
    assert len(first.messages("manual")) == 2
    assert second.messages("manual") == first.messages("manual")


def test_a_failure_in_one_files_member_checks_stops_only_that_file(tmp_path, monkeypatch):
    def check(self, code, *_):
        if code.file.name == "odd.py":
            raise RecursionError

    monkeypatch.setattr(Calls, "check", check)
    files = {"odd.py": OLD_IMPORT, "plain.py": OLD_IMPORT, "requirements.txt": "unilab-rl\n"}
    outcome = migrate(tmp_path, files)

    assert outcome.files == {
        "odd.py": OLD_IMPORT,
        "plain.py": "from unilab.rl.contracts.env import EnvFactory\n",
        "requirements.txt": "unilab==1.4.0+rl\nunilab-rl\n",
    }
    assert [
        f["kind"] for f in outcome.findings if f["path"] == "odd.py" and f["kind"] != "note"
    ] == ["error"]


def test_a_broken_file_keeps_the_requirement(tmp_path):
    outcome = migrate(
        tmp_path, {"a.py": "import uni_rl\ndef (:\n", "requirements.txt": "unilab-rl\n"}
    )
    assert outcome.files["requirements.txt"] == "unilab==1.4.0+rl\nunilab-rl\n"


@pytest.mark.parametrize(
    ("pin", "wanted", "expected"),
    [
        ("<1.4", ">=1.4", False),
        ("==1.3.*", ">=1.4", False),
        ("~=1.3.0", ">=1.4", False),
        ("~=1.3", ">=1.4", True),
        ("<=1.4", ">=1.4", True),
        (">1.4,<1.4.2", ">=1.4", True),
        ("==1.4.0+rl", ">=1.4", True),
        ("==2.8.0+cu128", ">=2.9,<2.15", False),
        (">=2.15", ">=2.9,<2.15", False),
        ("==2.10.*", ">=2.9,<2.15", True),
        ("==$VERSION", ">=1.4", None),
    ],
)
def test_whether_a_pin_lets_the_target_in(pin, wanted, expected):
    assert overlap(pin, wanted) is expected


def test_the_pins_that_are_checked_are_this_library_s():
    project = tomlkit.parse((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    assert {name + needed for name, needed in needs_of("here").items()} <= {
        *project["dependencies"]
    }


def test_old_metric_keys_point_at_tags_that_exist():
    assert [tag for tag in NEW_TAGS.values() if tag and metric_spec(tag) is None] == []


@pytest.mark.parametrize(
    ("command", "count"),
    [
        ("coverage run --source=uni_rl -m pytest", 1),
        ("python -m coverage run --branch --source tasks,uni_rl train.py", 1),
        ("pytest --cov=uni_rl", 1),
        ("python convert.py --source uni_rl", 0),
        ("coverage erase\npython convert.py --source=uni_rl", 0),
    ],
)
def test_the_package_that_coverage_measures_is_reported(command, count, tmp_path):
    assert len(migrate(tmp_path, {"test.sh": f"{command}\n"}).messages("manual")) == count


@pytest.mark.parametrize("pins", ["numpy\nunilab-rl\n", "numpy\nunilab==1.3.1\n"])
def test_the_note_on_how_to_install_stands_at_the_requirement(pins, tmp_path):
    outcome = migrate(tmp_path, {"a.py": OLD_IMPORT, "requirements.txt": pins})

    (note,) = (finding for finding in outcome.findings if finding["kind"] == "note")
    assert (note["path"], note["line"]) == ("requirements.txt", 2)


def test_a_project_that_a_constant_names_unilab_does_not_require_itself(tmp_path):
    setup = "NAME = 'unilab'\nsetup(name=NAME, install_requires=[%s])\n"
    outcome = migrate(tmp_path, {"a.py": OLD_IMPORT, "setup.py": setup % "'unilab-rl'"})
    assert outcome.files["setup.py"] == setup % ""


@pytest.mark.parametrize(("method", "count"), [("startswith", 0), ("endswith", 1)])
def test_a_test_of_a_module_name_is_reported_only_if_its_answer_changes(method, count, tmp_path):
    code = f"{OLD_IMPORT}type(x).__module__.{method}('rsl_rl')\n"
    assert len(migrate(tmp_path, {"a.py": code}).messages("manual")) == count
