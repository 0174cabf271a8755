"""One env and one set of actions, seen by PPO's adapter and by APPO's collector."""

from functools import partial

import pytest
import torch

from tests.rl.adapters.rsl_rl.support import STEPS, config, make_runner
from tests.rl.contracts.envs import Counter, make_counter
from unilab.rl.algos.appo.behaviour import PolicyBehaviour
from unilab.rl.algos.appo.models import build_models, weights_of
from unilab.rl.runtime.collect.collector import Collector, CollectorJob


class Choosy(Counter):
    """Notes the calls that succeed. The method named by `needy` fails until `init_state`."""

    def __init__(self, num_envs, overrides):
        super().__init__(num_envs, overrides["kind"])
        self.calls, self.needy = overrides["calls"], overrides["needy"]

    def note(self, name):
        assert self.state is not None or name != self.needy
        self.calls.append(name)

    def init_state(self):
        self.note("init_state")
        return super().init_state()

    def reset(self, rows):
        self.note("reset")
        return super().reset(rows)

    def step(self, actions):
        self.note("step")
        return super().step(actions)


@pytest.mark.parametrize("kind", ["tensor", "numpy"])
@pytest.mark.parametrize(
    ("needy", "start"),
    [
        (None, ["reset"]),  # As every release of unilab-rl does.
        ("reset", ["init_state", "reset"]),
        ("step", ["reset", "init_state", "reset"]),
    ],
)
def test_appo_starts_with_a_reset_alone_if_the_env_can(kind, needy, start):
    overrides = {"kind": kind, "needy": needy, "calls": []}
    job = CollectorJob(Choosy, overrides, partial(PolicyBehaviour, config(), 0.9), 3, 2, 2, 1, 3)
    weights = weights_of(*build_models(config(), 2, 3, 1, "cpu"))
    rollout = Collector(job).collect(weights).tensors
    assert overrides["calls"] == [*start, "step", "step"]
    assert rollout["obs"][1].tolist() == [[1, 0], [1, 1]]


@pytest.mark.parametrize("kind", ["tensor", "numpy"])
@torch.inference_mode()
def test_ppo_and_appo_store_the_same_rollout(kind):
    ppo = make_runner(Counter(3, kind), config(gamma=0.9))
    job = CollectorJob(
        make_counter,
        {"kind": kind},
        partial(PolicyBehaviour, config(), 0.9),
        num_envs=3,
        num_steps=STEPS,
        obs_dim=2,
        action_dim=1,
        critic_dim=3,
    )
    collector = Collector(job)
    torch.manual_seed(2)
    appo = collector.collect(weights_of(ppo.alg.actor, ppo.alg.critic)).tensors

    torch.manual_seed(2)
    obs, time_outs = ppo.env.get_observations(), []
    for _ in range(STEPS):
        obs, reward, done, extras = ppo.env.step(ppo.alg.act(obs))
        ppo.alg.process_env_step(obs, reward, done, extras)
        time_outs.append(extras.get("time_outs", torch.zeros_like(done)))

    storage = ppo.alg.storage
    by_step = {
        "obs": storage.observations["policy"],
        "critic": storage.observations["critic"],
        "actions": storage.actions,
        "rewards": storage.rewards[..., 0],  # With the value of each final observation added.
        "dones": storage.dones[..., 0].float(),
        "truncated": torch.stack(time_outs).float(),
    }
    expected = {name: value.transpose(0, 1) for name, value in by_step.items()}
    expected.update(last_obs=obs["actor"], last_critic=obs["critic"])
    # This compares shapes, dtypes and devices too.
    torch.testing.assert_close({name: appo[name] for name in expected}, expected)
    assert 0 < appo["truncated"].sum() < appo["dones"].sum()
