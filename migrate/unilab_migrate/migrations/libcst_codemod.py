"""Runs a LibCST codemod on each piece of Python, and turns its result into edits."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from difflib import SequenceMatcher
from itertools import accumulate

from libcst import codemod

from unilab_migrate.catalog import RuleEntry
from unilab_migrate.engine.project import Project
from unilab_migrate.engine.rule import Edit, Rule, names_in, trimmed
from unilab_migrate.syntax.magics import CELL_MAGIC
from unilab_migrate.syntax.python import PythonFragment
from unilab_migrate.syntax.source import SourceFile


class LibcstCodemod(Rule):
    def __init__(self, entry: RuleEntry, project: Project) -> None:
        super().__init__(entry, project)
        self._make = entry.source

    def wants(self, file: SourceFile) -> bool:
        """An example in the docs is too incomplete for a codemod that looks at imports."""
        if file.is_program:
            return True
        return file.may_run and b"python" in file.searchable().lower()

    def visit_python(self, code: PythonFragment) -> None:
        if code.damage:
            return
        *package, module = code.file.name.removeprefix("src/").rpartition(".")[0].split("/")
        context = codemod.CodemodContext(
            filename=str(code.file.path),
            full_module_name=".".join(package if module == "__init__" else [*package, module]),
            full_package_name=".".join(package),
        )
        with redirect_stdout(sys.stderr):  # Stdout may carry a patch.
            result = codemod.transform_module(self._make(context), code.parsable)
        if isinstance(result, codemod.TransformExit):  # LibCST caught a Ctrl-C.
            raise KeyboardInterrupt
        for warning in result.warning_messages:
            self.manual(code, 0, warning)
        if isinstance(result, codemod.TransformFailure):
            self.failures[code.file] = f"{self.name} failed on it ({result.error!r})"
        elif isinstance(result, codemod.TransformSuccess) and result.code != code.parsable:
            self._apply(code, result.code)

    def _apply(self, code: PythonFragment, new: str) -> None:
        """The changes to one piece of code depend on each other, so all are made or none."""
        edits = list(_differences(code.parsable, new))
        free = [edit for edit in edits if not code.skipped(edit.start)]
        is_unsafe = _orphans_a_use(code, new) or any(_is_unsafe(code, edit) for edit in edits)
        if free and (len(free) < len(edits) or is_unsafe):
            why = "a skipped line, a magic, a shell variable or the border of a cell"
            self.manual(code, free[0].start, f"change this by hand, as the result crosses {why}")
        elif free:
            self.edit(code, edits[0].start, "rewritten by the codemod", *edits)


def _orphans_a_use(code: PythonFragment, new: str) -> bool:
    """Whether a name that is gone, such as an import that looked unused, stands in a magic."""
    pairs = zip(code.text, code.parsable, strict=True)
    hidden = "" if code.text == code.parsable else "".join(a if a != b else " " for a, b in pairs)
    return bool(hidden and names_in(hidden) & names_in(code.parsable) - names_in(new))


def _is_unsafe(code: PythonFragment, edit: Edit) -> bool:
    """The codemod sees a blank in place of a magic, which a new import must not overtake."""
    start, end, text = edit
    reach = max(end, code.parsable.find("import ")) if "import " in text else end
    is_hidden = code.text[start:reach] != code.parsable[start:reach]
    is_at_border = any(start < first < end for first in code.part_starts)
    return is_hidden or is_at_border or bool(CELL_MAGIC.match(code.text, start))


def _differences(old: str, new: str) -> Iterator[Edit]:
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    starts = [0, *accumulate(map(len, before))]
    for tag, first, last, new_first, new_last in SequenceMatcher(None, before, after).get_opcodes():
        lines = after[new_first:new_last]
        if tag == "replace" and len(lines) == last - first:
            for at, line in enumerate(lines, first):
                yield trimmed(Edit(starts[at], starts[at + 1], line), old)
        elif tag != "equal":
            yield trimmed(Edit(starts[first], starts[last], "".join(lines)), old)
