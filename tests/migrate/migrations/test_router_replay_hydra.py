"""Hydra composes what the rule writes against the config folder of verl 0.9.1."""

import subprocess
from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir
from hydra.errors import ConfigCompositionException

from tests.migrate.support import migrate

# `make install` unpacks the wheel here. verl itself is never imported.
VERL_CONFIGS = Path(__file__).parents[3] / ".venv/verl/verl/trainer/config"
OLD = "actor_rollout_ref.actor.router_replay"


def composed(folder, name, overrides):
    with initialize_config_dir(str(folder), version_base=None):
        return compose(name, overrides).actor_rollout_ref


def launch(script):
    """Run a script for real, and compose the arguments that it gives the trainer."""
    harness = f"train() {{ printf '%s\\0' \"$@\"; }}\n{script}"
    output = subprocess.run(["bash", "-ec", harness], capture_output=True, text=True, check=True)
    arguments = output.stdout.split("\0")[:-1]
    names = [word.partition("=")[2] for word in arguments if word.startswith("--config-name=")]
    overrides = [word for word in arguments if not word.startswith("--")]
    return composed(VERL_CONFIGS, names[0] if names else "ppo_trainer", overrides)


def check(config, engine, **fields):
    assert config.actor.strategy == engine
    assert "router_replay" not in config.actor
    assert "router_replay" not in config.ref
    for name, value in fields.items():
        assert config.actor[engine].router_replay[name] == value


def test_the_old_key_does_not_compose():
    with pytest.raises(ConfigCompositionException):
        launch(f"train model_engine=megatron {OLD}.mode=R2")


@pytest.mark.parametrize(
    ("script", "engine", "fields"),
    [
        (
            f"MODE=R3\ntrain --config-name='ppo_megatron_trainer.yaml' +{OLD}.mode=\"$MODE\" \\\n"
            f"  +{OLD}.record_file=a.pt actor_rollout_ref.ref.router_replay.mode=R3",
            "megatron",
            {"mode": "R3", "record_file": "a.pt"},
        ),
        (
            f"E=veomni\nA=({OLD}.mode=R2)\ntrue && A+=({OLD}.replay_file=b.pt)\n"
            'train model_engine=$E "${A[@]}"',
            "veomni",
            {"mode": "R2", "replay_file": "b.pt"},
        ),
        (
            f"train model_engine=veomni '{OLD}={{mode:R2,record_file:a.pt}}'",
            "veomni",
            {"mode": "R2", "record_file": "a.pt"},
        ),
        (
            f"train model_engine=megatron ++{OLD}.mode=R2 "
            "actor_rollout_ref.actor.megatron.router_replay.mode=disabled",
            "megatron",
            {"mode": "R2"},
        ),
        (
            f'A="{OLD}.mode=R2 trainer.nnodes=1"\n'
            f"train model_engine=megatron $A {OLD}.mode=disabled",
            "megatron",
            {"mode": "disabled"},
        ),
        (f"train trainer.nnodes=1 \\\n  {OLD}.mode=disabled \\\n  '~{OLD}'", "fsdp", {}),
    ],
    ids=["config name", "veomni file", "block", "default on engine", "turned off", "fsdp"],
)
def test_a_migrated_script_composes(tmp_path, script, engine, fields):
    outcome = migrate(tmp_path, {"run.sh": script + "\n"}, "--assume", "verl==0.9.1")

    assert outcome.exit_code == 0
    check(launch(outcome.files["run.sh"]), engine, **fields)


@pytest.mark.parametrize("engine", ["megatron", "veomni"])
def test_a_migrated_config_composes(tmp_path, engine):
    config = f"""\
hydra:
  searchpath: [file://{VERL_CONFIGS}]
defaults:
  - ppo_trainer
  - override model_engine: {engine}
  - _self_
actor_rollout_ref:
  actor:
    router_replay:
      _target_: verl.workers.config.RouterReplayConfig
      mode: ${{...wanted}}
      record_file: a.pt
  wanted: R3
  label: ${{{OLD}.mode}}
  ref:
    router_replay:
      mode: disabled
"""
    assert migrate(tmp_path, {"mine.yaml": config}, "--assume", "verl==0.9.1").exit_code == 0

    result = composed(tmp_path, "mine", [])
    new_class = "verl.workers.config.EngineRouterReplayConfig"
    check(result, engine, mode="R3", record_file="a.pt", _target_=new_class)
    assert result.label == "R3"
    assert result.ref.strategy == engine  # an emptied `ref:` has not erased verl's
