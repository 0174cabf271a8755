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
    assert message.startswith("if this code is about the old name itself")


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


PROBES = [
    "FIELD = 'rollout_id' if hasattr(Sample, 'rollout_id') else 'group_id'",
    "IS_OLD = hasattr(Sample, 'rollout_id')\n"
    "def field():\n    return 'other' if IS_OLD else 'group_id'",
    "def is_old():\n    return hasattr(sample, 'rollout_id')\n"
    "def group():\n    return 0 if is_old() else sample.group_id",
    "try:\n    import uni_rl\n    LEGACY = True\nexcept ImportError:\n    LEGACY = False\n"
    "if not LEGACY:\n    import unilab.rl",
]
GUARDS = [
    "if hasattr(sample, 'rollout_id'):\n    raise RuntimeError('too old')",
    "try:\n    import uni_rl\nexcept ImportError:\n    pass\nelse:\n    raise RuntimeError",
    "assert not find_spec('uni_rl.env_contract', None)",
    "@mark(path.replace('uni_rl.env_contract', NEW))\ndef test(): ...",
    "path = path.replace('uni_rl.env_contract', NEW)",
]


@pytest.mark.parametrize("code", [*PROBES, *GUARDS])
def test_code_that_tells_releases_apart_is_not_turned_around(code, tmp_path):
    outcome = migrate(tmp_path, {"a.py": f"{HEAD}{code}\n"}, *FLAGS)

    assert outcome.files["a.py"] == f"{HEAD}{code}\n"
    assert outcome.messages("manual")


def test_a_flag_that_chooses_in_another_file_keeps_its_probe(tmp_path):
    files = {
        "compat.py": f"{HEAD}IS_OLD = hasattr(Sample, 'rollout_id')\n",
        "use.py": "import compat\ndef of(s):\n    return 0 if compat.IS_OLD else s.group_id\n",
    }
    outcome = migrate(tmp_path, files, *FLAGS)

    assert outcome.files == files
    assert "`IS_OLD` tells the old release from the new" in outcome.messages("manual")[0]


def test_the_flag_of_an_optional_import_is_no_probe(tmp_path):
    code = (
        "try:\n    import uni_rl\n    HAS_RL = True\nexcept ImportError:\n    HAS_RL = False\n"
        "def train():\n    assert HAS_RL\n"
    )
    outcome = migrate(tmp_path, {"a.py": code})

    assert "import unilab.rl" in outcome.files["a.py"]
    assert outcome.exit_code == 0


def test_a_probe_for_a_moved_name_stays_whole(tmp_path):
    code = "import uni_rl.algos.rsl_rl as ppo\nassert not hasattr(ppo, 'RslRlVecEnvWrapper')\n"
    outcome = migrate(tmp_path, {"a.py": code})

    assert "'RslRlVecEnvWrapper')" in outcome.files["a.py"]
    assert outcome.messages("manual")
