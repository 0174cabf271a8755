"""Reports plug-ins that have moved to `unilab.rl` and that upstream's scripts will not take.

Before 1.4 those scripts import `uni_rl`. Their PPO and APPO accept any class of the right shape.
"""

import ast
import re
import shlex
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from unilab_migrate.analysis.python.accesses import as_access
from unilab_migrate.analysis.python.values import Imported
from unilab_migrate.dotted import is_within
from unilab_migrate.migrations.rl_imports.migration import RlMigration
from unilab_migrate.names import OLD_PACKAGE
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.kinds import is_test
from unilab_migrate.syntax.nodes import called_name, is_stored, text_of
from unilab_migrate.syntax.python import PythonFragment

_KEYS = ("runtime_resolver", "actor_adapter_modules")
_SETS_PLUGIN = (
    rf"""(?m)^[^#\n]*?\b({"|".join(_KEYS)})["']?[ \t]*[:=]"""
    r"""(?:[ \t\["']*|\s*- +["']?)(?!null\b|None\b)\w"""
)
_TASK_CONFIG = r"(?:(?P<folder>.*)/)?task/(?P<task>[^/]+/[^/]+)\.ya?ml"
_ALGORITHM = r"(?<![a-z])(flashsac|sac|td3|appo|ppo)(?![a-z])"
_RUNS_SCRIPTS = (
    rb"unilab[./](?:scripts|cli)\b|train_(?:rsl_rl|appo|sac|flashsac|td3)\b"
    rb"""|(?<!unilab )train --algo|["']unilab\.tasks["']|UNILAB_EXTRA_REGISTRY_PACKAGES"""
)

_OFF_POLICY_HOOKS = ("uni_rl.offpolicy.runtime.OffPolicyRuntime", "uni_rl.offpolicy.actor_adapter")
_STAY = "To stay on their script, undo this run and --exclude the plug-in's files."
_MOST_COMMANDS = 3


class _Config(NamedTuple):
    """A place that selects a plug-in."""

    fragment: Fragment
    offset: int
    algorithm: str | None

    @property
    def task(self) -> re.Match[str] | None:
        return re.fullmatch(_TASK_CONFIG, self.fragment.file.name)

    def command(self, default_algorithm: str) -> str:
        if (task := self.task) is None:
            return _generic_command(self.algorithm or default_algorithm)
        options = ["--task", task["task"], "--config-dir", task["folder"] or "."]
        return shlex.join(
            ["unilab", "train", "--algo", self.algorithm or default_algorithm, *options]
        )


def _generic_command(algorithm: str) -> str:
    return f"unilab train --algo {algorithm} --task TASK/SIM"


class Plugins:
    """Each finding asks for a change of habit, so only the run that moves the code gives it."""

    def __init__(self, migration: RlMigration) -> None:
        self._migration, self._rule = migration, migration.rule

    def report(self, visited: Sequence[PythonFragment]) -> None:
        self._report_off_policy()
        self._report_ppo_resolvers()
        for code in visited if self._runs_scripts else ():
            if not (code.in_docs or is_test(code.file.name)):
                with self._rule.guarding(code.file):
                    self._report_patches(code)

    def _moved(self, *packages: str) -> list[tuple[Fragment, int]]:
        sites = self._migration.moved.items()
        found = [
            site
            for origin, places in sites
            if any(is_within(origin, package) for package in packages)
            for site in places
        ]
        return sorted(found, key=lambda site: is_test(site[0].file.name))

    def _report_off_policy(self) -> None:
        sites = self._moved(*_OFF_POLICY_HOOKS)
        if not sites or (self._migration.builds_runner and not self._runs_scripts):
            return
        configs = [config for config in self._configs if config.algorithm in ("sac", "flashsac")]
        configs = [config for config in configs if config.task] or configs
        commands = sorted({config.command("sac") for config in configs})[:_MOST_COMMANDS]
        shown = " or ".join(f"`{command}`" for command in commands or [_generic_command("sac")])
        self._rule.manual(
            *sites[0],
            "upstream's SAC and FlashSAC scripts run on uni_rl, which refuses this library's "
            f"OffPolicyRuntime and does not see its actor adapters. Train with {shown}, and play "
            f"with `unilab eval RUN`. {_STAY}",
        )

    def _report_ppo_resolvers(self) -> None:
        if not self._moved("uni_rl.algos.rsl_rl", "uni_rl.algos.rsl_rl_runtime"):
            return
        has_runtime = bool(self._moved("uni_rl.algos.rsl_rl_runtime.RslRlPPORuntime"))
        algorithms = ("ppo", None) if has_runtime else ("ppo",)
        configs = [config for config in self._configs if config.algorithm in algorithms]
        if not configs:
            return
        is_read = self._migration.simulator.is_within("<1.3.2")
        if is_read:
            return
        doubt = "" if is_read is False else " On an earlier release their script works as before."
        for config in configs[:_MOST_COMMANDS]:
            self._rule.manual(
                config.fragment,
                config.offset,
                "from 1.3.2 on, upstream's PPO script ignores runtime_resolver, and trains "
                f"without your classes. `{config.command('ppo')}` uses them.{doubt}",
            )

    def _report_patches(self, code: PythonFragment) -> None:
        for node, path in self._patches(code):
            if self._migration.names.resolve(path):
                self._rule.manual(
                    code,
                    code.span(node)[0],
                    f"this patch of {path} now reaches this library only, and upstream's scripts "
                    f"run on uni_rl without it. Train with `{_generic_command('ALGO')}`. {_STAY}",
                )

    def _patches(self, code: PythonFragment) -> Iterator[tuple[ast.AST, str]]:
        """Each assignment into the old package, with the path of what it changes."""
        for node in code.nodes if OLD_PACKAGE in code.text else ():
            access, meanings = as_access(node), []
            is_set = is_stored(node) or called_name(node) in ("setattr", "object")
            if access and access.name and is_set and not access.is_item:
                traced = self._migration.tracer.value(code, access.owner)
                meanings = [e.dotted for e in traced if isinstance(e, Imported) and not e.is_frozen]
            elif isinstance(node, ast.Call) and node.args and called_name(node) == "patch":
                meanings = [text_of(node.args[0]) or ""]
            yield from ((node, path) for path in sorted(meanings) if is_within(path, OLD_PACKAGE))

    @cached_property
    def _runs_scripts(self) -> bool:
        """A fork's scripts are the project's own, and move with it."""
        if self._migration.simulator.fork:
            return False
        files = self._migration.project.containing("unilab", "UNILAB", "train")
        return any(re.search(_RUNS_SCRIPTS, file.searchable()) for file in files)

    @cached_property
    def _configs(self) -> list[_Config]:
        found = []
        for file in self._migration.project.containing(*_KEYS):
            is_config = file.may_run and not is_test(file.name)
            fragment = next(file.fragments(), None) if is_config else None
            if fragment and (hit := re.search(_SETS_PLUGIN, fragment.text)):
                # A project may be named after one algorithm, so the innermost folder decides.
                folder = file.name.partition("/task/")[0]
                named = re.findall(_ALGORITHM, folder) or re.findall(_ALGORITHM, hit[0])
                found.append(_Config(fragment, hit.start(1), named[-1] if named else None))
        return found
