"""Carries a project over the changes to upstream's own API, which `derive` has listed."""

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any

from unilab_migrate.analysis.python.member_uses import Use
from unilab_migrate.dotted import leaf
from unilab_migrate.engine.user_rules import from_rule_file
from unilab_migrate.migrations.declared import Declared
from unilab_migrate.migrations.rl_imports.migration import RlMigration
from unilab_migrate.names import DATA, UPSTREAM_RELEASES
from unilab_migrate.operations.members import Members
from unilab_migrate.operations.migration import Migration
from unilab_migrate.operations.proposals import Proposal, as_one, question
from unilab_migrate.operations.receivers import Lineage
from unilab_migrate.syntax.nodes import bound_name, called_name, values_of
from unilab_migrate.syntax.python import PythonFragment
from unilab_migrate.syntax.source import SourceFile
from unilab_migrate.syntax.specifiers import overlap

_DATA, _SCENE = "unilab.base.entity.EntityData", "unilab.base.entity.EntityScene"
#: The classes whose objects only upstream makes, so that they are seldom traced. Each has the
#: attribute that holds it, or None if its lost members have names that say enough.
_HANDED_OUT = {
    _DATA: "data",
    _SCENE: "scene",
    "unilab.base.entity.Entity": None,
    "unilab.envs.manager_based_rl_env.ManagerBasedRlEnv": None,
    "unilab.envs.mdp.commands.velocity_command.UniformVelocityCommand": None,
}
#: These properties are methods now, which take a device.
_NOW_METHODS = {
    "default_joint_pos": _DATA,
    "default_joint_vel": _DATA,
    "default_root_state": _DATA,
    "gravity_vec_w": _DATA,
    "soft_joint_pos_limits": _DATA,
    "env_origins": _SCENE,
}
_STATE = "An entity's state now comes from its joint_tensor_view and body_tensor_view."
_USES_ENVS = re.compile(rb"unilab(?:\.|\s+import\s+)(?:envs|managers|tasks|base\.entity)\b")


class SimulatorChanges(Declared):
    """Its edits and findings are those of the rule that moves the project."""

    def __init__(self, migration: RlMigration) -> None:
        rule = migration.rule
        entry = from_rule_file(DATA / f"upstream-{_goal(migration)}.toml")
        entry.source.steps["removed"] += [
            {"name": f"{owner}.{name}", "advice": f"it is a method now, so write {name}(device)"}
            for name, owner in _NOW_METHODS.items()
        ]
        super().__init__(entry._replace(name=rule.name), rule.project)
        self.findings, self.edits, self.failures = rule.findings, rule.edits, rule.failures

    def wants(self, file: SourceFile) -> bool:
        return _uses_envs(file) or super().wants(file)

    def prepare(self, files: Sequence[SourceFile]) -> None:
        """Other simulators have members of the same names, so only upstream's users are asked."""
        if any(map(_uses_envs, files)):
            self._migration.always_checked = {*self._migration.always_checked, *_HANDED_OUT}

    def _check_members(self, members: Members) -> None:
        super()._check_members(_SimulatorMembers(self._migration))


def _uses_envs(file: SourceFile) -> bool:
    return file.is_program and bool(_USES_ENVS.search(file.searchable()))


def _goal(migration: RlMigration) -> str:
    """The newest, which `unilab>=1.4` installs, unless the project names an earlier series."""
    from packaging.requirements import Requirement

    first, newest = UPSTREAM_RELEASES
    series = newest.rpartition(".")[0]
    if given := migration.project.options.requirement:
        return newest if overlap(str(Requirement(given).specifier), f">={series}") else first
    return first if migration.simulator.is_within(f">={first},<{series}") else newest


class _SimulatorMembers(Members):
    def __init__(self, migration: Migration) -> None:
        super().__init__(migration)
        #: By file and class, each lost member on an untraced object that may be of that class.
        self._likely: dict[tuple[PythonFragment, str], dict[ast.AST, Proposal]] = {}

    def _check_node(self, code: PythonFragment, node: ast.AST, word: str) -> None:
        is_called = getattr(code.parent_of(node), "func", None) is node
        if not (word in _NOW_METHODS and is_called):
            super()._check_node(code, node, word)

    def _check_member(
        self, code: PythonFragment, node: ast.AST, word: str, lineage: Lineage
    ) -> None:
        """A term's base has lost its empty `reset`, but managers still call the term's own."""
        if word == "reset" and set(lineage.origins) <= set(self._lacking.get(word, ())):
            if bound_name(node) == word:
                return
            if isinstance(node, ast.Attribute) and called_name(node.value) == "super":
                lineage = self._receivers.of_receiver(code, node.value)
        super()._check_member(code, node, word, lineage)

    def _check_by_name(self, use: Use, word: str) -> None:
        code, node = use.code, use.node
        origins = [o for o in self._lacking.get(word, ()) if self._is_likely(use, word, o)]
        if not origins:
            super()._check_by_name(use, word)
        elif not code.skipped((site := question(code, node, word, word)).offset):
            self._likely.setdefault((code, origins[0]), {})[node] = site

    def _is_likely(self, use: Use, word: str, origin: str) -> bool:
        is_sought = origin in _HANDED_OUT and origin in self._migration.always_checked
        if not is_sought or word.startswith("_"):
            return False
        if holder := _HANDED_OUT[origin]:
            return any(getattr(e, "attr", "") == holder for e in values_of(use.code, use.subject))
        return not self._migration.tracer.classes.declaring(word)

    def _report_untraced(self, reached: Mapping[Any, set[str]]) -> None:
        super()._report_untraced(reached)
        for (code, origin), sites in self._likely.items():
            words = {site.message for site in sites.values()}
            parts = []
            if lost := ", ".join(sorted(words - _NOW_METHODS.keys())):
                parts.append(f"has no {lost} any more")
            if methods := sorted(words & _NOW_METHODS.keys()):
                parts.append(f"now needs the call {', '.join(f'{m}(device)' for m in methods)}")
            message = f"if this is upstream's {leaf(origin)}, it {', and '.join(parts)}."
            message += f" {_STATE}" if lost and origin == _DATA else ""
            site = as_one([site._replace(message=message) for site in sites.values()])
            self._migration.rule.manual(code, site.offset, site.message)
