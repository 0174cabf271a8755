# @package _global_
training:
  task_name: ArmLift
  sim_backend: mujoco

env:
  scene:
    model_file: arm.xml
    entities:
      robot:
        root_body_name: upper
        joint_names: [shoulder, elbow]
        actuator_names: [shoulder, elbow]
  sim_dt: 0.01
  ctrl_dt: 0.04
  max_episode_seconds: 1.0
  observations:
    policy:
      terms:
        angles: {func: unilab.envs.mdp.joint_pos_rel}
        speeds: {func: unilab.envs.mdp.joint_vel_rel}
  actions:
    angles:
      _target_: unilab.envs.mdp.JointPositionActionCfg
      entity_name: robot
      actuator_names: [".*"]
  events:
    reset: {func: unilab.envs.mdp.reset_scene_to_default, mode: reset}
  terminations:
    time_out: {func: unilab.envs.mdp.time_out, time_out: true}
  policy_observation_group: policy
  critic_observation_group: null

reward:
  goal: {func: arm_task.distance_to_goal, weight: -10.0, params: {goal: 1.0}}

algo:
  seed: 1
  num_envs: 32
  num_steps_per_env: 25
  max_iterations: 12
  save_interval: 100
  empirical_normalization: true
  obs_groups: {actor: [policy], critic: [policy]}
  policy:
    class_name: ActorCritic
    actor_hidden_dims: [32, 32]
    critic_hidden_dims: [32, 32]
    init_noise_std: 0.5
  algorithm:
    class_name: uni_rl.algos.rsl_rl_ppo:FinalObservationAwarePPO
    num_learning_epochs: 4
    num_mini_batches: 2
    learning_rate: 3.0e-3
    gamma: 0.95
