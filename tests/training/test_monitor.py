"""Budgets, evaluation during training, callbacks and videos."""

import json

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
import torch
from rsl_rl.models import MLPModel

import unilab
from tests.training.plugins import Countdown
from tests.training.support import RUNS, contents, tiny, train_tiny
from tests.training.support import unilab as command
from unilab.rl.contracts.errors import UnilabError

RUNNERS = ["ppo", "appo", "sac"]
STEPS_EACH = {"ppo": 16, "appo": 16, "sac": 2}


def train_unlimited(algo, folder, *words, **options):
    words = [w for w in tiny(algo, folder, *words) if w != "algo.max_iterations=4"]
    return unilab.train(
        algo, "Pendulum-v1", overrides=["env.max_episode_steps=5", *words], **options
    )


@pytest.mark.parametrize("algo", RUNNERS)
def test_a_budget_of_steps_outlasts_earlier_limits_and_counts_a_resume(tmp_path, algo):
    config = {"algo": {"max_iterations": 1}}
    summary = train_unlimited(algo, tmp_path, "training.max_env_steps=4.1e1", config=config)
    assert (summary["status"], summary["stopped_by"]) == ("completed", "max_env_steps")
    assert 41 <= summary["total_env_steps"] < 41 + STEPS_EACH[algo]
    assert torch.load(summary["last_checkpoint"])["total_env_steps"] == summary["total_env_steps"]
    here = f"training.log_dir={tmp_path}"
    with pytest.raises(UnilabError, match="max_env_steps is 41"):
        unilab.train(resume=tmp_path, overrides=[here])
    summary = unilab.train(resume=tmp_path, overrides=[here, "training.max_env_steps=80"])
    assert summary["total_env_steps"] == 80


@pytest.mark.parametrize("algo", RUNNERS)
def test_a_stored_budget_is_spent_whole_by_fewer_envs(tmp_path, algo):
    words = "training.max_env_steps=128", "algo.num_envs=4"
    train_unlimited(algo, tmp_path, *words, callback=lambda p: p.stop())
    fewer = ["algo.num_envs=2", f"training.log_dir={tmp_path}"]
    assert unilab.train(resume=tmp_path, overrides=fewer)["total_env_steps"] == 128


def test_a_printed_budget_is_spent_whole_unless_the_user_set_a_count(tmp_path):
    def steps(name, printed, *typed):
        words = [w for w in tiny("ppo", None) if w != "algo.max_iterations=4"]
        words += ["algo.num_envs=4", "training.max_env_steps=64", *printed]
        text = command("train", "--algo=ppo", "--env=Pendulum-v1", "--print-config", *words).stdout
        (config := tmp_path / f"{name}.yaml").write_text(text)
        fewer = ["algo.num_envs=2", f"training.log_dir={tmp_path / name}", *typed]
        return unilab.train(config=config, overrides=fewer)["total_env_steps"]

    assert steps("budget", []) == 64
    assert steps("count", ["algo.max_iterations=2"]) == 32
    assert steps("taken_back", ["algo.max_iterations=2"], "algo.max_iterations=null") == 64


def test_the_first_limit_ends_the_run(tmp_path):
    assert train_tiny("ppo", tmp_path / "a", "training.max_seconds=1e6")["total_env_steps"] == 64
    summary = train_unlimited("ppo", tmp_path / "b", "training.max_seconds=1e-6")
    assert (summary["completed_iterations"], summary["stopped_by"]) == (1, "max_seconds")


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_ranks_end_together(tmp_path, algo):
    words = ["training.world_size=2", "training.max_seconds=1e-6", "training.eval_interval=1"]
    summary = train_unlimited(algo, tmp_path, *words)
    assert (summary["status"], summary["best_evaluation"]["iteration"]) == ("completed", 1)


@pytest.mark.parametrize("algo", RUNNERS)
def test_evaluations_keep_the_best_and_do_not_change_the_run(tmp_path, algo):
    train_tiny(algo, tmp_path / "plain")
    words = [f"training.eval_interval={STEPS_EACH[algo]}", "training.eval_episodes=3"]
    summary = train_tiny(algo, tmp_path / "run", *words)
    assert unilab.compare(tmp_path / "plain", tmp_path / "run", tolerance=0).same
    lines = (tmp_path / "run" / "evaluations.jsonl").read_text().splitlines()
    returns = [json.loads(line)["mean_return"] for line in lines]
    assert len(set(returns)) == 4
    assert unilab.evaluate(tmp_path / "run", episodes=3)["mean_return"] == returns[-1]
    assert unilab.evaluate(summary["best_checkpoint"], episodes=3)["mean_return"] == max(returns)


def test_a_resume_keeps_a_best_checkpoint_that_it_does_not_beat(tmp_path):
    first = train_tiny(
        "sac", tmp_path, "training.eval_interval=999", env="tests.training.plugins:any_env"
    )
    before = (tmp_path / "best.pt").read_bytes()
    more = [f"training.log_dir={tmp_path}", "algo.max_iterations=6"]
    assert (
        unilab.train(resume=tmp_path, overrides=more)["best_evaluation"] == first["best_evaluation"]
    )
    assert (tmp_path / "best.pt").read_bytes() == before


COUNTDOWNS = "tests.training.plugins:countdowns"


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_the_best_of_an_earlier_env_keeps_its_env_and_blocks_no_later_policy(tmp_path, algo):
    def resume(last, *words):
        words = [f"training.log_dir={tmp_path}", f"algo.max_iterations={last}", *words]
        return unilab.train(resume=tmp_path, overrides=words)

    train_tiny(algo, tmp_path, "env.length=5", "training.eval_interval=999", env=COUNTDOWNS)
    resume(6, "env.length=2", "training.eval_interval=null")
    (earlier,) = tmp_path.glob("best*.pt")
    assert earlier.name != "best.pt"
    assert resume(8, "training.eval_interval=999")["best_evaluation"]["mean_return"] == 2
    assert unilab.evaluate(earlier, episodes=1)["mean_return"] == 5
    assert unilab.evaluate(tmp_path / "best.pt", episodes=1)["mean_return"] == 2


@pytest.mark.parametrize("algo", RUNNERS)
def test_a_refused_resume_with_another_env_leaves_the_folder_as_it_was(tmp_path, algo):
    train_tiny(algo, tmp_path, "training.eval_interval=999")
    before = contents(tmp_path)
    with pytest.raises(UnilabError, match="raise it to go on"):
        unilab.train(resume=tmp_path, overrides=[f"training.log_dir={tmp_path}", "env.g=2.0"])
    assert contents(tmp_path) == before


@pytest.mark.parametrize("algo", RUNNERS)
def test_a_callback_sees_each_iteration_and_may_stop(tmp_path, algo):
    seen = []

    def callback(progress):
        seen.append((progress.iteration, progress.policy()([1, 0, 0]).item()))
        if progress.iteration == 3:
            assert algo == "sac" or progress.mean_return < 0
            progress.stop()

    summary = train_unlimited(algo, tmp_path, callback=callback)
    assert [iteration for iteration, _ in seen] == [1, 2, 3]
    assert (summary["status"], summary["stopped_by"]) == ("completed", "callback")
    assert seen[0][1] != seen[-1][1] == unilab.load(tmp_path)([1, 0, 0]).item()


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_a_callback_that_raises_loses_no_training(tmp_path, algo):
    with pytest.raises(ZeroDivisionError):
        train_unlimited(algo, tmp_path, callback=lambda progress: 1 / 0)
    summary = json.loads((tmp_path / "run_summary.json").read_text())
    assert (summary["status"], summary["completed_iterations"]) == ("failed", 1)
    assert unilab.load(tmp_path)([1, 0, 0]).shape == (1,)


@pytest.mark.parametrize("algo", RUNNERS)
@pytest.mark.parametrize("ending", [SystemExit, KeyboardInterrupt])
def test_a_callback_that_exits_loses_no_training(tmp_path, algo, ending):
    def callback(progress):
        if progress.iteration == 3:
            raise ending("good enough")

    words = "training.logger=none", "training.eval_interval=1", "training.eval_episodes=1"
    with pytest.raises(ending, match="good enough"):
        train_unlimited(algo, tmp_path, *words, callback=callback)
    summary = json.loads((tmp_path / "run_summary.json").read_text())
    assert (summary["status"], summary["completed_iterations"]) == ("interrupted", 3)
    assert torch.load(summary["last_checkpoint"])["total_env_steps"] == summary["total_env_steps"]
    assert summary["best_checkpoint"] == str(tmp_path / "best.pt")


class Brightening(Countdown):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__(length=5)
        self.render_mode = render_mode

    def render(self):
        return np.full((15, 32, 3), 50 * self.age, np.uint8)


def test_a_video_shows_the_first_episode(tmp_path, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Brightening-v0", Brightening)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    path = tmp_path / "out.mp4"
    assert command("eval", RUNS / "sac", "--env", spec.id, "--video", path).exit_code == 0
    about, *frames = imageio_ffmpeg.read_frames(str(path))
    assert about["fps"] == 10
    assert [frame[0] for frame in frames] == pytest.approx([50, 100, 150, 200], abs=3)
    with pytest.raises(UnilabError, match="rgb_array"):
        unilab.evaluate(RUNS / "sac", env=Countdown, video=tmp_path / "none.mp4")
    assert list(tmp_path.iterdir()) == [path]


class MaskedModel(MLPModel):
    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))


def test_a_model_with_an_infinite_mask_is_evaluated_and_kept_as_the_best(tmp_path):
    model = "algo.actor.class_name=tests.training.test_monitor:MaskedModel"

    train_tiny("ppo", tmp_path, model, "training.eval_interval=1")

    best = torch.load(tmp_path / "best.pt")
    assert best["actor_state_dict"]["mask"].tolist() == [0, -torch.inf]
