"""Keeps a project whose key has moved off verl 0.7, which would run it without replay."""

import re

from unilab_migrate.analysis.requirements.versions import Sighting, requirements_on
from unilab_migrate.engine.rule import Rule
from unilab_migrate.operations import entries
from unilab_migrate.syntax.dependencies import Dependency
from unilab_migrate.syntax.excerpt import CannotEmbed
from unilab_migrate.syntax.fragment import Fragment

_FLOOR = ">=0.8"
_WHY = "verl 0.7 ignores the engine's key, and would run without replay"


def require_new_verl(rule: Rule, fragment: Fragment, offset: int) -> None:
    """Raise each requirement that lets in both releases. Failing that, ask at the given site."""
    raised = [
        _raise(rule, listing, entry)
        for listing, entry in requirements_on(rule.project, "verl")
        if Sighting("verl", "pin", "", entry.specifier).within(_FLOOR) is None
    ]
    rule.unknown_versions.add("verl")
    if not (raised and all(raised)):
        message = (
            "nothing shows which release of verl is in use, so the key moves as for the newest. "
            f"{_WHY}: make sure of verl{_FLOOR}, and state it with --assume 'verl{_FLOOR}'. "
            "On 0.7, run `unilab-migrate undo`"
        )
        rule.manual(fragment, offset, message)


def _raise(rule: Rule, listing: Fragment, entry: Dependency) -> bool:
    if entry.url or entry.is_compiled:
        return False
    clauses = [clause.strip() for clause in entry.specifier.split(",") if clause.strip()]
    if not all(re.fullmatch(r"(>=?|<=?|!=) *[\w.*]+", clause) for clause in clauses):
        return False
    kept = [clause for clause in clauses if not clause.startswith(">")]
    new = entries.Wanted("verl", entry.extras, ",".join([_FLOOR, *kept]), entry.marker)
    try:
        edit = entries.replacing(listing, entry, new)
    except CannotEmbed:
        return False
    return rule.edit(listing, entry.start, f"require {new}: {_WHY}", edit)
