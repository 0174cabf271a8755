"""The tests beside this one run on the installed rsl-rl 5. Here PPO runs on other releases."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RSL_RL_6 = Path(sys.prefix, "rsl-rl-6")
OLDEST = Path(sys.prefix, "oldest")


@pytest.mark.skipif(not RSL_RL_6.is_dir(), reason="`make setup` installs rsl-rl 6")
def test_ppo_works_on_rsl_rl_6():
    program = (
        "import sys, pytest, rsl_rl\n"
        f"assert rsl_rl.__file__.startswith({str(RSL_RL_6)!r})\n"
        "sys.exit(pytest.main(sys.argv[1:]))"
    )
    tests = [HERE / name for name in ("test_bootstrap.py", "test_runner.py", "test_subclasses.py")]
    tests.append(f"{HERE / 'test_distributed.py'}::test_two_gloo_ranks_train_one_model")
    result = subprocess.run(
        [sys.executable, "-c", program, "-q", "-p", "no:cacheprovider", *tests],
        env={**os.environ, "PYTHONPATH": os.pathsep.join([str(RSL_RL_6), *sys.path])},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.skipif(not OLDEST.is_dir(), reason="`make setup` installs the oldest releases")
@pytest.mark.parametrize("release", [OLDEST, RSL_RL_6], ids=lambda path: path.name)
def test_the_command_works_at_both_ends_of_the_declared_range(tmp_path, release):
    program = (
        "import sys, rsl_rl\n"
        f"assert rsl_rl.__file__.startswith({str(release)!r})\n"
        "from tests.training.support import tiny, train, train_tiny\n"
        "from unilab import evaluate, load\n"
        "for algo in ('ppo', 'appo'):\n"
        "    train_tiny(algo, folder := f'{sys.argv[1]}/{algo}')\n"
        "    more = ['algo.max_iterations=5', f'training.log_dir={folder}']\n"
        "    assert train(resume=folder, overrides=more)['completed_iterations'] == 5\n"
        "    evaluate(folder, episodes=1)\n"
        "    assert load(folder)([1, 0, 0]).shape == (1,)\n"
        "seen, words = [], tiny('ppo', f'{sys.argv[1]}/wrapped')\n"
        "train('ppo', 'tests.training.plugins:wrapped', overrides=words, callback=seen.append)\n"
        "assert abs(seen[-1].mean_return - 3) < 1e-4"
    )
    variables = {**os.environ, "PYTHONPATH": f"{release}{os.pathsep}{HERE.parents[3]}"}
    subprocess.run([sys.executable, "-c", program, tmp_path], env=variables, check=True)
