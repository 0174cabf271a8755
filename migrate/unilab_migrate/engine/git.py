"""What git tracks."""

import os
from functools import cached_property
from pathlib import Path

# A git hook sets these for its own repository, and as paths relative to its top.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


class Tracked:
    """The files that git tracks under a folder. Git is asked once, and only on demand."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def names(self) -> set[str] | None:
        """The files, and the folders above them with a final `/`. None if git cannot say."""
        if not any((place / ".git").exists() for place in (self._folder, *self._folder.parents)):
            return None
        import subprocess

        # `core.fsmonitor` names a program, and the repository's config may be a stranger's.
        command = ["git", "-c", "core.fsmonitor=", "ls-files", "-z"]
        env = {key: value for key, value in os.environ.items() if key not in _REPOSITORY_VARIABLES}
        try:
            listing = subprocess.run(
                command, cwd=self._folder, env=env, capture_output=True, check=True
            )
        except (OSError, subprocess.CalledProcessError):
            return None
        names = set(os.fsdecode(listing.stdout).split("\0")[:-1])
        for name in list(names):
            while (name := name.rpartition("/")[0]) and f"{name}/" not in names:
                names.add(f"{name}/")
        return names
