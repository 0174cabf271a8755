import re
import subprocess
import sys

from examples import demo


def project_bytes():
    return {path: path.read_bytes() for path in demo.PROJECT.rglob("*") if path.is_file()}


def test_the_demo_migrates_a_copy_and_verifies_it(tmp_path):
    before = project_bytes()
    result = subprocess.run(
        [sys.executable, demo.__file__], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    for shown in (
        "-unilab-rl==1.2.1",
        "+unilab==1.4.0+rl",
        "algo.actor.hidden_dims",
        "Same for 240 updates.",
        "Different at update 1: ",
    ):
        assert shown in result.stdout
    assert re.search(r"(?s)No longer imported:.*unilab-rl\s+1\.2\.1", result.stdout)
    assert project_bytes() == before
