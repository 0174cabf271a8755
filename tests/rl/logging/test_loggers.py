import io
import subprocess
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from unilab.rl.logging import OffPolicyLogger, OnPolicyLogger
from unilab.rl.logging.events import read_scalars

# What unilab-rl 1.4.15 writes for the calls in `log_iterations`.
SHARED_TAGS = {
    "Episode/timeout_rate": 0.5,
    "Loss/value": 7,
    "Perf/collection_time": 0.02,
    "Perf/collector_env_step_ms": 2,
    "Perf/collector_inference_queue_depth": 1,
    "Perf/iteration_time": 1.3,
    "Perf/learner_collector_wait_ms": 200,
    "Perf/learner_replay_sample_ms": 500,
    "Perf/learning_time": 0.1,
    "Perf/total_fps": 96 / 1.3,
    "Train/iteration": 1,
    "Train/mean_episode_length": 9,
    "Train/mean_reward": -3,
    "reward/upright": 2,
}
PROFILE_TAGS = {
    "appo": {"Perf/learner_replay_stage_ms": 400, "Perf/learner_weight_publish_ms": 800},
    "sac_family": {
        "Perf/learner_collector_release_ms": 600,
        "Perf/learner_inference_d2h_ms": 1100,
        "Perf/learner_inference_forward_ms": 1000,
        "Perf/learner_inference_h2d_ms": 900,
        "Perf/learner_inference_ms": 1200,
        "Perf/learner_replay_batch_wait_ms": 300,
        "Perf/replay_ingress_h2d_submit_ms": 700,
    },
}


def log_iterations(logger, count=1):
    logger.start()
    logger.update_timeout_rate(0.5)
    logger.update_mean_episode_length(9)
    logger.update_collector_timing({"rollout_ms": 20, "env_step_ms": 2})
    logger.update_collector_inference({"queue_depth": 1, "wait_time_ms": 3})
    times = [tenths / 10 for tenths in range(1, 14)]
    for iteration in range(1, count + 1):
        logger.log_collector(100 * iteration, 0)
        logger.log_step(
            iteration, {"Loss/value": 7}, -3, {"upright": 2}, *times, {"throughput_steps": 96}
        )
    logger.log_save("model_1.pt")
    logger.finish()


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def shown(monkeypatch):
    """What a short run draws in a terminal."""

    def run(columns=100, env_name="Pendulum", **variables):
        monkeypatch.setattr(sys, "stdout", Terminal())
        monkeypatch.delenv("NO_COLOR", raising=False)
        for name, value in {"TERM": "xterm", "COLUMNS": str(columns), **variables}.items():
            monkeypatch.setenv(name, value)
        log_iterations(OffPolicyLogger("SAC", 1, env_name=env_name))
        return sys.stdout.getvalue()

    return run


@pytest.mark.parametrize("profile", PROFILE_TAGS)
def test_tensorboard_reads_the_legacy_tags(tmp_path, profile):
    log_iterations(OffPolicyLogger(log_dir=tmp_path, timing_profile=profile))
    events = EventAccumulator(str(tmp_path)).Reload()
    points = {tag: events.Scalars(tag)[0] for tag in events.Tags()["scalars"]}
    assert {point.step for point in points.values()} == {100}
    values = {tag: point.value for tag, point in points.items()}
    assert values == pytest.approx(SHARED_TAGS | PROFILE_TAGS[profile])


def test_the_log_interval_keeps_the_last_iteration(tmp_path):
    log_iterations(OffPolicyLogger(max_iterations=5, log_dir=tmp_path, log_interval=2), 5)
    assert read_scalars(tmp_path)["Train/iteration"] == {200: 2, 400: 4, 500: 5}


def test_the_on_policy_logger_counts_from_zero(tmp_path):
    logger = OnPolicyLogger("PPO", 4, num_envs=2, num_steps=10, log_dir=tmp_path, log_interval=2)
    for iteration in range(4):
        logger.log_step(iteration, collect_time=1.5, train_time=0.5)
    logger.close()
    assert read_scalars(tmp_path / "tb")["Perf/total_fps"] == {0: 10, 2: 10, 3: 10}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda log: log.log_step(1, {"loss": 1}), "unregistered metric tags: loss"),
        (lambda log: log.log_step(1, {"Train/mean_reward": 1}), "logger-owned"),
        (lambda log: log.log_step(1, reward_components={"mean": 1}), "reserved"),
        (lambda log: log.log_step(1, reward_components={"reward/up": 1}), "prefix"),
        (lambda log: log.update_collector_timing({"nap_ms": 1}), "nap_ms"),
        (lambda log: log.update_collector_inference({"in_flight": -1}), "non-negative"),
        (lambda log: log.update_runtime_manifest({"schema_version": 3}), "must be 2"),
        (lambda _: OffPolicyLogger(log_backend="tensorbored"), "tensorbored"),
    ],
)
def test_what_cannot_be_logged_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(OffPolicyLogger())


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="wandb_projekt"):
        OnPolicyLogger(wandb_projekt="mine")


def test_a_pipe_gets_a_few_plain_lines(capsys):
    log_iterations(OffPolicyLogger(max_iterations=50), 50)
    first, *_, last, summary, checkpoint = lines = capsys.readouterr().out.splitlines()
    assert first.startswith("iteration 1/50  steps 100  return -3  steps/s 74")
    assert last.startswith("iteration 50/50  steps 5,000")
    assert summary.startswith("Training finished: 50 iterations")
    assert checkpoint == "Last checkpoint: model_1.pt"
    assert len(lines) < 10
    assert all(line.isprintable() for line in lines)


def test_no_print_prints_and_writes_nothing(tmp_path, capsys):
    log_iterations(OffPolicyLogger(log_dir=tmp_path, log_backend="no_print"))
    assert (capsys.readouterr().out, list(tmp_path.iterdir())) == ("", [])


def test_a_terminal_gets_metrics_and_its_cursor_back(shown):
    screen = shown()
    assert "upright" in screen
    assert screen.rindex("\x1b[?25h") > screen.rindex("\x1b[?25l")


def test_no_color_is_honoured(shown):
    cyan = "36m"
    assert cyan in shown()
    assert cyan not in shown(NO_COLOR="1")


@pytest.mark.parametrize("term", ["xterm", "dumb"])
def test_names_stay_text(shown, term):
    screen = shown(env_name="[/b]\x1b[2J", TERM=term)
    assert "\x1b[2J" not in screen
    assert (r"[/b]\x1b[2J" in screen) == (term == "xterm")


def test_wandb_gets_the_scalars_beside_tensorboard(tmp_path):
    import wandb

    log_iterations(OffPolicyLogger(log_dir=tmp_path, log_backend="wandb", wandb_name="my-run"))
    assert wandb.run is None
    wandb.teardown()
    (history,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert b"my-run" in history.read_bytes()
    assert b"reward/upright" in history.read_bytes()
    assert read_scalars(tmp_path)["Loss/value"] == {100: 7}


def test_logging_loads_no_heavy_package(tmp_path):
    program = (
        "import sys; from unilab.rl.logging import OffPolicyLogger\n"
        "OffPolicyLogger(log_dir=sys.argv[1]).start()\n"
        "assert not {'torch', 'wandb', 'rich'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
