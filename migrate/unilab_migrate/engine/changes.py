"""Turns a file's edits into its new bytes, if those still parse."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from unilab_migrate.engine.findings import Change
from unilab_migrate.syntax.excerpt import Edit, Overlap, merged
from unilab_migrate.syntax.source import OUT_OF_MEMORY, SourceFile, Unreadable, spliced


class Edited(NamedTuple):
    """A file as the rules read it, and its edits."""

    file: SourceFile
    edits: list[Edit]

    def change(self) -> Change | str:
        """The change, or why the file has to stay as it is."""
        file = self.file
        try:
            splices = file.splices(merged(self.edits))
            after = spliced(file.data, splices)
            fault = _why_unsafe(file, file.with_data(after))
        except UnicodeError:
            return "its encoding cannot hold the new text"
        except MemoryError:
            return OUT_OF_MEMORY
        except (Overlap, Unreadable) as cause:
            return str(cause)
        return fault or Change(file.path, file.data, after, splices)


def _why_unsafe(original: SourceFile, result: SourceFile) -> str | None:
    broken: list[str] = []
    code: Any = result.root if result.kind == "python" else None
    if code and code.changes_parse(original.root.text):
        return None
    if code and code.is_cut:
        broken = ["python"]
    elif faults := _faults(result):  # Only this needs a second look at the original.
        broken = list(faults - _faults(original))
    if broken:
        return f"the result would not parse as {broken[0]}; edit it by hand"
    return result.fault and f"the result could not be checked, as {result.fault}"


def _faults(file: SourceFile) -> Counter[str]:
    return Counter(fragment.language for fragment in file.fragments() for _ in fragment.damage)
