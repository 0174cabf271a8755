"""The keys that the index of settings looks for, and what is known of the configs around them."""

import re
from collections.abc import Collection, Mapping
from functools import cache, cached_property
from typing import NamedTuple

from unilab_migrate.analysis.config.groups import ConfigGroups, Package
from unilab_migrate.analysis.config.settings import BASE_CONFIG, Config, Setting
from unilab_migrate.dotted import leaf, prefixes_of, root
from unilab_migrate.engine.project import Project
from unilab_migrate.syntax.kinds import DOCS
from unilab_migrate.syntax.source import SourceFile

#: In a new key, it stands for the value of another setting.
PLACEHOLDER = re.compile(r"\{([\w.]+)\}")
_REFERENCE = re.compile(rb"""\b(\w+): *["']?\$\{\.*([\w.]+)\}""")


class OldKey(NamedTuple):
    """A full key, cut before and after the old key that it holds."""

    #: Empty, or with its last dot. One file may configure several runs, each under a scope.
    scope: str
    old: str
    field: str


class Schema:
    """A migration overrides the attributes and hooks here to describe its library's configs."""

    #: The keys right under an old key. A mapping under one of them is a value, as in a sweep.
    fields: Collection[str] = ()
    #: Other keys that bear on what becomes of an old one.
    evidence: Collection[str] = ()
    #: The keys whose values may choose a new key.
    selectors: Collection[str] = ()

    def __init__(self, project: Project, moves: Mapping[str, str | None]) -> None:
        #: The new key for each old one, or None for one that is dropped.
        self.project, self.moves = project, moves
        #: The last part of each old key, by which its spellings are found.
        self.words = {leaf(old) for old in moves}
        #: The first part of each old key that has several.
        self.sections = {root(old) for old in moves if "." in old}
        news = [new for new in moves.values() if new]
        self.selectors = {*self.selectors, *PLACEHOLDER.findall(" ".join(news))}
        watched = [*moves, *self.evidence, *self.selectors]
        #: In code, a key is taken to start at one of these names.
        self.anchors = {root(key) for key in watched if "." in key or key not in moves}
        keys = "|".join(
            PLACEHOLDER.sub(lambda _: r"\w+", key).replace(".", r"\.") for key in (*watched, *news)
        )
        self.matters = cache(re.compile(rf"(?:.*\.)?(?:{keys})(?:\..+)?").fullmatch)
        self.word_pattern = re.compile(rf"\b(?:{'|'.join(self.words)})\b")
        self.occurs_in = self.word_pattern.search
        self.old_key = cache(self._old_key)
        self.groups = ConfigGroups(project)

    def _old_key(self, key: str) -> OldKey | None:
        """The longest old key that starts `key`, or else the last one inside it."""
        parts = key.split(".")
        for start in (0, *range(len(parts) - 1, 0, -1)) if self.occurs_in(key) else ():
            scope, rest = ".".join([*parts[:start], ""]), ".".join(parts[start:])
            old = next((prefix for prefix in prefixes_of(rest) if prefix in self.moves), None)
            is_new = old and f".{scope}{old}".endswith(f".{self.moves[old]}") and scope
            if old and not is_new and ("." in old or not scope):
                return OldKey(scope, old, rest[len(old) + 1 :])
        return None

    @cached_property
    def references(self) -> dict[str, set[str]]:
        """For each key, the names of the entries `name: ${key}`. Code may hold them as text."""
        found: dict[str, set[str]] = {}
        files = (file for file in self.project.containing("${") if file.kind not in DOCS)
        for name, key in (pair for file in files for pair in _REFERENCE.findall(file.data)):
            found.setdefault(key.decode(), set()).add(name.decode())
        return found

    def canonical(self, dotted: str) -> str:
        """A key as the rules spell it, for a library that has several spellings."""
        return dotted

    def is_structure(self, name: str) -> bool:
        """Whether a block of this name goes once it is empty. A run's name stays, as `{}`."""
        return any(leaf(name) in old.split(".")[:-1] for old in self.moves)

    def mounts(self, file: SourceFile, top: Mapping[str, object]) -> list[Package]:
        """Where Hydra mounts a file with no `@package` header, given its top-level entries."""
        return self.groups.packages(file)

    def base(self, name: str | None, settings: Config, is_final: bool) -> Config:
        """What a base config brings, given the settings of the project's file of that name.

        `is_final` says that a command names it, so that no other config can build on it.
        """
        return [Setting(BASE_CONFIG, name), *settings]

    def group_choice(self, group: str, package: str, choice: str | None) -> Setting | None:
        """What the entry `group@package: choice` of a `defaults` list says by itself."""
        return Setting(group, choice) if self.matters(group) else None

    def section_in_class(self, path: tuple[str, ...], classes: list[str]) -> str | None:
        """The section that an attribute holds in a class with this name and these bases."""
        return None

    def is_config(self, above: tuple[str, ...], key: str, how: str) -> bool | None:
        """Whether code that looks up an old key reads a config. None if there is no telling.

        `above` is the variable's name and the steps before the key. `how` is "attribute", "item"
        or "function".
        """
        return None
