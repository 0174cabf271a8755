"""Finds where a file asks for a version of a library: requirements, git refs and image tags.

These are read with patterns, not parsers: a project names its library in hundreds of files.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from unilab_migrate.syntax.kinds import DOCS
from unilab_migrate.syntax.source import SourceFile, Unreadable

_COMMENT = re.compile(r"(?m)(?:^|(?<=[ \t]))#.*")
_ASSIGNMENT = re.compile(r"""(?m)^[ \t]*(?:(?:ARG|ENV|export) +)?(\w+) *[=:] *["']?([^\s"']+)""")
_VARIABLE = re.compile(r"\$\{(\w+)(?::?[-=]([^{}\n]*))?\}|\$\((\w+)\)|\$(\w+)")
_CLAUSE = r"[<>=!~]=?=? *\d[\w.*+]*"
_REF = r"[\w$][\w./${}+-]*"
_SETTING = re.compile(r"""\b([a-z_-]+)"? *[=:] *["']?([^\s"'#&]+)""")
_REF_SETTINGS = ("tag", "rev", "branch", "reference", "requested-revision", "ref", "commit-id")
_LONGEST_ENTRY = 600

_Found = tuple[int, str, str, "str | None"]  # offset, kind, version, ref


class Pin(NamedTuple):
    line: int
    kind: str
    version: str
    ref: str | None


def read(file: SourceFile, library: str) -> Iterator[Pin]:
    """Docs are left out: they tell of other set-ups as often as of this one."""
    hint = rf"""{library}(?:\.git|\[|["']? *[<>=!~@]|": *\{{|:[\w$]|\]|/archive|["'\s]*$| )"""
    is_program = file.kind in ("python", "notebook") and not file.name.endswith("setup.py")
    if is_program:
        hint = rf"{library}(?:\.git|@|:[\w$]|==)"
    if file.kind in DOCS or not re.search(hint.encode(), file.searchable().lower(), re.M):
        return
    try:
        text = _expanded(_COMMENT.sub("", file.root.text.replace("\r", "")))
    except Unreadable:
        return
    name = re.escape(library)
    found = [*_entries(text, name)] if file.kind in ("lock", "toml") else []
    if file.kind != "lock":
        found += [*_git_urls(text, name), *_clones(text, name), *_images(text, name)]
        found += _requirements(text, name, file.kind in ("shell", "make") or is_program)
    for offset, kind, version, ref in found:
        kind = "lock" if file.kind == "lock" else kind
        yield Pin(text.count("\n", 0, offset) + 1, kind, version, ref)


def _expanded(text: str) -> str:
    """The text with each variable that has one literal value, or a default, filled in."""
    if "$" not in text:
        return text
    values: dict[str, set[str]] = {}
    for name, value in _ASSIGNMENT.findall(text):
        values.setdefault(name, set()).add(_VARIABLE.sub(lambda use: use[2] or use[0], value))

    def fill(use: re.Match[str]) -> str:
        known = values.get(use[1] or use[3] or use[4], set())
        return next(iter(known))[:100] if len(known) == 1 else use[2] or use[0]

    return _VARIABLE.sub(fill, text)


def _requirements(text: str, name: str, only_installs: bool) -> Iterator[_Found]:
    pattern = rf"(?<![\w./$-]){name}(?:\[[^\]\n]*\])? *\(?({_CLAUSE}(?: *, *{_CLAUSE})*)"
    for match in re.finditer(pattern, text, re.IGNORECASE):
        before = text[max(match.start() - _LONGEST_ENTRY, 0) : match.start()]
        if not only_installs or re.search(r"install|uv add", _last_command(before)):
            yield match.start(), "pin", match[1], None


def _last_command(text: str) -> str:
    return text.replace("\\\n", " ").rpartition("\n")[2]


def _git_urls(text: str, name: str) -> Iterator[_Found]:
    """A URL with no ref means the default branch."""
    for match in re.finditer(rf"git\+\S{{1,200}}/{name}(?:\.git)?(?:@({_REF}))?(?![\w/.-])", text):
        yield match.start(), "pin", "", match[1] or "HEAD"
    for match in re.finditer(rf"/{name}/archive/(?:refs/\w+/)?({_REF})\.(?:zip|tar\.gz)", text):
        yield match.start(), "pin", "", match[1]


def _clones(text: str, name: str) -> Iterator[_Found]:
    clones = list(re.finditer(r"git +clone\b(?:\\\n|[^\n;&|])*", text))
    for clone, following in zip(clones, [*clones[1:], None], strict=False):
        if not re.search(rf"/{name}(?:\.git)?(?![\w/.-])", clone[0]):
            continue
        after = text[clone.end() : following.start() if following else None][:_LONGEST_ENTRY]
        moved = r"git +(?:-C +\S+ +)?(?:checkout|switch|reset)(?: +-[bBc] +\S+| +-\S+)*"
        ref = re.search(rf"""{moved} +["']?(?:tags/|origin/)?({_REF})""", after)
        ref = ref or re.search(rf"""\s(?:-b|--branch)[ =]["']?({_REF})""", clone[0])
        yield clone.start(), "pin" if ref else "clone", "", ref[1] if ref else "HEAD"


def _images(text: str, name: str) -> Iterator[_Found]:
    for match in re.finditer(rf"\w/{name}:((?:v?\d+\.\d|latest|nightly)[\w.-]*)", text):
        yield match.start(), "image", "", match[1]
    for match in re.finditer(rf"(?m)(?:FROM|image:) +\w\S*/{name}(?= |$)", text):
        yield match.start(), "image", "", "latest"


def _entries(text: str, name: str) -> Iterator[_Found]:
    """The library's table in a lock file, or its line or table in a project file."""
    rest = rf"[\s\S]{{0,{_LONGEST_ENTRY}}}?"
    forms = (
        rf"""^(?:name = "{name}"|\[[\w.-]+\.{name}\])$({rest})(?=^\[\[|^\[tool|^dependencies|\Z)""",
        rf"""^name = "{name}"$((?:\n.+){{1,2}})""",
        rf"""^[ -]*name: {name}$((?:\n.+){{1,2}})""",
        rf"""^ *"?{name}"? *[=:] *(\{{[^{{}}]*\}}|["'].*)""",
    )
    for match in re.finditer("|".join(forms), text, re.MULTILINE):
        body = match[match.lastindex or 0].replace("?", " ")
        settings = dict(reversed(_SETTING.findall(body if body[:1] not in "\"'" else "")))
        version = settings.get("version", "") if settings else body.strip("\"' ")
        ref = next((settings[key] for key in _REF_SETTINGS if key in settings), None)
        commit = re.search(r'(?:#|resolved_reference = ")([0-9a-f]{7,40})"', body)
        if commit and ref in (None, "HEAD"):
            ref = commit[1]
        elif "git" in settings and not version:
            ref = ref or "HEAD"
        # Poetry's `^0.3.0` and `~0.3.0` both mean any 0.3 release.
        version = re.sub(r"^[~^](?=\d)", "~=", version)
        if version or ref:
            yield match.start(), "pin", version, ref
