"""The readers of requirement lists, and the positions that they rest on."""

import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.migrate.support import migrate, migrate_by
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


RULES = """
name = "shapes-2"
requirement = [{ old = "shapes", new = "solids>=2" }, { old = "pens", new = "pens>=2" }]
"""
#: Each would install, or ask for, something else if its `shapes` or `pens` were simply replaced.
BY_HAND = [
    ("a.sh", "poetry install --with shapes"),
    ("a.sh", "poetry install -E shapes"),
    ("a.sh", "pdm install -G shapes"),
    ("a.sh", "conda install -p shapes numpy"),
    ("a.sh", "pip install --no-binary shapes -r a.txt"),
    ("a.sh", "pip install -e shapes"),
    ("a.sh", "$SUDO apt-get install shapes"),
    ("a.sh", "uv run --with shapes==1.0,numpy==2.0 a.py"),
    ("a.sh", "conda create -n work pens=1.4"),
    ("requirements.txt", "shapes==1.0 --config-settings fast=yes"),
    ("requirements.txt", "-e ./third_party/shapes[dev]"),
    ("requirements.txt", "solids==1.0\nshapes"),
    ("requirements.txt", "solids>=2\nshapes[fast]"),
    ("tox.ini", "[testenv]\ndeps =\n    py311: shapes"),
    ("tox.ini", "[testenv]\ndeps =\n    old: pens<2"),
    ("noxfile.py", "session.install('numpy', 'shapes')"),
    ("noxfile.py", "PENS = 'pens==1.4'"),
    ("setup.py", "setup(install_requires=[deps['shapes']])"),
    ("pyproject.toml", "[tool.poetry.dependencies]\npens = [{ version = '1', python = '<3.11' }]"),
    ("pyproject.toml", "[tool.uv.sources]\npens = { git = 'https://example.org/pens', tag = '1' }"),
]


def run_rules(tmp_path, name, text):
    return migrate_by(RULES, tmp_path, {name: text})


@pytest.mark.parametrize(("name", "text"), BY_HAND)
def test_what_is_no_plain_requirement_is_kept_and_reported(name, text, tmp_path):
    outcome = run_rules(tmp_path, name, f"{text}\n")
    assert outcome.files == {name: f"{text}\n"}
    assert [(f["kind"], f["line"]) for f in outcome.findings] == [("manual", text.count("\n") + 1)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", "import shapes\nprint('shapes', 'this needs pens<2', shapes.version('a'))"),
        ("noxfile.py", "session.install('pens', 'pens>=1.4')"),
        ("a.sh", "cd shapes && conda activate shapes  # pip install shapes"),
        ("pyproject.toml", "[tool.uv.sources]\npens = { index = 'mirror' }"),
    ],
)
def test_a_label_or_a_version_that_fits_is_not_reported(name, text, tmp_path):
    assert run_rules(tmp_path, name, f"{text}\n").findings == []


@pytest.mark.parametrize(
    "start",
    ["pip install -qU", "pip install --no-deps", "uv add --optional shapes", "uv run --with"],
)
def test_a_requirement_after_an_option_is_replaced(start, tmp_path):
    outcome = run_rules(tmp_path, "a.sh", f"{start} shapes\n")
    assert outcome.files == {"a.sh": f'{start} "solids>=2"\n'}


def test_a_list_in_one_string_is_replaced_and_not_reported_too(tmp_path):
    text = "setup(install_requires='''\n{}\n''', tests_require='{}')\n"
    outcome = run_rules(tmp_path, "setup.py", text.format("shapes==1.0", "pens<2"))
    assert outcome.files == {"setup.py": text.format("solids>=2", "pens>=2")}
    assert outcome.messages("manual") == []


@pytest.mark.parametrize("name", ["deps/main.txt", "reqs.txt", "dev-deps.in", "requirements.pip"])
def test_a_list_is_found_under_its_other_usual_names(name, tmp_path):
    files = {name: "numpy\nunilab-rl\n", "freqs.txt": "unilab-rl\n"}

    outcome = migrate(tmp_path, files, "--requirement", "unilab==1.4.0+rl")

    assert outcome.files == files | {name: "numpy\nunilab==1.4.0+rl\n"}
