"""The names that the rename changed, and the ones around them that it did not."""

from pathlib import Path
from typing import NamedTuple

from unilab_migrate.dotted import leaf
from unilab_migrate.syntax.rule_file import read_rule_file

_STEPS = read_rule_file(Path(__file__).with_name("rules.toml")).steps
[_FIELD], [_KEYWORD], [_MOVE] = (_STEPS[op] for op in ("rename_member", "rename_keyword", "move"))
[REMOVED] = _STEPS["removed"]


class Spelling(NamedTuple):
    """One side of the rename."""

    field: str
    ids_key: str
    sums_key: str
    indices: str
    validator: str


def _spelling(side: str, ids_key: str, sums_key: str) -> Spelling:
    return Spelling(_FIELD[side], ids_key, sums_key, _KEYWORD[side], leaf(_MOVE[side]))


ROLLOUT = _spelling("old", "rollout_ids", "rollout_mask_sums")
GROUP = _spelling("new", "group_ids", "group_mask_sums")
FIELDS = frozenset({ROLLOUT.field, GROUP.field})

SCHEDULER = leaf(_KEYWORD["function"])
FAN_OUT = leaf(REMOVED["name"])

SLIME_FAMILY = ("slime", "miles", "vime")
LIBRARIES = ("unilab", *SLIME_FAMILY)

# Fields that few classes but a Sample have.
TELLING_FIELDS = frozenset({"group_index", "loss_mask", "remove_sample", "response_length"})

# Keys that few dicts but the train data have.
TRAIN_KEYS = {
    *("loss_masks", "raw_reward", "response_lengths", "rollout_log_probs", "sample_indices"),
    *("tokens", "total_lengths", ROLLOUT.sums_key, GROUP.sums_key),
}

# The rest of what a Sample offers, in slime, its forks and unilab.
SAMPLE_ATTRIBUTES = TELLING_FIELDS | {
    *("index", "prompt", "tokens", "response", "label", "reward", "status", "metadata"),
    *("multimodal_inputs", "multimodal_train_inputs", "weight_versions", "train_metadata"),
    *("rollout_log_probs", "rollout_routed_experts", "teacher_log_probs", "session_id"),
    *("spec_info", "prefix_cache_info", "effective_response_length", "to_dict", *FIELDS),
}
