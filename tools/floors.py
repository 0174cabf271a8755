"""Print the oldest release that pyproject.toml admits of each dependency, as pins for pip.

`python tools/floors.py [NAME ...]` takes those names, or all but the `dev` extra's.
"""

import sys
from pathlib import Path

import tomlkit
from packaging.requirements import Requirement

PYPROJECT = Path(__file__).parent.parent / "pyproject.toml"


def floors() -> dict[str, str]:
    """Each dependency's lower bound. One that has none is an error."""
    project = tomlkit.parse(PYPROJECT.read_text()).unwrap()["project"]
    extras = [lines for name, lines in project["optional-dependencies"].items() if name != "dev"]
    found = {}
    for line in (line for lines in (project["dependencies"], *extras) for line in lines):
        requirement = Requirement(line)
        [found[requirement.name]] = (s.version for s in requirement.specifier if s.operator == ">=")
    return found


if __name__ == "__main__":
    oldest = floors()
    print(*(f"{name}=={oldest[name]}" for name in sys.argv[1:] or oldest))
