"""The settings that follow from a Gymnasium env's spaces: discrete actions, and images."""

from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

from unilab.rl.contracts.env import EnvFactory
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.settings import own_copy
from unilab.training.config.merge import Config, value_at

CATEGORICAL = "unilab.rl.algos.common.discrete:CategoricalDistribution"
IMAGE_MODEL = "unilab.rl.adapters.rsl_rl.images:ImageModel"
_DISTRIBUTION = "algo.actor.distribution_cfg"


def is_image_model(cfg: Config, role: str) -> bool:
    return str(value_at(cfg, f"algo.{role}.class_name")).replace(":", ".") == IMAGE_MODEL.replace(
        ":", "."
    )


def settings_for_spaces(cfg: Config, given: Config, env: Any) -> Config:
    """A layer to go under those `given`. `env` is an id, a function or a `VectorEnv`."""
    from unilab.rl.adapters.gymnasium_spaces import choice_counts

    if (spaces := _spaces_of(env, cfg["env"])) is None:
        return {}
    observations, actions = spaces
    algo: Config = {}
    if is_image_model(cfg, "actor"):
        if str(observations.dtype) != "uint8":
            raise SettingError(f"ImageModel needs images of bytes, and the env has {observations}")
        image = {"image_shape": list(observations.shape), "obs_normalization": False}
        # As in Mnih et al. (2015). The default, tanh, was tuned for an MLP.
        algo["actor"] = {**image, "activation": "relu"}
        if is_image_model(cfg, "critic") or not value_at(given, "algo.critic.class_name"):
            algo["critic"] = {"class_name": IMAGE_MODEL, **image}
            if cnn := value_at(given, "algo.actor.cnn_cfg"):
                algo["critic"]["cnn_cfg"] = cnn
    if (counts := choice_counts(actions)) and not value_at(given, _DISTRIBUTION):
        distribution = {"class_name": CATEGORICAL, "counts": counts}
        algo.setdefault("actor", {})["distribution_cfg"] = distribution
    return {"algo": algo} if algo else {}


def refuse_idle_action_scale(cfg: Config, env: Any) -> None:
    from unilab.rl.adapters.gymnasium_spaces import actions_of

    spaces = cfg["env"]["action_scale"] is not None and _spaces_of(env, cfg["env"])
    if spaces and not actions_of(spaces[1], None).needs_scale:
        raise SettingError("env.action_scale has no effect unless an action has no bound")


def _spaces_of(env: Any, overrides: Config) -> tuple[Any, Any] | None:
    import gymnasium as gym

    if isinstance(env, gym.vector.VectorEnv):
        return env.single_observation_space, env.single_action_space
    options = {k: own_copy(v) for k, v in overrides.items() if k not in ("seed", "action_scale")}
    # An env that cannot be made says why once the run starts, and does not stop --print-config.
    with (
        suppress(Exception),
        closing(gym.make(env, **options) if isinstance(env, str) else env(**options)) as one,
    ):
        return one.observation_space, one.action_space
    return None


def make_fitting_env(
    factory: EnvFactory,
    distribution: Mapping[str, Any] | None,
    num_envs: int,
    overrides: Mapping[str, Any] | None = None,
) -> Any:
    """The factory's env, unless its actions are of another kind than `distribution` draws."""
    env = factory(num_envs, own_copy(overrides))
    if hasattr(env, "action_counts") and (problem := _misfit(env.action_counts, distribution)):
        env.close()
        raise SettingError(problem)
    return env


def _misfit(counts: list[int] | None, distribution: Mapping[str, Any] | None) -> str | None:
    if distribution is None:
        return "SAC and FlashSAC need continuous actions: use ppo or appo" if counts else None
    name = distribution["class_name"]
    if not counts:
        is_discrete = name.endswith(CATEGORICAL.partition(":")[2])
        return (
            "the policy has discrete actions, and the env continuous ones" if is_discrete else None
        )
    if "Gaussian" in name or (distribution.get("counts") or [sum(counts)]) != counts:
        return (
            f"the env has discrete actions, which need {_DISTRIBUTION}.class_name={CATEGORICAL} "
            f"and {_DISTRIBUTION}.counts={str(counts).replace(' ', '')}, with no other key there"
        )
    return None
