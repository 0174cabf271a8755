"""Env factories that can be sent to a worker process."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from unilab.rl.contracts.dotted import make_named_env, resolve_dotted
from unilab.rl.contracts.env import EnvProtocol


@dataclass(frozen=True)
class ImportedEnvFactory:
    """The `EnvFactory` at `module:name`. Only the path is pickled, so a lambda works too."""

    path: str

    def __post_init__(self) -> None:
        resolve_dotted(self.path, "env", takes=("num_envs", "overrides"))

    def __call__(self, num_envs: int, overrides: Mapping[str, Any] | None = None) -> EnvProtocol:
        return make_named_env(self.path, num_envs, overrides)
