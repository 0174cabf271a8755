"""Large files and large projects give what small ones do, within the stated limits."""

import ast
import contextlib
import errno
import os
import resource
import select
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import unilab_migrate
from tests.migrate.support import CASE_FILES, load_cases, migrate, read_tree, run, write_tree
from unilab_migrate.engine import lock, plan
from unilab_migrate.syntax import python, source
from unilab_migrate.syntax.pieces import pieces_of

OLD = "from uni_rl.algos.rsl_rl import RslRlVecEnvWrapper\n"
NEW = "from unilab.rl.adapters.rsl_rl.vec_env import RslRlVecEnvAdapter\n"
PADDING = f"x = {'y' * 1000!r}\n" * 300
THREE_RULES = {
    "a.py": OLD,
    "pyproject.toml": '[project]\ndependencies = ["slime==0.3.0", "verl==0.9.1"]\n',
    "b.py": "from slime.utils.types import Sample\nSample(rollout_id=1)\n",
    "c.sh": "python x.py model_engine=megatron actor.router_replay.mode=R2\n",
}
MANY = {f"f{number}.py": f"{OLD}x = {number}\n" for number in range(120)}
TRICKY = '''\
@first(
a=1)
# @no
@second
def f(): pass
x = """
not_code = (
\\""" ""\\\\""" + '(' "\\"["  # (
y = 1 + \\
2
if x: pass
elif y: pass
else: pass
try: pass
except A: pass
finally: pass
z = [
elsewhere,
]
elsewhere = {1: r"\\\\"}
'''
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and a memory cap")


def test_pieces_are_whole_statements():
    assert len(pieces_of(TRICKY)) == len(ast.parse(TRICKY).body)
    files = Path(unilab_migrate.__file__).parent.glob("syntax/*.py")
    for code in (TRICKY, *(path.read_text("utf-8") for path in files)):
        pieces = (ast.parse(code[start:end]) for start, end in pieces_of(code))
        found = [ast.dump(statement) for piece in pieces for statement in piece.body]
        assert found == list(map(ast.dump, ast.parse(code).body))


@pytest.mark.parametrize("path", CASE_FILES, ids=lambda path: path.stem)
def test_a_file_read_in_pieces_gives_the_same_result(path, tmp_path, monkeypatch):
    for number, case in enumerate(load_cases(path)):
        if any(name.endswith(".py") for name in case["files"]):
            write_tree(tmp_path / str(number), case["files"])
            command = ("codemod", tmp_path / str(number), "--diff", *case.get("args", []))
            whole = run(*command)
            with monkeypatch.context() as patch:
                patch.setattr(python, "MAX_PARSED_WHOLE", 0)
                pieces = run(*command)
            assert pieces.output == whole.output, case["name"]


@linux_only
def test_data_that_no_rule_asks_about_takes_no_tree(tmp_path):
    data = "x = 1\n" * 100_000 + f"TABLE = [{'1,' * 2_000_000}]\n"
    write_tree(tmp_path, {"a.py": f"{OLD}{data}env = RslRlVecEnvWrapper(env)\n"})
    subprocess.run(
        [sys.executable, "-m", "unilab_migrate", "codemod", tmp_path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (300 << 20, 300 << 20)),
        check=True,
    )
    assert (tmp_path / "a.py").read_text() == f"{NEW}{data}env = RslRlVecEnvAdapter(env)\n"


@pytest.mark.parametrize("fault", ["a = = 1", "a = (1", "a = 1)", "a = 'b", 'a = """b', "print 1"])
def test_a_large_file_with_a_fault_far_from_any_site_is_left(fault, tmp_path):
    files = {"a.py": f"{OLD}{PADDING}{fault}\n{PADDING}# it's\n", "requirements.txt": "unilab-rl\n"}
    outcome = migrate(tmp_path, files)
    assert outcome.files == files | {"requirements.txt": "unilab==1.4.0+rl\nunilab-rl\n"}
    assert [f["line"] for f in outcome.findings if f["kind"] == "error"] == [302]


def test_a_broken_table_that_holds_a_site_stops_its_file(tmp_path):
    files = {"a.py": f"{OLD}table = [{'1, ' * 100_000}= RslRlVecEnvWrapper]\n"}
    outcome = migrate(tmp_path, files)
    assert outcome.files == files
    assert "line 2 could not be parsed" in outcome.messages("error")[0]


@pytest.mark.parametrize(
    "code",
    [
        "\f@decorated\ndef f(): pass\n",
        f'''a = f"{{'"'}}"\n"""'\n{OLD}"""  # "\n''',
        f'''a = f"""{{"""\n{OLD}"""}}"""\n''',
    ],
    ids=["form feed", "quote in a field", "string in a field"],
)
def test_valid_code_that_is_hard_to_cut_is_read_like_any_other(code, tmp_path, monkeypatch):
    monkeypatch.setattr(python, "MAX_PARSED_WHOLE", 0)
    outcome = migrate(tmp_path, {"a.py": code + OLD})
    assert not outcome.messages("error")
    assert outcome.files["a.py"].endswith(NEW)
    whole = outcome.files["a.py"]
    monkeypatch.undo()
    assert migrate(tmp_path, {"a.py": code + OLD}).files["a.py"] == whole


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.py", f"def f():\n    {OLD}" + "    x\n" * 3000),
        ("a.yaml", "- uni_rl.env_contract.EnvFactory\n" + "- 1\n" * 3000),
        ("a.sh", "pip install unilab-rl\n" + "a b\n" * 3000),
        ("Makefile", "a:\n\tpip install unilab-rl\n" + "\tx\n" * 500),
        ("a.md", "`uni_rl.env_contract.EnvFactory`" + " `x`" * 500),
    ],
    ids=lambda value: value[:8],
)
def test_a_file_with_too_much_to_parse_is_refused_alone(name, content, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_TOKENS", 5000)
    outcome = migrate(tmp_path, {name: content, "fine.py": OLD})
    assert outcome.files == {name: content, "fine.py": NEW}
    [error] = outcome.messages("error")
    assert "limit of 5,000 words and signs" in error


@linux_only
def test_workers_give_what_one_process_does(tmp_path, monkeypatch):
    for project in "xy":
        write_tree(tmp_path / project, THREE_RULES | {"setup.py": "", "bad.py": "uni_rl("})
    command = ("codemod", tmp_path / "x", tmp_path / "y", "--diff")
    alone = run(*command)
    monkeypatch.setattr(plan, "WORKER_BYTES", 0)
    assert run(*command).output == alone.output
    assert alone.stdout.count("+++") == 6


def with_a_worker_that(action, folder):
    """Start a run in which the worker for router-replay does something else."""
    program = (
        "import os, signal, sys\n"
        "from unilab_migrate.engine import plan\n"
        "from unilab_migrate.migrations.router_replay.rule import RouterReplay\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # A background job ignores it.
        "plan.WORKER_BYTES = 0\n"
        f"RouterReplay.finish = lambda _: {action}\n"
        "from unilab_migrate.cli import main; main()"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", program, "codemod", folder]
    return subprocess.Popen(command, text=True, start_new_session=True, **pipes)


WAITS = "print('waiting', flush=True) or os.read(0, 1)"


@linux_only
def test_a_worker_that_dies_is_an_error_and_stops_no_other(tmp_path):
    write_tree(tmp_path, THREE_RULES)
    report, _ = with_a_worker_that("os.kill(os.getpid(), signal.SIGKILL)", tmp_path).communicate()
    assert "error [router-replay] the rule's process died" in report
    assert "Changed 2 files" in report


@linux_only
def test_ctrl_c_ends_the_workers_and_changes_nothing(tmp_path):
    write_tree(tmp_path, THREE_RULES)
    before = read_tree(tmp_path)
    with with_a_worker_that(WAITS, tmp_path) as process:
        assert process.stdout.readline() == "waiting\n"
        os.killpg(process.pid, signal.SIGINT)
        assert process.stderr.read().strip() == "Aborted!"
    assert read_tree(tmp_path) == before


@linux_only
def test_a_worker_does_not_keep_the_lock_of_a_killed_run(tmp_path):
    write_tree(tmp_path, THREE_RULES)
    with with_a_worker_that(WAITS, tmp_path) as process:
        assert process.stdout.readline() == "waiting\n"
        assert run("codemod", tmp_path).exit_code == 2
        process.kill()
        process.wait()
        assert "Changed 3 files" in run("codemod", tmp_path).stdout


@linux_only
def test_a_worker_ends_with_its_killed_parent(tmp_path):
    write_tree(tmp_path, THREE_RULES)
    with with_a_worker_that(WAITS, tmp_path) as process:
        assert process.stdout.readline() == "waiting\n"
        process.kill()
        # The pipe ends when its last writer does, and the worker's input is still open.
        assert select.select([process.stdout], [], [], 60)[0]
        assert process.stdout.read() == ""


@linux_only
def test_runs_that_overlap_in_one_process_each_keep_their_own_lock(tmp_path):
    write_tree(tmp_path, {"x/a.py": OLD, "y/a.py": OLD})
    with contextlib.ExitStack() as first, contextlib.ExitStack() as second:
        first.enter_context(lock.exclusive([tmp_path / "x"]))
        second.enter_context(lock.exclusive([tmp_path / "y"]))
        first.close()
        assert [run("codemod", tmp_path / name).exit_code for name in "xy"] == [0, 2]


def test_a_disk_that_fills_among_many_files_leaves_each_whole(tmp_path, monkeypatch):
    space = iter(range(40))

    def fsync(_):
        if next(space, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        outcome = migrate(tmp_path, MANY)
    left = [name for name, text in outcome.files.items() if text == MANY[name]]
    assert 0 < len(left) < len(MANY)
    assert sorted(f["path"] for f in outcome.findings if f["kind"] == "error") == sorted(left)
    assert run("undo", tmp_path).exit_code == 0
    assert read_tree(tmp_path) == {name: text.encode() for name, text in MANY.items()}


@pytest.mark.parametrize("threads", [0, 1, 100])
def test_many_files_are_each_written_and_restored(threads, tmp_path, monkeypatch):
    files, allowed, start = MANY, iter(range(threads)), threading.Thread.start

    def start_if_allowed(thread):
        if next(allowed, None) is None:
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_if_allowed)
    assert migrate(tmp_path, files).files == {n: t.replace(OLD, NEW) for n, t in files.items()}
    (tmp_path / "f7.py").write_text("mine")
    assert "Restored 119 files" in run("undo", tmp_path).stdout
    assert {name: (tmp_path / name).read_text() for name in files} == files | {"f7.py": "mine"}
