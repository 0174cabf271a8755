"""An ablation's `disabled` stays, however the project spells the replay that it may turn off."""

import pytest

from tests.migrate.support import migrate

OFF = "launch model_engine=megatron actor.router_replay.mode=disabled\n"
FLAGS = ("--assume", "verl==0.9.1")

TURNING_ON = [
    ("a.yaml", "moe: {mode: $MODE}\nactor:\n  router_replay: ${moe}\n"),
    ("a.yaml", "moe: &moe {mode: $MODE}\nactor:\n  router_replay: *moe\n"),
    ("a.yaml", "defaults:\n  - replay@actor.router_replay: r2\n"),
    ("a.yaml", "defaults:\n  - router_replay: r2\n"),
    ("a.sh", "python train.py 'actor.router_replay={mode:R2}'\n"),
    ("a.sh", "python train.py actor.router_replay=$BLOCK\n"),
    ("a.sh", "KEY=actor.router_replay\npython train.py a=1 $KEY.mode=$MODE\n"),
    ("a.py", 'key = "actor.router_replay"\nargs = [f"{key}.mode={mode}"]\n'),
    ("a.py", 'OmegaConf.update(cfg, "actor.router_replay.mode", mode)\n'),
    ("a.py", 'setattr(cfg.actor.router_replay, "mode", mode)\n'),
    ("a.py", "cfg.actor.router_replay = RouterReplayConfig(mode=mode)\n"),
    ("a.py", 'cfg["actor"]["router_replay"] = block\n'),
    ("a.py", 'block = cfg.actor.router_replay\nsteps = 1\nblock.mode = "R3"\n'),
]
LEAVING_OFF = [
    ("a.yaml", "actor:\n  router_replay: null\n"),
    ("a.yaml", "actor:\n  router_replay: {}\n"),
    ("a.yaml", "actor:\n  router_replay:\n    mode: disabled\n"),
    ("a.py", 'if cfg.actor.router_replay.mode in ("R2", "R3"):\n    replay()\n'),
    ("a.py", 'router_replay = cfg.actor.router_replay\nis_on = router_replay.mode == "R2"\n'),
    ("a.py", 'mode = cfg.actor.router_replay.get("mode", "disabled")\n'),
    ("a.py", "class Actor:\n    router_replay: RouterReplayConfig\n"),
    ("a.py", "self.router_replay = False\n"),
    ("a.sh", "python train.py $ROLLOUT.mode=async actor.router_replay.mode=disabled\n"),
    ("README.md", "Set `actor.router_replay.mode=R2`.\n"),
]


@pytest.mark.parametrize(("name", "text"), TURNING_ON)
def test_it_is_moved_beside_a_file_that_may_turn_replay_on(name, text, tmp_path):
    after = migrate(tmp_path, {name: text, "off.sh": OFF}, *FLAGS).files["off.sh"]

    assert after == OFF.replace("actor.", "actor.megatron.")


@pytest.mark.parametrize(("name", "text"), LEAVING_OFF)
def test_it_is_deleted_beside_a_file_that_cannot(name, text, tmp_path):
    after = migrate(tmp_path, {name: text, "off.sh": OFF}, *FLAGS).files["off.sh"]

    assert after == "launch model_engine=megatron\n"


def test_a_config_folder_may_replace_the_programs_own_config(tmp_path):
    off = OFF.replace("launch", "python -m verl.trainer.main_ppo --config-path=$PWD/conf")
    files = {"conf/ppo_trainer.yaml": "actor:\n  router_replay:\n    mode: R2\n", "off.sh": off}

    after = migrate(tmp_path, files, *FLAGS).files["off.sh"]

    assert after == off.replace("actor.", "actor.megatron.")


MAIN = "python -m verl.trainer.main_ppo"
ON_SOMETHING_OUTSIDE = [
    "bash ../verl/examples/router_replay/run_megatron.sh",
    "srun $VERL/examples/run_moe.sh",
    'bash "$JOB"',
    f"{MAIN} $COMMON",
    f'{MAIN} "$@"',
    f'{MAIN} --config-name "$NAME"',
    f"{MAIN} --config-path /opt/lab/conf --config-name moe",
]
ON_NOTHING = [
    MAIN,
    "/opt/conda/bin/python -m verl.trainer.main_ppo",
    f"CUDA_VISIBLE_DEVICES=$GPUS {MAIN} trainer.nnodes=$NODES",
    f"{MAIN} --config-name ppo_megatron_trainer.yaml",
    f"{MAIN} --config-path conf --config-name dense",
    "bash base.sh",
]
NO_REPLAY = {"base.sh": f'{MAIN} "$@"\n', "conf/dense.yaml": "defaults: [ppo_trainer]\n"}


@pytest.mark.parametrize("start", [*ON_SOMETHING_OUTSIDE, *ON_NOTHING])
def test_with_no_replay_in_the_project_it_stays_only_over_something_outside(start, tmp_path):
    off = OFF.replace("launch", start)

    after = migrate(tmp_path, NO_REPLAY | {"off.sh": off}, *FLAGS).files["off.sh"]

    deleted = f"{start} model_engine=megatron\n"
    assert after == (deleted if start in ON_NOTHING else off.replace("actor.", "actor.megatron."))


@pytest.mark.parametrize(("base", "is_kept"), [("lab_moe", True), ("ppo_trainer", False)])
def test_a_config_keeps_it_over_a_base_from_another_package(base, is_kept, tmp_path):
    config = f"defaults: [{base}, _self_]\nmodel_engine: megatron\n"
    config += "actor:\n  router_replay:\n    mode: disabled\n"

    after = migrate(tmp_path, {"off.yaml": config}, *FLAGS).files["off.yaml"]

    assert ("megatron:\n    router_replay:\n      mode: disabled" in after) is is_kept


KEY = "actor_rollout_ref.actor.router_replay.mode"
LAUNCHERS = [
    ("a.py", f'run(["bash", "/opt/verl/examples/run_moe.sh", "{KEY}=disabled"])\n'),
    ("a.py", f'os.system(f"bash {{VERL}}/examples/run_moe.sh {KEY}=disabled")\n'),
    ("a.py", f'run(["python", "-m", "verl.trainer.main_ppo", *sys.argv[1:], "{KEY}=disabled"])\n'),
    ("a.py", f'cfg = OmegaConf.load(path)\ncfg.{KEY} = "disabled"\n'),
    ("a.py", f'@hydra.main()\ndef main(cfg):\n    OmegaConf.update(cfg, "{KEY}", "disabled")\n'),
    ("a.sh", f'export EXTRA="{KEY}=disabled"\nbash /opt/lab/run.sh\n'),
    ("a.yaml", f"command: [bash, /opt/verl/examples/run_moe.sh]\nargs: [{KEY}=disabled]\n"),
    ("Makefile", f"off:\n\tbash $(VERL)/examples/run_moe.sh {KEY}=disabled\n"),
]


@pytest.mark.parametrize(("name", "text"), LAUNCHERS)
def test_any_launcher_keeps_it_over_something_outside(name, text, tmp_path):
    after = migrate(tmp_path, {name: text}, *FLAGS, "--engine", "megatron").files[name]

    assert after == text.replace("actor.router", "actor.megatron.router")


OVERLAYS = [
    ("# @package _global_\n", {}, True),
    ("", {"a.py": 'OmegaConf.merge(base, OmegaConf.load("off.yaml"))\n'}, True),
    ("", {"a.sh": "python train.py /opt/lab/moe.yaml off.yaml\n"}, True),
    ("", {"README.md": "See off.yaml.\n"}, False),
    ("defaults: [ppo_trainer]\n", {"a.sh": f"{MAIN} --config-name off.yaml\n"}, False),
]


@pytest.mark.parametrize(("head", "others", "is_kept"), OVERLAYS)
def test_an_overlay_keeps_it_over_whatever_lies_under_it(head, others, is_kept, tmp_path):
    config = f"{head}actor:\n  strategy: megatron\n  router_replay:\n    mode: disabled\n"

    after = migrate(tmp_path, others | {"off.yaml": config}, *FLAGS).files["off.yaml"]

    assert ("megatron:\n    router_replay:\n      mode: disabled" in after) is is_kept
    assert ("router_replay" in after) is is_kept
