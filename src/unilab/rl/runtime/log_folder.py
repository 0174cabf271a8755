"""The checkpoints in a log folder, none of which a later run may overwrite."""

import itertools
import logging
import re
from collections.abc import Container
from pathlib import Path

import psutil

from unilab.rl.contracts.errors import SettingError
from unilab.rl.logging.events import EVENT_FILES

CONFIG_FILE = "run_config.json"
_RECORDS = ("run_config*.json", "run_summary*.json", "git/*.diff")
_COPY_S, _LAUNCH_S = 2, 600

_log = logging.getLogger(__name__)


def number_of(checkpoint: Path) -> int | None:
    """The `n` of `model_<n>.pt`."""
    named = re.fullmatch(r"model_([0-9]+)\.pt", checkpoint.name)
    return int(named[1]) if named else None


def checkpoints(folder: Path) -> dict[int, Path]:
    """The checkpoints in `folder` by number, oldest first."""
    numbered = ((number_of(path), path) for path in folder.iterdir())
    return dict(sorted((number, path) for number, path in numbered if number is not None))


def claim(folder: Path, continues_from: int | None, own: Container[Path] = ()) -> None:
    """Make `folder` safe for a new run, or for one that goes on from the checkpoint numbered.

    `own` holds the resolved paths that this very run has saved.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        saved = {n: path for n, path in checkpoints(folder).items() if path.resolve() not in own}
        if saved and continues_from is None:
            _set_aside(folder, list(saved.values()))
    except OSError as error:
        raise SettingError(f"the log folder cannot be used: {error}") from error
    if saved and continues_from is not None and max(saved) > continues_from:
        raise SettingError(
            f"resuming from iteration {continues_from} would overwrite later checkpoints, up to "
            f"{saved[max(saved)]}: resume from that one, move them away, or choose another log_dir"
        )


def _set_aside(folder: Path, saved: list[Path]) -> None:
    """The earlier run's curves and records go too, or readers would take them for the new run's."""
    names = (folder / f"earlier_run_{number}" for number in itertools.count(1))
    earlier = next(name for name in names if not name.exists())
    earlier.mkdir()
    in_use = {Path(file.path) for file in psutil.Process().open_files()}
    curves = [path for path in folder.glob(EVENT_FILES) if path.resolve() not in in_use]
    records = {path for pattern in _RECORDS for path in folder.glob(pattern)}
    if (config := folder / CONFIG_FILE) in records and _is_the_new_runs(config, saved):
        records.remove(config)
    for path in (*saved, *curves, *records):
        (moved := earlier / path.relative_to(folder)).parent.mkdir(exist_ok=True)
        path.rename(moved)
    _log.warning("%s held another run, which is now in %s", folder, earlier)


def _is_the_new_runs(config: Path, saved: list[Path]) -> bool:
    """A script, or the launcher that started it, may write its config just before it trains."""
    written, started = config.stat().st_mtime, psutil.Process().create_time()
    after_last_save = written - max(path.stat().st_mtime for path in saved)
    if written > started:
        return after_last_save > 0
    # Copying a folder also leaves its config a little newer than its checkpoints.
    return after_last_save > _COPY_S and written > started - _LAUNCH_S
