"""The load boundary: every checkpoint and run record enters or leaves the library here."""

import contextlib
import logging
import os
import sys
from collections.abc import Callable, Container, Iterator, Mapping
from pathlib import Path
from typing import Any

from unilab.rl.contracts.errors import UnilabError
from unilab.rl.logging.files import written_whole
from unilab.rl.runtime.process.startup import import_quickly
from unilab_migrate import records

PROVENANCE_KEY = records.PROVENANCE_KEY
checkpoint_algorithm = records.checkpoint_algorithm
why_it_cannot_load = records.why_it_cannot_load
without_retired = records.without_retired
RETIRED_SETTINGS = records.RETIRED_SETTINGS
IGNORED_BY_OLD_SAC = records.IGNORED_BY_OLD_SAC
RENAMED_TAGS = records.RENAMED_TAGS
#: Where a PPO checkpoint says which observation groups each network reads.
GROUPS_KEY = "unilab_obs_groups"

_log = logging.getLogger(__name__)


class CheckpointError(UnilabError, ValueError, RuntimeError):
    """A checkpoint or record cannot be read, written or used."""


def save_checkpoint(
    path: str | os.PathLike[str], state: Mapping[str, Any], exempt: Container[str] = ()
) -> None:
    """Write `state` with its provenance. The file is whole or absent, and its tensors finite.

    `exempt` holds those of its `non_finite_places` that are meant to be so.
    """
    import torch  # here, so that reading a record stays light

    path = Path(path)
    if place := next((place for place in non_finite_places(state) if place not in exempt), None):
        raise CheckpointError(f"{path} was not saved: {place} holds NaN or infinity")
    try:
        with written_whole(path) as file:
            torch.save({**state, PROVENANCE_KEY: state.get(PROVENANCE_KEY) or provenance()}, file)
    except (OSError, RuntimeError) as error:
        # torch reports a full disk as a RuntimeError raised while handling the OSError.
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise CheckpointError(f"{path} was not saved: {cause}") from error


def load_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a `.pt` file of any release onto the CPU, without running a pickle."""
    if "torch" not in sys.modules:
        import_quickly(["torch"])
    return _load(Path(path), records.read_pt)


def load_record(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a JSON record of any release, such as `run_config.json`."""
    return _load(Path(path), records.read_json)


def map_config(mapping: Mapping[str, Any]) -> dict[str, Any]:
    """Return a config of plain values with its old dotted paths and keys brought up to date."""
    with _as_checkpoint_error():
        return _current(dict(mapping), "config", stamp=False)


def provenance(resumed: dict[str, Any] | None = None) -> dict[str, Any]:
    """The value that a run stores under `PROVENANCE_KEY`, given the checkpoint it resumed."""
    return records.new_provenance(resumed)


def activations_in(cfg: Mapping[str, Any]) -> dict[str, Any]:
    """The entry that lets a checkpoint be read without its config: weights do not show these."""
    actor = cfg.get("actor") or {}
    models = {"actor": actor, "critic": cfg.get("critic") or actor}
    named = {role: str(one["activation"]) for role, one in models.items() if "activation" in one}
    return {"activations": named} if named else {}


def _load(path: Path, read: Callable[[Path], Any]) -> dict[str, Any]:
    with _as_checkpoint_error():
        content = read(path)
    if not isinstance(content, dict):
        raise CheckpointError(f"{path} holds a {type(content).__name__}, not named entries")
    with _as_checkpoint_error(f"{path}: "):
        return _current(content, str(path), stamp=True)


def _current(content: dict[str, Any], source: str, *, stamp: bool) -> dict[str, Any]:
    mapped = records.map_record(content, stamp=stamp)
    for problem in mapped.problems:
        _log.warning("%s: %s", source, problem)
    return mapped.record


@contextlib.contextmanager
def _as_checkpoint_error(prefix: str = "") -> Iterator[None]:
    try:
        yield
    except records.RecordError as error:
        raise CheckpointError(f"{prefix}{error}") from error


def non_finite_places(value: Any, place: str = "") -> Iterator[str]:
    """The path of each tensor in `value` that holds NaN or infinity."""
    import torch

    if isinstance(value, torch.Tensor):
        if value.is_floating_point() and value.numel():
            # The extremes show any NaN or infinity, in one pass and with no mask to allocate.
            low, high = torch.aminmax(value.detach())
            if not -torch.inf < low.item() <= high.item() < torch.inf:
                yield place
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from non_finite_places(item, f"{place}/{key}")
