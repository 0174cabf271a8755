"""No short cut skips a hook or an override, and none runs one a second time."""

import math
from types import SimpleNamespace

import pytest
import torch
from rsl_rl.models import MLPModel
from torch import nn
from torch.nn.modules.module import register_module_forward_hook
from torch.nn.utils import prune
from torch.optim.optimizer import register_optimizer_step_post_hook

from tests.rl.algos.learners import support
from tests.rl.algos.learners.support import KINDS, as_input, build, rollout, train
from unilab.rl.algos.appo.learner import APPOLearner
from unilab.rl.algos.flash_sac.layers import UnitBatchNorm
from unilab.rl.algos.sac.learner import SACActor, SACCritic

off_policy = pytest.mark.parametrize("kind", ["sac", "flash_sac"])
# APPO takes other kernels once its minibatches are large.
each_size = pytest.mark.parametrize("envs", [8, 700])


@off_policy
@pytest.mark.filterwarnings("ignore:Detected call of")  # the old scheduler outlives its optimiser
def test_a_parameter_added_to_the_actors_optimiser_trains(kind):
    class WithGain(KINDS[kind]):
        def _actor_objective(self, *args):
            loss, entropy = super()._actor_objective(*args)
            return loss + gain.square(), entropy

    learner, gain = build(kind, cls=WithGain), nn.Parameter(torch.ones(()))
    learner.actor_optimizer = torch.optim.SGD([*learner.actor.parameters(), gain], lr=0.1)
    train(learner)
    assert gain.item() == pytest.approx(1 - 0.1 * 2)


def target_of(critic, scale=1.0):
    torch.manual_seed(1)
    obs, actions, rewards = torch.randn(5, 3), torch.randn(5, 1), torch.randn(5)
    return critic.projection(scale * obs, actions, rewards, torch.ones(5), torch.rand(5))


def test_a_critic_that_prepares_its_inputs_does_so_once():
    class Scaled(SACCritic):
        def forward(self, obs, actions):
            return super().forward(3 * obs, actions)

        def projection(self, obs, *rest):
            return super().projection(3 * obs, *rest)

    plain, scaled = (cls(3, 1, num_atoms=7, hidden_dim=8) for cls in (SACCritic, Scaled))
    scaled.load_state_dict(plain.state_dict())
    assert torch.equal(target_of(scaled), target_of(plain, scale=3))


def test_a_projection_set_on_one_critic_is_used():
    critic = SACCritic(3, 1, num_atoms=7, hidden_dim=8)
    critic.qnets[1].projection = lambda *_: torch.ones(5, 7)
    assert target_of(critic).sum(-1).mean(-1).tolist() == pytest.approx([1, 7])


def test_a_deterministic_action_comes_from_the_mean_and_an_export_from_forward():
    class Shifted(SACActor):
        def forward(self, obs):
            action, mean, log_std = super().forward(obs)
            return action + 1, mean, log_std

    actor, obs = Shifted(3, 1, 8), torch.ones(1, 3)
    actor.mode = "a name of the subclass's own"
    assert actor.explore(obs, deterministic=True).item() == 0  # the heads start at zero
    assert actor.as_export_module()(obs).item() == 1


def test_sacs_action_is_never_nan():
    assert SACActor(3, 1, 8)(torch.full((1, 3), math.nan))[0].item() == 0


@off_policy
@pytest.mark.filterwarnings("error::torch.jit.TracerWarning", "ignore:.*torch.jit.*deprecated")
@pytest.mark.parametrize("rows", [2, 3000])
def test_an_exported_actor_takes_any_batch(kind, rows):
    learner = build(kind, width=64)
    train(learner)
    policy, example = learner.as_export_module(), torch.randn(rows, support.OBS)
    any_batch = ({0: torch.export.Dim("batch")},)
    copies = [torch.export.export(policy, (example,), dynamic_shapes=any_batch).module()]
    if hasattr(torch.jit, "trace"):  # torch 2.16 has none.
        copies.append(torch.jit.trace(policy, example))
    for copy in copies:
        for obs in (torch.randn(7, support.OBS), torch.randn(4000, support.OBS)):
            expected = learner.actor.explore(learner.normalize_obs(obs), True)
            torch.testing.assert_close(copy(obs), expected)


@off_policy
def test_no_export_leaves_the_normaliser_out(kind):
    learner = build(kind, obs_normalization=True)
    train(learner)
    with pytest.raises(ValueError, match=r"learner\.as_export_module"):
        learner.actor.as_export_module()
    obs, count = 5 * torch.randn(7, support.OBS), int(learner.obs_normalizer.count)
    exported = torch.export.export(learner.as_export_module(), (obs,)).module()
    expected = learner.actor.explore(learner.normalize_obs(obs), True)
    torch.testing.assert_close(exported(obs), expected)
    assert not torch.allclose(expected, learner.actor.explore(obs, True))
    assert learner.obs_normalizer.count == count


@each_size
@pytest.mark.parametrize("place", ["hook", "instance", "class"])
def test_appos_values_come_from_the_whole_critic(envs, place, monkeypatch):
    learner, batch, latent = build("appo", width=256), rollout(envs=envs), MLPModel.get_latent
    if place == "hook":
        learner.critic.register_forward_hook(lambda _, __, value: 5 * value)
    elif place == "instance":
        learner.critic.get_latent = lambda *args: 5 * latent(learner.critic, *args)
    else:
        monkeypatch.setattr(MLPModel, "get_latent", lambda *args: 5 * latent(*args))
    values = learner.process_batch(batch)["values"]
    expected = learner.critic(as_input(batch["critic"].flatten(0, 1))).view_as(values)
    torch.testing.assert_close(values, expected)


@each_size
def test_appos_gaussian_hooks_get_a_deviation_for_every_row(envs):
    learner, shapes = build("appo"), set()
    learner._gaussian_entropy = lambda std: shapes.add(std.shape) or std.log().sum(-1)
    learner.update(learner.process_batch(rollout(steps=6, envs=envs)))
    assert shapes == {(6 * envs // learner.num_mini_batches, support.ACTIONS)}


def test_an_appo_subclass_may_train_a_deviation_that_depends_on_the_state():
    class Heteroscedastic(APPOLearner):
        def _actor_mean_std(self, obs):
            self.actor(as_input(obs), stochastic_output=True)
            return self.actor.output_mean, self.actor.output_std

    gaussian = {"class_name": "HeteroscedasticGaussianDistribution", "std_type": "log"}
    example, groups = as_input(torch.zeros(1, support.OBS)), {"all": ["policy"]}
    actor = MLPModel(example, groups, "all", support.ACTIONS, [8], distribution_cfg=gaussian)
    learner = Heteroscedastic(actor, support.models()[1])
    batch = learner.process_batch(rollout())
    assert torch.equal(batch["_old_sigma"], learner.target_actor.output_std)
    assert learner.update(batch)["Policy/mean_std"] == actor.output_std.mean().item()


@pytest.mark.parametrize("kind", KINDS)
def test_torchs_global_hooks_see_every_layer_and_step(kind):
    learner, seen = build(kind), set()
    with (
        register_module_forward_hook(lambda module, *_: seen.add(module)),
        register_optimizer_step_post_hook(lambda optimizer, *_: seen.add(optimizer)),
    ):
        train(learner)
    assert getattr(learner, "optimizer" if kind == "appo" else "actor_optimizer") in seen
    assert next(layer for layer in learner.actor.modules() if type(layer) is nn.Linear) in seen


def test_a_hook_before_a_layers_backward_runs():
    learner, seen = build("sac"), []
    learner.actor.net[3].register_full_backward_pre_hook(lambda *_: seen.append(1))
    train(learner)
    assert seen == [1]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("hooked", ["layer", "optimiser", "weight", "class", "own layer", "method"])
def test_no_graph_replays_past_a_users_code(kind, hooked, monkeypatch):
    learner, replays = build(kind), []
    # Recording needs a GPU. Deciding whether to replay does not.
    learner._graphs = SimpleNamespace(
        works=True, run=lambda step, rows, _: replays.append(1) or step(rows)
    )
    train(learner)
    assert replays
    replays.clear()
    last_layer = list(learner.actor.modules())[-1]
    if hooked == "layer":
        last_layer.register_forward_hook(lambda *_: None)
    elif hooked == "weight":
        next(learner.actor.parameters()).register_hook(lambda gradient: gradient)
    elif hooked == "class":
        descend = type(learner)._descend
        monkeypatch.setattr(type(learner), "_descend", lambda *a, **k: descend(*a, **k))
    elif hooked == "own layer":
        learner.actor.spare = type("Own", (nn.Module,), {"forward": lambda self, x: x})()
    elif hooked == "method":
        last_layer.extra_repr = lambda: ""
    else:
        optimizer = learner.optimizer if kind == "appo" else learner.actor_optimizer
        optimizer.register_step_pre_hook(lambda *_: None)
    train(learner)
    assert not replays


def test_flash_sacs_batch_norm_can_be_pruned():
    norm = UnitBatchNorm(2, eps=0)
    prune.custom_from_mask(norm, "weight", torch.tensor([1.0, 0.0]))
    assert norm(torch.full((1, 2), 3.0), False).tolist() == [[3, 0]]


def test_a_target_follows_its_own_critic_when_one_is_wrapped():
    learner = build("sac", tau=1.0)
    first = learner.qnet.qnets[0]
    first.net = nn.Sequential(first.net, nn.Dropout(0.01))
    train(learner)
    support.assert_same([*learner.qnet_target.parameters()], [*learner.qnet.parameters()])


@pytest.mark.parametrize("name", ["weight", "bias"])
@pytest.mark.parametrize("path", ["net.0", "net.1", "fc_mu"])
def test_a_parameter_that_is_made_a_buffer_still_counts(path, name):
    actor, obs = SACActor(3, 1, 16), torch.randn(5, 3)
    for weight in actor.parameters():
        nn.init.normal_(weight, std=0.5)
    expected, layer = actor(obs), actor.get_submodule(path)
    fixed = getattr(layer, name).detach()
    delattr(layer, name)
    layer.register_buffer(name, fixed)
    torch.testing.assert_close(actor(obs), expected)


def test_appos_target_has_not_seen_the_critics_share_of_a_common_normaliser():
    learner, batch = build("appo"), rollout(steps=6, envs=8)
    learner.critic = support.models()[0]
    learner.critic.mlp[-1], learner.critic.distribution = nn.Linear(16, 1), None
    learner.critic.obs_normalizer = learner.actor.obs_normalizer
    learner.process_batch(batch | {"critic": None, "last_critic": None})
    assert learner.target_actor.obs_normalizer.count == 7 * 8
    assert learner.actor.obs_normalizer.count == 2 * 7 * 8
