"""Settings that stored configs hold, and that no longer do anything, or did nothing then."""

from typing import Any

#: Keys of `training:`. They sized queues that an off-policy run no longer has.
RETIRED_SETTINGS = (
    "inference_slot_capacity",
    "replay_ingress_depth",
    "replay_ingress_slot_rows",
    "replay_prefetch_mode",
)
#: No release of unilab-rl passed these from a config to its SAC. This library does.
IGNORED_BY_OLD_SAC = (
    "algo.target_frequency",
    "algo.policy_before_critic",
    "algo.algo_params.v_min",
    "algo.algo_params.v_max",
    "algo.algo_params.num_q_networks",
    "algo.algo_params.use_tanh",
    "algo.algo_params.log_std_min",
    "algo.algo_params.log_std_max",
    "algo.algo_params.weight_decay",
    "algo.algo_params.use_autotune",
)


def without_retired(config: dict[str, Any]) -> dict[str, Any]:
    """A run's config, less those settings."""
    if not isinstance(training := config.get("training"), dict):
        return config
    return config | {"training": {k: v for k, v in training.items() if k not in RETIRED_SETTINGS}}
