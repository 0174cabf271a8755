"""The checkpoints in a log folder, none of which a later run may overwrite."""

import hashlib
import itertools
import logging
import re
import shutil
from collections.abc import Container, Mapping
from pathlib import Path

import psutil

from unilab.rl.contracts.errors import SettingError
from unilab.rl.logging.events import EVENT_FILES

CONFIG_FILE = "run_config.json"
_RECORDS = ("run_config*.json", "run_summary*.json", "git/*.diff", "replay_*.pt")
FORMAT_KEY = "run_format_version"
# A script's config as it was when its run began. The next script may overwrite the original.
_CLAIMED_CONFIG = ".run_config.json"
# A digest of what that run's runner was given.
_CLAIMED_SETTINGS = ".run_settings"

_log = logging.getLogger(__name__)


def number_of(checkpoint: Path) -> int | None:
    """The `n` of `model_<n>.pt`."""
    named = re.fullmatch(r"model_([0-9]+)\.pt", checkpoint.name)
    return int(named[1]) if named else None


def checkpoints(folder: Path) -> dict[int, Path]:
    """The checkpoints in `folder` by number, oldest first."""
    numbered = ((number_of(path), path) for path in folder.iterdir())
    return dict(sorted((number, path) for number, path in numbered if number is not None))


def claim(
    folder: Path, continues_from: int | None, settings: object, own: Container[Path] = ()
) -> None:
    """Make a locked `folder` safe for a new run, or for one that goes on from that checkpoint.

    `settings` are the runner's, and `own` holds the resolved paths that this very run has saved.
    """
    digest = hashlib.sha256(repr(_comparable(settings)).encode()).hexdigest()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        saved = {n: path for n, path in checkpoints(folder).items() if path.resolve() not in own}
        if saved and continues_from is None:
            _set_aside(folder, list(saved.values()), digest)
        is_refused = saved and continues_from is not None and max(saved) > continues_from
        if not is_refused and is_a_scripts(folder / CONFIG_FILE):
            shutil.copy2(folder / CONFIG_FILE, folder / _CLAIMED_CONFIG)
            (folder / _CLAIMED_SETTINGS).write_text(digest)
    except OSError as error:
        raise SettingError(f"the log folder cannot be used: {error}") from error
    if is_refused:
        raise SettingError(
            f"resuming from iteration {continues_from} would overwrite later checkpoints, up to "
            f"{saved[max(saved)]}: resume from that one, move them away, or choose another log_dir"
        )


def _set_aside(folder: Path, saved: list[Path], digest: str) -> None:
    """The earlier run's curves and records go too, or readers would take them for the new run's."""
    names = (folder / f"earlier_run_{number}" for number in itertools.count(1))
    earlier = next(name for name in names if not name.exists())
    earlier.mkdir()
    in_use = {Path(file.path) for file in psutil.Process().open_files()}
    curves = [path for path in folder.glob(EVENT_FILES) if path.resolve() not in in_use]
    records = {path for pattern in _RECORDS for path in folder.glob(pattern)}
    config, claimed = folder / CONFIG_FILE, folder / _CLAIMED_CONFIG
    if is_a_scripts(config) and not _is_stale(folder, digest):
        records.remove(config)  # It is true of the new run, or may be.
        if claimed.exists():
            claimed.rename(earlier / CONFIG_FILE)
        else:
            shutil.copy2(config, earlier / "run_config.uncertain.json")
    for note in (claimed, folder / _CLAIMED_SETTINGS):
        note.unlink(missing_ok=True)
    for path in (*saved, *curves, *records):
        (moved := earlier / path.relative_to(folder)).parent.mkdir(exist_ok=True)
        path.rename(moved)
    _log.warning("%s held another run, which is now in %s", folder, earlier)


def is_a_scripts(config: Path) -> bool:
    """Whether there is a config, which a script wrote and `unilab train` did not."""
    return config.is_file() and f'"{FORMAT_KEY}"'.encode() not in config.read_bytes()


def _is_stale(folder: Path, digest: str) -> bool:
    """Whether the config still says what it said of the earlier run, though the settings differ."""
    try:
        is_same = (folder / _CLAIMED_CONFIG).read_bytes() == (folder / CONFIG_FILE).read_bytes()
        return is_same and (folder / _CLAIMED_SETTINGS).read_text() != digest
    except FileNotFoundError:
        return False


def _comparable(value: object) -> object:
    """Plain data. Any other object counts by its type, as its address differs from run to run."""
    if isinstance(value, Mapping):
        return {str(key): _comparable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_comparable, value))
    return value if isinstance(value, str | int | float | None) else type(value).__name__
