"""Train a simulator project on unilab-rl, migrate it, install what it then requires, and compare.

Run it with `make demo-sim`, which fetches the simulator.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from examples.demo import (
    TOLERANCE,
    agree,
    console,
    difference,
    heading,
    migrate_step,
    show_table,
    tick,
)
from tools.simulator import WHEELS, Environment, build_addon

PROJECT = Path(__file__).with_name("simulator_project")
INSTALL = "pip install -r requirements.txt"


def install_and_train(environment: Environment, project: Path, *options: str | Path) -> dict:
    with console.status("Installing"):
        environment.install("-r", project / "requirements.txt", *options)
    installed = sorted(record.stem for record in environment.site.glob("*.dist-info"))
    console.print(f"  Installed: {', '.join(installed)}")
    with console.status("Training"):
        result = json.loads(environment.output("python", "train.py", cwd=project))
    console.print(f"  Trained by {result['trained_by']}")
    return result


def compare(before: list[dict], after: list[dict]) -> bool:
    """Show both runs, and say whether every reward and loss agrees."""
    rows, verdicts = [], []
    for number, (old, new) in enumerate(zip(before, after, strict=True), 1):
        pairs = [(old[name], new[name]) for name in old]
        verdicts.append(all(agree(*pair) for pair in pairs))
        shown = [f"{run[name]:.6f}" for name in ("reward", "value") for run in (old, new)]
        gap = max(difference(*pair) for pair in pairs)
        rows.append([str(number), *shown, f"{gap:.1g}", tick(verdicts[-1])])
    names = ["", "reward\nbefore", "after", "value loss\nbefore", "after", "largest\ngap", ""]
    show_table("Each iteration. The gap covers the reward and all three losses.", names, rows)
    return all(verdicts)


def demo(scratch: Path) -> bool:
    project = shutil.copytree(PROJECT, scratch / PROJECT.name)
    environment = Environment(scratch / "venv")
    console.print("[bold]A MuJoCo project on unilab 1.3.1 keeps its simulator and changes its RL.")
    console.print("This works on a temporary copy of examples/simulator_project.", style="dim")
    heading(1, "Train it as it is", f"{INSTALL} && python train.py")
    before = install_and_train(environment, project)
    migrate_step(2, "See what would change", project, "codemod", "--diff", ".")
    migrate_step(3, "Migrate", project, "codemod", ".")
    heading(4, "Install what it now requires, and train again", f"{INSTALL} && python train.py")
    addon = build_addon(scratch / "dist")
    after = install_and_train(environment, project, "--find-links", addon.parent)
    return compare(before["iterations"], after["iterations"])


def main() -> None:
    if not WHEELS.is_dir():
        sys.exit("The demo needs the simulator. `make demo-sim` fetches it.")
    with tempfile.TemporaryDirectory() as folder:
        same = demo(Path(folder))
    if not same:
        sys.exit(f"The migrated project differs from its old self by more than {TOLERANCE:g}.")
    console.print(f"[bold green]Same numbers[/] on the same simulator, within {TOLERANCE:g}.")


if __name__ == "__main__":
    main()
