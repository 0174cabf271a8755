"""What git tracks."""

import os
from functools import cached_property
from pathlib import Path

from unilab_migrate.syntax.source import text_of

# A git hook sets these for its own repository, and as paths relative to its top.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


def repository_of(folder: Path) -> Path | None:
    return next((top for top in (folder, *folder.parents) if os.path.exists(top / ".git")), None)


def git_folder(folder: Path) -> Path:
    """Where git keeps a checkout's state. A worktree's `.git` is a file that points there."""
    top = repository_of(folder) or folder
    return top / (text_of(top / ".git").removeprefix("gitdir:").strip() or ".git")


def list_files(folder: Path, *arguments: str) -> list[str] | None:
    """The entries of `git ls-files` in a folder. None if git cannot say."""
    if not repository_of(folder):
        return None
    import subprocess

    # `core.fsmonitor` names a program, and the repository's config may be a stranger's.
    command = ["git", "-c", "core.fsmonitor=", "ls-files", "-z", *arguments]
    env = {key: value for key, value in os.environ.items() if key not in _REPOSITORY_VARIABLES}
    try:
        listing = subprocess.check_output(command, cwd=folder, env=env, stderr=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError):
        return None
    return os.fsdecode(listing).split("\0")[:-1]


def not_checked_out(folder: Path) -> list[str]:
    """The files under a folder that a sparse checkout leaves out. Git is seldom asked."""
    may_be_sparse = os.path.exists(git_folder(folder) / "info/sparse-checkout")
    entries = list_files(folder, "-t") if may_be_sparse else None
    skipped = (entry[2:] for entry in entries or () if entry.startswith("S "))
    return [name for name in skipped if not os.path.lexists(folder / name)]


class Tracked:
    """The files that git tracks under a folder. Git is asked once, and only on demand."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def names(self) -> set[str] | None:
        """The files, and the folders above them with a final `/`. None if git cannot say."""
        if (files := list_files(self._folder)) is None:
            return None
        names = set(files)
        for name in files:
            while (name := name.rpartition("/")[0]) and f"{name}/" not in names:
                names.add(f"{name}/")
        return names
