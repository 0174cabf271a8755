"""What goes with the requirement: the `uni_rl` extra, its flags, and tool settings."""

from __future__ import annotations

import re
from functools import cached_property
from itertools import dropwhile, pairwise
from typing import TYPE_CHECKING, cast

from unilab_migrate.operations import entries
from unilab_migrate.syntax.dependencies import POETRY_EXTRAS, Dependency, normalised
from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.fragment import Fragment, Spans, Word

if TYPE_CHECKING:
    from unilab_migrate.migrations.rl_imports.migration import RlMigration
    from unilab_migrate.syntax.shell import ShellFragment
    from unilab_migrate.syntax.toml import TomlFragment
    from unilab_migrate.syntax.toml_spans import Entry

OLD, OLD_EXTRA = "unilab-rl", "uni-rl"
MAIN_LISTS = (
    ("project", "dependencies"),
    ("tool", "poetry", "dependencies"),
    ("options", "install_requires"),
    ("packages",),
)
_EXTRA_TABLES = (("project", "optional-dependencies"), POETRY_EXTRAS)
_EXTRA_GONE = "the uni_rl extra is gone, as unilab now holds that code"
_OWN_NAME = re.compile(r"""(?im)\bname *= *(?:["']([\w.-]+)["']|([\w.-]+)$)""")
# Many programs have a `-E`, such as grep.
_FLAG = r"""(?x) (?: (?=--extra) | =\( | \b(?:install|update|sync|export|add)\b[^\n|;&]{0,500}?\W )
    (?P<flag>--extras?|-E) (?:[ =]|["'],\s*) (?:["'][\w -]*)? \buni[-_]rl\b"""
_TAKES_EXTRAS = re.compile(r"install|sync|export|add|run|tree|(pip-)?compile")
_PROGRAM = re.compile(r"(.*/)?(python3?|grep|.*\.(py|sh))")
# A variable's or an absolute path says nothing of what is there. Wheels and archives add a version.
_CHECKOUT = re.compile(r"(?i)(?<=\$)\w+/?\[|(?<![})])/|([\w./-]*/)?unilab-(\d|main\b)")
_IN_BRACKETS = r"(?<![\w./-])([\w./-]+)(\[[\w, -]*\buni[-_]rl\b[\w, -]*\])"


class Extras:
    def __init__(self, migration: RlMigration, found: dict[Fragment, list[Dependency]]) -> None:
        self._migration, self._found = migration, found
        self._entries = {f: cast("TomlFragment", f).entries for f in found if f.language == "toml"}
        self._dropped = {document: self._find_dropped(document) for document in self._entries}

    def is_unilab(self, fragment: Fragment) -> bool:
        """Whether these are the requirements of `unilab` itself."""
        if fragment.language == "requirements" and fragment.parent:
            fragment = fragment.parent
        return "unilab" in self._names_in(fragment)

    def _names_in(self, document: Fragment) -> set[str]:
        """The project's own name, as this file gives it."""
        if document.language in ("python", "ini"):
            return own_names(document.text)
        return {
            normalised(entry.string(document.text))
            for entry in self._entries.get(document, ())
            if entry.path in (("project", "name"), ("tool", "poetry", "name"))
        }

    @cached_property
    def _names_with_extra(self) -> set[str]:
        """After any other word, brackets are a subscript, a test's id or another's extra."""
        return {"unilab"}.union(*map(self._names_in, self._found))

    def is_in_dropped_extra(self, fragment: Fragment, entry: Dependency) -> bool:
        return any(e.start <= entry.start < e.end for e in self._dropped.get(fragment, ()))

    def remove(self, fragment: Fragment) -> Spans:
        """Returns what needs no further report."""
        listed = ((e.start, e.end) for e in self._found[fragment] if e.name in (OLD, "unilab"))
        handled = Spans([*listed, *self._in_toml(fragment)])
        if not self._extra_survives:
            self._drop_brackets(fragment, handled)
            is_shell = fragment.language == "shell"
            dropped = self._drop_flags(cast("ShellFragment", fragment)) if is_shell else set()
            self._report_flags(fragment, dropped, "delete it here")
        return handled

    def keep(self) -> None:
        """While `unilab-rl` is needed, a flag for the extra may be all that installs it."""
        if any(map(self._extras, self._found)) or self._extra_survives:
            return
        for fragment in self._found:
            self._report_flags(fragment, set(), "delete it here, and install unilab-rl by name")

    @cached_property
    def _extra_survives(self) -> bool:
        """Whether the project has an extra called `uni_rl` that still installs something."""
        return any(
            extra not in self._dropped.get(fragment, ())
            for fragment in self._found
            for extra in self._extras(fragment)
            if not fragment.in_docs
        ) or any(
            fragment.language in ("python", "ini")
            and (found or fragment.file.name.endswith("setup.py"))
            and re.search(r"""(?m)["']uni[-_]rl["'] *:|^uni[-_]rl *=""", fragment.text)
            for fragment, found in self._found.items()
        )

    def _extras(self, fragment: Fragment) -> list[Entry]:
        return [
            entry
            for entry in self._entries.get(fragment, ())
            if entry.path[:-1] in _EXTRA_TABLES
            and entry.kind == "array"
            and normalised(entry.path[-1]) == OLD_EXTRA
        ]

    def _find_dropped(self, fragment: Fragment) -> list[Entry]:
        """The extra goes when it held only `unilab-rl` and `unilab` is there without it."""
        extras = self._extras(fragment)
        has_unilab = any(
            e.name == "unilab" and e.group in MAIN_LISTS for e in self._found[fragment]
        )
        if not extras or not (has_unilab or self.is_unilab(fragment)):
            return []
        only_old = re.compile(r"(?i)unilab([-_]+rl\b.*|\[uni[-_]rl\].*)")
        return [
            e for e in extras if all(only_old.fullmatch(i.string(fragment.text)) for i in e.items)
        ]

    def _in_toml(self, document: Fragment) -> list[tuple[int, int]]:
        handled: list[tuple[int, int]] = []
        dropped = self._dropped.get(document, ())
        for entry in self._entries.get(document, ()):
            names = tuple(map(normalised, entry.path))
            is_source = names[:4] == ("tool", "uv", "sources", OLD)
            if entry in dropped or (
                is_source and not any(s <= entry.start < e for s, e in handled)
            ):
                end = max(item.end for item in (entry, *entry.items))
                message = _EXTRA_GONE if entry in dropped else "unilab-rl needs no source any more"
                removal = entries.removing(document, entry.start, end, "comma")
                self._migration.edit(document, entry.start, message, removal)
                handled.append((entry.start, end))
            elif names[-1] in ("name", "description", "keywords") and entry.kind == "string":
                handled.append((entry.start, entry.end))
        return handled

    def _drop_brackets(self, fragment: Fragment, handled: Spans) -> None:
        """`.[uni_rl]`, and an extra that includes the project's own `name[uni_rl]`."""
        for hit in re.finditer(_IN_BRACKETS, fragment.text):
            folder = normalised(hit[1].rstrip("/").rpartition("/")[2].strip("."))
            is_checkout = _CHECKOUT.match(fragment.text, hit.start())
            is_ours = is_checkout or not folder or folder in self._names_with_extra
            if is_ours and hit.start() not in handled and fragment.is_live(hit.start()):
                edit = Edit(*hit.span(2), drop_extra(hit[2]))
                self._migration.edit(fragment, hit.start(), _EXTRA_GONE, edit)

    def _drop_flags(self, script: ShellFragment) -> set[int]:
        lists = [_installer_options(command.words) for command in script.commands]
        for array in script.nodes("array"):
            words = [script.word(node) for node in array.named_children]
            is_options = bool(words) and words[0].value.startswith("--")
            lists.append(words if is_options else _installer_options(words))
        dropped = set()
        for before, word in (pair for words in lists for pair in pairwise([*words[:1], *words])):
            flag, _, value = word.value.rpartition("=")
            start = word.start if flag else before.start
            is_extra = (flag or before.value) in ("--extra", "--extras", "-E")
            if is_extra and normalised(value) == OLD_EXTRA:
                dropped.add(start)
                self._migration.edit(
                    script, start, _EXTRA_GONE, script.remove_word(start, word.end)
                )
        return dropped

    def _report_flags(self, fragment: Fragment, dropped: set[int], advice: str) -> None:
        for hit in re.finditer(_FLAG, fragment.text):
            start = hit.start("flag")
            if start not in dropped and fragment.is_live(start):
                self._migration.rule.manual(fragment, start, f"{_EXTRA_GONE}: {advice}.")


def own_names(build_file: str) -> set[str]:
    return {normalised(quoted or bare) for quoted, bare in _OWN_NAME.findall(build_file)}


def _installer_options(words: list[Word]) -> list[Word]:
    """From a subcommand such as `sync` or `run` up to a program that it starts."""
    rest = list(dropwhile(lambda word: not _TAKES_EXTRAS.fullmatch(word.value), words))
    for at, (before, word) in enumerate(pairwise(rest), 1):
        if _PROGRAM.fullmatch(word.value) and before.value not in ("--python", "-p"):
            return rest[:at]
    return rest


def drop_extra(written: str) -> str:
    """A requirement as it is written, less the `uni_rl` extra."""
    extra = r"""(?i:["']?uni[-_]rl["']?)"""
    alone = rf"([,\n]\s*extras\s*=\s*)?\[\s*{extra}\s*\]"
    return re.sub(
        rf"{alone}|(?<![\w-]){extra}\s*,\s*|\s*,\s*{extra}(?=\s*\])", "", written, count=1
    )
