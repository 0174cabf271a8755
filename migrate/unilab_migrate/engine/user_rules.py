"""Loads the rules that a user brings: rule files, and LibCST codemods."""

from __future__ import annotations

import argparse
import pkgutil
import runpy
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from unilab_migrate.catalog import RuleEntry
from unilab_migrate.engine.errors import UsageError
from unilab_migrate.syntax.rule_file import BadRuleFile, read_rule_file


def from_rule_file(path: Path) -> RuleEntry:
    try:
        rules = read_rule_file(path)
    except BadRuleFile as fault:
        raise UsageError(str(fault)) from None
    summary = rules.summary or f"the rules in {path.name}"
    triggers = (*rules.triggers, *sorted(map(str.lower, rules.renamed)))
    return RuleEntry(rules.name, summary, "declared:Declared", triggers, source=rules)


def from_libcst(command: str) -> RuleEntry:
    """`command` is `module:Class` or `file.py:Class`, and then the codemod's own options."""
    from libcst.codemod import Codemod

    try:
        target, *arguments = shlex.split(command)
        home, _, name = target.rpartition(":")
        found = runpy.run_path(home)[name] if home.endswith(".py") else pkgutil.resolve_name(target)
    except Exception as error:  # It is the user's code, and may raise anything.
        raise UsageError(f"the LibCST codemod {command!r} could not be loaded: {error!r}") from None
    if not (isinstance(found, type) and issubclass(found, Codemod)):
        raise UsageError(f"{target} is not a subclass of libcst.codemod.Codemod")
    parser = argparse.ArgumentParser(prog=target)
    getattr(found, "add_args", lambda parser: None)(parser)
    make: Callable[..., Any] = partial(found, **vars(parser.parse_args(arguments)))
    summary = getattr(found, "DESCRIPTION", target)
    return RuleEntry(found.__name__, summary, "libcst_codemod:LibcstCodemod", ("",), source=make)
