"""The folder of one run: its config, its summary, and finding its checkpoints."""

import itertools
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from unilab.rl.contracts.errors import UnilabError
from unilab.rl.contracts.probe import ENV_TAG_KEY
from unilab.rl.logging.events import EVENT_FILES, has_scalars
from unilab.rl.logging.files import written_whole
from unilab.rl.runtime.checkpoint import CheckpointError, load_checkpoint
from unilab.rl.runtime.run_folder.lock import locked
from unilab.rl.runtime.run_folder.log_folder import CONFIG_FILE, FORMAT_KEY, checkpoints, number_of
from unilab.training.retraining import end_of_shorter_retraining

SUMMARY_FILE = "run_summary.json"
BEST_FILE = "best.pt"
EVALUATIONS_FILE = "evaluations.jsonl"
FORMAT_VERSION = 1


class RunFolderError(UnilabError):
    """A run folder that cannot be read, or must not be written."""


def user_path(path: str | Path) -> Path:
    """`~` is the home folder. As in a shell, the `~name` of nobody stays as it is."""
    return Path(os.path.expanduser(path))


def find_checkpoint(run_or_checkpoint: str | Path) -> Path:
    """A checkpoint itself, or the newest one of a run folder."""
    path = user_path(run_or_checkpoint)
    if not path.exists():
        raise RunFolderError(f"{path} does not exist")
    if not path.is_dir():
        return path
    if not (found := checkpoints(path)):
        raise RunFolderError(f"{path} holds no model_<n>.pt{runs_below(path)}")
    highest = found[max(found)]
    end = end_of_shorter_retraining(path) if len(found) > 1 else None
    if end is None or max(found) <= end:
        return highest
    # The later training may be the one that counts, or a false start that was killed.
    last = found.get(end)
    raise RunFolderError(
        f"{path} was trained in more than once. The last training ended at iteration "
        f"{end}{f', with {last.name}' if last else ''}, and an earlier one reached "
        f"{highest.name}. Name the file that you want"
    )


def iterations_done(state: Mapping[str, Any]) -> int:
    """How many iterations a checkpoint has behind it, or 0 if it does not say."""
    last = state.get("iter")  # rsl-rl numbers them from zero.
    done = state.get("iteration", state.get("completed_iterations"))
    if done is None and type(last) is int:
        done = last + 1
    return max(done, 0) if type(done) is int else 0


def record_of(checkpoint: Path, state: Mapping[str, Any] | None = None) -> Path | None:
    """The config that trained a checkpoint. A resume in its folder has set that aside.

    For a name with no number, such as `best.pt`, it takes the checkpoint's `state` to tell.
    """
    number = number_of(checkpoint)
    if number is None and state and (done := iterations_done(state)):
        number = done - 1 if "iter" in state else done
    earlier = {
        int(named[1]): path
        for path in checkpoint.parent.glob("run_config.until_*.json")
        if (named := re.fullmatch(r"run_config\.until_([0-9]+)\.json", path.name))
    }
    if number is not None and (ends := [end for end in earlier if end >= number]):
        return earlier[min(ends)]
    return path if (path := checkpoint.with_name(CONFIG_FILE)).exists() else None


def runs_below(folder: Path) -> str:
    """The end of a message for someone who named the folder above their runs."""
    inside = itertools.chain(*(folder.glob("*/" * depth + "model_*.pt") for depth in (1, 2, 3)))
    return next((f"; name one run, such as {path.parent}" for path in inside), "")


def check_format(record: Mapping[str, Any], path: Path) -> None:
    """Refuse a record that a later release wrote in another format."""
    if (version := record.get(FORMAT_KEY, FORMAT_VERSION)) != FORMAT_VERSION:
        raise RunFolderError(f"{path} has {FORMAT_KEY} {version}; upgrade unilab to read it")


class RunFolder:
    """A folder that one run has to itself. Nothing that an earlier run wrote is ever replaced."""

    def __init__(self, path: Path, *, created: bool) -> None:
        self.path = path
        self._created = created
        self._set_aside: dict[Path, Path] = {}
        self._found = set(path.iterdir())
        self._earlier = "never_started"
        self._outdated = [CONFIG_FILE, SUMMARY_FILE, BEST_FILE]

    @classmethod
    @contextmanager
    def new(cls, parent: Path) -> Iterator["RunFolder"]:
        """A folder under `parent`, named for the time."""
        stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
        parent.mkdir(parents=True, exist_ok=True)
        for attempt in itertools.count(1):
            with suppress(FileExistsError):
                path = parent / (stamp if attempt == 1 else f"{stamp}_{attempt}")
                path.mkdir()
                break
        with locked(path):
            yield cls(path, created=True)

    @classmethod
    @contextmanager
    def at(
        cls, path: Path, resumed: Path | None, env_tag: str | None = None
    ) -> Iterator["RunFolder"]:
        """`path` itself, which may hold a run only if its newest checkpoint is being `resumed`.

        That run's best checkpoint stays the best only if it is of the env with this `env_tag`.
        """
        created = not path.exists()
        with locked(path):
            folder, saved = cls(path, created=created), checkpoints(path)
            if saved and resumed and resumed.samefile(saved[max(saved)]):
                folder._earlier = f"until_{max(saved)}"
                if not _is_of_another_env(path / BEST_FILE, env_tag):
                    folder._outdated.remove(BEST_FILE)
            elif saved or any(map(has_scalars, path.glob(EVENT_FILES))):
                can_resume = bool(saved) and end_of_shorter_retraining(path) is None
                raise _taken(path, can_resume=can_resume)
            yield folder

    def write_config(self, record: Mapping[str, Any]) -> None:
        """Write the config. The files that it outdates in this folder get other names."""
        try:
            self._set_records_aside()
            with written_whole(self.path / CONFIG_FILE) as file:
                file.write(_as_json(record).encode())
        except OSError as error:
            with suppress(OSError):
                self.give_back_if_unused()
            raise RunFolderError(f"cannot write to {self.path}: {error.strerror}") from None

    def write_summary(self, record: Mapping[str, Any]) -> None:
        try:
            with written_whole(self.path / SUMMARY_FILE) as file:
                file.write(_as_json(record).encode())
        except OSError as error:
            raise RunFolderError(f"cannot write to {self.path}: {error.strerror}") from None

    def give_back_if_unused(self) -> bool:
        """Undo the claim of a run that never began, so that the mended command can be run."""
        written = set(self.path.iterdir()) - self._found - set(self._set_aside)
        empty = {path for path in written if path.match(EVENT_FILES) and not has_scalars(path)}
        if written - empty - {self.path / CONFIG_FILE}:
            return False
        for path in (*empty, self.path / CONFIG_FILE):
            path.unlink(missing_ok=True)
        for kept, original in self._set_aside.items():
            kept.rename(original)
        if self._created:
            self.path.rmdir()
        return True

    def _set_records_aside(self) -> None:
        for name in self._outdated:
            if (record := self.path / name).exists():
                kept = record.with_suffix(f".{self._earlier}{record.suffix}")
                while kept.exists():
                    kept = kept.with_suffix(f".again{record.suffix}")
                self._set_aside[record.rename(kept)] = record


def _is_of_another_env(checkpoint: Path, env_tag: str | None) -> bool:
    with suppress(CheckpointError):  # Whatever needs a damaged file will report it.
        return checkpoint.exists() and load_checkpoint(checkpoint).get(ENV_TAG_KEY) != env_tag
    return False


def _taken(path: Path, *, can_resume: bool) -> RunFolderError:
    resume = f", or go on from its newest checkpoint with --resume {path}" * can_resume
    return RunFolderError(f"{path} already holds a run: choose another training.log_dir{resume}")


def _as_json(record: Mapping[str, Any]) -> str:
    return json.dumps({FORMAT_KEY: FORMAT_VERSION, **record}, indent=2, default=str) + "\n"
