"""Hydra overrides and `${...}` interpolations in a stretch of text, whatever surrounds it."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from unilab_migrate.analysis.config.index import Index
from unilab_migrate.analysis.config.settings import (
    ALWAYS,
    NEXT_COMMAND,
    Guard,
    Setting,
    Site,
    arms,
    branch,
    under,
)
from unilab_migrate.dotted import leaf
from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.fragment import Fragment

INTERPOLATION = re.compile(r"""\$\{\{?(?:oc\.select: *['"]?)?(?P<dots>\.*)(?P<key>\w[\w.]*)""")
_VALUE = (
    r"""(?:\\?\$?\{\{?[^{}\n]*\}\}?|\$\([^()\n]*\)|\\?"[^"\s]*?\\?"|'[^'\s]*'|[^\s"'`;|&()\\}])*"""
)
_TOKEN = re.compile(
    rf"""(?x) (?<![^\s"'])\#.*
    | (?P<read>\$\{{\{{?(?:oc\.select:|\w*\.)[^}}]*)
    | (?P<launch>(?<![\w.])(?:python[\d.]*|\$\{{?PY\w*\}}?)(?:\s|\\\n)+(?=-\w|\S+\.py\b))
    | (?P<flag>(?<![\w-])(?:--config-name|-cn)(?![\w-]))
    | (?P<prefix>(?<!:)\+\+?|~|(?<![\w./])|(?<=\\[nt]))(?!(?<=\\)[nt])
      (?P<key>[A-Za-z_][\w.]*)(?:=(?!=)(?P<value>{_VALUE}))?
    | \$(?P<variable>[@*\d]|\w+|\{{(?:\w+|[@*])(?=[\[}}:+-]))"""
)
_FLAG_VALUE = re.compile(rf"""(?:=|["']?,?(?:\s|\\\n)+(?:-\ +)?)(?P<value>{_VALUE})""")
_COMMAND_WORD = re.compile(r"=|^[-$~{\\]|^python|\.py$")


def literal(spelling: str) -> str | None:
    """A value that is written out, as opposed to a variable, a placeholder or a sweep."""
    return spelling if re.fullmatch(r"[\w./-]+", spelling) else None


@dataclass
class Scanner:
    """Reads settings out of text. A language supplies what its variables stand for."""

    index: Index
    fragment: Fragment
    resolve: Callable[[str], str | None] = literal
    expand: Callable[[str], list[Setting]] = lambda name: []

    def argument(self, start: int, end: int, removal: list[Edit] | None) -> list[Setting]:
        """One word or list item, quotes included, which `removal` takes away whole.

        None says that it has to stay, for example as the value of an option.
        """
        text = self.fragment.text[start:end]
        opening = re.match(r"""(?:[rfRF]{0,2}["']+)?""", text)
        assert opening
        inner = start + opening.end(), end - len(opening[0].lstrip("rfRF"))
        token = _TOKEN.match(self.fragment.text, inner[0], end)
        rest = self.fragment.text[token.end() : end] if token else ""
        if token and token["key"] and not (opening[0] and re.search(r"\s", rest)):
            spelled = self.fragment.text[token.end("key") + 1 : end]
            is_whole = not rest.strip("\"'")
            return self._override(token, removal, None if is_whole else spelled)
        return self.text(*(inner if opening[0] and text[-1] in "\"'" else (start, end)))

    def text(self, start: int, end: int, may_delete: bool = True) -> list[Setting]:
        """Any number of overrides, such as a command in a string."""
        text = self.fragment.text
        words = text[start:end].split()
        is_command = 2 * sum(bool(_COMMAND_WORD.search(word)) for word in words) >= len(words)
        settings: list[Setting] = []
        has_started, optional_until = False, 0
        for token in _TOKEN.finditer(text, start, end):
            found: list[Setting] = []
            if token["launch"]:
                found, has_started = [Setting(NEXT_COMMAND, None)] * has_started, True
            elif token["flag"]:
                found = self._config_name(token.end())
            elif token["read"]:
                found = self.reads(*token.span())
            elif token["variable"]:
                found = self.expand(token["variable"].lstrip("{"))
                if text.startswith((":", "-", "+"), token.end()):
                    optional_until = text.find("}", token.end(), end)
            elif token["key"]:
                removal = self._cut(token, start, end) if may_delete and is_command else None
                found = self._override(token, removal)
            settings += under(branch(ALWAYS), found) if token.end() <= optional_until else found
        return settings

    def alternatives(self, items: list[str]) -> dict[int, Guard]:
        """A branch for each item of a list that gives a key another value than a second item does.

        Such a list is a sweep, of which each run takes one item, so none of these may be deleted.
        """
        schema, guards = self.index.schema, arms(ALWAYS, len(items))
        stated: dict[str, dict[int, str]] = defaultdict(dict)
        for at, item in enumerate(items):
            for key, value in re.findall(r"(?<![\w.])([\w.]+)=(\S*)", _unquoted(item)):
                if schema.occurs_in(key) or schema.canonical(key) in schema.selectors:
                    stated[key][at] = value
        rivals = (values for values in stated.values() if len({*values.values()}) > 1)
        return {at: guards[at] for values in rivals for at in values}

    def reads(self, start: int, end: int, holder: tuple[str, ...] = ()) -> list[Setting]:
        """The interpolations of old keys, in a value whose own path is `holder`."""
        settings, schema = [], self.index.schema
        for match in INTERPOLATION.finditer(self.fragment.text, start, end):
            above = holder[: -len(match["dots"])] if match["dots"] else ()
            key = schema.canonical(".".join([*above, match["key"]]))
            site = Site(self.fragment, match.start("key"), "interpolation")
            is_read = "." in key or self.fragment.language == "yaml"  # `${name}` is the shell's.
            if (
                is_read
                and schema.old_key(key)
                and (found := self.index.site(key, match["key"], site))
            ):
                settings.append(Setting(key, None, site=found, is_read=True))
        return settings

    def _config_name(self, after_flag: int) -> list[Setting]:
        match = _FLAG_VALUE.match(self.fragment.text, after_flag)
        name = self.resolve(_unquoted(match["value"].rstrip(",]"))) if match else None
        return self.index.base_config(name, self.fragment.file, is_final=True)

    def _override(
        self, token: re.Match[str], removal: list[Edit] | None, written: str | None = None
    ) -> list[Setting]:
        schema = self.index.schema
        key, is_removal = schema.canonical(token["key"]), token["prefix"] == "~"
        reads = self.reads(*token.span("value")) if token["value"] else []
        if not schema.matters(key) or (token["value"] is None and not is_removal):
            return reads
        spelling = _unquoted(token["value"] or "" if written is None else written)
        new = Site(self.fragment, token.start("key"), "override", prefix=token.span("prefix"))
        if site := self.index.site(key, token["key"], new):
            site.removal = removal
        reads = self.index.reads_within(site, key, reads)
        fields = {"": spelling}
        if leaf(key) in schema.words and re.fullmatch(r"\{[\w\s:,./-]*:[\w\s:,./-]*\}", spelling):
            pairs = (pair.partition(":") for pair in spelling[1:-1].split(","))
            fields = {f".{name.strip()}": value.strip() for name, _, value in pairs}
        return reads + [
            Setting(key + name, self.resolve(value), value, site, is_removal=is_removal)
            for name, value in fields.items()
        ]

    def _cut(self, token: re.Match[str], start: int, end: int) -> list[Edit] | None:
        """Take an override out of a longer text, with the gap on one side of it."""
        if not self.index.schema.occurs_in(token["key"]):
            return None
        text = self.fragment.text
        before, after = text[start : token.start()], text[token.end() : end]
        kept = re.sub(r"(?:\s|\\\n)+\Z", "", before[-200:])
        stands_alone = (not before or before[-1].isspace()) and re.match(r"\s|\\\n|\Z", after)
        if not stands_alone or is_option(kept.rpartition(" ")[2]) or self._is_part(token, after):
            return None
        gap = len(before[-200:]) - len(kept)
        if kept and not re.search(r"#.*\Z", kept):
            return [Edit(token.start() - gap, token.end(), "")]
        following = re.match(r"(?:\s|\\\n)*", after)
        return [Edit(token.start(), token.end() + (following.end() if following else 0), "")]

    def _is_part(self, token: re.Match[str], after: str) -> bool:
        """Whether the value goes on after a space, or takes an argument of `%` or `format`."""
        value = token["value"]
        if not value:
            return value == ""
        is_filled_in = self.fragment.language == "python" and re.search(r"%|\{[:!}]", value)
        is_followed = re.match(r" +\w[\w,]*(?!\S)", after)
        return bool(is_filled_in or is_followed or value.count("[") > value.count("]"))


def is_option(word: str) -> bool:
    """Whether the next word may be this one's value, as after `--set`."""
    return re.fullmatch(r"--?\w[\w-]*", word) is not None and word not in ("--multirun", "-m")


def _unquoted(value: str) -> str:
    return re.sub(r"""\\?["']""", "", value)
