"""A test that an old name is gone must not become a test that the new one is."""

import pytest

from tests.migrate.support import migrate

FLAGS = ("--assume", "slime==0.3.0", "--assume", "verl==0.9.1", "--engine", "megatron")
HEAD = "from slime.utils.types import Sample\nsample = Sample()\n"
KEY = "actor_rollout_ref.actor.router_replay.mode"

ABOUT_THE_OLD_NAME = [
    "with pytest.raises(TypeError):\n    Sample(rollout_id=1)",
    "with self.assertRaisesRegex(TypeError, 'keyword'):\n    Sample(\n        rollout_id=1)",
    "with lock, raises((KeyError, AttributeError)):\n    sample.rollout_id",
    "with pytest.raises(AttributeError):\n    getattr(sample, 'rollout_id')",
    "with pytest.warns(DeprecationWarning):\n    sample.rollout_id = 1",
    "with pytest.deprecated_call():\n    sample.rollout_id = 1",
    "assert not hasattr(sample, 'rollout_id')",
    "self.assertFalse(hasattr(sample, 'rollout_id'))",
    "with pytest.raises(ImportError):\n    from uni_rl.env_contract import EnvFactory",
    "with pytest.raises(ModuleNotFoundError):\n    importlib.import_module('uni_rl.env_contract')",
    f"with pytest.raises(ConfigCompositionException):\n    compose(overrides=['{KEY}=R2'])",
]
ABOUT_SOMETHING_ELSE = [
    "with pytest.raises(ValueError):\n    Sample(rollout_id=-1)",
    "with pytest.raises(TypeError):\n    sample.rollout_id + 'text'",
    "with pytest.raises(TypeError):\n    Sample(index=sample.rollout_id)",
    "with pytest.raises(AttributeError):\n    Sample(rollout_id=1).missing",
    "with pytest.raises(TypeError):\n    pass\nSample(rollout_id=1)",
    "with suppress(AttributeError):\n    sample.rollout_id",
    "assert hasattr(sample, 'rollout_id')",
]


@pytest.mark.parametrize("test", ABOUT_THE_OLD_NAME)
def test_a_name_that_may_be_meant_to_fail_is_reported(test, tmp_path):
    outcome = migrate(tmp_path, {"a.py": f"{HEAD}{test}\n"}, *FLAGS)

    assert outcome.files["a.py"] == f"{HEAD}{test}\n"
    (message,) = outcome.messages("manual")
    assert message.startswith("if this test is about the old name itself")


@pytest.mark.parametrize("test", ABOUT_SOMETHING_ELSE)
def test_a_name_that_cannot_be_the_cause_is_rewritten(test, tmp_path):
    outcome = migrate(tmp_path, {"a.py": f"{HEAD}{test}\n"}, *FLAGS)

    assert outcome.files["a.py"] == f"{HEAD}{test}\n".replace("rollout_id", "group_id")
    assert outcome.exit_code == 0


def test_a_renamed_class_keeps_in_step_with_its_import(tmp_path):
    test = (
        "from uni_rl.algos.rsl_rl import RslRlVecEnvWrapper\n"
        "with pytest.raises((TypeError, AttributeError)):\n    RslRlVecEnvWrapper(None)\n"
    )
    assert "RslRlVecEnvWrapper" not in migrate(tmp_path, {"a.py": test}).files["a.py"]
