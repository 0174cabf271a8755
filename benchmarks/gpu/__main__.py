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
from benchmarks.gpu.race import ALGORITHMS, SIDES, Races

LIMIT_S = 450
# The share of the time in which jobs must get ready. unilab-rl's autotuning can outlast all of it.
READY_SHARE = 0.5
STAND_IN = harness.ROOT / "tests/standin_cuda"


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

    def __init__(self, scratch: Path, logs: Path, limit_s: float, path: list[Path]) -> None:
        super().__init__()
        self._scratch, self._logs, self._path = scratch, logs, path
        self._deadline = time.monotonic() + limit_s
        self.ready_by = self._deadline - (1 - READY_SHARE) * limit_s

    def start(self, name: str, command: Sequence[str | Path], cache: str) -> Job:
        kernels = self._scratch / "kernels" / cache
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
        job = Job(command, self._logs / f"{name}.log", env, self._deadline)
        self.callback(job.kill)
        return job


def finish_one_by_one(jobs: Iterable[Job], ready_by: float = math.inf) -> bool:
    jobs = list(jobs)
    for job in jobs:
        job.wait_until_idle(ready_by)
    succeeded = [job.finish() for job in jobs]
    return all(succeeded)


def run_all(session: Session, scratch: Path, is_rehearsal: bool) -> tuple[bool, Iterator[str]]:
    """Whether all went well, and the report's lines."""
    races = Races(scratch, session.start, is_rehearsal)
    # unilab-rl's off-policy runners need the real CUDA runtime, and its SAC needs Triton.
    for algorithm in ALGORITHMS:
        sides = SIDES[:1] if is_rehearsal and algorithm != "appo" else SIDES
        races.start_runs("cuda", algorithm, sides)
    races.start_updates(["appo"] if is_rehearsal else ALGORITHMS)
    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    tests = {
        name: session.start(name, [*pytest, *args], name) for name, args in test_groups().items()
    }
    passed = finish_one_by_one(
        [*tests.values(), *races.updates.values(), *races.runs.values()], session.ready_by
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
        yield from ("", "## Whole runs at stock settings", "", *races.speed_report())
        yield from ("", "## GRPO", "", "```text", *grpo.log.read_text().splitlines()[-30:], "```")

    return passed, lines()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=harness.ROOT / ".gpu/report")
    parser.add_argument("--limit", type=float, default=LIMIT_S, help="seconds, for all jobs")
    parser.add_argument("--rehearse", action="store_true", help="on the stand-in GPU")
    args = parser.parse_args()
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
        Session(Path(folder), logs, args.limit, path) as session,
    ):
        passed, lines = run_all(session, Path(folder), is_rehearsal)
        card = "A rehearsal, with no GPU" if is_rehearsal else torch.cuda.get_device_name()
        outcome = "All passed" if passed else "Something failed: see logs/"
        summary = f"{outcome}. torch {torch.__version__}, {time.monotonic() - began:.0f} s."
        report = "\n".join((f"# {card}", "", summary, *lines, ""))
    (args.out / "report.md").write_text(report)
    print(report)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
