"""Replaces the requirements on one distribution."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from unilab_migrate.engine.findings import untraced
from unilab_migrate.operations import entries
from unilab_migrate.operations.entries import Wanted
from unilab_migrate.operations.migration import Migration
from unilab_migrate.operations.move.paths import live_text
from unilab_migrate.operations.move.strings import METADATA
from unilab_migrate.syntax.dependencies import Dependency, embedded_lists, normalised
from unilab_migrate.syntax.excerpt import CannotEmbed, Edit
from unilab_migrate.syntax.fragment import Fragment, Spans
from unilab_migrate.syntax.python import python_in
from unilab_migrate.syntax.specifiers import overlap, within

Listings = dict["Fragment", list[Dependency]]
_ALLOW_URLS = "allow-direct-references"
_COMPILED = "This list has hashes or is generated, so change its source and compile it again."
# SPELLING stands for each way to write the distribution's name, and NAME for the normalised one.
_MENTION = r"""(?imx) (?<![\w./$-]) SPELLING
    (?P<pinned> (?:\[[\w, -]*\])? \ ?(?P<specifier>[=<>~]=[\w.*,<>=!]*|[<>=]\d[\w.*,<>=!]*) | \[)
    | (?P<source>^\ *SPELLING (?:\.|\ *=[\s\[]*\{[^}]*?\b) (?:version|git|path|url)\ *=)
    | (?P<archive>(?<![\w-])SPELLING-?[\d*$][\w.*+${}-]*\.(?:whl|tar\.gz|zip)\b)
    | (?P<checkout>^|-e\ +|install\ +) ["']?[\w.${}~/-]*/SPELLING/?["']? (?=[ \t\[]|$)
    | (?<![\w./$-]) NAME (?![\w/:-]|\.\w)"""
# People give environments, images and runs such names too, so the line must be about packages.
_ABOUT_PACKAGES = r"""(?i)pip|\buvx?\b|poetry|install\b|pkg|package|dep|req|^[\s"'(-]*$"""
_ASKS_IN_CODE = rf"""\b({"|".join(METADATA)}|require\w*|install|deps\w*)[(\[]([^()]*, *)?["']$"""
_NO_INSTALL = r"\b(echo|printf|cd|git|uninstall|remove|venv|\w*name:|description:) |-n $"


class Requirements:
    """Writes `wanted` into the lists of requirements that a rule has visited."""

    def __init__(self, migration: Migration, listings: Listings, wanted: Wanted) -> None:
        self._migration, self._rule = migration, migration.rule
        self._listings, self._wanted = listings, wanted
        self._allowing_urls: set[Fragment] = set()
        self._edited: set[tuple[Fragment, str]] = set()

    def replace(self, old: str) -> None:
        """Put it in place of each requirement on `old` that does not meet it yet."""
        old, name = normalised(old), normalised(self._wanted.name)
        for fragment, found in self._listings.items():
            for entry in found:
                if entry.name == old and not (old == name and _meets(entry, self._wanted)):
                    with self._or_by_hand(fragment, entry):
                        self._replace(fragment, entry, [e for e in found if e.name == name])
        files = self._rule.project.containing(old, old.replace("-", "_"))
        programs = python_in(*(file for file in files if file.editable))
        listed = {each: self._listed_in(each) for each in (*self._listings, *programs)}
        fate = f"require {self._wanted}" if old == name else f"the distribution is now {name}"
        self._report_mentions(old, listed, f"{untraced(old)}: {fate}.")

    def _listed_in(self, fragment: Fragment) -> Spans:
        spans = [(entry.start, entry.end) for entry in self._listings.get(fragment, ())]
        inner = (listing.parts[0] for listing in embedded_lists(fragment))
        return Spans([*spans, *((part.start, part.end) for part in inner)])

    def _replace(self, fragment: Fragment, entry: Dependency, successors: list[Dependency]) -> None:
        if entry.url or "::" in fragment.text[entry.start : entry.end]:
            raise CannotEmbed("this entry has a URL or a channel")
        new = self._wanted.in_place_of(entry, entry.extras)
        if entry in successors:
            self._edit(fragment, entry, f"require {new}", entries.replacing(fragment, entry, new))
            return
        listed = [
            e for e in successors if e.group == entry.group and e.marker in ("", entry.marker)
        ]
        if listed and not (entry.is_poetry_extra or any(_meets(each, new) for each in listed)):
            raise CannotEmbed(f"{new.name} is listed too, with other versions or extras")
        self._succeed(fragment, entry, new, bool(listed))

    def _report_mentions(self, old: str, handled: dict[Fragment, Spans], message: str) -> None:
        """Wherever else these fragments ask for `old`, on a line that has no such finding yet."""
        is_told, spellings = self._rule.told_so_far(), (old, old.replace("-", "_"))
        pattern = _MENTION.replace("SPELLING", old.replace("-", "[-_]")).replace("NAME", old)
        for fragment, spans in handled.items():
            for hit in re.finditer(pattern, fragment.text):
                start = hit.start()
                if hit.end() - 1 in spans or not self._asks_for(old, fragment, hit):
                    continue
                if not is_told(fragment, start) and live_text(fragment, *spellings)(start):
                    self._rule.manual(fragment, start, message)

    def _asks_for(self, old: str, fragment: Fragment, hit: re.Match[str]) -> bool:
        line = fragment.text[fragment.line_span(hit.start())[0] : hit.start()]
        version = self._wanted.version
        around = line if hit[0].isupper() else fragment.text  # A list may span several lines.
        if re.match(r"\w+=\d", hit[0]) and not re.search("conda|mamba|pixi", around):
            return False  # Anywhere else, one `=` sets a variable.
        if old == normalised(self._wanted.name) and not hit["source"]:  # Only a version can clash.
            built = re.search(r"-(\d+(?:\.\d+)*)", hit["archive"] or "")
            pin = f"=={built[1]}" if built else hit["specifier"]
            is_open = version.startswith("@") or pin == "=="  # As in `f"name=={version}"`.
            if not pin or not (is_open or overlap(pin, version) is False):
                return False
        if fragment.language == "python":
            return bool(re.search(_ASKS_IN_CODE, line) or (hit["specifier"] and line[-1:] in "'\""))
        is_list = fragment.language == "requirements" or (
            fragment.language == "ini" and re.fullmatch(r"[ \t][^=]*", line)
        )
        is_about = is_list or hit.lastgroup or re.search(_ABOUT_PACKAGES, line)
        return bool(is_about) and not re.search(_NO_INSTALL, line)

    def _succeed(self, fragment: Fragment, entry: Dependency, new: Wanted, is_listed: bool) -> None:
        """Put `new` in place of another distribution, or beside it while that is still needed."""
        if self._migration.still_needed:
            message = (
                f"{entry.name} stays required, so that the project still starts: "
                f"{self._migration.still_needed} uses it. Run the codemod again once nothing does."
            )
            self._rule.note(fragment, entry.start, message)
            if not is_listed:
                addition = entries.adding(fragment, entry, new)
                self._edit(fragment, entry, f"require {new} too", addition)
        elif is_listed:
            start = entry.start - len(entry.flag)
            removal = entries.removing(fragment, start, entry.end, entry.layout)
            self._edit(fragment, entry, f"{new.name} replaces {entry.name}", removal)
        else:
            replacement = entries.replacing(fragment, entry, new)
            self._edit(fragment, entry, f"{new} replaces {entry.name}", replacement)

    @contextmanager
    def _or_by_hand(self, fragment: Fragment, entry: Dependency) -> Iterator[None]:
        try:
            yield
        except CannotEmbed as reason:
            message = f"require {self._wanted} here by hand: {reason}"
            self._rule.manual(fragment, entry.start, message)

    def _edit(self, fragment: Fragment, entry: Dependency, message: str, *edits: Edit) -> None:
        if entry.is_poetry_extra and (fragment, entry.name) not in self._edited:
            return
        if entry.is_compiled:
            message += f". {_COMPILED}"
            self._rule.manual(fragment, entry.start, message)
        elif self._migration.edit(fragment, entry.start, message, *edits):
            self._edited.add((fragment, entry.name))
            has_url = any(" @ " in edit.text for edit in edits)
            if has_url and isinstance(entry.group, tuple) and entry.group[0] == "project":
                self._allow_urls(fragment)

    def _allow_urls(self, pyproject: Fragment) -> None:
        """Hatchling refuses to build a project that requires a URL, unless it is told to."""
        text = pyproject.text
        backend = re.search(r"""build-backend *= *["']hatchling""", text)
        if not backend or pyproject in self._allowing_urls or _ALLOW_URLS in text:
            return
        self._allowing_urls.add(pyproject)
        message = f"Hatchling needs {_ALLOW_URLS} = true in [tool.hatch.metadata] for a URL"
        if table := re.search(r"(?m)^\[tool\.hatch\.metadata\].*\n", text):
            edit = Edit(table.end(), table.end(), f"{_ALLOW_URLS} = true\n")
        elif re.search(r"(?m)^ *(tool\.)?(hatch\.)?(metadata|hatch) *[.=]", text):
            self._rule.manual(pyproject, backend.start(), message)
            return
        else:
            gap = "\n" if text.endswith("\n") else "\n\n"
            edit = Edit(len(text), len(text), f"{gap}[tool.hatch.metadata]\n{_ALLOW_URLS} = true\n")
        self._rule.edit(pyproject, backend.start(), message, edit)


def _meets(entry: Dependency, wanted: Wanted) -> bool:
    version = wanted.version
    if not {*wanted.extras} <= {*entry.extras}:
        return False
    if not version or version.startswith("@"):
        return version in ("", f"@ {entry.url}")
    return entry.specifier == version or bool(within(entry.specifier, version))
