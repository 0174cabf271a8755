"""The distributions, built and installed as a user would, and run away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import tomlkit

import unilab
import unilab_migrate

ROOT = Path(__file__).parent.parent
OLD = "from uni_rl.env_contract import EnvFactory\n"


def project_table(folder):
    return tomlkit.parse((folder / "pyproject.toml").read_text()).unwrap()["project"]


def install(source, site):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--no-index", "--no-compile", "--target", site, source], check=True)


def installed_run(site, *command):
    environment = os.environ | {"PYTHONPATH": str(site)}
    return subprocess.check_output(command, env=environment, cwd=site.parent, text=True)


def assert_the_codemod_runs(site):
    script = site.parent / "project" / "a.py"
    script.parent.mkdir()
    script.write_text(OLD)
    installed_run(site, site / "bin/unilab-migrate", "codemod", "project")
    assert "unilab.rl.contracts.env" in script.read_text()
    assert "manual" in installed_run(site, site / "bin/unilab-migrate", "explain", "group-id")


def test_the_two_distributions_stay_in_step():
    whole, tool = project_table(ROOT), project_table(ROOT / "migrate")
    assert whole["dependencies"][-len(tool["dependencies"]) :] == tool["dependencies"]
    assert whole["requires-python"] == tool["requires-python"]
    assert {whole["version"], tool["version"], unilab_migrate.__version__} == {unilab.__version__}
    assert not any("torch" in requirement for requirement in tool["dependencies"])


@pytest.mark.parametrize("kind", ["wheel", "sdist"])
def test_both_commands_run_once_installed(tmp_path, kind):
    build = [sys.executable, "-m", "build", f"--{kind}", "--no-isolation", "--outdir", tmp_path]
    subprocess.run([*build, ROOT], check=True, capture_output=True)
    site = tmp_path / "site"
    install(next(tmp_path.glob("unilab-*")), site)

    where = installed_run(site, sys.executable, "-c", "import unilab; print(unilab.__file__)")
    assert where.startswith(str(site))
    assert (site / "unilab/py.typed").exists()
    assert_the_codemod_runs(site)
    train = ["train", "--algo", "sac", "--env", "Pendulum-v1", "algo.max_iterations=3"]
    installed_run(site, site / "bin/unilab", *train, "training.log_dir=run")
    assert (tmp_path / "run/model_3.pt").exists()


def test_the_tool_installs_alone_and_needs_no_torch(tmp_path):
    site = tmp_path / "site"
    install(ROOT / "migrate", site)
    assert not (site / "unilab").exists()
    for absent in ("torch", "unilab", "numpy"):
        (site / f"{absent}.py").write_text("raise ImportError")
    assert_the_codemod_runs(site)
