"""Old checkpoints load, new ones resume exactly, and a bad one changes nothing."""

import json
import math
import os
from pathlib import Path

import pytest
import torch

from tests.rl.algos.learners import support
from tests.rl.algos.learners.support import KINDS, assert_same, build, state, train
from unilab.rl.runtime.checkpoint import CheckpointError, load_checkpoint, save_checkpoint

OLD = Path(__file__).parents[3] / "golden" / "checkpoints"
RELEASES = ("1.0.0", "1.2.1", "1.3.4", "1.4.0", "1.4.15")

each_kind = pytest.mark.parametrize("kind", KINDS)


@each_kind
@pytest.mark.parametrize("release", RELEASES)
def test_an_old_checkpoint_gives_its_recorded_actions_and_trains_on(kind, release, monkeypatch):
    facts = json.loads((OLD / f"{kind}-{release}.json").read_text())
    saved, obs = load_checkpoint(OLD / f"{kind}-{release}.pt"), torch.tensor(facts["observations"])
    if kind == "appo":
        learner = KINDS[kind](*support.models(**facts["kwargs"], actions=1))
        learner.load_state_dict(saved)
        actions = learner.actor(support.as_input(obs))
        assert_same(learner.target_actor.state_dict(), saved["actor"])
    else:
        learner = KINDS[kind](**facts["kwargs"])
        learner.load_state_dict(saved)
        actions = learner.actor.explore(learner.normalize_obs(obs), deterministic=True)
    torch.testing.assert_close(actions, torch.tensor(facts["actions"]), rtol=0, atol=1e-6)

    monkeypatch.setattr(support, "ACTIONS", 1)
    assert all(map(math.isfinite, train(learner).values()))
    after, optimizer = state(learner), "optimizer" if kind == "appo" else "actor_optimizer"
    assert after[optimizer]["state"][0]["step"] > saved[optimizer]["state"][0]["step"] > 0
    assert list(after["actor"]) == list(saved["actor"])
    assert set(after) >= set(facts["keys"])


@each_kind
@pytest.mark.parametrize("trained_before", [False, True])
def test_resuming_equals_never_stopping(kind, trained_before, tmp_path):
    resumed, unbroken = build(kind, seed=9), build(kind)
    if trained_before:
        train(resumed)
    train(unbroken, 3)
    save_checkpoint(tmp_path / "model.pt", unbroken.get_state_dict())
    resumed.load_state_dict(load_checkpoint(tmp_path / "model.pt"))
    for learner in (unbroken, resumed):
        torch.manual_seed(1)
        train(learner, 3)
    assert_same(state(resumed), state(unbroken))


@each_kind
def test_a_learner_shares_nothing_with_the_state_it_loaded(kind):
    source, copy = build(kind), build(kind)
    train(source)
    before = state(source)
    copy.load_state_dict(source.get_state_dict())
    train(copy)
    assert_same(state(source), before)


def another_algorithm(kind):
    return state(build({"appo": "sac", "sac": "flash_sac", "flash_sac": "appo"}[kind]))


def wider(kind):
    return state(build(kind, width=24))


def damaged(edit):
    def make(kind):
        learner = build(kind, seed=3)
        train(learner)
        saved = state(learner)
        edit(saved, saved["optimizer" if kind == "appo" else "actor_optimizer"]["state"][0])
        return saved

    return make


@each_kind
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (another_algorithm, "not a checkpoint of .*Learner: it lacks"),
        (wider, r"has shape \(.*24.*\) there and \(.*16.*\) here"),
        (damaged(lambda saved, _: saved.update(actor=None)), "'actor' does not fit"),
        (damaged(lambda saved, _: saved["actor"].popitem()), "Missing key"),
        (damaged(lambda saved, _: saved.update(update_count="many")), "not a count"),
        (damaged(lambda _, adam: adam.update(exp_avg=torch.zeros(99))), "exp_avg has shape"),
        (damaged(lambda _, adam: adam.pop("exp_avg_sq")), "has no 'exp_avg_sq'"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_and_changes_nothing(kind, make, message):
    bad, learner, twin = make(kind), build(kind), build(kind)
    for each in (learner, twin):
        torch.manual_seed(1)
        train(each)
    with pytest.raises(CheckpointError, match=message):
        learner.load_state_dict(bad)
    for each in (learner, twin):
        torch.manual_seed(2)
        train(each)
    assert_same(state(learner), state(twin))


def resumed_with(kind, **options):
    train(trained := build(kind), 2)
    learner = build(kind, **options)
    learner.load_state_dict(state(trained))
    return learner


@pytest.mark.parametrize(
    ("kind", "options", "optimizer", "key", "expected"),
    [
        ("sac", {"actor_lr": 0.01}, "actor_optimizer", "lr", 0.01),
        ("sac", {"critic_lr": 0.01}, "q_optimizer", "lr", 0.01),
        ("sac", {"alpha_lr": 0.01}, "alpha_optimizer", "lr", 0.01),
        ("sac", {"weight_decay": 0.5}, "q_optimizer", "weight_decay", 0.5),
        ("appo", {"learning_rate": 0.005}, "optimizer", "lr", 0.005),
        ("appo", {"optimizer": "adamw"}, "optimizer", "weight_decay", 0.01),
        # Two steps of twenty up from 1e-5 to the new peak.
        ("flash_sac", {"learning_rate_peak": 0.01001}, "actor_optimizer", "lr", 0.00101),
    ],
)
def test_a_new_setting_outranks_the_checkpoints(kind, options, optimizer, key, expected):
    learner = resumed_with(kind, **options)
    assert getattr(learner, optimizer).param_groups[0][key] == pytest.approx(expected)
    assert all(map(math.isfinite, train(learner).values()))


@pytest.mark.parametrize("is_old", [False, True])
def test_an_adapted_rate_goes_on_when_its_setting_is_unchanged(is_old):
    train(trained := build("appo", desired_kl=1e-9))
    saved, learner = state(trained), build("appo")
    if is_old:
        del saved["optimizer"]["param_groups"][0]["configured_lr"]
    learner.load_state_dict(saved)
    assert learner.learning_rate == pytest.approx(1e-3 / 1.1**8)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("sac", {"v_max": 90.0}, "v_min and v_max cannot change: they are -20 and 20 in the"),
        ("flash_sac", {"critic_min_v": -1.0}, "critic_min_v and critic_max_v cannot change"),
        ("flash_sac", {"normalize_reward": False}, "normalize_reward must stay True"),
        ("appo", {"optimizer": "rmsprop"}, "another optimizer than RMSprop"),
        ("appo", {"optimizer": "sgd"}, "another optimizer than SGD"),
    ],
)
def test_a_setting_that_cannot_change_is_refused_by_name(kind, options, message):
    with pytest.raises(CheckpointError, match=message):
        resumed_with(kind, **options)


def test_flash_sac_explores_as_it_is_told_after_a_resume():
    learner = resumed_with("flash_sac", actor_noise_zeta_mu=0.0)
    torch.testing.assert_close(learner.actor.zeta_cdf, torch.arange(1, 17) / 16)


def test_statistics_of_observations_are_never_dropped_in_silence():
    with pytest.raises(CheckpointError, match="obs_normalization"):
        build("sac", obs_normalization=False).load_state_dict(state(build("sac")))
    with pytest.raises(CheckpointError, match="critic_obs_normalization=True"):
        build("sac").load_state_dict(state(build("sac", critic_obs_normalization=True)))
    with pytest.warns(UserWarning, match="obs_normalization"):
        build("sac").load_state_dict(state(build("sac", obs_normalization=False)))


def test_a_truncated_file_is_refused_by_name(tmp_path):
    path = tmp_path / "cut.pt"
    path.write_bytes((OLD / "sac-1.4.15.pt").read_bytes()[:30_000])
    with pytest.raises(CheckpointError, match=r"cut\.pt"):
        load_checkpoint(path)


def test_a_pickle_that_needs_code_is_refused_unrun(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "ran"),)

    torch.save({"actor": MakesFolder()}, tmp_path / "model.pt")
    with pytest.raises(CheckpointError, match="makedirs"):
        load_checkpoint(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()
