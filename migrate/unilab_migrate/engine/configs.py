"""Picks, from the files that no reader here knows, those that a person wrote and a run may load."""

import contextlib
import os
import re
from codecs import BOM_UTF8, BOM_UTF16
from collections.abc import Iterable, Iterator
from itertools import chain, filterfalse, pairwise
from pathlib import Path

from unilab_migrate.engine.find import Folder
from unilab_migrate.syntax.kinds import PATCH_SUFFIXES, is_page_template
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
_BOM_BYTES = BOM_UTF8 + BOM_UTF16
_ARGUMENT = rb"""["']?(--?\w|~\w|\+*[\w.@/-]+=(?!=))"""


def hand_written(root: Path, folders: Iterable[Folder]) -> Iterator[SourceFile]:
    """The configs and scripts, less what its name, place or size marks as data or a record."""
    for folder in folders:
        texts = set(filter(_is_plain_text, folder.unparsed))
        others = [name for name in folder.unparsed if name not in texts]
        names = [n for kind in (others, texts) if len(kind) <= MAX_CONFIGS_IN_FOLDER for n in kind]
        if not names:
            continue
        holds_a_run = any(map(re.compile(_RUN_OUTPUT).fullmatch, folder.entries))
        for name in filterfalse(folder.ignores.hide, names):
            # Runs save a git diff, and their arguments.
            may_be_record = _is_json(name) or name in texts or name.endswith(PATCH_SUFFIXES)
            if may_be_record and (holds_a_run or _is_named_like_a_record(name)):
                continue
            with contextlib.suppress(OSError):
                path = f"{root}/{name}"
                is_small = os.stat(path).st_size <= MAX_CONFIG_BYTES
                if is_small and (name not in texts or _holds_arguments(path)):
                    yield SourceFile(root, name, "text", editable=True)


def reads_like_a_record(file: SourceFile) -> bool:
    return _is_json(file.name) and bool(re.search(_RECORD_KEY, file.data))


def _is_plain_text(name: str) -> bool:
    return name.endswith(".txt") and not is_page_template(name)


def _holds_arguments(path: str) -> bool:
    """Plain text is data, a log or a note, unless it has nothing but a command's arguments."""
    with open(path, "rb") as stream:
        lines = (line.replace(b"\0", b"").lstrip(_BOM_BYTES).split(maxsplit=1) for line in stream)
        words = (line[0] for line in lines if line and not line[0].startswith(b"#"))
        pairs = pairwise(chain([b""], words))
        return all(re.match(_ARGUMENT, word) or last[:1] == b"-" for last, word in pairs)


def _is_json(name: str) -> bool:
    return name.lower().endswith(".json")


def _is_named_like_a_record(name: str) -> bool:
    """Below a config folder, `run` or `log` is a group of settings."""
    configs = re.search(_IN_CONFIGS, name)
    return bool(re.search(_RECORD_NAME, name[: configs.end()] if configs else name))
