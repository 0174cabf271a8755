"""Every setting of `unilab train`, with its type and a default tuned on `benchmarks/suite`."""

from dataclasses import dataclass, field, make_dataclass
from typing import Any

from unilab.rl.algos.grpo.config import RayConfig
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.run_folder.autosave import SAVE_INTERVAL_S
from unilab.training.config import grpo as grpo_settings

# The `algo:` section


@dataclass
class Algo:
    algo: str = ""
    algo_log_name: str | None = None
    seed: int = 1
    runtime_resolver: str | None = None
    runtime_impl: str | None = None


@dataclass
class Gaussian:
    class_name: str = "rsl_rl.modules.distribution.GaussianDistribution"
    init_std: float = 0.8
    std_type: str = "scalar"


@dataclass
class Critic:
    class_name: str = "rsl_rl.models.MLPModel"
    hidden_dims: list[int] = field(default_factory=lambda: [64, 64])
    activation: str = "relu"
    obs_normalization: bool = True


@dataclass
class Actor(Critic):
    activation: str = "tanh"
    distribution_cfg: Gaussian = field(default_factory=Gaussian)


@dataclass
class ClippedUpdate:
    num_learning_epochs: int = 10
    entropy_coef: float = 0.004
    schedule: str = "fixed"
    value_loss_coef: float = 1.0
    max_grad_norm: float = 1.0
    use_clipped_value_loss: bool = False
    desired_kl: float | None = 0.01
    optimizer: str = "adam"
    center_value: bool | None = None
    normalize_value: bool | None = None


@dataclass
class PPOUpdate(ClippedUpdate):
    class_name: str = "unilab.rl.adapters.rsl_rl.bootstrap:FinalObservationAwarePPO"
    learning_rate: float = 8e-4
    num_mini_batches: int = 4
    clip_param: float = 0.3
    gamma: float = 0.995
    lam: float = 0.97
    normalize_advantage_per_mini_batch: bool = False
    share_cnn_encoders: bool = False
    rnd_cfg: dict[str, Any] | None = None
    symmetry_cfg: dict[str, Any] | None = None


@dataclass
class APPOUpdate(ClippedUpdate):
    # Gentler than PPO's: rollouts are an update old, and a large step can undo a good policy.
    learning_rate: float = 4e-4
    num_mini_batches: int = 8
    clip_param: float = 0.2
    gamma: float = 0.995
    lam: float = 0.95
    objective: str = "decoupled"
    adaptive_kl_factor: float = 1.2
    adaptive_lr_factor: float = 1.1
    tau: float = 1.0
    target_update_freq: int = 1
    vtrace_clip_rho: float = 1.0
    vtrace_clip_c: float = 0.95
    enable_compile: bool = False
    use_whole_cycle_cuda_graph: bool | None = None


@dataclass
class ActorCritic(Algo):
    # Few envs and long rollouts. Episodes of a fixed length run in step, so a short rollout would
    # hold only their beginnings or only their ends, and the policy would forget the rest.
    num_envs: int = 12
    actor: Actor = field(default_factory=Actor)
    critic: Critic = field(default_factory=Critic)


@dataclass
class PPO(ActorCritic):
    max_iterations: int = 85
    save_interval: int = 50
    num_steps_per_env: int = 200
    obs_groups: dict[str, Any] | None = None
    check_for_nan: bool = True
    torch_compile_mode: str | None = None
    algorithm: PPOUpdate = field(default_factory=PPOUpdate)


@dataclass
class APPO(ActorCritic):
    max_iterations: int = 128
    save_interval: int = 100
    num_envs: int = 8
    steps_per_env: int = 200
    algorithm: APPOUpdate = field(default_factory=APPOUpdate)


@dataclass
class OffPolicy(Algo):
    num_envs: int = 16
    save_interval: int = 2000
    replay_buffer_n: int = 16384
    learning_starts: int = 60
    batch_size: int = 128
    gamma: float = 0.99
    updates_per_step: int = 2
    policy_frequency: int = 2
    target_frequency: int = 1
    policy_before_critic: bool = False
    actor_adapter_modules: list[str] = field(default_factory=list)


@dataclass
class SACParams:
    alpha_lr: float = 3e-3
    alpha_init: float = 1.0
    target_entropy_ratio: float = 0.5
    use_autotune: bool = True
    v_min: float = -500.0
    v_max: float = 500.0
    num_q_networks: int = 2
    use_tanh: bool = True
    log_std_min: float = -5.0
    log_std_max: float = 0.0
    weight_decay: float = 0.001
    max_grad_norm: float = 0.0
    amp_dtype: str = "auto"
    use_compile: bool | None = None
    use_whole_cycle_cuda_graph: bool | None = None


@dataclass
class SAC(OffPolicy):
    max_iterations: int = 4000
    tau: float = 0.05
    obs_normalization: bool = True
    critic_obs_normalization: bool | None = None
    actor_lr: float = 1e-3
    critic_lr: float = 2e-3
    actor_hidden_dim: int = 128
    critic_hidden_dim: int = 128
    num_atoms: int = 51
    use_layer_norm: bool = True
    scale_rewards: bool = True
    algo_params: SACParams = field(default_factory=SACParams)


@dataclass
class FlashSACParams:
    normalize_reward: bool = True
    normalized_g_max: float = 5.0
    critic_min_v: float = -5.0
    critic_max_v: float = 5.0
    actor_num_blocks: int = 1
    critic_num_blocks: int = 1
    actor_normalize_parameters: bool = True
    critic_normalize_parameters: bool = True
    actor_bc_alpha: float = 0.0
    actor_noise_zeta_mu: float = 2.0
    actor_noise_zeta_max: int = 16
    temp_initial_value: float = 0.01
    temp_target_sigma: float = 0.15
    temp_target_entropy: float | None = None
    learning_rate_init: float = 5e-3
    learning_rate_peak: float = 5e-3
    learning_rate_end: float = 1e-3
    learning_rate_warmup_steps: int = 0
    learning_rate_decay_steps: int = 10000
    n_step: int = 1
    decay_step: int = 0
    replay_min_weight: float = 0.1
    replay_num_buckets: int = 2000
    amp_dtype: str = "auto"
    use_compile: bool | None = None
    compile_full_objectives: bool | None = None
    use_whole_cycle_cuda_graph: bool | None = None


@dataclass
class FlashSAC(OffPolicy):
    max_iterations: int = 3000
    gamma: float = 0.98
    tau: float = 0.1
    obs_normalization: bool = False
    actor_hidden_dim: int = 32
    critic_hidden_dim: int = 32
    num_atoms: int = 51
    algo_params: FlashSACParams = field(default_factory=FlashSACParams)


# The `training:` section


@dataclass
class EnvGuard:
    enabled: bool = False
    buffer_size: int = 100
    max_envs_to_dump: int = 5
    output_dir: str | None = None


@dataclass
class Threads:
    enabled: bool = True
    learner_num_threads: Any = "auto"
    collector_num_threads: Any = "auto"
    learner_num_interop_threads: int = 1
    collector_num_interop_threads: int = 1
    compile_threads: Any = "auto"
    set_env_vars: bool = True


@dataclass
class Ray:
    collectors: int = 0
    address: str | None = None


@dataclass
class Training:
    task_name: str = ""
    sim_backend: str | None = None
    collector_tensor_device: str | None = None
    device: str | None = "cpu"
    world_size: int = 1
    stall_timeout_s: float = 300.0
    save_interval_s: float = SAVE_INTERVAL_S
    log_root: str = "logs"
    log_dir: str | None = None
    logger: str = "tensorboard"
    log_interval: int = 1
    wandb_project: str = "unilab"
    wandb_entity: str | None = None
    wandb_group: str | None = None
    wandb_job_type: str | None = None
    wandb_name: str | None = None
    wandb_tags: list[str] = field(default_factory=list)
    wandb_notes: str | None = None
    wandb_mode: str | None = None
    nan_guard: EnvGuard = field(default_factory=EnvGuard)
    torch_threads: Threads = field(default_factory=Threads)


@dataclass
class EnvTraining(Training):
    max_env_steps: int | None = None
    max_seconds: float | None = None
    eval_interval: int | None = None
    eval_episodes: int = 10


@dataclass
class CollectorTraining(EnvTraining):
    transport: str | None = None
    ray: Ray = field(default_factory=Ray)
    dp_collector_cpu_ids: list[Any] | None = None


@dataclass
class APPOTraining(CollectorTraining):
    collector_device: str | None = None
    replay_queue_size: int = 1


@dataclass
class OffPolicyTraining(CollectorTraining):
    log_interval: int = 10
    env_steps_per_sync: int = 1
    use_amp: bool = False
    trace_enabled: bool = False
    trace_output_dir: str | None = None
    trace_thread_time: bool = False
    trace_cuda_events: bool = True
    nvtx_profile_ranges: bool | None = None
    inference_transport: str | None = None
    collector_metrics_interval: int = 1
    saved_replay_mb: float = 512.0


@dataclass
class GRPOTraining(Training):
    device: str | None = None
    colocate: bool = False
    offload_train: bool | None = None
    offload_rollout: bool | None = None
    ray: RayConfig = field(default_factory=RayConfig)


_SECTIONS: dict[str, tuple[type, type]] = {
    "ppo": (PPO, EnvTraining),
    "appo": (APPO, APPOTraining),
    "sac": (SAC, OffPolicyTraining),
    "flashsac": (FlashSAC, OffPolicyTraining),
    "grpo": (grpo_settings.GRPO, GRPOTraining),
}
ALGORITHMS = tuple(_SECTIONS)


def root(algo: str) -> type:
    """The dataclass of a whole config. `env:` and a task's `reward:` go to the env as they are."""
    if algo not in _SECTIONS:
        raise SettingError(f"the algorithm must be one of {', '.join(ALGORITHMS)}, not {algo!r}")
    settings, training = _SECTIONS[algo]
    fields: list[Any] = [
        ("algo", settings, field(default_factory=lambda: settings(algo=algo))),
        ("training", training, field(default_factory=training)),
        ("env", dict[str, Any], field(default_factory=dict)),
        ("reward", dict[str, Any], field(default_factory=dict)),
    ]
    if algo == "grpo":
        fields += [(n, c, field(default_factory=c)) for n, c in grpo_settings.SECTIONS.items()]
    return make_dataclass("Config", fields)
