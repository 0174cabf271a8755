"""Whether a resume changes the env, and the marks by which files of different envs are told apart.

The tag is None until a resume first changes the env, as it is in files from before there were tags.
"""

import copy
import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from enum import Enum
from functools import partial
from numbers import Number
from pathlib import PurePath
from types import FunctionType, MethodType
from typing import Any

from unilab.rl.contracts.probe import ENV_TAG_KEY
from unilab.training.config.merge import Config, value_at
from unilab.training.envs import is_same_env, vector_size

# Where a checkpoint holds a digest of an env that was given as a Python object.
OBJECT_KEY = "unilab_env_object"

_NAME = "training.task_name"
_THE_ENV = ("env", "reward", _NAME, "training.sim_backend")
_CONSTANT = Number | str | bytes | Enum
_DEEPEST = 8


def env_settings(settings: Config) -> Config:
    """A copy of those that make the env, by dotted key."""
    return {key: copy.deepcopy(value_at(settings, key)) or None for key in _THE_ENV}


def env_marks(
    before: Config, written: Config, public: Config, env_object: Any, state: Config
) -> dict[str, str]:
    """What a run's checkpoints say of its env. `before` and `state` are of the resumed run.

    `before` holds its `env_settings`.
    """
    digest = None if env_object is None else _digest(_of_env(env_object))
    # A record holds what an interpolation gave, and text that is escaped as it is in `written`.
    has_other_settings = before[_NAME] and not any(
        _are_same(before, env_settings(now)) for now in (written, public)
    )
    tag = state.get(ENV_TAG_KEY)
    if has_other_settings or state.get(OBJECT_KEY, digest) != digest:
        tag = _digest([tag, digest, *(value_at(public, key) for key in _THE_ENV)])
    marks = {ENV_TAG_KEY: tag, OBJECT_KEY: digest}
    return {key: mark for key, mark in marks.items() if isinstance(mark, str)}


def _are_same(before: Config, now: Config) -> bool:
    is_same_name = is_same_env(str(before[_NAME]), str(now[_NAME]))
    return is_same_name and all(before[key] == now[key] for key in _THE_ENV if key != _NAME)


def _digest(description: object) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()


def _of_env(env: Any) -> object:
    if not vector_size(env):
        return _described(env)
    from unilab.rl.adapters.gymnasium_wrappers import rows_of

    spec = getattr(rows[0], "spec", None) if (rows := rows_of(env)) else env.spec
    return _described(spec and [spec.id, spec.kwargs, spec.max_episode_steps])


def _described(value: Any, depth: int = 0) -> object:
    """Plain data that is the same in every process. An object of no known kind is its type."""
    if value is None or isinstance(value, _CONSTANT | PurePath):
        return str(value)
    if depth >= _DEEPEST:  # A value may hold itself.
        return None
    inner = partial(_described, depth=depth + 1)
    if isinstance(value, Mapping):
        return sorted(repr((inner(key), inner(item))) for key, item in value.items())
    if isinstance(value, Sequence):
        return list(map(inner, value))
    if isinstance(value, partial):
        return inner([value.func, value.args, value.keywords])
    # What a function captures is left out, as that may be a run's name, which each start changes.
    if isinstance(value, FunctionType | MethodType | type):
        return value.__name__
    if dataclasses.is_dataclass(value):
        return inner({f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)})
    return inner(value.tolist()) if hasattr(value, "tolist") else type(value).__name__
