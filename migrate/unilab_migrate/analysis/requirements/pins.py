"""Finds where a project asks for a version of a library.

Requirements come from `syntax.dependencies`. Lock files, clones and image tags are no requirements,
and are found with patterns: a project names its library in hundreds of files.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from unilab_migrate.syntax.dependencies import (
    Dependency,
    dependencies,
    embedded_lists,
    parse_entry,
    uv_sources,
)
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.kinds import DOCS
from unilab_migrate.syntax.source import SourceFile, Unreadable

_COMMENT = r"(?m)(?:^|(?<=[ \t]))#.*"
_ASSIGNMENT = r"""(?m)^[ \t]*(?:(?:ARG|ENV|export) +)?(\w+) *[=:] *["']?([^\s"']+)"""
_VARIABLE = r"\$\{(\w+)(?::?[-=]([^{}\n]*))?\}|\$\((\w+)\)|\$(\w+)"
_CLAUSE = r"[<>=!~]=?=? *\d[\w.*+]*"
_REF = r"[\w$][\w./${}+-]*"
_SETTING = r"""\b([a-z_-]+)"? *[=:] *["']?([^\s"'#&]+)"""
_REF_SETTINGS = ("tag", "rev", "branch", "reference", "requested-revision", "ref", "commit-id")
_LONGEST_ENTRY = 600

_Found = tuple[int, str, str, "str | None"]  # offset, kind, version, ref


class Pin(NamedTuple):
    line: int
    kind: str
    version: str
    ref: str | None


def requirements_in(
    file: SourceFile, *names: str, with_sources: bool = False
) -> Iterator[tuple[Fragment, Dependency]]:
    """A file's requirements on these distributions. It is parsed only if it seems to have one."""
    if not (file.may_run and file.may_list_requirements()):
        return
    name = "(?:{})".format("|".join(each.replace("-", "[-_]") for each in names))
    listed = (
        rf"""(?m)(?<![\w.$-]){name}(?:\.git|-\d|/archive|["']?[ \t]*(?:[\[(<>=!~@;,#&\\\]]|\r?$))"""
        rf"""|(?:install|add|--with) .*(?<![\w.$-]){name}["']?[ \t]|\.{name}\]|{name} \d"""
    )
    data = file.searchable().lower()
    is_named = any(each.partition("-")[0].encode() in data for each in names)
    for fragment in file.fragments() if is_named and re.search(listed.encode(), data) else ():
        for listing in (fragment, *embedded_lists(fragment)):
            yield from ((listing, entry) for entry in dependencies(listing) if entry.name in names)
    if with_sources and file.kind == "toml" and b"sources" in data:
        yield from ((file.root, entry) for entry in uv_sources(file.root) if entry.name in names)


def pins_in(file: SourceFile, library: str) -> list[Pin]:
    """Docs are left out: they tell of other set-ups as often as of this one."""
    hint = rf"""{library}(?:\.git|\[|["']? *[<>=!~@]|": *\{{|:[\w$]|\]|/archive|["'\s]*$| )"""
    if file.kind == "notebook" or not file.may_list_requirements():
        hint = rf"{library}(?:\.git|@|:[\w$]|==)"
    if file.kind in DOCS or not re.search(hint.encode(), file.searchable().lower(), re.M):
        return []
    try:
        text = _expanded(re.sub(_COMMENT, "", file.root.text))
    except Unreadable:
        return []
    name = re.escape(library)
    # Scripts name the library's folder all the time, and are slow to parse.
    sign = r"""["']?[ \t]*[\[(<>=!~@]|\.git|/archive| \d"""
    forms = (rf"{name}(?:{sign})", rf"\.{name}\]", rf"git\+\S{{1,200}}/{name}")
    is_versioned = any(re.search(form, text.lower()) for form in forms)
    pins = list(_required(file, library)) if is_versioned else []
    taken = {pin.line for pin in pins}
    is_broken_toml = file.kind == "toml" and not file.root.readable
    found = [*_locked(text, name)] if file.kind == "lock" or is_broken_toml else []
    if file.kind != "lock":
        found += [*_clones(text, name), *_images(text, name)] if f"/{library}" in text else []
        is_program = file.kind in ("shell", "make", "notebook") or not file.may_list_requirements()
        found += _unlisted(text, name, needs_install=is_program) if is_versioned else []
    for offset, kind, version, ref in found:
        if (line := text.count("\n", 0, offset) + 1) not in taken or kind != "pin":
            pins.append(Pin(line, kind, version, ref))
    return pins


def _required(file: SourceFile, library: str) -> Iterator[Pin]:
    for listing, entry in requirements_in(file, library, with_sources=True):
        if (entry.specifier or entry.ref) and "$" not in f"{entry.specifier}{entry.ref}":
            yield Pin(listing.position(entry.start)[0], "pin", entry.specifier, entry.ref)


def _expanded(text: str) -> str:
    """The text with each variable that has one literal value, or a default, filled in."""
    if "$" not in text:
        return text
    values: dict[str, set[str]] = {}
    for name, value in re.findall(_ASSIGNMENT, text):
        values.setdefault(name, set()).add(re.sub(_VARIABLE, lambda use: use[2] or use[0], value))

    def fill(use: re.Match[str]) -> str:
        known = values.get(use[1] or use[3] or use[4], set())
        return next(iter(known))[:100] if len(known) == 1 else use[2] or use[0]

    return re.sub(_VARIABLE, fill, text)


def _unlisted(text: str, name: str, needs_install: bool) -> Iterator[_Found]:
    """Requirements outside any list: in a variable, a program's string, or a broken script."""
    url = rf"(?:git\+|https://)\S{{1,200}}/{name}(?:\.git)?(?:(?:@|/archive/){_REF})?(?![\w/.-])"
    pinned = rf"(?<![\w./$-]){name}(?:\[[^\]\n]*\])? *\(?{_CLAUSE}(?: *, *{_CLAUSE})*"
    for match in re.finditer(f"({url})|(?i:{pinned})", text):
        before = text[max(match.start() - _LONGEST_ENTRY, 0) : match.start()]
        command = before.replace("\\\n", " ").rpartition("\n")[2]
        entry = parse_entry(match[0], match.span(), "word", None)
        is_meant = match[1] or not needs_install or re.search(r"install|uv add", command)
        if entry and is_meant and (entry.specifier or entry.ref):
            yield match.start(), "pin", entry.specifier, entry.ref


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


def _locked(text: str, name: str) -> Iterator[_Found]:
    """The library's table in a lock file, or in a project file that does not parse."""
    rest = rf"[\s\S]{{0,{_LONGEST_ENTRY}}}?"
    forms = (
        rf"""^name = "{name}"$({rest})(?=^\[\[|^\[tool|^dependencies|\Z)""",
        rf"""^(?:name = "{name}"|[ -]*name: {name})$((?:\n.+){{1,2}})""",
        rf"""^ *"?{name}"? *[=:] *(\{{[^{{}}]*\}}|["'].*)""",
    )
    for match in re.finditer("|".join(forms), text, re.MULTILINE):
        body = match[match.lastindex or 0].replace("?", " ")
        settings = dict(reversed(re.findall(_SETTING, body if body[:1] not in "\"'" else "")))
        version = settings.get("version", "") if settings else body.strip("\"' ")
        ref = next((settings[key] for key in _REF_SETTINGS if key in settings), None)
        commit = re.search(r'(?:#|resolved_reference = ")([0-9a-f]{7,40})"', body)
        if commit and ref in (None, "HEAD"):
            ref = commit[1]
        elif "git" in settings and not version:
            ref = ref or "HEAD"
        if version or ref:
            yield match.start(), "lock", version, ref
