"""The tests beside this one run on the installed rsl-rl 5. Here they run on rsl-rl 6."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RSL_RL_6 = Path(sys.prefix, "rsl-rl-6")


@pytest.mark.skipif(not RSL_RL_6.is_dir(), reason="`make setup` installs rsl-rl 6")
def test_ppo_works_on_rsl_rl_6():
    program = (
        "import sys, pytest, rsl_rl\n"
        f"assert rsl_rl.__file__.startswith({str(RSL_RL_6)!r})\n"
        "sys.exit(pytest.main(sys.argv[1:]))"
    )
    tests = [HERE / name for name in ("test_bootstrap.py", "test_runner.py")]
    tests.append(f"{HERE / 'test_distributed.py'}::test_two_gloo_ranks_train_one_model")
    result = subprocess.run(
        [sys.executable, "-c", program, "-q", "-p", "no:cacheprovider", *tests],
        env={**os.environ, "PYTHONPATH": str(RSL_RL_6)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
