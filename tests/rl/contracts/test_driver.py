from types import SimpleNamespace

import pytest
import torch

from tests.rl.contracts.envs import Counter
from unilab.rl.contracts.driver import EnvDriver
from unilab.rl.contracts.errors import EnvContractError

both_kinds = pytest.mark.parametrize("kind", ["tensor", "numpy"])


def run(env, steps=3):
    driver = EnvDriver(env)
    driver.reset()
    return [driver.step(torch.full((env.num_envs, 1), 0.5)) for _ in range(steps)]


def test_a_reset_may_take_no_rows_and_completion_may_be_the_envs_own_figure():
    env = Counter(2, on_step=lambda env: env.state.info.update(completion=torch.ones(2)))
    env.reset = lambda: Counter.reset(env, None)
    assert run(env)[0].obs.tolist() == [[0, 1], [1, 1]]


@both_kinds
def test_steps_tell_termination_from_time_out_and_keep_the_final_observation(kind):
    first, second, third = run(Counter(2, kind))

    assert not first.any_done
    assert first.obs.tolist() == first.final_obs.tolist() == [[0, 1], [1, 1]]
    assert (second.terminated.tolist(), second.truncated.tolist()) == ([1, 0], [0, 0])
    assert second.obs.tolist() == [[0, 0], [1, 2]]
    assert second.final_obs.tolist() == [[0, 2], [1, 2]]
    assert (third.terminated.tolist(), third.truncated.tolist()) == ([0, 0], [0, 1])
    assert third.critic.tolist() == [[0, 1, 0.5], [1, 0, 0]]
    assert third.final_critic.tolist() == [[0, 1, 0.5], [1, 3, 0.5]]
    assert {t.dtype for t in (third.obs, third.final_critic, third.reward)} == {torch.float32}
    assert third.done.dtype == torch.bool


@both_kinds
def test_an_env_that_clips_in_place_leaves_the_sampled_actions_alone(kind):
    actions = torch.full((3, 1), 5.0)
    assert EnvDriver(Counter(3, kind)).step(actions).reward.tolist() == [1, 1, 1]
    assert actions.tolist() == [[5], [5], [5]]


def test_nothing_is_read_until_an_asynchronous_step_has_finished():
    def defer(env):
        finish = SimpleNamespace(wait_before_read=lambda stream: env.state.reward.fill_(9))
        env.state.info["completion"] = finish

    assert run(Counter(2, on_step=defer))[0].reward.tolist() == [9, 9]


def test_the_final_observation_may_be_in_info():
    def move(env):
        env.state.info["final_observation"] = env.state.final_observation
        env.state.final_observation = None

    assert run(Counter(2, "numpy", move))[2].final_obs[1].tolist() == [1, 3]


def test_without_a_final_observation_the_one_before_stands_in():
    env = Counter(2, on_step=lambda env: setattr(env.state, "final_observation", None))
    assert run(env)[2].final_obs.tolist() == [[0, 1], [1, 2]]


def test_without_a_critic_group_the_critic_sees_the_actors_input():
    env = Counter(2)
    env.obs_groups_spec = {"obs": 2}
    env._groups = lambda table: {"obs": torch.from_numpy(table[:, :2])}
    step = run(env)[2]
    assert step.critic.equal(step.obs)
    assert step.final_critic.tolist() == [[0, 1], [1, 3]]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: setattr(state, "reward", torch.zeros(1)), r"reward has shape \(1,\)"),
        (lambda state: state.obs.update(obs=torch.zeros(3, 5)), r"'obs' group has shape \(3, 5\)"),
        (lambda state: state.obs.pop("critic"), "'critic' group"),
        (lambda state: (state.final_observation or {}).pop("critic", 0), "has no 'critic' group"),
    ],
)
def test_a_broken_contract_is_named(damage, message):
    with pytest.raises(EnvContractError, match=message):
        run(Counter(on_step=lambda env: damage(env.state)))
