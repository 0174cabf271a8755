"""Find which release of a distribution a record says it was made with."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from unilab_migrate.records.results import Place
from unilab_migrate.records.tree import key_name

if TYPE_CHECKING:
    from packaging.version import Version

_COMMIT_KEYS = ("commit", "git_commit")
_SUFFIXES = ("", "_version", "_git", "_commit", "_git_commit")


def _normalised(name: str) -> str:
    return name.lower().replace("-", "_").replace(".", "_")


class Sightings:
    """The places where a record names one distribution, and the versions and commits there."""

    def __init__(self, *names: str) -> None:
        self._names = names
        self._keys = {name + suffix for name in names for suffix in _SUFFIXES}
        self._initials = {name[:3] for name in names}
        self.places: list[Place] = []
        self.versions: dict[Version, Place] = {}
        self.commits: dict[str, Place] = {}

    def look_in(self, container: Any, place: Place) -> None:
        """Take note of a mapping's own keys, or of a list's own entries."""
        if not isinstance(container, dict):
            for index, entry in enumerate(container):
                if type(entry) is str or isinstance(entry, dict):
                    self.look_at_entry(entry, (*place, index))
            return
        for key, value in container.items():
            name = _normalised(key_name(key))
            if name in self._keys:
                self._note(value, (*place, key), is_commit=name.endswith(("_git", "_commit")))

    def look_at_entry(self, entry: Any, place: Place) -> None:
        """Take note of `{"name": ..., "version": ...}` or of a line from `pip freeze`."""
        if isinstance(entry, dict):
            name = entry.get("name")
            if isinstance(name, str) and _normalised(name) in self._names:
                self._note(entry, place, is_named=True)
        elif entry[:3].lower() in self._initials:
            line = re.match(r"([\w.-]+) *(?:\[[^\]]*\])? *(={1,3}|@|[<>~!]) *([^\s;=]*)", entry)
            if line and _normalised(line[1]) in self._names:
                self.places.append(place)
                if line[2] == "@":
                    self._note_commit(line[3].partition("#")[0].rpartition("@")[2], place)
                elif line[2].startswith("="):
                    self._note_version(line[3], place)

    def _note(
        self, value: Any, place: Place, is_commit: bool = False, is_named: bool = False
    ) -> None:
        if isinstance(value, dict):
            if not is_named and not any(key in value for key in ("version", *_COMMIT_KEYS)):
                return
            self._note_release(value.get("version"), place)
            for key in _COMMIT_KEYS:
                self._note_commit(value.get(key), place)
        elif isinstance(value, (list, tuple, bool)):
            return
        elif is_commit:
            self._note_commit(value, place)
        else:
            self._note_release(value, place)
        self.places.append(place)

    def _note_release(self, value: Any, place: Place) -> None:
        # The commit goes first, since a short hash such as 1a23456 is a valid version too.
        if not self._note_commit(value, place) and isinstance(value, (str, float)):
            self._note_version(str(value).strip().lstrip("="), place)

    def _note_commit(self, value: Any, place: Place) -> bool:
        text = value.strip().lower().removesuffix("-dirty") if isinstance(value, str) else ""
        if not 7 <= len(text) <= 64 or text.strip("0123456789abcdef"):
            return False
        self.commits.setdefault(text, place)
        return True

    def _note_version(self, text: str, place: Place) -> None:
        if not text.lstrip("vV")[:1].isdigit() or len(text) > 100:
            return
        from packaging.version import InvalidVersion, Version

        try:
            self.versions.setdefault(Version(text), place)
        except InvalidVersion:
            return

    def are_all_from(self, release: str) -> bool:
        """Whether a version was found, and none that is older than `release`."""
        from packaging.version import Version

        return bool(self.versions) and min(self.versions) >= Version(release)

    def distinct_commits(self) -> dict[str, Place]:
        """The commits, less those that only abbreviate another."""
        ordered = sorted(self.commits)
        pairs = zip(ordered, [*ordered[1:], ""], strict=False)
        return {short: self.commits[short] for short, full in pairs if not full.startswith(short)}
