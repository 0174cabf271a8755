import copy
import shutil

import pytest
import torch

from tests.rl.runtime.runners.support import (
    ENVS,
    EPISODE,
    ROOT,
    STEPS,
    appo_config,
    make_runner,
    same_tensors,
    saved_iterations,
)
from unilab.rl.algos.appo.models import as_input
from unilab.rl.algos.appo.resolution import APPORuntime, resolve_appo_runtime
from unilab.rl.algos.appo.runner import APPORunner
from unilab.rl.algos.appo.staging import TensorRolloutStagingPool
from unilab.rl.contracts.errors import SettingError
from unilab.rl.logging.events import read_scalars

# What the real unilab-rl 1.4.15 logs for an env with one reward term and one timer.
LEGACY_TAGS = """
Episode/timeout_rate Loss/entropy Loss/learning_rate Loss/surrogate Loss/value
Perf/collection_time Perf/collector_env_step_backend_ms Perf/collector_env_step_ms
Perf/collector_mlp_infer_ms Perf/iteration_time Perf/learner_collector_wait_ms
Perf/learner_replay_sample_ms Perf/learner_replay_stage_ms Perf/learner_weight_publish_ms
Perf/learning_time Perf/total_fps Policy/mean_std Train/approx_kl
Train/behavior_to_current_log_prob_delta Train/clip_fraction Train/global_gradient_norm
Train/iteration Train/mean_episode_length Train/mean_reward Train/ring_available_slots
Train/rollouts_read Train/vtrace_rho_clip_fraction Train/vtrace_rho_p99 reward/alive
"""


class Recording(APPORunner):
    """Keeps each batch, and the networks as they were before they trained on it."""

    def _build_learner(self):
        self.learner = learner = super()._build_learner()
        self.batches, self.networks, process = [], [], learner.process_batch

        def record(batch):
            self.batches.append({name: value.clone() for name, value in batch.items()})
            self.networks.append(copy.deepcopy((learner.actor.state_dict(), learner.critic)))
            return process(batch)

        learner.process_batch = record
        return learner


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A run whose collector is a process that could far outpace the learner."""
    config = appo_config()
    config["algorithm"]["num_learning_epochs"] = 10
    config["actor"] |= {"class_name": "tests.rl.runtime.runners.user_models:Narrow", "width": 5}
    runner = make_runner("appo", "shared_memory", cls=Recording, replay_queue_size=4, rl_cfg=config)
    runner.folder = tmp_path_factory.mktemp("appo")
    runner.learn(20, save_interval=8, log_dir=runner.folder)
    return runner


def times(observations):
    return (observations[..., 1] * 100).round().long()


def test_rollouts_are_never_torn_and_none_is_dropped(finished):
    starts = set()
    for batch in finished.batches:
        clock = times(batch["observations"])
        assert torch.equal(clock, clock[0] + torch.arange(STEPS)[:, None])
        starts.update(clock[0].tolist())
    assert starts == set(range(0, finished.last_run_summary["total_env_steps"] // ENVS, STEPS))


def test_the_bootstrap_observation_is_the_real_one(finished):
    for batch in finished.batches:
        assert torch.equal(times(batch["last_obs"]), times(batch["observations"][-1]) + 1)
        assert torch.equal(batch["last_critic"][:, 3], batch["actions"][-1, :, 0])


def test_logs_checkpoints_and_summary_are_where_legacy_put_them(finished):
    assert set(read_scalars(finished.folder)) == set(LEGACY_TAGS.split())
    assert saved_iterations(finished.folder) == [8, 16, 20]
    saved = torch.load(finished.folder / "model_20.pt", weights_only=True)
    assert {"actor", "critic", "optimizer", "iteration", "rng", "unilab_provenance"} <= set(saved)
    summary = dict(finished.last_run_summary)
    assert summary.pop("training_wall_time_sec") > 0
    assert summary == {
        "status": "completed",
        "completed_iterations": 20,
        "total_env_steps": saved["total_env_steps"],
        "final_mean_reward": EPISODE,
        "best_mean_reward": EPISODE,
        "mean_episode_length": EPISODE,
        "last_checkpoint": str(finished.folder / "model_20.pt"),
    }


def test_the_collector_acts_with_weights_that_the_learner_published(finished):
    actor, batch = copy.deepcopy(finished.learner.target_actor), finished.batches[-1]
    obs, actions, recorded = (
        batch[k][:, :ENVS] for k in ("observations", "actions", "actions_log_prob")
    )
    matches = []
    for weights, _ in finished.networks:
        actor.load_state_dict(weights)
        actor(as_input(obs.flatten(0, 1)), stochastic_output=True)
        log_probs = actor.get_output_log_prob(actions.flatten(0, 1))
        matches.append(torch.allclose(log_probs, recorded.flatten(), atol=1e-5))
    assert actor.mlp[0].out_features == 5
    assert any(matches[-7:])
    assert not matches[0]


@pytest.mark.parametrize("numpy", [False, True])
def test_a_time_out_earns_the_value_of_its_final_observation(tmp_path, numpy):
    runner = make_runner("appo", env={"numpy": numpy}, cls=Recording, replay_queue_size=1)
    runner.learn(1, log_dir=tmp_path)
    (batch,), critic = runner.batches, runner.networks[0][1]
    final = torch.tensor([[env, 0.05, EPISODE, batch["actions"][4, env, 0]] for env in range(ENVS)])
    expected = torch.ones(STEPS, ENVS)
    expected[4] += 0.99 * critic(as_input(final)).detach()[:, 0]
    torch.testing.assert_close(batch["rewards"], expected)
    assert batch["dones"][:, 0].tolist() == batch["truncated"][:, 0].tolist() == [0, 0, 0, 0, 1, 0]


def test_a_run_in_process_repeats_exactly(tmp_path):
    def train(seed):
        make_runner("appo", seed=seed).learn(3, log_dir=tmp_path, logger_type="no_print")
        return torch.load(tmp_path / "model_3.pt", weights_only=True)

    assert same_tensors(train(4), train(4))
    assert not same_tensors(train(4), train(5))


def test_resume_goes_on_counting_and_overwrites_nothing(tmp_path):
    make_runner("appo").learn(4, save_interval=2, log_dir=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.glob("*.pt")}
    saved = torch.load(tmp_path / "model_4.pt", weights_only=True)

    make_runner("appo", resume_path=tmp_path / "model_4.pt").learn(0, log_dir=tmp_path / "0")
    assert same_tensors(torch.load(tmp_path / "0" / "model_4.pt", weights_only=True), saved)

    runner = make_runner("appo", resume_path=tmp_path / "model_4.pt")
    runner.learn(4, save_interval=2, log_dir=tmp_path)
    assert saved_iterations(tmp_path) == [2, 4, 6, 8]
    assert all(path.read_bytes() == content for path, content in before.items())
    assert runner.last_run_summary["total_env_steps"] == 2 * saved["total_env_steps"]
    assert list(read_scalars(tmp_path)["Train/iteration"].values()) == list(range(1, 9))


def test_a_resume_with_another_seed_is_another_run(tmp_path):
    make_runner("appo").learn(1, log_dir=tmp_path)

    def branch(seed, name):
        runner = make_runner("appo", seed=seed, resume_path=tmp_path / "model_1.pt")
        runner.learn(1, log_dir=tmp_path / name)
        return torch.load(tmp_path / name / "model_2.pt", weights_only=True)["actor"]

    assert same_tensors(branch(1, "same"), branch(None, "unseeded"))
    assert not same_tensors(branch(2, "two"), branch(3, "three"))


class Reporting(APPORunner):
    def _build_learner(self):
        learner = super()._build_learner()
        update = learner.update
        learner.update = lambda batch: update(batch) | {"aux_loss": 3.0}
        return learner


def test_a_users_own_metric_is_logged_as_named(tmp_path):
    make_runner("appo", cls=Reporting).learn(1, log_dir=tmp_path)
    assert list(read_scalars(tmp_path)["aux_loss"].values()) == [3.0]


def test_resume_path_can_be_set_late_and_keeps_later_checkpoints(tmp_path):
    runner = make_runner("appo")
    runner.learn(2, save_interval=1, log_dir=tmp_path)
    runner.resume_path = tmp_path / "model_1.pt"
    with pytest.raises(SettingError, match=r"would overwrite .*model_2\.pt"):
        runner.learn(1, log_dir=tmp_path)
    runner.learn(2, log_dir=tmp_path / "branch")
    assert saved_iterations(tmp_path / "branch") == [3]


def test_the_callers_config_is_left_as_it_was():
    config = appo_config()
    assert make_runner("appo", rl_cfg=config).rl_cfg["obs_groups"]["critic"] == {"policy": 4}
    assert config == appo_config()


def test_a_legacy_checkpoint_is_counted_on_from_its_name(tmp_path):
    shutil.copy(ROOT / "tests/golden/checkpoints/appo-1.2.1.pt", tmp_path / "model_150.pt")
    assert make_runner("appo", resume_path=tmp_path / "model_150.pt").completed_iterations == 150


def choose_recording(_config):
    return APPORuntime(Recording, None)


@pytest.mark.parametrize("separator", ":.")
def test_a_resolver_chooses_the_runner(separator):
    config = {"runtime_resolver": f"{__name__}{separator}choose_recording"}
    assert resolve_appo_runtime(config, default_play_fn=print) == APPORuntime(Recording, print)
    assert resolve_appo_runtime({}, default_play_fn=print).runner_cls is APPORunner
    with pytest.raises(SettingError, match=r"needs algo\.runtime_resolver"):
        resolve_appo_runtime({"runtime_impl": "mine"}, default_play_fn=print)
    with pytest.raises(SettingError, match="with a runner_cls"):
        resolve_appo_runtime({"runtime_resolver": "builtins:len"}, default_play_fn=print)


def test_a_model_that_cannot_be_built_is_named(tmp_path):
    config = appo_config()
    config["critic"] = {"class_name": "nowhere.Model"}
    with pytest.raises(SettingError, match=r"algo\.critic cannot be built.*nowhere"):
        make_runner("appo", rl_cfg=config).learn(1, log_dir=tmp_path)


def test_an_observation_group_that_rollouts_lack_is_refused():
    with pytest.raises(SettingError, match="camera"):
        make_runner("appo", rl_cfg={**appo_config(), "obs_groups": {"actor": ["policy", "camera"]}})


def test_staging_keeps_the_newest_rollouts_time_first():
    shapes = {"obs": (2, 3, 1), "last_obs": (2, 1)}
    pool = TensorRolloutStagingPool(capacity=2, num_envs=2, slot_shapes=shapes, device="cpu")
    for base in (0, 10, 20):
        obs = torch.arange(6.0).view(2, 3, 1) + base
        pool.stage_tensor_views({"obs": obs, "last_obs": obs[:, -1] + 1})
    batch = pool.batch()
    assert batch["observations"][:, :, 0].tolist() == [
        [20, 23, 10, 13],
        [21, 24, 11, 14],
        [22, 25, 12, 15],
    ]
    assert batch["observations"].is_contiguous()
    assert batch["last_obs"][:, 0].tolist() == [23, 26, 13, 16]
    assert (pool.active_count, pool.slot_versions) == (2, (2, 1))
    with pytest.raises(ValueError, match="should have"):
        pool.stage_tensor_views({"obs": obs})
