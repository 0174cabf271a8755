"""`snapshot` and `verify` on real processes: what they see, stop, say and leave behind."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.migrate.support import read_tree, run, write_tree
from tests.migrate.test_engine import OLD

BIN = Path(sys.executable).parent
SNAPSHOT = "unilab-snapshot.json"
# torch's own optimisers import its compiler, which would double the time of each test.
TRAIN = """
import inspect, os, sys, torch

class Descent(torch.optim.Optimizer):
    add_param_group = inspect.unwrap(torch.optim.Optimizer.add_param_group)
    def step(self):
        for weight in self.param_groups[0]["params"]:
            weight.data -= 0.1 * weight.grad
            weight.grad = None

def train(seed, updates=10**9):
    torch.manual_seed(seed)
    policy = torch.nn.Linear(3, 1)
    optimizer = Descent(policy.parameters(), {})
    for _ in range(updates):
        policy(torch.randn(8, 3)).square().mean().backward()
        optimizer.step()
"""
TWO_TRAINERS = """
import multiprocessing, subprocess
os.makedirs("runs/new")
torch.save({}, "runs/model.pt")
subprocess.Popen(["sleep", "600"], start_new_session=True)
child = multiprocessing.get_context("fork").Process(target=train, args=(int(sys.argv[1]),))
child.start()
try:
    train(0)
finally:
    child.join()
    print("cleaned up")
"""
# The names by which unilab-rl's SAC and FlashSAC decide, from 1.4.1 on.
LEGACY_LEARNER = """
from uni_rl.algos.common.compile import is_hip_runtime
from uni_rl.algos.common.learner_boilerplate import LearnerBoilerplateMixin

learner = type("Learner", (LearnerBoilerplateMixin,), {})()
learner.use_compile = learner._compile_full_update_cycle = not is_hip_runtime()
print(f"compiles {learner.use_compile}, graph {learner._compile_full_update_cycle}")
"""
VANDAL = """
import os, pathlib, shutil, sys
runs = pathlib.Path(sys.argv[1])
(runs / "a/model.pt").write_text("overwritten")
with open(runs / "a/log.txt", "a") as log:
    log.write("more")
(runs / "a/events.new").touch()
(runs / "b").rename(runs / "earlier")
shutil.rmtree(runs / "c")
(runs / "c").mkdir()
(runs / "c/new.pt").touch()
(runs / "latest").unlink()
(runs / "latest").symlink_to("c")
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    yield tmp_path / "project"
    assert not working_in(tmp_path / "project")


def working_in(folder):
    others = (p for p in psutil.process_iter(["cwd"]) if p.pid != os.getpid())
    return [process for process in others if process.info["cwd"] == str(folder)]


def user_files(folder):
    return {n: data for n, data in read_tree(folder).items() if not n.startswith(".unilab-migrate")}


def test_a_shell_script_with_two_trainers_from_snapshot_to_verdict(project, tmp_path):
    script = 'export PYTHONPATH=src\npython train.py "$1"\ntouch published\n'
    files = {"train.py": TRAIN + TWO_TRAINERS, "train.sh": script, "runs/model.pt": "days of work"}
    write_tree(project, files)
    before = user_files(project)

    recorded = run("snapshot", "--updates=6", "--", "sh", "train.sh", "1")
    assert "Recorded 6 updates of 4 tensors" in recorded.stdout, recorded.output
    assert "repeats itself exactly" in recorded.stdout
    assert "cleaned up" in (project / ".unilab-migrate/last-run/output.txt").read_text()
    assert "--force" in run("snapshot", "true").stderr

    same = run("verify")
    assert (same.exit_code, same.stdout.splitlines()[-1]) == (0, "Same for 6 updates.")
    assert "sh train.sh 1" in same.stderr
    other = run("verify", "--", "python", "train.py", "2")
    assert other.exit_code == 1
    assert re.search(r"at update 1: policy\.\w+ in process \d differs at init", other.stdout)
    nothing = run("verify", "--", "true")
    assert (nothing.exit_code, "Same" in nothing.stdout) == (2, False)
    assert user_files(project) == before | {SNAPSHOT: (project / SNAPSHOT).read_bytes()}


def test_a_script_is_verified_as_far_as_it_was_recorded(project):
    program = f"{TRAIN}train(0, int(sys.argv[1]))"
    write_tree(project, {"train.py": program, "all.sh": "python train.py 3\ntouch published\n"})
    assert run("snapshot", "--updates=3", "sh", "all.sh").exit_code == 0
    assert run("verify").stdout.splitlines()[-1] == "Same for 3 updates."
    assert not (project / "published").exists()

    assert "made no more" in run("snapshot", "--force", "python", "train.py", "3").stdout
    assert "Different at update 4" in run("verify", "python", "train.py", "9").stdout


def test_a_snapshot_of_format_1_holds_a_project_in_ci_as_the_docs_show(project):
    page = (Path(__file__).parents[3] / "docs/migration/verify.md").read_text()
    [test] = re.findall(r"(?s)```python\n(.*?)```", page)
    stored = "# serializer version: 1\n# name: test_training_is_unchanged\n"
    stored += "  'Same for 3 updates.'\n# ---\n"
    one_step = TRAIN.replace("torch.randn(8, 3)", "torch.eye(3)").replace(
        "    optimizer = D",
        "    [torch.nn.init.ones_(p) for p in policy.parameters()]\n    optimizer = D",
    )
    files = {"train.py": f"{one_step}train(0)", "test_training.py": test}
    write_tree(project, files | {"__snapshots__/test_training.ambr": stored})
    shutil.copy(Path(__file__).with_name("format_1.json"), SNAPSHOT)

    refused = run("verify")
    assert refused.exit_code == 2
    assert re.search(r"(?s)python train\.py.*--trust", refused.stderr)
    assert not (project / ".unilab-migrate").exists()
    # In what it takes for one of xdist's workers, syrupy prints no summary.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    pytest_run = [sys.executable, "-m", "pytest", "-q"]
    ci = subprocess.run(pytest_run, env=env, capture_output=True, text=True)
    assert "1 snapshot passed" in ci.stdout, ci.stdout


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["python", "-c", "1 / 0"], r"ZeroDivisionError.*exited with 1 before its first update"),
        (["sh", "-c", "kill -9 $$"], "killed by signal 9"),
        (["sh", "-c", "sleep 600 & sleep 600"], "made none for 0.5 s.*--timeout"),
        (["python", "-c", "pass"], "not seen to import torch"),
        (["python", "-I", "-c", "pass"], "no Python process was seen"),
        (["echo", "::error::\x1b[2J"], r"\| \\x3a:error::\\x1b.*no Python process was seen"),
        (["train.py"], "could not be started.*python train.py"),
    ],
)
def test_a_command_that_gives_nothing_gets_a_reason(project, command, said):
    timeout = ["--timeout=0.5"] * ("600" in command[-1])
    result = run("snapshot", *timeout, "--", *command)
    assert result.exit_code == 2
    assert re.search(f"(?s){said}", result.stderr), result.stderr
    assert not user_files(project)


@pytest.mark.parametrize("where", ["project/runs", "scratch"])
def test_earlier_runs_are_as_they_were(project, tmp_path, where):
    runs = tmp_path / where
    write_tree(runs, {n: n for n in ("a/model.pt", "a/log.txt", "b/x/model.pt", "c/model.pt")})
    (runs / "latest").symlink_to("a")
    before, written = read_tree(runs), (runs / "a/model.pt").stat().st_mtime_ns

    said = run("snapshot", "python", "-c", VANDAL, runs).stderr
    assert ("import torch" in said, "Note" in said) == (True, False), said
    assert read_tree(runs) == before
    assert sorted(os.listdir(runs)) == ["a", "b", "c", "latest"]
    assert os.readlink(runs / "latest") == "a"
    assert (runs / "a/model.pt").stat().st_mtime_ns == written


@pytest.mark.parametrize(
    "script",
    [
        "os.rename('data', 'data.old'); os.symlink('../scratch', 'data')",
        "os.rename('latest', 'previous'); os.mkdir('latest'); open('latest/rows', 'w')",
        "os.remove('latest'); os.symlink('../scratch', 'latest')",
        "os.system('rmdir logs')",
        "os.rename('../.cache/model', 'model')",
        "open('../.cache/part', 'w'); os.rename('../.cache/part', 'download')",
        "os.makedirs('../.cache/part/x'); os.rename('../.cache/part', 'download')",
        "open('../.cache/model', 'a'); os.rename('../.cache/model', 'model')",
        "os.rename('../env', '../env.old')",
        "shutil.copy2('b.yaml', 'a.yaml')",
        "os.remove('a.yaml'); os.link('../scratch/rows', 'a.yaml')",
    ],
)
def test_a_script_that_rearranges_files_loses_none(project, tmp_path, script):
    write_tree(project, {"data/rows": "mine", "a.yaml": "lr: 1", "b.yaml": "lr: 2"})
    write_tree(tmp_path, {"scratch/rows": "other", ".cache/model": "m", "env/site-packages/x": "x"})
    shutil.copystat(project / "a.yaml", project / "b.yaml")
    (project / "logs").mkdir()
    (project / "latest").symlink_to("data")

    def state():
        paths = (path for path in tmp_path.rglob("*") if ".unilab-migrate" not in path.parts)
        return {p: p.readlink() if p.is_symlink() else p.is_dir() or p.read_text() for p in paths}

    before = state()
    said = run("snapshot", "python", "-c", f"import os, shutil; {script}").stderr
    assert ("import torch" in said, "Note" in said) == (True, False), said
    assert state() == before


def test_what_a_shell_deletes_or_overwrites_is_not_lost(project):
    write_tree(project, {"runs/big.pt": bytes(5_000_000), "runs/a.json": "{}", "log.txt": "old"})
    result = run("snapshot", "sh", "-c", "rm -r runs; echo new > log.txt")
    assert sorted(map(len, read_tree(project / "runs").values())) == [2, 5_000_000]
    [kept] = re.findall(r"log.txt changed .* is in (.*)\.", result.stderr)
    assert Path(kept).read_text() == "old"


def test_folders_do_not_count_among_the_files_that_are_saved(project, monkeypatch):
    monkeypatch.setattr("unilab_migrate.snapshots.workspace._MAX_FILES", 2)
    write_tree(project, files := {"runs/a/x/log": b"a", "runs/b/x/log": b"b"})
    run("snapshot", "rm", "-r", "runs")
    assert user_files(project) == files


def test_a_new_file_that_may_be_another_program_s_is_named_and_left(project):
    result = run("snapshot", "sh", "-c", "echo new > notes.txt")
    assert "notes.txt appeared while the command ran" in result.stderr
    assert user_files(project) == {"notes.txt": b"new\n"}


@pytest.mark.parametrize("clear", ["shutil.rmtree('runs')", "os.rename('runs', 'earlier')"])
def test_what_another_program_saves_meanwhile_is_put_back_too(project, clear):
    write_tree(project, {"runs/1.pt": "first"})
    script = f"import os, shutil; os.system('echo second > runs/2.pt'); {clear}"
    assert "2.pt appeared while" in run("snapshot", "python", "-c", script).stderr
    assert user_files(project) == {"runs/1.pt": b"first", "runs/2.pt": b"second\n"}


def test_the_environment_s_own_sitecustomize_still_runs(project, monkeypatch):
    write_tree(project, {"site/sitecustomize.py": "import torch; print('theirs ran')"})
    monkeypatch.setenv("PYTHONPATH", "site")
    assert "| theirs ran" in run("snapshot", sys.executable, "-c", "pass").stderr


def test_unilab_rl_loses_its_cuda_graph_but_still_compiles(project):
    files = {
        "uni_rl/algos/common/compile.py": "def is_hip_runtime(): return False",
        "uni_rl/algos/common/learner_boilerplate.py": "class LearnerBoilerplateMixin: ...",
        "train.py": LEGACY_LEARNER,
    }
    write_tree(project, files)
    assert "| compiles True, graph False" in run("snapshot", sys.executable, "train.py").stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_recording_cleans_up(project, number):
    write_tree(project, {"model.pt": "old"})
    program = "import time; open('model.pt', 'w').close(); time.sleep(600)"
    command = [sys.executable, "-m", "unilab_migrate", "snapshot", "python", "-c", program]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while (project / "model.pt").read_text() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(number)
        assert "interrupted" in process.stderr.read()
    assert (process.returncode, user_files(project)) == (2, {"model.pt": b"old"})


def test_the_codemod_suggests_a_snapshot_and_leaves_one_alone(project):
    write_tree(project, {"a.py": OLD})
    assert "unilab-migrate snapshot" in run("codemod", ".", "--check").stderr
    stored = Path(__file__).with_name("format_1.json").read_text()
    write_tree(project, {SNAPSHOT: stored.replace("train.py", "uni_rl.algos.appo.runner")})
    result = run("codemod", ".")
    assert (result.exit_code, "snapshot" in result.output.replace(str(project), "")) == (0, False)
