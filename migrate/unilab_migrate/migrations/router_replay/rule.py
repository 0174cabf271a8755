"""Runs the rule file, except where the project's release of verl still obeys the old key."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from unilab_migrate.analysis.config.mentions import Mention
from unilab_migrate.analysis.config.schema import OldKey
from unilab_migrate.analysis.config.settings import Context, Site
from unilab_migrate.analysis.requirements.versions import Sighting, Verdict, settle, sightings
from unilab_migrate.engine import copies
from unilab_migrate.engine.rule import Rule
from unilab_migrate.migrations.router_replay.callers import Callers
from unilab_migrate.migrations.router_replay.decide import ADVICE, Case
from unilab_migrate.migrations.router_replay.layers import Layers
from unilab_migrate.migrations.router_replay.schema import NAME, VerlSchema
from unilab_migrate.operations.move_setting import Decision, MoveSettings
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.mappings import ByHand
from unilab_migrate.syntax.rule_file import read_rule_file
from unilab_migrate.syntax.source import SourceFile

# The word alone is in many identifiers, and under engines' keys that are right already.
_MAY_BE_OLD = re.compile(
    rb"router_replay\b(?<!\wrouter_replay)"
    rb"(?<!megatron\.router_replay)(?<!veomni\.router_replay)(?<!torch\.router_replay)"
)


class RouterReplay(Rule):
    @cached_property
    def _moves(self) -> ReplayMoves:
        return ReplayMoves(self)

    def wants(self, file: SourceFile) -> bool:
        return bool(_MAY_BE_OLD.search(file.searchable())) and not self._moves.is_in_verl(file)

    def read(self, fragment: Fragment) -> None:
        self._moves.reader.read(fragment)

    def finish(self) -> None:
        self.visit_configs([NAME], self.wants)
        for patch, offset in self.in_patches("verl", rf"\bactor\W{{1,3}}{NAME}\b"):
            self._moves.handle_mention(Mention(patch, offset, f"actor.{NAME}"))
        self._moves.finish()


class ReplayMoves(MoveSettings):
    def __init__(self, rule: Rule) -> None:
        rules = read_rule_file(Path(__file__).with_name("rules.toml"))
        super().__init__(rule, VerlSchema(rule.project, rules.settings))
        self._layers, self._callers = Layers(self.index), Callers(self.index)
        self._copies = [package for package, _ in copies.in_tree(rule.project, "verl")]
        self._is_on_0_7 = cache(self._judge_folder)

    def is_in_verl(self, file: SourceFile) -> bool:
        """A copy of verl inside the project is verl's to change, with the code that reads it."""
        return any(map(file.path.is_relative_to, self._copies))

    def is_ours(self, place: Site | Mention) -> bool:
        return super().is_ours(place) and not self.is_in_verl(place.fragment.file)

    def advice(self, old: str) -> str:
        return ADVICE if self.schema.moves[old] else "delete it"

    def is_sure(self, site: Site, key: OldKey) -> bool:
        """The name is verl's own, in any kind of file and under any scope."""
        return True

    def decide(self, context: Context, key: OldKey) -> Decision:
        if context.site.fragment.file in self.reader.tangled or context.is_tangled:
            raise ByHand("this file is too tangled to follow to its commands")
        if self.schema.moves[key.old] is None:
            return super().decide(context, key)
        return self._case(context).decide()

    def tied_to(self, site: Site) -> Iterator[Site]:
        """Half a config moved would mean something that neither version of it did."""
        for context in self.index.contexts[site]:
            own = context.own[0]
            for other, _ in context.neighbours if self.index.moves(own) else ():
                if other.site and self.index.moves(other) and not (own.is_read and other.is_read):
                    yield other.site

    def handle_mention(self, mention: Mention) -> None:
        if not self._old_release(mention.fragment).answer:
            self.report_mention(mention)

    def report_emptied(self, edited: list[Site]) -> None:
        """verl's own configs fill `actor` and `ref`."""

    def apply(self, sites: list[Site]) -> list[Site]:
        free: list[Site] = []
        held_back: dict[tuple[Sighting, ...], list[Site]] = {}
        for site in sites:
            evidence = tuple(self._old_release(site.fragment).evidence)
            (held_back.setdefault(evidence, []) if self._is_live(site) else free).append(site)
        for evidence, held in held_back.items():
            self._explain_holding_back(held, evidence)
        moved = super().apply(free)
        if doubtful := next(filter(self._needs_unknown_release, moved), None):
            from unilab_migrate.migrations.router_replay.requirement import require_new_verl

            require_new_verl(self.rule, doubtful.fragment, doubtful.offset)
        return moved

    def _case(self, context: Context) -> Case:
        engine = self.rule.project.options.engine
        return Case(context, self.schema, engine, self._layers, self._callers)

    @cached_property
    def _sightings(self) -> list[Sighting]:
        return sightings(self.rule.project, "verl")

    def _old_release(self, fragment: Fragment) -> Verdict:
        return self._is_on_0_7(PurePosixPath(fragment.file.name).parent)

    def _judge_folder(self, folder: PurePosixPath) -> Verdict:
        """In a folder of projects whose pins disagree, the nearest pin decides."""
        verdict = settle(self._sightings, _is_before_0_8)
        for parent in (folder, *folder.parents) if verdict.answer is None else ():
            near = [s for s in self._sightings if PurePosixPath(s.where).parent == parent]
            if (nearest := settle(near, _is_before_0_8)).evidence:
                return nearest
        return verdict

    def _is_live(self, site: Site) -> bool:
        """Whether the project's verl may still obey the old key here."""
        release = self._old_release(site.fragment)
        if release.answer is False or not release.evidence:
            return False
        has_both_workers = all(sighting.within(">=0.7.1") for sighting in release.evidence)
        return not all(
            case.engine == "torch" or (has_both_workers and case.uses_new_workers)
            for case in map(self._case, self.index.contexts[site])
        )

    def _needs_unknown_release(self, site: Site) -> bool:
        """Whether this site, once changed, needs verl 0.8, and nothing shows which is in use."""
        if site.fragment.in_docs or self._old_release(site.fragment).evidence:
            return False
        return any(self._case(context).engine != "torch" for context in self.index.contexts[site])

    def _explain_holding_back(self, sites: list[Site], evidence: Sequence[Sighting]) -> None:
        first = sites[0]
        places = "here" if len(sites) == 1 else f"in {len(sites)} places, this one first"
        if len(evidence) == 1:
            message = (
                f"left {places}: {evidence[0]} still obeys actor.router_replay, so moving it "
                "would turn replay off. Run this again once you are on verl 0.8 or later"
            )
            self.rule.note(first.fragment, first.offset, message)
        else:
            message = (
                f"left {places}: verl 0.7 obeys only this key and 0.8 only the engine's, and the "
                f"project names both ({', '.join(map(str, evidence))}). Settle on one release "
                "and run this again"
            )
            self.rule.manual(first.fragment, first.offset, message)


def _is_before_0_8(sighting: Sighting) -> bool | None:
    return sighting.within("<0.8")
