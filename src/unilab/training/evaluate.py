"""The return of a trained policy."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from statistics import fmean, pstdev
from typing import TypedDict

from unilab.rl.contracts.errors import EnvContractError, SettingError
from unilab.training.config.grpo import Function
from unilab.training.config.sources import key_of
from unilab.training.envs import Env, env_factory_of, env_overrides_of, is_gymnasium_id, vector_size
from unilab.training.plan import Plan, plan_run
from unilab.training.run_folder import user_path
from unilab.training.video import check_video_path, recording

MAX_ENVS = 64
MAX_EPISODE_STEPS = 100_000


class Evaluation(TypedDict):
    episodes: int
    mean_return: float
    std_return: float


def evaluate(
    run: str | Path,
    *,
    episodes: int | None = None,
    env: Env | None = None,
    task: str | None = None,
    config_dir: str | Path | None = None,
    model: str | Path | None = None,
    prompts: str | Path | None = None,
    reward: Function | Sequence[Function] | None = None,
    seed: int = 0,
    video: str | Path | None = None,
    overrides: Sequence[str] = (),
) -> Evaluation:
    """Play whole episodes on the CPU with the mean action of a checkpoint, or of a run's newest.

    The other arguments are those of `train`, and replace the run's own.

    Args:
        run: A run folder or a checkpoint.
        episodes: 20 by default. For GRPO, an episode is a prompt's greedy completion, and by
            default all prompts are used.
        seed: Picks the episodes.
        video: An MP4 file to record the first episode in.

    Returns:
        `episodes`, `mean_return`, and `std_return`, the spread between episodes.
    """
    if episodes is not None and episodes < 1:
        raise SettingError(f"episodes must be at least 1, not {episodes}")
    if video is not None:
        video = user_path(video)
        check_video_path(video)
    for word in overrides:
        if key_of(word) == "algo.seed" or key_of(word).startswith("training."):
            raise SettingError(f"{word} has no effect on an evaluation; see `unilab eval --help`")
    plan = plan_run(
        env=env,
        task=task,
        config_dir=config_dir,
        model=model,
        prompts=prompts,
        reward=reward,
        resume=run,
        overrides=overrides,
    )
    with _callers_generators_kept():
        if plan.cfg["algo"]["algo"] == "grpo":
            from unilab.training.algorithms import grpo

            if video:
                raise SettingError("a language model has no env to record")
            rewards = grpo.returns(plan, episodes, seed, overrides)
            return Evaluation(
                episodes=len(rewards), mean_return=fmean(rewards), std_return=pstdev(rewards)
            )
        return play_episodes(
            plan, episodes or 20, seed, video=video, keeps_env_seed=_sets_env_seed(overrides)
        )


@contextmanager
def _callers_generators_kept() -> Iterator[None]:
    """Or a program that evaluates as it trains would draw the same numbers after each call."""
    import torch

    from unilab.rl.runtime.seed import kept_generators

    gpus = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    with ExitStack() as stack:
        for device in ("cpu", *(f"cuda:{index}" for index in range(gpus))):
            stack.enter_context(kept_generators(device))
        yield


def play_episodes(
    plan: Plan, episodes: int, seed: int, *, video: Path | None = None, keeps_env_seed: bool = False
) -> Evaluation:
    """Evaluate the plan's checkpoint. This seeds the global generators."""
    import torch

    from unilab.rl.contracts.env import REPORTED_DONE, REPORTED_REWARD
    from unilab.rl.runtime.seed import apply_training_seed, branch_seed
    from unilab.training.job import algorithm_of

    apply_training_seed(seed)
    count = vector_size(plan.env_object) or min(episodes, MAX_ENVS)
    # Each env owes a fixed number of episodes. Taking the first to end would favour short ones.
    owed = torch.tensor([len(range(index, episodes, count)) for index in range(count)])
    totals, ages = torch.zeros(count, dtype=torch.float64), torch.zeros(count, dtype=torch.long)
    returns = []
    factory, options = env_factory_of(plan, "cpu"), env_overrides_of(plan.cfg)
    if options and options.get("seed") is not None and not keeps_env_seed:
        # The run's own would give every evaluation the same episodes, and the next number
        # nearly the same, as vectors count up from theirs.
        options = options | {"seed": branch_seed(seed, "evaluation", 1)}
    if video and is_gymnasium_id(plan.cfg):
        options = (options or {}) | {"render_mode": "rgb_array"}
    with closing(factory(count, options)) as envs, torch.no_grad(), ExitStack() as stack:
        add_frame = video and stack.enter_context(recording(envs, video))
        check_wrappers = getattr(envs, "check_for_evaluation", lambda: None)
        check_wrappers()
        for reward, done in algorithm_of(plan.cfg).play(plan, envs):
            info = envs.state.info if envs.state else {}
            done = torch.as_tensor(info.get(REPORTED_DONE, done))
            if add_frame:
                add_frame(bool(done[0]))
            totals += torch.as_tensor(info.get(REPORTED_REWARD, reward)).cpu()
            ages += 1
            if done.any():
                returns.append(totals[done & (owed > 0)])
                owed -= done.long()
                totals[done], ages[done] = 0, 0
                if owed.max() <= 0:
                    break
            if ages.max() >= MAX_EPISODE_STEPS:
                raise EnvContractError(
                    f"an episode has not ended in {MAX_EPISODE_STEPS:,} steps. Give the env a time "
                    "limit, which for a Gymnasium id is env.max_episode_steps"
                )
        check_wrappers()
    values = torch.cat(returns)
    if not values.isfinite().all():
        raise EnvContractError("a return is NaN or infinite")
    return Evaluation(
        episodes=len(values),
        mean_return=values.mean().item(),
        std_return=values.std(correction=0).item(),
    )


def _sets_env_seed(words: Sequence[str]) -> bool:
    return any(key_of(word) == "env.seed" for word in words)
