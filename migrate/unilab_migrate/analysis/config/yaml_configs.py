"""The settings of a YAML document: nested and dotted keys, `defaults`, and lists of overrides."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Iterator

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from unilab_migrate.analysis.config.groups import declared_package, package_under
from unilab_migrate.analysis.config.index import Index
from unilab_migrate.analysis.config.mentions import block_keys
from unilab_migrate.analysis.config.overrides import Scanner, is_option, literal
from unilab_migrate.analysis.config.settings import ALWAYS, Setting, Site, under
from unilab_migrate.dotted import leaf
from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.mappings import Entry, Mapping, remove_item, remove_lines
from unilab_migrate.syntax.yaml import YamlFragment

_SHARED = "it shares a YAML anchor with other places, which an edit would change too"
_MOUNTED = "Hydra mounts this file under other keys too, which an edit would change"
_Path = tuple[str, ...]


class YamlReader:
    def __init__(self, index: Index, config: YamlFragment, is_evidence: bool = False) -> None:
        self._index, self._config, self._is_evidence = index, config, is_evidence
        self._schema, self._scanner = index.schema, Scanner(index, config)
        uses = Counter(node for _, _, node in config.walk())
        self._shared = {node for node, count in uses.items() if count > 1}
        self._found: list[Setting] = []
        self._commands_seen: set[Node] = set()

    def read(self) -> None:
        for document in self._config.documents:
            self._index.add(self.settings(document))

    def settings(self, document: Node) -> list[Setting]:
        self._found = []
        packages = self._packages(document)
        for package in packages:
            self._value(document, package, None, None, False)
        for site in (setting.site for setting in self._found) if len(packages) > 1 else ():
            if site and site.entry:
                site.obstacle = _MOUNTED
        own = self._found
        settings: list[Setting] = []
        defaults = self._entries(document).get("defaults")
        for entry in defaults.value if isinstance(defaults, SequenceNode) else ():
            if entry.value == "_self_":
                settings, own = settings + own, []
            else:
                settings += self._default(entry, packages[0])
        return list(dict.fromkeys(settings + own))

    def _packages(self, document: Node) -> list[_Path]:
        """Where Hydra mounts this file."""
        if (declared := declared_package(self._config.text)) is not None:
            self._doubt(declared, self._config.text.index("@package"))
            return [declared]
        if self._config.parent:
            return [()]
        top = {name: node.value for name, node in self._entries(document).items()}
        return self._schema.mounts(self._config.file, top)

    def _default(self, entry: Node, above: _Path) -> list[Setting]:
        if isinstance(entry, ScalarNode):
            return self._index.base_config(entry.value.partition("@")[0], self._config.file)
        if not isinstance(entry, MappingNode) or not entry.value:
            return []
        group, choice = (
            node.value if isinstance(node, ScalarNode) else "" for node in entry.value[0]
        )
        name, _, package = group.split()[-1].partition("@") if group.strip() else ("", "", "")
        key = self._schema.old_key(".".join(mount := package_under(above, package or name)))
        if key:  # The group's files would have to move with its key.
            self._doubt(mount, entry.start_mark.index + group.rfind(leaf(key.old)))
        name = name.rpartition("/")[2]
        if said := self._schema.group_choice(name, package, literal(choice)):
            return [said]
        if name in self._schema.sections:
            is_at_home = leaf(package) in ("", name)
            chosen = literal(f"{name}/{choice}")
            return self._index.base_config(chosen, self._config.file) if is_at_home else []
        option = self._index.find(f"{name}/{choice}.yaml", self._config.file)
        if option and option.path.parent.name == name and b"@package _global_" in option.data:
            return self._index.base_config(f"{name}/{choice}", self._config.file)
        return []

    def _value(
        self, node: Node, path: _Path, entry: Entry | None, site: Site | None, is_shared: bool
    ) -> None:
        schema = self._schema
        key = schema.canonical(".".join(path))
        if site and node in self._shared:
            site.anchors.append(node.start_mark.index)
        is_shared = is_shared or node in self._shared
        if isinstance(node, MappingNode) and not (site and path[-1] in schema.fields):
            self._mapping(node, path, entry, site, is_shared)
            if node.value:
                return
        if schema.matters(key):
            self._found.append(Setting(key, *self._spelled(node), site))
        if isinstance(node, SequenceNode):
            self._command(node)
            for index, item in enumerate(node.value):
                self._value(item, (*path, str(index)), None, site, is_shared)
        elif isinstance(node, ScalarNode) and schema.occurs_in(node.value):
            if self._config.covered(self._config.scalar(node).start):
                return
            reads = self._scanner.reads(*self._config.span(node), path)
            self._found += self._index.reads_within(site, key, reads)
            self._command(node)
            text = self._config.child("text", self._config.scalar(node))
            for old in () if self._is_evidence else schema.moves:  # A config may be held as text.
                for line in block_keys(text, old):
                    self._index.add_doubt(old, Site(text, line.end(1), "name"))

    def _mapping(
        self,
        node: MappingNode,
        path: _Path,
        holder: Entry | None,
        site: Site | None,
        is_shared: bool,
    ) -> None:
        start, end = self._config.span(node)
        if node.flow_style:  # Its anchor or tag comes before the brace.
            start = max(self._config.text.find("{", start, end), start)
        mapping = Mapping(self._config, (start, end), bool(node.flow_style), holder)
        if holder and not is_shared:
            holder.mapping = mapping
        container = [self._entries(node).get(name) for name in ("command", "args")]
        if all(isinstance(part, SequenceNode) for part in container):
            self._command(*filter(None, container))
        for key, value in sorted(node.value, key=lambda pair: pair[0].value != "<<"):
            if key.value == "<<":
                for merged in value.value if isinstance(value, SequenceNode) else [value]:
                    mapping.merged |= {"<<", *(k.value for k, _ in self._config.entries(merged))}
                    self._value(merged, path, None, site, True)
            elif isinstance(key, ScalarNode):
                extent = self._config.extent(key, value)
                entry = Entry(key.value, mapping, key.start_mark.index, extent)
                entry.is_structure = self._schema.is_structure(key.value)
                mapping.entries.append(entry)
                inner = (*path, *key.value.lstrip("+").split("."))
                here = None if self._is_evidence else self._site(entry, inner, site, is_shared)
                self._value(value, inner, entry, here, is_shared)

    def _site(self, entry: Entry, path: _Path, outer: Site | None, is_shared: bool) -> Site | None:
        site = self._index.entry_site(entry, path, outer)
        if site and site is not outer and is_shared:
            site.obstacle = _SHARED
        elif site is None and path[-1] in self._schema.words:
            for section in self._may_fill(path[:-1]):
                self._doubt((*section, path[-1]), entry.start)
        return site

    def _may_fill(self, block: _Path) -> Iterator[_Path]:
        """Its folder may be a group, its file may be loaded as a section, or `${...}` takes it."""
        *folders, stem = posixpath.splitext(self._config.file.name)[0].split("/")
        yield (*folders, *block)
        yield (*folders, stem, *block)
        takers = self._schema.references.get(".".join(block), ())
        sections = (tuple(old.split(".")[:-1]) for old in self._schema.moves if "." in old)
        yield from (section for section in sections if section[-1] in takers)

    def _doubt(self, path: _Path, offset: int) -> None:
        if not self._is_evidence and (key := self._schema.old_key(".".join(path))):
            self._index.add_doubt(key.old, Site(self._config, offset, "name"))

    def _spelled(self, node: Node) -> tuple[str | None, str]:
        if not isinstance(node, ScalarNode):
            return None, "" if node.value else "{}"
        spelling = "null" if node.tag.endswith(":null") else node.value
        return literal(spelling), spelling

    def _command(self, *parts: Node) -> None:
        """Read a string, or lists of strings, as the arguments of one command."""
        holders = {
            item: part
            for part in parts
            for item in (part.value if isinstance(part, SequenceNode) else [part])
            if isinstance(item, ScalarNode) and item not in self._commands_seen
        }
        self._commands_seen.update(holders)
        words, has_word = [item.value for item in holders], self._schema.occurs_in
        if self._is_evidence or not any(map(has_word, words)):
            return
        settings, rivals = [], self._scanner.alternatives(words)
        for index, (item, holder) in enumerate(holders.items()):
            start, end = self._config.span(item)
            if item.style in ("|", ">"):
                start = self._config.line_span(start)[1] + 1
            if start >= end or self._config.covered(self._config.scalar(item).start):
                continue
            if len(item.value.split()) > 1 and item.style not in ("'", '"'):
                found = self._scanner.text(start, end)
            else:
                is_fixed = index in rivals or (index and is_option(words[index - 1]))
                is_free = has_word(item.value) and not is_fixed
                found = self._scanner.argument(
                    start, end, self._removal(item, holder) if is_free else None
                )
            settings += under(rivals.get(index, ALWAYS), found)
        if any(setting.site and not setting.is_read for setting in settings):
            self._index.add(settings)

    def _removal(self, item: ScalarNode, holder: Node) -> list[Edit] | None:
        start, end = self._config.span(item)
        if item in self._shared or not isinstance(holder, SequenceNode):
            return None
        if holder.flow_style:
            return remove_item(self._config, (start, end))
        line_start = self._config.line_span(start)[0]
        would_be_null = all(self._schema.occurs_in(str(each.value)) for each in holder.value)
        if would_be_null or self._config.text[line_start:start].strip() != "-":
            return None
        return [remove_lines(self._config, (line_start, self._config.line_span(end)[1]))]

    def _entries(self, node: Node) -> dict[str, Node]:
        return {key.value: value for key, value in self._config.entries(node)}
