import copy
import gc
import json
import weakref
from collections import OrderedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unilab_migrate.records import PROVENANCE_KEY, RecordError, map_record, new_provenance

COMMIT = "0123456789abcdef0123456789abcdef01234567"
OLD_CLASS = "uni_rl.algos.appo.learner:APPOLearner"
NEW_CLASS = "unilab.rl.algos.appo.learner:APPOLearner"


def origin(record):
    return map_record(record).record[PROVENANCE_KEY]["migrated_from"]


def unstamped(record):
    return map_record(record, stamp=False).record


@pytest.mark.parametrize(
    ("record", "version", "commit", "field"),
    [
        ({"a": {"unilab-rl": "1.2.0"}}, "1.2.0", None, "/a/unilab-rl"),
        ({"Unilab_RL": "v1.2.0-RC1"}, "1.2.0rc1", None, "/Unilab_RL"),
        ({"uni_rl": COMMIT}, None, COMMIT, "/uni_rl"),
        ({"uni_rl": "1a23456"}, None, "1a23456", "/uni_rl"),
        ({"uni_rl": {"version": "==1.0", "commit": COMMIT}}, "1.0", COMMIT, "/uni_rl"),
        ({"uni_rl": "/src/uni_rl/__init__.py"}, None, None, "/uni_rl"),
        ({"unilab_rl": "development"}, None, None, "/unilab_rl"),
        ({"unilab_rl": None}, None, None, "/unilab_rl"),
        ({"a/b~": [{"uni_rl_version": "1.4.15"}]}, "1.4.15", None, "/a~1b~0/0/uni_rl_version"),
        ({"unilab_rl_version": "1.3.4"}, "1.3.4", None, "/unilab_rl_version"),
        ({"unilab_rl_git_commit": COMMIT}, None, COMMIT, "/unilab_rl_git_commit"),
        ({"unilab_rl_commit": "abc1234-dirty"}, None, "abc1234", "/unilab_rl_commit"),
        ({"unilab_rl_git": {"commit": COMMIT, "dirty": True}}, None, COMMIT, "/unilab_rl_git"),
        ({"pip": [{"name": "unilab-rl", "version": "1.1.0"}]}, "1.1.0", None, "/pip/0"),
        ({"pip": ["torch==2.8", "unilab-rl[x]==1.2.0 ; os_name == 'a'"]}, "1.2.0", None, "/pip/1"),
        ({"pip": [f"unilab-rl @ git+https://host/a.git@{COMMIT}"]}, None, COMMIT, "/pip/0"),
        ({"pip": ["unilab-rl>=1.2"]}, None, None, "/pip/0"),
    ],
)
def test_each_way_to_record_the_release(record, version, commit, field):
    expected = {"distribution": "unilab-rl", "version": version, "commit": commit}
    assert origin(record) == {**expected, "fields": [field]}
    assert unstamped(record) is record


def test_spellings_of_one_release_agree():
    record = {"uni_rl": "1.2.0", "a": {"uni_rl": "1.2"}, "unilab_rl": COMMIT[:8]}
    record["unilab_rl_commit"] = COMMIT
    assert not map_record(record).problems
    assert (origin(record)["version"], origin(record)["commit"]) == ("1.2.0", COMMIT)


def test_different_versions_are_reported_every_time_and_neither_is_picked():
    first = map_record({"uni_rl": "1.2.0", "pip": ["unilab-rl==1.3.4"]})
    assert first.record[PROVENANCE_KEY]["migrated_from"]["version"] is None
    for mapped in (first, map_record(first.record)):
        assert "1.2.0 at /uni_rl, 1.3.4 at /pip/0" in str(mapped.problems[0])


@pytest.mark.parametrize(
    "record",
    [
        {"unilab": "1.2.0", "my_uni_rl": "1.0", "tags": ["unilab-rl", "unilab-rlhf==1"]},
        {"class_name": "rsl_rl.algorithms:PPO", "a": "pkg.uni_rl.x", "b": "uni_rlhf.x"},
        {"log": "uni_rl.log", "note": "uni_rl.algos was used", "now": NEW_CLASS},
        {"infos": {"uni_rl_training_state": {"version": 1, "state": {"level": 3}}}},
        {"algorithm": {"router_replay": "R3"}, "actor": {"megatron": {"router_replay": {}}}},
        {"rollout_id": 7, "metadata": {"rollout_id": 7, "rollout_ids": [1]}},
        {"task": "eval", "samples": [{"rollout_id": "ro-1", "group_id": "prompt-7"}]},
        [{"rollout_id": 7, "group_index": 0, "index": 3, "response_length": 9, "reward": 1.0}],
        {"rollout_id": 7, "rollout_data": {"rollout_id": 7}},
        {"algo.empirical_normalization": True},
        [1, "a", None],
    ],
)
def test_a_record_with_no_history_is_untouched(record):
    mapped = map_record(record)
    assert (mapped.record is record, mapped.changes, mapped.problems) == (True, [], [])


def test_dotted_paths_follow_the_name_table():
    gone = "uni_rl.algos.fast_td3.learner.FastTD3Learner"
    mapped = map_record({"class_name": OLD_CLASS, "others": (gone,)}, stamp=False)
    assert mapped.record == {"class_name": NEW_CLASS, "others": (gone,)}
    assert [problem.pointer for problem in mapped.problems] == ["/others/0"]


def test_contract_snapshot_keys_are_renamed_in_place():
    snapshot = {
        "algo.policy.actor_hidden_dims": [8],
        "other": 1,
        "algo.policy.critic_hidden_dims": [4],
        "algo.empirical_normalization": True,
    }
    assert list(unstamped({"contract_snapshot": snapshot})["contract_snapshot"].items()) == [
        ("algo.actor.hidden_dims", [8]),
        ("other", 1),
        ("algo.critic.hidden_dims", [4]),
        ("algo.actor.obs_normalization", True),
    ]


@pytest.mark.parametrize(("new", "keys_left", "problems"), [([8], 1, 0), ([9], 2, 1)])
def test_a_snapshot_with_both_spellings(new, keys_left, problems):
    snapshot = {"algo.policy.actor_hidden_dims": [8], "algo.actor.hidden_dims": new}
    mapped = map_record({"contract_snapshot": snapshot})
    assert mapped.record["contract_snapshot"]["algo.actor.hidden_dims"] == new
    assert (len(mapped.record["contract_snapshot"]), len(mapped.problems)) == (keys_left, problems)


@pytest.mark.parametrize(
    ("mode", "evidence", "is_dropped"),
    [
        ("disabled", {}, True),
        ("R2", {"verl_version": "0.8.0"}, True),
        ("R3", {"pip": ["verl==0.9.0"]}, True),
        ("R2", {}, False),
        ("R2", {"versions": {"verl": "0.7.1"}}, False),
        ("R2", {"verl": "0.8.0.dev0"}, False),
        ("R2", {"verl": "0.9.0", "pip": ["verl==0.7.0"]}, False),
    ],
)
@pytest.mark.parametrize("is_flat", [False, True])
def test_router_replay_is_dropped_or_kept_and_never_moved(mode, evidence, is_dropped, is_flat):
    if is_flat:
        rest = {"x/actor/strategy": "megatron"}
        config = {
            **rest,
            "x/actor/router_replay/mode": mode,
            "x/actor/router_replay/record_file": 1,
        }
    else:
        rest = {"actor": {"strategy": "megatron"}}
        config = {"actor": {"strategy": "megatron", "router_replay": {"mode": mode}}}
    mapped = map_record({"config": config, **evidence})
    assert mapped.record["config"] == (rest if is_dropped else config)
    assert (bool(mapped.changes), bool(mapped.problems)) == (is_dropped, not is_dropped)


def test_a_replay_block_of_another_shape_is_not_taken_for_disabled():
    config = {"actor": {"router_replay": {"enabled": True}}}
    mapped = map_record(config)
    assert mapped.record == config
    assert [remark.pointer for remark in mapped.problems] == ["/actor/router_replay"]


def test_slime_dumps():
    dump = {
        "rollout_id": 7,
        "samples": [
            {"rollout_id": 1, "metadata": {"rollout_id": 7}},
            [{"rollout_id": 2, "group_id": 0}, {"group_id": None, "rollout_id": 3}],
        ],
        "rollout_data": {"rollout_ids": [1], "rollout_mask_sums": [5], "group_mask_sums": [6]},
    }
    assert unstamped(dump) == {
        "rollout_id": 7,
        "samples": [
            {"group_id": 1, "metadata": {"rollout_id": 7}},
            [{"group_id": 0}, {"group_id": 3}],
        ],
        "rollout_data": {"group_ids": [1], "group_mask_sums": [6]},
    }
    assert origin(dump)["distribution"] == "slime"


def test_a_train_data_dump_that_is_stored_sample_by_sample():
    dump = {"rollout_id": 7, "samples": [{"rollout_ids": 1, "rollout_mask_sums": 5}]}
    assert unstamped(dump) == {"rollout_id": 7, "samples": [{"group_ids": 1, "group_mask_sums": 5}]}


@pytest.mark.parametrize(
    "around", [lambda s: s, lambda s: [s, s], lambda s: [[s], [s]], lambda s: {"buffer": [[s]]}]
)
def test_whole_samples_are_mapped_outside_a_dump(around):
    fields = {"group_index": 0, "weight_versions": [], "spec_info": {}}
    fields["metadata"] = {"rollout_id": 7}
    assert unstamped(around({"rollout_id": 1, **fields})) == around({"group_id": 1, **fields})


def test_each_object_of_a_list_has_its_own_provenance():
    first, second, third = map_record([{"uni_rl": "1.0.0"}, {}, {"uni_rl": "1.2.1"}]).record
    assert second == {}
    for record, version in ((first, "1.0.0"), (third, "1.2.1")):
        assert record[PROVENANCE_KEY]["migrated_from"]["version"] == version
        assert record[PROVENANCE_KEY]["migrated_from"]["fields"] == ["/uni_rl"]


def test_new_runs_hand_on_their_history():
    fresh = {PROVENANCE_KEY: new_provenance()}
    old = map_record({"uni_rl": "1.2.0"}).record
    assert new_provenance(fresh)["migrated_from"] is None
    assert new_provenance(old)["migrated_from"]["version"] == "1.2.0"
    assert new_provenance({"actor": {}})["migrated_from"]["distribution"] == "unilab-rl"


@pytest.mark.parametrize(
    ("provenance", "cause"),
    [
        ({"schema_version": 2}, "newer release"),
        ({"schema_version": "1"}, "damaged"),
        (3, "damaged"),
    ],
)
def test_provenance_that_could_be_misread_is_refused(provenance, cause):
    with pytest.raises(RecordError, match=cause):
        map_record({PROVENANCE_KEY: provenance})


def test_a_changed_state_dict_keeps_its_type_and_metadata():
    state = OrderedDict(kind=OLD_CLASS)
    state._metadata = {"": {"version": 2}}
    result = unstamped({"actor": state})["actor"]
    assert (result, result._metadata) == (OrderedDict(kind=NEW_CLASS), state._metadata)


def test_a_cycle_is_refused():
    record = {}
    record["self"] = record
    with pytest.raises(RecordError, match="200 levels"):
        map_record(record)


def test_a_list_that_a_pickle_names_a_trillion_times_is_visited_once():
    nest = [OLD_CLASS]
    for _ in range(40):
        nest = [nest, nest]
    result = map_record({"rollout_id": 0, "samples": nest}).record["samples"]
    for _ in range(40):
        result = result[1]
    assert result == [NEW_CLASS]


words = st.sampled_from(
    "uni_rl unilab-rl name version commit verl actor ref router_replay mode disabled R2 samples "
    "rollout_id group_id rollout_data rollout_ids contract_snapshot algo.empirical_normalization "
    f"actor.router_replay.mode 1.2.0 0.9.0 unilab-rl==1.3 {COMMIT} {OLD_CLASS} uni_rl.x".split()
)
records = st.recursive(
    words | st.none() | st.booleans() | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4),
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(records)
def test_mapping_is_pure_and_a_second_one_changes_nothing(record):
    original = copy.deepcopy(record)
    first = map_record(record)
    second = map_record(json.loads(json.dumps(first.record)))
    assert record == original
    assert (second.record, second.changes) == (first.record, [])
    assert bool(first.changes) == (first.record != original)


def test_a_mapped_record_is_freed_without_the_collector():
    class Weights:
        pass

    record = {"actor": {"weight": Weights()}}
    weights = weakref.ref(record["actor"]["weight"])
    gc.disable()
    try:
        map_record(record)
        del record
        assert weights() is None
    finally:
        gc.enable()


def test_a_snapshot_gets_the_networks_that_ran_and_not_those_of_an_ignored_policy_block():
    snapshot = {
        "algo.policy.actor_hidden_dims": [512],
        "algo.policy.critic_hidden_dims": [512],
        "algo.empirical_normalization": False,
    }
    actor = {"hidden_dims": [128], "obs_normalization": True}

    def mapped(**algo):
        result = map_record({"config": {"algo": algo}, "contract_snapshot": snapshot})
        assert not result.problems and not map_record(result.record).changes
        return result.record["contract_snapshot"]

    assert mapped(actor=actor, critic={}) == {
        "algo.actor.hidden_dims": [128],
        "algo.actor.obs_normalization": True,
    }
    assert list(mapped(actor=actor, critic={"hidden_dims": [512]}).values()) == [[128], [512], True]
    # With only one of the two blocks, unilab-rl built both networks from the old keys.
    assert list(mapped(actor=actor).values()) == [[512], [512], False]
