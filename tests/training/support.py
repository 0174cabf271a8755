"""Tiny runs, and the command called in this process."""

from pathlib import Path

from click.testing import CliRunner

from unilab.training.cli import main
from unilab.training.train import train

ALGORITHMS = ["ppo", "appo", "sac", "flashsac"]
RUNS = Path(__file__).with_name("runs")

_NETWORKS = ["algo.actor.hidden_dims=[4]", "algo.critic.hidden_dims=[4]"]
_REPLAY = [
    *("algo.actor_hidden_dim=8", "algo.critic_hidden_dim=8", "algo.num_atoms=5"),
    *("algo.batch_size=8", "algo.learning_starts=6", "algo.replay_buffer_n=32"),
    "training.log_interval=1",
]
_TINY = {
    "ppo": [*_NETWORKS, "algo.num_steps_per_env=8"],
    "appo": [*_NETWORKS, "algo.steps_per_env=8"],
    "sac": _REPLAY,
    "flashsac": _REPLAY,
}


def tiny(algo, folder, *overrides, in_process=True):
    """Overrides for a run of four iterations."""
    sizes = ["algo.num_envs=2", "algo.max_iterations=4", "algo.save_interval=2", *_TINY[algo]]
    transport = ["training.transport=in_process"] * (in_process and algo != "ppo")
    where = [f"training.log_dir={folder}"] * (folder is not None)
    return [*sizes, *transport, *where, *overrides]


def train_tiny(algo, folder, *overrides, env="Pendulum-v1"):
    short = ["env.max_episode_steps=5"] * (env == "Pendulum-v1")
    return train(algo, env, overrides=tiny(algo, folder, *short, *overrides))


def unilab(*words):
    """Run the command. An exception that it lets through, a traceback to users, fails the test."""
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
