"""Unified diffs, of which only the added lines are the project's own."""

import re
from posixpath import dirname

from unilab_migrate.syntax.fragment import Fragment


def first_added(patch: Fragment, library: str, pattern: str) -> int | None:
    """The first match in a line that the patch adds to a library's code or configs.

    A patch that is applied inside a package shows the library only in its own path.
    """
    name, is_theirs = re.compile(rf"(?<![a-z]){library}(?![a-z])"), False
    for line in re.finditer(r"(?m)^\+\+\+ (\S+)|^\+[^#\n]*", patch.text):
        if target := line[1]:
            is_code = target.endswith((".py", ".yaml", ".yml", ".sh"))
            is_theirs = is_code and bool(name.search(f"{dirname(target)} {patch.file.name}"))
        elif is_theirs and (hit := re.search(pattern, line[0])):
            return line.start() + hit.start()
    return None
