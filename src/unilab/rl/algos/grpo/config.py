"""GRPO's settings, typed and checked before any process starts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.ray.plan import GpuPlan, plan_gpus
from unilab.rl.runtime.router_replay.config import ENGINES, actor_strategy, resolve_router_replay

LOSS_MODES = ("seq-mean-token-mean", "token-mean")
DTYPES = ("float32", "bfloat16")
_ABOVE_ZERO = """actor.lr actor.clip_ratio actor.clip_ratio_low actor.clip_ratio_high
    actor.tis_imp_ratio_cap actor.advantage_epsilon actor.max_grad_norm actor.global_batch_size
    actor.max_tokens_per_gpu rollout.max_new_tokens rollout.temperature rollout.top_p
    rollout.max_num_seqs"""


@dataclass
class TorchEngineConfig:
    router_replay: dict[str, Any] = field(default_factory=lambda: {"mode": "disabled"})


@dataclass
class ActorConfig:
    strategy: str = "torch"
    torch: TorchEngineConfig = field(default_factory=TorchEngineConfig)
    workers: int = 1
    lr: float = 1e-3
    clip_ratio: float = 0.2
    clip_ratio_low: float | None = None
    clip_ratio_high: float | None = None
    kl_loss_coef: float = 0.0
    tis_imp_ratio_cap: float | None = None
    loss_agg_mode: str = "seq-mean-token-mean"
    advantage_epsilon: float = 1e-6
    max_grad_norm: float = 1.0
    global_batch_size: int = 64
    max_tokens_per_gpu: int = 4096
    dtype: str | None = None
    gradient_checkpointing: bool = False
    fsdp: bool = False


@dataclass
class RolloutConfig:
    workers: int | None = None
    prompts: int = 16
    n: int = 8
    max_new_tokens: int = 256
    temperature: float = 1.0
    top_p: float = 1.0
    stop: list[str] = field(default_factory=list)
    stop_token_ids: list[int] = field(default_factory=list)
    max_num_seqs: int = 256
    use_cuda_graph: bool = False
    reward_key: str | None = None
    enable_rollout_routing_replay: bool | None = None


@dataclass
class RayConfig:
    address: str | None = None


@dataclass
class TrainingConfig:
    seed: int = 0
    device: str = "cpu"
    colocate: bool = False
    offload_train: bool | None = None
    offload_rollout: bool | None = None
    ray: RayConfig = field(default_factory=RayConfig)


@dataclass
class GrpoConfig:
    actor: ActorConfig = field(default_factory=ActorConfig)
    rollout: RolloutConfig = field(default_factory=RolloutConfig)
    training: TrainingConfig = field(default_factory=TrainingConfig)

    @property
    def replay_mode(self) -> str:
        return self.actor.torch.router_replay["mode"]

    @property
    def rollouts_record_routes(self) -> bool:
        return self.replay_mode == "R3" or bool(self.rollout.enable_rollout_routing_replay)

    @property
    def plan(self) -> GpuPlan:
        colocate, engines = self.training.colocate, self.rollout.workers
        return plan_gpus(
            self.actor.workers,
            1 if engines is None and not colocate else engines,
            mode="colocated" if colocate else "separate",
            offload_train=self.training.offload_train,
            offload_rollout=self.training.offload_rollout,
        )


def load_grpo_config(settings: Mapping[str, Any]) -> GrpoConfig:
    """Fill in the defaults. `actor` and `rollout` may sit under verl's `actor_rollout_ref`."""
    try:
        given = _without_prefix(settings)
        resolve_router_replay(given)
        if (strategy := actor_strategy(given)) != "torch":
            raise SettingError(
                f"actor.strategy is {strategy!r}, and this library ships no such engine. To train "
                "here, set actor.strategy=torch and actor.torch.router_replay.mode"
            )
        for unused_engine in set(ENGINES) - {"torch"}:
            given["actor"].pop(unused_engine, None)
        config = cast(GrpoConfig, OmegaConf.to_object(OmegaConf.merge(GrpoConfig, given)))
    except OmegaConfBaseException as error:
        raise SettingError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    _check(config)
    return config


def _without_prefix(settings: Mapping[str, Any]) -> dict[str, Any]:
    given = cast(dict, OmegaConf.to_container(OmegaConf.create(dict(settings)), resolve=True))
    prefixed = given.pop("actor_rollout_ref", {})
    for name, section in {"actor_rollout_ref": prefixed, **given}.items():
        if not isinstance(section, dict):
            raise SettingError(f"{name} must be a mapping of settings, not {section!r}")
    return cast(dict, OmegaConf.to_container(OmegaConf.merge({"actor": {}}, prefixed, given)))


def _check(config: GrpoConfig) -> None:
    from unilab.rl.runtime.seed import check_seed  # Not sooner, as it imports torch.

    actor, rollout = config.actor, config.rollout
    for key in _ABOVE_ZERO.split():
        if (value := attrgetter(key)(config)) is not None and not value > 0:
            raise SettingError(f"{key} must be above 0, not {value}")
    if not actor.kl_loss_coef >= 0:
        raise SettingError(f"actor.kl_loss_coef must be 0 or more, not {actor.kl_loss_coef}")
    if rollout.top_p > 1:
        raise SettingError(f"rollout.top_p must be at most 1, not {rollout.top_p}")
    if "" in rollout.stop:
        raise SettingError("rollout.stop holds an empty text, which would end every response")
    for key, choices in (("actor.loss_agg_mode", LOSS_MODES), ("actor.dtype", DTYPES)):
        if (value := attrgetter(key)(config)) not in (None, *choices):
            raise SettingError(f"{key} must be {' or '.join(choices)}, not {value!r}")
    if actor.fsdp and actor.workers < 2:
        raise SettingError("actor.fsdp shards the model over the trainers: raise actor.workers")
    if rollout.n < 2:
        raise SettingError("rollout.n must be at least 2: a prompt's rollouts are compared")
    if rollout.prompts * rollout.n < actor.global_batch_size:
        raise SettingError(
            f"rollout.prompts={rollout.prompts} times rollout.n={rollout.n} cannot fill one step "
            f"of actor.global_batch_size={actor.global_batch_size} groups"
        )
    if actor.global_batch_size < len(config.plan.actor):
        raise SettingError(
            f"actor.global_batch_size={actor.global_batch_size} would leave some of the "
            f"{actor.workers} trainers idle"
        )
    if rollout.prompts < len(config.plan.rollout):
        raise SettingError(
            f"rollout.prompts={rollout.prompts} would leave some of the "
            f"{len(config.plan.rollout)} rollout workers idle"
        )
    check_seed(config.training.seed, "training.seed")
    if config.training.device not in ("cpu", "cuda"):
        raise SettingError(f"training.device must be cpu or cuda, not {config.training.device!r}")
    if config.replay_mode == "R3" and rollout.enable_rollout_routing_replay is False:
        raise SettingError("R3 needs the rollout's routes: enable_rollout_routing_replay is false")
