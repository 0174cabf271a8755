"""`--target upstream` on code that uses the simulators. Upstream's wheels gave the expectations."""

import pytest

from tests.migrate.support import migrate

TASK = "from unilab.envs import ManagerBasedRlEnvCfg\n"
TERM = """
from unilab.managers import ManagerTermBase


class AirTime(ManagerTermBase):
    def reset(self, env_ids):
        {}
"""


def manual_items(tmp_path, files, *args):
    return migrate(tmp_path, files, "--target", "upstream", *args).messages("manual")


def test_a_terms_reset_is_still_called(tmp_path):
    assert manual_items(tmp_path, {"terms.py": TERM.format("self.time[env_ids] = 0")}) == []


def test_the_reset_that_a_term_inherited_is_gone(tmp_path):
    (item,) = manual_items(tmp_path, {"terms.py": TERM.format("super().reset(env_ids)")})
    assert item.startswith("ManagerTermBase has no reset any more: stop using it")


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("env.scene['robot'].data.joint_pos", "EntityData, it has no joint_pos"),
        ("state = env.scene['robot'].data; state.joint_vel", "EntityData, it has no joint_vel"),
        ("env.scene['robot'].data.default_joint_pos[0]", "the call default_joint_pos(device)"),
        ("env.scene.env_origins[:, 2]", "the call env_origins(device)"),
        ("env.command_manager.get_term('twist').vel_command_b", "it has no vel_command_b"),
        ("env.torch_rng", "ManagerBasedRlEnv, it has no torch_rng"),
        ("a = env.robot.data; a.joint_pos, a.joint_vel", "it has no joint_pos, joint_vel any"),
    ],
)
def test_what_an_env_hands_out_is_checked_without_annotations(body, says, tmp_path):
    files = {"task.py": TASK, "terms.py": f"def reward(env):\n    {body}\n"}
    (item,) = manual_items(tmp_path, files)
    assert says in item


@pytest.mark.parametrize(
    "body",
    [
        "env.scene['robot'].data.default_joint_pos(env.device)",
        "env.scene.env_origins(env.device)",
        "env.scene['robot'].joint_tensor_view(env.device).joint_pos",
        "env.terrain.env_origins",
        "data = env.motion.load(); data.joint_pos",
        "env.robot.data.joint_pos  # unilab-migrate: skip",
        "env.term.heading_target\n\nclass Mine:\n    heading_target = 0",
    ],
)
def test_ported_code_and_namesakes_are_not_reported(body, tmp_path):
    assert manual_items(tmp_path, {"terms.py": f"{TASK}def reward(env):\n    {body}\n"}) == []


def test_another_simulators_entities_are_not_reported(tmp_path):
    program = (
        "from mjlab.entity import Entity, EntityData\n"
        "from uni_rl.env_contract import EnvFactory\n"
        "import unilab\n"
        "def reward(env):\n    return env.scene['robot'].data.joint_pos\n"
    )
    assert manual_items(tmp_path, {"terms.py": program}) == []


@pytest.mark.parametrize("option", ["--assume", "--requirement"])
@pytest.mark.parametrize(("release", "count"), [("1.4.0", 0), ("1.5.0", 1), ("1.5.1", 1)])
def test_a_release_gets_the_rules_of_its_series(option, release, count, tmp_path):
    """A reset took a mask in 1.4, and takes indices from 1.5.0 on."""
    program = "from unilab.envs import ManagerBasedRlEnv\nManagerBasedRlEnv().reset(reset_mask=m)\n"
    assert len(manual_items(tmp_path, {"a.py": program}, option, f"unilab=={release}")) == count


COMMAND = """
from unilab.managers import CommandTerm

class Goal(CommandTerm):
    def _update_command(self{}): ...
"""


@pytest.mark.parametrize(
    ("program", "says"),
    [
        (COMMAND.format(", env_ids"), ["change the parameter env_ids"]),
        (COMMAND.format(""), []),
        ("from unilab.managers._types import ManagerScene", ["unilab.managers._types is gone"]),
        ("from unilab.managers._noise import UniformNoiseCfg", []),
        (
            "from unilab.scripts import train_rsl_rl\ntrain_rsl_rl.RslRlVecEnvWrapper = Mine",
            ["unilab.scripts.train_rsl_rl.RslRlVecEnvWrapper is gone"],
        ),
    ],
)
def test_private_hooks_modules_and_patched_names_are_checked(program, says, tmp_path):
    items = manual_items(tmp_path, {"a.py": program})
    assert len(items) == len(says)
    assert all(map(str.startswith, items, says))


def test_the_report_says_what_became_of_each_name(tmp_path):
    program = (
        "from unilab.base.config_adapter import BackendAdapter\n"
        "from unilab.terrains import hf_pyramid_slope, hf_pyramid_slope_inv\n"
    )
    outcome = migrate(tmp_path, {"a.py": program}, "--target", "upstream")

    assert outcome.messages("edit") == ["what is used of unilab.terrains has new names"]
    assert "See unilab.base.config_adapter.EnvConfigAdapter" in outcome.messages("manual")[0]


def test_the_names_that_upstream_keeps_in_its_rl_package_stay(tmp_path):
    """Its scripts still import them from there, so a patch anywhere else would miss."""
    files = {
        "a.py": "import unilab.rl\nfrom unittest import mock\n"
        "from unilab.rl import get_policy_obs_dims\n"
        "unilab.rl.RslRlVecEnvAdapter = Mine\nmock.patch('unilab.rl.RslRlVecEnvAdapter')\n",
        "a.yaml": "class_name: unilab.rl:RslRlVecEnvAdapter\n",
    }
    outcome = migrate(tmp_path, files, "--target", "upstream")

    assert (outcome.files, outcome.findings) == (files, [])


def test_what_changed_in_upstreams_rl_package_is_still_followed(tmp_path):
    program = (
        "from unilab.rl import launch_torchrun_workers, reject_removed_device_config\n"
        "from unilab.rl.vec_env import get_policy_obs_dims\n"
        "launch_torchrun_workers(devices=[0], world_size=1)\n"
    )
    outcome = migrate(tmp_path, {"a.py": program}, "--target", "upstream")

    gone, keyword = outcome.messages("manual")
    assert "reject_removed_device_config has no successor" in gone
    assert "does not take devices" in keyword
    assert "from unilab.rl.adapters.rsl_rl.vec_env import get_" in outcome.files["a.py"]
