"""What `unilab train` reaches with its defaults, and how long the whole process takes."""

import importlib.util
import json
import sys
import tempfile

from benchmarks import harness

UNILAB = [sys.executable, "-m", "unilab.training"]
EPISODES = 100
PENDULUM = [(algo, "Pendulum-v1") for algo in ("ppo", "appo", "sac", "flashsac")]
MUJOCO = [("appo", "InvertedPendulum-v5"), ("sac", "InvertedPendulum-v5")]


def learn(algo: str, env: str, seed: int, *overrides: str) -> tuple[harness.Usage, float]:
    """Train with the defaults. Returns what that took, and the policy's mean return."""
    with tempfile.TemporaryDirectory() as folder:
        settings = [f"algo.seed={seed}", f"training.log_dir={folder}", *overrides]
        usage = harness.run([*UNILAB, "train", "--algo", algo, "--env", env, *settings])
        result = harness.run([*UNILAB, "eval", folder, f"--episodes={EPISODES}", "--json"])
    return usage, json.loads(result.stdout)["mean_return"]


def main() -> None:
    seeds = [1] if harness.parser(__doc__).parse_args().quick else [1, 2, 3]
    has_mujoco = importlib.util.find_spec("mujoco") is not None
    print(f"Seeds {seeds}: mean return over {EPISODES} episodes, and seconds to train")
    for algo, env in PENDULUM + MUJOCO * has_mujoco:
        runs = [learn(algo, env, seed) for seed in seeds]
        returns = "".join(f"{reached:7.0f}" for _, reached in runs)
        seconds = "".join(f"{usage.seconds:7.1f}" for usage, _ in runs)
        print(f"  {algo:<9}{env:<20}{returns}   {seconds} s", flush=True)
    if not has_mujoco:
        print("  For the MuJoCo runs: pip install 'gymnasium[mujoco]'")


if __name__ == "__main__":
    main()
