"""Where a Jinja template takes a member from an object. One that is gone renders as nothing."""

import re
from collections.abc import Iterator

from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.source import SourceFile

_HOLDERS = ("text", "yaml")
# After `$` it is a workflow's expression, and before `.` it is Go's, as in a Helm chart.
_TAG = re.compile(r"(?<!\$)\{[{%](?![-\s]*\.)((?:[^{}]|\{[^{}]*\})*)\}")
_BY_FILTER = r"""(?:attribute *= *|attr\( *|group_?by\( *)["'](?:\w+\.)*"""


def has_tags(file: SourceFile) -> bool:
    return file.kind in _HOLDERS and bool(_TAG.search(file.searchable().decode("latin-1")))


def members_in_templates(fragment: Fragment, name: str) -> Iterator[tuple[int, str]]:
    """The offset of each use, and the word before it, which may be what its owner is called."""
    if fragment.in_docs or fragment.language not in _HOLDERS or name not in fragment.text:
        return
    use = re.compile(rf"""(?:\b(\w+)|[\])])(?:\.|\[["']){name}\b|{_BY_FILTER}{name}\b""")
    for tag in _TAG.finditer(fragment.text):
        for hit in use.finditer(fragment.text, *tag.span(1)):
            yield hit.end() - len(name), hit[1] or ""
