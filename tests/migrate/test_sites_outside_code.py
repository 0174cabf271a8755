"""Old names in patches, magics and options, and text that only looks like one."""

import json

import pytest

from tests.migrate.support import migrate

LEARNER = "uni_rl.algos.appo.learner"
REPLAY = "actor_rollout_ref.actor.router_replay.mode"


def patch(path, *lines):
    return "\n".join([f"--- a/{path}", f"+++ b/{path}", "@@ -1 +1 @@", *lines, ""])


def notebook(source):
    return json.dumps({"cells": [{"cell_type": "code", "source": source}], "nbformat": 4})


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("a.patch", patch("src/uni_rl/a.py", " x = 1", "+y = 2", "+z = 3"), 5),
        ("a.patch", patch("slime/a.py", " s.rollout_id", "+print(s.rollout_id)"), 5),
        ("verl_fix.diff", patch("workers/a.py", "+mode = config.actor.router_replay.mode"), 4),
        ("a.py", "# %%\n# %pip install unilab-rl\n", 2),
        ("a.py", f"# %%\n# !python train.py \\\n#   model_engine=megatron {REPLAY}=R2\n", 3),
        ("a.ipynb", notebook("%aimport uni_rl"), 1),
        ("a.ipynb", notebook(f"%aimport {LEARNER}"), 1),
        ("a.ipynb", notebook(f"%pdoc {LEARNER}"), 1),
        ("ci.yml", "uses: setup-micromamba\ncreate-args: >-\n  numpy\n  unilab_rl=1.4\n", 4),
        ("a.sh", "pytest --cov=uni_rl\n", 1),
        ("pytest.ini", "[pytest]\naddopts = --pyargs uni_rl\n", 2),
        ("a.json", f'{{"learner": "{LEARNER}.APPOLearner"}}', 1),
        ("a.zsh", f"train model_engine=megatron {REPLAY}=R2\n", 1),
    ],
)
def test_a_lone_site_is_reported_once_and_left(name, text, line, tmp_path):
    outcome = migrate(tmp_path, {name: text}, "--assume", "slime==0.3.0")
    assert [each["line"] for each in outcome.findings if each["kind"] == "manual"] == [line]
    assert outcome.files == {name: text}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.patch", patch("slime/a.py", "-s.rollout_id", "+rollout_id += 1  # s.rollout_id")),
        ("a.patch", patch("sglang/a.py", "+request.rollout_id = 1")),
        ("a.patch", patch("verl/a.py", "+mode = config.actor.megatron.router_replay.mode")),
        ("a.patch", patch("scripts/train_uni_rl.py", "+x = 1")),
        ("logs/walk/git/project.diff", patch("uni_rl/a.py", "+x = 1")),
        ("a.py", "# !pip install unilab-rl\n"),
        ("a.ipynb", notebook("%cd uni_rl")),
        ("a.sh", "export UNILAB_RL=1\npytest -m uni_rl\n"),
        ("tox.ini", "[testenv]\nsetenv =\n    WANDB_PROJECT = unilab-rl\n"),
        ("{{name}}/pyproject.toml", "name = {{ name }}\ndependencies = ['unilab-migrate']\n"),
        ("{{name}}/pyproject.toml", "name = {{ name }}\n[tool]\n[tool.pdm]\n"),
    ],
)
def test_a_lookalike_gets_no_finding(name, text, tmp_path):
    outcome = migrate(tmp_path, {name: text}, "--assume", "slime==0.3.0")
    assert (outcome.findings, outcome.files) == ([], {name: text})


def test_a_minimum_version_that_would_skip_the_tests_is_reported(tmp_path):
    text = "import pytest\npytest.importorskip('uni_rl', minversion='1.2')\n"
    [message] = migrate(tmp_path, {"test_a.py": text}).messages("manual")
    assert "minversion" in message


@pytest.mark.parametrize(
    "command",
    ["pip install --prefer-binary", "pip install --disable-pip-version-check", "uv add --frozen"],
)
def test_a_requirement_after_a_flag_is_replaced(command, tmp_path):
    outcome = migrate(tmp_path, {"a.sh": f"{command} unilab-rl\n"})
    assert outcome.files["a.sh"] == f'{command} "unilab==1.4.0+rl"\n'


@pytest.mark.parametrize("line", ["flow_shift=3", "N=$(nvidia-smi | awk '{print $3}')"])
def test_a_script_that_takes_nothing_by_position_lets_an_argument_go(line, tmp_path):
    files = {
        "run.sh": f'{line}\ntrain model_engine=dp "$@"\n',
        "off.sh": f"bash run.sh {REPLAY}=disabled\n",
    }
    outcome = migrate(tmp_path, files, "--assume", "verl==0.9.1")
    assert outcome.files["off.sh"] == "bash run.sh\n"


def test_a_parameter_that_is_handed_to_awk_keeps_its_position(tmp_path):
    files = {
        "run.sh": """train model_engine=dp "$@" | awk -v tag="$2" '{print tag}'\n""",
        "off.sh": f"bash run.sh {REPLAY}=disabled trainer.nnodes=1\n",
    }
    outcome = migrate(tmp_path, files, "--assume", "verl==0.9.1")
    assert outcome.files["off.sh"].split()[3:] == ["trainer.nnodes=1"]


def test_a_package_may_name_the_projects_rule_file(tmp_path):
    files = {
        "rules.toml": 'name = "r"\n[[move]]\nold = "a.b"\nnew = "a.c"\n',
        "pyproject.toml": "[tool.unilab-migrate]\nrules = ['rules.toml']\n",
        "inner/pyproject.toml": "[tool.unilab-migrate]\nrules = ['../rules.toml']\n",
        "inner/use.py": "import a.b\n",
    }
    assert migrate(tmp_path, files).files["inner/use.py"] == "import a.c\n"


def test_a_modules_logger_takes_no_name_that_an_annotation_has(tmp_path):
    files = {
        "rules.toml": 'name = "r"\n[[move]]\nold = "shapes.flat.Box"\nnew = "shapes.solid.Box"\n',
        "a.py": 'from shapes import Box\n\nlog = getLogger("shapes.flat")\nbox: Box\n',
    }
    assert migrate(tmp_path, files, "--rules", tmp_path / "rules.toml").findings == []


def test_a_lost_name_on_a_module_from_the_projects_loader_is_reported(tmp_path):
    files = {
        "rules.toml": 'name = "r"\n[[move]]\nold = "shapes.flat.Box"\nnew = "shapes.solid.Box"\n',
        "a.py": 'from util import load\n\nmodule = load("shapes.flat")\nmodule.Box()\n',
    }
    [message] = migrate(tmp_path, files, "--rules", tmp_path / "rules.toml").messages("manual")
    assert "shapes.solid.Box" in message
