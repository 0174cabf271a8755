"""What kind of file a name stands for."""

import re

SCRIPT_SUFFIXES = (".sh", ".bash", ".slurm", ".sbatch", ".pbs", ".qsub", ".sge", ".lsf", ".bsub")
_BY_SUFFIX = {
    **dict.fromkeys(("py", "pyi", "pyw"), "python"),
    **dict.fromkeys((suffix[1:] for suffix in SCRIPT_SUFFIXES), "shell"),
    **dict.fromkeys(("env", "envrc"), "shell"),
    **dict.fromkeys(("yaml", "yml"), "yaml"),
    **dict.fromkeys(("md", "markdown", "mdx", "qmd", "rmd"), "markdown"),
    **dict.fromkeys(("dockerfile", "containerfile"), "dockerfile"),
    "ipynb": "notebook",
    "rst": "rst",
    "mk": "make",
    "just": "text",
    "lock": "lock",
}
_BY_NAME = {
    **dict.fromkeys(("makefile", "gnumakefile"), "make"),
    **dict.fromkeys(("justfile", ".justfile"), "text"),
    **dict.fromkeys(("setup.cfg", "tox.ini"), "ini"),
    **dict.fromkeys(("pipfile", "pixi.toml"), "toml"),
    **dict.fromkeys(("conda-lock.yml", "conda-lock.yaml", "pylock.toml"), "lock"),
}
DOCS = ("markdown", "rst")
PATCH_SUFFIXES = (".patch", ".diff")
#: Configs, scripts, templates and patches have no reader. They are searched, and never edited.
_UNPARSED_SUFFIXES = (
    *(".json", ".json5", ".jsonc", ".jsonnet", ".libsonnet", ".toml", ".ini", ".cfg", ".conf"),
    *(".gin", ".zsh", ".fish", ".bat", ".cmd", ".ps1", ".def", ".job", ".sub", ".pyx", ".ipy"),
    *(".args", ".flags", ".j2", ".jinja", ".jinja2", ".tmpl", *PATCH_SUFFIXES),
)
_REQUIREMENTS = (
    r"(.*/)?((requirements?|reqs|deps)/[^/]*"
    r"|[^/]*(requirements|constraints|dependencies|(?<![a-z])(reqs|deps)(?![a-z]))[^/]*)"
)
# `history_zh.md` is a changelog, and `history_encoder.md` is not.
_CHANGELOG = (
    r"(.*/)?(change_?logs?|changes|history(?![-_][a-z]{3})|news|release[-_]?notes)([-_./].*)?\.\w+"
)


def kind_by_name(path: str) -> str | None:
    """The kind of the file at a `/`-separated path. None if we do not read it, or cannot tell."""
    path = path.lower()
    name = path.rpartition("/")[2]
    stem, dot, suffix = name.rpartition(".")
    kind = _BY_NAME.get(name) or (_BY_SUFFIX.get(suffix) if dot else None)
    if kind in DOCS and re.fullmatch(_CHANGELOG, path):
        return None
    if kind:
        return None if name == "multirun.yaml" else kind
    if suffix == "toml" and stem.startswith(("pyproject", "pylock.")):
        return "toml" if stem.startswith("pyproject") else "lock"
    if suffix in ("txt", "in", "pip") and re.fullmatch(_REQUIREMENTS, path):
        return "requirements"
    if suffix in ("patch", "diff", "orig", "bak", "dockerignore"):
        return None
    if name.startswith(("dockerfile", "containerfile")):
        return "dockerfile"
    if name.startswith(".env."):
        return "shell"
    return "make" if name.startswith("makefile.") else None


def is_only_searched(path: str) -> bool:
    return is_page_template(path) or path.endswith((*_UNPARSED_SUFFIXES, ".txt"))


def is_page_template(path: str) -> bool:
    return path.endswith((".html", ".txt")) and "/templates/" in f"/{path}"


def kind_by_shebang(head: bytes) -> str | None:
    if re.match(rb"#!.*\b(python|uv run)", head):
        return "python"
    return "shell" if re.match(rb"#!.*\b(ba|da)?sh\b", head) else None


def is_test(path: str) -> bool:
    return bool(re.search(r"(^|/)(tests?/|test_|conftest\.py)|_test\.py$", path))
