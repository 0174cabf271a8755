"""Migrate a copy of examples/ppo_project, train it, and compare with what unilab-rl 1.2.1 printed.

To record the reference again, from the real package:

    pip install --no-deps --target .oracle/ppo unilab-rl==1.2.1
    python examples/demo.py --record .oracle/ppo
"""

from __future__ import annotations

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distributions, version
from importlib.util import find_spec
from pathlib import Path

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

PROJECT = Path(__file__).with_name("ppo_project")
REFERENCE = Path(__file__).with_name("ppo_project_on_1.2.1.json")
RECORD = "runs/pendulum-seed0/run_config.json"
SEEDS_AND_WIDTHS = [(0, 32), (7, 64), (2024, 16)]
TOLERANCE = 1e-4
DIFF_STYLES = {"+++": "bold", "---": "bold", "@@": "cyan", "+": "green", "-": "red"}

console = Console(highlight=False)


def run(project: Path, *arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(
        [sys.executable, *arguments],
        cwd=project,
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **variables},
        capture_output=True,
        text=True,
    )
    # `--diff` exits with 1 when it has changes to show.
    if result.returncode != ("--diff" in arguments):
        sys.exit(f"python {' '.join(arguments)} failed:\n{result.stdout}{result.stderr}")
    return result


def train(project: Path, seed: int, width: int, **variables: str) -> dict:
    result = run(project, "train.py", f"--seed={seed}", f"--width={width}", **variables)
    return {"seed": seed, "width": width, **json.loads(result.stdout)}


def heading(number: int, title: str, command: str) -> None:
    console.print()
    console.rule(f"[bold]{number}. {title}", align="left", style="blue")
    console.print(Text.assemble(("$ ", "dim"), (command, "bold cyan")), end="\n\n")


def migrate_step(number: int, title: str, project: Path, *arguments: str) -> None:
    """Run `unilab-migrate` and show what it says."""
    heading(number, title, " ".join(["unilab-migrate", *arguments]))
    result = run(project, "-m", "unilab_migrate", *arguments)
    said = result.stdout if "--diff" in arguments else result.stdout + result.stderr
    for line in said.splitlines():
        if "--diff" in arguments:
            style = next((s for start, s in DIFF_STYLES.items() if line.startswith(start)), "")
            console.print(Text(f"  {line}", style), soft_wrap=True)
        elif ": edit [" not in line:  # The diff has shown these.
            indents = {"initial_indent": "  ", "subsequent_indent": "      "}
            wrapped = textwrap.fill(line, console.width, break_on_hyphens=False, **indents)
            console.print(Text(wrapped, "dim" if ": note [" in line else ""))


def numbers(result: dict) -> dict[str, float]:
    """Everything that a run printed, by name."""
    losses = {
        f"{name} loss, iteration {iteration}": value
        for iteration, losses in enumerate(result["losses"], 1)
        for name, value in losses.items()
    }
    return losses | {f"{name} weights, absolute sum": v for name, v in result["weights"].items()}


def difference(before: float, after: float) -> float:
    """Relative for large numbers, and absolute for small ones."""
    return abs(after - before) / (1 + abs(before))


def agree(before: float, after: float) -> bool:
    return difference(before, after) <= TOLERANCE


def tick(good: bool) -> Text:
    return Text("match", "green") if good else Text("DIFFERENT", "bold red")


def show_table(title: str, names: list[str], rows: list[list]) -> None:
    columns = [
        Column(name, justify="right" if index else "left") for index, name in enumerate(names)
    ]
    table = Table(*columns, title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console.print(Padding(table, (0, 1), expand=False))


def show_side_by_side(reference: dict, result: dict) -> None:
    before, after = numbers(reference), numbers(result)
    rows = []
    for name, old in before.items():
        if name.startswith("value") or "weights" in name:
            new = after.get(name, math.nan)
            rows.append([name, f"{old:.6f}", f"{new:.6f}", tick(agree(old, new))])
    title = f"Seed {result['seed']}, width {result['width']}"
    show_table(title, ["", "unilab-rl 1.2.1", f"unilab {version('unilab')}", ""], rows)


def compare(references: list[dict], results: list[dict]) -> bool:
    """Show how far each run is from its reference, and say whether all are within tolerance."""
    rows, verdicts = [], []
    for reference, result in zip(references, results, strict=True):
        before, after = numbers(reference), numbers(result)
        pairs = [(old, after.get(name, math.nan)) for name, old in before.items()]
        verdicts.append(all(agree(*pair) for pair in pairs))
        gap = max(difference(*pair) for pair in pairs)
        cells = [result["seed"], result["width"], len(pairs), f"{gap:.2g}"]
        rows.append([*map(str, cells), tick(verdicts[-1])])
    names = ["seed", "width", "numbers", "largest difference", ""]
    show_table("Every loss and weight sum of every run", names, rows)
    return all(verdicts)


def demo(project: Path) -> bool:
    references = json.loads(REFERENCE.read_text())["runs"]
    console.print("[bold]A PPO project written for unilab-rl 1.2 moves to unilab.")
    console.print("This works on a temporary copy of examples/ppo_project.", style="dim")
    migrate_step(1, "See what would change", project, "codemod", "--diff", ".")
    migrate_step(2, "Migrate", project, "codemod", ".")
    migrate_step(3, "Map an old run record", project, "checkpoint", RECORD, "-o", "mapped.json")
    heading(4, "Train, with unilab-rl not installed", "python train.py --seed S --width W")
    with console.status("Training"), ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda r: train(project, r["seed"], r["width"]), references))
    show_side_by_side(references[0], results[0])
    return compare(references, results)


def record(legacy: Path) -> None:
    found = [package.version for package in distributions(name="unilab-rl", path=[str(legacy)])]
    if found != ["1.2.1"]:
        sys.exit(f"{legacy} does not hold unilab-rl 1.2.1")
    runs = [train(PROJECT, *run, PYTHONPATH=str(legacy.resolve())) for run in SEEDS_AND_WIDTHS]
    versions = {"unilab-rl": "1.2.1"} | {name: version(name) for name in ("rsl-rl-lib", "torch")}
    REFERENCE.write_text(json.dumps({"recorded_with": versions, "runs": runs}, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--record", type=Path, metavar="FOLDER", help="where unilab-rl 1.2.1 is")
    if legacy := parser.parse_args().record:
        record(legacy)
        return
    if find_spec("uni_rl") or not version("rsl-rl-lib").startswith("5."):
        sys.exit("The demo needs rsl-rl 5 and no unilab-rl. `make demo` sets that up.")
    with tempfile.TemporaryDirectory() as folder:
        same = demo(shutil.copytree(PROJECT, Path(folder, PROJECT.name)))
    if not same:
        sys.exit(f"The migrated project differs from unilab-rl 1.2.1 by more than {TOLERANCE:g}.")
    console.print(
        f"[bold green]Same numbers[/] as unilab-rl 1.2.1, within {TOLERANCE:g} (relative)."
    )
    console.print("Now yours: [bold cyan]unilab-migrate codemod --diff path/to/project")


if __name__ == "__main__":
    main()
