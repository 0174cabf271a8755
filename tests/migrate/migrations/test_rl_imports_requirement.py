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
        "FLAGS=(-E uni_rl)",
        "poetry update -E uni_rl",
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
        ("uv sync --python /usr/bin/python3 --extra uni_rl", "uv sync --python /usr/bin/python3"),
        ("pip install -e '/app[uni_rl]'", "pip install -e '/app'"),
        ('pip install -e "$ROOT[uni_rl]"', 'pip install -e "$ROOT"'),
        ("pip install 'unilab-1.1.0.tar.gz[uni_rl]'", "pip install 'unilab-1.1.0.tar.gz'"),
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


IMPORT = "from uni_rl.env_contract import EnvFactory\n"


@pytest.mark.parametrize("target", ["here", "beside"])
@pytest.mark.parametrize(
    ("name", "text", "kinds"),
    [
        ("requirements.txt", "unilab-rl @ git+https://example.org/me/rl.git@fix", ["manual"]),
        ("a.sh", "pip install git+https://example.org/me/unilab_rl.git", ["manual"]),
        (
            "pyproject.toml",
            "[tool.uv.sources]\nunilab-rl = { git = 'https://a.org/b' }",
            ["manual"],
        ),
        ("pyproject.toml", "[tool.uv.sources]\nunilab-rl = { path = '../rl' }", ["note"]),
        ("requirements.txt", "git+https://example.org/unilabsim/unilab_rl.git@v1.2.1", []),
        ("requirements.txt", "unilab-rl @ https://example.org/unilab_rl-1.2.1.tar.gz", []),
    ],
)
def test_the_run_that_leaves_a_fork_says_so(name, text, kinds, target, tmp_path):
    outcome = migrate(tmp_path, {name: f"{text}\n", "a.py": IMPORT}, "--target", target)
    assert [f["kind"] for f in outcome.findings if "of your own" in f["message"]] == kinds
    assert migrate(tmp_path, outcome.files, "--target", target).exit_code == 0


@pytest.mark.parametrize(
    ("name", "text", "count"),
    [
        ("Dockerfile", "FROM a\nCOPY fix.py /lib/site-packages/uni_rl/algos/appo/learner.py", 1),
        ("Dockerfile", "FROM a\nRUN sed -i s/a/b/ /lib/dist-packages/uni_rl/ipc/dp_sync.py", 1),
        ("a.sh", "AT=$(python -c 'import os, uni_rl; print(os.path.dirname(uni_rl.__file__))')", 1),
        ("a.py", "import uni_rl\nroot = Path(uni_rl.__file__).resolve().parent", 1),
        ("a.py", "import uni_rl\nprint(uni_rl.__file__)", 0),
        ("a.py", f"{IMPORT}# As in site-packages/uni_rl/env_contract.py", 0),
        ("a.sh", "cp a third_party/uni_rl/  # not site-packages/uni_rl", 0),
    ],
)
def test_a_path_into_the_installed_package_is_reported(name, text, count, tmp_path):
    assert len(migrate(tmp_path, {name: f"{text}\n"}).messages("manual")) == count
