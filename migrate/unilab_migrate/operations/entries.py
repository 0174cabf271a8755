"""Replaces, adds and removes entries of a list of requirements, in the list's own spelling."""

from __future__ import annotations

import json
import re
import shlex
from typing import TYPE_CHECKING, NamedTuple, cast

from unilab_migrate.syntax.dependencies import Dependency
from unilab_migrate.syntax.excerpt import CannotEmbed, Edit

if TYPE_CHECKING:
    from unilab_migrate.syntax.fragment import Fragment
    from unilab_migrate.syntax.shell import ShellFragment
    from unilab_migrate.syntax.toml_spans import Entry

_SOURCE_KEYS = {"version", "extras", "git", "url", "path", "rev", "tag", "branch", "ref", "develop"}
_SOURCE_KEYS |= {"editable", "source", "subdirectory", "index"}
_GIT_URL = re.compile(r"@ git\+(\w+://[^/]*/[^@#]*)(?:@([^#]+))?(?:#subdirectory=([^&]+))?")


class Wanted(NamedTuple):
    """A requirement to write. `version` is a specifier, or `@ URL`."""

    name: str
    extras: tuple[str, ...]
    version: str
    marker: str = ""

    @classmethod
    def parse(cls, given: str) -> Wanted:
        from packaging.requirements import Requirement

        parsed = Requirement(given)
        written = re.findall(r"[<>=!~][^;]*|$", given)[0].strip()
        version = f"@ {parsed.url}" if parsed.url else written if parsed.specifier else ""
        return cls(parsed.name, tuple(sorted(parsed.extras)), version, str(parsed.marker or ""))

    def in_place_of(self, old: Dependency, extras: tuple[str, ...] = ()) -> Wanted:
        """This requirement, under the old entry's marker too."""
        markers = [marker for marker in dict.fromkeys((old.marker, self.marker)) if marker]
        marker = " and ".join(f"({m})" for m in markers) if len(markers) > 1 else "".join(markers)
        return self._replace(extras=tuple(dict.fromkeys((*extras, *self.extras))), marker=marker)

    def __str__(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        gap = " " * self.version.startswith("@")
        marker = f"{gap}; {self.marker}" if self.marker else ""
        return f"{self.name}{extras}{gap}{self.version}{marker}"


def replacing(fragment: Fragment, old: Dependency, new: Wanted) -> Edit:
    return Edit(old.start, old.end, _spelled(fragment, old, new))


def adding(fragment: Fragment, beside: Dependency, new: Wanted) -> Edit:
    """Put `new` before an entry, which so keeps the comment at the end of its line."""
    text, entry = fragment.text, _spelled(fragment, beside, new)
    lead = text[fragment.line_span(beside.start)[0] : beside.start]
    if beside.layout in ("word", "exec"):
        joint = f"{',' * (beside.layout == 'exec')} {beside.flag}"
    elif beside.layout == "comma":
        joint = ", " if lead.strip() else f",\n{lead}"
    elif beside.layout == "section":
        joint = "\n\n"
    elif beside.layout == "yaml":
        joint = f"\n{lead}"
    else:
        joint = "\n    " if lead.strip("\ufeff \t") else f"\n{lead.lstrip(chr(0xFEFF))}"
    return Edit(beside.start, beside.start, entry + joint)


def removing(fragment: Fragment, start: int, end: int, layout: str) -> Edit:
    """Delete an entry with its separator, and with its line when it has one to itself."""
    text = fragment.text
    if layout == "word":
        return cast("ShellFragment", fragment).remove_word(start, end)
    if layout == "exec":  # The program's name, at least, stands before it.
        return Edit(text.rindex('"', 0, start) + 1, end, "")
    line_start, line_end = fragment.line_span(start)[0], fragment.line_span(end)[1]
    lead, rest = text[line_start:start], text[end:line_end]
    if re.fullmatch(r"\s*(- +)?", lead) and re.fullmatch(r"\s*,?\s*(#.*)?", rest):
        return Edit(line_start, min(line_end + 1, len(text)), "")
    if comma := re.match(r"\s*, *", rest):
        is_last = comma.end() == len(rest)
        start -= is_last * (len(lead) - len(lead.rstrip(" ")))
        return Edit(start, end + comma.end(), "")
    return Edit(start - len(re.findall(r",? *$", lead)[0]), end, "")


def _spelled(fragment: Fragment, like: Dependency, new: Wanted) -> str:
    written, text = fragment.text[like.start : like.end], str(new)
    if like.is_poetry_extra:
        text = new.name
    if (joint := re.search(r" *; *", written)) and "@" not in new.version:
        text = text.replace("; ", joint[0], 1)
    if like.layout in ("table", "section"):
        return _table_entry(written, new, is_pipfile=fragment.file.path.name == "Pipfile")
    quote = written[0] if written[0] in "\"'" else ""
    if like.layout == "word":
        return f'"{text}"' if quote != "'" and not re.search(r'["$`\\]', text) else _quoted(text)
    if not quote and like.layout == "comma" and re.search(r"[\[,]", text):
        quote = '"'
    if quote and quote in text:
        return json.dumps(text)
    return f"{quote}{text}{quote}"


def _quoted(text: str) -> str:
    """A marker means the same in either kind of quotes, and this kind needs no escapes."""
    return shlex.quote(text.replace("'", '"'))


def _table_entry(written: str, new: Wanted, is_pipfile: bool) -> str:
    from unilab_migrate.syntax.toml_spans import toml_entries

    fields = [f"version = {json.dumps(new.version or '*')}"]
    if new.version.startswith("@"):
        git = _GIT_URL.fullmatch(new.version)
        if git is None:
            raise CannotEmbed("this table has its own way to name a file or URL")
        keys = ("git", "ref" if is_pipfile else "rev", "subdirectory")
        fields = [f"{k} = {json.dumps(v)}" for k, v in zip(keys, git.groups(), strict=True) if v]
    if new.extras:
        fields.append(f"extras = {json.dumps(new.extras)}")
    entry = toml_entries(written)[0]
    if entry.kind == "section":
        return _section(written, entry, new.name, fields)
    kept = (item for item in entry.items if item.path[-1] not in _SOURCE_KEYS)
    fields += [written[item.start : item.end] for item in kept]
    if len(fields) == 1 and fields[0].startswith("version"):
        return f"{new.name} ={fields[0].partition('=')[2]}"
    return f"{new.name} = {{ {', '.join(fields)} }}"


def _section(written: str, section: Entry, name: str, fields: list[str]) -> str:
    """`fields` take the place of the first key that says what to install. Comments stay."""
    sources = [item for item in section.items if item.path[-1] in _SOURCE_KEYS]
    for item in reversed(sources[1:]):
        written = written[: item.start].rstrip() + written[item.end :]
    start, end = (sources[0].start, sources[0].end) if sources else (len(written),) * 2
    written = written[:start] + "\n" * (not sources) + "\n".join(fields) + written[end:]
    return re.sub(r"""["']?[\w-]+["']?(?= *\])""", name, written, count=1)
