"""The settings of a YAML document: nested and dotted keys, `defaults`, and lists of overrides."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from unilab_migrate.analysis.config.keys import declared_package
from unilab_migrate.migrations.router_replay.config_index import ConfigIndex
from unilab_migrate.migrations.router_replay.entry_sites import EntrySite, VerlEntry
from unilab_migrate.migrations.router_replay.overrides import Scanner, is_option, literal
from unilab_migrate.migrations.router_replay.settings import (
    BASE_CONFIG,
    DEFAULTS,
    ENGINES,
    NAME,
    Setting,
    matters,
    old_key,
    short_key,
)
from unilab_migrate.operations.mappings import Entry, Mapping, remove_item, remove_lines
from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.yaml import YamlFragment

if TYPE_CHECKING:
    from unilab_migrate.syntax.source import SourceFile

_SHARED = (
    "this block shares a YAML anchor with other places, which an edit would change too: move it "
    "to actor.<engine>.router_replay, or delete it if it is disabled, by hand"
)
_Path = tuple[str, ...]


def settings_of_file(config_index: ConfigIndex, file: SourceFile) -> list[Setting]:
    """What a config that builds on `file` inherits."""
    root = next(file.fragments(), None)
    if not isinstance(root, YamlFragment) or not root.documents:
        return []
    return YamlReader(config_index, root, is_evidence=True).settings(root.documents[0])


class YamlReader:
    def __init__(
        self, config_index: ConfigIndex, config: YamlFragment, is_evidence: bool = False
    ) -> None:
        self._config_index, self._config, self._is_evidence = config_index, config, is_evidence
        self._scanner = Scanner(config_index, config)
        uses = Counter(node for _, _, node in config.walk())
        self._shared = {node for node, count in uses.items() if count > 1}
        self._found: list[Setting] = []
        self._commands_seen: set[Node] = set()

    def read(self) -> None:
        for document in self._config.documents:
            self._config_index.add(self.settings(document))

    def settings(self, document: Node) -> list[Setting]:
        self._found = []
        self._value(document, self._package(document), None, None, False)
        own = self._found
        settings: list[Setting] = []
        defaults = _child(document, "defaults")
        for entry in defaults.value if isinstance(defaults, SequenceNode) else ():
            if entry.value == "_self_":
                settings, own = settings + own, []
            else:
                settings += self._default(entry)
        return list(dict.fromkeys(settings + own))

    def _package(self, document: Node) -> _Path:
        """Where Hydra mounts this file: by its header, its group or its class."""
        if self._config.parent:
            return ()
        header = declared_package(self._config)
        folder = self._config.file.path.parent.name
        if header is not None:
            return header
        if folder in ("actor", "ref"):
            return (folder,)
        if _child(document, NAME) and folder in self._config_index.mounted_groups:
            return (self._config_index.mounted_groups[folder],)
        target = _child(document, "_target_")
        return ("actor",) if target and str(target.value).endswith("ActorConfig") else ()

    def _default(self, entry: Node) -> list[Setting]:
        if isinstance(entry, ScalarNode):
            return self._config_index.base_config(entry.value.partition("@")[0], self._config.file)
        if not isinstance(entry, MappingNode) or not entry.value:
            return []
        group, choice = (
            node.value if isinstance(node, ScalarNode) else "" for node in entry.value[0]
        )
        name, _, package = group.split()[-1].partition("@") if group.strip() else ("", "", "")
        name = name.rpartition("/")[2]
        if name == "model_engine":
            return [Setting(name, literal(choice))]
        if name == "actor" and (not package or package.endswith("actor")):
            return self._config_index.base_config(literal(f"actor/{choice}"), self._config.file)
        if name == "engine" and package in ENGINES:
            return [Setting(BASE_CONFIG, f"{package}_actor")]
        option = self._config_index.find(f"{name}/{choice}.yaml", self._config.file)
        if option and option.path.parent.name == name and b"@package _global_" in option.data:
            return self._config_index.base_config(f"{name}/{choice}", self._config.file)
        return []

    def _value(
        self, node: Node, path: _Path, entry: Entry | None, site: EntrySite | None, is_shared: bool
    ) -> None:
        is_shared = is_shared or node in self._shared
        key = short_key(".".join(path))
        is_old = site is not None and old_key(key) is not None
        if site and is_shared:
            site.obstacle, site.can_delete = _SHARED, False
        if isinstance(node, MappingNode) and not (site and path[-1] in DEFAULTS):
            self._mapping(node, path, entry, site, is_shared)
            if node.value or not matters(key):
                return
        if matters(key):
            value, spelling = self._spelled(node)
            self._found.append(Setting(key, value, spelling, site))
        if isinstance(node, ScalarNode):
            reads = (
                self._scanner.reads(*self._config.span(node), path) if NAME in node.value else []
            )
            if site and is_old and reads:
                self._config_index.claimed.update(
                    (self._config, r.site.offset) for r in reads if r.site
                )
                if "ref." not in key:
                    site.obstacle = "this value refers to the old key itself: rewrite it by hand"
            elif not self._config.covered(self._config.scalar(node).start):
                self._found += reads
                self._command([node], None)
        elif isinstance(node, SequenceNode) and not is_old:
            self._command([item for item in node.value if isinstance(item, ScalarNode)], node)
            for index, item in enumerate(node.value):
                self._value(item, (*path, str(index)), None, None, is_shared)

    def _mapping(
        self,
        node: MappingNode,
        path: _Path,
        holder: Entry | None,
        site: EntrySite | None,
        is_shared: bool,
    ) -> None:
        start, end = self._config.span(node)
        start = (
            self._config.text.index("{", start)
            if node.flow_style and "{" in self._config.text[start:end]
            else start
        )
        mapping = Mapping(self._config, (start, end), bool(node.flow_style), holder)
        if holder and not is_shared:
            holder.mapping = mapping
        for key, value in sorted(node.value, key=lambda pair: pair[0].value != "<<"):
            if key.value == "<<":
                mapping.is_open = True
                for merged in value.value if isinstance(value, SequenceNode) else [value]:
                    self._value(merged, path, None, site, True)
            elif isinstance(key, ScalarNode):
                entry = VerlEntry(
                    key.value, mapping, key.start_mark.index, self._config.extent(key, value)
                )
                mapping.entries.append(entry)
                inner = (*path, *key.value.lstrip("+").split("."))
                self._value(value, inner, entry, self._site(entry, inner, site), is_shared)

    def _site(self, entry: Entry, path: _Path, outer: EntrySite | None) -> EntrySite | None:
        """An old key is one site with all of its fields. An engine's key has one for each."""
        key = short_key(".".join(path))
        if outer and old_key(key):
            return outer
        if NAME not in path or not matters(key) or not (old_key(key) or path[-1] in DEFAULTS):
            return None
        found = self._config.text.find(NAME, entry.start, entry.start + len(entry.name) + 2)
        site = EntrySite(entry, max(found, entry.start))
        if entry.owner.get(entry.name) is not entry or entry.name.startswith("+"):
            site.obstacle = "move this key to actor.<engine>.router_replay by hand"
        return site if self._is_evidence else self._config_index.site(site)

    def _spelled(self, node: Node) -> tuple[str | None, str]:
        if not isinstance(node, ScalarNode):
            return None, "" if node.value else "{}"
        spelling = "null" if node.tag.endswith(":null") else node.value
        return literal(spelling), spelling

    def _command(self, items: list[ScalarNode], sequence: SequenceNode | None) -> None:
        """Read a string, or a list of strings, as the arguments of one command."""
        fresh = [item for item in items if item not in self._commands_seen]
        self._commands_seen.update(fresh)
        if self._is_evidence or not any(f".{NAME}" in item.value for item in fresh):
            return
        settings = []
        for index, item in enumerate(fresh):
            start, end = self._config.span(item)
            if item.style in ("|", ">"):
                start = self._config.line_span(start)[1] + 1
            if start >= end or self._config.covered(self._config.scalar(item).start):
                continue
            if len(item.value.split()) > 1 and item.style not in ("'", '"'):
                settings += self._scanner.text(start, end)
            else:
                is_free = NAME in item.value and not (index and is_option(fresh[index - 1].value))
                removal = self._removal(item, sequence) if sequence and is_free else None
                settings += self._scanner.argument(start, end, removal)
        if any(setting.site and not setting.is_read for setting in settings):
            self._config_index.add(settings)

    def _removal(self, item: ScalarNode, sequence: SequenceNode) -> list[Edit] | None:
        start, end = self._config.span(item)
        if item in self._shared:
            return None
        if sequence.flow_style:
            return remove_item(self._config, (start, end))
        line_start = self._config.line_span(start)[0]
        # A block list with no items would be null.
        has_other = any(NAME not in str(other.value) for other in sequence.value)
        if not has_other or self._config.text[line_start:start].strip() != "-":
            return None
        return [remove_lines(self._config, (line_start, self._config.line_span(end)[1]))]


def _child(node: Node, name: str) -> Node | None:
    pairs = node.value if isinstance(node, MappingNode) else ()
    return next((value for key, value in pairs if key.value == name), None)
