"""The table of names that a rule file describes. The longest match decides a path's fate."""

from collections import defaultdict
from collections.abc import Iterable

from unilab_migrate.dotted import is_class_name, is_within, leaf, parent, prefixes_of
from unilab_migrate.operations.table import Name, NameTable
from unilab_migrate.syntax.rule_file import RuleFile


class RuleTable(NameTable):
    """The origin of a class or function is its new path."""

    def __init__(self, rules: RuleFile) -> None:
        steps = rules.steps
        self.moves: dict[str, str | None] = {step["old"]: step["new"] for step in steps["move"]}
        #: What a move leads to is new, even inside an old package.
        self.destinations = {step["new"] for step in steps["move"]}
        self.kept_names = {step["old"] for step in steps["move"] if step.get("keep_name")}
        self.derived = {"renamed": {}, "lacks": {}, "gains": {}, "calls": {}}
        self.homes, self.origins = {}, {}
        self._advice: dict[tuple[str, str], str] = {}
        self._imported: set[str] = set()
        removed = [step for step in steps["removed"] if "keyword" not in step]
        self.moves |= dict.fromkeys(step["name"] for step in removed)
        self.unique = {leaf(step["name"]) for step in removed if step.get("unique")}
        self._inside: dict[str, list[str]] = defaultdict(list)
        for old, new in self.moves.items():
            if new or not is_class_name(parent(old)):
                for module in prefixes_of(old)[1:]:
                    self._inside[module].append(old)
        self._old_spellings: dict[str | None, set[str]] = defaultdict(set)
        for old, new in self.moves.items():
            self._old_spellings[new].add(leaf(old))
        self._aliases = {
            self.path_now(step["name"]): self.path_now(step["of"]) for step in steps["alias"]
        }
        for step in steps["rename_member"]:
            self.derived["renamed"][f"{self._origin(step['class'])}.{step['old']}"] = step["new"]
        for step in steps["rename_keyword"]:
            changes = self.derived["calls"].setdefault(self._callable(step["function"]), {})
            changes.setdefault("renamed", {})[step["old"]] = step["new"]
        for step in steps["drop_keyword"]:
            changes = self.derived["calls"].setdefault(self._callable(step["function"]), {})
            changes.setdefault("dropped", []).append(step["name"])
        for step in steps["removed"]:
            self._add_removal(step["name"], step.get("keyword", ""), step.get("advice", ""))
        for alias, origin in self._aliases.items():
            if origin in self.homes:
                self.origins[alias] = [origin]
                self._old_spellings[origin] |= self.spellings(alias)

    def path_now(self, path: str) -> str:
        return self.new_path(path) or path

    def _add_removal(self, path: str, keyword: str, advice: str) -> None:
        self._advice[path, keyword] = advice = advice.strip().rstrip(".")
        if keyword:
            path = self._callable(path)
            self.derived["calls"].setdefault(path, {}).setdefault("gone", []).append(keyword)
            self._advice[path, keyword] = advice
        elif is_class_name(parent(path)):
            origin = self._origin(parent(path))
            self.derived["lacks"].setdefault(origin, []).append(leaf(path))
            self._advice[f"{origin}.{leaf(path)}", ""] = advice

    def _origin(self, path: str) -> str:
        now = self.path_now(path)
        origin = self._aliases.get(now, now)
        self.homes[origin], self.origins[origin] = origin, [origin]
        return origin

    def _callable(self, path: str) -> str:
        """A function's origin, or a method's path below its class's, by the method's old name."""
        if is_class_name(path):
            return f"{self._origin(path)}.__init__"
        if not is_class_name(parent(path)):
            return self._origin(path)
        origin, method = self._origin(parent(path)), leaf(path)
        renamed = self.derived["renamed"]
        olds = (old for old, new in renamed.items() if (parent(old), new) == (origin, method))
        key = next(olds, f"{origin}.{method}")
        calls = self.derived["calls"]
        calls[f"{origin}.{renamed.get(key, method)}"] = calls.setdefault(key, {})
        return key

    def match(self, path: str) -> str | None:
        """The old path of the rule that decides this path's fate, if one does."""
        for prefix in prefixes_of(path):
            if prefix in self.moves:
                return prefix
            if prefix in self.destinations:
                break
        return None

    def new_path(self, path: str) -> str | None:
        if (old := self.match(path)) is None:
            return path
        return None if (new := self.moves[old]) is None else new + path[len(old) :]

    @property
    def holders(self) -> set[str]:
        return {module for module in self._inside if self.match(module) is None}

    def see_modules(self, modules: Iterable[str]) -> None:
        self._imported.update(prefix for module in modules for prefix in prefixes_of(module))

    def forget_modules(self) -> None:
        """What one file imports must not change how another is edited."""
        self._imported.clear()

    def is_module(self, path: str) -> bool:
        is_top = "." not in path or "." not in (self.moves.get(path) or ".")
        return is_top or path in self._inside or path in self._imported

    def find(self, path: str) -> Name | None:
        prefixes = prefixes_of(path)
        depth = next(at for at, prefix in enumerate(prefixes) if self.is_module(prefix))
        old = prefixes[max(depth - 1, 0)]
        if self.match(old) is None:
            return None
        return Name(old, old, self.new_path(old), self.is_module(old))

    def resolve(self, path: str, patched: bool = False) -> str | None:
        new = super().resolve(path, patched)
        owner, member = parent(new or ""), leaf(new or "")
        if new is None or new == path or owner not in self.origins:
            return new
        return f"{owner}.{name}" if (name := self.member(self.origins[owner][0], member)) else None

    def module_homes(self, module: str) -> list[str]:
        if (successor := self.new_path(module)) not in (None, module):
            return [successor or ""]
        moved = ((old, self.moves[old]) for old in self._inside.get(module, ()))
        homes = [parent(new) or new for old, new in moved if new and parent(old) == module]
        return list(dict.fromkeys(filter(None, [self.new_path(module), *homes])))

    def moved_whole(self, module: str) -> bool:
        has_new_part = any(is_within(new, module) for new in self.destinations)
        is_moved = self.new_path(module) not in (None, module)
        return is_moved and module not in self._inside and not has_new_part

    def defined_in(self, module: str) -> dict[str, str | None]:
        olds = (old for old in self._inside.get(module, ()) if parent(old) == module)
        return {leaf(old): self.moves[old] for old in olds}

    def is_known(self, name: Name) -> bool:
        return name.old in self.moves or name.new in self.origins

    def may_be_module(self, name: Name) -> bool:
        return name.old in self.moves and not is_class_name(name.old)

    def spellings(self, origin: str) -> set[str]:
        return {leaf(origin), *self._old_spellings.get(origin, ())}

    def advice_for(self, path: str, keyword: str = "") -> str:
        return self._advice.get((path, keyword), "")

    def advice(self, path: str) -> str:
        dotted = path.replace(":", ".")
        old = self.match(dotted) or dotted
        if self.moves.get(old):
            old = self.path_now(dotted)
        advice = self.advice_for(old)
        return f"{old} is gone{f'. {advice}' if advice else ''}."
