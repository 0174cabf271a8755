"""The return of a trained policy."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TypedDict

from unilab.rl.contracts.errors import EnvContractError, SettingError
from unilab.training.plan import plan_run

MAX_ENVS = 64
MAX_EPISODE_STEPS = 100_000


class Evaluation(TypedDict):
    episodes: int
    mean_return: float
    std_return: float


def evaluate(
    run: str | Path,
    *,
    episodes: int = 20,
    env: str | None = None,
    seed: int = 0,
    overrides: Sequence[str] = (),
) -> Evaluation:
    """Play whole episodes on the CPU with the mean action of a checkpoint, or of a run's newest."""
    if episodes < 1:
        raise SettingError(f"episodes must be at least 1, not {episodes}")
    for word in overrides:
        if word.lstrip("+").startswith(("training.", "algo.seed=")):
            raise SettingError(f"{word} has no effect on an evaluation; see `unilab eval --help`")
    plan = plan_run(env=env, resume=run, overrides=overrides)

    import torch

    from unilab.rl.runtime.seed import apply_training_seed
    from unilab.training.job import algorithm_of, env_factory_of

    apply_training_seed(seed)
    count = min(episodes, MAX_ENVS)
    # Each env owes a fixed number of episodes. Taking the first to end would favour short ones.
    owed = torch.tensor([len(range(index, episodes, count)) for index in range(count)])
    totals, ages = torch.zeros(count, dtype=torch.float64), torch.zeros(count, dtype=torch.long)
    returns = []
    with closing(env_factory_of(plan.cfg)(count, plan.cfg["env"] or None)) as envs, torch.no_grad():
        for reward, done in algorithm_of(plan.cfg).play(plan, envs):
            totals += reward
            ages += 1
            if done.any():
                returns.append(totals[done & (owed > 0)])
                owed -= done.long()
                totals[done], ages[done] = 0, 0
                if owed.max() <= 0:
                    break
            if ages.max() >= MAX_EPISODE_STEPS:
                raise EnvContractError(f"an episode has not ended in {MAX_EPISODE_STEPS:,} steps")
    values = torch.cat(returns)
    if not values.isfinite().all():
        raise EnvContractError("a return is NaN or infinite")
    return Evaluation(
        episodes=len(values),
        mean_return=values.mean().item(),
        std_return=values.std(correction=0).item(),
    )
