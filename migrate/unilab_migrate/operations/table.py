"""What the operations ask about a library's change: where names went, and what classes lost."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any, NamedTuple

from unilab_migrate.dotted import leaf, parent

_PATH = re.compile(r"\w+(?:\.\w+)*(?::\w+(?:\.\w+)*)?")


class Name(NamedTuple):
    """The old module or name that a dotted path starts with."""

    old: str
    """As the path spells it."""
    origin: str
    """Where it was defined, which differs for re-exports and names a module merely imported."""
    new: str | None
    """None when the target has no successor."""
    is_module: bool = False


class NameTable(ABC):
    """Classes and functions are keyed by one path each, called their origin."""

    #: The new path of each origin. None if it has no successor.
    homes: dict[str, str | None]
    #: By new path, the origins that went there.
    origins: dict[str | None, list[str]]
    #: "renamed" gives the new name of each `origin.member`. "lacks" and "gains" list the members
    #: that an origin lost and gained. "calls" says how each callable's parameters changed.
    derived: dict[str, Any]
    #: The old packages whose names went to many places, though they have a successor.
    packages: Collection[str] = ()
    #: The old paths whose imports keep the variable's name, as in `import gymnasium as gym`.
    kept_names: Collection[str] = ()
    #: The lost members whose name no class of the new release has.
    unique: Collection[str] = ()

    @abstractmethod
    def find(self, path: str) -> Name | None:
        """What a dotted path starts with, or None when it is not an old path."""

    @abstractmethod
    def module_homes(self, module: str) -> list[str]:
        """The modules that took an old module's names, its main successor first."""

    @abstractmethod
    def moved_whole(self, module: str) -> bool:
        """Whether one module now offers every name of the old one, spelled as before."""

    @abstractmethod
    def advice(self, path: str) -> str:
        """One sentence on an old path that has no successor: why, and what to do."""

    def see_modules(self, modules: Iterable[str]) -> None:  # noqa: B027
        """Take note of paths that the code at hand imports as modules."""

    def holder(self, name: Name) -> str | None:
        """Where to patch a name so that the code which used it sees the patch."""
        return name.new

    def is_bypassed(self, name: Name) -> bool:
        """Whether the code that used it would miss a patch even there."""
        return False

    def merely_imported(self, module: str) -> Collection[str]:
        """The names that an old module offered without defining them."""
        return ()

    def is_known(self, name: Name) -> bool:
        """Whether the library is known to have had the name."""
        return name.origin in self.homes

    def may_be_module(self, name: Name) -> bool:
        """Whether a name that is not known to be a module could still be one."""
        return False

    def called_now(self, origin: str) -> str:
        return leaf(self.homes.get(origin) or origin)

    def spellings(self, origin: str) -> set[str]:
        """What a class or function was and is called."""
        return {leaf(origin), self.called_now(origin)}

    @cached_property
    def _defined(self) -> dict[str, dict[str, str | None]]:
        by_module: dict[str, dict[str, str | None]] = {}
        for old, new in self.homes.items():
            by_module.setdefault(parent(old), {})[leaf(old)] = new
        return by_module

    def defined_in(self, module: str) -> dict[str, str | None]:
        """The home of each public name that a module defined."""
        return self._defined.get(module, {})

    def member(self, origin: str, name: str) -> str | None:
        """What a method of an old class is called now. None when the target lacks it."""
        if name in self.derived["lacks"].get(origin, ()):
            return None
        return self.derived["renamed"].get(f"{origin}.{name}", name)

    def resolve(self, path: str, patched: bool = False) -> str | None:
        """The new spelling of `a.b.c` or `a.b:c`: itself if not old, None with no successor."""
        if not _PATH.fullmatch(path):
            return None if self.find(path) else path
        dotted = path.replace(":", ".")
        name = self.find(dotted)
        if name is None:
            return path
        rest = dotted[len(name.old) :].split(".")[1:]
        if patched and not rest and self.is_bypassed(name):
            return None
        # An attribute is the same object by whichever module its owner is reached.
        new = self.holder(name) or (None if patched and not rest else name.new)
        member = self.member(name.origin, rest[0]) if rest else ""
        if new is None or member is None:
            return None
        if len(name.old) <= path.find(":"):  # The name is itself the module, or a package of it.
            return new + path[len(name.old) :]
        if ":" in path and not name.is_module and "." in new:
            new = f"{parent(new)}:{leaf(new)}"
        return ".".join([new, member, *rest[1:]]) if rest else new
