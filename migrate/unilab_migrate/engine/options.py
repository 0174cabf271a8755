"""The codemod's options, from the command line and from `[tool.unilab-migrate]`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from unilab_migrate.catalog import RULES, RuleEntry
from unilab_migrate.engine.assumptions import parse_assumptions
from unilab_migrate.engine.errors import UsageError

CHOICES = {
    "target": ("here", "beside", "upstream"),
    "engine": ("megatron", "veomni", "torch"),
    "output_format": ("text", "json", "github"),
}
_LISTS = ("select", "ignore", "exclude", "assume", "rules")


class Options(NamedTuple):
    """None and empty mean "not given"."""

    select: Sequence[str] = ()
    ignore: Sequence[str] = ()
    exclude: Sequence[str] = ()
    target: str | None = None
    requirement: str | None = None
    assume: Sequence[str] = ()
    engine: str | None = None
    output_format: str | None = None
    #: The paths of rule files.
    rules: Sequence[str] = ()
    #: These run code, so only the command line may name them.
    libcst: Sequence[str] = ()

    def over(self, fallback: Options) -> Options:
        """These options, with `fallback` for each one not given. Excludes are kept apart."""
        given = {name: value for name, value in self._asdict().items() if value}
        given.setdefault("ignore", [name for name in fallback.ignore if name not in self.select])
        if fallback.select and not self.select:
            brought = (name for name in self.known_rules() if name not in RULES)
            given["select"] = [*fallback.select, *brought]
        given |= {"exclude": self.exclude, "assume": [*fallback.assume, *self.assume]}
        return fallback._replace(**given)

    @property
    def assumed(self) -> dict[str, str]:
        """The specifier that the user states for each library."""
        return parse_assumptions(self.assume)

    def known_rules(self) -> dict[str, RuleEntry]:
        """The built-in rules, and those that the user brings."""
        known = dict(RULES)
        if self.rules or self.libcst:
            from unilab_migrate.engine.user_rules import from_libcst, from_rule_file

            files = dict.fromkeys(Path(path).resolve() for path in self.rules)
            for entry in (*map(from_rule_file, files), *map(from_libcst, self.libcst)):
                if known.setdefault(entry.name, entry) is not entry:
                    raise UsageError(f"two rules are called {entry.name!r}: rename one")
        return known

    def selected(self, known: dict[str, RuleEntry]) -> list[RuleEntry]:
        for name in (*self.select, *self.ignore):
            if name not in known:
                raise UsageError(f"there is no rule {name!r}; the rules are {', '.join(known)}")
        names = set(self.select or (name for name, rule in known.items() if not rule.inverse_of))
        names -= set(self.ignore)
        names -= {known[name].inverse_of for name in names}
        return [rule for name, rule in known.items() if name in names]

    def check_requirement(self) -> None:
        """Refuse a malformed `requirement` or `assume`, before any rule runs."""
        parse_assumptions(self.assume)
        if self.requirement is None:
            return
        from packaging.requirements import InvalidRequirement, Requirement

        try:
            Requirement(self.requirement)
        except InvalidRequirement:
            raise UsageError(
                f"{self.requirement!r} is not a requirement; write one such as "
                "'unilab==1.4.0+rl' or 'unilab @ git+https://example.org/unilab.git'"
            ) from None


def read_options(pyproject: Path) -> Options:
    """The options in a project's `pyproject.toml`, which need not exist."""
    try:
        data = pyproject.read_bytes() if pyproject.is_file() else b""
    except OSError as error:
        raise UsageError(f"{pyproject} could not be read: {error.strerror}") from None
    prefix = b"" if b"[tool]" in data else rb"tool\W+"
    if not re.search(prefix + b"unilab[-_]migrate", data):
        return Options()
    from unilab_migrate.syntax.toml import BadToml, parse_toml

    try:
        tools = parse_toml(data.decode("utf-8-sig"))["tool"]
        table = tools["unilab_migrate" if "unilab_migrate" in tools else "unilab-migrate"]
    except (KeyError, TypeError):
        return Options()
    except (UnicodeError, BadToml) as error:
        line = getattr(error, "line", 1)
        raise UsageError(f"{pyproject} is not valid TOML at line {line}: {error}") from None
    if not isinstance(table, dict):
        raise UsageError(f"{pyproject}: [tool.unilab-migrate] must be a table")
    values = {key.replace("-", "_"): value for key, value in table.items()}
    for name, value in values.items():
        if fault := _fault(name, value):
            key = name.replace("_", "-")
            raise UsageError(f"{pyproject}: {key!r} in [tool.unilab-migrate] {fault}")
    rules = [str((pyproject.parent / path).resolve()) for path in values.pop("rules", ())]
    return Options(**values, rules=rules)


def _fault(name: str, value: Any) -> str | None:
    if name == "libcst":
        return "would run code, so it is taken only on the command line, as --libcst"
    if name not in Options._fields:
        return f"is not an option; they are {', '.join(Options._fields[:-1]).replace('_', '-')}"
    if name in _LISTS:
        is_list = isinstance(value, list) and all(isinstance(item, str) for item in value)
        return None if is_list else "must be a list of strings"
    if name in CHOICES:
        return None if value in CHOICES[name] else f"must be one of {', '.join(CHOICES[name])}"
    return None if isinstance(value, str) else "must be a string"
