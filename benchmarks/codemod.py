"""The codemod against ast-grep and libcst on real projects, at scale, and starting up."""

from __future__ import annotations

import compileall
import json
import os
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import unilab_migrate
from benchmarks import harness

TOOL = Path(sys.executable).with_name("unilab-migrate")
PROJECTS = ("unilab==1.3.5", "verl==0.9.1")
#: Projects that need no change. They are added, in this order, until the tree is large enough.
FILLERS = ("peft==0.17.1", "torchtune==0.6.1", "tianshou==1.2.0")
LINES = 300_000
OLD, NEW = "uni_rl.ipc.dp_launcher", "unilab.rl.runtime.distributed.launcher"


def build_tree(folder: Path, checkouts: list[Path]) -> Path:
    skipped = shutil.ignore_patterns("__pycache__", "*.dist-info", ".git", "bin")

    def add(source: Path) -> int:
        copy = shutil.copytree(source, folder / source.name, symlinks=True, ignore=skipped)
        return sum(path.read_bytes().count(b"\n") for path in copy.rglob("*.py"))

    lines = sum(map(add, [*map(harness.install, PROJECTS), *checkouts]))
    for filler in FILLERS:
        if lines < 0.97 * LINES:
            lines += add(harness.install(filler))
    print(f"{lines:,} lines of Python")
    return folder


def on_a_copy(tree: Path, *command: str | Path, **options: object) -> harness.Usage:
    """Run a command that rewrites the current folder, on a fresh copy of `tree`."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(tree, Path(scratch, "tree"), symlinks=True)
        harness.run(["sync"])
        return harness.run(command, cwd=copy, ok=(0, 1), **options)


def wall_and_cpu(title: str, runs: dict[str, Callable[[], harness.Usage]], rounds: int) -> None:
    usages: dict[str, list[harness.Usage]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            usages[name].append(run())
    for field, unit in (("seconds", "s"), ("cpu_seconds", "CPU s"), ("peak_mb", "MB")):
        costs = {name: [getattr(u, field) for u in found] for name, found in usages.items()}
        harness.report(f"{title}, {unit}", costs, unit)


def against_peers(tree: Path, quick: bool) -> None:
    ast_grep = harness.install("ast-grep-cli") / "bin" / "ast-grep"
    rename = ["-p", f"from {OLD} import $$$A", "-r", f"from {NEW} import $$$A", "-l", "py", "-U"]
    ours = (TOOL, "codemod", ".", "--select", "rl-imports")
    runs = {
        "ours": lambda: on_a_copy(tree, *ours),
        "ast-grep": lambda: on_a_copy(tree, ast_grep, "run", *rename, "."),
    }
    wall_and_cpu("rl-imports against one rename", runs, rounds=3 if quick else 7)
    every_rule = runs | {"ours": lambda: on_a_copy(tree, TOOL, "codemod", ".")}
    wall_and_cpu("All rules against one rename", every_rule, rounds=3 if quick else 7)
    if not quick:
        libcst = [sys.executable, "-m", "libcst.tool", "codemod", "--no-format"]
        libcst += ["rename.RenameCommand", f"--old_name={OLD}", f"--new_name={NEW}", "."]
        harness.run([*libcst[:3], "initialize", tree])
        runs = {"ours": runs["ours"], "libcst": lambda: on_a_copy(tree, *libcst)}
        wall_and_cpu("rl-imports against RenameCommand", runs, rounds=1)


def migrate_and_undo(title: str, folder: Path, paths: Sequence[Path]) -> None:
    harness.run(["sync"])
    migrate = harness.run([TOOL, "codemod", *paths, "--output-format=json"], ok=(0, 1))
    undo = harness.run([TOOL, "undo", folder])
    findings = json.loads(migrate.stdout)["findings"]
    edits = Counter(finding["rule"] for finding in findings if finding["kind"] == "edit")
    print(
        f"{title}: {migrate.seconds:.2f} s ({migrate.cpu_seconds:.2f} CPU s), largest process "
        f"{migrate.peak_mb:.0f} MB, edits {dict(edits)}; undo {undo.seconds:.2f} s. "
        f"{undo.stdout.strip()}"
    )


def at_scale(tree: Path, scratch: Path, copies: int) -> None:
    """Inside another project slime is a vendored copy, which `group-id` leaves alone.

    So the rule has work only where each project is a PATH of its own.
    """
    large = scratch / "large"
    for index in range(copies):
        shutil.copytree(tree, large / f"copy{index}", symlinks=True)
    for name, folder, projects in (("the tree", tree, "*"), (f"{copies} trees", large, "*/*")):
        migrate_and_undo(f"All rules on {name}, by project", folder, sorted(folder.glob(projects)))
        migrate_and_undo(f"All rules on {name}, as one project", folder, [folder])


def many_edits(scratch: Path, count: int) -> None:
    """Every file changes, so that writing and undoing outweigh the search."""
    folder = scratch / "runs"
    for index in range(count):
        (folder / f"run_{index}").mkdir(parents=True)
        (folder / f"run_{index}" / "train.py").write_text(f"from {OLD} import DpRankSupervisor\n")
    migrate_and_undo(f"{count:,} scripts", folder, [folder])


def start_up(scratch: Path, rounds: int) -> None:
    clean = scratch / "clean"
    shutil.copytree(Path(json.__file__).parent, clean, ignore=shutil.ignore_patterns("__pycache__"))
    (clean / ".gitignore").write_text("__pycache__/\n*.pt\n/logs\n")
    migrated = shutil.copytree(clean, scratch / "migrated")
    (migrated / "train.py").write_text(f"from {NEW} import DpRankSupervisor\n")
    record = scratch / "old.json"
    record.write_text('{"installed_versions": {"unilab-rl": "1.2.0"}}')
    commands = {
        "bare interpreter": [sys.executable, "-c", "pass"],
        "--help": [TOOL, "--help"],
        "checkpoint old.json": [TOOL, "checkpoint", record],
        "nothing to change": [TOOL, "codemod", clean],
        "already migrated": [TOOL, "codemod", migrated],
    }
    runs = {name: lambda c=command: harness.run(c).seconds for name, command in commands.items()}
    harness.compare("Start-up", runs, rounds)


def main() -> None:
    parser = harness.parser(__doc__)
    slime = os.environ.get("SLIME_CHECKOUT")
    parser.add_argument(
        "checkouts",
        nargs="*",
        type=Path,
        default=[Path(slime)] if slime else [],
        help="more projects for the tree (default: $SLIME_CHECKOUT)",
    )
    args = parser.parse_args()
    # pip does this for a normal install. An editable one may never get its bytecode.
    compileall.compile_dir(Path(unilab_migrate.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        tree = build_tree(scratch / "tree", args.checkouts)
        start_up(scratch, rounds=10 if args.quick else 40)
        at_scale(tree, scratch, copies=3 if args.quick else 10)
        many_edits(scratch, count=100 if args.quick else 1000)
        against_peers(tree, args.quick)


if __name__ == "__main__":
    main()
