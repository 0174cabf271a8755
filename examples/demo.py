"""Record examples/ppo_project on unilab-rl 1.2.1, migrate a copy of it, and verify the result.

Run it with `make demo`, which fetches that release.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from rich.console import Console
from rich.text import Text

PROJECT = Path(__file__).with_name("ppo_project")
LEGACY = Path(__file__).parent.parent / ".venv/unilab-rl"
RECORD = "runs/pendulum-seed0/run_config.json"
#: The whole run, which is long enough for every episode to time out.
UPDATES = "240"
DIFF_STYLES = {"+++": "bold", "---": "bold", "@@": "cyan", "+": "green", "-": "red"}
REPORT_STYLES = {"Same for": "bold green", "Different at": "bold red"}

console = Console(highlight=False)


def heading(number: int, title: str, command: str) -> None:
    console.print()
    console.rule(f"[bold]{number}. {title}", align="left", style="blue")
    console.print(Text.assemble(("$ ", "dim"), (command, "bold cyan")), end="\n\n")


def migrate_step(
    number: int, title: str, project: Path, *arguments: str, status: int = 0, **variables: str
) -> None:
    """Run `unilab-migrate` and show what it says. It must exit with `status`."""
    heading(number, title, " ".join(["unilab-migrate", *arguments]))
    is_diff = "--diff" in arguments
    environment = {
        **os.environ,
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
        "PYTHONDONTWRITEBYTECODE": "1",
        "XDG_CONFIG_HOME": str(project.parent / "settings"),
        **variables,
    }
    with console.status("Running"):
        result = subprocess.run(
            [sys.executable, "-m", "unilab_migrate", *arguments],
            cwd=project,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if is_diff else subprocess.STDOUT,
            text=True,
        )
    # `--diff` exits with 1 when it has changes to show.
    if result.returncode != (status or is_diff):
        sys.exit(f"That exited with {result.returncode}:\n{result.stdout}{result.stderr or ''}")
    for line in result.stdout.splitlines():
        styles = DIFF_STYLES if is_diff else REPORT_STYLES
        style = next((s for start, s in styles.items() if line.startswith(start)), "")
        if is_diff:
            console.print(Text(f"  {line}", style), soft_wrap=True)
        elif ": edit [" not in line:  # The diff has shown these.
            indents = {"initial_indent": "  ", "subsequent_indent": "      "}
            wrapped = textwrap.fill(line, console.width, break_on_hyphens=False, **indents)
            console.print(Text(wrapped, "dim" if ": note [" in line else style))


def demo(project: Path) -> None:
    console.print("[bold]A PPO project written for unilab-rl 1.2 moves to unilab.")
    console.print("This works on a temporary copy of examples/ppo_project.", style="dim")
    snapshot = ("snapshot", "--updates", UPDATES, "--", "python", "train.py")
    migrate_step(1, "Record it on unilab-rl 1.2.1", project, *snapshot, PYTHONPATH=str(LEGACY))
    migrate_step(2, "See what would change", project, "codemod", "--diff", ".")
    migrate_step(3, "Migrate", project, "codemod", ".")
    migrate_step(4, "Map an old run record", project, "checkpoint", RECORD, "-o", "mapped.json")
    migrate_step(5, "Verify, with unilab-rl not installed", project, "verify")
    config = project / "config.yaml"
    config.write_text(config.read_text().replace("gamma: 0.99", "gamma: 0.989"))
    migrate_step(6, "See it catch a discount that is 0.1% off", project, "verify", status=1)


def main() -> None:
    if find_spec("uni_rl") or not (LEGACY.is_dir() and version("rsl-rl-lib").startswith("5.")):
        sys.exit("The demo needs rsl-rl 5, and unilab-rl kept apart. `make demo` sets that up.")
    with tempfile.TemporaryDirectory() as folder:
        demo(shutil.copytree(PROJECT, Path(folder, PROJECT.name)))
    console.print("\n[bold green]Same numbers[/] as unilab-rl 1.2.1 after the migration.")
    console.print("Now yours: [bold cyan]unilab-migrate snapshot -- python train.py")


if __name__ == "__main__":
    main()
