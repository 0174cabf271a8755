"""Shell scripts as tree-sitter trees, and the programs that they embed."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Tree

from unilab_migrate.syntax.excerpt import Edit, Excerpt, refusing
from unilab_migrate.syntax.fragment import Damage, Fragment, Span, Word
from unilab_migrate.syntax.kinds import kind_by_name, kind_by_shebang

_PYTHON = re.compile(r"(.*/)?(i?python[\d.]*|\$[({]?\w*(PY|PYTHON|python)(_\w+|\d)?\b.*)")
_SHELL = re.compile(r"(.*/)?((ba|z|da)?sh|sbatch)")
_EXPANSION = r"(?<!\\)\$(?:\{\{.*?\}\}|\{[^}\n]*\}|\((?:[^()\n]|\([^()\n]*\))*\)|\w+|[@*#?])"
_ARITHMETIC = r"\$\(\((?:[^()\n]|\((?:[^()\n]|\([^()\n]*\))*\))*\)\)"
# Bash ends the expansion at the first `}`, so a bracket or a `;` before it is plain text.
_PLAIN_DEFAULT = r"""(\$\{\w+:?[-=])(\[[^\n{}]*\]|(?:\\"|[^\n"'`$}\\])*)(?=\})"""
_SUBSTRING = r"(\$\{\w+:)(\$[\w$+\-*: ]*)(?=\})"
_COUNTING_LOOP = r"(\bfor *\(\()([^()\n]*)(?=\)\))"
_QUOTING = re.compile(r"""\\\n|\\(.)|'([^']*)'|"((?:\\.|[^"\\])*)\"""", re.DOTALL)
_DOUBLE_QUOTED_ESCAPE = r'\\[\n"\\$`]'
_STATEMENTS = ("command", "redirected_statement", "variable_assignment", "declaration_command")


class Command(NamedTuple):
    node: Node
    words: list[Word]


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def unquote(word: str) -> str:
    def content(match: re.Match[str]) -> str:
        if match[3] is not None:
            return re.sub(_DOUBLE_QUOTED_ESCAPE, lambda escape: _unescape(escape[0]), match[3])
        return match[1] or match[2] or ""

    return _QUOTING.sub(content, word)


def _unescape(escape: str) -> str:
    return escape[1:].strip("\n")


class ShellFragment(Fragment):
    @cached_property
    def tree(self) -> Tree:
        # The first newline may only end a last line's `\`.
        return _parser().parse(f"{self._code}\n\n".encode())

    @cached_property
    def damage(self) -> list[Damage]:
        node = self.tree.root_node
        if not node.has_error:
            return []
        while faulty := next((child for child in node.children if child.has_error), None):
            node = faulty
        cause = f"`{node.type}` is missing" if node.is_missing else "invalid shell syntax"
        return [Damage(0, len(self.text), self.span(node)[0], cause)]

    def span(self, node: Node) -> Span:
        start, end = node.start_byte, node.end_byte
        if not self._code.isascii():
            start, end = (bisect_left(self._byte_offsets, byte) for byte in (start, end))
        return min(start, len(self.text)), min(end, len(self.text))

    def source(self, node: Node) -> str:
        start, end = self.span(node)
        return self.text[start:end]

    def word(self, node: Node) -> Word:
        return Word(*self.span(node), unquote(self.source(node)))

    def nodes(self, *types: str) -> list[Node]:
        """The named nodes of these types, or all of them, in source order."""
        return [node for node in self._nodes if not types or node.type in types]

    @cached_property
    def commands(self) -> list[Command]:
        """Every simple command, without its leading assignments and its redirections."""
        return [Command(node, self._words(node)) for node in self.nodes("command")]

    def remove_word(self, start: int, end: int) -> Edit:
        """Delete a word with the gap that separates it, so that no `\\` is left dangling."""
        gap = start
        while gap and (self.text[gap - 1] in " \t" or self.text.endswith("\\\n", 0, gap)):
            gap -= 2 if self.text[gap - 1] == "\n" else 1
        if gap and self.text[gap - 1] not in "\n(":
            return Edit(gap, end, "")
        after = re.compile(r"(?:[ \t]|\\\n)*").match(self.text, end)
        end = after.end() if after else end
        if self.text[gap - 1 : gap] != "(" and self.text[end : end + 1] == "\n":
            return Edit(gap, end + 1, "")
        return Edit(start, end, "")

    @cached_property
    def _code(self) -> str:
        # The grammar trips on some arithmetic and defaults, a test of `/`, and backticked comments.
        code = re.sub(_ARITHMETIC, lambda match: "$" + "_" * (len(match[0]) - 1), self.masked())
        code = re.sub(r"(?<=\s)`#[^`\n]*`", lambda match: " " * len(match[0]), code)
        code = code.replace(" / ]", " _ ]")
        code = re.sub(_PLAIN_DEFAULT, lambda m: m[1] + "_" * len(m[2]), code)
        code = re.sub(_SUBSTRING, lambda m: m[1] + "0" * len(m[2]), code)
        code = re.sub(_COUNTING_LOOP, lambda m: m[1] + re.sub("[^;]", " ", m[2]), code)
        if self.file.kind == "make":
            code = re.sub(r"\$[<^|%]", "$_", code.replace("$$", "_$"))
        if self.in_docs:
            code = re.sub(r"<[\w-][\w ./:|,-]*(?<! )>", lambda hole: "_" * len(hole[0]), code)
            code = _without_prompts(code)
        return code

    @cached_property
    def _byte_offsets(self) -> list[int]:
        return [0, *accumulate(len(character.encode()) for character in self._code)]

    @cached_property
    def _nodes(self) -> list[Node]:
        found, stack = [], [self.tree.root_node]
        while stack:
            found.append(stack.pop())
            stack += reversed(found[-1].named_children)
        return found

    def _words(self, command: Node) -> list[Word]:
        nodes = command.children_by_field_name("name") + command.children_by_field_name("argument")
        # The grammar hands the words after a redirection to it, though they are arguments.
        for redirect in self.redirects(command):
            nodes += redirect.children_by_field_name("destination")[1:]
            nodes += redirect.children_by_field_name("argument")
        return [self.word(node) for node in nodes]

    def redirects(self, command: Node) -> list[Node]:
        """The redirections that follow `command`, which the grammar hangs on a whole pipeline."""
        node = command
        while node.parent and node.parent.type in ("list", "pipeline") and not node.next_sibling:
            node = node.parent
        redirected = node.parent and node.parent.type == "redirected_statement"
        return node.parent.children_by_field_name("redirect") if node.parent and redirected else []

    def _find_children(self) -> Iterator[Fragment]:
        has_heredocs = "<<" in self.text
        for command in self.commands if self.readable else ():
            yield from self._inline_programs(command.words)
            if has_heredocs:
                for redirect in self.redirects(command.node):
                    if redirect.type == "heredoc_redirect":
                        yield from self._heredoc(command, redirect)

    def _inline_programs(self, words: list[Word]) -> Iterator[Fragment]:
        """The quoted program after `python -c` or `bash -c`."""
        language = None
        for word, following in pairwise(words):
            if not word.value.startswith("-"):
                language = _interpreter(word.value)
            elif language and re.fullmatch(r"-[a-zA-Z]*c", word.value):
                quoted = _QUOTING.fullmatch(self.text, following.start, following.end)
                if quoted and quoted.lastindex in (2, 3):
                    yield self._quoted_program(language, *quoted.span(quoted.lastindex))

    def _quoted_program(self, language: str, start: int, end: int) -> Fragment:
        one_line = not re.compile(r"(?<!\\)\n").search(self.text, start, end)
        if self.text[end] == "'":
            part = Excerpt(self.text, start, end, encode=refusing("'"), one_line=one_line)
            return self._program(language, part, expands=False)
        # `\$` stays as it is: copied back without its backslash, it would expand too early.
        part = Excerpt(
            self.text,
            start,
            end,
            r'\\[\n"\\]',
            _unescape,
            encode=lambda text: re.sub(r'"|\\(?![$`])', r"\\\g<0>", text),
            one_line=one_line,
        )
        return self._program(language, part, expands=True)

    def _heredoc(self, command: Command, redirect: Node) -> Iterator[Fragment]:
        pieces = {child.type: child for child in redirect.children}
        if not {"heredoc_start", "heredoc_body", "heredoc_end"} <= pieces.keys():
            return
        body = self.span(pieces["heredoc_body"])[0]
        start = self.line_span(body)[0]
        end = self.line_span(self.span(pieces["heredoc_end"])[0])[0]
        header = self.text[self.span(command.node)[0] : start]
        tabs = re.compile(r"\t*").findall(self.text, start, end)[0] if "<<-" in pieces else ""
        language = _heredoc_language(header, self.text[start + len(tabs) : end])
        if not language:
            return
        expands = not re.search(r"""["'\\]""", self.source(pieces["heredoc_start"]))
        escapes = [r"\n\t*"] if "<<-" in pieces else []
        if expands and language == "shell":
            escapes.append(r"\\\\(?=\n)")  # a continuation, escaped to reach the script
        start += len(tabs)
        part = Excerpt(
            self.text, start, max(start, end), "|".join(escapes), itemgetter(0), newline=f"\n{tabs}"
        )
        yield self._program(language, part, expands)

    def _program(self, language: str, part: Excerpt, expands: bool) -> Fragment:
        placeholders = self.placeholders
        if language == "python" and (expands or self.file.kind == "make"):
            placeholders = _EXPANSION
        elif language == "shell" and expands:
            placeholders = r"\\(?=\$)"
        return self.child(language, part, placeholders=placeholders)

    def _statement_span(self, start: int, end: int) -> Span:
        spans = self._statement_spans
        index = bisect_left(spans, (end, end)) - 1
        if index >= 0 and spans[index][1] > start:
            return min(start, spans[index][0]), max(end, spans[index][1])
        return start, end

    @cached_property
    def _statement_spans(self) -> list[Span]:
        """Outermost commands. An array is left out, so that a comment in it marks one line."""
        spans: list[Span] = []
        for node in self.nodes(*_STATEMENTS):
            start, end = self.span(node)
            if "=(" in self.text[start : self.line_span(start)[1]]:
                continue
            if not spans or start >= spans[-1][1]:
                spans.append((start, end))
        return spans


def _interpreter(word: str) -> str | None:
    if _PYTHON.fullmatch(word):
        return "python"
    return "shell" if _SHELL.fullmatch(word) else None


def _heredoc_language(header: str, body: str) -> str | None:
    """What a heredoc holds, by the file that it is written to or the program that reads it."""
    words = [unquote(word) for word in re.findall(r"[^\s<>|;&()]+", header)]
    if re.search(r"\b(cat|tee)\b", header):
        for word in words:
            if (kind := kind_by_name(word)) in ("python", "yaml", "shell", "requirements", "toml"):
                return kind
    for index, word in enumerate(words):
        if language := _interpreter(word):
            # With a script or a module to run, the heredoc is only that program's input.
            rest = words[index + 1 :]
            rest = rest[: rest.index("-")] if "-" in rest else rest
            runs_other = any(w in ("-m", "-c") or w.endswith((".py", ".sh")) for w in rest)
            return None if runs_other else language
    return kind_by_shebang(body.encode(errors="replace"))


def _without_prompts(code: str) -> str:
    """Blank the `$ ` prompts of a terminal session, and the output between them."""
    if not re.search(r"(?m)^\$ ", code):
        return code
    lines, continued = [], False
    for line in code.split("\n"):
        typed = continued or line.startswith("$ ")
        lines.append(re.sub(r"^\$ ", "  ", line) if typed else " " * len(line))
        continued = typed and line.endswith("\\")
    return "\n".join(lines)
