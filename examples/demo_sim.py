"""Record a simulator project on unilab-rl, migrate it, install what it then requires, and verify.

Run it with `make demo-sim`, which fetches the simulator.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from examples.demo import console, heading, migrate_step
from tools.simulator import WHEELS, Environment, build_addon

PROJECT = Path(__file__).with_name("simulator_project")
INSTALL = "pip install -r requirements.txt"


def install(
    number: int, title: str, environment: Environment, project: Path, *options: str
) -> None:
    heading(number, title, INSTALL)
    with console.status("Installing"):
        environment.install("-r", project / "requirements.txt", *options)
    installed = sorted(record.stem for record in environment.site.glob("*.dist-info"))
    console.print(f"  Installed: {', '.join(installed)}")


def train(number: int, title: str, environment: Environment, project: Path, *words: str) -> None:
    path = os.pathsep.join([str(environment.bin), *os.get_exec_path()])
    migrate_step(number, title, project, *words, PATH=path, PYTHONPATH="")
    printed = (project / ".unilab-migrate/last-run/output.txt").read_text().splitlines()
    result = json.loads(next(line for line in printed if line.startswith('{"trained_by"')))
    console.print(f"  Trained by {result['trained_by']}")


def demo(scratch: Path) -> None:
    project = shutil.copytree(PROJECT, scratch / PROJECT.name)
    environment = Environment(scratch / "venv")
    console.print("[bold]A MuJoCo project on unilab 1.3.1 keeps its simulator and changes its RL.")
    console.print("This works on a temporary copy of examples/simulator_project.", style="dim")
    install(1, "Install it as it is", environment, project)
    whole_run = ("snapshot", "--updates", "1000", "--", "python", "train.py")
    train(2, "Record it", environment, project, *whole_run)
    migrate_step(3, "See what would change", project, "codemod", "--diff", ".")
    migrate_step(4, "Migrate", project, "codemod", ".")
    wheels = str(build_addon(scratch / "dist").parent)
    install(5, "Install what it now requires", environment, project, "--find-links", wheels)
    train(6, "Verify", environment, project, "verify")


def main() -> None:
    if not WHEELS.is_dir():
        sys.exit("The demo needs the simulator. `make demo-sim` fetches it.")
    with tempfile.TemporaryDirectory() as folder:
        demo(Path(folder))
    console.print("\n[bold green]Same numbers[/] on the same simulator.")


if __name__ == "__main__":
    main()
