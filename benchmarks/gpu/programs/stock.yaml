# The settings of the G1 walking task in unilab 1.3.5.
training: &training
  task_name: Walker
  sim_backend: mujoco
  use_amp: true
  log_interval: 1
  env_steps_per_sync: 1
  trace_enabled: false
  trace_output_dir: null
  trace_thread_time: false
  trace_cuda_events: true

sac:
  training: *training
  algo:
    {seed: 1, num_envs: 2048, batch_size: 8192, replay_buffer_n: 512, updates_per_step: 8,
     learning_starts: 10, policy_frequency: 4, max_iterations: 5000, gamma: 0.97, tau: 0.125,
     actor_lr: 3.0e-4, critic_lr: 3.0e-4, actor_hidden_dim: 512, critic_hidden_dim: 768,
     num_atoms: 101, obs_normalization: false, use_layer_norm: true,
     algo_params: {alpha_lr: 3.0e-4, alpha_init: 0.001, target_entropy_ratio: 0.0,
                   max_grad_norm: 0.0, amp_dtype: auto, use_compile: true}}

flashsac:
  training: *training
  algo:
    {seed: 1, num_envs: 4096, batch_size: 2048, replay_buffer_n: 256, updates_per_step: 8,
     learning_starts: 49, policy_frequency: 2, max_iterations: 5000, gamma: 0.97, tau: 0.05,
     actor_lr: 3.0e-4, critic_lr: 3.0e-4, actor_hidden_dim: 128, critic_hidden_dim: 256,
     num_atoms: 101, obs_normalization: false,
     algo_params: {normalize_reward: true, normalized_g_max: 5.0, actor_num_blocks: 2,
                   critic_num_blocks: 2, actor_bc_alpha: 0.0, actor_noise_zeta_mu: 2.0,
                   actor_noise_zeta_max: 16, critic_min_v: -5.0, critic_max_v: 5.0,
                   temp_initial_value: 0.01, temp_target_sigma: 0.15, temp_target_entropy: null,
                   learning_rate_init: 3.0e-4, learning_rate_peak: 3.0e-4,
                   learning_rate_end: 1.5e-4, learning_rate_warmup_steps: 0,
                   learning_rate_decay_steps: 500000, n_step: 1, amp_dtype: auto,
                   use_compile: true, compile_full_objectives: true,
                   use_whole_cycle_cuda_graph: true}}

appo:
  algo:
    seed: 1
    num_envs: 2048
    max_iterations: 500
    actor:
      class_name: rsl_rl.models.MLPModel
      hidden_dims: [512, 256, 128]
      activation: elu
      distribution_cfg: {class_name: rsl_rl.modules.distribution.GaussianDistribution}
    critic: {class_name: rsl_rl.models.MLPModel, hidden_dims: [512, 256, 128], activation: elu}
    algorithm: {schedule: adaptive, enable_compile: false}
