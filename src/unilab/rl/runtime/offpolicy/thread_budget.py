"""Shares the cores between a learner and its collector.

Left alone, each process takes a thread per core, and their spinning threads starve each other.
"""

import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.distributed.affinity import usable_cpus
from unilab.rl.runtime.distributed.context import current_dp_world_size, exported
from unilab.rl.runtime.settings import as_plain, positive_int

MAX_AUTO_THREADS = 8
_ROLES = ("learner", "collector")
_POOL_VARIABLES = ("OMP", "MKL", "OPENBLAS", "NUMEXPR", "TORCH")


def resolve_torch_thread_runtime(
    cfg: Any, *, cpu_count: int | None = None, collector_runs_beside: bool = True
) -> dict[str, Any]:
    """Turn `training.torch_threads`, or None, into plain numbers for each role.

    With `auto`, the learner gets this rank's cores less the collector's, and no more threads than
    torch is already limited to.
    """
    section = as_plain(vars(cfg) if hasattr(cfg, "__dict__") and not hasattr(cfg, "items") else cfg)
    cores = cpu_count or max(len(usable_cpus()) // current_dp_world_size(), 1)
    runtime: dict[str, Any] = {"cpu_count": cores}
    runtime |= {key: bool(section.pop(key, True)) for key in ("enabled", "set_env_vars")}
    if not runtime["enabled"]:
        return runtime

    def count(key: str, auto: int) -> int:
        value = section.pop(key, None)
        if value is None or str(value).lower() == "auto":
            return max(auto, 1)
        digits = str(value).removesuffix(".0")
        return positive_int(int(digits) if digits.isdigit() else value, f"torch_threads.{key}")

    collector = count("collector_num_threads", min(cores // 16, 4))
    spare = cores - collector if collector_runs_beside else cores
    ceiling = MAX_AUTO_THREADS if cpu_count else min(MAX_AUTO_THREADS, torch.get_num_threads())
    learner = count("learner_num_threads", min(spare, ceiling))
    for role, threads in zip(_ROLES, (learner, collector), strict=True):
        interop = count(f"{role}_num_interop_threads", 1)
        runtime[role] = {"num_threads": threads, "num_interop_threads": interop}
    runtime["compile_threads"] = count("compile_threads", min(cores // 32, 2))
    if section:
        raise SettingError(f"training.torch_threads has no setting {', '.join(section)}")
    return runtime


def _budget_of(runtime: Mapping[str, Any] | None, role: str) -> dict[str, int] | None:
    if role not in _ROLES:
        raise SettingError(f"a thread budget's role is learner or collector, not {role!r}")
    if not runtime or not runtime.get("enabled", True):
        return None
    return {**runtime[role], "compile_threads": runtime["compile_threads"]}


def _variables(runtime: Mapping[str, Any] | None, role: str) -> dict[str, str]:
    budget = _budget_of(runtime, role)
    if not runtime or not budget or not runtime.get("set_env_vars", True):
        return {}
    variables = {f"{pool}_NUM_THREADS": str(budget["num_threads"]) for pool in _POOL_VARIABLES}
    return variables | {"TORCHINDUCTOR_COMPILE_THREADS": str(budget["compile_threads"])}


def torch_thread_env(
    runtime: Mapping[str, Any] | None, *, role: str
) -> AbstractContextManager[None]:
    """Set a role's environment variables meanwhile, for a process started inside to inherit."""
    return exported(_variables(runtime, role))


def apply_torch_thread_runtime(
    runtime: Mapping[str, Any] | None, *, role: str, torch_module: Any = None
) -> dict[str, Any]:
    """Hold this process to a role's budget, and return that budget."""
    budget = _budget_of(runtime, role)
    if budget is None:
        return {"enabled": False, "role": role}
    os.environ.update(_variables(runtime, role))
    library = torch_module or torch
    library.set_num_threads(budget["num_threads"])
    if library.get_num_interop_threads() != budget["num_interop_threads"]:
        try:
            library.set_num_interop_threads(budget["num_interop_threads"])
        except RuntimeError:
            warnings.warn("torch's inter-op threads were fixed earlier, and stay", stacklevel=2)
    # Importing the compiler takes a second; if it comes later, it reads the variable.
    if (inductor := sys.modules.get("torch._inductor.config")) is not None:
        inductor.compile_threads = budget["compile_threads"]  # type: ignore[attr-defined]
    else:
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(budget["compile_threads"]))
    return {"enabled": True, "role": role, **budget}


@contextmanager
def learner_threads(runtime: Mapping[str, Any] | None) -> Iterator[None]:
    """Apply the learner's budget for the length of a run."""
    before = torch.get_num_threads()
    with torch_thread_env(runtime, role="learner"):
        apply_torch_thread_runtime(runtime, role="learner")
        try:
            yield
        finally:
            torch.set_num_threads(before)
