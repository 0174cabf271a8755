import json
import sys
from types import SimpleNamespace

import pytest
import torch
from omegaconf import OmegaConf

from tests.rl.runtime.runners.support import (
    ENVS,
    EPISODE,
    ROOT,
    make_clock,
    make_runner,
    offpolicy_config,
    same_tensors,
    saved_iterations,
)
from unilab.rl.algos.flash_sac import double_buffer as flash_sac
from unilab.rl.algos.sac import double_buffer as sac
from unilab.rl.contracts.errors import SettingError, UnilabError
from unilab.rl.logging.events import read_scalars
from unilab.rl.runtime.checkpoint import CheckpointError
from unilab.rl.runtime.nan_guard import NanGuardCfg
from unilab.rl.runtime.offpolicy.double_buffer_runner import DoubleBufferOffPolicyRunner
from unilab.rl.runtime.offpolicy.worker import update_learner

PLUGIN = "tests.rl.runtime.runners.plugin"


def diary_run(folder, iterations, env=None, training=None, **algo):
    algo = {"runtime_resolver": f"{PLUGIN}:diary", "obs_normalization": False, **algo}
    runner = make_runner("sac", env=env, algo=algo, training=training)
    runner.learn(iterations, log_dir=folder)
    return runner


def test_each_pacing_key_keeps_its_meaning(tmp_path):
    pace = {"learning_starts": 5, "updates_per_step": 4, "policy_frequency": 3, "batch_size": 7}
    runner = diary_run(tmp_path, 2, training={"env_steps_per_sync": 2}, target_frequency=2, **pace)
    updates = "critic actor target  critic  critic target  critic actor"
    # Five stored steps take six actions, as the next step is already under way.
    expected = f"prepare {'act ' * 6} {updates} act act {updates}"
    assert runner.learner.calls == expected.split()
    assert {len(batch["obs"]) for batch in runner.learner.batches} == {7}
    assert runner.learner.update_count == 2
    assert runner.last_run_summary["total_env_steps"] == 7 * ENVS


class TakesOnlyABatch(sac.SACLearner):
    def update_critic(self, batch):
        return super().update_critic(batch) | {"rows": len(batch["obs"])}


def test_an_update_overridden_without_read_metrics_trains_the_same(tmp_path):
    for name in ("plain", "overridden"):
        runner = make_runner("sac")
        if name == "overridden":
            runner.learner.__class__ = TakesOnlyABatch
        runner.learn(3, log_dir=tmp_path / name)
    assert same_tensors(*(torch.load(path) for path in tmp_path.glob("*/model_3.pt")))
    assert set(read_scalars(tmp_path / "overridden")["rows"].values()) == {8}


def test_the_actor_sees_what_the_critic_added_to_their_batch():
    learner = SimpleNamespace(
        update_critic=lambda batch: batch.update(doubled=2 * batch["obs"]) or {},
        update_actor=lambda batch: {"seen": batch["doubled"].item()},
        soft_update_target=lambda: None,
    )
    once = dict.fromkeys(("updates_per_step", "policy_frequency", "target_frequency"), 1)
    metrics = update_learner(learner, {"obs": torch.ones(1)}, **once, policy_before_critic=False)
    assert metrics == {"seen": 2}


def test_the_actor_can_go_first(tmp_path):
    runner = diary_run(tmp_path, 1, updates_per_step=1, algo_params={"policy_before_critic": True})
    assert runner.learner.calls[-3:] == ["actor", "critic", "target"]


@pytest.mark.parametrize(
    ("env", "training"),
    [({}, {}), ({"numpy": True}, {"replay_ingress_slot_rows": 1, "replay_ingress_depth": 3})],
)
def test_replay_holds_true_transitions_and_forgets_the_oldest(tmp_path, env, training):
    runner = diary_run(tmp_path, 12, env, training, replay_buffer_n=8, batch_size=32)
    batches = runner.learner.batches
    rows = {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
    obs, reached = rows["obs"], rows["next_obs"]
    # Even where an episode ended, the next observation is the one before the reset.
    torch.testing.assert_close(reached, obs + torch.tensor([0, 0.01, 1]))
    assert torch.equal(rows["dones"], (reached[:, 2] == EPISODE).float())
    assert torch.equal(rows["truncated"], rows["dones"])
    assert torch.equal(rows["next_critic"], torch.cat([reached, rows["actions"]], dim=1))
    just_reset = (obs[:, 2] == 0) & (obs[:, 1] > 0)
    torch.testing.assert_close(rows["actions"][:, 0], obs[:, 0] + obs[:, 1] + just_reset / 2)
    assert set(obs[:, 0].tolist()) == set(range(ENVS))
    assert set((batches[-1]["obs"][:, 1] * 100).round().tolist()) <= set(range(11, 19))


@pytest.mark.parametrize("algo", ["sac", "flashsac"])
def test_a_seeded_run_is_the_same_under_either_transport(tmp_path, algo):
    def train(transport, seed):
        make_runner(algo, transport, algo={"seed": seed}).learn(8, 0, tmp_path, "no_print")
        return torch.load(tmp_path / "model_8.pt", weights_only=True)

    assert same_tensors(train("in_process", 1), train("shared_memory", 1))
    assert not same_tensors(train("in_process", 1), train("in_process", 2))


def test_logs_trace_and_summary(tmp_path):
    training = {"trace_enabled": True, "trace_thread_time": True, "collector_metrics_interval": 4}
    runner = make_runner("flashsac", training=training)
    runner.learn(10, save_interval=4, log_dir=tmp_path)
    assert saved_iterations(tmp_path) == [4, 8, 10]
    scalars = read_scalars(tmp_path)
    # The first episodes end at step 5, and are reported with step 8.
    assert scalars["Train/mean_reward"] == {step * ENVS: EPISODE for step in range(8, 12)}
    assert set(scalars["reward/alive"].values()) == {0.5}
    assert set(scalars["Perf/collector_env_step_backend_ms"].values()) == {2.0}
    assert set(scalars["Episode/timeout_rate"].values()) == {1.0}
    assert {"Loss/critic", "Loss/actor"} <= set(scalars)
    summary = json.loads(json.dumps(runner.last_run_summary))
    assert not [tag for tag in scalars if "ingress_high" in tag or "collector_inference_max" in tag]
    assert summary["total_env_steps"] == 11 * ENVS
    assert summary["tail_iteration_count"] == 10
    events = json.loads((tmp_path / "perfetto_offpolicy_timeline.json").read_text())["traceEvents"]
    trained = [event for event in events if event["name"] == "learner/train"]
    assert len(trained) == 10
    assert "thread_cpu_us" in trained[0]["args"]


def test_flashsac_sees_every_reward_once_in_order(tmp_path):
    runner, seen = make_runner("flashsac", algo={"learning_starts": 6}), []
    update = runner.learner.update_reward_stats
    runner.learner.update_reward_stats = lambda r, d: (seen.append(d.clone()), update(r, d))
    runner.learn(5, log_dir=tmp_path)
    assert torch.cat(seen).tolist() == [[float(t % EPISODE == 0)] * ENVS for t in range(1, 11)]


@pytest.mark.parametrize("algo", ["sac", "flashsac"])
def test_resume_restores_everything_and_counts_on(tmp_path, algo):
    make_runner(algo).learn(4, save_interval=2, log_dir=tmp_path)
    path = tmp_path / "model_4.pt"
    make_runner(algo).learn(4, log_dir=tmp_path / "0", resume_checkpoint=path)
    copies = [torch.load(p, weights_only=True) for p in (path, tmp_path / "0" / "model_4.pt")]
    assert same_tensors(*copies)

    runner = make_runner(algo)
    runner.learn(7, save_interval=2, log_dir=tmp_path, resume_checkpoint=path)
    assert saved_iterations(tmp_path) == [2, 4, 6, 7]
    assert runner.learner.update_count == runner.last_run_summary["completed_iterations"] == 7
    with pytest.raises(SettingError, match="4 iterations already done"):
        runner.learn(3, log_dir=tmp_path, resume_checkpoint=path)


def test_resuming_an_earlier_checkpoint_keeps_the_later_ones(tmp_path):
    make_runner("sac").learn(4, save_interval=2, log_dir=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(SettingError, match=r"from iteration 2 would overwrite .*model_4\.pt"):
        make_runner("sac").learn(6, 2, tmp_path, resume_checkpoint=tmp_path / "model_2.pt")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_finished_legacy_run_is_not_rewritten(tmp_path):
    original = ROOT / "tests/golden/checkpoints/sac-1.2.1.pt"
    done = torch.load(original, weights_only=True)["update_count"]
    path = tmp_path / f"model_{done}.pt"
    path.write_bytes(original.read_bytes())
    runner = make_runner("sac")
    runner.learn(done, 1, tmp_path, resume_checkpoint=path)
    assert path.read_bytes() == original.read_bytes()
    assert runner.last_run_summary["last_checkpoint"] == str(path)


def test_a_users_learner_is_logged_by_the_mean_of_its_updates(tmp_path):
    algo = {"runtime_resolver": f"{PLUGIN}:diary", "obs_normalization": False}
    runner, losses = make_runner("sac", algo=algo), iter([1.0, 4.0])
    runner.learner.update_critic = lambda _: {"Loss/critic": next(losses)}
    runner.learn(1, log_dir=tmp_path)
    assert list(read_scalars(tmp_path)["Loss/critic"].values()) == [2.5]


def test_env_overrides_can_be_set_after_the_runner_is_built(tmp_path):
    runner = make_runner("sac")
    runner.env_cfg_override = {"fault": "raise", "at": 1}
    with pytest.raises(ZeroDivisionError):
        runner.learn(1, log_dir=tmp_path)


def test_a_legacy_checkpoint_resumes_at_its_update_count(tmp_path):
    path = ROOT / "tests/golden/checkpoints/sac-1.2.1.pt"
    done = torch.load(path, weights_only=True)["update_count"]
    make_runner("sac").learn(done + 2, 1, tmp_path, resume_checkpoint=path)
    assert saved_iterations(tmp_path) == [done + 1, done + 2]


def test_resume_never_runs_a_pickle(tmp_path):
    torch.save({"update_count": 1, "extra": NanGuardCfg()}, tmp_path / "model_1.pt")
    with pytest.raises(CheckpointError, match="NanGuardCfg"):
        make_runner("sac").learn(2, log_dir=tmp_path, resume_checkpoint=tmp_path / "model_1.pt")


def test_a_users_adapter_and_hooks_run_in_both_processes(tmp_path):
    algo = {"runtime_resolver": f"{PLUGIN}.privileged", "obs_normalization": False, "gamma": 0.5}
    runner = make_runner("sac", "shared_memory", algo=algo)
    generator = torch.get_rng_state()
    runner.learn(2, log_dir=tmp_path)
    learner = runner.learner
    assert learner.calls[:4] == ["warm actor", "prepare", "hook", "critic"]
    assert [context.tolist() for context in learner.contexts] == [
        [[10.0 * t] * 2] * ENVS for t in range(4)
    ]
    assert learner.warmed_on.inference_observations.shape == (ENVS, 5)
    assert learner.warmed_on.replay_batch["next_critic"].shape == (16, 4)
    assert learner.options["gamma"] == 0.5
    assert torch.equal(torch.get_rng_state(), generator)


def test_the_env_is_handed_the_guard_that_the_config_asks_for(tmp_path):
    runner = make_runner(
        "sac", env={"fault": "check guard", "at": 1}, training={"nan_guard": {"enabled": True}}
    )
    with pytest.raises(LookupError, match="the guard is a NanGuard"):
        runner.learn(1, log_dir=tmp_path)


def test_a_runner_can_be_built_around_a_learner_of_ones_own(tmp_path):
    learner = sac.build_learner(offpolicy_config(), 3, 4, 1, "cpu")
    sizes = {"num_envs": 2, "batch_size": 4, "updates_per_step": 1, "device": "cpu"}
    runner = DoubleBufferOffPolicyRunner(
        learner=learner, env_name="Clock", algo_type="sac", env_factory=make_clock, **sizes
    )
    runner.learn(3, log_dir=tmp_path)
    assert learner.update_count == 3


def test_values_reach_the_learner_and_unread_keys_are_named():
    params = {"gamma": 0.1, "actor_bc_alpha": "${algo.tau}", "decay_step": 50, "unheard_of": 1}
    algo = {"gamma": 0.9, "tau": 0.25, "max_iterations": 5, "algo_params": params}
    config = OmegaConf.create(offpolicy_config(algo, cam_distance=6.0, wandb_project="mine"))
    config.hydra = {"dir": "${now:%H}"}
    with pytest.warns(UserWarning, match="does not read") as caught:
        runner = flash_sac.build_double_buffer_runner(config, env_factory=make_clock, device="cpu")
    named = set(str(caught[0].message).partition(" read ")[2].split(", "))
    assert named == {
        "training.cam_distance",
        "algo.algo_params.gamma",
        "algo.algo_params.unheard_of",
    }
    assert (runner.learner.gamma, runner.learner.actor_bc_alpha) == (0.9, 0.25)
    assert runner.replay_pipeline_factory.keywords == {"decay_step": 50}


@pytest.mark.parametrize(
    ("algo", "training", "says"),
    [
        ({"batch_size": None}, {}, "algo.batch_size must be a positive integer"),
        ({"num_envs": "8"}, {}, "algo.num_envs must be a positive integer"),
        ({"policy_frequency": 0}, {}, "algo.policy_frequency"),
        ({"learning_starts": 65}, {}, "would never start.* 260 .* 256"),
        ({"algo_params": {"n_step": 3}}, {}, "n_step must be 1"),
        ({"runtime_impl": "mine"}, {}, "needs algo.runtime_resolver"),
        ({"runtime_resolver": "builtins:len"}, {}, "must return an OffPolicyRuntime"),
        ({"actor_adapter_modules": "no_such.module"}, {}, "actor_adapter_modules.*no_such"),
        ({}, {"transport": "pigeon"}, "shared_memory or in_process"),
        ({}, {"stall_timeout_s": -1}, "stall_timeout_s"),
        ({}, {"ray": {"collectors": 2}}, "collectors or transport=in_process"),
        ({}, {"ray": {"address": "auto"}}, "needs training.ray.collectors"),
        ({}, {"devices": [0, 1]}, "CUDA_VISIBLE_DEVICES"),
        ({}, {"inference_request_timeout_sec": 30}, "use training.stall_timeout_s"),
        ({}, {"inference_transport": "cuda"}, "CUDA inference needs"),
        ({}, {"collector_metrics_interval": 10**5}, "no greater than 10000"),
        ({}, {"nan_guard": {"enable": True}}, "no setting enable"),
        ({}, {"torch_threads": {"threads": 2}}, "no setting threads"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(algo, training, says):
    with pytest.raises(SettingError, match=says):
        make_runner("flashsac", algo=algo, training=training)


def test_asking_for_ray_without_it_says_how_to_get_it(tmp_path, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("unilab.rl.runtime.ray.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "ray", None)
    runner = make_runner("sac", None, training={"ray": {"collectors": 2}})
    with pytest.raises(UnilabError, match=r"unilab\[ray\]"):
        runner.learn(1, log_dir=tmp_path)
