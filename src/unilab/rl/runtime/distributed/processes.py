"""Rank processes that never outlive the process that started them."""

import os
import re
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from unilab.rl.contracts.errors import UnilabError
from unilab.rl.runtime.distributed.context import resolve_dp_rendezvous_path
from unilab.rl.runtime.process.reaper import reaper, signal_group, wait_until

STOP_GRACE_S = 10.0
_LOST_PEER = re.compile("gloo|nccl|connection (closed|reset)", re.IGNORECASE)


class RankError(UnilabError, RuntimeError):
    """Another rank of the run failed."""


def is_broken_collective(error: BaseException) -> bool:
    """Whether torch raised it because another rank has gone."""
    return isinstance(error, RuntimeError) and bool(_LOST_PEER.search(str(error)))


class Ranks(dict[int, subprocess.Popen]):
    """Each rank's process. It leads a process group, which its collectors inherit."""

    def finished(self) -> bool:
        return None not in [process.poll() for process in self.values()]

    def failures(self) -> dict[int, int]:
        """The exit code of each rank that has ended badly."""
        return {rank: code for rank, process in self.items() if (code := process.poll())}

    def settled(self) -> bool:
        return self.finished() or bool(self.failures())

    def error(self) -> RankError | None:
        ends = [
            f"rank {rank} was killed by signal {-code}"
            if code < 0
            else f"rank {rank} failed with exit code {code}"
            for rank, code in self.failures().items()
        ]
        return RankError("the data-parallel run stopped: " + "; ".join(ends)) if ends else None

    def ask_to_end(self, grace_s: float) -> None:
        for process in self.values():
            process.terminate()
        wait_until(self.finished, grace_s)


@contextmanager
def running_ranks(
    command: Sequence[str], variables: Mapping[int, Mapping[str, str]], log_dir: str
) -> Iterator[Ranks]:
    """Run `command` with each rank's variables. Nothing of the ranks is left after the block."""
    # A killed run leaves its rendezvous file behind, and the addresses in it are dead.
    rendezvous = Path(resolve_dp_rendezvous_path(log_dir, rank=0))
    rendezvous.unlink(missing_ok=True)
    ranks = Ranks()
    with reaper(STOP_GRACE_S) as adopt:
        try:
            for rank, own in variables.items():
                env = {**os.environ, **own}
                ranks[rank] = subprocess.Popen(command, env=env, start_new_session=True)
                adopt(ranks[rank].pid)
            yield ranks
        finally:
            try:
                ranks.ask_to_end(STOP_GRACE_S)
            finally:
                for process in ranks.values():
                    signal_group(process.pid, signal.SIGKILL)
                    process.wait()
                rendezvous.unlink(missing_ok=True)
