"""Picks, from the files that no reader here knows, those that a person wrote and a run may load."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from itertools import filterfalse
from pathlib import Path

from unilab_migrate.engine.find import Folder
from unilab_migrate.syntax.kinds import PATCH_SUFFIXES
from unilab_migrate.syntax.source import SourceFile

#: A larger file, or a folder with more of them, is data.
MAX_CONFIG_BYTES = 256_000
MAX_CONFIGS_IN_FOLDER = 500
_IN_CONFIGS = r"(^|/)(conf|configs?|cfgs?)/"
_RECORD_NAME = (
    r"(?i)(^|/)(logs?|runs?|outputs?|multirun|results?|checkpoints?|artifacts|records|history)/"
    r"|\d{4}-?\d\d-?\d\d|(?<![a-z])(run_config|summary|results?|metadata|manifest|report)[^/]*$"
)
_RUN_OUTPUT = r"run_(config|summary)\.json|events\.out\..*|.*\.(pth?|ckpt|safetensors)"
# What a program notes about a run and a person would not: versions, hashes and times.
_RECORD_KEY = (
    rb'"(\w*(sha256|commit|timestamp|_versions)|git|(created|started|finished)_at|unilab[-_]rl)" *:'
)


def hand_written(root: Path, folders: Iterable[Folder]) -> Iterator[SourceFile]:
    """The configs and scripts, less what its name, place or size marks as data or a record."""
    for folder in folders:
        if len(folder.unparsed) > MAX_CONFIGS_IN_FOLDER:
            continue
        holds_a_run = any(map(re.compile(_RUN_OUTPUT).fullmatch, folder.entries))
        for name in filterfalse(folder.ignores.hide, folder.unparsed):
            may_be_record = _is_json(name) or name.endswith(PATCH_SUFFIXES)  # Runs save a git diff.
            if may_be_record and (holds_a_run or _is_named_like_a_record(name)):
                continue
            with contextlib.suppress(OSError):
                if os.stat(f"{root}/{name}").st_size <= MAX_CONFIG_BYTES:
                    yield SourceFile(root, name, "text", editable=True)


def reads_like_a_record(file: SourceFile) -> bool:
    return _is_json(file.name) and bool(re.search(_RECORD_KEY, file.data))


def _is_json(name: str) -> bool:
    return name.lower().endswith(".json")


def _is_named_like_a_record(name: str) -> bool:
    """Below a config folder, `run` or `log` is a group of settings."""
    configs = re.search(_IN_CONFIGS, name)
    return bool(re.search(_RECORD_NAME, name[: configs.end()] if configs else name))
