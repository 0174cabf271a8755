"""What a wrong key was probably meant to be."""

import difflib

from unilab.rl.runtime.checkpoint import RETIRED_SETTINGS

# What other libraries and papers call a setting, and the last parts of our keys for it.
_MEANINGS = {
    "learning_rate lr": "learning_rate actor_lr critic_lr learning_rate_peak",
    "actor_lr policy_lr critic_lr q_lr": "learning_rate learning_rate_peak",
    "policy_lr": "actor_lr",
    "q_lr": "critic_lr",
    "total_timesteps num_timesteps timesteps total_steps max_steps steps": "max_env_steps",
    "time_limit max_time timeout seconds": "max_seconds",
    "iterations num_iterations": "max_iterations",
    "n_envs num_workers": "num_envs",
    "n_steps num_steps horizon rollout_length steps_per_env num_steps_per_env": (
        "num_steps_per_env steps_per_env"
    ),
    "n_epochs epochs update_epochs": "num_learning_epochs",
    "batch_size minibatch_size num_minibatches": "num_mini_batches",
    "discount discount_factor": "gamma",
    "gae_lambda lambda": "lam",
    "clip_range clip_coef clip_eps": "clip_param",
    "ent_coef alpha temperature": "entropy_coef alpha_init temp_initial_value",
    "target_entropy": "target_entropy_ratio temp_target_entropy",
    "vf_coef": "value_loss_coef",
    "target_kl": "desired_kl",
    "buffer_size replay_size replay_buffer_size": "replay_buffer_n",
    "gradient_steps utd utd_ratio": "updates_per_step",
    "train_freq": "env_steps_per_sync",
    "policy_delay": "policy_frequency",
    "target_update_interval": "target_frequency target_update_freq",
    "polyak": "tau",
    "net_arch hidden_size hidden_sizes hidden_dim hidden_dims": (
        "hidden_dims actor_hidden_dim critic_hidden_dim"
    ),
    "activation_fn": "activation",
    "normalize normalize_obs norm_obs": "obs_normalization",
    "eval_freq eval_every": "eval_interval",
    "n_eval_episodes": "eval_episodes",
    "save_freq checkpoint_interval": "save_interval",
    "tensorboard_log output_dir": "log_dir",
}


def explain_unknown(algo: str, key: str, keys: dict[str, list[str]]) -> str:
    """`keys` lists the settings of each algorithm."""
    if key in keys[algo]:
        return f"{key} must be written as nested sections, not with dots"
    if key.removeprefix("training.") in RETIRED_SETTINGS:
        return f"{key} no longer does anything: leave it out"
    if key == "defaults":
        return "Hydra's `defaults:` list is not read: use --task, or give the composed config"
    others = [name for name in keys if any(f"{k}.".startswith(f"{key}.") for k in keys[name])]
    problem = (
        f"{key} applies to {', '.join(others)}, not {algo}" if others else f"unknown key {key}"
    )
    guesses = _guesses(key, keys[algo])
    return problem + (f"; did you mean {' or '.join(guesses)}?" if guesses else "")


def _guesses(key: str, settings: list[str]) -> list[str]:
    """By meaning, then the same name in another section, and only then by spelling."""
    name = _last(key)
    own = settings + sorted({known.rpartition(".")[0] for known in settings} - {""})
    same = [known for known in own if _last(known) == name]
    meant = " ".join(ours for theirs, ours in _MEANINGS.items() if name in theirs.split()).split()
    by_meaning = [known for known in settings if _last(known) in meant]
    if by_meaning and not (name in meant and same):
        return by_meaning
    if not same and not meant:
        close = difflib.get_close_matches(name, map(_last, own), n=1, cutoff=0.7)
        same = [known for known in own if _last(known) in close]
    return difflib.get_close_matches(key, same, n=1, cutoff=0)


def _last(dotted: str) -> str:
    return dotted.rpartition(".")[2].lower()
