"""Follow a shell script, without running it, to learn which overrides reach which command."""

import re
from bisect import bisect_left
from functools import cache
from typing import NamedTuple

from tree_sitter import Node

from unilab_migrate.analysis.config.held_settings import TooTangled, Variables, bounded
from unilab_migrate.analysis.config.index import Index
from unilab_migrate.analysis.config.overrides import Scanner, is_option, literal
from unilab_migrate.analysis.config.settings import (
    ALWAYS,
    PROGRAM,
    UNSEEN,
    Guard,
    Setting,
    arms,
    branch,
    under,
)
from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.fragment import Fragment, Word
from unilab_migrate.syntax.kinds import SCRIPT_SUFFIXES
from unilab_migrate.syntax.shell import ShellFragment

_MAX_CALL_DEPTH = 8
_STEPS_PER_CHARACTER = 5
_PRINTERS = ("echo", "printf", "logger", ":")
_TEXT_TOOLS = ("grep", "egrep", "rg", "sed", "awk", "perl", "test", "yq", "jq")
_READERS = ("read", "mapfile", "readarray", "getopts", "unset")
_LOOPS = ("for_statement", "while_statement", "c_style_for_statement")
_NOT_AT_ONCE = ("function_definition", "comment", *_LOOPS)
_ARRAY_USE = re.compile(r'(?P<loop>\bin +"?)?\$\{(?P<name>\w+)\[(?P<index>.)')
_LOOP_OVER_ARGUMENTS = re.compile(r"""\bfor +\w+([\s;]+do\s| +in +"?\$\{?[@*])|\bwhile .*\$[#1]""")
_SOURCE = ("source", ".")
_SHELLS = ("bash", "sh", "sbatch", "qsub")
_PYTHON = re.compile(r"([^\s=]*/)?(python[\d.]*|torchrun)")
#: A word that comes from another command or a template, or from a variable that is named at run
#: time or edited, as in `${ARGS//,/ }`.
_COMPUTED = re.compile(r"(?<!\S)((\$\{\w+:?[-+])?(\$\(|`)|\$\{(!|\w+(:?=|[/%#^,?]))|\$?\{[{}])")
#: Code or a file's name that is a variable's, unlike `$CONDA/bin/activate` or `$(conda hook)`.
_CHOSEN = re.compile(r"\$[\w{][^/]*$")
_COMPUTED_NAME = re.compile(r'\w+ +(-\w+ +)*"?\$')
_REFERENCE = re.compile(r"(local|declare|typeset) +-\w*n")


class _Callee(NamedTuple):
    script: ShellFragment
    body: Node
    #: The position of its first argument among the words of the command.
    first: int

    def takes_all(self) -> bool:
        """A script may hand its arguments to one that it sources, and a function must use `$@`."""
        code = self.script.source(self.body)
        if _LOOP_OVER_ARGUMENTS.search(code):  # Each may be a run of its own.
            return False
        return not self.body.parent or bool(re.search(r"\$\{?[@*]", code))

    def positional(self) -> range:
        """The positions of the arguments that it takes by number, or one `shift` at a time."""
        own = (n for n in self.body.named_children if n.type not in _NOT_AT_ONCE)
        code = re.sub(r"(awk [^'\n]*)'[^']*'", r"\1", " ".join(map(self.script.source, own)))
        numbers, shifts = re.findall(r"\$\{?(\d)", code), re.findall(r"\bshift\b", code)
        return range(self.first, self.first + max([len(shifts), *map(int, numbers)]))


def _start_of(fragment: Fragment) -> int:
    return fragment.parts[0].start


class ShellReader:
    def __init__(self, index: Index, script: ShellFragment) -> None:
        self._index, self._script = index, script
        self._has_word = index.schema.occurs_in
        self._variables = Variables(index)
        self._functions: dict[str, _Callee] = {}
        self._called: set[str] = set()
        self._locals: list[dict[str, list[Setting]]] = []
        self._steps_left = 100_000 + _STEPS_PER_CHARACTER * len(script.text)
        self._words = cache(lambda script: dict(script.commands))
        self._takes_all = cache(_Callee.takes_all)
        self._positional = cache(_Callee.positional)
        self._array_uses = cache(lambda text: list(_ARRAY_USE.finditer(text)))
        self._children = cache(lambda script: sorted(script.children, key=_start_of))

    def read(self) -> None:
        """Raises `TooTangled`."""
        self._statement(self._script.tree.root_node, ALWAYS)
        for name, (script, body, _) in list(self._functions.items()):
            if name not in self._called:
                self._enter(script, body, [Setting(UNSEEN, None)], branch(ALWAYS))

    def _statement(self, node: Node, guard: Guard) -> None:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise TooTangled
        if node.type == "command":
            self._command(node, guard)
        elif node.type == "variable_assignment":
            self._assignment(node, guard)
        elif node.type == "function_definition":
            name, body = node.child_by_field_name("name"), node.child_by_field_name("body")
            if name and body:
                self._functions[self._script.source(name)] = _Callee(self._script, body, 1)
        elif node.type in ("if_statement", "case_statement"):
            self._conditional(node, guard)
        elif node.type in _LOOPS:
            self._loop(node, branch(guard))
        else:
            self._compound(node, branch(guard) if node.type == "subshell" else guard)

    def _compound(self, node: Node, guard: Guard) -> None:
        is_local = False
        if node.type == "declaration_command":
            is_local, declaration = node.children[0].type == "local", self._script.source(node)
            if _REFERENCE.match(declaration):
                self._variables.lose_sight(guard)
            if _COMPUTED_NAME.match(declaration):
                self._variables.lose_texts(guard)
        for child in node.named_children:
            if node.type == "unset_command":
                self._variables.assign(self._script.source(child), [], guard)
            if is_local and self._locals:
                name = self._script.source(child).partition("=")[0]
                self._locals[-1].setdefault(name, self._variables.held.get(name, []))
            self._statement(child, guard)
            if node.type == "list":  # what follows `&&` or `||` may not run
                guard = branch(guard)

    def _conditional(self, node: Node, guard: Guard) -> None:
        choice, arm = object(), 0
        for child in node.named_children:
            if child.type in ("elif_clause", "else_clause", "case_item"):
                arm += 1
            self._statement(child, guard | {(choice, arm)})

    def _loop(self, node: Node, guard: Guard) -> None:
        if variable := node.child_by_field_name("variable"):
            words = [self._script.word(item) for item in node.children_by_field_name("value")]
            settings = self._arguments(words, guard, dict(enumerate(arms(ALWAYS, len(words)))))
            if not words:  # It goes over the arguments.
                settings = self._variables.settings("@", branch(guard))
            text = self._text(words[0].value, guard) if len(words) == 1 else None
            self._variables.assign(self._script.source(variable), settings, guard, text)
        # The second pass sees what the first one assigned.
        for pass_guard in (guard, branch(guard)):
            self._compound(node, pass_guard)

    def _assignment(self, node: Node, guard: Guard) -> None:
        target, value = node.child_by_field_name("name"), node.child_by_field_name("value")
        name, _, index = self._script.source(target or node).partition("[")
        settings, text = [], None
        if value and value.type == "array":
            settings = self._array(name, value, guard)
        elif value:
            settings, text = self._string(name, self._script.word(value), guard)
        is_appended = bool(index) or any(child.type == "+=" for child in node.children)
        bind = self._variables.extend if is_appended else self._variables.assign
        bind(name, settings, guard, text)

    def _array(self, name: str, array: Node, guard: Guard) -> list[Setting]:
        items = [self._script.word(item) for item in array.named_children if item.type != "comment"]
        uses = [use for use in self._array_uses(self._script.text) if use["name"] == name]
        by_item = [bool(use["loop"]) or use["index"] not in "@*" for use in uses]
        kept = dict.fromkeys(range(len(items)), ALWAYS) if uses and all(by_item) else {}
        if any(by_item) or not uses:
            kept |= self._scanner(guard).alternatives([item.value for item in items])
        return self._arguments(items, guard, kept)

    def _string(self, name: str, word: Word, guard: Guard) -> tuple[list[Setting], str | None]:
        start, end = word.start, word.end
        source, scanner = self._script.text[start:end], self._scanner(guard)
        marks = self._marks(word.value)
        if len(word.value.split()) > 1:
            is_quoted = source[0] in "\"'" and source[-1] == source[0]
            return marks + scanner.text(start + is_quoted, end - is_quoted), None
        # Emptied, a variable that is used in quotes would pass Hydra an empty argument.
        is_used_whole = not self._has_word(source) or re.search(
            rf'"\$\{{?{re.escape(name)}\}}?"', self._script.text
        )
        emptied = None if is_used_whole else [Edit(start, end, '""')]
        return marks + scanner.argument(start, end, emptied), self._text(word.value, guard)

    def _command(self, node: Node, guard: Guard) -> None:
        script = self._script
        words = self._words(script).get(node)
        for child in node.named_children:
            if child.type == "variable_assignment":
                self._assignment(child, branch(guard))
        if not words or words[0].value in _TEXT_TOOLS:
            return
        name, callee = words[0].value, self._callee(words)
        takes_overrides = name not in _PRINTERS and (not callee or self._takes_all(callee))
        # A page's snippet may start with an override. In a script, a backslash has gone missing.
        has_program = not self._has_word(name) or (script.in_docs and len(words) > 1)
        kept = dict.fromkeys(self._positional(callee) if callee else (), ALWAYS)
        settings = self._arguments(words, guard, kept, has_program and takes_overrides)
        settings += self._input(node, guard)
        if name in _READERS or (name == "printf" and "-v" in [word.value for word in words]):
            for word in words[1:]:
                if word.value.isidentifier():
                    self._variables.assign(word.value, [Setting(UNSEEN, None), *settings], guard)
        elif name == "set" and words[1:2] and words[1].value == "--":
            self._variables.assign("@", settings, guard)
        elif callee and name in self._functions:
            self._called.add(name)
            self._enter(callee.script, callee.body, settings, guard)
        elif name in _PRINTERS:
            self._index.add_if_unused(settings)
        elif callee and name in _SOURCE:
            arguments = settings if words[2:] else self._variables.settings("@", guard)
            self._enter(callee.script, callee.body, arguments, guard)
        elif callee and any(map(self._index.moves, settings)):
            self._enter_script(callee.script, settings, guard)
        else:
            self._index.add(settings)
            if name in (*_SOURCE, "eval"):
                self._variables.lose_sight(guard)
                if any(_CHOSEN.search(word.value) for word in words[1:2]):
                    self._variables.lose_texts(guard)

    def _callee(self, words: list[Word]) -> _Callee | None:
        """The function, or the script of the project, that a command runs or sources."""
        if function := self._functions.get(words[0].value):
            return function
        # A script may have any name where only a script can stand.
        is_run = {0: "/" in words[0].value, 1: words[0].value in (*_SOURCE, *_SHELLS)}
        for at, word in enumerate(words):
            if is_run.get(at) or word.value.endswith(SCRIPT_SUFFIXES):
                file = self._index.find(word.value, self._script.file)
                script = next(file.fragments(), None) if file else None
                if isinstance(script, ShellFragment) and script.readable:
                    return _Callee(script, script.tree.root_node, at + 1)
        return None

    def _arguments(
        self, words: list[Word], guard: Guard, kept: dict[int, Guard], may_delete: bool = True
    ) -> list[Setting]:
        """`kept` has the positions of the words that must stay, each with its own branch."""
        script, scanner = self._script, self._scanner(guard)
        settings: list[Setting] = []
        for at, (start, end, value) in enumerate(words):
            settings += self._marks(value)
            if at and words[at - 1].value == "-m":
                module = self._text(value, guard)
                if module is None or self._index.links.is_launcher(module):
                    settings.append(Setting(UNSEEN, None))
            if script.covered(start + 1):
                self._run_children(start, end, guard)
            elif not may_delete and len(value.split()) > 1:
                settings += scanner.text(start, end, may_delete=False)
            else:
                is_fixed = at in kept or (at and is_option(words[at - 1].value))
                is_free = may_delete and not is_fixed and self._has_word(value)
                removal = [script.remove_word(start, end)] if is_free else None
                settings += under(kept.get(at, ALWAYS), scanner.argument(start, end, removal))
        return under(guard, bounded(settings))

    def _marks(self, word: str) -> list[Setting]:
        if _PYTHON.fullmatch(word):
            return [Setting(PROGRAM, None)]
        is_path = word.endswith(".py") and "=" not in word
        is_launcher = is_path and self._index.links.is_launcher(word)
        return [Setting(UNSEEN, None)] if is_launcher or _COMPUTED.search(word) else []

    def _input(self, command: Node, guard: Guard) -> list[Setting]:
        """The overrides in a command's heredoc, unless that is a program of its own."""
        settings = []
        for redirect in self._script.redirects(command):
            for body in (part for part in redirect.children if part.type == "heredoc_body"):
                start, end = self._script.span(body)
                if self._script.covered(start):
                    self._run_children(self._script.line_span(start)[0], end, guard)
                else:
                    settings += self._scanner(guard).text(start, end)
        return under(guard, settings)

    def _run_children(self, start: int, end: int, guard: Guard) -> None:
        children = self._children(self._script)
        first, last = (bisect_left(children, at, key=_start_of) for at in (start, end))
        for child in children[first:last]:
            if isinstance(child, ShellFragment) and child.readable:
                self._enter_script(child, [], guard)

    def _enter_script(self, script: ShellFragment, arguments: list[Setting], guard: Guard) -> None:
        outer, self._variables = self._variables, Variables(self._index, self._variables)
        self._enter(script, script.tree.root_node, arguments, guard)
        self._variables = outer

    def _enter(
        self, script: ShellFragment, body: Node, arguments: list[Setting], guard: Guard
    ) -> None:
        if len(self._locals) >= _MAX_CALL_DEPTH:
            return
        self._locals.append({"@": self._variables.held.pop("@", [])})
        self._variables.assign("@", arguments, guard)
        caller, self._script = self._script, script
        self._statement(body, guard)
        self._script = caller
        self._variables.held.update(self._locals.pop())

    def _scanner(self, guard: Guard) -> Scanner:
        def expand(name: str) -> list[Setting]:
            # `$1` may be any of the arguments.
            is_one = name.isdigit()
            name = "@" if is_one or name == "*" else name
            return self._variables.settings(name, branch(guard) if is_one else guard)

        def resolve(spelling: str) -> str | None:
            return literal(self._text(spelling, guard) or "")

        return Scanner(self._index, self._script, resolve, expand)

    def _text(self, word: str, guard: Guard) -> str | None:
        """A word with its variables filled in, when each of them has one literal value."""

        def fill(match: re.Match[str]) -> str:
            value = self._variables.literal(match[1] or match[2], guard)
            return match[0] if value is None else value

        text = re.sub(r"\$(?:(\w+)|\{(\w+)\})", fill, word)
        return None if len(text) > 1000 or re.search(r"[$`]", text) else text
