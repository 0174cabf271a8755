"""The names that the rename changed, and the ones around them that it did not."""

from typing import NamedTuple


class Spelling(NamedTuple):
    """One side of the rename."""

    field: str
    ids_key: str
    sums_key: str
    indices: str
    validator: str


ROLLOUT = Spelling(
    field="rollout_id",
    ids_key="rollout_ids",
    sums_key="rollout_mask_sums",
    indices="rollout_indices",
    validator="_validate_rollout_id_annotated",
)
GROUP = Spelling(
    field="group_id",
    ids_key="group_ids",
    sums_key="group_mask_sums",
    indices="group_indices",
    validator="_validate_group_id_annotated",
)
FIELDS = frozenset({ROLLOUT.field, GROUP.field})

SCHEDULER = "build_dp_schedule"
FAN_OUT = "fan_out_sample_segments"

SLIME_FAMILY = ("slime", "miles", "vime")
LIBRARIES = ("unilab", *SLIME_FAMILY)

# Fields that few classes but a Sample have.
TELLING_FIELDS = frozenset({"group_index", "loss_mask", "remove_sample", "response_length"})

# Keys that few dicts but the train data have.
TRAIN_KEYS = frozenset(
    {
        "loss_masks",
        "raw_reward",
        "response_lengths",
        "rollout_log_probs",
        "sample_indices",
        "tokens",
        "total_lengths",
        ROLLOUT.sums_key,
        GROUP.sums_key,
    }
)

# The rest of what a Sample offers, in slime, its forks and unilab.
SAMPLE_ATTRIBUTES = TELLING_FIELDS | {
    *("index", "prompt", "tokens", "response", "label", "reward", "status", "metadata"),
    *("multimodal_inputs", "multimodal_train_inputs", "weight_versions", "train_metadata"),
    *("rollout_log_probs", "rollout_routed_experts", "teacher_log_probs", "session_id"),
    *("spec_info", "prefix_cache_info", "effective_response_length", "to_dict", *FIELDS),
}
