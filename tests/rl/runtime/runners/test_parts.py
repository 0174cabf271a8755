"""Thread budgets, placement, sizes, jobs and the env's NaN guard."""

import os
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

from tests.rl.runtime.runners.support import ENVS, STEPS, make_clock, make_runner, saved_iterations
from unilab.rl.contracts.errors import SettingError
from unilab.rl.logging.events import EventWriter, read_scalars
from unilab.rl.runtime.collect.collector import CollectorJob
from unilab.rl.runtime.nan_guard import NanGuard, NanGuardCfg, NonFiniteError, require_finite
from unilab.rl.runtime.offpolicy.thread_budget import resolve_torch_thread_runtime, torch_thread_env
from unilab.rl.runtime.placement import resolve_inference_placement
from unilab.rl.runtime.run_folder import log_folder
from unilab.training.tensor_runtime import resolve_runtime_settings


@pytest.mark.parametrize(
    ("cores", "threads"), [(1, (1, 1)), (2, (1, 1)), (6, (5, 1)), (64, (8, 4))]
)
def test_the_default_budget_leaves_the_collector_its_cores(cores, threads):
    runtime = resolve_torch_thread_runtime(None, cpu_count=cores)
    assert (runtime["learner"]["num_threads"], runtime["collector"]["num_threads"]) == threads


@pytest.mark.parametrize("wrap", [dict, OmegaConf.create, lambda d: SimpleNamespace(**d)])
def test_a_budget_reaches_child_processes_only_while_they_start(wrap, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    runtime = resolve_torch_thread_runtime(wrap({"collector_num_threads": "3"}))
    with torch_thread_env(runtime, role="collector"):
        assert os.environ["OMP_NUM_THREADS"] == os.environ["MKL_NUM_THREADS"] == "3"
    assert (os.environ["OMP_NUM_THREADS"], os.environ.get("MKL_NUM_THREADS")) == ("7", None)
    with torch_thread_env(resolve_torch_thread_runtime({"enabled": False}), role="collector"):
        assert os.environ["OMP_NUM_THREADS"] == "7"


def test_a_whole_number_of_threads_may_be_written_as_a_float():
    assert resolve_torch_thread_runtime({"learner_num_threads": 2.0})["learner"]["num_threads"] == 2


def test_the_learners_budget_lasts_for_the_run(tmp_path):
    threads = {"learner_num_threads": torch.get_num_threads() + 1}
    runner = make_runner("sac", training={"torch_threads": threads})
    before, during = (torch.get_num_threads(), dict(os.environ)), []
    runner.learner_prepare_hook = lambda *_: during.append(torch.get_num_threads())
    runner.learn(0, log_dir=tmp_path)
    assert during == [before[0] + 1]
    assert (torch.get_num_threads(), dict(os.environ)) == before


@pytest.mark.parametrize(
    ("request_", "mode", "staging"),
    [
        ({"learner_device": "cpu"}, "cpu", "cpu_no_device_transfer"),
        ({"learner_device": "mps"}, "cpu", "cpu_ring_explicit_learner_device_copy"),
        ({"learner_device": "cuda:1"}, "cpu", "cpu_ring_explicit_learner_actor_h2d_action_d2h"),
        ({"learner_device": "cuda:1", "tensor_runtime": True}, "cuda", "cuda_no_host_boundary"),
        ({"learner_device": "cuda:0", "transport": " CUDA"}, "cuda", "cuda_no_host_boundary"),
    ],
)
def test_placement(request_, mode, staging):
    manifest = resolve_inference_placement(algo_name="SAC", **request_).manifest()
    assert (manifest["mode"], manifest["staging_policy"]) == (mode, staging)


@pytest.mark.parametrize(
    "request_",
    [
        {"learner_device": "cuda:0", "tensor_runtime_device": "cuda:1"},
        {"learner_device": "cuda:0", "tensor_runtime": True, "transport": "cpu"},
        {"learner_device": "cpu", "transport": "tcp"},
        {"learner_device": "abacus"},
    ],
)
def test_a_contradictory_placement_is_refused(request_):
    with pytest.raises(SettingError):
        resolve_inference_placement(algo_name="SAC", **request_)


def test_runtime_settings_fill_in_defaults_and_check_bounds():
    config = OmegaConf.create({"algo": {"batch_size": 32, "updates_per_step": 4}, "training": {}})
    settings = resolve_runtime_settings(config, algo_name="SAC", num_envs=10)
    assert (settings.learner_sample_count, settings.collector_metrics_interval) == (128, 1)
    config.training.collector_metrics_interval = 10_001
    with pytest.raises(SettingError, match=r"SAC: training\.collector_metrics_\w+ .* 10000, not"):
        resolve_runtime_settings(config, algo_name="SAC", num_envs=10)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [("appo", OmegaConf.create({"seed": 3})), ("sac", OmegaConf.create({"seed": 3})), ("sac", {})],
)
def test_the_factory_gets_its_overrides_in_the_form_given(tmp_path, name, overrides):
    kinds = []

    def factory(num_envs, given):
        kinds.append(type(given))
        return make_clock(num_envs)

    runner = make_runner(name, env=overrides, env_factory=factory)
    runner.learn(1, log_dir=tmp_path)
    assert kinds == [type(overrides)] * 2
    job = CollectorJob(factory, overrides, print, 10, 1, 3, 1, 4)
    assert type(job.replacement().env_cfg_override) is type(overrides)


def test_collectors_share_the_envs_and_no_seed():
    job = CollectorJob(make_clock, {"seed": 3}, print, 10, 1, 3, 1, 4, seed=1)
    parts = job.split(3)
    assert [(part.first_env, part.num_envs) for part in parts] == [(0, 3), (3, 3), (6, 4)]
    assert parts[0].env_cfg_override == {"seed": 3}
    everyone = [*parts, *(part.replacement() for part in parts)]
    assert len({part.seed for part in everyone}) == 6
    assert len({part.env_cfg_override["seed"] for part in everyone}) == 6


@pytest.mark.parametrize("as_given", [np.asarray, torch.tensor])
def test_an_envs_guard_dumps_its_latest_states_once(tmp_path, as_given):
    guard = NanGuard(NanGuardCfg(True, 2, 1, str(tmp_path)), 3, supports_state_playback=True)
    state = as_given([[0.0], [10.0], [20.0]])
    for _ in range(3):
        state += 1
        guard.capture(state)
    assert guard.check({"obs": state}, as_given([0.0, 0.0, 0.0])) is None
    assert guard.check_ctrl(as_given([[np.inf], [0.0], [0.0]])).tolist() == [0]
    envs = guard.check({"obs": as_given([[0.0], [np.nan], [0.0]])}, as_given([0.0, 0.0, -np.inf]))
    assert envs.tolist() == [1, 2]
    dump = np.load(guard.dump(envs, "", step=8))
    assert dump["states"].tolist() == [[[12.0]], [[13.0]]]
    assert dump["meta_detection_step"] == 8
    assert guard.dump(envs, "", step=9) is None


def test_huge_finite_values_pass_and_an_unwritable_dump_hides_nothing(tmp_path):
    require_finite({"obs": torch.full((2, 2), 3e38)}, step=1, dump_dir=tmp_path)
    (tmp_path / "file").touch()
    values = {"reward": torch.tensor([0.0, torch.inf])}
    with pytest.raises(NonFiniteError, match=r"reward of env 11 at step 4.* could not be saved"):
        require_finite(values, step=4, dump_dir=tmp_path / "file", first_env=10)


@pytest.mark.parametrize("name", ["appo", "sac", "flashsac"])
def test_a_new_run_in_a_used_folder_keeps_each_earlier_run_whole(tmp_path, name, caplog):
    (tmp_path / "run_config.json").write_text("{}")
    make_runner(name).learn(4, save_interval=2, log_dir=tmp_path)
    (tmp_path / "run_summary.json").write_text("{}")
    first = {path.name: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    with closing(EventWriter(tmp_path)) as scripts_own:
        for number in (1, 2):
            make_runner(name).learn(2, save_interval=2, log_dir=tmp_path)
            assert f"now in {tmp_path}/earlier_run_{number}" in caplog.text
        scripts_own.write({"mine": 1}, 0)
    assert {p.name: p.read_bytes() for p in (tmp_path / "earlier_run_1").iterdir()} == first
    assert saved_iterations(tmp_path) == saved_iterations(tmp_path / "earlier_run_2") == [2]
    curves = read_scalars(tmp_path)
    assert (list(curves["Train/iteration"].values()), curves["mine"]) == ([1, 2], {0: 1})


@pytest.mark.parametrize(
    ("rewritten", "rate", "expected"),
    [
        (None, 0.2, None),  # Another script, which writes no config.
        ("first", 0.1, "first"),  # The same command again.
        (None, 0.1, "first"),
        ("second", 0.2, "second"),
        ("second", 0.1, "second"),
    ],
)
@pytest.mark.parametrize("age", [-9e4, 0, 9e4])
def test_a_scripts_config_stays_with_its_run_whatever_the_clock_says(
    tmp_path, age, rewritten, rate, expected
):
    config = tmp_path / "run_config.json"
    config.write_text("first")
    log_folder.claim(tmp_path, None, {"rate": 0.1, "env": object()})
    (tmp_path / "git").mkdir()
    for name in ("model_1.pt", "git/code.diff"):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (time.time() - age,) * 2)
    if rewritten:
        config.write_text(rewritten)
    os.utime(config, (time.time() + age,) * 2)
    log_folder.claim(tmp_path, None, {"rate": rate, "env": object()})
    assert (tmp_path / "earlier_run_1/run_config.json").read_text() == "first"
    assert (tmp_path / "earlier_run_1/git/code.diff").exists()
    assert (config.read_text() if config.exists() else None) == expected


def test_a_config_of_unknown_origin_is_kept_on_both_sides(tmp_path):
    (tmp_path / "model_1.pt").touch()
    (tmp_path / "run_config.json").write_text("{}")
    log_folder.claim(tmp_path, None, {})
    kept = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("run_config*"))
    assert kept == ["earlier_run_1/run_config.uncertain.json", "run_config.json"]


@pytest.mark.parametrize("algo", ["appo", "sac", "flashsac"])
def test_a_checkpoint_taken_by_the_hook_counts_the_steps_of_its_iteration(tmp_path, algo):
    options = {"replay_queue_size": 1} if algo == "appo" else {}  # One rollout an iteration.
    runner, counts = make_runner(algo, **options), []
    runner.after_iteration = lambda end: counts.append(end.checkpoint()["total_env_steps"])
    runner.learn(3, save_interval=1, log_dir=tmp_path)
    saved = [torch.load(tmp_path / f"model_{n}.pt")["total_env_steps"] for n in (1, 2, 3)]
    assert counts == saved
    assert saved[2] - saved[1] == ENVS * (STEPS if algo == "appo" else 1)


@pytest.mark.parametrize("algo", ["appo", "sac"])
@pytest.mark.parametrize("ending", [SystemExit, ZeroDivisionError])
def test_a_hook_that_raises_loses_no_training(tmp_path, algo, ending):
    def hook(end):
        if end.iteration == 2:
            raise ending

    runner = make_runner(algo)
    runner.after_iteration = hook
    with pytest.raises(ending):
        runner.learn(5, save_interval=0, log_dir=tmp_path)
    assert torch.load(tmp_path / "model_2.pt")["iteration"] == 2
