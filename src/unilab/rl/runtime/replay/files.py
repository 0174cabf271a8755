"""Replay, saved beside the checkpoints so that a resumed run need not forget its experience."""

import logging
import re
from pathlib import Path

import torch
from torch import Tensor

from unilab.rl.contracts.probe import ENV_TAG_KEY
from unilab.rl.runtime.checkpoint import CheckpointError, load_checkpoint, save_checkpoint

SAVED_REPLAY_MB = 512

_log = logging.getLogger(__name__)


class ReplayFiles:
    """The files `replay_<n>.pt`, of which a run keeps only the newest that it has written."""

    def __init__(self, env_tag: str | None = None) -> None:
        self._env_tag = env_tag
        self._written: Path | None = None

    def save(self, folder: Path, iteration: int, rows: Tensor) -> None:
        """A failure is only logged: the checkpoint is safe, and matters more."""
        path = folder / f"replay_{iteration}.pt"
        try:
            save_checkpoint(path, {"rows": rows, ENV_TAG_KEY: self._env_tag})
        except CheckpointError as error:
            _log.warning("%s", error)
            return
        if self._written not in (None, path):
            self._written.unlink(missing_ok=True)
        self._written = path

    def load(self, folder: Path, iteration: int, width: int) -> Tensor | None:
        """The rows of the newest file up to `iteration`, oldest first, if it is of this env."""
        pattern = r"replay_([0-9]+)\.pt"
        found = {int(n[1]): p for p in folder.iterdir() if (n := re.fullmatch(pattern, p.name))}
        if not (earlier := [number for number in found if number <= iteration]):
            return None
        saved = load_checkpoint(path := found[max(earlier)])
        if saved.get(ENV_TAG_KEY) != self._env_tag:
            _log.warning("%s is of another env, so replay starts empty", path)
            return None
        rows = saved.get("rows")
        fits = isinstance(rows, Tensor) and rows.ndim == 2 and rows.shape[1] == width
        if not (isinstance(rows, Tensor) and fits and rows.dtype == torch.float32):
            raise CheckpointError(f"{path} is not the replay of this env: move it away")
        return rows
