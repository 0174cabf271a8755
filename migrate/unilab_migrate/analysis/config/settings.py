"""Overrides, YAML and Python in one form: a config is a list of settings, the last winning."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from unilab_migrate.analysis.python.accesses import Access
from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.fragment import Fragment, Span
from unilab_migrate.syntax.mappings import Entry

#: The key of a setting that stands for `--config-name` or for an entry of `defaults`.
BASE_CONFIG = "--config-name"
#: The key of a setting that marks where a second command starts in one string.
NEXT_COMMAND = ";"
#: The keys of those that mark where a shell command starts Python, and words that are out of sight.
PROGRAM, UNSEEN = "<python>", "<unseen>"
MARKS = (PROGRAM, UNSEEN)
MAX_SETTINGS = 1000

#: The branches that lead somewhere, each as a conditional and the arm that was taken.
Guard = frozenset[tuple[object, int]]
ALWAYS: Guard = frozenset()


@dataclass(eq=False)
class Site:
    """One spelling of a key. For an old key, `offset` is where its last part starts."""

    fragment: Fragment
    offset: int
    #: A "name" is a key with no value, as in a table of keys.
    kind: Literal["override", "interpolation", "entry", "lookup", "name"]
    #: Why only a person can change it.
    obstacle: str | None = None
    #: It may be something other than the setting.
    is_doubtful: bool = False
    #: The edits that delete it, if it is not an entry. None says that it has to stay.
    removal: list[Edit] | None = None
    #: The statement that `removal` deletes, and the block which that is in.
    statement: tuple[ast.stmt, list[ast.stmt]] | None = None
    #: Where an override has its `+`, `++` or `~`, or would.
    prefix: Span | None = None
    entry: Entry | None = None
    #: Where the YAML nodes in its value start that have an anchor which something uses.
    anchors: list[int] = field(default_factory=list)
    lookup: Access | None = None
    #: It is looked up in a dict literal, which has no blocks but those that it spells.
    is_in_literal: bool = False
    #: The other spellings of old keys in its value.
    inner: list[Site] = field(default_factory=list)

    @property
    def can_delete(self) -> bool:
        if self.entry:
            return not (self.obstacle or self.anchors or self.entry.is_looked_up)
        return bool(self.removal)


@dataclass(frozen=True)
class Setting:
    key: str
    #: None when it is only known at run time.
    value: str | None
    #: The value as it is written, without quotes.
    spelling: str = ""
    site: Site | None = None
    is_read: bool = False
    is_removal: bool = False
    #: It belongs to a config that this one builds on, and is only evidence here.
    is_inherited: bool = False
    when: Guard = ALWAYS
    #: The branches in which the variable that holds it is overwritten.
    unless: tuple[Guard, ...] = ()

    def holds_with(self, other: Setting) -> bool | None:
        """Whether this is in force whenever `other` is: True, never (False), or at times (None)."""
        if clash(self.when, other.when) or self._is_cut_by(other) or other._is_cut_by(self):
            return False
        survives = all(clash(cut, other.when) or cut in other.unless for cut in self.unless)
        return True if survives and self.when <= other.when else None

    def _is_cut_by(self, other: Setting) -> bool:
        return any(cut <= self.when | other.when for cut in self.unless)


Config = list[Setting]
#: Settings, each with whether it is sure to be in force (None when only at times).
Neighbours = list[tuple[Setting, bool | None]]


@dataclass(eq=False)
class Context:
    """A site's own settings, in one of the commands or configs that it is part of."""

    site: Site
    own: Config
    config: Config

    @property
    def is_tangled(self) -> bool:
        """Whether comparing each of the config's settings with all others would take too long."""
        return len(self.config) > MAX_SETTINGS

    @cached_property
    def neighbours(self) -> Neighbours:
        """The other settings that may be in force with the site's, in order."""
        others = (setting for setting in self.config if setting.site is not self.site)
        pairs = ((setting, setting.holds_with(self.own[0])) for setting in others)
        return [(setting, is_sure) for setting, is_sure in pairs if is_sure is not False]

    def last_value(self, key: str, default: str | None = None) -> str | None:
        """The value in effect for another key, or None when it is not the same in every run."""
        values = [(s.value, is_sure) for s, is_sure in self.neighbours if s.key == key]
        value, is_sure = values[-1] if values else (default, True)
        return value if is_sure else None


def clash(first: Guard, second: Guard) -> bool:
    arms = dict(first)
    return any(arms.get(conditional, arm) != arm for conditional, arm in second)


def under(guard: Guard, settings: Config) -> Config:
    """`settings` as they are seen inside the branches of `guard`."""
    if not guard:
        return settings
    here = Setting("", None, when=guard)
    possible = (setting for setting in settings if setting.holds_with(here) is not False)
    return [replace(setting, when=setting.when | guard) for setting in possible]


def inherited(settings: Config) -> Config:
    return [replace(setting, is_inherited=True) for setting in settings]


def arms(guard: Guard, count: int = 2) -> list[Guard]:
    """`guard`, inside each branch of one more conditional."""
    conditional = object()
    return [guard | {(conditional, arm)} for arm in range(count)]


def branch(guard: Guard) -> Guard:
    """`guard`, inside one more branch that may not be taken."""
    return arms(guard, 1)[0]
