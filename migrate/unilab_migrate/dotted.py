"""Dotted paths, such as `package.module.Class`."""

import re

#: In a config, these keys hold the path of what is called with the keys beside them.
TARGET_KEYS = {"_target_", "class_name"}
_FILE_SUFFIX = re.compile(
    r"\.(py[ic]?|ipynb|ya?ml|jsonl?|toml|cfg|ini|conf|lock|txt|md|rst|pdf|html|log|out|err|pid|csv|db"
    r"|pth?|ckpt|pkl|np[yz]|onnx|png|gif|mp4|sh|slurm|sbatch|cpp|sif|zip|tar|t?gz|whl|egg|git)$"
)


def parent(path: str) -> str:
    return path.rpartition(".")[0]


def leaf(path: str) -> str:
    return path.rpartition(".")[2]


def is_within(path: str, package: str) -> bool:
    return path == package or path.startswith((f"{package}.", f"{package}:"))


def root(path: str) -> str:
    return path.partition(".")[0].partition(":")[0]


def prefixes_of(path: str) -> list[str]:
    """The path itself, then each package above it."""
    parts = path.split(".")
    return [".".join(parts[:length]) for length in range(len(parts), 0, -1)]


def is_class_name(path: str) -> bool:
    """Without the library's source, only its capital tells a class."""
    return leaf(path).lstrip("_")[:1].isupper()


def is_distinctive(name: str) -> bool:
    """Whether a name has several words, so that it seldom means two things in one project."""
    return bool(re.search(r"_|[a-z][A-Z]", name.strip("_")))


def is_file_name(path: str) -> bool:
    return bool(_FILE_SUFFIX.search(path))
