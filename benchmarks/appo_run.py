"""A whole APPO process on the pendulum, to a mean return of -25, beside unilab-rl 1.4.15.

Both run the same program, ours after the codemod. Legacy gets one thread in each process, which
is its best setting on two cores. A first run finds how many iterations a seed needs.
"""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import harness
from unilab.rl.logging.events import read_scalars

PROGRAMS = harness.ROOT / "tests/golden/programs"
GOAL, MOST_ITERATIONS = -25.0, 240


def copy_programs(folder: Path) -> Path:
    folder.mkdir()
    for name in ("train_appo.py", "pendulum_env.py"):
        shutil.copy(PROGRAMS / name, folder)
    return folder


def train(
    project: Path, env: dict[str, str], seed: int, iterations: int
) -> tuple[float, float, int | None]:
    """Seconds, the peak megabytes of all its processes, and the iteration that met the goal."""
    with tempfile.TemporaryDirectory() as logs:
        options = [f"--log-dir={logs}", f"--seed={seed}", f"--iterations={iterations}"]
        began, peak = time.perf_counter(), 0
        command = [sys.executable, "train_appo.py", *options]
        run = psutil.Popen(command, cwd=project, env=env, stdout=subprocess.DEVNULL)
        status = None
        while status is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in (run, *run.children(True))))
                status = run.wait(0.25)
        seconds = time.perf_counter() - began
        if status:
            raise RuntimeError(f"{command} exited with {status}")
        scalars = read_scalars(Path(logs))
    solved = [step for step, value in scalars["Train/mean_reward"].items() if value >= GOAL]
    return seconds, peak / 2**20, int(scalars["Train/iteration"][solved[0]]) if solved else None


def main() -> None:
    quick = harness.parser(__doc__).parse_args().quick
    legacy = harness.environment(harness.install("unilab-rl==1.4.15"), OMP_NUM_THREADS="1")
    with tempfile.TemporaryDirectory() as scratch:
        ours = copy_programs(Path(scratch, "ours"))
        harness.run([sys.executable, "-m", "unilab_migrate", "codemod", ours], ok=(0, 1))
        contenders = {
            "unilab": (ours, harness.environment()),
            "unilab-rl 1.4.15": (copy_programs(Path(scratch, "legacy")), legacy),
        }
        costs: dict[str, dict[str, list[float]]] = {"iterations": {}, "s": {}, "MB": {}}
        for seed in (1,) if quick else (1, 2, 3):
            for name, contender in contenders.items():
                needed = 20 if quick else train(*contender, seed, MOST_ITERATIONS)[2]
                if needed is None:
                    print(f"{name} did not reach {GOAL:g} in {MOST_ITERATIONS} iterations")
                iterations = needed or MOST_ITERATIONS
                measured = (iterations, *train(*contender, seed, iterations)[:2])
                for unit, value in zip(costs, measured, strict=True):
                    costs[unit].setdefault(name, []).append(value)
    work = "20 iterations" if quick else f"to a return of {GOAL:g}"
    for unit, by_name in costs.items():
        harness.report(f"A whole APPO run, {work} ({unit})", by_name, unit)


if __name__ == "__main__":
    main()
