"""The rules for upstream's own API, from its wheels."""

from collections.abc import Sequence
from functools import cached_property

from unilab_migrate.derive.api import Api, is_public
from unilab_migrate.derive.rules import derive_rules
from unilab_migrate.derive.sources import Sources
from unilab_migrate.dotted import is_within, leaf, root
from unilab_migrate.names import NEW_PACKAGE, OLD_PACKAGE, resolve
from unilab_migrate.syntax.rule_file import RuleFile

#: For much-used names, the successors that changed too much for `derive` to find them.
_ADVICE = {
    "BackendAdapter": "See unilab.base.config_adapter.EnvConfigAdapter",
    "_types": "See unilab.managers.types",
}


class _Release(Api):
    """Tasks build on private modules and hooks too, and patch what the scripts took from uni_rl."""

    def covers(self, path: str) -> bool:
        return "__" not in path

    @cached_property
    def incidental(self) -> list[str]:
        borrowed = (path for path, source in self.imports.items() if root(source) == OLD_PACKAGE)
        private = (path for path in self.definitions if self.covers(path) and not is_public(path))
        return sorted({*super().incidental, *borrowed, *private} - {*self.public})


def rules_for(older: Sequence[Sources], goal: Sources) -> RuleFile:
    releases = [_Release(sources) for sources in older]
    rules = derive_rules("upstream", releases, Api(goal, releases))
    rules.steps["alias"].clear()  # Only renames need them.
    for steps in rules.steps.values():  # The name table covers `unilab.rl`.
        steps[:] = [s for s in steps if not is_within(s.get("old") or s["name"], NEW_PACKAGE)]
    for step in rules.steps["removed"]:
        if advice := _ADVICE.get(leaf(step["name"])):
            step["advice"] = advice
        elif root(source := step.get("advice", "").removeprefix("See ")) == OLD_PACKAGE:
            del step["advice"]  # The project is leaving that package.
            if home := resolve(source, "upstream"):
                step["advice"] = f"See {home}"
    return rules
