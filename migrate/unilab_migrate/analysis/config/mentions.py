"""The safety net: spellings of an old key, found by text, whether or not a reader follows them."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from unilab_migrate.analysis.config.schema import Schema
from unilab_migrate.dotted import leaf, parent
from unilab_migrate.syntax.fragment import Fragment, Span, Spans
from unilab_migrate.syntax.python import PythonFragment

#: Between two steps of a key, as code spells it: `a.b`, `a["b"]` or `a.get("b")`.
_STEP = r"""(?:["'][\])])?(?:\.|\[["']|\.get\(["'])"""
_COMPUTED = r"""(?<!\$)(?:\$?\{[\w,]*\}|\$\w+|%s|\+ *f?["']|\[[a-z_]+\])\.\Z"""
_OPENS = r"""\\?["']?[:=] *(?:["']?\{|\\n)"""
_BEFORE_OVERRIDE = r"""(?:\A|[\s"'`(\[,])(?:\+\+?|(~))?"""
_CONFIG_VARIABLE = r"\w*(?i:cfg|conf|config|hparams)|(?i:cfg|conf|config)_\w+"
#: The variable that holds a whole config, whatever it is called.
_COMPOSED = re.compile(
    r"hydra\.main\([^@]*?def \w+\(\s*(\w+)|\b(\w+) = [\w.]*(?:compose|Conf\.load)\("
)
_LINE_LIKE_YAML = re.compile(r" *(?:[\w.@/ -]+:(?: .*)?|- .*|#.*)?")


class Mention(NamedTuple):
    fragment: Fragment
    #: Where the old key's last part starts.
    offset: int
    old: str
    is_prose: bool = False
    #: It is written as a Hydra override or an interpolation of the whole key.
    is_plain: bool = False


def mentions_in(schema: Schema, fragment: Fragment) -> Iterator[Mention]:
    for old in schema.moves:
        if leaf(old) in fragment.text:
            yield from _mentions_of(schema, fragment, old)


def _mentions_of(schema: Schema, fragment: Fragment, old: str) -> Iterator[Mention]:
    text, word, above = fragment.text, leaf(old), parent(old)
    strings, sentences = _strings(fragment, word)
    blocks = {key.end(1) for key in (*block_keys(fragment, old), *_section_keys(fragment, old))}
    # A loop or a brace expansion may fill in the last part, as in `trainer.$key=1`.
    is_filled_in = above and re.search(rf"\b{above}\.(?:\$\w+|\$?\{{[\w,]+\}})=", text)
    is_code = fragment.language == "python"
    # An object is often handed a section alone, where only a name of several words tells its keys.
    is_telling = "_" in word and not any(leaf(new or "") == word for new in schema.moves.values())
    lookup = _lookup_in(fragment, above, is_telling) if is_code else None
    copies = schema.references.get(above, set()) - {leaf(above)}
    for hit in re.finditer(rf"\b{word}\b(?:\.(\w+))?", text):
        offset, end = hit.start(), hit.start() + len(word)
        before = text[max(fragment.line_span(offset)[0], offset - 300) : offset]
        is_comment = re.search(r"(?:^|\s)#", before) and fragment.language != "inline"
        if is_comment or fragment.covered(offset):
            continue
        is_text = not is_code or offset in strings
        is_set = re.compile(r"(?:\.\w+)*=(?!=)").match(text, end)
        is_lookup = bool(lookup and lookup.search(before)) and not _is_import(fragment, before)
        if not above:  # One word is too common to report, unless it is set or looked up.
            is_key = is_set or re.compile(r"""(?:\.\w+)+["']?:\s""").match(text, end)
            if is_lookup or (is_text and is_key and not before.endswith(".")):
                yield Mention(fragment, offset, old)
        elif (
            offset in blocks
            or (is_text and _is_nested(before, above, text, end))
            or (is_text and before.endswith(f"{above}["))
            or (is_set and re.search(rf"\b{above}(?:/|\.update\((?:.*, *)?)\Z", before))
            or (is_text and copies and copies.intersection(re.findall(r"\b(\w+)\.\Z", before)))
            or (
                is_filled_in
                and is_text != bool(is_set)
                and not re.search(r"(?:[./-]|\$\{?)\Z", before)
            )
            or (is_set and _starts_with_variable(text, before, above))
            or (hit[1] in schema.fields and schema.moves[old] and _is_computed(before, above))
        ):
            yield Mention(fragment, offset, old)
        elif re.search(rf"(?<!\w){above.replace('.', _STEP)}{_STEP}\Z", before):
            if f"{before}{word}".endswith(f"{schema.moves[old]}") or _is_import(fragment, before):
                continue
            override = re.search(rf"{_BEFORE_OVERRIDE}{re.escape(above)}\.\Z", before)
            is_plain = bool(override and (is_set or override[1])) or before.endswith(f"${{{above}.")
            is_sentence = offset in sentences and not re.search(r"\{[\w.]*\Z", before)
            is_prose = is_text and not is_set and (fragment.in_docs or is_sentence)
            yield Mention(fragment, offset, old, is_prose, is_plain and is_text)
        elif is_lookup:
            yield Mention(fragment, offset, old)


def _lookup_in(code: Fragment, above: str, is_telling: bool) -> re.Pattern[str]:
    """What stands before a key's last part, where code has the config or only a section of it.

    For `model.optim.lr` that is `cfg.optim.` or `optim_cfg.`, and not `cfg.critic.optim.`.
    For a telling name, it is also `self.cfg.` alone.
    """
    parts = above.split(".") if above else []
    sections = (_STEP.join(["", *parts[start:]]) for start in range(len(parts) or 1))
    holders = [rf"(?:{_config_variables(code)})(?:{'|'.join(sections)})"]
    holders += [rf"_*{part}_(?:cfg|conf|config)" for part in parts[-1:]]
    holders += [rf"self\.(?:{_CONFIG_VARIABLE})"] if is_telling else []
    return re.compile(rf"""\b(?:{"|".join(holders)})(?:{_STEP}|, *["'])\Z""")


def _config_variables(code: Fragment) -> str:
    composed = (given or assigned for given, assigned in _COMPOSED.findall(code.text))
    return "|".join([_CONFIG_VARIABLE, *composed])


def reads_of_section(schema: Schema, fragment: Fragment, section: str) -> Iterator[int]:
    """Where a section is read or removed as a whole, or for a key that is not an old one."""
    text, dotted = fragment.text, re.escape(section)
    pattern = rf"~{dotted}(?![\w.])"
    if fragment.language == "yaml":
        pattern += rf"""|\$\{{(?:[\w.]+: *["']?)?(?:{dotted}|\.+{leaf(section)})(?![\w.])"""
    elif fragment.language == "python":
        config, steps = _config_variables(fragment), section.replace(".", _STEP)
        old_key = rf"{_STEP}(?:{'|'.join(schema.words)})\b"
        pattern = rf"""\b(?:{config})(?:{_STEP}|, *["']){steps}\b(?!{old_key})"""
    for hit in re.finditer(pattern, text):
        before = text[fragment.line_span(hit.start())[0] : hit.start()]
        if fragment.is_live(hit.start()) and not _is_import(fragment, before):
            yield hit.start()


def _is_import(fragment: Fragment, before: str) -> bool:
    return fragment.language == "python" and before.lstrip().startswith(("from ", "import "))


def _starts_with_variable(text: str, before: str, above: str) -> bool:
    """As in `$PART.lr=1` or `{part}.lr=1`, where that variable is given the section's name."""
    variable = re.search(r"[${](\w+)\}?\.\Z", before)
    return bool(variable and variable[1] in _variables_holding(text, above))


@lru_cache(maxsize=16)
def _variables_holding(text: str, word: str) -> set[str]:
    given = re.findall(r"\b(\w+)(?:(?:=| = )(\S*)| in (.*))", text)
    return {name for name, *values in given if re.search(rf"\b{word}\b", "".join(values))}


def _is_computed(before: str, above: str) -> bool:
    """As in `${prefix}.`, `[role].` or `{actor,ref}.`, but not the new key's `actor.${engine}.`."""
    hole = re.search(_COMPUTED, before)
    return hole is not None and not re.search(rf"\b{above}\.\Z", before[: hole.start()])


def _is_nested(before: str, above: str, text: str, end: int) -> bool:
    """A key of a mapping on one line: `actor={router_replay:...}`, JSON, or escaped YAML."""
    if not re.compile(r"""\\?["']?:""").match(text, end):
        return False
    is_deeper = re.search(rf"(?<!{leaf(above)})(?<=\w){_OPENS}\W*\Z", before)
    return not is_deeper and all(re.search(rf"\b{n}{_OPENS}", before) for n in above.split("."))


def nested_blocks(schema: Schema, fragment: Fragment) -> Iterator[Span]:
    """Runs of lines that look like a YAML config with an old key, as in a string or a heredoc."""
    if fragment.language == "text" and fragment.file.name.endswith(".json"):
        yield 0, len(fragment.text)  # JSON is YAML.
        return
    keys = (key for old in schema.moves for key in block_keys(fragment, old))
    text, end = fragment.text, 0
    for key in sorted(keys, key=re.Match.start):
        if key.start() < end or fragment.covered(key.end(1)):
            continue
        start, end = fragment.line_span(key.start())
        while start and _LINE_LIKE_YAML.fullmatch(text, *(above := fragment.line_span(start - 1))):
            start = above[0]
        while end < len(text) and _LINE_LIKE_YAML.fullmatch(
            text, *(below := fragment.line_span(end + 1))
        ):
            end = below[1]
        if not re.search(r"\"\"\"|'''|\{\{", text[start:end]):
            yield start, min(end + 1, len(text))


def block_keys(fragment: Fragment, old: str) -> Iterator[re.Match[str]]:
    """Outside YAML, each line that has the key's last part, indented under the part before it."""
    text, above = fragment.text, leaf(parent(old))
    if fragment.language == "yaml" or not above or f"{above}:" not in text:
        return
    for key in re.finditer(rf"(?m)^( +){leaf(old)}:(?= |$)", text):
        start = key.start()
        outer = re.compile(rf" {{0,{len(key[1]) - 1}}}[^\s#]")
        while start and not outer.match(text, start := fragment.line_span(start - 1)[0]):
            pass
        if re.compile(rf"""(?m)(?: *|.*["']){above}: *(?:#.*)?$""").match(text, start):
            yield key


def _section_keys(fragment: Fragment, old: str) -> Iterable[re.Match[str]]:
    """The key's last part, in a TOML or INI section that is named as the part before it."""
    word, above = leaf(old), leaf(parent(old))
    if not above or fragment.language not in ("toml", "ini", "text"):
        return ()
    in_section = rf"(?m)^\[(?:.*\.)?{above}\].*\n(?:(?!\[).*\n)*?([ \t]*){word} *[=:]"
    return re.finditer(in_section, fragment.text)


def _strings(fragment: Fragment, word: str) -> tuple[Spans, Spans]:
    """The strings of Python code that are near a word, and those of them that are sentences."""
    spans: list[Span] = []
    if isinstance(fragment, PythonFragment):
        spans = list(map(fragment.span, fragment.strings_near(word)))
    return Spans(spans), Spans((a, b) for a, b in spans if " " in fragment.text[a:b])
