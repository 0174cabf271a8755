"""The oldest admitted releases of the light dependencies. `make test-oldest` has all the others."""

import os
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.utils import canonicalize_name
from packaging.version import Version

from tools.floors import floors

OLDEST = Path(sys.prefix, "oldest")
TESTS = (
    "tests/rl/adapters/test_gymnasium.py",
    "tests/training/test_envs.py",
    "tests/training/test_config.py",
    "tests/migrate/test_dependencies.py",
)


@pytest.mark.skipif(not OLDEST.is_dir(), reason="`make setup` installs the oldest releases")
def test_envs_settings_and_requirement_files_work_on_them():
    installed = {canonicalize_name(d.name): d.version for d in distributions(path=[str(OLDEST)])}
    assert "gymnasium" in installed
    assert all(Version(version) == Version(floors()[name]) for name, version in installed.items())
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *TESTS],
        cwd=Path(__file__).parent.parent,
        env={**os.environ, "PYTHONPATH": str(OLDEST)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
