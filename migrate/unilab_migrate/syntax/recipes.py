"""The shell commands in Dockerfiles and Makefiles."""

import json
import re
from collections.abc import Iterator

from unilab_migrate.syntax.excerpt import Excerpt
from unilab_migrate.syntax.fragment import Fragment, Word
from unilab_migrate.syntax.kinds import kind_by_shebang

# Docker drops blank and comment lines from the middle of an instruction.
_DROPPED_LINES = r"(?:[ \t]*(?:#.*)?\n)"
_INSTRUCTION = re.compile(
    r"""(?imx) ^[ \t]*(?P<word>[a-z]+)[ \t]+ (?:--\S+(?:[ \t]|\\\n)+)*
    (?P<rest>(?:.*\\[ \t]*\n(?:[ \t]*(?:\#.*)?\n)*)*.*)"""
)
_COMMANDS = ("RUN", "CMD", "ENTRYPOINT")
_HEREDOC = re.compile(r"""(?<!<)<<-?["']?(\w+)""")
_JSON_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
_GAP = r"(?:\s|\\[ \t]*\n)*"
_EXEC_FORM = re.compile(rf"\[{_GAP}{_JSON_STRING}(?:{_GAP},{_GAP}{_JSON_STRING})*{_GAP}\]\s*")
_RECIPE_OR_OTHER_LINE = re.compile(r"(?m)^(?:\t[ \t@+-]*(?P<recipe>(?:.*\\\n)*.*)|(?:.*\\\n)*.*)")


class DockerfileFragment(Fragment):
    def exec_forms(self) -> Iterator[list[Word]]:
        """The words of each `RUN ["program", "argument"]`, which no shell reads."""
        for instruction in _INSTRUCTION.finditer(self.text):
            span = instruction.span("rest")
            if instruction["word"].upper() in _COMMANDS and _EXEC_FORM.fullmatch(self.text, *span):
                strings = re.compile(_JSON_STRING).finditer(self.text, *span)
                yield [Word(*string.span(), json.loads(string[0])) for string in strings]

    def _find_children(self) -> Iterator[Fragment]:
        position = 0
        while instruction := _INSTRUCTION.search(self.text, position):
            start, position = instruction.span("rest")
            heredoc = _HEREDOC.search(instruction["rest"])
            closing = heredoc and re.compile(rf"(?m)^\t*{heredoc[1]}$").search(self.text, position)
            is_command = instruction["word"].upper() in _COMMANDS
            if heredoc and closing:
                body, position = position + 1, closing.end()
                if is_command and heredoc.start() == 0:
                    script = Excerpt(self.text, body, closing.start())
                    language = kind_by_shebang(script.text.encode(errors="replace"))
                    yield self.child(language or "shell", script)
                elif is_command:
                    yield self.child("shell", Excerpt(self.text, start, position))
            elif is_command and not instruction["rest"].startswith("["):
                dropped = rf"(?<=\\\n){_DROPPED_LINES}+|(?<=\\)[ \t]+(?=\n)"
                yield self.child(
                    "shell", Excerpt(self.text, start, position, dropped, one_line=True)
                )


class MakeFragment(Fragment):
    def _find_children(self) -> Iterator[Fragment]:
        for line in _RECIPE_OR_OTHER_LINE.finditer(self.text):
            if line["recipe"]:
                yield self.child("shell", Excerpt(self.text, *line.span("recipe"), one_line=True))
