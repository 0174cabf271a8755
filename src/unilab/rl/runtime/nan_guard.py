"""Stops a run at its first NaN or infinity, and keeps the evidence."""

import logging
import math
import os
import shutil
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from unilab.rl.contracts.errors import UnilabError
from unilab.rl.runtime.streams import Readback
from unilab.rl.runtime.tensor import to_numpy

logger = logging.getLogger(__name__)


class NonFiniteError(UnilabError, RuntimeError):
    """An env or a policy produced NaN or infinity."""


@dataclass
class NanGuardCfg:
    """Settings of the guard that an env is handed. Runners check for NaN with or without it."""

    enabled: bool = False
    buffer_size: int = 100
    max_envs_to_dump: int = 5
    output_dir: str | None = None


class NanGuard:
    """Lets an env remember its recent physics states, and dump them when a number goes bad."""

    def __init__(self, cfg: NanGuardCfg, num_envs: int, supports_state_playback: bool) -> None:
        self._cfg, self._num_envs = cfg, num_envs
        self._supports_state_playback = supports_state_playback
        self._states: deque[np.ndarray] = deque(maxlen=cfg.buffer_size)
        self._dumped = False

    def capture(self, physics_state: Any) -> None:
        if physics_state is not None:
            self._states.append(to_numpy(physics_state).copy())

    def check(self, obs: Mapping[str, Any], reward: Any, step: int = 0) -> np.ndarray | None:
        """The envs with a non-finite observation or reward, or None."""
        return self._find("observation or reward", [*obs.values(), reward], step)

    def check_ctrl(self, ctrl: Any, step: int = 0) -> np.ndarray | None:
        return self._find("control", [ctrl], step)

    def _find(self, what: str, values: list[Any], step: int) -> np.ndarray | None:
        if not self._cfg.enabled:
            return None
        envs = np.unique(np.concatenate([_bad_rows(value) for value in values])).astype(np.int32)
        if not envs.size:
            return None
        logger.warning("Non-finite %s at step %d in %s", what, step, _name_envs(envs))
        return envs

    def dump(self, nan_env_ids: Any, model_file: str, step: int) -> str | None:
        """Write the remembered states of the first bad envs, once, and return the file's path."""
        if self._dumped:
            return None
        self._dumped = True
        envs = to_numpy(nan_env_ids)
        kept = envs[: self._cfg.max_envs_to_dump]
        states = np.array(self._states)
        path = _write_dump(
            self._cfg.output_dir,
            step,
            states=states[:, kept] if states.ndim > 2 and kept.size else states,
            meta_num_envs_total=self._num_envs,
            meta_nan_env_ids=envs,
            meta_dumped_env_ids=kept,
            meta_buffer_size=self._cfg.buffer_size,
            meta_buffer_len=len(states),
            meta_model_file=model_file,
            meta_supports_state_playback=self._supports_state_playback,
        )
        if model_file and Path(model_file).is_file():
            shutil.copy(model_file, path.with_name(f"{path.stem}_model{Path(model_file).suffix}"))
        latest = path.with_name("nan_dump_latest.npz")
        latest.unlink(missing_ok=True)
        shutil.copy(path, latest)
        return str(path)


def attach_nan_guard(
    env: Any, cfg: NanGuardCfg | None, factory: Callable[..., Any] | None = None
) -> None:
    """Hand the env a guard of its own, if `cfg` asks for one."""
    if cfg is not None and cfg.enabled:
        playback = env.play_capabilities.supports_physics_state_playback
        guard = (factory or NanGuard)(cfg, num_envs=env.num_envs, supports_state_playback=playback)
        env.set_nan_guard(guard)


def require_finite(
    values: Mapping[str, torch.Tensor],
    *,
    step: int,
    dump_dir: str | os.PathLike[str] | None,
    first_env: int = 0,
    context: Mapping[str, torch.Tensor] | None = None,
) -> None:
    """Raise `NonFiniteError` unless all of `values`, which have a row per env, are finite.

    The dump holds the bad envs' rows of `values` and of `context`, such as the step's inputs.
    """
    # A finite sum settles it with one pass and one device synchronisation.
    if math.isfinite(sum(value.sum() for value in values.values())):
        return
    bad = {name: rows for name, value in values.items() if (rows := _bad_rows(value)).size}
    if not bad:
        return
    rows = np.unique(np.concatenate(list(bad.values())))
    everything = {**(context or {}), **values}
    evidence = {name: to_numpy(value)[rows] for name, value in everything.items()}
    where = f"{' and '.join(bad)} of {_name_envs(rows + first_env)}"
    message = f"NaN or infinity in {where} at step {step}"
    try:
        path = _write_dump(dump_dir, step, meta_nan_env_ids=rows + first_env, **evidence)
    except OSError as error:
        raise NonFiniteError(f"{message}. The evidence could not be saved: {error}") from None
    raise NonFiniteError(f"{message}. The evidence is in {path}")


class LateCheck:
    """Finds NaN and infinity in rollouts on a GPU without waiting for it, and so a little late.

    Until then, an env whose rollout is bad repeats its last good one, which is safe to learn from.
    """

    def __init__(self) -> None:
        self._last_good: torch.Tensor | None = None
        self._unread: deque[tuple[Readback, Callable[[], None]]] = deque()

    def admit(
        self, rollout: Mapping[str, torch.Tensor], raise_fault: Callable[[], None]
    ) -> dict[str, torch.Tensor]:
        """`rollout`, env first, made finite. If it was not, `raise_fault` is called later."""
        fields = [value.reshape(len(value), -1) for value in rollout.values()]
        rows = torch.cat(fields, dim=1)
        is_good = rows.abs().amax(1, keepdim=True) < math.inf
        self._unread.append((Readback(is_good), raise_fault))
        if self._last_good is None:
            self.read(wait=True)
        else:
            rows = rows.where(is_good, self._last_good)
        self._last_good = rows
        parts = zip(rollout.items(), rows.split([x.shape[1] for x in fields], 1), strict=True)
        return {name: part.view(value.shape) for (name, value), part in parts}

    def read(self, wait: bool) -> None:
        """Raise the first fault that the device has found so far, or with `wait` that it will."""
        while self._unread and (wait or self._unread[0][0].ready):
            is_good, raise_fault = self._unread.popleft()
            if not is_good.get().all():
                raise_fault()


def _bad_rows(value: Any) -> np.ndarray:
    array = to_numpy(value)
    return np.flatnonzero(~np.isfinite(array).reshape(len(array), -1).all(axis=1))


def _name_envs(envs: np.ndarray) -> str:
    shown = ", ".join(f"env {env}" for env in envs[:5])
    return shown if len(envs) <= 5 else f"{shown} and {len(envs) - 5} more"


def _write_dump(folder: str | os.PathLike[str] | None, step: int, **arrays: Any) -> Path:
    directory = Path(folder or "nan_dumps")
    directory.mkdir(parents=True, exist_ok=True)
    stem = f"nan_dump_{time.strftime('%Y%m%d_%H%M%S')}_step{step}"
    path, copies = directory / f"{stem}.npz", 1
    while path.exists():
        copies += 1
        path = directory / f"{stem}_{copies}.npz"
    np.savez(path, meta_detection_step=step, meta_timestamp=time.time(), **arrays)
    return path
