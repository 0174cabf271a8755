"""The settings that a checkpoint itself gives away, for when no config lies beside it."""

import re
from collections.abc import Mapping
from typing import Any

from unilab.rl.runtime.checkpoint import GROUPS_KEY
from unilab.training.config.merge import Config

State = Mapping[str, Any]


def settings_from_weights(algo: str, state: State) -> Config:
    """Sizes, normalisers, value ranges and activations."""
    if algo == "sac":
        return {"algo": _sac(state) | _normalizer(state)}
    if algo == "flashsac":
        return {"algo": _flash_sac(state) | _normalizer(state)}
    suffix = "_state_dict" if algo == "ppo" else ""
    models = {name: _mlp(state[name + suffix]) for name in ("actor", "critic")}
    for name, activation in state.get("activations", {}).items():
        models[name]["activation"] = str(activation)
    if "distribution.log_std_param" in state["actor" + suffix]:
        models["actor"]["distribution_cfg"] = {"std_type": "log"}
    return {"algo": models}


def recurrent_models(state: State) -> Config:
    """rsl-rl's recurrent models in a PPO checkpoint, which only a record could name otherwise."""
    return {"algo": {role: _rnn(state[f"{role}_state_dict"]) for role in ("actor", "critic")}}


def observation_groups(state: State) -> Config:
    """What PPO's actor and critic read."""
    groups = {role: list(map(str, state[GROUPS_KEY][role])) for role in ("actor", "critic")}
    return {"algo": {"obs_groups": groups}}


def rates_from_optimizers(algo: str, state: State) -> Config:
    """The learning rates and weight decay that the run was given, or else has come to."""

    def option(optimizer: str, name: str = "lr") -> float:
        group = state[optimizer]["param_groups"][0]
        return float(group.get(f"configured_{name}", group[name]))

    if algo == "sac":
        params = {
            "alpha_lr": option("alpha_optimizer"),
            "weight_decay": option("q_optimizer", "weight_decay"),
        }
        rates = {"actor_lr": option("actor_optimizer"), "critic_lr": option("q_optimizer")}
        return {"algo": rates | {"algo_params": params}}
    if algo == "flashsac":
        return {}
    rate = option("optimizer" if algo == "appo" else "optimizer_state_dict")
    return {"algo": {"algorithm": {"learning_rate": state.get("configured_learning_rate", rate)}}}


def _matching(weights: State, pattern: str) -> list[Any]:
    return [tensor for name, tensor in weights.items() if re.fullmatch(pattern, name)]


def _mlp(weights: State) -> Config:
    return {
        "hidden_dims": [len(layer) for layer in _matching(weights, r"mlp\.\d+\.weight")[:-1]],
        "obs_normalization": "obs_normalizer._mean" in weights,
    }


def _rnn(weights: State) -> Config:
    if not (layers := _matching(weights, r"rnn\.rnn\.weight_hh_l\d+")):
        return {}
    rows, width = layers[0].shape
    return {
        "class_name": "rsl_rl.models.RNNModel",
        "rnn_type": "lstm" if rows == 4 * width else "gru",  # Four gates, or three.
        "rnn_hidden_dim": width,
        "rnn_num_layers": len(layers),
    }


def _normalizer(state: State) -> Config:
    return {"obs_normalization": bool(state.get("obs_normalizer"))}


def _sac(state: State) -> Config:
    actor, critic = state["actor"], state["qnet"]
    support = critic["q_support"]
    return {
        "actor_hidden_dim": len(actor["net.0.weight"]),
        "critic_hidden_dim": len(critic["qnets.0.net.0.weight"]),
        "use_layer_norm": "net.1.weight" in actor,
        "critic_obs_normalization": "qnets.0.obs_normalizer._mean" in critic,
        "num_atoms": len(support),
        "scale_rewards": "reward_scale" in state,
        "algo_params": {
            "v_min": float(support[0]),
            "v_max": float(support[-1]),
            "num_q_networks": len(_matching(critic, r"qnets\.\d+\.net\.0\.weight")),
        },
    }


def _flash_sac(state: State) -> Config:
    actor, critic = state["actor"], state["critic"]
    support, block = critic["predictor.support"], r"encoder\.\d+\.norm1\.weight"
    return {
        "actor_hidden_dim": actor["post_norm.weight"].shape[-1],
        "critic_hidden_dim": critic["post_norm.weight"].shape[-1],
        "num_atoms": len(support),
        "algo_params": {
            "actor_num_blocks": len(_matching(actor, block)),
            "critic_num_blocks": len(_matching(critic, block)),
            "actor_noise_zeta_max": len(actor["zeta_cdf"]),
            "critic_min_v": float(support[0]),
            "critic_max_v": float(support[-1]),
            "normalize_reward": bool(state.get("reward_normalizer")),
        },
    }
