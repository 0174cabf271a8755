"""The update's contract: hooks run, bad steps are skipped, and options are checked."""

import math

import pytest
import torch

from tests.rl.algos.learners import support
from tests.rl.algos.learners.support import (
    CYCLE,
    KINDS,
    assert_same,
    build,
    state,
    train,
    transitions,
)
from unilab.rl.algos.appo import learner as appo
from unilab.rl.algos.common import learner_base
from unilab.rl.algos.common.actor_factory import build_actor
from unilab.rl.algos.common.learner_base import LearnerOptionError
from unilab.rl.algos.flash_sac import layers, objectives
from unilab.rl.algos.sac import learner as sac
from unilab.rl.runtime.offpolicy import actor_adapter

off_policy = pytest.mark.parametrize("kind", ["sac", "flash_sac"])


@pytest.mark.parametrize(
    ("kind", "module", "name"),
    [
        ("appo", appo, "compute_vtrace_advantages"),
        ("appo", appo, "gaussian_distribution_std"),
        ("sac", sac.DistributionalQNetwork, "projection"),
        ("sac", learner_base, "polyak_update_target"),
        ("flash_sac", learner_base, "polyak_update_target"),
        ("flash_sac", layers, "safe_tanh_log_det_jacobian"),
        ("flash_sac", objectives, "build_lr_lambda"),
        ("flash_sac", objectives, "compute_categorical_td_target"),
        ("flash_sac", objectives, "resolve_target_entropy"),
        ("flash_sac", objectives, "select_min_q_log_probs"),
    ],
)
def test_patching_a_function_where_it_is_defined_bites(kind, module, name, monkeypatch):
    original, calls = getattr(module, name), []
    monkeypatch.setattr(module, name, lambda *a, **k: calls.append(name) or original(*a, **k))
    train(build(kind))
    assert calls


@off_policy
@pytest.mark.parametrize("policy_before_critic", [False, True])
def test_a_cycle_is_its_updates_in_order(kind, policy_before_critic):
    cycled, stepped, batch = build(kind), build(kind), transitions(48)
    torch.manual_seed(1)
    cycled.update_cycle(
        batch,
        updates_per_step=3,
        policy_frequency=2,
        target_frequency=3,
        policy_before_critic=policy_before_critic,
    )
    torch.manual_seed(1)
    metrics = {}
    for index, order in enumerate(
        ["act", "c", "ac"] if policy_before_critic else ["cat", "c", "ca"]
    ):
        rows = {name: value[16 * index : 16 * (index + 1)] for name, value in batch.items()}
        for step in order.replace("t", ""):
            metrics |= (stepped.update_actor if step == "a" else stepped.update_critic)(rows)
        if "t" in order:
            stepped.soft_update_target()
    assert cycled.read_deferred_cycle_metrics() == metrics
    assert cycled.read_deferred_cycle_metrics() == {}
    assert_same(state(cycled), state(stepped))


@off_policy
@pytest.mark.parametrize(("update", "field"), [("critic", "rewards"), ("actor", "obs")])
def test_a_loss_that_is_not_finite_moves_no_weight(kind, update, field):
    learner, batch = build(kind, obs_normalization=False), transitions()
    train(learner)
    optimizer = getattr(learner, f"{update}_optimizer", None) or learner.q_optimizer
    weights = optimizer.param_groups[0]["params"]
    before = [weight.detach().clone() for weight in weights]
    batch[field][0] = math.nan
    assert math.isnan(getattr(learner, f"update_{update}")(batch)[f"Loss/{update}"])
    assert_same(weights, before, tolerance=1e-6)


def test_a_critic_that_an_override_also_asks_without_gradients_trains_under_autocast():
    class Asking(KINDS["sac"]):
        def _get_actions_and_log_probs_for_critic(self, actor_obs, critic_obs, eps=None):
            sampled = super()._get_actions_and_log_probs_for_critic(actor_obs, critic_obs, eps)
            self.qnet(critic_obs, sampled[0])
            return sampled

    learner = build("sac", cls=Asking)
    learner.use_amp = True  # on the CPU, which has the same cache of casts
    learner.update_critic(transitions())
    assert all(weight.grad is not None for weight in learner.qnet.parameters())


@pytest.mark.parametrize("kind", KINDS)
def test_a_weight_that_is_frozen_during_training_stays_put(kind):
    learner = build(kind, **({"actor_normalize_parameters": False} if kind == "flash_sac" else {}))
    train(learner, 5)
    weight = list(learner.actor.parameters())[-1].requires_grad_(False)
    before = weight.clone()
    train(learner, 5)
    assert torch.equal(weight, before)


@off_policy
def test_a_batch_may_carry_more_than_tensors_and_a_layer_may_be_lazy(kind):
    learner = build(kind)
    learner.actor.unused = torch.nn.LazyLinear(3)
    assert math.isfinite(learner.update_critic(transitions())["Loss/critic"])
    assert math.isfinite(build(kind).update_critic(transitions() | {"ids": None})["Loss/critic"])


def test_a_cycle_reports_what_an_overridden_update_adds():
    class Reporting(KINDS["sac"]):
        def update_actor(self, batch, *, read_metrics=True):
            return super().update_actor(batch, read_metrics=read_metrics) | {"Train/mine": 2.0}

    schedule = {"policy_frequency": 1, "target_frequency": 1, "policy_before_critic": False}
    learner = build("sac", cls=Reporting)
    metrics = learner.update_cycle(transitions(), updates_per_step=1, read_metrics=True, **schedule)
    assert metrics["Train/mine"] == 2.0
    assert "Loss/actor" in metrics


def test_a_subclass_may_bring_its_own_optimiser_and_hooks():
    learner, seen = build("sac"), []
    learner.actor_optimizer = torch.optim.SGD(learner.actor.parameters(), lr=0.5)
    learner.q_optimizer.register_step_post_hook(lambda *_: seen.append("step"))
    learner.actor.net[0].register_forward_hook(lambda *_: seen.append("layer"))
    train(learner)
    torch.testing.assert_close(learner.actor.fc_mu.bias, -0.5 * learner.actor.fc_mu.bias.grad)
    assert set(seen) == {"step", "layer"}


def test_appo_trains_networks_that_were_both_replaced():
    learner = build("appo")
    learner.actor, learner.critic = support.models()
    weights = [*learner.actor.parameters(), *learner.critic.parameters()]
    learner.optimizer, before = torch.optim.Adam(weights), weights[-1].detach().clone()
    train(learner)
    assert not torch.equal(weights[-1], before)


def test_appo_without_critic_observations_uses_the_actors(monkeypatch):
    monkeypatch.setattr(support, "CRITIC_OBS", support.OBS)
    batch = support.rollout()
    shared = {**batch, "critic": batch["observations"], "last_critic": batch["last_obs"]}
    absent = {name: value for name, value in batch.items() if "critic" not in name}
    results = []
    for rows in (shared, absent):
        learner = build("appo")
        results.append(learner.update(learner.process_batch(rows)))
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("appo", {"schedule": "cosine"}),
        ("appo", {"optimizer": "typo"}),
        ("appo", {"adaptive_kl_factor": 1.0}),
        ("appo", {"target_update_freq": 0}),
        ("appo", {"num_mini_batches": 500}),
        ("sac", {"amp_dtype": "fp8"}),
        ("sac", {"alpha_init": 0.0}),
        ("sac", {"actor_hidden_dim": 2}),
        ("sac", {"v_max": -30.0}),
        ("flash_sac", {"temp_initial_value": -1.0}),
        ("flash_sac", {"critic_max_v": -5.0}),
        ("appo", {"objective": "vtrace"}),
    ],
)
def test_an_impossible_option_is_refused_by_name(kind, options):
    with pytest.raises(LearnerOptionError, match=next(iter(options))):
        train(build(kind, **options))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("appo", {"enable_compile": True}),
        ("appo", {"lam": 0.5}),
        ("appo", {"rnd_cfg": None}),
        ("sac", {"use_amp": True}),
        ("sac", {"use_compile": True}),
        ("flash_sac", {"use_whole_cycle_cuda_graph": True}),
        ("flash_sac", {"critic_lr": 0.1}),
    ],
)
def test_an_option_without_effect_here_is_named(kind, options):
    with pytest.warns(UserWarning, match=next(iter(options))):
        learner = build(kind, **options)
    assert train(learner) == train(build(kind))


@off_policy
def test_the_factorys_actor_takes_the_learners_weights_and_exports(kind):
    learner = build(kind)
    train(learner)
    actor = build_actor(kind.replace("_", ""), support.OBS, support.ACTIONS, 16, True, "cpu")
    actor.load_state_dict(learner.actor.state_dict())
    obs = torch.randn(5, support.OBS)
    exported = torch.export.export(actor.as_export_module(), (obs,)).module()
    torch.testing.assert_close(exported(obs), learner.actor.explore(obs, True))


def test_the_factory_asks_a_registered_adapter_first(monkeypatch):
    monkeypatch.setattr(actor_adapter, "_ADAPTERS", {})
    with pytest.raises(LearnerOptionError, match="no actor is known for 'mine'"):
        build_actor("mine", 3, 1, 16, True, "cpu")
    adapter = actor_adapter.OffPolicyActorAdapter("mine", build_actor=dict)
    actor_adapter.register_offpolicy_actor_adapter(adapter)
    assert build_actor("mine", 3, 1, 16, True, "cpu", priv_info_dim=7)["priv_info_dim"] == 7


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_pass_through_the_sync_before_each_step(kind):
    def erase(parameters):
        for parameter in parameters:
            parameter.grad.zero_()

    learner = build(kind, **{"weight_decay": 0.0} if kind == "sac" else {})
    before = [weight.detach().clone() for weight in learner.actor.parameters()]
    learner.set_gradient_sync(erase)
    train(learner)
    assert_same(list(learner.actor.parameters()), before, tolerance=1e-6)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@off_policy
@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize(("rows", "expected"), [(32, 1), (20_000, 2)])
def test_only_a_small_update_takes_one_thread_and_it_gives_the_others_back(kind, rows, expected):
    def report_threads(*_):
        raise RuntimeError(f"on {torch.get_num_threads()}")

    learner = build(kind)
    learner.actor.register_forward_pre_hook(report_threads)
    with pytest.raises(RuntimeError, match=f"on {expected}"):
        learner.update_actor(transitions(rows))
    assert torch.get_num_threads() == 2


def test_sac_with_normalised_critics_trains_alike_in_any_units():
    def trained(scale, offset):
        learner = build("sac", critic_obs_normalization=True)
        for _ in range(5):
            batch = transitions(64)
            for name in ("critic", "next_critic"):
                batch[name] = batch[name] * torch.tensor(scale) + torch.tensor(offset)
            learner.update_cycle(batch, **CYCLE)
        return {name: weight.detach() for name, weight in learner.qnet.named_parameters()}

    # Deviations this large drown the 0.01 that the normaliser adds to them.
    plain, mixed = trained([1e3] * 4, [0] * 4), trained([1e3, 1e4, 1e5, 1e6], [5e3, -1e5, 0, 1e6])
    torch.testing.assert_close(plain, mixed, atol=1e-5, rtol=0)


def test_float64_rewards_leave_appos_returns_in_the_critics_precision():
    batch = support.rollout()
    batch["rewards"] = batch["rewards"].double()
    assert build("appo").process_batch(batch)["returns"].dtype == torch.float32


def test_flash_sac_draws_new_noise_for_episodes_that_an_array_ends():
    actor, obs = build("flash_sac", actor_noise_zeta_mu=-20.0).actor, torch.zeros(2, 3)
    first = actor.explore(obs)
    second = actor.explore(obs, torch.tensor([True, False]).numpy())
    assert (first == second).all(-1).tolist() == [False, True]


@off_policy
@pytest.mark.parametrize("role", ["critic", "actor"])
def test_a_scripts_autocast_leaves_the_losses_in_full_precision(kind, role):
    losses = []
    for is_on in (False, True):
        update, batch = getattr(build(kind), f"update_{role}"), transitions()
        with torch.autocast("cpu", enabled=is_on):
            losses.append(update(batch)[f"Loss/{role}"])
    assert losses[0] == losses[1]
