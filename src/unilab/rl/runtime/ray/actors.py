"""The one place that creates Ray actors, and the way to wait for them."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from unilab.rl.contracts.errors import UnilabError
from unilab.rl.runtime.ray.api import RayError, ray, require_session

# uvloop has hung async actors.
RAY_DEFAULT_ENV_VARS = {"RAY_USE_UVLOOP": "0"}


def add_default_ray_env_vars(env_vars: Mapping[str, str] | None = None) -> dict[str, str]:
    """`env_vars` on top of the defaults: the caller's value wins."""
    return {**RAY_DEFAULT_ENV_VARS, **(env_vars or {})}


def create_actor(
    cls: type, *args: Any, env_vars: Mapping[str, str] | None = None, **options: Any
) -> Any:
    """Start `cls(*args)` as an actor. `options` are Ray's, such as `num_cpus`.

    Ray reads these variables as the worker starts, so they go into its `runtime_env`. A default
    also yields to the user's shell and to the `runtime_env` of the job.
    """
    require_session()
    runtime_env = dict(options.pop("runtime_env", None) or {})
    ambient = {**os.environ, **ray.get_runtime_context().runtime_env.get("env_vars", {})}
    chosen = {name: ambient[name] for name in RAY_DEFAULT_ENV_VARS if name in ambient}
    chosen |= {**runtime_env.get("env_vars", {}), **(env_vars or {})}
    runtime_env["env_vars"] = add_default_ray_env_vars(chosen)
    return ray.remote(cls).options(runtime_env=runtime_env, **options).remote(*args)


def gather(calls: Sequence[Any]) -> list[Any]:
    """The results of actor calls, in order. The first failure is raised without waiting for the
    others, which may be stuck in a collective with the actor that failed."""
    results, pending = {}, list(calls)
    try:
        while pending:
            (done,), pending = ray.wait(pending)
            results[done] = ray.get(done)
    except ray.exceptions.RayTaskError as error:
        for call in pending:
            call.future()  # Or Ray prints the same failure again for every other rank.
        if isinstance(error.cause, UnilabError):
            raise error.cause from None
        raise
    except ray.exceptions.RayError as error:
        raise RayError(f"a Ray actor was lost: {error}") from error
    return [results[call] for call in calls]
