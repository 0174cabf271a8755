"""Dotted paths, such as `package.module.Class`."""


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
