"""Programs written for unilab-rl 1.4.15, run on a GPU as they are and after the codemod."""

import json
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from benchmarks import harness
from benchmarks.gpu.jobs import Job

ALGORITHMS = ("sac", "flashsac", "appo")
SIDES = ("unilab", "unilab-rl")
TIMED_ITERATIONS = {"sac": 200, "flashsac": 200, "appo": 20}
# Sizes that a CPU gets through, with nothing that needs Triton.
_SMALL = (
    "algo.num_envs=8",
    "algo.batch_size=8",
    "algo.updates_per_step=2",
    "algo.actor.hidden_dims=[8]",
    "algo.critic.hidden_dims=[8]",
    "algo.algo_params.use_compile=false",
)

Start = Callable[[str, Sequence[str | Path], str], Job]


class Races:
    """`start(name, command, cache)` begins a job, whose compiled kernels are kept under `cache`."""

    def __init__(self, scratch: Path, start: Start, rehearsal: bool) -> None:
        self._scratch, self._start, self._rehearsal = scratch, start, rehearsal
        self._projects = {side: scratch / side for side in SIDES}
        for project in self._projects.values():
            shutil.copytree(Path(__file__).with_name("programs"), project)
        harness.run([sys.executable, "-m", "unilab_migrate", "codemod", self._projects["unilab"]])
        self.runs: dict[tuple[str, str, str], Job] = {}
        self.updates: dict[tuple[str, str], Job] = {}

    def sides(self, algorithm: str) -> Sequence[str]:
        """unilab-rl's off-policy runners need the real CUDA runtime, and its SAC needs Triton."""
        return SIDES[:1] if self._rehearsal and algorithm != "appo" else SIDES

    def start_runs(self, env_device: str, algorithm: str, sides: Sequence[str]) -> None:
        iterations = "3" if self._rehearsal else str(TIMED_ITERATIONS[algorithm])
        for side in sides:
            key = (algorithm, env_device, side)
            program = [sys.executable, self._projects[side] / "stock_run.py"]
            arguments = [algorithm, env_device, iterations, self._folder(key)]
            command = [*program, *arguments, *(_SMALL if self._rehearsal else ())]
            self.runs[key] = self._start("-".join(key), command, f"{algorithm}-{side}")

    def start_updates(self, algorithms: Iterable[str]) -> None:
        for algorithm in algorithms:
            for side in SIDES:
                name = f"updates-{algorithm}-{side}"
                command = [sys.executable, self._projects[side] / "seeded_updates.py", algorithm]
                self.updates[algorithm, side] = self._start(name, command, name)

    def _folder(self, key: tuple[str, str, str]) -> Path:
        return self._scratch / "-".join(key)

    def speed_report(self) -> Iterator[str]:
        yield from ("", "## Whole runs at stock settings", "")
        yield "| Run | Env on | Side | Start | Iteration | Steps/s | At stock length | Return |"
        yield "|---|---|---|---|---|---|---|---|"
        for key, job in sorted(self.runs.items()):
            row = f"| {' | '.join(key)} |"
            if not (path := self._folder(key) / "result.json").exists():
                yield f"{row} failed: {job.last_line[:200]} |"
                continue
            result = json.loads(path.read_text())
            start, each, length = (
                result[k] for k in ("start_s", "iteration_s", "stock_iterations")
            )
            steps, whole = result["steps_per_iteration"], start + length * each
            yield (
                f"{row} {start:.1f} s | {1000 * each:.2f} ms | {steps / each:,.0f} | "
                f"{whole:.0f} s, {length * steps / whole:,.0f} steps/s | {result['mean_return']} |"
            )

    def agreement_report(self) -> Iterator[str]:
        """The largest difference of any metric in each round, as a share of one plus its size."""
        for algorithm in dict.fromkeys(algorithm for algorithm, _ in self.updates):
            jobs = [self.updates[key] for key in self.updates if key[0] == algorithm]
            if failed := [job for job in jobs if not job.finish()]:
                yield f"- {algorithm}: failed: {failed[0].last_line[:200]}"
                continue
            rounds = zip(*(json.loads(job.last_line) for job in jobs), strict=True)
            gaps = [
                max(abs(ours[name] - value) / (1 + abs(value)) for name, value in theirs.items())
                for ours, theirs in rounds
            ]
            yield f"- {algorithm}: {', '.join(f'{gap:.0e}' for gap in gaps)}"
