"""The exact patch and findings of every case, one snapshot file for each file of cases."""

import pytest
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from tests.migrate.support import CASE_FILES, load_cases, run, write_tree


class TextSnapshot(SingleFileSnapshotExtension):
    _write_mode = WriteMode.TEXT
    file_extension = "txt"


@pytest.mark.parametrize("path", CASE_FILES, ids=lambda path: path.stem)
def test_cases(path, snapshot, tmp_path, monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    sections = []
    for number, case in enumerate(load_cases(path)):
        root = tmp_path / str(number)
        # With a snapshot of training there, the advice to take one is left out.
        write_tree(root, case["files"] | {"unilab-snapshot.json": "{}"})
        result = run("codemod", root, "--diff", *case.get("args", []))
        sections.append(f"==== {case['name']}\n{result.stdout}{result.stderr}")
    assert "\n".join(sections) == snapshot(extension_class=TextSnapshot)
