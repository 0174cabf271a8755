"""The safety net: spellings of the old key that no reader took for a site."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from unilab_migrate.migrations.router_replay.settings import NAME
from unilab_migrate.syntax.fragment import Fragment, Span, Spans
from unilab_migrate.syntax.python import PythonFragment

_FIELD = r"\.(?:mode|record_file|replay_file)\b"
_DOTTED = re.compile(r"(?<![A-Za-z0-9_])(?:actor|ref)\.\Z")
# `${prefix}.router_replay.mode` or `{actor,ref}.`, but not `actor.${engine}.router_replay.mode`.
_COMPUTED = re.compile(r"""(?<!actor\.)(?<!\$)(?:\$?\{[\w,]*\}|\$\w+|%s|\+ *f?["'])\.\Z""")
_BLOCK_KEY = re.compile(rf"(?m)^( +){NAME}:(?= |$)")


class Mention(NamedTuple):
    fragment: Fragment
    offset: int
    is_prose: bool


def mentions_in(fragment: Fragment) -> Iterator[Mention]:
    """Each spelling of the old key, whether or not a reader takes it for a site."""
    text, strings = fragment.text, _strings(fragment)
    blocks = {key.end(1) for key in _block_keys(fragment)}
    for word in re.finditer(rf"\b{NAME}\b({_FIELD})?", text):
        offset = word.start()
        before = text[max(fragment.line_span(offset)[0], offset - 300) : offset]
        is_comment = re.search(r"(?:^|\s)#", before) and fragment.language != "inline"
        if fragment.covered(offset) or is_comment:
            continue
        # Outside strings, Python is read exactly: what was passed over is something else.
        is_text = (
            fragment.language != "python" or offset in strings[True] or offset in strings[False]
        )
        if (
            offset in blocks
            or (word[1] and _COMPUTED.search(before))
            or (is_text and _is_nested(before, text, word.end()))
        ):
            yield Mention(fragment, offset, is_prose=False)
        elif is_text and _DOTTED.search(before):
            is_prose = fragment.in_docs or offset in strings[True]
            yield Mention(fragment, offset, is_prose and not text.startswith("=", word.end()))


def _is_nested(before: str, text: str, end: int) -> bool:
    """A key of a mapping on one line: `actor={router_replay:...}`, JSON, or escaped YAML."""
    opening = re.search(
        r"""\b(?:actor|ref)\\?["']?[:=] *(?:\{|\\n)(?!.*(?:megatron|veomni|torch)\W*\Z)""", before
    )
    return bool(opening and re.compile(r"""\\?["']?:""").match(text, end))


def nested_blocks(fragment: Fragment) -> Iterator[Span]:
    """Runs of lines that look like a YAML config with the old key, as in a string or a heredoc."""
    end = 0
    for key in _block_keys(fragment):
        if key.start() < end or fragment.covered(key.end(1)):
            continue
        line_like_yaml = re.compile(r" *(?:[\w.@/ -]+:(?: .*)?|- .*|#.*)?")
        start, end = fragment.line_span(key.start())
        while start and line_like_yaml.fullmatch(
            fragment.text, *(above := fragment.line_span(start - 1))
        ):
            start = above[0]
        while end < len(fragment.text) and line_like_yaml.fullmatch(
            fragment.text, *(below := fragment.line_span(end + 1))
        ):
            end = below[1]
        if not re.search(r"\"\"\"|'''|\{\{", fragment.text[start:end]):
            yield start, min(end + 1, len(fragment.text))


def _block_keys(fragment: Fragment) -> Iterator[re.Match[str]]:
    """Each `router_replay:` line whose parent, by indentation, is `actor:` or `ref:`."""
    for key in _BLOCK_KEY.finditer(fragment.text) if fragment.language != "yaml" else ():
        start = key.start()
        outer = re.compile(rf" {{0,{len(key[1]) - 1}}}[^\s#]")
        while start and not outer.match(fragment.text, start := fragment.line_span(start - 1)[0]):
            pass
        if re.compile(r"""(?m)(?: *|.*["'])(?:actor|ref): *(?:#.*)?$""").match(
            fragment.text, start
        ):
            yield key


def _strings(fragment: Fragment) -> dict[bool, Spans]:
    """The strings of Python code that hold the word: sentences under True, others under False."""
    spans: dict[bool, list[Span]] = {True: [], False: []}
    if isinstance(fragment, PythonFragment):
        for node in fragment.near(NAME):
            if isinstance(node, ast.Constant | ast.JoinedStr):
                spans[" " in fragment.source(node)].append(fragment.span(node))
    return {is_sentence: Spans(found) for is_sentence, found in spans.items()}
