"""Read every config first, then decide each site across all the configs that it is part of."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from unilab_migrate.analysis.requirements.versions import Sighting, Verdict, settle, sightings
from unilab_migrate.engine.rule import Rule
from unilab_migrate.migrations.router_replay.config_index import ConfigIndex
from unilab_migrate.migrations.router_replay.decide import ADVICE, Case, Decision
from unilab_migrate.migrations.router_replay.layers import Layers
from unilab_migrate.migrations.router_replay.mentions import Mention, mentions_in, nested_blocks
from unilab_migrate.migrations.router_replay.overrides import Scanner
from unilab_migrate.migrations.router_replay.settings import NAME, Setting, Site
from unilab_migrate.migrations.router_replay.variables import MAX_SETTINGS, TooTangled
from unilab_migrate.operations.mappings import ByHand
from unilab_migrate.syntax.excerpt import Excerpt

if TYPE_CHECKING:
    from unilab_migrate.syntax.fragment import Fragment
    from unilab_migrate.syntax.python import PythonFragment
    from unilab_migrate.syntax.shell import ShellFragment
    from unilab_migrate.syntax.source import SourceFile
    from unilab_migrate.syntax.yaml import YamlFragment

_WORD = re.compile(rb"router_replay\b")


class RouterReplay(Rule):
    def wants(self, file: SourceFile) -> bool:
        data = file.searchable()
        # The word alone is in many identifiers, and under engines' keys that are right already.
        return any(
            not re.search(rb"(\w|(megatron|veomni|torch)\.)\Z", data[max(0, at - 9) : at])
            for at in (match.start() for match in _WORD.finditer(data))
        )

    def prepare(self, files: Sequence[SourceFile]) -> None:
        self._config_index = ConfigIndex(self.project, _read_base)
        self._layers = Layers(self._config_index)
        self._mentions: dict[Mention, None] = {}
        self._scripts_read: set[Fragment] = set()
        self._tangled: set[SourceFile] = set()
        self._verdicts: dict[str, Verdict] = {}

    def visit_shell(self, script: ShellFragment) -> None:
        self._visit(script)
        if script.parent and script.parent.language == "shell":
            return  # it was read with the variables of the script around it
        self._read_script(script)
        if script.parent is None and self._config_index.has_unused(script):
            name = script.file.path.name.encode(errors="replace")
            for file in self._config_index.scripts:
                other = next(file.fragments(), None) if name in file.data else None
                if other and other.readable:
                    self._read_script(other)

    def visit_yaml(self, config: YamlFragment) -> None:
        from unilab_migrate.migrations.router_replay.yaml_configs import YamlReader

        self._mentions |= dict.fromkeys(mentions_in(config))
        YamlReader(self._config_index, config).read()

    def visit_python(self, code: PythonFragment) -> None:
        from unilab_migrate.migrations.router_replay.python_code import PythonReader

        self._visit(code)
        try:
            PythonReader(self._config_index, code).read(code.body())
        except TooTangled:
            self._tangled.add(code.file)
        code.release()

    def visit_text(self, fragment: Fragment) -> None:
        """Text that no parser of ours knows. A paragraph, or a line of a file, is one command."""
        self._visit(fragment)
        command = r"(?:.*\S.*\n?)+" if fragment.in_docs else r"(?:.*\\\n)*.+"
        for match in re.finditer(command, fragment.text):
            if NAME in match[0] and not fragment.covered(match.start() + match[0].index(NAME)):
                end = match.start() + len(match[0].rstrip())
                may_delete = len(match[0].split()) > 1
                self._config_index.add(
                    Scanner(self._config_index, fragment).text(match.start(), end, may_delete)
                )

    visit_inline = visit_make = visit_dockerfile = visit_toml = visit_ini = visit_text

    def finish(self) -> None:
        self._config_index.close()
        sites = [
            site
            for site in self._config_index.old_sites
            if self._is_ours(site.fragment, site.offset)
        ]
        mentions = [
            mention
            for mention in self._mentions
            if (mention.fragment, mention.offset) not in self._config_index.claimed
            and self._is_ours(mention.fragment, mention.offset)
        ]
        sites.sort(key=lambda site: (site.fragment.file.name, site.fragment.position(site.offset)))
        free: list[Site] = []
        held_back: dict[tuple[Sighting, ...], list[Site]] = {}
        for site in sites:
            evidence = tuple(self._old_release(site.fragment.file).evidence)
            (held_back.setdefault(evidence, []) if self._is_live(site) else free).append(site)
        for evidence, held in held_back.items():
            self._explain_holding_back(held, evidence)
        moved = self._apply(self._decide(free))
        if doubtful := next(filter(self._needs_unknown_release, moved), None):
            from unilab_migrate.migrations.router_replay.requirement import require_new_verl

            require_new_verl(self, doubtful.fragment, doubtful.offset)
        for mention in mentions:
            if not self._old_release(mention.fragment.file).answer:
                self._report_mention(mention)

    def _visit(self, fragment: Fragment) -> None:
        """Note a fragment's mentions, and read any YAML in it that its format does not know of."""
        self._mentions |= dict.fromkeys(mentions_in(fragment))
        for start, end in nested_blocks(fragment):
            config = fragment.child("yaml", Excerpt(fragment.text, start, end))
            if config.readable:
                self.visit_yaml(config)  # type: ignore[arg-type]
                hits = re.compile(NAME).finditer(fragment.text, start, end)
                self._config_index.claimed.update((fragment, hit.start()) for hit in hits)

    def _read_script(self, script: Fragment) -> None:
        from unilab_migrate.migrations.router_replay.shell_scripts import ShellReader

        if script not in self._scripts_read:
            self._scripts_read.add(script)
            try:
                ShellReader(self._config_index, script).read()  # type: ignore[arg-type]
            except TooTangled:
                self._tangled.add(script.file)

    @cached_property
    def _sightings(self) -> list[Sighting]:
        return sightings(self.project, "verl")

    def _old_release(self, file: SourceFile) -> Verdict:
        """Whether `file` runs on verl 0.7. In a folder of projects, the nearest pin decides."""
        folder = file.name.rpartition("/")[0]
        if folder not in self._verdicts:
            verdict = settle(self._sightings, _is_before_0_8)
            for parent in PurePosixPath(file.name).parents if verdict.answer is None else ():
                near = [s for s in self._sightings if PurePosixPath(s.where).parent == parent]
                if (nearest := settle(near, _is_before_0_8)).evidence:
                    verdict = nearest
                    break
            self._verdicts[folder] = verdict
        return self._verdicts[folder]

    def _is_ours(self, fragment: Fragment, offset: int) -> bool:
        """A copy of verl inside the project is verl's to change, with the code that reads it."""
        if not fragment.file.editable or fragment.skipped(offset):
            return False
        copies = (s.package for s in self._sightings if s.kind == "copy" and s.package)
        return not any(fragment.file.path.is_relative_to(package) for package in copies)

    def _cases(self, site: Site) -> list[Case]:
        engine = self.project.options.engine
        return [
            Case(site, config, engine, self._layers) for config in self._config_index.configs[site]
        ]

    def _is_live(self, site: Site) -> bool:
        """Whether the project's verl may still obey the old key here."""
        release = self._old_release(site.fragment.file)
        if release.answer is False or not release.evidence:
            return False
        has_both_workers = all(sighting.within(">=0.7.1") for sighting in release.evidence)
        return not all(
            case.engine == "torch" or (has_both_workers and case.uses_new_workers)
            for case in self._cases(site)
        )

    def _needs_unknown_release(self, site: Site) -> bool:
        """Whether this site, once changed, needs verl 0.8, and nothing shows which is in use."""
        if site.fragment.in_docs or self._old_release(site.fragment.file).evidence:
            return False
        return any(case.engine != "torch" for case in self._cases(site))

    def _explain_holding_back(self, sites: list[Site], evidence: Sequence[Sighting]) -> None:
        first = sites[0]
        places = "here" if len(sites) == 1 else f"in {len(sites)} places, this one first"
        if len(evidence) == 1:
            message = (
                f"left {places}: {evidence[0]} still obeys actor.router_replay, so moving it "
                "would turn replay off. Run this again once you are on verl 0.8 or later"
            )
            self.note(first.fragment, first.offset, message)
        else:
            message = (
                f"left {places}: verl 0.7 obeys only this key and 0.8 only the engine's, and the "
                f"project names both ({', '.join(map(str, evidence))}). Settle on one release "
                "and run this again"
            )
            self.manual(first.fragment, first.offset, message)

    def _decide(self, sites: list[Site]) -> dict[Site, Decision]:
        decisions, refused = {}, []
        for site in sites:
            try:
                decisions[site] = self._agreed_decision(site)
            except ByHand as reason:
                self.manual(site.fragment, site.offset, str(reason))
                refused.append(site)
        # Half a config moved would mean something that neither version of it did.
        for site in refused:
            for other in self._config_index.tied_to(site) if decisions else ():
                if decisions.pop(other, None):
                    line = site.fragment.position(site.offset)[0]
                    message = f"change this together with {site.fragment.file.name}:{line}"
                    self.manual(other.fragment, other.offset, message)
                    refused.append(other)
        return decisions

    def _agreed_decision(self, site: Site) -> Decision:
        configs = self._config_index.configs
        if site.fragment.file in self._tangled or any(len(c) > MAX_SETTINGS for c in configs[site]):
            raise ByHand(f"this file is too tangled to follow to its commands: {ADVICE}")
        first, *others = [case.decide() for case in self._cases(site)]
        replaced = first.move.replaced if first.move else ()
        is_shared = any(len(configs[other]) != len(configs[site]) for other in replaced)
        if is_shared or any(other.move != first.move for other in others):
            raise ByHand(
                "several commands share this key, and they differ in their engine or in what they "
                "set on it: give each its own actor.<engine>.router_replay"
            )
        first.notes += [note for other in others for note in other.notes]
        if first.move:
            site.move(first.move)  # so that a refusal comes before its neighbours are edited
        return first

    def _apply(self, decisions: dict[Site, Decision]) -> list[Site]:
        """Returns the sites that were edited."""
        edited = []
        for site, decision in decisions.items():
            site.foresee(decision.move)
        for site, decision in decisions.items():
            try:
                edits = site.move(decision.move) if decision.move else site.delete()
            except ByHand as reason:
                self.manual(site.fragment, site.offset, str(reason))
                continue
            message = decision.reason if decision.move else f"deleted: {decision.reason}"
            if self.edit(site.fragment, site.offset, message, *edits):
                edited.append(site)
                for note in decision.notes:
                    self.note(site.fragment, site.offset, note)
        return edited

    def _report_mention(self, mention: Mention) -> None:
        fragment, offset, is_prose = mention
        if is_prose:
            self.note(fragment, offset, f"this text names a key that verl 0.9.1 drops; {ADVICE}")
        else:
            message = f"this may be the key that verl 0.9.1 drops. If it is, {ADVICE}"
            self.manual(fragment, offset, message)


def _is_before_0_8(sighting: Sighting) -> bool | None:
    return sighting.within("<0.8")


def _read_base(config_index: ConfigIndex, file: SourceFile) -> list[Setting]:
    """The YAML parser loads only if some command names a config."""
    from unilab_migrate.migrations.router_replay.yaml_configs import settings_of_file

    return settings_of_file(config_index, file)
