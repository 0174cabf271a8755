"""Regenerate the name map's derived files."""

import json
from pathlib import Path
from typing import Any

import click
from packaging.version import Version

from tools.name_map.page import PAGE, render
from tools.name_map.simulators import rules_for
from tools.name_map.targets import SIGNATURES, compare
from tools.name_map.wheels import read_releases
from unilab_migrate.derive.sources import read_release
from unilab_migrate.names import DATA, TARGETS, UPSTREAM_RELEASES


def to_json(value: dict[str, Any], depth: int) -> str:
    """JSON with a line for each entry down to a depth, so that diffs stay readable."""
    lines = (
        f"{json.dumps(key)}: {to_json(item, depth - 1) if depth > 1 else json.dumps(item)}"
        for key, item in sorted(value.items())
    )
    return "{\n" + ",\n".join(lines) + "\n}"


@click.group()
def main() -> None:
    """Regenerate what is derived from the tables in unilab_migrate/data."""


@main.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def releases(folder: Path) -> None:
    """Read the old wheels, unpacked as FOLDER/unilab-rl-<version> and FOLDER/unilab-1.3.5."""
    modules, signatures = read_releases(folder)
    (DATA / "modules.json").write_text(to_json(modules, 1) + "\n")
    SIGNATURES.write_text(to_json(signatures, 1) + "\n")


@main.command()
@click.argument("name", type=click.Choice(TARGETS))
def target(name: str) -> None:
    """Compare the importable unilab with the old releases. Put upstream's on PYTHONPATH."""
    import unilab

    if getattr(unilab, "__version__", "").endswith("+rl") != (name == "here"):
        raise click.ClickException(f"{unilab.__file__} is not the target {name!r}")
    (DATA / f"{name}.json").write_text(to_json(compare(name), 2) + "\n")


@main.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def simulators(folder: Path) -> None:
    """Derive the rule files for upstream's own API from its wheels, which FOLDER holds."""
    wheels = {Version(path.name.split("-")[1]): path for path in folder.glob("unilab-*.whl")}
    sources = {version: read_release(str(path)) for version, path in sorted(wheels.items())}
    for release in UPSTREAM_RELEASES:
        older = [each for version, each in sources.items() if version < Version(release)]
        rules = rules_for(older, sources[Version(release)])
        (DATA / f"upstream-{release}.toml").write_text(str(rules), encoding="utf-8")


@main.command()
def page() -> None:
    """Write docs/migration/names.md."""
    PAGE.write_text(render(), encoding="utf-8")


main()
