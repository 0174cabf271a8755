"""Every before-and-after case, with both line endings, run twice and then undone.

A case has `files`, an expected `exit` and optional `args`. For each file it gives `after` (exact
text), `has` or `lacks`; a file with none of these must not change. `kinds` lists the kinds of
finding that must appear, `counts` how many of a kind, and `says` words that a message must hold.
"""

import subprocess

import pytest

from tests.migrate.support import CASE_FILES, load_cases, migrate, read_tree, run

CASES = [
    pytest.param(case, id=f"{path.stem}: {case['name']}")
    for path in CASE_FILES
    for case in load_cases(path)
]


@pytest.fixture(autouse=True)
def no_active_environment(monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.delenv("CONDA_PREFIX", raising=False)


def check_file(case, name, text):
    exact, has, lacks = (case.get(key, {}).get(name) for key in ("after", "has", "lacks"))
    if exact is None and has is None and lacks is None:
        exact = case["files"][name]
    if exact is not None:
        assert text == exact
    for part in has or []:
        assert part in text
    for part in lacks or []:
        assert part not in text
    if name.endswith(".sh") and text != case["files"][name]:
        subprocess.run(["bash", "-n"], input=text.encode(), check=True)


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize("case", CASES)
def test_case(case, newline, tmp_path):
    files = {name: text.replace("\n", newline) for name, text in case["files"].items()}
    first = migrate(tmp_path, files, *case.get("args", []))

    assert first.exit_code == case["exit"], first.findings
    for kind in case.get("kinds", []):
        assert first.messages(kind), first.findings
    for kind, number in case.get("counts", {}).items():
        assert len(first.messages(kind)) == number, first.findings
    for words in case.get("says", []):
        assert any(words in finding["message"] for finding in first.findings), first.findings
    for name, text in first.files.items():
        if "\n" in files[name]:
            assert text.count("\n") == text.count(newline)
        check_file(case, name, text.replace(newline, "\n"))

    assert migrate(tmp_path, first.files, *case.get("args", [])).files == first.files
    assert run("undo", tmp_path).exit_code == 0
    assert read_tree(tmp_path) == {name: text.encode() for name, text in files.items()}
