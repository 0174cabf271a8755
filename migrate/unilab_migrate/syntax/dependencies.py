"""The requirements that a fragment lists, with their spans, in every format that has any."""

from __future__ import annotations

import ast
import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple, cast

from unilab_migrate.syntax.excerpt import Excerpt, refusing
from unilab_migrate.syntax.nodes import ancestors, enclosing, text_of, values_of

if TYPE_CHECKING:
    from unilab_migrate.syntax.fragment import Fragment, Span, Word
    from unilab_migrate.syntax.python import PythonFragment
    from unilab_migrate.syntax.recipes import DockerfileFragment
    from unilab_migrate.syntax.shell import ShellFragment
    from unilab_migrate.syntax.toml import TomlFragment
    from unilab_migrate.syntax.toml_spans import Entry
    from unilab_migrate.syntax.yaml import YamlFragment

_REQUIREMENT = r"""(?x) (?P<name>[A-Za-z0-9][\w.-]*) \s* (?:\[(?P<extras>[\w\s,.-]*)\])? \s*
    (?: @\s*(?P<url>\S+?) | \(?(?P<specifier>[<>=!~](?:(?!,\s*[A-Za-z]|\s--)[^;()])*?)\)? )? \s*
    (?:;\s*(?P<marker>.+))?"""
# Conda's `channel::name`, and its `name 1.2.* build` with no operator.
_CONDA_SPEC = (
    r"(?:[\w./-]+::|(?=[\w.-]+ \d))(?P<name>\w[\w.-]*) ?(?P<specifier>(?:[<>=!~]|(?<= )\d).*)?"
)
_BARE_URL = r"(?:(?:-e|--editable)[ =]+)?(?P<url>[\w+]+://\S+)(?:\s+;\s*(?P<marker>.+))?"
_NAME_IN_URL = (
    r"[#&]egg=([\w.-]+)|/([\w-]+)/archive/(?!\w+-\d)[^#]*$|/(\w+)-\d[^/]*\.(?:whl|tar\.gz)$"
    r"|^git\+.*/([\w-]+)(?:\.git)?/?(?:@[^#]*)?$"
)
_REF_IN_URL = (
    r"^git\+(?:\w+://)?[^/]*/[^@#]*(?:@([^#]+))?|/archive/(?:refs/\w+/)?(.+)\.(?:zip|tar\.gz)"
)
_LINE = r"(?m)^[ \t\ufeff]*(?P<entry>[^\s#](?:\\\n|\S|[ \t]+[^\s#\\]|[ \t]+\\\n)*)"
_INI_OPTION = r"(?m)^\[(.+)\]|^([\w.-]+)[ \t]*[=:](.*(?:\n(?:[ \t#;].*|$))*)"
_LIST_NAME = r"(?i)requir|depend|extra|deps|reqs"
_INSTALLER = r"(.*/)?(pip[\d.x]*|uvx?|poetry|pdm|pipenv|pixi|conda|(micro)?mamba|\$.*)"
_OTHER_INSTALLER = r"apt(-get)?|apk|yum|dnf|zypper|brew|npm|git"
# A plain word after any other option may be its value, such as a group, an extra or a folder.
_OPTION_WITH_VALUE = r"""(?x) (?! (?: -[DUIeqvy]+ | --(?:no-(?!binary).+|upgrade|pre|user|quiet|yes
    |verbose|dev|pypi|system|editable|(?:force-)?reinstall|(?:disable|ignore)-.+|prefer-binary
    |break-system-packages|use-pep517|isolated|compile(?:-bytecode)?|frozen|lock(?:ed)?|active) )$ )
    -[\w-]+"""
# To the shell `name>=1.2` is a redirection, but people mean a version.
_UNQUOTED_BOUNDS = re.compile(r"[<>]=\d[\w.*,<>=!]*")
_SETUP_KEYWORDS = ("install_requires", "setup_requires", "tests_require", "extras_require")
_SCRIPT_METADATA = r"(?m)^# /// script(\n(?:#(?: .*)?\n)+?)# ///$"
_COMPILED = r"(?im)^#.*\bauto-?generated (?:by|via) (?:pip-compile|uv\b)"
#: Its lists hold only the names of optional entries.
POETRY_EXTRAS = ("tool", "poetry", "extras")


class Dependency(NamedTuple):
    """One requirement. `name` is normalised, and `specifier` is PEP 440's whatever the format."""

    name: str
    extras: tuple[str, ...]
    specifier: str
    url: str
    marker: str
    #: The whole entry, with its quotes.
    start: int
    end: int
    #: How entries are set apart: "line", "comma", "yaml", "word" (shell), "exec" (a Dockerfile's
    #: JSON form), "table" (Poetry's) or "section" (Poetry's, under a header of its own).
    layout: str
    #: The same for the members of one list.
    group: Hashable
    #: It has `--hash` options, or its list says that a tool compiled it.
    is_compiled: bool = False
    #: The option that leads this one entry, such as `--with `, as it is written.
    flag: str = ""
    #: The git tag, branch or commit that it installs. "HEAD" if a git URL names none.
    ref: str | None = None

    @property
    def is_poetry_extra(self) -> bool:
        return isinstance(self.group, tuple) and self.group[:-1] == POETRY_EXTRAS


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def dependencies(fragment: Fragment) -> list[Dependency]:
    """The requirements in `fragment` itself, with Poetry's extras after what they name."""
    reader = _READERS.get(fragment.language)
    found = filter(None, reader(fragment) if reader and fragment.readable else ())
    return sorted(found, key=lambda entry: entry.is_poetry_extra)


def uv_sources(document: Fragment) -> Iterator[Dependency]:
    """Where uv takes some requirements from. These install nothing by themselves."""
    for entry in cast("TomlFragment", document).entries:
        if entry.path[:-1] == ("tool", "uv", "sources") and entry.kind in ("table", "section"):
            yield _table_entry(entry, document.text)


def embedded_lists(code: Fragment) -> Iterator[Fragment]:
    """A Python script's `# /// script` comment, and the strings that `setup()` reads by line."""
    if code.language != "python":
        return
    if "# /// script" in code.text and (block := re.search(_SCRIPT_METADATA, code.text)):
        part = Excerpt(code.text, *block.span(1), r"\n# ?", lambda _: "\n", newline="\n# ")
        yield code.child("toml", part)
    if code.file.path.name == "setup.py":
        setup = cast("PythonFragment", code)
        for string in dict.fromkeys(_requirement_strings(setup)):
            if part_of_string := _content(setup, string):
                yield code.child("requirements", part_of_string)


def _requirement_strings(code: PythonFragment) -> Iterator[ast.expr]:
    for node in code.near("_require"):
        if isinstance(node, ast.keyword) and node.arg in _SETUP_KEYWORDS:
            values: list[ast.expr | None] = [node.value]
            for value in values:
                if isinstance(value, ast.Name) and value is node.value:
                    values += values_of(code, value)
                elif isinstance(value, ast.Dict):
                    values += value.values
                elif value and text_of(value):
                    yield value


def _content(code: PythonFragment, string: ast.expr) -> Excerpt | None:
    """What is between the quotes of one literal whose only escapes are line ends."""
    start, end = code.span(string)
    quote = code.text[start] * (3 if code.text.startswith(('"""', "'''"), start) else 1)
    start, end = start + len(quote), end - len(quote)
    part = Excerpt(
        code.text,
        start,
        end,
        r"\\n",
        lambda _: "\n",
        encode=refusing(quote) if len(quote) == 1 else str,
        newline="\\n" if len(quote) == 1 else "\n",
    )
    return part if part.text == text_of(string) else None


def parse_entry(text: str, span: Span, layout: str, group: Hashable) -> Dependency | None:
    """One requirement, as pip or conda spells it."""
    text, hashed, _ = " ".join(text.replace("\\\n", " ").split()).partition("--hash")
    text = text.strip()
    if bare := re.fullmatch(_BARE_URL, text):
        named = re.search(_NAME_IN_URL, bare["url"])
        if named is None:
            return None
        fields = {**bare.groupdict(), "name": named[named.lastindex or 0]}
    elif found := re.fullmatch(_REQUIREMENT, text) or re.fullmatch(_CONDA_SPEC, text):
        fields = found.groupdict()
    else:
        return None
    specifier = _from_conda(fields.get("specifier") or "")
    extras = tuple(re.findall(r"[\w.-]+", fields.get("extras") or ""))
    url, marker = fields.get("url") or "", fields.get("marker") or ""
    name = normalised(fields["name"])
    entry = Dependency(name, extras, specifier, url, marker, *span, layout, group, bool(hashed))
    ref = re.search(_REF_IN_URL, url) if url else None
    return entry._replace(ref=ref[1] or ref[2] or "HEAD") if ref else entry


def _from_conda(specifier: str) -> str:
    """Conda's `=1.2`, `1.2*` and `==1.2.0=build` in the standard spelling."""
    short = re.fullmatch(r"(=?=?)(\d[\w.+]*?)(\.?\*)?(?:[= ][\w.*+]+)?", specifier)
    if short is None:
        return re.sub(r"(?<=[\d*]) [\w*][\w.*+]*$", "", specifier)
    is_prefix = short[3] or (short[1] == "=" and re.fullmatch(r"[\d.]+", short[2]))
    return f"=={short[2]}.*" if is_prefix else f"=={short[2]}"


def _lines(text: str, start: int, group: Hashable) -> Iterator[Dependency | None]:
    for line in re.finditer(_LINE, text):
        span = start + line.start("entry"), start + line.end("entry")
        yield parse_entry(line["entry"], span, "line", group)


def _in_requirements(fragment: Fragment) -> Iterator[Dependency | None]:
    found = _lines(fragment.text, 0, None)
    if re.search(_COMPILED, fragment.text):
        return (entry and entry._replace(is_compiled=True) for entry in found)
    return found


def _in_ini(fragment: Fragment) -> Iterator[Dependency | None]:
    section = ""
    for option in re.finditer(_INI_OPTION, fragment.text):
        if option[1]:
            section = option[1]
        elif section.endswith("extras_require") or re.search(r"requires?$|^deps$", option[2]):
            yield from _lines(option[3], option.start(3), (section, option[2]))


def _in_python(code: PythonFragment) -> Iterator[Dependency | None]:
    """The lists in `setup.py` that a keyword, variable or key marks as requirements."""
    for node in code.nodes if code.file.path.name == "setup.py" else ():
        if not isinstance(node, ast.List | ast.Tuple | ast.Set):
            continue
        keywords = (each for each in ancestors(code, node) if isinstance(each, ast.keyword))
        holders = map(code.source, (*keywords, enclosing(code, node, ast.stmt)))
        if any(re.search(_LIST_NAME, re.split(r"[=(]", holder)[0]) for holder in holders):
            for item in node.elts:
                if isinstance(item, ast.Constant) and isinstance(item.value, str):
                    yield parse_entry(item.value, code.span(item), "comma", code.span(node))


def _in_yaml(document: YamlFragment) -> Iterator[Dependency | None]:
    """The lists of conda environments and recipes, pre-commit hooks and Ray environments."""
    for path, _, node in document.walk():
        if (
            node.tag.endswith(":seq")
            and path
            and re.fullmatch(r"\w*dependencies|pip|run", f"{path[-1]}")
        ):
            layout = "comma" if vars(node)["flow_style"] else "yaml"
            for item in node.value:
                if isinstance(item.value, str):
                    yield parse_entry(item.value, document.span(item), layout, document.span(node))


def _in_shell(script: ShellFragment) -> Iterator[Dependency | None]:
    for _, words in script.commands:
        yield from _in_command(script.text, words, "word")


def _in_dockerfile(recipe: DockerfileFragment) -> Iterator[Dependency | None]:
    for words in recipe.exec_forms():
        yield from _in_command(recipe.text, words, "exec")


def _in_command(text: str, words: Sequence[Word], layout: str) -> Iterator[Dependency | None]:
    starts = (i for i, word in enumerate(words) if re.fullmatch(_INSTALLER, word.value))
    first = next(starts, len(words))
    if any(re.fullmatch(_OTHER_INSTALLER, word.value) for word in words[:first]):
        return  # A variable among its options is no installer, as in `git -C $ROOT add`.
    words, installing = words[first:], False
    for before, word in pairwise(words):
        if re.fullmatch(_OTHER_INSTALLER, before.value) and not installing:
            return
        installing = installing or before.value in ("install", "add")
        is_with = before.value == "--with" and words[0].value not in ("poetry", "pdm")
        bounds = _UNQUOTED_BOUNDS.match(text, word.end)
        meant, end = (word.value + bounds[0], bounds.end()) if bounds else (word.value, word.end)
        is_value = re.fullmatch(_OPTION_WITH_VALUE, before.value) and not re.search(
            "[<>=@:]", meant
        )
        if is_with or (installing and not is_value):
            is_editable = before.value in ("-e", "--editable")
            # What `uv run --with` adds lasts for one command, so it is no part of an install.
            group = words[0].start, installing
            found = parse_entry(
                meant, ((before if is_editable else word).start, end), layout, group
            )
            flag = text[before.start : word.start] if is_with else ""
            yield found and found._replace(flag=flag, url=found.url or meant * is_editable)


def _in_toml(document: TomlFragment) -> Iterator[Dependency | None]:
    text = document.text
    for entry in document.entries:
        path = entry.path
        if entry.in_array and entry.kind == "string":
            listed = any(re.search(r"dependenc|^requires$|^deps$", key) for key in path[-2:])
            if path[:-1] == POETRY_EXTRAS or (listed and not path[-1].startswith("exclude")):
                written = entry.string(text).replace('\\"', '"')
                yield parse_entry(written, (entry.start, entry.end), "comma", path)
        elif len(path) > 1 and entry.kind in ("string", "table", "section") and not entry.in_array:
            keyed = re.fullmatch(r"([\w-]+-)?dependencies|(dev-)?packages", path[-2])
            if keyed and (entry.parent or entry).kind == "section":
                yield _table_entry(entry, text)


def _table_entry(entry: Entry, text: str) -> Dependency:
    """`name = "^1.2"` or `name = { version = ... }`, as Poetry, Pipenv and pixi write them."""
    fields = {item.path[-1]: item for item in entry.items}
    strings = {key: item.string(text) for key, item in fields.items()}
    version = entry.string(text) or strings.get("version", "")
    extras = (
        tuple(item.string(text) for item in fields["extras"].items) if "extras" in fields else ()
    )
    url = strings.get("git") or strings.get("url") or strings.get("path") or ""
    if reference := strings.get("rev") or strings.get("tag"):
        url += f"@{reference}"
    name, marker = normalised(entry.path[-1]), strings.get("markers", "")
    span = entry.start, max(item.end for item in (entry, *entry.items))
    layout = "section" if entry.kind == "section" else "table"
    refs = (strings[key] for key in ("tag", "rev", "branch", "ref") if key in strings)
    ref = next(refs, "HEAD" if "git" in strings and not version else None)
    group = entry.path[:-1]
    return Dependency(name, extras, _pep440(version), url, marker, *span, layout, group, ref=ref)


def _pep440(constraint: str) -> str:
    """Poetry's `^1.2`, `~1.2`, `1.2` and `*` in the standard spelling."""
    short = re.fullmatch(r"([\^~]?)\s*((\d+)(?:\.(\d+))?[\w.*+]*)", constraint.strip())
    if short is None:
        return "" if constraint.strip() == "*" else _from_conda(constraint)
    operator, version, major, minor = short.groups()
    if not operator:
        return _from_conda(version)
    keeps_minor = minor is not None and (operator == "~" or major == "0")
    limit = f"{major}.{int(minor) + 1}" if keeps_minor else int(major) + 1
    return f">={version},<{limit}"


_READERS: dict = {
    "requirements": _in_requirements,
    "ini": _in_ini,
    "python": _in_python,
    "yaml": _in_yaml,
    "shell": _in_shell,
    "dockerfile": _in_dockerfile,
    "toml": _in_toml,
}
