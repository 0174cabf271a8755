"""What the rules conclude from other files and classes, and what they must not conclude."""

import pytest

from tests.migrate.support import migrate, run, write_tree

OLD_SAC = "from uni_rl.algos.fast_sac.learner import FastSACLearner as Learner\n"
NEW_SAC = "from unilab.rl.algos.sac.learner import SACLearner as Learner\n"


def test_an_example_is_imported_by_its_path_from_a_folder_above_its_root(tmp_path):
    use = "from slime.utils.types import Sample\nfrom examples.search.traces import load\n"
    use += "sample = load()\nprint(sample.rollout_id, Sample().{})\n"
    files = {
        "requirements.txt": "slime==0.3.0\n",
        "traces.py": "class Trace:\n    rollout_id: int\ndef load() -> Trace: ...\n",
        "use.py": use.format("rollout_id"),
    }
    outcome = migrate(tmp_path / "examples" / "search", files)
    assert outcome.files == files | {"use.py": use.format("group_id")}


def test_a_relative_import_of_a_vendored_library_is_that_library(tmp_path):
    use = "from .third_party.slime.utils.types import Sample\nSample(index=0, {}=1)\n"
    files = {"requirements.txt": "slime==0.3.0\n", "pkg/use.py": use.format("rollout_id")}
    assert migrate(tmp_path, files).files["pkg/use.py"] == use.format("group_id")


@pytest.mark.parametrize("imports", [OLD_SAC, NEW_SAC], ids=["before", "after"])
@pytest.mark.parametrize(
    "read",
    [
        'Agent().update(batch)["kl"]',
        'Agent().update(batch)["value_loss"]',
        'Extended().update_actor(batch)["alpha"]',
        'self.cfg.get("critic_loss")',
        'row["actor_loss"]\nrow = dict(actor_loss=1)',
    ],
)
def test_the_projects_own_keys_are_not_old_metrics(imports, read, tmp_path):
    own = (
        "class Agent:\n    def update(self, batch): return measure(batch)\n"
        "class Extended(Learner):\n    def update_actor(self, batch):\n"
        '        return super().update_actor(batch) | {"alpha": 1}\n'
    )
    files = {"own.py": imports + own, "a.py": f"{imports}from own import Agent, Extended\n{read}\n"}
    assert migrate(tmp_path, files).exit_code == 0


def test_an_update_of_unknown_class_is_asked_about_once(tmp_path):
    reads = 'agent.update(batch)["kl"]\nself.learner.update(batch)["entropy"]\n'
    first = migrate(tmp_path, {"a.py": OLD_SAC + reads})
    second = migrate(tmp_path, first.files)
    assert [f["line"] for f in first.findings if f["kind"] == "manual"] == [2, 3]
    assert [f["line"] for f in second.findings] == [3]


@pytest.mark.parametrize(
    ("body", "collides"),
    [
        ("_parts: int = 1", True),
        ("a, _parts = 1, 2", True),
        ("if FAST:\n        def _parts(self): ...", True),
        ("def f(self):\n        self._parts = 1", True),
        ("_parts: int", False),
        ("def f(self):\n        _parts = other._parts = 1", False),
        ("class Inner:\n        def f(self): self._parts = 1", False),
    ],
)
def test_a_name_collides_only_if_the_subclass_itself_sets_it(body, collides, tmp_path):
    outcome = migrate(tmp_path, {"a.py": f"{OLD_SAC}class Mine(Learner):\n    {body}\n"})
    assert ["has its own _parts" in m for m in outcome.messages("manual")] == [True] * collides


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("Dockerfile", 'RUN ["pip", "install", "{}"]\n'),
        ("a.sh", "uv run --with unilab pip install {}\n"),
        ("a.sh", "uv run --with {} pip install unilab\n"),
    ],
)
def test_a_commands_only_requirement_is_replaced_and_never_dropped(name, line, tmp_path):
    new = '"unilab>=1.4"' if name == "a.sh" else "unilab>=1.4"
    outcome = migrate(
        tmp_path,
        {name: line.format("unilab-rl")},
        "--requirement",
        "unilab>=1.4",
        "--target",
        "here",
    )
    assert (outcome.files[name], outcome.exit_code) == (line.format(new), 0)


def test_the_extras_flag_in_an_exec_form_is_reported(tmp_path):
    write_tree(tmp_path, {"Dockerfile": 'RUN ["uv", "sync", "--extra", "uni_rl"]\n'})
    assert "manual [rl-imports] the uni_rl extra is gone" in run("codemod", tmp_path).stdout
