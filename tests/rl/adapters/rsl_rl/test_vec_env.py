from types import SimpleNamespace

import pytest
import torch

from tests.rl.adapters.rsl_rl.support import Curriculum
from tests.rl.contracts.envs import Counter
from unilab.rl.adapters.rsl_rl.vec_env import RslRlVecEnvAdapter, get_policy_obs_dims
from unilab.rl.contracts.errors import EnvContractError, SettingError

both_kinds = pytest.mark.parametrize("kind", ["tensor", "numpy"])
ACTIONS = torch.full((2, 1), 0.5)


@both_kinds
def test_an_env_put_in_the_adapters_place_is_the_one_stepped(kind):
    old, new = Counter(2), Counter(2, kind)
    adapter = RslRlVecEnvAdapter(old)
    adapter.env = new
    obs, *_ = adapter.step(ACTIONS)
    assert (old.steps, new.steps) == (0, 1)
    assert obs["policy"].equal(adapter.get_observations()["policy"])
    assert list(range(adapter.max_episode_length)) == [0, 1, 2]


@both_kinds
def test_only_time_outs_carry_a_final_observation(kind):
    env = RslRlVecEnvAdapter(Counter(2, kind))
    first, second, third = (env.step(ACTIONS) for _ in range(3))

    assert first[0]["policy"].tolist() == first[0]["actor"].tolist() == [[0, 1], [1, 1]]
    assert first[3] == {}
    assert second[2].tolist() == [True, False]
    assert {key: value.tolist() for key, value in second[3].items()} == {"time_outs": [0, 0]}
    assert third[3]["time_outs"].tolist() == [False, True]
    assert third[3]["time_out_bootstrap_obs"]["critic"][1].tolist() == [1, 3, 0.5]
    assert (env.episode_lengths.tolist(), env.episode_returns.tolist()) == ([1, 0], [0.5, 0])
    assert env.get_privileged_observations().equal(third[0]["critic"])


@both_kinds
def test_staggered_episode_lengths_reach_the_env(kind):
    env = RslRlVecEnvAdapter(Counter(2, kind))
    assert env.max_episode_length == 3
    env.episode_length_buf = torch.tensor([0.0, 2.0])
    assert env.step(ACTIONS)[3]["time_outs"].tolist() == [False, True]


@pytest.mark.parametrize("stale", [9.0, torch.nan])
def test_a_tensor_env_starts_from_its_reset_even_if_it_leaves_state_alone(stale):
    inner = Counter(2)
    inner.init_state().obs = {"obs": torch.full((2, 2), stale), "critic": torch.full((2, 3), 9.0)}
    assert RslRlVecEnvAdapter(inner).get_observations()["actor"].tolist() == [[0, 0], [1, 0]]


@both_kinds
def test_observations_follow_an_env_that_a_script_steps_itself(kind):
    inner = Counter(2, kind)
    inner.reset = lambda _: ({"obs": inner._out(inner.table[:, :2].copy())}, {})
    env = RslRlVecEnvAdapter(inner)
    inner.step(inner._out(ACTIONS.numpy()))
    assert env.get_observations()["actor"].tolist() == [[0, 1], [1, 1]]


@pytest.mark.parametrize(
    ("mode", "row"), [("flat", [7, 1, 0]), ("auto", [7, 1, 0]), ("actor", [1, 0])]
)
def test_further_groups_join_the_policy_input_in_the_envs_order(mode, row):
    inner = Counter(2)
    groups = inner._groups
    inner._groups = lambda table: {"command": torch.full((2, 1), 7), **groups(table)}
    inner.obs_groups_spec["command"] = 1
    env = RslRlVecEnvAdapter(inner, policy_obs_mode=mode)

    assert get_policy_obs_dims(inner.obs_groups_spec) == (2, 3)
    assert env.get_observations()["policy"][1].tolist() == row
    assert env.num_obs == len(row)


def test_an_env_may_have_no_time_limit():
    inner = Counter()
    inner.cfg = SimpleNamespace(max_episode_seconds=float("inf"), ctrl_dt=0.1)
    assert RslRlVecEnvAdapter(inner).max_episode_length == float("inf")


def test_an_unknown_mode_is_refused():
    with pytest.raises(SettingError, match="policy_obs_mode"):
        RslRlVecEnvAdapter(Counter(), policy_obs_mode="all")


def test_a_subclass_receives_the_envs_own_arrays():
    class Doubled(RslRlVecEnvAdapter):
        def _policy_obs(self, obs):
            return torch.from_numpy(2 * obs["obs"]).float()

    assert Doubled(Counter(2, "numpy")).step(ACTIONS)[0]["policy"].tolist() == [[0, 2], [2, 2]]


def test_a_subclass_may_build_its_own_groups_with_or_without_info():
    class WithInfo(RslRlVecEnvAdapter):
        def _obs_to_tensordict(self, obs, info=None):
            return info

    class Without(RslRlVecEnvAdapter):
        def _obs_to_tensordict(self, obs):
            return sorted(obs)

    inner = Counter(2, on_step=lambda env: env.state.info.update(mass=2))
    assert WithInfo(inner).step(ACTIONS)[0] == {"mass": 2}
    assert Without(inner).step(ACTIONS)[0] == ["critic", "obs"]


def test_a_log_that_the_env_reuses_is_kept_for_each_step():
    log = {}

    def write_log(env):
        log["steps"] = env.steps
        env.state.info["log"] = log

    env = RslRlVecEnvAdapter(Counter(2, on_step=write_log))
    assert [env.step(ACTIONS)[3]["log"] for _ in range(2)] == [{"steps": 1}, {"steps": 2}]


def test_training_state_goes_to_the_env_or_is_refused():
    env = RslRlVecEnvAdapter(Curriculum())
    env.import_training_state({"steps": 4})
    assert env.export_training_state() == {"steps": 4}
    with pytest.raises(EnvContractError, match="no import_training_state"):
        RslRlVecEnvAdapter(Counter()).import_training_state({"steps": 4})
