"""Installs peers apart, runs them and us in turn, and prints ratios with their spread."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / ".oracle"


def parser(description: str | None) -> argparse.ArgumentParser:
    """The options that every benchmark takes."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--quick", action="store_true", help="fewer rounds on smaller inputs")
    return options


def install(requirement: str, *companions: str) -> Path:
    """Install pinned packages, without their dependencies, in a folder of their own."""
    folder = PEERS / re.sub(r"[^\w.]+", "-", requirement)
    if not folder.exists():
        PEERS.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=PEERS) as scratch:
            target = Path(scratch, "site")
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
            subprocess.run([*pip, "--target", target, requirement, *companions], check=True)
            target.rename(folder)
    return folder


def environment(*first_on_path: Path, **variables: str) -> dict[str, str]:
    """This process's environment, with the given folders first on Python's path."""
    paths = [*map(str, first_on_path), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **variables}


@dataclass(frozen=True)
class Usage:
    """What a finished command took. CPU time includes the children that it waited for."""

    seconds: float
    cpu_seconds: float
    peak_mb: float  # of its largest single process
    stdout: str


def run(
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    ok: Sequence[int] = (0,),
) -> Usage:
    """Run a command to its end. An exit status outside `ok` is an error."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start = time.perf_counter()
        child = subprocess.Popen(command, env=env, cwd=cwd, stdout=stdout, stderr=stderr)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        if child.returncode not in ok:
            raise RuntimeError(f"{command} exited with {child.returncode}:\n{stderr.read()}")
        peak_mb = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return Usage(seconds, usage.ru_utime + usage.ru_stime, peak_mb, stdout.read())


def seconds(work: Callable[[], object]) -> float:
    """How long one call of `work` takes."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare(
    title: str, contenders: Mapping[str, Callable[[], float]], rounds: int = 3, unit: str = "s"
) -> dict[str, list[float]]:
    """Measure each contender once a round, in alternating order, and report.

    Each returns its cost, so lower is better. The first is ours.
    """
    costs: dict[str, list[float]] = {name: [] for name in contenders}
    for index in range(rounds):
        for name in list(contenders)[:: -1 if index % 2 else 1]:
            costs[name].append(contenders[name]())
    report(title, costs, unit)
    return costs


def report(title: str, costs: Mapping[str, Sequence[float]], unit: str = "s") -> None:
    """Print each contender's median cost, and how many times the first one's it is."""
    ours, width = next(iter(costs)), max(map(len, costs))
    print(title)
    for name, values in costs.items():
        line = f"  {name:<{width}}  {statistics.median(values):.4g} {unit} {_spread(values, '.4g')}"
        if name != ours:
            ratios = [theirs / own for theirs, own in zip(values, costs[ours], strict=True)]
            line += f"  {statistics.median(ratios):.2f}x {ours} {_spread(ratios, '.2f')}"
        print(line, flush=True)


def _spread(values: Sequence[float], style: str) -> str:
    return f"({min(values):{style}} to {max(values):{style}})"
