"""Moves and drops settings: in YAML, interpolations, Hydra overrides and Python."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, cast

from unilab_migrate.analysis.config.mentions import Mention, reads_of_section
from unilab_migrate.analysis.config.reader import Reader
from unilab_migrate.analysis.config.schema import PLACEHOLDER, OldKey, Schema
from unilab_migrate.analysis.config.settings import Context, Site
from unilab_migrate.dotted import is_within, leaf, parent
from unilab_migrate.engine.findings import untraced
from unilab_migrate.operations.setting_edits import Fates, Move, edits_for
from unilab_migrate.syntax.kinds import DOCS
from unilab_migrate.syntax.mappings import ByHand, Entry

if TYPE_CHECKING:
    from unilab_migrate.engine.rule import Rule
    from unilab_migrate.syntax.excerpt import Edit
    from unilab_migrate.syntax.fragment import Fragment
    from unilab_migrate.syntax.yaml import YamlFragment


class Refusal(Exception):
    """A site is left to a person. Unlike that of `ByHand`, the message says what to do."""


@dataclass
class Decision:
    """A move, or with `move` None a deletion."""

    move: Move | None
    reason: str
    notes: list[str] = field(default_factory=list)


class MoveSettings:
    """`reader` is given every fragment first. A subclass may override the public methods."""

    def __init__(self, rule: Rule, schema: Schema) -> None:
        self.rule, self.schema, self.reader = rule, schema, Reader(schema)
        self.index = self.reader.index

    def finish(self) -> None:
        mentions = self.reader.finish()
        sites = [site for site in self.index.old_sites if self.is_ours(site)]
        sites.sort(key=lambda site: (site.fragment.file.name, site.fragment.position(site.offset)))
        self.report_emptied(self.apply(sites))
        for mention in filter(self.is_ours, mentions):
            self.handle_mention(mention)

    def is_ours(self, place: Site | Mention) -> bool:
        return place.fragment.file.editable and not place.fragment.skipped(place.offset)

    def advice(self, old: str) -> str:
        """What a person should do about an old key."""
        return f"write {new}" if (new := self.schema.moves[old]) else "delete it"

    def tied_to(self, site: Site) -> Iterable[Site]:
        """The sites that must stay as they are if this one does."""
        return ()

    def is_sure(self, site: Site, key: OldKey) -> bool:
        """Whether the site is the setting, and no label or key of another config."""
        language = site.fragment.language
        if key.scope or site.kind == "name" or language in ("toml", "ini"):
            return False
        if "." not in key.old:  # One word is too common to delete, or to take from a command.
            return (
                language == "yaml" and site.kind != "override" and bool(self.schema.moves[key.old])
            )
        return site.kind != "entry" or language == "yaml"

    def decide(self, context: Context, key: OldKey) -> Decision:
        """What becomes of a site in one config. Raises `ByHand` or `Refusal`."""
        first, new = context.own[0], self.schema.moves[key.old]
        if new is None:
            if first.is_read or not context.site.can_delete:
                raise Refusal(f"{key.old} is gone, and has no successor: remove this")
            return Decision(None, f"{key.old} has no effect any more")
        for selector in PLACEHOLDER.findall(new):
            if not (value := context.last_value(selector) or "").isidentifier():
                raise ByHand(f"this config does not settle the value of {selector}")
            new = new.replace(f"{{{selector}}}", value)
        if not (first.is_read or first.is_removal or context.is_tangled):
            own = {new + setting.key[len(key.old) :]: setting.spelling for setting in context.own}
            for other in (setting for setting in context.config if setting.key in own):
                is_rival = (
                    not (other.is_read or other.is_inherited) and other.spelling != own[other.key]
                )
                if is_rival and other.holds_with(first) is not False:
                    raise ByHand("the new key is set here too")
        return Decision(Move(key.old, new), f"{key.old} is now {new}")

    def handle_mention(self, mention: Mention) -> None:
        """An override is rewritten even where no command is seen to take it."""
        fragment, offset, old, _, is_plain = mention
        site, new = Site(fragment, offset, "override"), self.schema.moves[old]
        if is_plain and new and "{" not in new and self.is_sure(site, OldKey("", old, "")):
            edits = edits_for({site: Move(old, new)})
            self.rule.edit(fragment, offset, f"{old} is now {new}", *edits)
        else:
            self.report_mention(mention)

    def report_mention(self, mention: Mention) -> None:
        report = self.rule.note if mention.is_prose else self.rule.manual
        report(mention.fragment, mention.offset, self._untraced(mention.old))

    def report_emptied(self, edited: list[Site]) -> None:
        """Report the reads of each section that loses the last setting which a file gave it."""
        for section, source in self._emptied(edited).items():
            message = (
                f"{section} is left with no setting in {source}, and is read here: read what it "
                "held by the new keys, unless another config fills it."
            )
            for file in self.rule.project.containing(leaf(section)):
                is_read = file.editable and file.kind not in DOCS
                for fragment in file.fragments() if is_read else ():
                    for offset in reads_of_section(self.schema, fragment, section):
                        self.rule.manual(fragment, offset, message)

    def _emptied(self, edited: list[Site]) -> dict[str, str]:
        """The name of a file for each such section."""
        olds = {s.entry: self.key_of(s).old for s in edited if s.entry and not s.fragment.in_docs}
        arrivals = [self.schema.moves[old] or "" for old in olds.values()]

        @cache
        def is_gone(entry: Entry) -> bool:
            inner = entry.mapping.entries if entry.mapping and not entry.mapping.merged else []
            return entry in olds or (bool(inner) and all(map(is_gone, inner)))

        found: dict[str, str] = {}
        for entry, key in olds.items():
            while (holder := entry.owner.holder) and is_gone(holder):
                entry, key = holder, ".".join(key.split(".")[: -1 - entry.name.count(".")])
                if key and not any(is_within(new, key) for new in arrivals):
                    found.setdefault(key, entry.owner.fragment.file.name)
        return found

    def apply(self, sites: list[Site]) -> list[Site]:
        """Edit or report each site. Returns those that were edited."""
        decisions, refused = {}, []
        for site in sites:
            try:
                decisions[site] = self._agreed_decision(site)
            except (ByHand, Refusal) as reason:
                self._refuse(site, reason)
                refused.append(site)
        while True:
            for site in refused:
                for other in self.tied_to(site) if decisions else ():
                    if decisions.pop(other, None):
                        self._hold_back(other, site)
                        refused.append(other)
            plans, faults = _plan({site: decision.move for site, decision in decisions.items()})
            if not faults:
                break
            refused = list(faults)
            for site, fault in faults.items():
                self._refuse(site, fault)
                del decisions[site]
        groups = (({site: decisions[site] for site in fates}, edits) for fates, edits in plans)
        return [site for group, edits in groups for site in self._edit(group, edits)]

    def key_of(self, site: Site) -> OldKey:
        keys = (self.schema.old_key(s.key) for c in self.index.contexts[site] for s in c.own)
        return next(filter(None, keys))

    def _agreed_decision(self, site: Site) -> Decision:
        contexts, key = self.index.contexts, self.key_of(site)
        if site.is_doubtful or not self.is_sure(site, key):
            raise Refusal(self._untraced(key.old))
        if site.obstacle:
            raise ByHand(site.obstacle)
        first, *others = [
            self.decide(context, old)
            for context in contexts[site]
            if (old := self.schema.old_key(context.own[0].key))
        ]
        replaced = first.move.replaced if first.move else ()
        is_shared = any(len(contexts[other]) != len(contexts[site]) for other in replaced)
        if is_shared or any(other.move != first.move for other in others):
            raise Refusal(
                "several commands share this key, and need different new ones or differ in what "
                "they set there: give each its own"
            )
        if first.move and site.is_in_literal:
            held = (s.key for context in contexts[site] for s in context.config if s.is_inherited)
            # An old entry brings the block with it as it moves.
            if not any(is_within(k, parent(first.move.new)) or is_within(k, key.old) for k in held):
                raise ByHand("this config is built here with no block for the new key")
        first.notes += [note for other in others for note in other.notes]
        edits_for({site: first.move})  # A refusal must come before its neighbours are edited.
        return first

    def _edit(self, group: dict[Site, Decision], edits: list[Edit]) -> list[Site]:
        """Rewrite all of these sites, or none."""
        first = next(iter(group))
        for site, decision in group.items():
            message = decision.reason if decision.move else f"deleted: {decision.reason}"
            if not self.rule.edit(site.fragment, site.offset, message, *edits):
                for other in group.keys() - {first}:
                    self._hold_back(other, first)
                return []
            edits = edits[:1]  # They are all made. One repeat gives each further site its finding.
            for note in decision.notes:
                self.rule.note(site.fragment, site.offset, note)
        return list(group)

    def _refuse(self, site: Site, reason: Exception) -> None:
        old = self.key_of(site).old
        by_hand = f"{old} cannot be changed here, as {reason}: {self.advice(old)} by hand"
        message = by_hand if isinstance(reason, ByHand) else str(reason)
        self.rule.manual(site.fragment, site.offset, message)

    def _hold_back(self, site: Site, cause: Site) -> None:
        where = f"{cause.fragment.file.name}:{cause.fragment.position(cause.offset)[0]}"
        self.rule.manual(site.fragment, site.offset, f"change this together with {where}")

    def _untraced(self, old: str) -> str:
        return f"{untraced(old)}: if it is that setting, {self.advice(old)}."


def _plan(fates: Fates) -> tuple[list[tuple[Fates, list[Edit]]], dict[Site, ByHand]]:
    """The edits for each group of sites that change together, and the sites that have none."""
    gone = (each for site, move in fates.items() for each in (move.replaced if move else [site]))
    deleted = {site.statement[0] for site in gone if site.statement}
    plans: dict[Fragment, list[tuple[Fates, list[Edit]]]] = {}
    faults: dict[Site, ByHand] = {}
    for sites in _interlocking(fates):
        group = {site: fates[site] for site in sites}
        try:
            plans.setdefault(sites[0].fragment, []).append((group, edits_for(group, deleted)))
        except ByHand as reason:
            faults |= dict.fromkeys(sites, reason)
    for fragment, groups in plans.items():
        own = {site: move for group, _ in groups for site, move in group.items()}
        if fragment.language == "yaml" and any(site.entry for site in own):
            from unilab_migrate.operations.reload_check import loads_as_planned

            edits = [edit for _, edits in groups for edit in edits]
            if not loads_as_planned(cast("YamlFragment", fragment), own, edits):
                faults |= dict.fromkeys(own, ByHand("the file would not load as the same data"))
    return [plan for groups in plans.values() for plan in groups], faults


def _interlocking(sites: Iterable[Site]) -> Iterable[list[Site]]:
    """Group the entries of each mapping, with the sites in their values."""
    tops: dict[Site, Hashable] = {}
    for site in sites:
        if mapping := site.entry and site.entry.owner:
            while mapping.holder:
                mapping = mapping.holder.owner
            tops |= dict.fromkeys([site, *site.inner], mapping)
    groups: dict[Hashable, list[Site]] = {}
    for site in sites:
        groups.setdefault(tops.get(site, site), []).append(site)
    return groups.values()
