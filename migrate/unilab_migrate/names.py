"""The name map: where each old module and name lives in a target, or why it has no home."""

import json
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any

from unilab_migrate.dotted import is_class_name, is_within, leaf, parent
from unilab_migrate.operations.table import Name, NameTable

DATA = Path(__file__).with_name("data")
#: The targets with a column of their own. "beside", the add-on, has the paths of "here".
TARGETS = ("here", "upstream")
#: The exceptions: the simulator owns these modules, so the add-on has ours at other paths.
ADDON_MODULES = {
    "unilab.base.process_device": "unilab.rl.runtime.backend_device",
    "unilab.training.seed": "unilab.rl.runtime.config_seed",
}
#: The releases of upstream that have a rule file for their own API: the first, and the newest.
UPSTREAM_RELEASES = ("1.4.0", "1.5.2")
#: By the callee's name in this library, the keywords that do nothing here, and are deleted.
_DROPPED_KEYWORDS = dict.fromkeys(
    ("DoubleBufferOffPolicyRunner", "build_double_buffer_runner"),
    ("replay_prefetch_mode", "inference_slot_capacity", "inference_epoch"),
)
OLD_PACKAGE = "uni_rl"
NEW_PACKAGE = "unilab.rl"


def read_table(name: str) -> list[dict[str, str]]:
    header, *rows = (DATA / f"{name}.tsv").read_text(encoding="utf-8").splitlines()
    return [dict(zip(header.split("\t"), row.split("\t"), strict=True)) for row in rows]


@cache
def read_derived(name: str) -> dict[str, Any]:
    return json.loads((DATA / f"{name}.json").read_bytes())


@cache
def public_names() -> dict[str, dict[str, str]]:
    return {row["old"]: row for row in read_table("names")}


def _library_of(target: str) -> str:
    return "here" if target == "beside" else target


@cache
def needs_of(target: str) -> dict[str, str]:
    """What a target requires of the packages that its users also tend to pin."""
    column = _library_of(target)
    return {row["package"]: row[column] for row in read_table("needs") if row[column] != "-"}


def _home(row: dict[str, str], target: str) -> str | None:
    home = row[_library_of(target)]
    if target == "beside" and parent(home) in ADDON_MODULES:
        return f"{ADDON_MODULES[parent(home)]}.{leaf(home)}"
    return None if home == "-" else home


class NameMap(NameTable):
    """The map for one target."""

    def __init__(self, target: str, derived: dict[str, Any]) -> None:
        self.target = target
        self.derived = derived
        self.modules: dict[str, Any] = read_derived("modules")
        self.homes = {old: _home(row, target) for old, row in public_names().items()}
        self.origins = {}
        for old, new in self.homes.items():
            if old.startswith(OLD_PACKAGE):
                self.origins.setdefault(new, []).append(old)
        self.packages: dict[str, str] = {row["old"]: row["new"] for row in read_table("packages")}

    def module_homes(self, module: str) -> list[str]:
        """The modules that took an old module's names, the one that took most of them first."""
        if module in self.packages:
            package = self.packages[module]
            return (
                [package] if any(is_within(h or "", package) for h in self.homes.values()) else []
            )
        homes = [parent(new) for new in self.defined_in(module).values() if new]
        return sorted(set(homes), key=lambda home: (-homes.count(home), home))

    def moved_whole(self, module: str) -> bool:
        """Whether one module now offers every name of the old one, spelled as before."""
        homes = self.module_homes(module)
        if len(homes) != 1 or module in self.packages:
            return False
        return all(new == f"{homes[0]}.{name}" for name, new in self.defined_in(module).items())

    def holder(self, name: Name) -> str | None:
        """Where to patch a name so that the code which used it sees the patch.

        For a name that a module merely imported, that is the module's successor, not its home.
        """
        module, spelled = parent(name.old), leaf(name.old)
        if name.new is None or name.origin == name.old or module in self.packages:
            return name.new
        if spelled not in self.derived["imported"].get(module, ()):
            return None
        follows_rename = spelled == leaf(name.origin)
        return f"{self.module_homes(module)[0]}.{leaf(name.new) if follows_rename else spelled}"

    def is_bypassed(self, name: Name) -> bool:
        return leaf(name.old) in self.derived["bypassed"].get(parent(name.old), ())

    def find(self, path: str) -> Name | None:
        """What a dotted path starts with, or None when it is not an old path."""
        module = path
        while module and module not in self.modules:
            module = parent(module)
        if not module or path == NEW_PACKAGE:
            return None
        if module == path:
            return Name(path, path, next(iter(self.module_homes(module)), None), is_module=True)
        old = f"{module}.{path[len(module) + 1 :].partition('.')[0]}"
        origin = self.modules[module]["imports"].get(leaf(old), old)
        if module == NEW_PACKAGE and origin == old:
            return None
        if old == f"{OLD_PACKAGE}.__version__":
            return Name(old, old, None if self.target == "beside" else "unilab.__version__")
        if origin == old:
            return Name(old, old, self.homes.get(old) or self.derived["private"].get(old))
        found = self.find(origin)
        return found._replace(old=old) if found else Name(old, origin, origin)

    def merely_imported(self, module: str) -> Collection[str]:
        return self.modules.get(module, {}).get("imports", ())

    def is_known(self, name: Name) -> bool:
        """Whether any release had it. Forks add names and modules of their own."""
        private = self.modules.get(parent(name.origin), {}).get("private", ())
        is_lost = parent(name.origin) != OLD_PACKAGE and not self.module_homes(parent(name.origin))
        return (
            name.is_module or is_lost or name.origin in self.homes or leaf(name.origin) in private
        )

    def advice(self, path: str) -> str:
        """One sentence on an old path that has no successor: why, and what to do."""
        dotted = path.replace(":", ".")
        name = self.find(dotted)
        if name and dotted == name.old and self.is_bypassed(name):
            return (
                f"the code of {parent(name.old)} now lies in several modules, and a patch of "
                f"{leaf(name.old)} there would miss some of it. Patch each module that uses "
                f"{name.new}, or write a subclass."
            )
        if name and name.new and dotted == name.old:
            return (
                f"the successor of {parent(name.old)} does not import {leaf(name.old)}, so a patch "
                f"there would do nothing. Patch {name.new}, or the module that now uses it."
            )
        if name and name.new:
            member = dotted[len(name.old) + 1 :].partition(".")[0]
            return f"{name.new} has no {member}: stop using it, or write it in a subclass."
        if dotted == f"{OLD_PACKAGE}.__version__":
            return (
                "unilab.__version__ is the simulator's here: ask for this library's with "
                'importlib.metadata.version("unilab-addon").'
            )
        if name is None or not self.is_known(name):
            return (
                f"{path} is in no release of unilab-rl. If it comes from a fork, move that code "
                "into your project and import it from there."
            )
        if self.target == "beside":
            stays = f"{name.old} has no successor in the add-on, and still comes from unilab-rl"
            return f"{stays}. To move on: {self.remedy(name)}."
        where = "this unilab" if self.target == "here" else "upstream's unilab"
        message = f"{name.old} has no successor in {where}: {self.remedy(name)}."
        other = next(target for target in TARGETS if target != self.target)
        elsewhere = name_map(other).find(dotted)
        if not (elsewhere and elsewhere.new):
            return message
        if other == "upstream":
            return f"{message} It exists with --target upstream."
        return f"{message} It exists with --target beside, for simulators before 1.4."

    def remedy(self, name: Name) -> str:
        """What to do without a name."""
        for prefix, advice in _advice():
            if is_within(name.origin, prefix):
                return advice
        if name.origin in public_names():
            release = public_names()[name.origin]["last_release"]
            return f"stop using it, or copy it from unilab-rl {release} into your project"
        return "stop using it, or copy it from the unilab-rl that you have installed"


@cache
def _advice() -> list[tuple[str, str]]:
    """Advice by path, the most specific first."""
    return sorted(((row["old"], row["advice"]) for row in read_table("advice")), reverse=True)


@cache
def name_map(target: str = "here") -> NameMap:
    derived = read_derived(_library_of(target))
    calls = dict(derived["calls"])
    for old, row in public_names().items() if target != "upstream" else ():
        if dropped := _DROPPED_KEYWORDS.get(leaf(row["here"])):
            path = f"{old}.__init__" if is_class_name(old) else old
            calls[path] = calls.get(path, {}) | {"dropped": dropped}
    return NameMap(target, derived | {"calls": calls})


def resolve(path: str, target: str = "here") -> str | None:
    """The new spelling of `a.b.c` or `a.b:c`: itself if not old, None with no successor."""
    if not path.startswith((OLD_PACKAGE, NEW_PACKAGE)):
        return path
    return name_map(target).resolve(path)


def advice(path: str, target: str = "here") -> str:
    """Why `resolve` gave None, and what to do."""
    return name_map(target).advice(path)


def describe(path: str) -> str | None:
    """Where an old path went in each target, for people. None when it is not an old path."""
    name = name_map().find(path.replace(":", "."))
    if name is None:
        return None
    row = public_names().get(name.origin)
    lines = [f"{path} ({row['first_release']} to {row['last_release']})" if row else path]
    for target in ("here", "beside", "upstream") if is_within(path, OLD_PACKAGE) else TARGETS:
        names = name_map(target)
        homes = names.module_homes(name.origin) if name.is_module else []
        answer = ", ".join(homes) or names.resolve(path) or names.advice(path)
        lines.append(f"  {target}: {answer}")
    return "\n".join(lines)
