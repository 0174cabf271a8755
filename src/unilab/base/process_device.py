"""Binding a GPU simulator to the device of the learner that it feeds."""

from collections.abc import Callable

from unilab.rl.contracts.errors import SettingError

_GPU_BACKENDS = ("mjwarp", "newton")


def resolve_backend_process_device(backend_type: str, learner_device: str | None) -> str | None:
    """The CUDA device that this simulator must share with the learner, or None if it needs none."""
    if backend_type not in _GPU_BACKENDS:
        return None
    device = str(learner_device).strip()
    if device.lower().partition(":")[0] != "cuda":
        raise SettingError(
            f"{backend_type} runs on the learner's CUDA device, and the learner has {device}"
        )
    return device


def configure_backend_process_device(
    backend_type: str,
    learner_device: str | None,
    *,
    bind_device: Callable[[str], str | None] | None = None,
) -> str | None:
    """Call the simulator's own `bind_device` if it needs a device, and return its answer."""
    device = resolve_backend_process_device(backend_type, learner_device)
    if device is None:
        return None
    if bind_device is None:
        raise SettingError(f"{backend_type} must be bound to {device}: pass its bind_device")
    return bind_device(device)
