"""The TensorBoard tags of unilab-rl 1.4.0 and earlier, and today's tag for each."""

# Where two old tags share a new one, the first that a run holds is the one to use.
RENAMED_TAGS = {
    "reward/mean_ep100": "Train/mean_reward",
    "reward/mean": "Train/mean_reward",
    "episode/length": "Train/mean_episode_length",
    "episode/timeout_rate": "Episode/timeout_rate",
    "loss/policy_loss": "Loss/surrogate",
    "loss/value_loss": "Loss/value",
    "policy/entropy": "Loss/entropy",
    "ppo/approx_kl": "Train/approx_kl",
    "ppo/clip_fraction": "Train/clip_fraction",
    "grad/global_norm": "Train/global_gradient_norm",
    "optim/learning_rate": "Loss/learning_rate",
    "train/actor_loss": "Loss/actor",
    "train/qf_loss": "Loss/critic",
    "train/critic_loss": "Loss/critic",
    "train/alpha_loss": "Loss/temperature",
    "train/temperature_loss": "Loss/temperature",
    "train/policy_entropy": "Loss/entropy",
    "train/actor_entropy": "Loss/entropy",
    "train/temperature": "Policy/temperature",
}
