"""Each setting in turn is changed, on a fresh run and on a resume. It must act or be refused."""

import json
from contextlib import suppress

import pytest
import torch

from tests.training.support import ALGORITHMS, tiny, train_tiny
from unilab import evaluate
from unilab.rl.contracts.errors import UnilabError
from unilab.training.config import schema
from unilab.training.config.merge import leaves, merged, nested, setting_types, value_at
from unilab.training.config.sources import parse_overrides
from unilab.training.plan import plan_run
from unilab.training.train import train

# These say where or how a run is carried out. They must not change its numbers, and each has a
# test of its own.
ELSEWHERE = (
    *("algo.algo_log_name", "algo.save_interval", "algo.check_for_nan", "training.log_"),
    *("training.logger", "training.wandb_", "training.nan_guard", "training.torch_threads"),
    *("training.trace_", "training.stall_timeout_s", "training.save_interval_s"),
    *("training.saved_replay_mb", "training.world_size", "training.transport", "training.ray"),
    *("training.collector_metrics_interval", "training.max_", "training.eval_"),
)
# rsl-rl compiles on a CPU too, which takes minutes.
ELSEWHERE += ("algo.torch_compile_mode",)
# Under these, no setting lies idle behind another.
_ON_POLICY = [
    f"algo.algorithm.{word}"
    for word in (
        *("max_grad_norm=0.1", "schedule=adaptive", "learning_rate=5e-4"),
        *("num_learning_epochs=2", "num_mini_batches=2", "desired_kl=1.0"),
    )
]
_REPLAY = ["algo.updates_per_step=2", "algo.policy_frequency=1", "algo.replay_buffer_n=6"]
_FLASH = ("learning_rate_warmup_steps=1", "learning_rate_decay_steps=6", "decay_step=4")
AWAKE = {
    # A clip range acts only if some ratios fall between it and its half.
    "ppo": [*_ON_POLICY, "algo.algorithm.clip_param=0.008"],
    "appo": [*_ON_POLICY, "algo.algorithm.clip_param=0.001"],
    "sac": _REPLAY,
    "flashsac": _REPLAY + [f"algo.algo_params.{word}" for word in _FLASH],
}
OTHER_VALUES = {
    "activation": "elu",
    "objective": "impact",
    "center_value": False,
    "normalize_value": False,
    "optimizer": "sgd",
    "std_type": "log",
    "hidden_dims": [5],
    "task_name": "MountainCarContinuous-v0",
    "desired_kl": 1e-9,
    "replay_num_buckets": 2,
    "learning_starts": 5,
}


# A resumed run is already past these.
_STARTED = ["algo.learning_starts on a resume"]
EXPECTED_IDLE = {
    "ppo": [],
    "appo": [],
    "sac": _STARTED,
    "flashsac": [*_STARTED, "algo.algo_params.learning_rate_init on a resume"],
}


def another(key, value):
    name = key.rpartition(".")[2]
    if name in OTHER_VALUES:
        return OTHER_VALUES[name]
    if name == "schedule":
        return "fixed" if value == "adaptive" else "adaptive"
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + 1
    if isinstance(value, float):
        return value / 2 or 0.5
    return None


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_setting_takes_effect_or_is_refused(tmp_path, algo):
    folders = (tmp_path / str(number) for number in range(999))
    base = ["algo.max_iterations=2", "env.max_episode_steps=5", "training.logger=no_print"]
    base += ["training.task_name=Pendulum-v1", *AWAKE[algo]]

    def weights(resume, *words):
        where = f"training.log_dir={next(folders)}"
        if resume:
            summary = train(resume=resume, overrides=["algo.max_iterations=5", where, *words])
        else:
            summary = train(algo, overrides=tiny(algo, None, *base, where, *words))
        state = torch.load(summary["last_checkpoint"])
        parts = {k: v for k, v in state.items() if "optimizer" not in k and k != "rng"}
        return [value.tolist() for _, value in leaves(parts) if isinstance(value, torch.Tensor)]

    first = tmp_path / "0"
    unchanged = {resume: weights(resume) for resume in (None, first)}
    assert {resume: weights(resume) for resume in unchanged} == unchanged
    cfg = json.loads((first / "run_config.json").read_text())["config"]
    idle, effective = [], []
    for key, kind in setting_types(schema.root(algo)):
        if key.startswith(ELSEWHERE) or key in ("env", "reward"):
            continue
        value = another(key, value_at(cfg, key))
        if value is None:
            value = True if kind == bool | None else 0.5 if kind == float | None else "nothing"
            value = [value] if "list" in str(kind) else {"a": 1} if "dict" in str(kind) else value
        for resume, before in unchanged.items():
            with suppress(UnilabError):
                is_same = weights(resume, f"{key}={value}".replace("'", "")) == before
                outcome = idle if is_same else effective
                outcome.append(f"{key} on a {'resume' if resume else 'fresh run'}")
    assert idle == EXPECTED_IDLE[algo], idle
    assert {"algo.seed on a fresh run", "algo.seed on a resume"} <= set(effective)
    assert len(effective) > 30


@pytest.mark.parametrize(
    ("algo", "key"),
    [
        ("ppo", "algo.algorithm.enable_compile"),
        ("appo", "algo.algorithm.use_whole_cycle_cuda_graph"),
        ("sac", "training.use_amp"),
        ("flashsac", "algo.algo_params.use_compile"),
    ],
)
def test_on_a_cpu_ones_own_cuda_switch_is_refused_and_an_inherited_one_is_off(tmp_path, algo, key):
    def run(name, *words, **request):
        return train(algo, "Pendulum-v1", overrides=tiny(algo, tmp_path / name, *words), **request)

    for request in ({"config": nested({key: True})}, {}):
        with pytest.raises(UnilabError, match=f"{key} needs CUDA, and this run is on cpu"):
            run("refused", *[f"{key}=true"] * (not request), **request)
    assert not (tmp_path / "refused").exists()

    with pytest.warns(UserWarning, match=f"off on cpu, as they need CUDA: {key}"):
        run("stock", config=nested({key: True, "defaults_from": "unilab-rl"}))
    record = json.loads((path := tmp_path / "stock/run_config.json").read_text())
    assert value_at(record["config"], key) is False

    path.write_text(json.dumps(merged([record, nested({f"config.{key}": True})])))
    with pytest.warns(UserWarning, match=f"off on cpu, as they need CUDA: {key}"):
        assert run("more", "algo.max_iterations=5", resume=path.parent)["status"] == "completed"


@pytest.mark.parametrize(
    ("algo", "off", "idle"),
    [
        ("ppo", "algorithm.schedule=fixed", "algorithm.desired_kl"),
        ("appo", "algorithm.schedule=fixed", "algorithm.adaptive_lr_factor"),
        ("sac", "algo_params.use_autotune=false", "algo_params.alpha_lr"),
        ("flashsac", "algo_params.normalize_reward=false", "algo_params.normalized_g_max"),
        ("flashsac", "algo_params.temp_target_entropy=-3", "algo_params.temp_target_sigma"),
    ],
)
def test_a_setting_that_another_setting_makes_idle_is_refused(tmp_path, algo, off, idle):
    with pytest.raises(UnilabError, match=f"{idle} has no effect unless algo.{off.split('=')[0]}"):
        train(algo, "Pendulum-v1", overrides=tiny(algo, tmp_path, f"algo.{off}", f"algo.{idle}=2"))
    in_a_file = parse_overrides([f"algo.{off}", f"algo.{idle}=2"])
    with pytest.raises(UnilabError, match=f"{idle} has no effect"):
        plan_run(algo, "Pendulum-v1", config=in_a_file)
    # A word may turn a feature off for one run, and leave the file as it is.
    plan = plan_run(algo, "Pendulum-v1", config=in_a_file, overrides=[f"algo.{off}"])
    assert value_at(plan.cfg, f"algo.{idle}") == 2


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_an_action_scale_for_bounded_actions_is_refused(algo):
    with pytest.raises(UnilabError, match="action_scale has no effect"):
        plan_run(algo, "Pendulum-v1", config={"env": {"action_scale": 2}})


def test_rsl_rls_curiosity_reward_trains_resumes_and_plays(tmp_path):
    def state(name, weight):
        rnd = f"weight:{weight},num_outputs:2,predictor_hidden_dims:[4],target_hidden_dims:[4]"
        words = f"algo.algorithm.rnd_cfg={{{rnd}}}", "algo.obs_groups.rnd_state=[policy]"
        return torch.load(train_tiny("ppo", tmp_path / name, *words)["last_checkpoint"])

    plain, curious = (state(f"{w}", w)["critic_state_dict"]["mlp.0.weight"] for w in (0, 100))
    assert not plain.equal(curious)
    more = ["algo.max_iterations=5", f"training.log_dir={tmp_path / 'more'}"]
    assert "rnd_state_dict" in torch.load(
        train(resume=tmp_path / "100", overrides=more)["last_checkpoint"]
    )
    assert evaluate(tmp_path / "more", episodes=1)["episodes"] == 1


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("algo.algorithm.num_mini_batches=3", "an env for each minibatch"),
        ("algo.critic.rnn_type=rnn", "must be lstm or gru"),
    ],
)
def test_a_recurrent_model_that_rsl_rl_cannot_train_as_asked_is_refused(tmp_path, word, message):
    with pytest.raises(UnilabError, match=message):
        train_tiny("ppo", tmp_path, "algo.critic.class_name=RNNModel", word)
