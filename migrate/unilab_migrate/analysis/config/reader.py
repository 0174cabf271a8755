"""Fills the index of settings from fragments of any language. Each parser loads on first use."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from unilab_migrate.analysis.config.held_settings import TooTangled
from unilab_migrate.analysis.config.index import Index
from unilab_migrate.analysis.config.mentions import Mention, mentions_in, nested_blocks
from unilab_migrate.analysis.config.overrides import Scanner
from unilab_migrate.dotted import leaf
from unilab_migrate.syntax.excerpt import Excerpt

if TYPE_CHECKING:
    from unilab_migrate.analysis.config.schema import Schema
    from unilab_migrate.analysis.config.settings import Config
    from unilab_migrate.syntax.fragment import Fragment
    from unilab_migrate.syntax.python import PythonFragment
    from unilab_migrate.syntax.shell import ShellFragment
    from unilab_migrate.syntax.source import SourceFile
    from unilab_migrate.syntax.yaml import YamlFragment

#: Their settings are in the fragments inside them, or are a record and never change.
_NOT_READ = ("notebook", "cell", "markdown", "rst", "lock", "requirements")


class Reader:
    def __init__(self, schema: Schema) -> None:
        self.index = Index(schema, _read_base)
        #: The files that could not be followed to their end.
        self.tangled: set[SourceFile] = set()
        self._mentions: dict[tuple[Fragment, int], Mention] = {}
        self._scripts_read: set[Fragment] = set()
        self._programs: list[PythonFragment] = []

    def read(self, fragment: Fragment) -> None:
        """Read one fragment, without those inside it."""
        schema = self.index.schema
        is_repeat = fragment.parent and fragment.parent.language == "inline"
        if fragment.language in _NOT_READ or is_repeat or not schema.occurs_in(fragment.text):
            return
        self._mentions |= {mention[:2]: mention for mention in mentions_in(schema, fragment)}
        for start, end in nested_blocks(schema, fragment):
            config = fragment.child("yaml", Excerpt(fragment.text, start, end))
            if config.readable:
                self.read(config)
                hits = schema.word_pattern.finditer(fragment.text, start, end)
                self.index.claimed.update((fragment, hit.start()) for hit in hits)
        if fragment.language == "shell":
            self._read_shell(fragment)
        elif fragment.language == "python":
            self._read_python(cast("PythonFragment", fragment))
        elif fragment.language == "yaml":
            from unilab_migrate.analysis.config.yaml_configs import YamlReader

            YamlReader(self.index, cast("YamlFragment", fragment)).read()
        else:
            self._read_text(fragment)

    def finish(self) -> list[Mention]:
        """Complete the index. Returns the spellings of old keys that it does not account for."""
        self.index.close()
        self._mentions = {m[:2]: m for m in self._through_sections()} | self._mentions
        return [m for place, m in self._mentions.items() if place not in self.index.claimed]

    def _through_sections(self) -> Iterator[Mention]:
        """The uses of old keys on sections that were copied or handed on."""
        schema = self.index.schema
        olds = [old for old in schema.moves if "." in old and self._is_unexplained(leaf(old))]
        if olds:
            from unilab_migrate.analysis.config.section_flow import SectionFlow

            flow = SectionFlow(schema)
            yield from (mention for old in olds for mention in flow.mentions(old))
            for site in self.index.old_sites:
                keys = (schema.old_key(each.key) for each in self.index.contexts[site][0].own)
                for old in {key.old for key in keys if key and key.old in olds}:
                    yield from flow.parameters(site, old)

    def _is_unexplained(self, word: str) -> bool:
        """Whether any Python code spells the word where no reader accounts for it."""
        return any(
            (code, hit.start()) not in self.index.claimed
            for code in self._programs
            for hit in re.finditer(rf"\b{word}\b", code.text)
        )

    def _read_shell(self, script: Fragment) -> None:
        if script.parent and script.parent.language == "shell":
            return  # It was read with the variables of the script around it.
        self._follow(script)
        # Another script may source this one, and use the variables that it sets.
        if script.parent is None and self.index.has_unused(script):
            name = script.file.path.name.encode(errors="replace")
            for file in (f for f in self.index.schema.project.everything if f.kind == "shell"):
                other = next(file.fragments(), None) if name in file.data else None
                if other and other.readable:
                    self._follow(other)

    def _follow(self, script: Fragment) -> None:
        from unilab_migrate.analysis.config.shell_scripts import ShellReader

        if script not in self._scripts_read:
            self._scripts_read.add(script)
            try:
                ShellReader(self.index, cast("ShellFragment", script)).read()
            except TooTangled:
                self.tangled.add(script.file)

    def _read_python(self, code: PythonFragment) -> None:
        from unilab_migrate.analysis.config.python_code import PythonReader

        self._programs.append(code)
        try:
            PythonReader(self.index, code).read(code.body())
        except (TooTangled, RecursionError):
            self.tangled.add(code.file)

    def _read_text(self, fragment: Fragment) -> None:
        """Text that no parser of ours knows. A paragraph, or a line of a file, is one command."""
        command = r"(?:.*\S.*\n?)+" if fragment.in_docs else r"(?:.*\\\n)*.+"
        for match in re.finditer(command, fragment.text):
            word = self.index.schema.occurs_in(match[0])
            if word and not fragment.covered(match.start() + word.start()):
                end = match.start() + len(match[0].rstrip())
                may_delete = len(match[0].split()) > 1
                self.index.add(Scanner(self.index, fragment).text(match.start(), end, may_delete))


def _read_base(index: Index, file: SourceFile) -> Config:
    """What a config that builds on `file` inherits."""
    from unilab_migrate.analysis.config.yaml_configs import YamlReader

    root = cast("YamlFragment | None", next(file.fragments(), None))
    if not (root and root.language == "yaml" and root.documents):
        return []
    return YamlReader(index, root, is_evidence=True).settings(root.documents[0])
