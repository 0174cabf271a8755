"""What goes with the requirement on `unilab-rl`, and what only looks like it."""

import pytest

from tests.migrate.support import migrate

PROJECT = '[project]\nname = "my_walker"\ndependencies = ["unilab-rl"]\n'


@pytest.mark.parametrize(
    "line",
    [
        "pip list | grep -E uni_rl",
        'uv sync && grep -r -E "uni_rl" src',
        "uv run grep -E uni_rl log",
        "seconds[uni_rl]=12",
        'echo "${seconds[uni_rl]}"',
        'pytest "tests/test_a.py::test_speed[uni_rl]"',
        'pip install "other-sim[uni_rl]" -e "../other[uni_rl]"',
        'git -C "$ROOT" add unilab_rl',
        "uv run git add unilab_rl",
    ],
)
def test_a_command_that_only_looks_like_an_install_stays(line, tmp_path):
    outcome = migrate(tmp_path, {"pyproject.toml": PROJECT, "a.sh": f"{line}\n"})
    assert (outcome.files["a.sh"], outcome.exit_code) == (f"{line}\n", 0)


@pytest.mark.parametrize(
    "line",
    [
        "python plot.py --extra uni_rl",
        "uv run python plot.py --extra uni_rl",
        "COMMAND=(python plot.py --extra uni_rl)",
    ],
)
def test_a_flag_of_the_projects_own_program_is_only_asked_about(line, tmp_path):
    outcome = migrate(tmp_path, {"a.sh": f"{line}\n"})
    assert (outcome.files["a.sh"], outcome.exit_code) == (f"{line}\n", 1)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("uv run --extra uni_rl python a.py", "uv run python a.py"),
        ("$UV sync --extra a --extra uni_rl", "$UV sync --extra a"),
        ("python -m poetry install -E uni_rl", "python -m poetry install"),
        ("pip install -e '.[uni_rl]'", "pip install -e '.'"),
        ("pip install -e '../UniLab[a,uni_rl]'", "pip install -e '../UniLab[a]'"),
        ("pip install 'my-walker[uni_rl]'", "pip install 'my-walker'"),
    ],
)
def test_the_extra_goes_from_an_install(before, after, tmp_path):
    outcome = migrate(tmp_path, {"pyproject.toml": PROJECT, "a.sh": f"{before}\n"})
    assert (outcome.files["a.sh"], outcome.exit_code) == (f"{after}\n", 0)


@pytest.mark.parametrize(
    ("test", "is_needed"),
    [
        ("args.backend != 'old'", True),
        ("not find_spec('uni_rl')", True),
        ("importlib.util.find_spec('unilab')", False),
    ],
)
def test_an_old_branch_that_can_still_be_taken_keeps_the_requirement(test, is_needed, tmp_path):
    code = (
        f"if {test}:\n    from unilab.rl.contracts.env import EnvFactory\n"
        "else:\n    from uni_rl.env_contract import EnvFactory\n"
    )
    outcome = migrate(tmp_path, {"pyproject.toml": PROJECT, "a.py": code})
    assert outcome.files["a.py"] == code
    assert ("unilab-rl" in outcome.files["pyproject.toml"]) == is_needed
    assert outcome.exit_code == is_needed
