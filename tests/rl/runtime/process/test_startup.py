import subprocess
import sys

PROGRAM = """
import atexit, gc, sys
atexit.register(print, "exit hook")
from unilab.rl.runtime.process.startup import exit_quickly, import_quickly
import_quickly(["writer"])
exit_quickly()
import writer
print("wandb" in sys.modules, gc.isenabled())
print(writer.wandb.init(), sys.modules["wandb"].init is writer.wandb.init)
unclosed = open("notes.txt", "w")
unclosed.write("kept")
"""


def test_wandb_is_imported_when_it_is_used_and_the_exit_loses_nothing(tmp_path):
    (tmp_path / "wandb.py").write_text("init = lambda: 'started'")
    (tmp_path / "writer.py").write_text("import wandb")
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, text=True)
    assert printed.splitlines() == ["False True", "started True", "exit hook"]
    assert (tmp_path / "notes.txt").read_text() == "kept"


def test_the_exit_collects_garbage_only_where_triton_would_report_it(tmp_path):
    program = (
        "import atexit, gc, sys\n"
        "atexit.register(lambda: print(gc.get_freeze_count() > 0))\n"
        "from unilab.rl.runtime.process.startup import exit_quickly, import_quickly\n"
        "exit_quickly()\n"
        "import_quickly(sys.argv[1:])\n"
    )
    (tmp_path / "triton.py").write_text("")
    for module, is_frozen in (("triton", "False"), ("fractions", "True")):
        command = [sys.executable, "-c", program, module]
        assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == is_frozen
