"""The code in Markdown and reStructuredText pages."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from unilab_migrate.syntax.excerpt import CannotEmbed, Edit, Excerpt, indented, refusing
from unilab_migrate.syntax.fragment import Fragment, Span, Spans
from unilab_migrate.syntax.magics import in_cells

_LANGUAGES = {
    **dict.fromkeys(("python", "python3", "py", "py3", "pycon", "ipython", "ipython3"), "python"),
    **dict.fromkeys(("bash", "sh", "shell", "zsh", "console", "shell-session"), "shell"),
    **dict.fromkeys(("yaml", "yml"), "yaml"),
    **dict.fromkeys(("docker", "dockerfile"), "dockerfile"),
    **dict.fromkeys(("make", "makefile"), "make"),
    **dict.fromkeys(("ini", "cfg"), "ini"),
    "toml": "toml",
    "requirements": "requirements",
    "eval-rst": "rst",
    # These show history or records, which stay as they are.
    **dict.fromkeys(("diff", "patch", "json"), "record"),
}
_UNLABELLED = {
    "python": r"(?m)^(>>> |import [\w.]+|from [\w.]+ import |def \w+\(|class \w+[(:])",
    "shell": r"(?m)^(\$ |\w+=\S* )*(python[\d.]*|pip3?|uv|conda|bash|torchrun|ray|export) ",
}
# Colons also fence notes and the like, which are read as any other part of the page.
_FENCE = re.compile(
    r"""(?mx) ^(?P<margin>[ \t>]*(?:[-*+]\ +|\d+[.)]\ +)?)
    (?P<fence>`{3,} | ~{3,} | :{3,}(?=\ *\{(?:code(?:-block|-cell)?|testcode|doctest|eval-rst)\}))
    (?P<info>[^`\n]*)$\n?"""
)
_PRE = re.compile(
    r"""(?sx) (?<![^\s>|]) (?P<tags><pre(?:\s[^<>]*)?> (?:\s*<code[^<>]*>)?) \n?
    (?P<body>(?:(?!<pre\b).)*?) (?:</code>\s*)? </pre>"""
)
_MARKUP = r"</?[a-zA-Z][^<>]*>|&#?\w+;"
_MYST_OPTIONS = re.compile(r"[ \t]*---\n(?:.*\n)*?[ \t]*---\n|(?:[ \t]*:[\w-]+:.*\n)*")


class _Block(NamedTuple):
    """A block of code. `start` and `end` take in its fence or directive."""

    start: int
    end: int
    label: str
    body: Span
    margin: str
    is_html: bool = False


class _Page(Fragment):
    _INLINE: str

    def _blocks(self) -> Iterator[_Block]:
        raise NotImplementedError

    def _find_children(self) -> Iterator[Fragment]:
        python, position = list[Excerpt](), 0
        for block in self._blocks():
            yield from self._inline(position, block.start)
            position = block.end
            if block.is_html:
                yield _Preformatted(self, block)
                continue
            part = indented(self.text, *block.body, block.margin)
            language = _language(block.label, part.text)
            if language != "python":
                yield self.child(language, part)
            elif re.search(r"(?m)^>>> ", part.text):
                python += self._doctest(block)
            else:
                python.append(part)
        yield from self._inline(position, len(self.text))
        yield from in_cells(self, python)  # A page is read from top to bottom, as a notebook is.

    def _inline(self, start: int, end: int) -> Iterator[Fragment]:
        for code in re.compile(self._INLINE).finditer(self.text, start, end):
            span = code.span(code.lastgroup or 0)
            yield self.child("inline", Excerpt(self.text, *span, one_line=True))

    def _doctest(self, block: _Block) -> Iterator[Excerpt]:
        """What stands above an interactive session, then its statements without their output."""
        start, end = block.body
        prompt = rf"{re.escape(block.margin)}(?:>>> |\.\.\.(?: |(?=\n)))"
        escapes = rf"\n(?:(?!{prompt}).*\n)*(?:{prompt}|.*\Z)"
        first = self.text.index(">>> ", start)
        if self.text[start:first].strip():
            yield indented(self.text, start, first, block.margin)
        start, newline = first + len(">>> "), f"\n{block.margin}... "
        yield Excerpt(
            self.text, start, end, escapes, lambda _: "\n", newline=newline, one_line=True
        )

    def _statement_span(self, start: int, end: int) -> Span:
        blocks = (block for block in self._blocks() if block.start <= end and start < block.end)
        return next(((block.start, block.end) for block in blocks), (start, end))

    def _indented_run(self, start: int, deeper_than: int) -> tuple[Span, str] | None:
        """The lines from `start` that are indented further than `deeper_than`, and their margin."""
        lead = rf"[ \t]{{{deeper_than + 1},}}"
        run = re.compile(rf"(?:[ \t]*\n)*(({lead})\S.*(?:\n(?:[ \t]*\n)*{lead}\S.*)*\n?)")
        found = run.match(self.text, start)
        return (found.span(1), found[2]) if found else None


class _Preformatted(_Page):
    """What a `<pre>` element shows."""

    _INLINE = "(?!)"

    def __init__(self, page: _Page, block: _Block) -> None:
        source = page.text[slice(*block.body)]
        part = Excerpt(
            page.text,
            *block.body,
            _MARKUP,
            _shown,
            encode=refusing("<&"),
            one_line="\n" not in source,
        )
        super().__init__(page.language, page.file, page, [part])
        self._label = block.label
        if self.text != source:
            self.frozen = "it is mixed with HTML"

    def _blocks(self) -> Iterator[_Block]:
        yield _Block(0, len(self.text), self._label, (0, len(self.text)), _margin_of(self.text))


class MarkdownFragment(_Page):
    _INLINE = (
        r"(?m)(?<!`)(`{1,2})(?!`)(?P<code>[^`\n]+)\1(?!`)"
        r"|^[ \t]*::: +(?P<mkdocstrings>\w+\.[\w.]+)[ \t]*$"
    )

    def _blocks(self) -> Iterator[_Block]:
        position = 0
        while opening := _FENCE.search(self.text, position):
            yield from self._unfenced_blocks(position, opening.start())
            closer = re.compile(rf"(?m)^[ \t>]*{opening['fence']}+[ \t]*$|\Z")
            closing = next(closer.finditer(self.text, opening.end()))
            position = closing.end()
            margin = re.sub(r"[^\t>]", " ", opening["margin"])
            label, body = self._directive(opening["info"], opening.end(), closing.start())
            margin = max(margin, _margin_of(self.text[body : closing.start()]), key=len)
            yield _Block(opening.start(), position, label, (body, closing.start()), margin)
        yield from self._unfenced_blocks(position, len(self.text))

    def _directive(self, info: str, body: int, end: int) -> tuple[str, int]:
        """A fence's label, and where its code starts. MyST puts a directive and options first."""
        directive = re.match(r"\s*\{([\w-]+)\}\s*(.*)", info)
        if directive is None or directive[1] in _LANGUAGES:
            return info, body
        options = _MYST_OPTIONS.match(self.text, body, end)
        label = directive[2] if directive[1].startswith("code") else "prose"
        if directive[1] in ("testcode", "doctest") or (directive[1], label) == ("code-cell", ""):
            label = "python"
        return label, options.end() if options else body

    def _unfenced_blocks(self, start: int, end: int) -> Iterator[_Block]:
        for pre in _PRE.finditer(self.text, start, end):
            yield from self._indented_blocks(start, pre.start())
            label = re.search(r"""\blang(?:uage)?(?:-|=["']?)([\w-]+)""", pre["tags"])
            # Plain lines are a block like any other, which shares the page's variables.
            is_html = "\n" not in pre["body"] or bool(re.search(_MARKUP, pre["body"]))
            body, margin = pre.span("body"), _margin_of(pre["body"])
            yield _Block(*pre.span(), label[1] if label else "", body, margin, is_html)
            start = pre.end()
        yield from self._indented_blocks(start, end)

    def _indented_blocks(self, start: int, end: int) -> Iterator[_Block]:
        """Indented code. The same shape continues a list item, so it must look like code too."""
        blank_line = re.compile(r"\n[ \t]*\n(?= {4}|\t)")
        while blank := blank_line.search(self.text, start, end):
            start = blank.end()
            if run := self._indented_run(start, 0):
                body = run[0][0], min(run[0][1], end)
                if _language("", indented(self.text, *body, run[1]).text) != "text":
                    yield _Block(*body, "", body, run[1])
                start = body[1] - 1


class RstFragment(_Page):
    _INLINE = (
        r"(?m)``(?P<literal>[^`\n]+)``|:[\w:]+:`[~!]?(?P<role>[^`\n]+)`"
        r"|^[ \t]*\.\. (?:auto\w+|(?:py:)?(?:current)?module):: +(?P<target>\S+)"
        r"|^[ \t]+:(?:start|end)-(?:at|after|before): +(?P<included_line>.+)"
    )
    _OPENING = re.compile(
        r"""(?mx) ^(?P<margin>[ \t]*) (?:
            \.\.\ +(?:code-block|code|sourcecode
                | (?P<python>testcode|testsetup|doctest|ipython|jupyter-execute|plot))\ ?::
                (?P<label>.*)\n
                (?:[ \t]+:[\w-]+:.*\n)*
            | (?![ \t]|\.\.\ )(?P<bullet>(?:[-*+]|[\d\#]+[.)])\ +)?.*::[ \t]*\n(?=[ \t]*\n)
            | (?P<session>>>>\ .*(?:\n[ \t]*\S.*)*\n?)
        )"""
    )
    _TABLE = re.compile(
        r"""(?mx) ^[ \t]*\+-[-+]*\+[ \t]*\n (?:[ \t]*[+|].*\n?)+
        | ^(?P<border>(?P<columns>[ \t]*(?:=+\ +)+)=+)[ \t]*\n (?:.*\n)*?
            (?P=border)[ \t]*$(?!\n[ \t]*\S)"""
    )

    def lift(self, edit: Edit) -> Edit:
        if len(edit.text) != edit.end - edit.start and edit.start in self._fixed_width:
            raise CannotEmbed("the table's columns must stay in line")
        return super().lift(edit)

    @cached_property
    def _fixed_width(self) -> Spans:
        """The cells of tables. Only the last column of a simple table may have any width."""
        spans = []
        for table in self._TABLE.finditer(self.text):
            row = re.compile(rf"(?m)^.{{1,{len(table['columns'] or table[0])}}}")
            spans += [cells.span() for cells in row.finditer(self.text, *table.span())]
        return Spans(spans)

    def _blocks(self) -> Iterator[_Block]:
        position = 0
        while opening := self._OPENING.search(self.text, position):
            (start, position), bullet = opening.span(), opening["bullet"] or ""
            if opening["session"]:
                yield _Block(start, position, "python", (start, position), opening["margin"])
            elif run := self._indented_run(position, len(opening["margin"] + bullet)):
                # A paragraph that ends in `::` is prose, and may hold inline code.
                start = position if opening["label"] is None else start
                position = run[0][1]
                label = "python" if opening["python"] else opening["label"]
                yield _Block(start, position, label or "", *run)


def _margin_of(code: str) -> str:
    """Examples are often cut from the middle of a function, with their indentation."""
    return min(re.findall(r"(?m)^([ \t]*)\S", code), key=len, default="")


def _shown(markup: str) -> str:
    if markup.startswith("&"):
        return html.unescape(markup).replace("\xa0", " ")
    return "\n" if re.match(r"<br\b", markup) else ""


def _language(label: str, code: str) -> str:
    word = re.search(r"[\w-]+", label.lower())
    if word and word[0] == "prose":
        return "markdown"
    if word and word[0] not in ("text", "txt", "none", "plaintext"):
        language = _LANGUAGES.get(word[0], "text")
        return "python" if language == "shell" and code.startswith(">>> ") else language
    guesses = (name for name, sign in _UNLABELLED.items() if re.search(sign, code))
    return next(guesses, "text") if word is None else "text"
