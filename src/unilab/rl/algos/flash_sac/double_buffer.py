"""FlashSAC's learner and runner, from a config."""

from functools import partial
from typing import Any

from unilab.rl.algos.flash_sac.learner import FlashSACLearner
from unilab.rl.algos.flash_sac.replay import AgeBiasedReplayPipeline
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.offpolicy.builder import OffPolicyConfig, build_runner
from unilab.rl.runtime.offpolicy.double_buffer_runner import DoubleBufferOffPolicyRunner


def build_learner(cfg: Any, obs_dim: int, critic_obs_dim: int, action_dim: int, device: str) -> Any:
    """The learner alone, to load a checkpoint into."""
    return OffPolicyConfig(cfg).build_learner(
        FlashSACLearner, obs_dim, critic_obs_dim, action_dim, device
    )


def build_double_buffer_runner(cfg: Any, **options: Any) -> DoubleBufferOffPolicyRunner:
    """As SAC's builder, with replay that `algo.decay_step` can bias by age."""
    config = OffPolicyConfig(cfg)
    if config.from_algo(["n_step"]).get("n_step", 1) != 1:
        raise SettingError("replay holds single steps, so algo.algo_params.n_step must be 1")
    bias = config.from_algo(("decay_step", "replay_min_weight", "replay_num_buckets"))
    replay = {key.removeprefix("replay_"): value for key, value in bias.items()}
    options.setdefault("replay_pipeline_factory", partial(AgeBiasedReplayPipeline, **replay))
    return build_runner(config, "flashsac", FlashSACLearner, **options)
