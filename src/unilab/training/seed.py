"""Finding a run's seed in its config."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from unilab.rl.runtime.seed import apply_training_seed, check_seed


@dataclass(frozen=True)
class TrainingSeedInfo:
    """The seed that was asked for, the key that held it, and the seed that was used."""

    configured_seed: int | None
    configured_seed_source: str | None
    effective_seed: int | None

    def to_dict(self) -> dict[str, int | str | None]:
        """The fields, for a run record."""
        return asdict(self)


def _entry(node: Any, key: str) -> Any:
    return node.get(key) if isinstance(node, Mapping) else getattr(node, key, None)


def resolve_training_seed(cfg: Any) -> TrainingSeedInfo:
    """`algo.seed`, else `training.seed`, of a mapping, an OmegaConf config or a plain object."""
    for section in ("algo", "training"):
        value = _entry(_entry(cfg, section), "seed")
        if value is not None:
            seed = check_seed(value, f"{section}.seed")
            return TrainingSeedInfo(seed, f"{section}.seed", seed)
    return TrainingSeedInfo(None, None, None)


def apply_configured_training_seed(
    cfg: Any, *, torch_runtime: bool = True, cuda: bool = True
) -> TrainingSeedInfo:
    """Seed this process from its config."""
    info = resolve_training_seed(cfg)
    apply_training_seed(info.effective_seed, torch_runtime=torch_runtime, cuda=cuda)
    return info
