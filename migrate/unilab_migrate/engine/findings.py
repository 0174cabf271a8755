"""What a run says about each site, and what it would change."""

from pathlib import Path
from typing import NamedTuple

from unilab_migrate.syntax.source import Splice


class Finding(NamedTuple):
    path: Path
    line: int
    column: int
    rule: str
    #: "edit", "note", "manual" or "error".
    kind: str
    message: str


class Change(NamedTuple):
    """One file's new bytes."""

    path: Path
    before: bytes
    after: bytes
    splices: list[Splice]


class Plan:
    """Everything that a run would do. Making one writes nothing."""

    def __init__(self) -> None:
        self.changes: list[Change] = []
        self.findings: list[Finding] = []
        #: What the rules add to the summary line.
        self.remarks: list[str] = []
        #: By project root, the libraries whose version had to be assumed.
        self.unknown_versions: dict[Path, set[str]] = {}
        self.files_read = 0

    def error(self, path: Path, message: str) -> None:
        self.findings.append(Finding(path, 1, 1, "files", "error", message))

    def withdraw(self, causes: dict[Path, str]) -> None:
        """Give up on some files: an error takes the place of each one's edits."""
        self.changes = [change for change in self.changes if change.path not in causes]
        self.findings = [f for f in self.findings if f.kind != "edit" or f.path not in causes]
        for path, cause in causes.items():
            self.error(path, f"left unchanged: {cause}")


def untraced(old: str) -> str:
    """What every operation says where it cannot tell what an old name stands for."""
    return f"the old name {old} still occurs here, and could not be traced"
