"""The checkpoints in a log folder, none of which a later run may overwrite."""

import itertools
import logging
import re
import shutil
from collections.abc import Container
from pathlib import Path

import psutil

from unilab.rl.contracts.errors import SettingError
from unilab.rl.logging.events import EVENT_FILES

CONFIG_FILE = "run_config.json"
_RECORDS = ("run_config*.json", "run_summary*.json", "git/*.diff", "replay_*.pt")
FORMAT_KEY = "run_format_version"
# A script's config as it was when its run began. The next script may overwrite the original.
_CLAIMED_CONFIG = ".run_config.json"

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
    """Make a locked `folder` safe for a new run, or for one that goes on from that checkpoint.

    `own` holds the resolved paths that this very run has saved.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        saved = {n: path for n, path in checkpoints(folder).items() if path.resolve() not in own}
        if saved and continues_from is None:
            _set_aside(folder, list(saved.values()))
        is_refused = saved and continues_from is not None and max(saved) > continues_from
        if not is_refused and _is_a_scripts(folder / CONFIG_FILE):
            shutil.copy2(folder / CONFIG_FILE, folder / _CLAIMED_CONFIG)
    except OSError as error:
        raise SettingError(f"the log folder cannot be used: {error}") from error
    if is_refused:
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
    config, claimed = folder / CONFIG_FILE, folder / _CLAIMED_CONFIG
    if _is_a_scripts(config) and not _is_unchanged(config, claimed):
        records.remove(config)  # The new run's script has written it, or may have.
        if claimed.exists():
            claimed.rename(earlier / CONFIG_FILE)
        else:
            shutil.copy2(config, earlier / "run_config.uncertain.json")
    claimed.unlink(missing_ok=True)
    for path in (*saved, *curves, *records):
        (moved := earlier / path.relative_to(folder)).parent.mkdir(exist_ok=True)
        path.rename(moved)
    _log.warning("%s held another run, which is now in %s", folder, earlier)


def _is_a_scripts(config: Path) -> bool:
    return config.is_file() and f'"{FORMAT_KEY}"'.encode() not in config.read_bytes()


def _is_unchanged(config: Path, claimed: Path) -> bool:
    """A script that runs again may write the same bytes, so the file's stamp must match too."""
    if not claimed.exists() or claimed.stat().st_mtime_ns != config.stat().st_mtime_ns:
        return False
    return claimed.read_bytes() == config.read_bytes()
