"""Choosing a torch device, and describing the machine for run records."""

import platform
import re
from pathlib import Path

import psutil
import torch

from unilab.rl.contracts.errors import SettingError

# What each name may mean, best first. A config that says `cuda` also runs on a Mac.
_CANDIDATES = {
    "cpu": ("cpu",),
    "gpu": ("cuda", "xpu", "mps"),
    "cuda": ("cuda", "mps"),
    "xpu": ("xpu",),
    "mps": ("mps",),
}


def _first_available(kinds: tuple[str, ...]) -> str | None:
    return next((kind for kind in kinds if getattr(torch, kind).is_available()), None)


def get_default_device() -> str:
    """The best kind of device that this machine has."""
    return _first_available(_CANDIDATES["gpu"]) or "cpu"


def resolve_torch_device_alias(device: str | None, *, default: str = "cpu") -> str:
    """The real device behind a name such as `gpu` or `cuda:1`. It never falls back to the CPU."""
    name = str(default if device is None else device)
    parts = re.fullmatch(r"([a-z]+)(?::([0-9]+))?", name.strip().lower())
    if parts is None or parts[1] not in _CANDIDATES:
        raise SettingError(
            f"{name!r} is not a device: use one of {', '.join(_CANDIDATES)}, or such as cuda:1"
        )
    kind = _first_available(_CANDIDATES[parts[1]])
    if kind is None:
        raise SettingError(f"device {name!r} is unavailable on this machine; 'cpu' always works")
    if parts[2] is None:
        return kind
    index, count = int(parts[2]), getattr(torch, kind).device_count()
    if index >= count:
        raise SettingError(f"device {name!r} does not exist: there are {count} of kind {kind}")
    return kind if kind in ("cpu", "mps") else f"{kind}:{index}"


def get_device_info_dict() -> dict[str, str]:
    """The platform, processor, memory and first GPU, as text."""
    info = {
        "platform": platform.platform(),
        "chip": _processor_name(),
        "cpu_total_cores": str(psutil.cpu_count(logical=False) or "unknown"),
        "cpu_performance_cores": "unknown",
        "cpu_efficiency_cores": "unknown",
        "gpu_name": "unknown",
        "memory": f"{psutil.virtual_memory().total / 2**30:.1f} GB",
    }
    if torch.cuda.is_available():
        gpu = torch.cuda.get_device_properties(0)
        info.update(gpu_name=gpu.name, gpu_memory=f"{gpu.total_memory // 2**20} MiB")
    return info


def _processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return model[1] if model else platform.processor() or "unknown"
