"""From what a user gives as an env to a factory of it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Union

from unilab.rl.contracts.dotted import make_named_env
from unilab.rl.contracts.env import EnvFactory
from unilab.rl.contracts.errors import SettingError
from unilab.rl.contracts.probe import ENV_KEY
from unilab.training import simulator
from unilab.training.config.merge import Config, value_at
from unilab.training.config.spaces import make_fitting_env

if TYPE_CHECKING:
    import gymnasium as gym

    from unilab.training.plan import Plan

Env = Union[str, Callable[..., "gym.Env"], "gym.vector.VectorEnv"]


def name_of(env: Env) -> str:
    """What a record calls the env. An object gets a name in brackets, which nothing can import."""
    if isinstance(env, str):
        return env
    if not (callable(env) or vector_size(env)):
        raise SettingError(
            "env must be a Gymnasium id, a function that makes a Gymnasium env, or a VectorEnv, "
            f"not a {type(env).__name__}. For one env, pass the function that makes it"
        )
    maker = getattr(env, "func", env)
    return f"<{getattr(maker, '__name__', type(maker).__name__).strip('<>')}>"


def vector_size(env: Any) -> int | None:
    """How many envs `env` holds, if it is a `VectorEnv`."""
    if env is None or isinstance(env, str):
        return None
    from gymnasium.vector import VectorEnv

    return env.num_envs if isinstance(env, VectorEnv) else None


def env_factory_of(plan: "Plan", device: str) -> EnvFactory:
    distribution = value_at(plan.cfg, "algo.actor.distribution_cfg")
    return partial(make_fitting_env, _factory(plan, device), distribution)


def _factory(plan: "Plan", device: str) -> EnvFactory:
    training = plan.cfg["training"]
    name = training["task_name"]
    if simulator.is_task(plan.cfg):
        backend, tensors = training["sim_backend"], training["collector_tensor_device"]
        return simulator.TaskEnvFactory(name, backend, device, tensors, training["nan_guard"])
    if names_a_factory(name):
        return partial(make_named_env, name)
    from unilab.rl.adapters.gymnasium import GymnasiumEnvFactory, borrow_vector_env

    if vector_size(plan.env_object):
        return partial(borrow_vector_env, plan.env_object)
    if name.startswith("<") and plan.env_object is None:
        raise SettingError(
            f"the run's env, {name}, was a Python object: pass it again as env=, or give --env"
        )
    return GymnasiumEnvFactory(name, plan.env_object, _trained_order(plan))


def _trained_order(plan: "Plan") -> list[tuple[str | int, ...]]:
    """The arrays of an observation as the checkpoint's networks take them, if it says."""
    with suppress(LookupError, TypeError):
        parts = value_at(plan.state, f"{ENV_KEY}.gymnasium.observation")
        return list(dict.fromkeys(tuple(part["path"]) for part in parts))
    return []


def is_gymnasium_id(cfg: Config) -> bool:
    name = cfg["training"]["task_name"]
    return not (simulator.is_task(cfg) or names_a_factory(name) or name.startswith("<"))


def names_a_factory(name: str) -> bool:
    """`module:factory` does. Gymnasium's own `module:Name-v0` is no Python name."""
    _, colon, attribute = name.partition(":")
    return bool(colon) and all(part.isidentifier() for part in attribute.split("."))


def is_same_env(name: str, other: str) -> bool:
    """An id that a script registered needs its `package:` in front on the command line."""
    short, long = sorted((name, other), key=len)
    return short == long or (long.partition(":")[2] == short and not names_a_factory(long))


def trained_action_scale(state: Mapping[str, Any]) -> float | None:
    """What a checkpoint's actions with no bound were multiplied by, unless that was 1."""
    with suppress(LookupError, TypeError, ValueError):
        if action := value_at(state, f"{ENV_KEY}.gymnasium.action"):
            from unilab.rl.adapters.gymnasium_spaces import described_scale

            return None if (scale := described_scale(action)) == 1 else scale
    return None


def env_overrides_of(cfg: Config) -> Config | None:
    return simulator.env_overrides(cfg) if simulator.is_task(cfg) else cfg["env"] or None
