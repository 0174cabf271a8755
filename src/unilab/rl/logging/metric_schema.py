"""The scalar tags that loggers may write, with the meaning of each.

Tags that rsl-rl also writes keep its spelling, so that all algorithms share one dashboard.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from unilab.rl.contracts.errors import UnilabError

METRIC_SCHEMA_VERSION = 1

_STEP_AXIS = "env steps in OffPolicyLogger, iterations from zero in OnPolicyLogger"
_BACKENDS = ("tensorboard", "wandb")
_RANK_MEAN = "cross-rank mean"


class MetricError(UnilabError, ValueError):
    """A metric that the schema does not allow."""


@dataclass(frozen=True)
class MetricSpec:
    """What one tag means."""

    tag: str
    owner: str
    unit: str
    aggregation: str
    step_axis: str
    description: str
    backends: tuple[str, ...] = _BACKENDS
    distributed_aggregation: str = _RANK_MEAN


@dataclass(frozen=True)
class MetricFamilySpec:
    """What the tags under one prefix mean. Users choose the rest of the name."""

    prefix: str
    owner: str
    unit: str
    aggregation: str
    step_axis: str
    description: str
    backends: tuple[str, ...] = _BACKENDS
    distributed_aggregation: str = _RANK_MEAN


# (owner, aggregation, aggregation over ranks) -> unit -> tag -> description
_TABLE: dict[tuple[str, str, str], dict[str, dict[str, str]]] = {
    ("runner", "this iteration", "rank-0 scalar"): {
        "iterations": {"Train/iteration": "The iteration that an env step count belongs to."},
    },
    ("runner", "this iteration", _RANK_MEAN): {
        "s": {"Perf/iteration_time": "Wall time of the whole iteration."},
    },
    ("runner", "this iteration", "cross-rank sum"): {
        "env steps/s": {"Perf/total_fps": "Env steps used, over the iteration's wall time."},
        "slots": {"Train/ring_available_slots": "Rollouts waiting when the learner came."},
        "rollouts": {"Train/rollouts_read": "New rollouts that the learner took."},
    },
    ("collector", "mean of the last 100 episodes", _RANK_MEAN): {
        "reward units": {"Train/mean_reward": "Undiscounted episode return."},
        "env steps/episode": {"Train/mean_episode_length": "Episode length."},
    },
    ("learner", "over the iteration's updates", _RANK_MEAN): {
        "dimensionless objective": {
            "Loss/surrogate": "Clipped policy loss of PPO and APPO.",
            "Loss/value": "Value loss of PPO and APPO.",
            "Loss/actor": "Policy loss of SAC and FlashSAC.",
            "Loss/critic": "Q loss of SAC and FlashSAC.",
            "Loss/temperature": "Loss that tunes the entropy temperature.",
        },
        "nats": {
            "Loss/entropy": "Policy entropy.",
            "Train/approx_kl": "KL divergence from the target policy to the current one.",
            "Train/behavior_to_current_log_prob_delta": "Behaviour minus current log-probability.",
        },
        "parameter norm": {
            "Train/global_gradient_norm": "Norm of all gradients, before clipping.",
            "Train/actor_gradient_norm": "Norm of the actor's gradients, before clipping.",
            "Train/critic_gradient_norm": "Norm of the critic's gradients, before clipping.",
        },
        "discounted-return units": {
            "Train/target_q_max": "Largest Q target in a batch.",
            "Train/target_q_min": "Smallest Q target in a batch.",
            "Train/reward_scale_std": "Spread of returns, by which rewards are scaled.",
        },
        "ratio": {
            "Train/clip_fraction": "Share of policy ratios that were clipped.",
            "Train/vtrace_rho_clip_fraction": "Share of V-trace weights that were clipped.",
            "Train/vtrace_rho_p99": "99th percentile of V-trace weights, before clipping.",
        },
    },
    ("learner", "after the last update", _RANK_MEAN): {
        "learning-rate hyperparameter": {"Loss/learning_rate": "The optimiser's step size."},
        "action units": {"Policy/mean_std": "Standard deviation of the policy."},
        "dimensionless": {"Policy/temperature": "Weight of the entropy bonus."},
    },
    ("learner", "total in this iteration", _RANK_MEAN): {
        "s": {"Perf/learning_time": "Time in gradient updates."},
        "ms": {
            "Perf/learner_collector_wait_ms": "Waiting for a collector.",
            "Perf/learner_collector_release_ms": "Letting a collector go on.",
            "Perf/learner_inference_ms": "Choosing actions for a collector.",
            "Perf/learner_inference_h2d_ms": "Of inference: moving observations to the device.",
            "Perf/learner_inference_forward_ms": "Of inference: the forward pass.",
            "Perf/learner_inference_d2h_ms": "Of inference: moving actions to the host.",
            "Perf/learner_replay_batch_wait_ms": "Waiting for a replay batch.",
            "Perf/learner_replay_stage_ms": "Copying new rollouts to the device.",
            "Perf/learner_replay_sample_ms": "Drawing batches.",
            "Perf/learner_weight_publish_ms": "Sending weights to collectors.",
            "Perf/replay_ingress_h2d_submit_ms": "Starting copies into replay.",
        },
    },
    ("ipc/dp_sync", "total in this iteration", _RANK_MEAN): {
        "ms": {"Perf/dp_gradient_sync_ms_per_rank": "Averaging gradients between ranks."},
        "calls": {"Perf/dp_gradient_sync_calls_per_rank": "Gradient all-reduce calls."},
    },
    ("ipc/replay", "latest value", "cross-rank sum"): {
        "slots": {
            "Train/replay_ingress_depth": "Size of the queue into replay.",
            "Train/replay_ingress_occupancy": "Slots of that queue in use.",
            "Train/replay_ingress_high_water": "Most slots ever in use.",
        },
        "ms": {"Train/replay_ingress_backpressure_wait_ms": "All waits for a free slot so far."},
        "batches": {"Train/replay_ingress_dropped_batches": "Batches that never reached replay."},
    },
    ("collector", "latest report", _RANK_MEAN): {
        "ratio": {"Episode/timeout_rate": "Share of episodes that ended at the time limit."},
        "s": {"Perf/collection_time": "Time to collect one rollout."},
        "ms": {
            "Perf/collector_mlp_infer_ms": "The policy's forward pass.",
            "Perf/collector_inference_request_ms": "Asking the learner for actions.",
            "Perf/collector_learner_action_wait_ms": "Waiting for the learner.",
            "Perf/collector_env_step_ms": "One step of all envs.",
            "Perf/collector_env_step_action_validate_ms": "Of a step: checking actions.",
            "Perf/collector_env_step_apply_action_ms": "Of a step: actions to controls.",
            "Perf/collector_env_step_action_backend_ms": "Of a step: controls and physics.",
            "Perf/collector_env_step_backend_ms": "Of a step: physics.",
            "Perf/collector_env_step_update_state_ms": "Of a step: observations and rewards.",
            "Perf/collector_env_step_reset_done_ms": "Of a step: resets.",
            "Perf/collector_transition_extract_ms": "Building a transition.",
            "Perf/collector_replay_write_ms": "Handing transitions to replay.",
            "Perf/collector_metrics_publish_ms": "Reporting episode statistics.",
        },
        "requests": {
            "Perf/collector_inference_queue_depth": "Observations that the learner has not read.",
            "Perf/collector_inference_action_backlog": "Actions that the collector has not read.",
            "Perf/collector_inference_max_action_backlog": "Peak of the action backlog.",
            "Perf/collector_inference_in_flight": "Requests without an answer.",
            "Perf/collector_inference_max_in_flight": "Peak of the requests in flight.",
        },
        "ticks": {
            "Perf/collector_inference_publication_lag": "Ticks sent and not yet used.",
            "Perf/collector_inference_max_publication_lag": "Peak of the publication lag.",
        },
    },
}

METRIC_SPECS = {
    tag: MetricSpec(tag, owner, unit, aggregation, _STEP_AXIS, description, _BACKENDS, over_ranks)
    for (owner, aggregation, over_ranks), units in _TABLE.items()
    for unit, tags in units.items()
    for tag, description in tags.items()
}

METRIC_FAMILIES = {
    "reward/": MetricFamilySpec(
        prefix="reward/",
        owner="environment/reward",
        unit="weighted reward units/s",
        aggregation="mean since the last iteration",
        step_axis=_STEP_AXIS,
        description="One term of the reward, as the env reports it.",
    )
}

# Loggers work these out from their own arguments, so `metrics` must not hold them.
LOGGER_OWNED_METRICS = frozenset(
    {"Train/iteration", "Perf/total_fps", "Perf/iteration_time", "Perf/learning_time"}
    | {tag for tag, spec in METRIC_SPECS.items() if spec.owner == "collector"}
)

# What rsl-rl 6 calls the tags of rsl-rl 5.
RSL_RL_6_TAGS = {
    "Training/mean_reward": "Train/mean_reward",
    "Training/mean_episode_length": "Train/mean_episode_length",
    "Optimizer/learning_rate": "Loss/learning_rate",
    "Model/mean_policy_std": "Policy/mean_std",
    "Performance/steps_per_second": "Perf/total_fps",
    "Performance/collection_time": "Perf/collection_time",
    "Performance/learning_time": "Perf/learning_time",
}

# As reward terms, these would be taken for the episode return.
_RESERVED_TAGS = ("reward/", "reward/mean", "reward/mean_ep100")


def metric_spec(tag: str) -> MetricSpec | MetricFamilySpec | None:
    """What `tag` means, or None if the schema does not have it."""
    if tag in _RESERVED_TAGS:
        return None
    group, slash, _ = tag.partition("/")
    return METRIC_SPECS.get(tag) or METRIC_FAMILIES.get(group + slash)


def validate_metric_tags(tags: Iterable[str]) -> None:
    """Refuse tags that the schema does not have."""
    if unknown := sorted(tag for tag in tags if metric_spec(tag) is None):
        raise MetricError(f"unregistered metric tags: {', '.join(unknown)}")


def normalize_metric_map(metrics: Mapping[str, float]) -> dict[str, float]:
    """`metrics` with checked tags and plain floats."""
    validate_metric_tags(metrics)
    return {tag: float(value) for tag, value in metrics.items()}


def reward_term_key(term: str) -> str:
    """The tag of the reward term called `term`."""
    tag = f"reward/{term}"
    if term.startswith("reward/"):
        raise MetricError(f"name the reward term {term!r} without its 'reward/' prefix")
    if tag in _RESERVED_TAGS:
        raise MetricError(f"{term!r} is reserved, and cannot name a reward term")
    return tag
