import copy
import dataclasses
import pickle
import warnings
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unilab.rl.contracts.sample import (
    Sample,
    SampleError,
    _validate_group_id_annotated,
    resolve_group_ids,
)


def test_the_constructor_refuses_the_old_name():
    with pytest.raises(TypeError, match="rollout_id"):
        Sample(rollout_id=1)
    with pytest.raises(TypeError, match="rollout_id"):
        dataclasses.replace(Sample(), rollout_id=1)


def test_reading_the_old_name_points_to_the_new_one():
    with pytest.raises(AttributeError, match="group_id"):
        _ = Sample(group_id=1).rollout_id


def test_assigning_the_old_name_forwards_and_warns_at_the_callers_line():
    sample = Sample(group_id=5)
    with pytest.warns(DeprecationWarning, match="group_id") as caught:
        sample.rollout_id = 0
    assert sample.group_id == 0
    assert caught[0].filename == __file__
    assert "rollout_id" not in sample.to_dict()


def test_assigning_none_to_the_old_name_does_nothing():
    sample = Sample(group_id=5)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        sample.rollout_id = None
    assert sample.group_id == 5


@pytest.mark.parametrize(
    ("stored", "group_id"),
    [
        ({"rollout_id": 3}, 3),
        ({"rollout_id": 3, "group_id": None}, 3),
        ({"rollout_id": 3, "group_id": 0}, 0),
        ({"rollout_id": None}, None),
    ],
)
def test_from_dict_takes_the_old_key_but_prefers_the_new(stored, group_id):
    before = dict(stored)
    sample = Sample.from_dict(stored)
    assert sample.group_id == group_id
    assert "rollout_id" not in sample.to_dict()
    assert stored == before


def test_a_dump_survives_a_round_trip_with_keys_that_are_not_fields():
    sample = Sample(index=2, group_id=7, tokens=[1, 2], status=Sample.Status.TRUNCATED)
    dump = sample.to_dict() | {"ticket": "a", "spec_info": {"spec_verify_ct": 4}}
    loaded = Sample.from_dict(dump)
    assert dump["status"] == "truncated"
    assert loaded == dataclasses.replace(sample, spec_info={"spec_verify_ct": 4})
    assert loaded.ticket == "a"
    assert loaded.to_dict() == dump


def test_the_constructor_takes_slimes_fields_in_slimes_order():
    names = """group_index index group_id prompt tokens multimodal_inputs multimodal_train_inputs
    response response_length label reward loss_mask weight_versions rollout_log_probs
    rollout_routed_experts remove_sample teacher_log_probs status metadata generate_function_path
    train_metadata session_id non_generation_time spec_info prefix_cache_info"""
    assert vars(Sample(*names.split())) == {name: name for name in names.split()}


def test_the_reward_key_picks_from_a_dict():
    assert Sample(reward={"a": 2}).get_reward_value(SimpleNamespace(reward_key="a")) == 2
    assert Sample(reward=3).get_reward_value(SimpleNamespace(reward_key=None)) == 3


def test_samples_copy_and_pickle():
    sample = Sample(group_id=1, tokens=[1], metadata={"a": [1]})
    assert copy.deepcopy(sample) == pickle.loads(pickle.dumps(sample)) == sample


def test_ordinary_attributes_pass_through_no_hook():
    assert not {"__getattribute__", "__getattr__", "__setattr__"} & vars(Sample).keys()


def test_effective_length_follows_the_mask():
    assert Sample(response_length=3).effective_response_length == 3
    assert Sample(response_length=3, loss_mask=[1, 0, 1]).effective_response_length == 2


@given(st.lists(st.tuples(st.none() | st.integers(-2, 6), st.none() | st.integers(0, 6))))
def test_an_unset_id_never_joins_another_group(pairs):
    samples = [Sample(group_id=group_id, index=index) for group_id, index in pairs]
    ids = resolve_group_ids(samples)
    for (explicit, _), resolved, sample in zip(pairs, ids, samples, strict=True):
        assert ids.count(resolved) == 1 if explicit is None else resolved == explicit
        assert sample.group_id == explicit


@pytest.mark.parametrize("ids", [[None, None], [1, None], [1, 2]])
def test_siblings_need_one_shared_id(ids):
    siblings = [Sample(group_id=group_id) for group_id in ids]
    for prompt in ([siblings], [Sample(), siblings], [[siblings[:1], siblings[1:]]]):
        with pytest.raises(SampleError, match="same group_id"):
            _validate_group_id_annotated([prompt])


def test_whole_rollouts_need_no_id():
    siblings = [Sample(group_id=0), Sample(group_id=0)]
    assert _validate_group_id_annotated([[Sample(), Sample()], [[Sample()], siblings]]) is None


def test_other_things_among_the_rollouts_are_named():
    with pytest.raises(SampleError, match="not dict"):
        _validate_group_id_annotated([[Sample(), {"tokens": []}]])
