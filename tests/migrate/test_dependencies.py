"""The readers of requirement lists, and the positions that they rest on."""

import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.migrate.support import migrate
from unilab_migrate.syntax.toml_spans import toml_entries

AWKWARD = st.text("a #[]{}=,.\"'\\\né", max_size=6)
VALUES = st.recursive(
    AWKWARD | st.integers() | st.booleans() | st.datetimes(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab .", max_size=3), inner),
    max_leaves=8,
)


def strings_in(value):
    if isinstance(value, str):
        return [value]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [string for item in items for string in strings_in(item)]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.dictionaries(st.text("ab-", min_size=1, max_size=3), VALUES, max_size=4))
def test_every_string_of_a_toml_document_is_found_where_it_stands(document):
    text = tomlkit.dumps(document)
    written = [text[e.value_start : e.end] for e in toml_entries(text) if e.kind == "string"]
    found = [tomlkit.parse(f"x = {string}")["x"] for string in written]
    assert sorted(found) == sorted(strings_in(document))


def test_requirement_files_as_people_save_them(tmp_path):
    variants = {
        "bom": lambda text: text.encode("utf-8-sig"),
        "utf16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        "latin1": lambda text: f"{text}# café\n".encode("latin-1"),
        "padded": lambda text: text.replace("\n", " \t\n\n").encode(),
        "unended": lambda text: text.rstrip().encode(),
    }
    before, after = "unilab-rl==1.2.0\nnumpy\n", "unilab==1.4.0+rl\nnumpy\n"
    files = {f"requirements-{name}.txt": save(before) for name, save in variants.items()}
    outcome = migrate(tmp_path, files)
    assert outcome.files == {f"requirements-{n}.txt": save(after) for n, save in variants.items()}
