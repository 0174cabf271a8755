"""What the variables of a script may hold at each point, as it is read from top to bottom."""

from __future__ import annotations

from dataclasses import replace

from unilab_migrate.analysis.config.index import Index
from unilab_migrate.analysis.config.settings import MAX_SETTINGS, UNSEEN, Guard, Setting, under

_MAX_BRANCHES = 64


class TooTangled(Exception):
    """Following a script would take far longer than reading it."""


def bounded(settings: list[Setting]) -> list[Setting]:
    if len(settings) > MAX_SETTINGS:
        raise TooTangled
    return settings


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
            for old in self.held.get(name, ())
            if not guard <= old.when
        ]
        if any(
            old.key not in ("", UNSEEN) and len(old.unless) > _MAX_BRANCHES for old in survivors
        ):
            raise TooTangled
        self.held[name] = survivors
        self.extend(name, settings, guard, text)

    def extend(
        self, name: str, settings: list[Setting], guard: Guard, text: str | None = None
    ) -> None:
        added = under(guard, [Setting("", text), *settings])
        held = self.held.get(name, []) + added
        keyed = [setting for setting in held if setting.key]
        if len(held) - len(keyed) > _MAX_BRANCHES:  # so many texts are as good as an unknown one
            held = [Setting("", None), *keyed]
        self.held[name] = bounded(held)
        self._index.add_if_unused(keyed)

    def settings(self, name: str, guard: Guard) -> list[Setting]:
        held = self.held.get(name) or [Setting(UNSEEN, None)]
        return under(guard, [setting for setting in held if setting.key])

    def literal(self, name: str, guard: Guard) -> str | None:
        """The variable's text, when it can only be one."""
        here = Setting("", None, when=guard)
        texts = [(s.value, s.holds_with(here)) for s in self.held.get(name, ()) if not s.key]
        possible = {text for text, holds in texts if holds is not False}
        is_set = any(holds for _, holds in texts)
        return possible.pop() if is_set and len(possible) == 1 else None
