import json
import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.training import plugins
from tests.training.support import ALGORITHMS, contents, tiny, train_tiny, unilab
from unilab.rl.contracts.errors import UnilabError
from unilab.rl.logging.events import read_scalars
from unilab.rl.runtime.checkpoint import load_checkpoint
from unilab.rl.runtime.run_folder.lock import locked
from unilab.training.compare import compare
from unilab.training.run_folder import RunFolder, checkpoints
from unilab.training.train import train

COUNTDOWN = "tests.training.plugins:countdowns"
REPOSITORY = Path(__file__).parents[2]


def record(folder, name):
    return json.loads((folder / f"run_{name}.json").read_text())


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_run_folder_holds_what_it_takes_to_repeat_the_run(tmp_path, algo):
    first, second = tmp_path / "first", tmp_path / "second"
    summary = train_tiny(algo, first, "algo.seed=7")
    assert record(first, "summary").items() >= summary.items()
    assert (summary["status"], summary["completed_iterations"]) == ("completed", 4)
    assert summary["mean_episode_length"] == 5
    assert summary["unilab_provenance"]["migrated_from"] is None
    assert record(first, "config")["unilab_provenance"] == summary["unilab_provenance"]
    assert list(checkpoints(first)) == ([0, 2, 3] if algo == "ppo" else [2, 4])
    assert {"Train/mean_reward", "Loss/entropy", "Perf/total_fps"} <= read_scalars(first).keys()

    train(config=first / "run_config.json", overrides=[f"training.log_dir={second}"])
    again = compare(first, second, tolerance=0)
    assert (again.config.same, again.curves.same, again.weights.same) == (True, True, True)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_resuming_in_place_adds_to_the_run_and_replaces_nothing(tmp_path, algo):
    steps = train_tiny(algo, tmp_path)["total_env_steps"]
    before = contents(tmp_path)
    here = f"training.log_dir={tmp_path}"
    with pytest.raises(UnilabError, match=r"has trained 4 iterations.*raise it"):
        train(resume=tmp_path, overrides=[here])
    assert contents(tmp_path) == before

    summary = train(resume=tmp_path, overrides=[here, "algo.max_iterations=6"])
    assert (summary["completed_iterations"], summary["total_env_steps"] > steps) == (6, True)
    assert set(before.values()) < set(contents(tmp_path).values())
    assert len(read_scalars(tmp_path)["Loss/entropy"]) == 6


def test_a_folder_that_holds_a_run_is_refused(tmp_path):
    train_tiny("sac", tmp_path)
    before = contents(tmp_path)
    with pytest.raises(UnilabError, match="already holds a run"):
        train_tiny("sac", tmp_path)
    with pytest.raises(UnilabError, match="already holds a run"):
        train(resume=tmp_path / "model_2.pt", overrides=[f"training.log_dir={tmp_path}"])
    assert contents(tmp_path) == before


def test_two_runs_that_start_together_never_share_a_folder(tmp_path):
    with RunFolder.new(tmp_path) as first, RunFolder.new(tmp_path) as second:
        assert first.path != second.path


def test_a_run_that_was_killed_before_it_began_leaves_a_usable_folder(tmp_path):
    with RunFolder.at(tmp_path, None) as folder:
        folder.write_config({"note": "first"})
    assert train_tiny("sac", tmp_path)["status"] == "completed"
    assert record(tmp_path, "config.never_started")["note"] == "first"


def test_a_run_that_is_still_going_cannot_be_resumed_in_place(tmp_path):
    train_tiny("sac", tmp_path)
    before, more = contents(tmp_path), [f"training.log_dir={tmp_path}", "algo.max_iterations=6"]
    with locked(tmp_path), pytest.raises(UnilabError, match="another run"):
        ThreadPoolExecutor().submit(train, resume=tmp_path, overrides=more).result()
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("algo", "setting", "message"),
    [
        ("sac", "algo.actor_hidden_dim=99999999999999", "do not fit in memory"),
        ("sac", "training.dp_collector_cpu_ids=[[99999]]", "99999"),
        ("appo", "training.collector_device=tpu", "not a device"),
        ("ppo", "algo.algorithm.rnd_cfg={a: 1}", "weight"),
    ],
)
def test_what_cannot_be_built_says_why(tmp_path, algo, setting, message):
    result = unilab("train", "--algo", algo, "--env", "Pendulum-v1", *tiny(algo, tmp_path, setting))
    assert (result.exit_code != 0, message in result.stderr) == (True, True), result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("write", [RunFolder.write_config, RunFolder.write_summary])
def test_a_record_that_does_not_fit_leaves_no_half_file(tmp_path, write):
    folder, limits = RunFolder(tmp_path, created=False), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(UnilabError, match="cannot write to"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
            write(folder, {})
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_runs_go_under_logs_by_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = unilab("train", "--algo", "SAC", "--env", "Pendulum-v1", *tiny("sac", None))
    (folder,) = Path("logs/sac/Pendulum-v1").iterdir()
    assert result.exit_code == 0
    assert result.stdout.startswith(f"Run folder: {folder}\n")
    assert result.stdout.endswith(f"Last checkpoint: {folder / 'model_4.pt'}\n")
    assert result.stderr == ""


@pytest.mark.parametrize("algo", ["ppo", "appo", "sac"])
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--env", "Nothing-v0"], "cannot make the env"),
        (["--env", "nowhere:make"], "cannot import"),
        (["--env", "__main__:make"], "do not run your script"),
        (["--env", "a:b:c"], "cannot make the env"),
        (["env.gravity=1"], "gravity"),
        (["env.max_episode_steps=0"], "max_episode_steps"),
        (["env.g=3,7"], "env.g must be a number"),
        (["env.seed=-1"], "env.seed"),
        (["--resume", "~no-such-user/run"], "does not exist"),
        (["training.device=tpu"], "not a device"),
        (["algo.seed=99999999999"], "below 2**32"),
        (["algo.runtime_resolver=nowhere.fn"], "cannot import"),
        (["--config", "missing.yaml"], "missing.yaml"),
        (["--resume", "missing"], "does not exist"),
    ],
)
def test_a_run_that_cannot_start_says_why_and_leaves_no_folder(tmp_path, algo, words, message):
    command = ["train", "--algo", algo, "--env", "Pendulum-v1", *tiny(algo, tmp_path / "run")]
    result = unilab(*command, *words)
    assert result.exit_code != 0
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("algo", ["ppo", "appo"])
@pytest.mark.parametrize(
    "key",
    [
        "actor.class_name",
        "actor.distribution_cfg.class_name",
        "critic.activation",
        "algorithm.optimizer",
    ],
)
def test_a_part_that_is_not_there_is_named(tmp_path, algo, key):
    with pytest.raises(UnilabError, match="nowhere"):
        train_tiny(algo, tmp_path, f"algo.{key}=nowhere.Model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_a_failure_is_recorded_in_the_summary(tmp_path, algo):
    with pytest.raises(UnilabError, match="NaN"):
        train_tiny(algo, tmp_path, "env.reward=.nan", env=COUNTDOWN)
    summary = record(tmp_path, "summary")
    assert summary["status"] == "failed"
    assert "reward of env 0" in summary["error"]


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_resolver_is_used_and_may_have_keys_of_its_own(tmp_path, algo):
    resolver = f"tests.training.plugins:{algo if 'ppo' in algo else 'offpolicy'}_runtime"
    plugins.CALLS.clear()
    train_tiny(algo, tmp_path, f"algo.runtime_resolver={resolver}", "algo.flavour=mint")
    assert plugins.CALLS == ["mint"]
    assert record(tmp_path, "config")["config"]["algo"]["runtime_resolver"] == resolver
    assert "unilab_provenance" in load_checkpoint(tmp_path / "model_2.pt")
    assert unilab("eval", tmp_path).exit_code == 0


def test_a_recurrent_policy_trains_and_evaluates(tmp_path):
    recurrent = ["algo.algorithm.num_mini_batches=1"]
    for role in ("actor", "critic"):
        recurrent += [f"algo.{role}.class_name=RNNModel", f"algo.{role}.rnn_hidden_dim=3"]
    train_tiny("ppo", tmp_path, *recurrent)
    weights = load_checkpoint(tmp_path / "model_3.pt")["actor_state_dict"]
    assert any(name.startswith("rnn.") for name in weights)
    assert unilab("eval", tmp_path).exit_code == 0


def test_wandb_gets_the_run_that_the_config_names(tmp_path):
    import wandb

    train_tiny("ppo", tmp_path, "training.logger=wandb", "training.wandb_name=my-run")
    wandb.teardown()
    (history,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    for expected in (b"my-run", b"Loss/surrogate", b"num_steps_per_env"):
        assert expected in history.read_bytes()


@pytest.mark.parametrize(("algo", "steps"), [("ppo", 4 * 8), ("appo", 4 * 8), ("sac", 6 + 3)])
def test_two_ranks_train_as_one_run(tmp_path, monkeypatch, algo, steps):
    monkeypatch.chdir(REPOSITORY)
    run, notes = tmp_path / "run", tmp_path / "notes"
    notes.mkdir()
    summary = train_tiny(algo, run, "training.world_size=2", f"env.notes={notes}", env=COUNTDOWN)
    envs = [path.name.split("-") for path in notes.iterdir() if path.read_text() == "2"]
    processes, draws = map(set, zip(*envs, strict=True))
    assert len(processes) == len(draws) == 2
    assert summary["total_env_steps"] >= 2 * 2 * steps
    assert len(list(run.glob("events.*"))) == 1
    assert not list(run.glob(".*"))


def test_collectors_run_on_ray(tmp_path):
    pytest.importorskip("ray")
    notes = tmp_path / "notes"
    notes.mkdir()
    settings = ["training.ray.collectors=2", "algo.num_envs=4", f"env.notes={notes}"]
    words = [
        "--algo=sac",
        f"--env={COUNTDOWN}",
        *tiny("sac", tmp_path, *settings, in_process=False),
    ]
    command = [sys.executable, "-m", "unilab.training", "train", *words]
    subprocess.run(command, cwd=REPOSITORY, check=True)
    assert record(tmp_path, "summary")["status"] == "completed"
    assert len({p.name.split("-")[0] for p in notes.iterdir() if p.read_text() == "2"}) == 2


def test_ctrl_c_saves_a_run_whose_env_is_in_the_working_folder(tmp_path):
    (tmp_path / "my_env.py").write_text(Path(plugins.__file__).read_text())
    settings = tiny("sac", "run", "algo.max_iterations=10000000", in_process=False)
    program = "import sys; del sys.path[0]; from unilab.training.cli import main; main()"
    with subprocess.Popen(
        [
            sys.executable,
            "-c",
            program,
            "train",
            "--algo=sac",
            "--env=my_env:countdowns",
            *settings,
        ],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any(line.startswith("iteration") for line in process.stdout)
        os.killpg(process.pid, signal.SIGINT)
        _, errors = process.communicate()
    assert (process.returncode, errors) == (130, "Interrupted\n")
    summary = record(tmp_path / "run", "summary")
    assert summary["status"] == "interrupted"
    assert (tmp_path / summary["last_checkpoint"]).exists()


def test_help_loads_nothing_heavy():
    program = (
        "import sys; from unilab.training.cli import main\n"
        "main(['train', '--help'], standalone_mode=False)\n"
        "assert not {'torch', 'numpy', 'omegaconf', 'rich'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.DEVNULL)
