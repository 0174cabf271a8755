"""What the variables of a script may hold at each point, as it is read from top to bottom."""

from __future__ import annotations

from dataclasses import replace

from unilab_migrate.analysis.config.index import Index
from unilab_migrate.analysis.config.settings import (
    MARKS,
    MAX_SETTINGS,
    NEXT_COMMAND,
    UNSEEN,
    Guard,
    Setting,
    under,
)

_MAX_BRANCHES = 64
_MAX_MARKS = 16


class TooTangled(Exception):
    """Following a script would take far longer than reading it."""


def bounded(settings: list[Setting]) -> list[Setting]:
    if len(settings) > MAX_SETTINGS:
        raise TooTangled
    return settings


def _stated(settings: list[Setting]) -> list[Setting]:
    return [setting for setting in settings if setting.key and setting.key not in MARKS]


def _thinned(settings: list[Setting]) -> list[Setting]:
    """Each `x="$x ..."` in a branch doubles the marks, and only a command's first three tell."""
    if sum(setting.key in MARKS for setting in settings) <= _MAX_MARKS:
        return settings
    kept: list[Setting] = []
    marks: list[str] = []
    for setting in settings:
        if setting.key not in MARKS:
            kept.append(setting)
            marks = [] if setting.key == NEXT_COMMAND else marks
        elif len(marks) < 3 and setting.key not in marks[-1:]:
            kept.append(Setting(setting.key, None))
            marks.append(setting.key)
    return kept


class Variables:
    """Each variable's settings. Its own text is among them, as a setting with no key."""

    def __init__(self, index: Index, outer: Variables | None = None) -> None:
        self._index = index
        self.held: dict[str, list[Setting]] = dict(outer.held) if outer else {}

    def assign(
        self, name: str, settings: list[Setting], guard: Guard, text: str | None = None
    ) -> None:
        survivors = [
            replace(old, unless=(*old.unless, guard))
            for old in self._held_by(name)
            if not guard <= old.when
        ]
        if any(len(old.unless) > _MAX_BRANCHES for old in _stated(survivors)):
            raise TooTangled
        self._hold(name, survivors + under(guard, [Setting("", text), *settings]))

    def extend(
        self, name: str, settings: list[Setting], guard: Guard, text: str | None = None
    ) -> None:
        self._hold(name, self._held_by(name) + under(guard, [Setting("", text), *settings]))

    def lose_sight(self, guard: Guard) -> None:
        """Code that is not followed may add to any variable."""
        unseen = Setting(UNSEEN, None, when=guard)
        self.held = {name: _thinned([*self._held_by(name), unseen]) for name in self.held}

    def lose_texts(self, guard: Guard) -> None:
        """Code that the caller chooses may give any variable another value."""
        for name, held in self.held.items():
            if all(setting.key or setting.value is not None for setting in held):
                self.held[name] = [*held, Setting("", None, when=guard)]

    def _held_by(self, name: str) -> list[Setting]:
        """Until the script sets it, a variable holds whatever its caller put there."""
        return self.held.get(name) or [Setting(UNSEEN, None)]

    def _hold(self, name: str, held: list[Setting]) -> None:
        held = _thinned(held)
        keyed = [setting for setting in held if setting.key]
        if len(held) - len(keyed) > _MAX_BRANCHES:  # so many texts are as good as an unknown one
            held = [Setting("", None), *keyed]
        self.held[name] = bounded(held)
        self._index.add_if_unused(_stated(keyed))

    def settings(self, name: str, guard: Guard) -> list[Setting]:
        return under(guard, [setting for setting in self._held_by(name) if setting.key])

    def literal(self, name: str, guard: Guard) -> str | None:
        """The variable's text, when it can only be one."""
        here = Setting("", None, when=guard)
        texts = [(s.value, s.holds_with(here)) for s in self.held.get(name, ()) if not s.key]
        possible = {text for text, holds in texts if holds is not False}
        is_set = any(holds for _, holds in texts)
        return possible.pop() if is_set and len(possible) == 1 else None
