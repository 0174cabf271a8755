num_envs: 16
max_iterations: 12  # 288 steps, so that every episode times out once
num_steps_per_env: 24
save_interval: 100
obs_groups:
  default: [policy]
  critic: [critic]
policy:
  actor_hidden_dims: [32, 32]
  init_noise_std: 1.0
algorithm:
  class_name: uni_rl.algos.rsl_rl_ppo:FinalObservationAwarePPO  # bootstraps time-outs
  schedule: fixed
  gamma: 0.99
