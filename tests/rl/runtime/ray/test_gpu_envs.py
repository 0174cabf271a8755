"""Ray only counts GPUs, so this runs on a machine that has none."""

import ray

from tests.rl.runtime.ray.support import users_cluster
from tests.rl.runtime.runners.support import Clock, make_runner


class ClockThatClaimsAGpu(Clock):
    """It says that it is on CUDA when it is measured, and reports the GPUs that Ray gave it."""

    def __init__(self, num_envs, _overrides):
        super().__init__(num_envs, numpy=True)
        self.device = "cuda:0"

    def step(self, actions):
        state = super().step(actions)
        state.reward[:] = len(ray.get_gpu_ids())
        return state


def test_an_off_policy_collector_reserves_a_gpu_for_its_env(tmp_path):
    with users_cluster({"num_cpus": 1, "num_gpus": 1}) as cluster:
        training = {"ray": {"collectors": 1, "address": cluster.address}}
        runner = make_runner("sac", None, training=training, env_factory=ClockThatClaimsAGpu)
        runner.learn(5, log_dir=tmp_path)
    assert runner.last_run_summary["final_mean_reward"] == 5  # One GPU, at each of five steps.
