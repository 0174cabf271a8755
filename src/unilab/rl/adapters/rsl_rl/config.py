"""PPO configs written with one `policy:` section, in the layout that rsl-rl 5 and 6 read."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from omegaconf import OmegaConf

from unilab.rl.contracts.errors import SettingError

# Old configs carry these under `algorithm:`. They never reached rsl-rl, which would reject them.
UNUSED_ALGORITHM_KEYS = (
    "adaptive_kl_beta",
    "adaptive_lr_decay",
    "adaptive_lr_growth",
    "adaptive_lr_update_interval",
    "disable_finite_checks",
    "finite_check_interval",
    "metrics_interval",
    "target_kl_stop",
    "warmup_finite_check_interval",
    "warmup_metrics_interval",
    "warmup_strict_iters",
)
POLICY_KEYS_READ = ("actor_hidden_dims", "critic_hidden_dims", "activation", "init_noise_std")
_RNN_KEYS = ("rnn_type", "rnn_hidden_dim", "rnn_num_layers")
_DISTRIBUTIONS = "rsl_rl.modules.distribution"
_RECURRENT_NOTE = (
    "policy.class_name ActorCriticRecurrent builds recurrent models. unilab-rl built MLPs for it: "
    "to repeat such a run or load its checkpoints, write ActorCritic"
)


def normalize_ppo_train_cfg(train_cfg: Mapping[str, Any]) -> dict[str, Any]:
    """A copy with `actor:` and `critic:` sections. One warning names the keys that do nothing."""
    is_node = OmegaConf.is_config(train_cfg)
    cfg: Any = OmegaConf.to_container(train_cfg, resolve=True) if is_node else deepcopy(train_cfg)
    algorithm = cfg.get("algorithm") or {}
    unused = [key for key in UNUSED_ALGORITHM_KEYS if key in algorithm]
    for key in unused:
        del algorithm[key]
    dropped = [f"algorithm.{key}" for key in unused]

    if not ("actor" in cfg and "critic" in cfg) and (policy := cfg.pop("policy", None)) is not None:
        normalize = bool(cfg.get("empirical_normalization"))
        if str(policy.get("class_name")).rpartition(".")[2] == "ActorCriticRecurrent":
            cfg.update(_take_recurrent_models(policy, normalize))
            warnings.warn(_RECURRENT_NOTE, stacklevel=2)
        else:
            _refuse_other_models(policy, normalize)
            cfg.update(_take_models(policy, normalize))
        dropped += [f"policy.{key}" for key, value in policy.items() if value != "ActorCritic"]
        groups = cfg.get("obs_groups") or {}
        if "actor" not in groups and (default := groups.pop("default", None)):
            groups["actor"] = list(default)

    if dropped:
        warnings.warn(f"PPO config keys that have no effect: {', '.join(dropped)}", stacklevel=2)
    return cfg


def _refuse_other_models(policy: Mapping[str, Any], normalize: bool) -> None:
    """unilab-rl built two MLPs whatever these said, so neither reading of them is safe."""
    built = {
        "class_name": "ActorCritic",
        "actor_obs_normalization": normalize,
        "critic_obs_normalization": normalize,
        "noise_std_type": "scalar",
        "state_dependent_std": False,
    }
    for key, value in built.items():
        asked = policy.get(key)
        if asked is not None and str(asked).rpartition(".")[2] != str(value):
            raise SettingError(
                f"policy.{key} is {asked}, but unilab-rl trained as if it were {value}. Remove it "
                "to train as before. To get what it asks for, write `actor:` and `critic:` "
                "sections, with class_name (MLPModel or RNNModel), obs_normalization and, for "
                "the actor, distribution_cfg"
            )


def _take_models(policy: dict[str, Any], normalize: bool) -> dict[str, dict[str, Any]]:
    """The two model sections, made of the keys that this removes from `policy`."""
    shared = {
        "class_name": "rsl_rl.models.MLPModel",
        "activation": policy.pop("activation", "elu"),
        "obs_normalization": normalize,
    }
    actor_dims = policy.pop("actor_hidden_dims", [512, 256, 128])
    distribution = {
        "class_name": f"{_DISTRIBUTIONS}.GaussianDistribution",
        "init_std": float(policy.pop("init_noise_std", 1.0)),
        "std_type": "scalar",
    }
    return {
        "actor": shared | {"hidden_dims": actor_dims, "distribution_cfg": distribution},
        "critic": shared | {"hidden_dims": policy.pop("critic_hidden_dims", list(actor_dims))},
    }


def _take_recurrent_models(policy: dict[str, Any], normalize: bool) -> dict[str, dict[str, Any]]:
    """The same for `ActorCriticRecurrent`, with each key read as rsl-rl 2 and 3 read it."""
    models = _take_models(policy, normalize)
    del policy["class_name"]
    if "rnn_hidden_size" in policy and "rnn_hidden_dim" not in policy:  # Its name up to rsl-rl 2.2.
        policy["rnn_hidden_dim"] = policy.pop("rnn_hidden_size")
    memory = {key: policy.pop(key) for key in _RNN_KEYS if key in policy}
    for role, model in models.items():
        model.update(memory, class_name="rsl_rl.models.RNNModel")
        if isinstance(own := policy.pop(f"{role}_obs_normalization", None), bool):
            model["obs_normalization"] = own
    distribution = models["actor"]["distribution_cfg"]
    distribution["std_type"] = policy.pop("noise_std_type", None) or "scalar"
    if policy.pop("state_dependent_std", False):
        distribution["class_name"] = f"{_DISTRIBUTIONS}.HeteroscedasticGaussianDistribution"
    return models
