"""Dotted paths, such as `package.module.Class`."""


def parent(path: str) -> str:
    return path.rpartition(".")[0]


def leaf(path: str) -> str:
    return path.rpartition(".")[2]


def is_within(path: str, package: str) -> bool:
    return path == package or path.startswith((f"{package}.", f"{package}:"))
