from copy import deepcopy
from types import SimpleNamespace

import pytest
from omegaconf import OmegaConf

from unilab.rl.adapters.rsl_rl.config import normalize_ppo_train_cfg
from unilab.rl.adapters.rsl_rl.resolution import RslRlPPORuntime, resolve_rsl_rl_ppo_runtime
from unilab.rl.contracts.errors import SettingError

OLD = {
    "empirical_normalization": True,
    "obs_groups": {"default": ["policy"]},
    "policy": {
        "class_name": "ActorCritic",
        "actor_hidden_dims": [4],
        "init_noise_std": 2,
        "noise_std_type": "scalar",
    },
    "algorithm": {"gamma": 0.9, "metrics_interval": 8},
}


@pytest.mark.parametrize("make", [deepcopy, OmegaConf.create])
def test_the_policy_section_becomes_two_models_with_one_warning(make):
    with pytest.warns(UserWarning) as caught:
        cfg = normalize_ppo_train_cfg(given := make(OLD))

    (warning,) = caught
    assert str(warning.message).endswith(": algorithm.metrics_interval, policy.noise_std_type")
    assert given == OLD
    assert "policy" not in cfg
    assert (cfg["algorithm"], cfg["obs_groups"]) == ({"gamma": 0.9}, {"actor": ["policy"]})
    assert cfg["actor"].pop("distribution_cfg")["init_std"] == 2.0
    assert cfg["actor"] == cfg["critic"]
    assert cfg["critic"] == {
        "class_name": "rsl_rl.models.MLPModel",
        "hidden_dims": [4],
        "activation": "elu",
        "obs_normalization": True,
    }


@pytest.mark.filterwarnings("error")
def test_a_current_config_is_unchanged():
    cfg = {"actor": {"hidden_dims": [1]}, "critic": {}, "algorithm": {"gamma": 0.9}}
    assert normalize_ppo_train_cfg(cfg) == cfg


def choose(cfg):
    return cfg["answer"]


def resolve(**cfg):
    return resolve_rsl_rl_ppo_runtime(cfg, default_wrapper_cls=int)


@pytest.mark.parametrize("separator", [":", "."])
def test_a_resolver_picks_the_classes(separator):
    answer = SimpleNamespace(wrapper_cls=str, runner_cls=float)
    path = f"{__name__}{separator}choose"
    assert resolve(runtime_resolver=path, answer=answer) == RslRlPPORuntime(str, float)
    assert resolve(runtime_resolver="") == RslRlPPORuntime(int)


@pytest.mark.parametrize("answer", [None, SimpleNamespace(wrapper_cls=str, runner_cls="Runner")])
def test_a_resolvers_bad_answer_is_refused(answer):
    with pytest.raises(SettingError, match="must return"):
        resolve(runtime_resolver=f"{__name__}:choose", answer=answer)


def test_a_runtime_without_a_resolver_is_refused():
    with pytest.raises(SettingError, match="runtime_impl"):
        resolve(runtime_impl="mine")
