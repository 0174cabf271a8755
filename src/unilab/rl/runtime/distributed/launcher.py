"""Starting the ranks of a data-parallel run on one machine, and stopping them together.

When `CUDA_VISIBLE_DEVICES` names GPUs, each rank sees one of them. Otherwise ranks use the CPU.
"""

import math
import os
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from unilab.process_context import CUDA_VISIBLE_DEVICES, visible_cuda_entries
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.distributed import context
from unilab.rl.runtime.distributed.processes import (
    STOP_GRACE_S,
    RankError,
    is_broken_collective,
    running_ranks,
)
from unilab.rl.runtime.process.reaper import wait_until
from unilab.rl.runtime.process.stop import STOP_SIGNALS, StopSignals
from unilab.rl.runtime.process.watchdog import watchdog

# How long a healthy rank may take to finish its iteration, save and exit.
FINISH_GRACE_S = 600.0
_STOPPED_CODES = {code for s in STOP_SIGNALS for code in (-s, 128 + s)}


def _rank_variables(world_size: int, log_dir: str) -> list[dict[str, str]]:
    """What every launcher tells each rank."""
    context.check_world_size(world_size)
    shared = context.single_machine_defaults() | {context.UNILAB_DP_LOG_DIR: str(log_dir)}
    if not visible_cuda_entries():
        return [shared] * world_size
    gpus = context.selected_visible_entries(world_size=world_size)
    return [shared | {CUDA_VISIBLE_DEVICES: gpu} for gpu in gpus]


def launch_torchrun_workers(
    *, world_size: int, script_path: str | os.PathLike[str], argv: Sequence[str], log_dir: str
) -> None:
    """Run a script once for each rank, with the variables that torchrun sets, and wait.

    torchrun itself cannot give each worker a GPU of its own as `cuda:0`.
    """
    if context.UNILAB_DP_LOG_DIR in os.environ and "RANK" in os.environ:
        raise SettingError("this process is already a rank, and must not launch more of them")
    shared = {
        "WORLD_SIZE": str(world_size),
        "LOCAL_WORLD_SIZE": str(world_size),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(_free_port()),
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1"),
    }
    variables = {
        rank: own | shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
        for rank, own in enumerate(_rank_variables(world_size, log_dir))
    }
    command = [sys.executable, str(Path(script_path).resolve()), *argv]
    with StopSignals() as stop, running_ranks(command, variables, log_dir) as ranks:
        wait_until(lambda: stop.requested or ranks.settled())
        if stop.requested:
            ranks.ask_to_end(FINISH_GRACE_S)
            stop.reraise()
        if error := ranks.error():
            raise error


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _own_command() -> list[str]:
    module = getattr(sys.modules["__main__"], "__spec__", None)
    ran_as_module = module is not None and module.origin == sys.argv[0]
    program = ["-m", module.name] if module and ran_as_module else sys.argv[:1]
    return [sys.executable, *program, *sys.argv[1:]]


class DpRankSupervisor:
    """Within a `with` block, this process is rank 0 and copies of it are the other ranks.

    The copies run `command`, by default this process's own command line; in them the block does
    nothing. A rank that fails raises `RankError` here. Enter the block before touching CUDA.
    """

    def __init__(self, world_size: int, log_dir: str, command: Sequence[str] | None = None) -> None:
        self._log_dir = str(log_dir)
        self._command = list(command or _own_command())
        self._variables: list[dict[str, str]] = []
        if world_size != 1 and context.current_dp_rank() == 0:
            size = {context.UNILAB_DP_WORLD_SIZE: str(world_size)}
            self._variables = [
                own | size | {context.UNILAB_DP_RANK: str(rank)}
                for rank, own in enumerate(_rank_variables(world_size, log_dir))
            ]
        self._report_at = math.inf

    def __enter__(self) -> "DpRankSupervisor":
        if not self._variables:
            return self
        others = dict(enumerate(self._variables[1:], 1))
        with ExitStack() as stack:
            self._ranks = stack.enter_context(running_ranks(self._command, others, self._log_dir))
            stack.enter_context(context.exported(self._variables[0]))
            stack.enter_context(watchdog(self._find_fault))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if not self._variables:
            return
        ranks = self._ranks
        with self._cleanup:
            if error is None:
                if not wait_until(ranks.settled, FINISH_GRACE_S):
                    raise RankError(f"a rank was still running {FINISH_GRACE_S:g} s after rank 0")
            elif is_broken_collective(error):
                # A broken collective is only the symptom. Name the rank that went away.
                wait_until(ranks.failures, STOP_GRACE_S)
            else:
                return
            if failure := ranks.error():
                raise failure from error

    def _find_fault(self) -> RankError | None:
        if codes := set(self._ranks.failures().values()):
            # Rank 0 may be failing too, or saving because all ranks were asked to stop.
            patience = 6 * STOP_GRACE_S if codes <= _STOPPED_CODES else STOP_GRACE_S / 5
            self._report_at = min(self._report_at, time.monotonic() + patience)
        return self._ranks.error() if time.monotonic() > self._report_at else None
