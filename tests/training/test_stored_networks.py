"""What a checkpoint's weights leave open, and the settings that say it."""

import pytest
import torch

import unilab
from tests.rl.contracts.envs import make_one_step
from tests.training.support import RUNS, tiny, train_tiny
from unilab.rl.contracts.errors import UnilabError
from unilab.training.plan import plan_run

pytestmark = pytest.mark.filterwarnings("ignore:.*has no run_config.json")

ENV = f"{__name__}:twin_groups"
READS_CRITIC = "algo.obs_groups={actor:[critic],critic:[critic]}"


def twin_groups(num_envs, overrides=None):
    """Two groups of one width."""
    obs = {"obs": torch.full((num_envs, 2), -1.0), "critic": torch.full((num_envs, 2), 3.0)}
    return make_one_step(num_envs, obs, {"obs": 2, "critic": 2})


@pytest.fixture(scope="module")
def reader_of_critic(tmp_path_factory):
    """The checkpoint as a script saves it, and its action by hand."""
    words = [READS_CRITIC, "algo.actor.obs_normalization=false"]
    summary = train_tiny("ppo", tmp_path_factory.mktemp("run"), *words, env=ENV)
    state = torch.load(summary["last_checkpoint"])
    del state["unilab_settings"], state["unilab_env"]
    actor = state["actor_state_dict"]
    hidden = (actor["mlp.0.weight"] @ torch.full((2,), 3.0) + actor["mlp.0.bias"]).tanh()
    return state, pytest.approx((actor["mlp.2.weight"] @ hidden + actor["mlp.2.bias"]).item())


def test_a_scripts_checkpoint_says_which_group_its_actor_read(reader_of_critic, tmp_path):
    state, action = reader_of_critic
    torch.save(state, path := tmp_path / "alone.pt")
    assert unilab.evaluate(path, env=ENV, episodes=1)["mean_return"] == action
    assert unilab.load(path, env=ENV)({"critic": [3, 3]})[0] == action


def test_an_old_checkpoint_needs_its_groups_named_if_two_would_fit(reader_of_critic, tmp_path):
    state, action = reader_of_critic
    old = {key: value for key, value in state.items() if not key.startswith("unilab_")}
    torch.save(old, path := tmp_path / "alone.pt")
    for use in (unilab.evaluate, unilab.load):
        with pytest.raises(UnilabError, match="have the same width"):
            use(path, env=ENV)
    with pytest.raises(UnilabError, match="have the same width"):
        unilab.train(env=ENV, resume=path, overrides=[f"training.log_dir={tmp_path / 'on'}"])
    assert unilab.evaluate(path, env=ENV, overrides=[READS_CRITIC])["mean_return"] == action


def test_an_actor_plays_in_an_env_that_lacks_its_critics_group(tmp_path):
    train_tiny("ppo", tmp_path, "algo.obs_groups={actor:[policy],critic:[critic]}", env=ENV)
    assert unilab.load(tmp_path, env="MountainCarContinuous-v0")([0, 0]).shape == (1,)


@pytest.mark.parametrize(("algo", "part"), [("ppo", "actor_state_dict"), ("appo", "actor")])
def test_a_layer_of_minus_one_is_as_wide_as_the_input(tmp_path, algo, part):
    width = "algo.actor.hidden_dims=[-1]"
    state = torch.load(train_tiny(algo, tmp_path / "run", width)["last_checkpoint"])
    assert state[part]["mlp.0.weight"].shape == (3, 3)
    del state["unilab_settings"]
    torch.save(state, path := tmp_path / "alone.pt")
    alone = unilab.load(path, overrides=[width])
    assert alone([1, 0, 0]) == unilab.load(tmp_path / "run")([1, 0, 0])
    with pytest.raises(UnilabError, match="above zero, or -1"):
        plan_run(algo, "Pendulum-v1", overrides=tiny(algo, None, "algo.actor.hidden_dims=[-2]"))


def test_horas_networks_are_refused_unless_settings_name_code_for_them(tmp_path):
    state = torch.load(RUNS / "sac" / "model_4.pt")
    state = {key: value for key, value in state.items() if not key.startswith("unilab_")}
    state["actor"] = dict.fromkeys(["priv_encoder.0.weight", "action_mean_head.weight"], 0)
    torch.save(state, path := tmp_path / "alone.pt")
    with pytest.raises(UnilabError, match="HORA's networks"):
        plan_run(env="Pendulum-v1", resume=path)
    plan = plan_run(env="Pendulum-v1", resume=path, overrides=["algo.runtime_resolver=own:resolve"])
    assert plan.cfg["algo"]["algo"] == "sac"
