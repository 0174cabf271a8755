"""A recording, and the snapshot file that holds one."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from unilab_migrate.engine.atomic import replace_file
from unilab_migrate.engine.errors import UsageError

FORMAT_VERSION = 1
MAX_BYTES = 200_000_000
#: What is fingerprinted at each step, in the order in which a difference can arise.
PARTS = ("weights", "gradient", "step")
_COLUMNS = "update, then the norm and a projection of: the weights, the gradient, the step"


class Fingerprint(NamedTuple):
    norm: float
    projection: float

    def distance(self, other: Fingerprint) -> float:
        """An estimate of the norm of the two tensors' difference."""
        gaps = abs(self.norm - other.norm), abs(self.projection - other.projection)
        return max(gaps) if math.isfinite(sum(gaps)) else math.inf


class Step(NamedTuple):
    #: Counted from 1, over all the optimisers of a process.
    update: int
    weights: Fingerprint
    gradient: Fingerprint
    step: Fingerprint

    @classmethod
    def rounded(cls, update: int, values: Sequence[float]) -> Step:
        a, b, c, d, e, f = (float(f"{value:.7g}") for value in values)
        return cls(update, Fingerprint(a, b), Fingerprint(c, d), Fingerprint(e, f))

    @property
    def values(self) -> tuple[float, ...]:
        return (*self.weights, *self.gradient, *self.step)


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    steps: list[Step]


class Recording(NamedTuple):
    tensors: list[Tensor]
    versions: dict[str, str]
    device: str
    #: The modules of the classes whose methods stepped an optimiser.
    trainers: list[str]
    #: These are not stored: torch's seeds, whether a process used torch without training, and
    #: whether any weights have only 16 bits.
    seeds: Sequence[int] = ()
    has_workers: bool = False
    is_coarse: bool = False

    @property
    def updates(self) -> int:
        return max(tensor.steps[-1].update for tensor in self.tensors)

    def check_finite(self) -> None:
        steps = ((step, tensor.name) for tensor in self.tensors for step in tensor.steps)
        if broken := [(s.update, name) for s, name in steps if not math.isfinite(sum(s.values))]:
            update, name = min(broken)
            raise UsageError(f"{name} or its gradient is NaN or infinite at update {update}")


#: For each update, how far apart two runs were in each of `PARTS`, as a share of its size: in the
#: tensor that differed most, then in the median one.
Spread = list[list[float]]


class Snapshot(NamedTuple):
    command: list[str]
    #: Where the command runs, from the folder of the file.
    directory: str
    recording: Recording
    spread: Spread
    #: The command ended by itself, and was not stopped.
    is_whole: bool = False

    def write(self, path: Path) -> None:
        recording = self.recording
        tensors = [
            {"name": name, "shape": shape, "steps": [[s.update, *s.values] for s in steps]}
            for name, shape, steps in recording.tensors
        ]
        content = {
            "format": FORMAT_VERSION,
            "command": self.command,
            "directory": self.directory,
            "is_whole": self.is_whole,
            "device": recording.device,
            "package_versions": recording.versions,
            "trainers": recording.trainers,
            "spread": self.spread,
            "columns": _COLUMNS,
            "tensors": tensors,
        }
        text = json.dumps(content, indent=1)
        text = re.sub(r"\[\n([\d\s,.e+-]+)\]", lambda row: f"[{' '.join(row[1].split())}]", text)
        replace_file(path, f"{text}\n".encode())

    @classmethod
    def read(cls, path: Path) -> Snapshot:
        if not path.is_file():
            raise UsageError(
                f"there is no {path}. Record one in the old environment, with "
                "`unilab-migrate snapshot -- COMMAND`"
            )
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB")
        try:
            content = json.loads(path.read_bytes())
            if _typed(content["format"], int) > FORMAT_VERSION:
                raise UsageError(f"{path} was written by a newer unilab-migrate; use that")
            return _parsed(content)
        except KeyError as error:
            raise UsageError(f"{path} is not a snapshot: it has no {error}") from None
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise UsageError(f"{path} is not a snapshot: {error}") from None


def _parsed(content: dict[str, Any]) -> Snapshot:
    tensors = []
    for entry in _typed(content["tensors"], list):
        steps = [Step.rounded(_typed(n, int), _numbers(rest, 6)) for n, *rest in entry["steps"]]
        numbers = [step.update for step in steps]
        if not steps or numbers[0] < 1 or numbers != sorted(numbers):
            raise ValueError("a tensor's updates are missing or out of order")
        tensors.append(Tensor(_typed(entry["name"], str), tuple(_all(entry["shape"], int)), steps))
    command, directory = _all(content["command"], str), _typed(content["directory"], str)
    if not tensors or not command or "\0" in "".join([*command, directory]):
        raise ValueError("it has no updates, or no command that can be run")
    if max(t.steps[-1].update for t in tensors) > sum(len(t.steps) for t in tensors):
        raise ValueError("some of its updates are missing")
    versions = _typed(content["package_versions"], dict)
    _all(list(versions.values()), str)
    device, trainers = _typed(content["device"], str), _all(content["trainers"], str)
    spread = [_numbers(row, 2 * len(PARTS)) for row in _typed(content["spread"], list)]
    recording = Recording(tensors, versions, device, trainers)
    return Snapshot(command, directory, recording, spread, content.get("is_whole") is True)


def _typed(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{str(value)[:40]!r} is not of type {kind.__name__}")
    return value


def _all(values: Any, kind: type) -> list[Any]:
    return [_typed(value, kind) for value in _typed(values, list)]


def _numbers(values: Any, length: int) -> list[float]:
    if len(_typed(values, list)) != length or not all(map(math.isfinite, values)):
        raise ValueError(f"a row does not have {length} finite numbers")
    return values
