import os
from types import SimpleNamespace

import numpy as np
import pytest

from tests.rl.contracts.envs import Counter, make_counter
from unilab.rl.contracts import env as contract
from unilab.rl.contracts.dotted import resolve_dotted
from unilab.rl.contracts.errors import EnvContractError, SettingError
from unilab.rl.contracts.observations import get_obs_dims, split_obs_dict
from unilab.rl.contracts.probe import EnvContractProbe, get_env_dims, probe_env_contract
from unilab.rl.contracts.training_state import copy_training_state


def test_the_critic_falls_back_to_the_actors_group():
    assert split_obs_dict({"critic": "c", "obs": "o"}) == ("o", "c")
    assert split_obs_dict({"obs": "o"}) == ("o", "o")
    assert get_obs_dims({"obs": 4}) == (4, 4)


def test_a_probe_measures_one_env():
    assert probe_env_contract(make_counter, {"kind": "numpy"}) == EnvContractProbe(2, 1, 3, "cpu")
    assert get_env_dims(make_counter) == (2, 1, 3)


@pytest.mark.parametrize("shape", [None, (), (2, 2)])
def test_a_probe_refuses_other_actions_than_vectors_and_still_closes_the_env(shape):
    env = Counter(1)
    env.action_space.shape = shape
    with pytest.raises(EnvContractError, match="continuous vector"):
        probe_env_contract(lambda *_: env)
    assert env.closed


def test_capabilities_and_diagnostics_are_optional():
    assert contract.get_algo_capabilities(Counter()).joint_names is None
    assert contract.get_backend_runtime_diagnostics(Counter()) is None
    env = SimpleNamespace(
        algo_capabilities=contract.EnvAlgoCapabilities(joint_names=("hip",)),
        get_backend_runtime_diagnostics=lambda: {"available": True},
    )
    assert isinstance(env, contract.SupportsAlgoCapabilitiesProtocol)
    assert isinstance(env, contract.SupportsBackendDiagnosticsProtocol)
    assert isinstance(env.algo_capabilities, contract.EnvAlgoCapabilitiesProtocol)
    assert contract.get_algo_capabilities(env).joint_names == ("hip",)
    assert contract.get_backend_runtime_diagnostics(env) == {"available": True}


def test_an_env_meets_the_protocol_by_its_members_alone():
    env = Counter()
    assert not isinstance(env, contract.EnvProtocol)
    env.set_nan_guard = print
    assert isinstance(env, contract.EnvProtocol)
    assert isinstance(env.play_capabilities, contract.EnvPlayCapabilitiesProtocol)


def test_training_state_is_copied():
    state = {"levels": [1, 2.5, None], "地形": {"seen": 10**30}}
    copy = copy_training_state(state)
    assert copy == state
    assert copy["levels"] is not state["levels"]


def cycle():
    state = {}
    state["self"] = state
    return state


@pytest.mark.parametrize(
    "state", [None, {"a": (1,)}, {"a": {1: 2}}, {"a": float("nan")}, {"a": np.ones(2)}, cycle()]
)
def test_training_state_that_json_would_change_is_refused(state):
    with pytest.raises(EnvContractError, match="training state must be"):
        copy_training_state(state)


def test_dotted_paths_take_a_colon_or_a_dot():
    assert (
        resolve_dotted("os.path:join", "x") is resolve_dotted("os.path.join", "x") is os.path.join
    )


@pytest.mark.parametrize("path", ["", "no_such_module:f", "os:nothing", "a b"])
def test_a_bad_dotted_path_names_its_setting(path):
    with pytest.raises(SettingError, match=r"algo\.hook: cannot import"):
        resolve_dotted(path, "algo.hook")
