"""Each piece of maths against first principles, and each quick kernel against torch's own."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from tests.rl.algos.learners import support
from unilab.rl.algos.appo import objectives
from unilab.rl.algos.appo.batches import training_columns
from unilab.rl.algos.appo.learner import compute_vtrace_advantages
from unilab.rl.algos.common.categorical import project
from unilab.rl.algos.common.layers import ensemble_linear, linear, run_layers
from unilab.rl.algos.common.normalization import EmpiricalNormalization, RewardNormalizer
from unilab.rl.algos.common.optim import FlatAdam, FusedAdam
from unilab.rl.algos.flash_sac.layers import EnsembleEmbedder, safe_tanh_log_det_jacobian
from unilab.rl.algos.flash_sac.objectives import compute_categorical_td_target
from unilab.rl.algos.sac.learner import SACCritic


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@settings(max_examples=40)
@given(st.lists(st.integers(0, 40), min_size=1, max_size=8).filter(any), st.floats(-100, 100))
def test_the_normaliser_agrees_with_numpy_over_any_split(sizes, offset):
    random = np.random.default_rng(len(sizes))
    batches = [random.normal(offset + 5 * i, 1 + i, (rows, 3)) for i, rows in enumerate(sizes)]
    normalizer, whole = EmpiricalNormalization(3, "cpu"), np.concatenate(batches)
    for batch in batches:
        normalizer(torch.tensor(batch, dtype=torch.float32))
    assert normalizer.count == len(whole)
    np.testing.assert_allclose(normalizer.mean, whole.mean(0), rtol=1e-5, atol=1e-4)
    np.testing.assert_allclose(normalizer.std**2, whole.var(0), rtol=1e-4, atol=1e-4)


def test_vtrace_is_the_papers_sum():
    behavior, target, rewards, values = torch.randn(4, 6, 3, dtype=torch.float64)
    last, dones = torch.randn(3, dtype=torch.float64), torch.rand(6, 3) < 0.3
    ratio, carry = (target - behavior).exp(), 0.5 * ~dones
    weight, trace = ratio.clamp(max=1.3), carry * ratio.clamp(max=0.8)
    errors = weight * (rewards + carry * torch.cat((values[1:], last[None])) - values)
    sums = [sum(trace[s:t].prod(0) * errors[t] for t in range(s, 6)) for s in range(6)]
    expected = values + torch.stack(sums)
    targets, advantages = compute_vtrace_advantages(
        behavior, target, rewards, values, last, dones, gamma=0.5, clip_rho=1.3, clip_c=0.8
    )
    torch.testing.assert_close(targets, expected)
    following = torch.cat((expected[1:], last[None]))
    torch.testing.assert_close(advantages, weight * (rewards + carry * following - values))


def test_the_decoupled_objective_is_ppos_on_lambda_returns_weighted_for_the_lag():
    learner = support.build("appo", objective="decoupled", lam=0.7, gamma=0.9, clip_param=0.1)
    batch = learner.process_batch(support.rollout())
    last = learner.critic(support.as_input(batch["last_critic"])).detach().squeeze(-1)
    following, value = last, last
    for step in reversed(range(len(batch["rewards"]))):
        reward, carry = batch["rewards"][step], 0.9 * (1 - batch["dones"][step])
        advantage = reward + carry * following - batch["values"][step]
        following = reward + carry * (0.3 * value + 0.7 * following)
        value = batch["values"][step]
        torch.testing.assert_close(batch["returns"][step], following)
        torch.testing.assert_close(batch["advantages"][step], advantage)

    columns = training_columns(batch)
    with torch.no_grad():
        learner.actor.mlp[-1].bias += 0.1
    _, surrogate, *_, log_prob, _ = learner._minibatch_loss_tensors(*columns.values())
    policy, target, collector = (
        x.exp() for x in (log_prob, columns["target_log_probs"], columns["behavior"])
    )
    ratio, gain = policy / target, columns["advantages"]
    clipped = torch.minimum(ratio * gain, ratio.clamp(0.9, 1.1) * gain)
    torch.testing.assert_close(surrogate, -((target / collector).clamp(max=2) * clipped).mean())


def test_a_tie_between_a_free_and_a_clipped_loss_splits_the_gradient():
    # The free error is 0.5 and the clipped one -0.5, whose own gradient is zero.
    value = torch.tensor([1.25], requires_grad=True)
    objectives.clipped_value_error(value, torch.tensor([0.75]), torch.zeros(1), 0.25).backward()
    assert value.grad == 0.5

    # One step past the clip, and a product that rounds to the same number.
    ratio = torch.tensor([0.875]).nextafter(torch.zeros(1)).requires_grad_()
    advantages = (-torch.linspace(1.15, 1.3, 50)).split(1)
    tied = next(advantage for advantage in advantages if advantage * ratio == advantage * 0.875)
    objectives.clipped_surrogate(ratio, tied, 0.125).backward()
    assert ratio.grad == -tied / 2


@pytest.mark.parametrize("envs", [16, 1000, 4096])
def test_the_variance_of_small_returns_keeps_the_weight_of_its_prior(envs):
    """The prior is a standard normal with a count of 1e-4."""
    normalizer = RewardNormalizer(0.0, 5.0, torch.device("cpu"))
    rewards = 0.02 + 0.001 * torch.randn(2, envs)
    normalizer.update_from_transitions(rewards, torch.zeros(2, envs))
    exact, count = rewards.double(), rewards.numel() + 1e-4
    variance = (exact.square().sum() + 1e-4) / count - (exact.sum() / count) ** 2
    assert normalizer.rms.var.item() == pytest.approx(variance.item(), rel=1e-5)


def test_the_reward_normalisers_state_is_a_snapshot():
    normalizer = RewardNormalizer(0.5, 5.0, torch.device("cpu"))
    normalizer.update_from_transitions(torch.ones(2), torch.zeros(2))
    saved = normalizer.state_dict()
    before = copy.deepcopy(saved)
    normalizer.update_from_transitions(torch.full((2,), 9.0), torch.zeros(2))
    torch.testing.assert_close(saved, before, rtol=0, atol=0)


def test_projection_shares_mass_by_distance_and_keeps_it_on_the_support():
    probs, positions = torch.rand(2, 9, 5).softmax(-1), torch.randn(9, 5) * 3 + 2
    positions[0] = torch.arange(5.0)
    nearness = (1 - (positions.clamp(0, 4)[..., None] - torch.arange(5)).abs()).clamp(min=0)
    torch.testing.assert_close(project(probs, positions), (probs[..., None] * nearness).sum(-2))


def test_flash_sac_shares_a_return_beyond_the_support_as_unilab_rl_does():
    support, zero = torch.linspace(-7.0, 3.3, 101), torch.zeros(1)
    uniform = torch.zeros(1, 101).log_softmax(-1)
    target = compute_categorical_td_target(support, uniform, zero + 50, zero, zero, zero, 0.99)
    assert target[0, -2].item() == pytest.approx(0.0001602, rel=1e-3)  # From unilab-rl 1.4.15.


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_constant_input_of_flash_sacs_critic_is_normalised_to_zero(dtype):
    norm, inputs = EnsembleEmbedder(2, 3, 4).norm, torch.randn(4096, 3, dtype=dtype)
    inputs[:, 0] = 9.81
    exact = nn.BatchNorm1d(3, momentum=0.01, dtype=torch.float64)
    expected = exact(inputs.double()).float().expand(2, -1, -1)
    actual = norm(inputs.expand(2, -1, -1), training=True)
    torch.testing.assert_close(actual, expected, rtol=0, atol=2e-3)
    for name in ("running_mean", "running_var"):
        torch.testing.assert_close(getattr(norm, name)[1], getattr(exact, name).float())


def test_one_critics_projection_is_its_part_of_the_ensembles():
    critic = SACCritic(3, 1, num_atoms=7, hidden_dim=8)
    step = (torch.randn(5, 3), torch.randn(5, 1), torch.randn(5), torch.ones(5), torch.rand(5))
    alone = critic.qnets[1].projection(*step, critic.q_support, torch.device("cpu"))
    torch.testing.assert_close(alone, critic.projection(*step)[1])


def test_the_tanh_correction_is_exact_and_stays_finite():
    x = torch.linspace(-5, 5, 21, dtype=torch.float64)
    torch.testing.assert_close(safe_tanh_log_det_jacobian(x), (1 - x.tanh() ** 2).log())
    assert safe_tanh_log_det_jacobian(torch.tensor([-500.0, 500.0])).isfinite().all()


def assert_same_with_gradients(actual, expected, inputs):
    direction = torch.randn_like(expected) / len(expected) ** 0.5
    both = [(y, torch.autograd.grad(y, inputs, direction)) for y in (actual, expected)]
    torch.testing.assert_close(*both, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("rows", [1, 300, 501, 2500])
@pytest.mark.parametrize("middle", [nn.ELU(), nn.ELU(0.5), nn.LayerNorm(256), nn.Softmax(0)])
def test_quick_layers_equal_torchs_at_any_size(rows, middle):
    layers = nn.Sequential(nn.Linear(70, 256), middle, nn.Linear(256, 65, bias=False), nn.SiLU())
    x = torch.randn(70, rows).T.requires_grad_()
    assert_same_with_gradients(run_layers(layers, x), layers(x), [x, *layers.parameters()])
    assert torch.equal(run_layers(layers, x, exact=True), layers(x))


@pytest.mark.parametrize("shape", [(300, 200, 40), (300, 40, 200), (900, 160, 170), (9000, 1, 128)])
@pytest.mark.parametrize("step", [1, 2])
def test_a_quick_linear_map_equals_torchs_for_any_shape_and_layout(shape, step):
    rows, inputs, outputs = shape
    x, weight, bias = (
        (torch.randn(*size[:-1], size[-1] * step) / 4)[..., ::step].requires_grad_()
        for size in ((rows, inputs), (outputs, inputs), (outputs,))
    )
    given = [x, weight, bias]
    assert_same_with_gradients(linear(*given), x @ weight.T + bias, given)


@pytest.mark.parametrize("rows", [300, 2500])
def test_quick_layers_have_torchs_second_derivatives(rows):
    layers = nn.Sequential(nn.Linear(70, 256), nn.ELU(), nn.Linear(256, 65), nn.SiLU())
    x = torch.randn(rows, 70, requires_grad=True)
    slopes = [
        torch.autograd.grad(y.sum(), x, create_graph=True)[0]
        for y in (run_layers(layers, x), layers(x))
    ]
    assert_same_with_gradients(*slopes, list(layers.parameters()))


@pytest.mark.parametrize(("rows", "outputs"), [(3, 5), (1500, 130), (40_000, 1)])
def test_the_ensembles_linear_map_is_each_members(rows, outputs):
    x = torch.randn(2, rows, 64, requires_grad=True)
    weight = (torch.randn(2, outputs, 64) / 100).requires_grad_()
    expected = torch.stack([x[i] @ weight[i].T for i in range(2)])
    actual = ensemble_linear(x, weight)
    assert_same_with_gradients(actual / rows**0.5, expected / rows**0.5, [x, weight])


@pytest.mark.parametrize(
    ("ours", "options", "tolerance"),
    [
        (FlatAdam, {}, 0.0),
        (FlatAdam, {"amsgrad": True, "weight_decay": 0.1}, 0.0),
        (FusedAdam, {"weight_decay": 0.1, "decoupled_weight_decay": True}, 1e-6),
    ],
)
def test_adam_steps_as_torchs_does(ours, options, tolerance):
    models = [nn.Sequential(nn.Linear(7, 33), nn.Linear(33, 1))]
    models.append(copy.deepcopy(models[0]))
    kinds = zip((ours, torch.optim.Adam), models, strict=True)
    optimizers = [kind(model.parameters(), lr=0.01, **options) for kind, model in kinds]
    for step, x in enumerate(torch.randn(12, 5, 7)):
        for model, optimizer in zip(models, optimizers, strict=True):
            if step == 8:
                optimizer.state.clear()
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
    states = [model.state_dict() for model in models]
    torch.testing.assert_close(*states, rtol=tolerance, atol=tolerance)
