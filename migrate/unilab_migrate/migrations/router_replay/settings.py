"""Overrides, YAML and Python in one form: a config is a list of settings, the last winning."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.fragment import Fragment

NAME = "router_replay"
DEFAULTS = {"mode": "disabled", "record_file": "null", "replay_file": "null"}
ENGINES = ("megatron", "veomni", "torch")
ROLLOUT_FLAG = "rollout.enable_rollout_routing_replay"
#: The key of a setting that stands for `--config-name` or for an entry of `defaults`.
BASE_CONFIG = "--config-name"
#: The key of a setting that gives the engine when nothing else does.
DEFAULT_ENGINE = "--default-engine"

_OLD_KEY = re.compile(rf"((?:.*\.)?)(actor|ref)\.{NAME}(?:\.(.+))?")
_MATTERS = re.compile(
    r"(.*\.)?(model_engine|trainer\.use_legacy_worker_impl|rollout\.enable_rollout_routing_replay"
    rf"|ref\.{NAME}(\..+)?"
    rf"|actor\.(strategy|({NAME}|megatron|veomni|torch|fsdp_config|torchtitan|mindspeed)(\..+)?))"
)

#: The branches that lead somewhere, each as a conditional and the arm that was taken.
Guard = frozenset[tuple[object, int]]
ALWAYS: Guard = frozenset()


class OldKey(NamedTuple):
    scope: str
    """What stands before `actor`, with its dot: one file may configure several runs."""
    role: str
    field: str


def short_key(dotted: str) -> str:
    """A key without `actor_rollout_ref.`, which verl has and other configs leave out."""
    return dotted.replace("actor_rollout_ref.", "")


def old_key(key: str) -> OldKey | None:
    match = _OLD_KEY.fullmatch(key)
    return OldKey(match[1], match[2], match[3] or "") if match else None


def matters(key: str) -> bool:
    return _MATTERS.fullmatch(key) is not None


class Move(NamedTuple):
    """Where a site goes, which of its fields must get there, and the defaults that they replace."""

    engine: str
    fields: tuple[str, ...] = ()
    replaced: tuple[Site, ...] = ()
    is_repeated: bool = False


class Site:
    """One spelling of a `router_replay` key. `offset` is where that word starts."""

    def __init__(self, fragment: Fragment, offset: int, obstacle: str | None = None) -> None:
        self.fragment, self.offset = fragment, offset
        #: Why only a person can change it, whatever the engine.
        self.obstacle = obstacle
        self.can_delete = False
        self._removal: list[Edit] = []

    def allow_deletion(self, removal: list[Edit] | None) -> None:
        self.can_delete, self._removal = bool(removal), removal or []

    def move(self, move: Move) -> list[Edit]:
        dropped = [edit for site in move.replaced for edit in site.delete()]
        return [Edit(self.offset, self.offset, f"{move.engine}."), *dropped]

    def delete(self) -> list[Edit]:
        return self._removal

    def foresee(self, move: Move | None) -> None:
        """Learn this site's fate, a move or deletion, before any site is asked for its edits."""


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

    @property
    def is_default(self) -> bool:
        """Whether it is written as the default. A variable that holds the default may change."""
        name = self.key.rpartition(".")[2]
        defaults = ("disabled", "null", "{}") if name == NAME else (DEFAULTS.get(name),)
        return self.is_removal or name == "_target_" or self.spelling in defaults

    def holds_with(self, other: Setting) -> bool | None:
        """Whether this is in force whenever `other` is: True, never (False), or at times (None)."""
        if clash(self.when, other.when) or self._is_cut_by(other) or other._is_cut_by(self):
            return False
        survives = all(clash(cut, other.when) or cut in other.unless for cut in self.unless)
        return True if survives and self.when <= other.when else None

    def _is_cut_by(self, other: Setting) -> bool:
        return any(cut <= self.when | other.when for cut in self.unless)


def clash(first: Guard, second: Guard) -> bool:
    arms = dict(first)
    return any(arms.get(conditional, arm) != arm for conditional, arm in second)


def under(guard: Guard, settings: list[Setting]) -> list[Setting]:
    """`settings` as they are seen inside the branches of `guard`."""
    if not guard:
        return settings
    here = Setting("", None, when=guard)
    possible = (setting for setting in settings if setting.holds_with(here) is not False)
    return [replace(setting, when=setting.when | guard) for setting in possible]


def inherited(settings: list[Setting]) -> list[Setting]:
    return [replace(setting, is_inherited=True) for setting in settings]


def branch(guard: Guard) -> Guard:
    """`guard`, inside one more branch that may not be taken."""
    return guard | {(object(), 0)}
