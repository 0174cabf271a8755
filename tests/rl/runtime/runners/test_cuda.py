import math
from types import SimpleNamespace

import pytest
import torch

from benchmarks.gpu.programs.walker import Walker
from tests.rl.runtime.runners.support import EPISODE, appo_config, make_runner, saved_iterations
from unilab.rl.algos.appo.behaviour import PolicyBehaviour
from unilab.rl.algos.appo.models import as_input
from unilab.rl.algos.common.discrete import CategoricalDistribution
from unilab.rl.contracts.errors import SettingError
from unilab.rl.logging.events import read_scalars
from unilab.rl.runtime.memory import NotEnoughMemoryError
from unilab.rl.runtime.nan_guard import NonFiniteError
from unilab.rl.runtime.streams import UpdateStream

pytestmark = pytest.mark.cuda

# Compiling is the learners' affair, and takes minutes.
EAGER = {"use_compile": False}
ON_GPU = {"device": "cuda:0"}
each_algorithm = pytest.mark.parametrize("algo", ["appo", "sac", "flashsac"])


def appo(transport, env=None, graphs=True, **options):
    config = appo_config(normalize=True)
    config["algorithm"]["use_whole_cycle_cuda_graph"] = graphs
    return make_runner("appo", transport, env, device="cuda", rl_cfg=config, **options)


@pytest.mark.parametrize(
    ("transport", "env", "collector_device"),
    [
        ("shared_memory", None, "cpu"),
        ("shared_memory", ON_GPU, None),
        ("in_process", ON_GPU, None),
        (None, None, None),
        (None, ON_GPU, None),
    ],
)
def test_appo_trains_and_resumes(tmp_path, transport, env, collector_device):
    runner = appo(transport, env, collector_device=collector_device)
    runner.learn(8, log_dir=tmp_path)
    assert runner.last_run_summary["final_mean_reward"] == EPISODE
    shares_gpu = env and not transport
    assert runner.collection.describe() == (
        "in_process" if shares_gpu else transport or "shared_memory"
    )
    appo("in_process", env, False, resume_path=tmp_path / "model_8.pt").learn(2, log_dir=tmp_path)
    assert saved_iterations(tmp_path) == [8, 10]


def test_appo_collects_on_one_schedule_with_and_without_graphs(tmp_path, monkeypatch):
    monkeypatch.setattr(UpdateStream, "is_busy", True)  # Or timing would decide.
    results = []
    for graphs in (False, True):
        runner = appo(None, ON_GPU, graphs)
        runner.learn(5, log_dir=tmp_path / str(graphs))
        assert runner.collection.describe() == "in_process"
        saved = torch.load(runner.last_run_summary["last_checkpoint"])
        results.append([saved[name] for name in ("actor", "critic", "total_env_steps")])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(
    ("algo", "transport", "env", "path"),
    [
        ("sac", None, None, ("shared_memory", "cpu")),
        ("sac", None, ON_GPU, ("in_process", "cuda")),
        ("flashsac", None, ON_GPU, ("in_process", "cuda")),
        ("flashsac", "shared_memory", ON_GPU, ("shared_memory", "cpu")),
    ],
)
def test_off_policy_trains_and_resumes(tmp_path, algo, transport, env, path):
    training = {"use_amp": True, "trace_enabled": True}
    runner = make_runner(algo, transport, env, algo=EAGER, training=training, device="cuda")
    runner.learn(12, log_dir=tmp_path)
    manifest = runner.last_run_summary["runtime_manifest"]
    assert (manifest["collector_transport"], manifest["inference_transport"]["mode"]) == path
    assert runner.last_run_summary["final_mean_reward"] == EPISODE
    runner = make_runner(algo, env=env, algo=EAGER, device="cuda")
    runner.learn(14, log_dir=tmp_path, resume_checkpoint=tmp_path / "model_12.pt")
    assert saved_iterations(tmp_path) == [12, 14]


@pytest.mark.parametrize("env", [None, ON_GPU])
def test_replay_on_the_gpu_holds_true_transitions(tmp_path, env):
    algo = {"runtime_resolver": "tests.rl.runtime.runners.plugin:diary", "obs_normalization": False}
    runner = make_runner("sac", env=env, algo={**algo, "replay_buffer_n": 7}, device="cuda")
    runner.learn(40, log_dir=tmp_path)
    for batch in runner.learner.batches:
        step = torch.tensor([0, 0.01, 1], device="cuda")
        torch.testing.assert_close(batch["next_obs"], batch["obs"] + step)
        assert torch.equal(batch["next_critic"][:, 3:], batch["actions"])


def on_gpu(algo, transport, env, graphs=True, **options):
    if algo == "appo":
        return appo(transport, env, graphs, **options)
    return make_runner(
        algo,
        transport,
        env,
        algo=EAGER | {"use_whole_cycle_cuda_graph": graphs},
        device="cuda",
        **options,
    )


@each_algorithm
@pytest.mark.parametrize("graphs", [False, True])
def test_no_iteration_waits_for_the_device_but_the_logged_ones(tmp_path, algo, graphs, monkeypatch):
    def make_env(num_envs, _):
        return Walker(num_envs, "cuda:0")

    runner = on_gpu(algo, "in_process", None, graphs, env_factory=make_env)
    runner.log_interval, iterate, waits = 10, runner._iterate, []
    wait = torch.cuda.Event.synchronize

    def note_and_wait(event):
        waits.append(runner.completed_iterations)
        torch.cuda.set_sync_debug_mode("default")
        wait(event)

    def forbid_waits_and_iterate(run, number):
        torch.cuda.set_sync_debug_mode("error" if 10 < number < 30 else "default")
        return iterate(run, number)

    monkeypatch.setattr(torch.cuda.Event, "synchronize", note_and_wait)
    runner._iterate = forbid_waits_and_iterate
    try:
        runner.learn(30, save_interval=0, log_dir=tmp_path)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert {number for number in waits if number > 10} <= {20, 30}
    losses = read_scalars(tmp_path)["Loss/value" if algo == "appo" else "Loss/critic"]
    assert len(losses) == 3
    assert all(map(math.isfinite, losses.values()))


@each_algorithm
@pytest.mark.parametrize("env", [None, ON_GPU])
def test_when_results_are_read_changes_neither_weights_nor_curves(tmp_path, algo, env, monkeypatch):
    results = []
    for log_interval, is_busy in ((1, False), (1, True), (4, True)):
        monkeypatch.setattr(UpdateStream, "is_busy", is_busy)
        runner, folder = on_gpu(algo, "in_process", env), tmp_path / f"{log_interval}{is_busy}"
        runner.log_interval = log_interval
        runner.learn(8, log_dir=folder)
        curves = read_scalars(folder)
        assert list(curves["Train/iteration"].values()) == [*range(log_interval, 9, log_interval)]
        last = max(curves["Train/iteration"])
        finals = {tag: one.get(last) for tag, one in curves.items() if not tag.startswith("Perf/")}
        results.append((torch.load(folder / "model_8.pt"), finals))
    for checkpoint, finals in results[1:]:
        torch.testing.assert_close(*(x["actor"] for x in (checkpoint, results[0][0])))
        assert finals == pytest.approx(results[0][1], rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("env", [None, ON_GPU])
def test_appo_on_a_gpu_stores_the_rollout_that_a_cpu_would(tmp_path, env):
    runner = appo("in_process", env, replay_queue_size=1)
    built = runner._build_learner()
    runner.learn(1, log_dir=tmp_path)
    batch = runner._staging.batch()
    built.actor.eval()(as_input(batch["observations"].flatten(0, 1)), stochastic_output=True)
    log_probs = built.actor.get_output_log_prob(batch["actions"].flatten(0, 1))
    torch.testing.assert_close(batch["actions_log_prob"].flatten(), log_probs)
    # Episodes time out at their fifth step, which ends on the fifth action.
    final = batch["critic"][EPISODE].clone()
    final[:, 2] = EPISODE
    expected = torch.ones_like(batch["rewards"])
    expected[EPISODE - 1] += 0.99 * built.critic.eval()(as_input(final))[:, 0]
    torch.testing.assert_close(batch["rewards"], expected)


@pytest.mark.parametrize("graph", [False, True])
def test_discrete_appo_acts_as_its_actor_would_without_waiting(graph, monkeypatch):
    config, replays, replay = appo_config(normalize=True), [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(1) or replay(g))
    config["actor"]["distribution_cfg"] = {"class_name": CategoricalDistribution, "counts": [2, 3]}
    job = SimpleNamespace(obs_dim=3, critic_dim=3, action_dim=5, device="cuda")
    behaviour = PolicyBehaviour(config, 0.99, job, graph)
    steps, actor, acted = torch.randn(5, 64, 3, device="cuda"), behaviour._actor, []
    torch.manual_seed(0)
    try:
        for number, obs in enumerate(steps):  # Recording waits, at the second step.
            torch.cuda.set_sync_debug_mode("error" if number > 1 else "default")
            acted.append(behaviour.act(obs))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(replays) == 4 * graph
    torch.manual_seed(0)
    for obs, ours in zip(steps, acted, strict=True):
        actions = actor(as_input(obs), stochastic_output=True)
        expected = {"actions": actions, "log_probs": actor.get_output_log_prob(actions)}
        torch.testing.assert_close(ours, expected, rtol=0, atol=0)


@each_algorithm
@pytest.mark.parametrize("fault", ["observation", "reward", "final"])
def test_a_nan_that_is_found_late_is_named_and_never_learnt_from(tmp_path, algo, fault):
    runner = on_gpu(algo, "in_process", {**ON_GPU, "fault": fault})
    runner.log_interval = 40
    with pytest.raises(NonFiniteError, match=f"in {fault}.* of env 2 at step 30"):
        runner.learn(50, log_dir=tmp_path)
    assert saved_iterations(tmp_path) == [runner.completed_iterations]


def test_faults_on_the_gpu_are_named(tmp_path):
    runner = make_runner("sac", env={**ON_GPU, "fault": "reward"}, algo=EAGER, device="cuda")
    with pytest.raises(NonFiniteError, match="reward of env 2 at step 30"):
        runner.learn(50, log_dir=tmp_path)
    with pytest.raises(NotEnoughMemoryError, match="GiB on cuda"):
        make_runner("sac", algo={**EAGER, "replay_buffer_n": 10**10}, device="cuda").learn(1)
    training = {"inference_transport": "cuda"}
    with pytest.raises(SettingError, match="in_process"):
        make_runner("sac", "shared_memory", ON_GPU, algo=EAGER, training=training, device="cuda")
