"""The setting that the library rejects now, and the environment variables that it ignores."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unilab_migrate.syntax.yaml import YamlFragment

TIMEOUT_KEY = "inference_request_timeout_sec"
TIMEOUT_ADVICE = (
    f"training.{TIMEOUT_KEY} is rejected now, as collectors no longer time out on it: delete it."
)
TIMEOUT_OVERRIDE = re.compile(rf"""(?<![~\w])training\.{TIMEOUT_KEY}(?=["']?(?:=|$))""")
OLD_VARIABLE = re.compile(r"\bUNI_RL_[A-Z0-9_]+")


def timeout_keys(document: YamlFragment) -> Iterator[int]:
    """Where a config sets the timeout."""
    if TIMEOUT_KEY not in document.text:
        return
    is_training_group = "training" in document.file.name.split("/")[:-1] or bool(
        re.search(r"(?m)^# *@package +training *$", document.text)
    )
    for path, key, _ in document.walk():
        in_training = path[-2:-1] == ("training",) or (len(path) == 1 and is_training_group)
        if key and key.value in (f"training.{TIMEOUT_KEY}", TIMEOUT_KEY if in_training else None):
            yield document.span(key)[0]
