"""Runs the codemod in this process, on projects that a test spells out."""

import json
import subprocess
from pathlib import Path
from typing import NamedTuple

import tomlkit
from click.testing import CliRunner

from unilab_migrate.cli import main

CASE_FILES = sorted((Path(__file__).parent / "cases").glob("*.toml"))


class Outcome(NamedTuple):
    files: dict
    findings: list
    exit_code: int

    def messages(self, kind):
        return [finding["message"] for finding in self.findings if finding["kind"] == kind]


def run(*args):
    return CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)


def write_tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def read_tree(root):
    """Every file under `root`, hidden ones too."""
    files = (path for path in root.rglob("*") if path.is_file())
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}


def migrate(root, files, *args):
    """Write `files`, run the codemod, and read them back: as bytes where they were given so."""
    write_tree(root, files)
    result = run("codemod", root, "--output-format", "json", *args)
    assert result.exit_code in (0, 1), result.output
    after = {name: (root / name).read_bytes() for name in files}
    after = {n: data if isinstance(files[n], bytes) else data.decode() for n, data in after.items()}
    return Outcome(after, json.loads(result.stdout)["findings"], result.exit_code)


def migrate_by(rules, folder, files, *args):
    """`migrate`, by the text of a rule file that lies beside the project."""
    (folder / "rules.toml").write_text(rules)
    return migrate(folder / "project", files, "--rules", folder / "rules.toml", *args)


def load_cases(path):
    """The `args` at the top of a file go before each case's own."""
    table = tomlkit.parse(path.read_text("utf-8")).unwrap()
    shared = table.get("args", [])
    return [case | {"args": [*shared, *case.get("args", [])]} for case in table["case"]]


def git(folder, *args):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return subprocess.check_output(["git", *identity, *map(str, args)], cwd=folder, text=True)


def commit_everything(folder):
    """Make `folder` a repository that tracks all of its files, ignored or not."""
    for command in (["init", "-q"], ["add", "-f", "."], ["commit", "-qm", "all"]):
        git(folder, *command)
