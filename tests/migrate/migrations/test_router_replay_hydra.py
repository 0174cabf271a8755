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


def launches(script, folder=None):
    """Run a script for real, and compose the arguments that it gives the trainer each time."""
    harness = f"train() {{ printf '%s\\0' \"$@\"; echo; }}; export -f train\n{script}"
    output = subprocess.check_output(["bash", "-ec", harness], cwd=folder, text=True)
    return [from_arguments(line.split("\0")[:-1]) for line in output.splitlines()]


def launch(script):
    (config,) = launches(script)
    return config


def from_arguments(arguments):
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


NEW = "actor_rollout_ref.actor.megatron.router_replay"
SCRIPTS = {
    "r2.slurm": f'train model_engine=megatron {OLD}.mode=R2 "$@"\n',
    "both.sh": f'M=R3\ntrain model_engine=megatron {OLD}.mode=$M {NEW}.mode=$M "$@"\n',
    "numbered.sh": 'train model_engine=megatron "$1" "trainer.experiment_name=${2:?}"\n',
}
OFF, ON = ("megatron", "disabled"), ("megatron", "R2")


@pytest.mark.parametrize(
    ("script", "runs"),
    [
        (
            f"V=({OLD}.mode=disabled trainer.nnodes=1)\ntrain model_engine=megatron ${{V[1]:?}}\n"
            "train model_engine=megatron ${V[0]}",
            [OFF, OFF],
        ),
        (
            f"V=({OLD}.mode=disabled {OLD}.mode=R2)\n"
            'for v in "${V[@]}"; do train model_engine=megatron $v; done',
            [OFF, ON],
        ),
        (
            f'V=("model_engine=veomni {OLD}.mode=R2" "model_engine=megatron {OLD}.mode=R2")\n'
            'for v in "${V[@]}"; do train $v; done',
            [("veomni", "R2"), ON],
        ),
        (
            'run() { first=$1; shift 2; train model_engine=megatron $first "$@"; }\n'
            f"run {OLD}.mode=disabled name",
            [OFF],
        ),
        (f"bash numbered.sh {OLD}.mode=disabled name", [OFF]),
        (f"bash r2.slurm {OLD}.mode=disabled", [OFF]),
        (f"source r2.slurm {OLD}.mode=disabled", [OFF]),
        (f"bash both.sh {OLD}.mode=R2 {NEW}.mode=R2", [ON]),
    ],
    ids=["indexed", "looped", "engines", "function", "script", "slurm", "source", "both keys"],
)
def test_each_run_keeps_its_engine_and_mode(tmp_path, script, runs):
    outcome = migrate(tmp_path, {"run.sh": script + "\n", **SCRIPTS}, "--assume", "verl==0.9.1")

    assert outcome.exit_code == 0
    configs = launches(outcome.files["run.sh"], tmp_path)
    for config, (engine, mode) in zip(configs, runs, strict=True):
        check(config, engine, mode=mode)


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
