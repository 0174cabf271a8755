"""The CUDA tests, the golden programs and the races with unilab-rl and TRL, in one report.

Compiling takes most of the time, so all jobs start together. The races then pause, and are timed
one at a time. A rehearsal uses the stand-in GPU and tiny sizes, and its times mean nothing.
"""

import argparse
import importlib.util
import math
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import torch

from benchmarks import harness
from benchmarks.gpu.jobs import Job
from benchmarks.gpu.race import ALGORITHMS, Races

LIMIT_S = 450
# The share of the time in which jobs must get ready. unilab-rl's autotuning can outlast all of it.
READY_SHARE, READY_SHARE_OF_RACES_ALONE = 0.5, 0.85
STAND_IN = harness.ROOT / "tests/standin_cuda"
#: Whether all went well, and the report's lines.
Outcome = tuple[bool, Iterator[str]]


def test_groups() -> dict[str, list[str]]:
    """pytest's arguments for each job. Other files may need packages that are not here."""
    files = [
        str(path.relative_to(harness.ROOT))
        for path in sorted((harness.ROOT / "tests").rglob("test_*.py"))
        if "mark.cuda" in path.read_text()
    ]
    learners = [name for name in files if "/learners/" in name]
    return {
        "learners": ["-m", "cuda", "-k", "not compiled_losses", *learners],
        **{
            f"compiled {kind}": ["-k", f"compiled_losses_match_eager_ones[{kind}]", *learners]
            for kind in ("sac", "flash_sac", "appo")
        },
        "runtime": ["-m", "cuda", *(name for name in files if name not in learners)],
        "golden programs": ["tests/golden/test_training.py"],
    }


class Session(ExitStack):
    """Starts jobs, and ends any that are left."""

    def __init__(self, kernels: Path, logs: Path, limit_s: float, path: list[Path]) -> None:
        super().__init__()
        self._kernels, self._logs, self._path = kernels, logs, path
        self._began, self._limit_s = time.monotonic(), limit_s

    def after(self, share: float) -> float:
        """When that share of the time will be over."""
        return self._began + share * self._limit_s

    def start(self, name: str, command: Sequence[str | Path], cache: str) -> Job:
        kernels = self._kernels / cache
        env = harness.environment(
            # The stand-in cannot load a transformers model, and the golden programs use no GPU.
            *(
                one
                for one in self._path
                if one != STAND_IN or name not in ("grpo", "golden programs")
            ),
            TORCHINDUCTOR_CACHE_DIR=str(kernels),
            TRITON_CACHE_DIR=str(kernels / "triton"),
            TORCHINDUCTOR_COMPILE_THREADS="2",
            PYTHONUNBUFFERED="1",
        )
        if name.startswith("updates"):  # Untimed, so autotuning would only slow the others.
            env["TORCHINDUCTOR_MAX_AUTOTUNE_GEMM_BACKENDS"] = "ATEN"
        job = Job(command, self._logs / f"{name}.log", env, self.after(1))
        self.callback(job.kill)
        return job


def finish_one_by_one(jobs: Iterable[Job], ready_by: float = math.inf) -> bool:
    jobs = list(jobs)
    for job in jobs:
        job.wait_until_idle(ready_by)
    succeeded = [job.finish() for job in jobs]
    return all(succeeded)


def run_races(session: Session, races: Races, algorithms: Iterable[str]) -> Outcome:
    """Only these races, so that compiling has all the cores and most of the time."""
    for algorithm in algorithms:
        races.start_runs("cuda", algorithm, races.sides(algorithm))
    passed = finish_one_by_one(races.runs.values(), session.after(READY_SHARE_OF_RACES_ALONE))
    return passed, races.speed_report()


def run_all(session: Session, races: Races, is_rehearsal: bool) -> Outcome:
    for algorithm in ALGORITHMS:
        races.start_runs("cuda", algorithm, races.sides(algorithm))
    races.start_updates(["appo"] if is_rehearsal else ALGORITHMS)
    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    tests = {
        name: session.start(name, [*pytest, *args], name) for name, args in test_groups().items()
    }
    passed = finish_one_by_one(
        [*tests.values(), *races.updates.values(), *races.runs.values()], session.after(READY_SHARE)
    )

    # These find their kernels compiled, as a user's second run does.
    for (algorithm, _, side), job in list(races.runs.items()):
        if job.finish():
            races.start_runs("cpu", algorithm, [side])
    passed &= finish_one_by_one(races.runs.values())

    device = "cpu" if is_rehearsal else "cuda"
    race = [sys.executable, "-m", "benchmarks.grpo_race", "--device", device, "--quick"]
    grpo = session.start("grpo", [*race, *(("--models", "tiny") if is_rehearsal else ())], "grpo")
    passed &= grpo.finish()

    def lines() -> Iterator[str]:
        yield from ("", "## Tests", "")
        yield from (f"- {name}: {job.last_line}" for name, job in tests.items())
        yield from ("", "## Seeded updates: the largest difference from unilab-rl, by round", "")
        yield from races.agreement_report()
        yield from races.speed_report()
        yield from ("", "## GRPO", "", "```text", *grpo.log.read_text().splitlines()[-30:], "```")

    return passed, lines()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=harness.ROOT / ".gpu/report")
    parser.add_argument("--limit", type=float, default=LIMIT_S, help="seconds, for all jobs")
    parser.add_argument("--rehearse", action="store_true", help="on the stand-in GPU")
    parser.add_argument("--races", nargs="+", choices=ALGORITHMS, help="run nothing but these")
    parser.add_argument("--kernels", type=Path, help="keep compiled kernels here for the next run")
    args = parser.parse_args()
    is_cached = bool(args.kernels and args.kernels.exists())
    is_rehearsal, began = args.rehearse, time.monotonic()
    if not (is_rehearsal or torch.cuda.is_available()):
        parser.exit(2, "There is no CUDA device here. `make gpu-rehearsal` needs none.\n")
    path = [harness.ROOT, STAND_IN] if is_rehearsal else [harness.ROOT]
    if importlib.util.find_spec("uni_rl") is None:
        path.append(harness.install("unilab-rl==1.4.15"))
    shutil.rmtree(logs := args.out / "logs", ignore_errors=True)
    logs.mkdir(parents=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        Session(
            (args.kernels or Path(folder, "kernels")).resolve(), logs, args.limit, path
        ) as session,
    ):
        races = Races(Path(folder), session.start, is_rehearsal)
        if args.races:
            passed, lines = run_races(session, races, args.races)
        else:
            passed, lines = run_all(session, races, is_rehearsal)
        card = "A rehearsal, with no GPU" if is_rehearsal else torch.cuda.get_device_name()
        outcome = "All passed" if passed else "Something failed: see logs/"
        summary = f"{outcome}. torch {torch.__version__}, {time.monotonic() - began:.0f} s."
        if is_cached:
            summary += " Start-up times leave out the kernels that an earlier run had compiled."
        report = "\n".join((f"# {card}", "", summary, *lines, ""))
    (args.out / "report.md").write_text(report)
    print(report)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
