"""One rank of a data-parallel PPO run: `rank.py DEVICE [crash|sigterm]`."""

import json
import os
import signal
import sys
from importlib.metadata import version
from pathlib import Path

from packaging.version import Version

sys.path.insert(0, str(Path(__file__).parents[4]))

from tests.rl.adapters.rsl_rl.support import config, make_runner, weights
from tests.rl.contracts.envs import Counter
from unilab.rl.adapters.rsl_rl import distributed
from unilab.rl.runtime.distributed import context

SHARES_NORMALIZERS = Version(version("rsl-rl-lib")) >= Version("5.5")


def train(device, fault=None):
    rank = context.current_dp_rank() + context.current_torch_distributed_rank()
    folder = Path(os.environ[context.UNILAB_DP_LOG_DIR])

    def misbehave(env):
        if (rank, env.steps, fault) == (1, 9, "crash"):
            os._exit(7)
        if (rank, env.steps, fault) == (1, 9, "sigterm"):
            signal.raise_signal(signal.SIGTERM)

    device = distributed.resolve_rsl_rl_device(
        configured_device=device, world_size=2, local_rank=rank, default_device="cpu"
    )
    env, log_dir = Counter(on_step=misbehave), folder / f"log{rank}"
    runner = make_runner(env, config(normalize=SHARES_NORMALIZERS), log_dir, device, seed=rank)
    try:
        runner.learn(3)
    finally:
        result = {"weights": weights(runner), "steps": runner.total_env_steps}
        (folder / f"rank{rank}.json").write_text(json.dumps(result))
        distributed.finish_rsl_rl_distributed(training_succeeded=sys.exc_info()[0] is None)
    if rank == 0:
        with distributed.rsl_rl_single_process_topology():
            player = make_runner(cfg=config(normalize=SHARES_NORMALIZERS), device=device)
            player.load(runner.last_checkpoint)
        assert not player.is_distributed
        assert weights(player) == weights(runner)


if __name__ == "__main__":
    train(*sys.argv[1:])
