"""One small step for each old spelling. Each returns its input when there is nothing to map."""

import re
from collections import Counter
from typing import Any

from unilab_migrate.dotted import is_file_name
from unilab_migrate.records.provenance import LEGACY
from unilab_migrate.records.results import Mapped, Place
from unilab_migrate.records.tree import key_name, rewrite, value_at, with_items, with_keys
from unilab_migrate.records.versions import Sightings

_SNAPSHOT_KEYS = {
    "algo.policy.actor_hidden_dims": "algo.actor.hidden_dims",
    "algo.policy.critic_hidden_dims": "algo.critic.hidden_dims",
    "algo.empirical_normalization": "algo.actor.obs_normalization",
    "env.sampling_mode": "env.commands.motion.params.sampling_mode",
}
_TRAIN_DATA_KEYS = {"rollout_ids": "group_ids", "rollout_mask_sums": "group_mask_sums"}
# A train data dump may store its columns sample by sample, under the same names.
_SAMPLE_KEYS = {"rollout_id": "group_id", **_TRAIN_DATA_KEYS}
_DUMP_SECTIONS = {("samples",): _SAMPLE_KEYS, ("rollout_data",): _TRAIN_DATA_KEYS}
# `Sample.to_dict` writes these. A log of chosen fields has none, and its `rollout_id` is the step.
_WHOLE_SAMPLE = {"group_index", "weight_versions", "spec_info"}
_OTHER_REPLAY_FIELDS = {"_target_", "record_file", "replay_file"}

# Matches nested keys joined by dots, and the flat keys that experiment trackers store.
_OLD_REPLAY_KEY = (
    r"(?:^|[./])(?:actor|ref)[./]router_replay(?:[./](mode|record_file|replay_file))?$"
)


def map_dotted_path(text: str, place: Place, target: str, mapped: Mapped) -> str:
    """Map a string that is, as a whole, a path into `uni_rl`."""
    if not text.startswith(("uni_rl.", "uni_rl:", "unilab.rl.")):
        return text
    if not re.fullmatch(r"\w+(\.\w+)*(:\w+(\.\w+)*)?", text) or is_file_name(text):
        return text
    from unilab_migrate import names

    new = names.resolve(text, target)
    if new is None:
        mapped.kept(place, names.advice(text, target))
    elif new != text:
        mapped.changed(LEGACY, place, f"{text} is now {new}")
        return new
    return text


def correct_contract_snapshot(
    record: dict[Any, Any], place: Place, mapped: Mapped
) -> dict[Any, Any]:
    """A run with `actor` and `critic` blocks ignored the old keys, yet its snapshot holds those."""
    snapshot, algo = record["contract_snapshot"], value_at(record, "config.algo")
    has_blocks = isinstance(algo, dict) and algo.keys() >= {"actor", "critic"}
    if not (isinstance(snapshot, dict) and has_blocks):
        return record
    for old, new in _SNAPSHOT_KEYS.items():
        if old not in snapshot or new in snapshot or not new.startswith("algo."):
            continue
        used, at = value_at(record, f"config.{new}"), (*place, "contract_snapshot", old)
        if used is None:
            snapshot = with_keys(snapshot, {}, [old])
            mapped.changed(LEGACY, at, f"dropped: the run ignored it, and did not set {new}")
        elif not _same_setting(snapshot[old], used):
            snapshot = with_items(with_keys(snapshot, {old: new}), {new: used})
            mapped.changed(LEGACY, at, f"replaced by {new} of the config: the run used that")
    is_same = snapshot is record["contract_snapshot"]
    return record if is_same else with_items(record, {"contract_snapshot": snapshot})


def map_contract_snapshot(snapshot: dict[Any, Any], place: Place, mapped: Mapped) -> dict[Any, Any]:
    """Rename the keys that PPO runs wrote before the `actor` and `critic` blocks existed."""
    renamed, dropped = {}, []
    for old, new in _SNAPSHOT_KEYS.items():
        if old not in snapshot:
            continue
        if new not in snapshot:
            renamed[old] = new
            mapped.changed(LEGACY, (*place, old), f"renamed to {new}")
        elif _same_setting(snapshot[old], snapshot[new]):
            dropped.append(old)
            mapped.changed(LEGACY, (*place, old), f"dropped: {new} holds the same value")
        else:
            mapped.kept((*place, old), f"kept: {new} is there too, with another value")
    return with_keys(snapshot, renamed, dropped) if renamed or dropped else snapshot


def _same_setting(first: Any, second: Any) -> bool:
    """Compare flags, names or lists of widths. Anything else, such as a tensor, differs."""
    sides = [list(side) if isinstance(side, (list, tuple)) else [side] for side in (first, second)]
    is_plain = all(isinstance(item, (str, int, float)) for side in sides for item in side)
    return is_plain and sides[0] == sides[1]


def drop_dead_replay(config: Any, place: Place, verl: Sightings, mapped: Mapped) -> Any:
    """Drop `actor.router_replay` where it had no effect. Moving it would claim that it had."""
    if not isinstance(config, dict):
        return config
    parent = key_name(place[-1]) if place else ""
    dropped = []
    for key in [key for key in config if type(key) is str and "router_replay" in key]:
        match = re.search(_OLD_REPLAY_KEY, f"{parent}.{key}")
        if not match:
            continue
        mode = config.get(key.removesuffix(match[1]) + "mode") if match[1] else config[key]
        if isinstance(mode, dict) and ("mode" in mode or mode.keys() <= _OTHER_REPLAY_FIELDS):
            mode = mode.get("mode")
        if mode is None or (isinstance(mode, str) and mode == "disabled"):
            reason = "replay was disabled"
        elif verl.are_all_from("0.8"):
            reason = f"verl {min(verl.versions)} ignored this key, so it did not turn replay on"
        else:
            mapped.kept(
                (*place, key),
                "kept: verl 0.7 obeyed this key and later releases do not, and the record does "
                "not show 0.8 or later. To run it again, set actor.<engine>.router_replay",
            )
            continue
        dropped.append(key)
        mapped.changed("verl", (*place, key), f"dropped: {reason}")
    return with_keys(config, {}, dropped) if dropped else config


def map_slime_samples(record: Any, start: Place, mapped: Mapped) -> Any:
    """Rename the group keys in a debug dump's sections, and in whole samples anywhere."""
    is_dump = isinstance(record, dict) and "rollout_id" in record  # That one is the step.
    counts: Counter[tuple[Place, str]] = Counter()

    def rename(entry: Any, place: Place) -> Any:
        if not isinstance(entry, dict):
            return entry
        section = tuple(key for key in place[len(start) :] if type(key) is not int)
        keys = _DUMP_SECTIONS.get(section, {}) if is_dump else {}
        for old, new in (_SAMPLE_KEYS if entry.keys() >= _WHOLE_SAMPLE else keys).items():
            if old not in entry:
                continue
            # As in slime's `Sample.from_dict`, a new key that is null was never set.
            if entry.get(new) is None:
                entry, action = with_keys(entry, {old: new}, [new]), f"{old} renamed to {new}"
            else:
                entry, action = with_keys(entry, {}, [old]), f"{old} dropped, as {new} is set"
            counts[(*start, *section), action] += 1
        return entry

    result = rewrite(record, rename, start)
    for (place, action), count in counts.items():
        mapped.changed("slime", place, action + (f" ({count} times)" if count > 1 else ""))
    return result
