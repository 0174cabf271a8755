"""Whether an off-policy run's observations stay on the GPU or pass through the host."""

from dataclasses import dataclass
from enum import Enum

import torch

from unilab.rl.contracts.errors import SettingError

_HOST_STAGING = {
    "cpu": "cpu_no_device_transfer",
    "cuda": "cpu_ring_explicit_learner_actor_h2d_action_d2h",
}


class InferenceTransport(str, Enum):
    CUDA = "cuda"
    CPU = "cpu"


@dataclass(frozen=True)
class InferencePlacement:
    """The devices of the env, of the observations on their way, and of the learner."""

    mode: InferenceTransport
    env_device: str
    ring_device: str
    learner_device: str
    collector_tensor_native: bool
    staging_policy: str

    def manifest(self) -> dict[str, str]:
        names = ("env_device", "ring_device", "learner_device", "staging_policy")
        return {"mode": self.mode.value, **{name: getattr(self, name) for name in names}}


def canonical_device(name: str) -> torch.device:
    """A device that compares equal to other spellings of itself."""
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise SettingError(f"{name!r} is not a torch device") from None
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device() if torch.cuda.is_available() else 0)
    return device


def resolve_inference_placement(
    *,
    learner_device: str,
    transport: str | None = None,
    tensor_runtime: bool = False,
    tensor_runtime_device: str | None = None,
    env_tensor_native: bool | None = None,
    algo_name: str,
) -> InferencePlacement:
    """Settle one placement, and refuse requests that contradict each other.

    `env_tensor_native` says that the env's tensors are on CUDA. When it is unknown, any request
    for CUDA implies it.
    """
    asked = None if transport is None else str(transport).strip().lower()
    if asked not in (None, "cuda", "cpu"):
        raise SettingError(f"{algo_name}: inference transport must be cuda or cpu, not {asked!r}")
    native = env_tensor_native
    if native is None:
        native = tensor_runtime or tensor_runtime_device is not None or asked == "cuda"
    learner = canonical_device(learner_device)
    env = canonical_device(tensor_runtime_device or (str(learner) if native else "cpu"))
    mode = InferenceTransport(asked or ("cuda" if native else "cpu"))
    found = f"the env is on {env} and the learner on {learner}"
    if mode is InferenceTransport.CUDA:
        if learner.type != "cuda" or env != learner:
            raise SettingError(f"{algo_name}: CUDA inference needs one shared GPU, but {found}")
        return InferencePlacement(mode, str(env), str(env), str(env), True, "cuda_no_host_boundary")
    if native or env.type == "cuda":
        raise SettingError(f"{algo_name}: CPU inference needs an env on the CPU, but {found}")
    staging = _HOST_STAGING.get(learner.type, "cpu_ring_explicit_learner_device_copy")
    return InferencePlacement(mode, str(env), "cpu", str(learner), False, staging)
