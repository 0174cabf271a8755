"""One training run, from its plan to its folder."""

import os
import sys
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, redirect_stdout
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path
from typing import Any

from unilab.rl.contracts.errors import SettingError
from unilab.rl.contracts.probe import ENV_TAG_KEY
from unilab.rl.logging.progress import say
from unilab.rl.logging.wandb_writer import WandbWriter
from unilab.rl.runtime.checkpoint import PROVENANCE_KEY, provenance
from unilab.rl.runtime.distributed import context
from unilab.rl.runtime.process.startup import import_quickly
from unilab.training import simulator
from unilab.training.config import trust
from unilab.training.config.budgets import refuse_spent_budget
from unilab.training.config.effect import turn_off_cuda_switches
from unilab.training.config.grpo import Function
from unilab.training.config.record import record_entries, without_values
from unilab.training.envs import Env, vector_size
from unilab.training.monitor import Callback
from unilab.training.plan import Plan, plan_run
from unilab.training.ranks import other_ranks
from unilab.training.run_folder import RunFolder, user_path


def train(
    algo: str | None = None,
    env: Env | None = None,
    *,
    task: str | None = None,
    config_dir: str | Path | None = None,
    model: str | Path | None = None,
    prompts: str | Path | None = None,
    reward: Function | Sequence[Function] | None = None,
    config: str | Path | Mapping[str, Any] | None = None,
    resume: str | Path | None = None,
    overrides: Sequence[str] = (),
    callback: Callback | None = None,
) -> dict[str, Any]:
    """Train a policy and write a run folder, as `unilab train` does.

    Args:
        algo: `ppo`, `appo`, `sac`, `flashsac` or `grpo`. A config or a resumed run may name it.
        env: A Gymnasium id, `module:factory`, a function that makes a Gymnasium env, or a
            `VectorEnv`.
        task: A simulator's task as `NAME/SIM`, in place of `env`.
        config_dir: A project's own Hydra configs, for `task`.
        model: For GRPO, a language model's name or folder.
        prompts: For GRPO, a JSON Lines file.
        reward: For GRPO, a function or several, or their names.
        config: Settings, as nested mappings or a YAML or JSON file.
        resume: A run folder or checkpoint to go on from.
        overrides: `KEY=VALUE` words, which win over all other settings.
        callback: Called with a `Progress` after each iteration.

    Returns:
        What `run_summary.json` holds. Its `log_dir` is the run folder.
    """
    if context.current_torch_distributed_world_size() > 1:
        raise SettingError(
            "unilab train starts its own ranks: use training.world_size, not torchrun"
        )
    plan = plan_run(
        algo,
        env,
        task=task,
        config_dir=config_dir,
        model=model,
        prompts=prompts,
        reward=reward,
        config=config,
        resume=resume,
        overrides=overrides,
    )
    _refuse_what_cannot_be_watched(plan, callback)
    _choose_transport(plan)
    import_quickly(["torch"])  # Only now, so that a mistyped key is reported at once.
    from unilab.training.job import Job, device_of

    turn_off_cuda_switches([plan.cfg, plan.public], plan.own_keys, device_of(plan.cfg["training"]))
    summary: dict[str, Any] = {"status": "failed"}
    if context.current_dp_rank():
        with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
            Job.for_this_rank(plan, Path(os.environ[context.UNILAB_DP_LOG_DIR])).run(summary)
        return summary

    with ExitStack() as stack:
        folder = stack.enter_context(_claim_folder(plan))
        stack.enter_context(_recorded(plan, folder, summary))
        stack.enter_context(other_ranks(plan, folder.path))
        job = Job.for_this_rank(plan, folder.path, callback)
        trust.remember(plan.public, folder.path)
        if plan.cfg["training"]["logger"] == "wandb":
            stack.enter_context(closing(_start_wandb(plan, folder.path)))
        if job.log_backend != "no_print":
            say(f"Run folder: {folder.path}")
        job.run(summary)
    return summary


def _refuse_what_cannot_be_watched(plan: Plan, callback: Callback | None) -> None:
    training = plan.cfg["training"]
    refuse_spent_budget(plan.cfg, plan.state or {})
    if callback is not None and (plan.cfg["algo"]["algo"] == "grpo" or training["world_size"] > 1):
        raise SettingError("a callback needs PPO, APPO, SAC or FlashSAC, with a single rank")
    if training.get("eval_interval") and vector_size(plan.env_object):
        raise SettingError(
            "training.eval_interval needs envs of its own: give a function that makes one env, "
            "in place of the VectorEnv"
        )


def _choose_transport(plan: Plan) -> None:
    """Collect in this process where another could not safely be started."""
    training = plan.cfg["training"]
    if plan.env_object is not None and training["world_size"] > 1:
        raise SettingError("other ranks need the env by name: give an id or module:factory")
    if "transport" not in training:
        return
    is_apart = training["transport"] == "shared_memory" or training["ray"]["collectors"]
    if is_apart and vector_size(plan.env_object):
        raise SettingError(
            "a VectorEnv cannot move to a collector: give a function that makes one env"
        )
    if not is_apart and (plan.env_object is not None or _is_in_unguarded_script()):
        training["transport"] = plan.public["training"]["transport"] = "in_process"


def _is_in_unguarded_script() -> bool:
    """A collector imports the main script, and without a test for `__main__` would train again."""
    main = sys.modules["__main__"]
    if not hasattr(main, "__file__"):
        return False
    return any(
        frame.f_locals is vars(main) and "__main__" not in frame.f_code.co_consts
        for frame, _ in traceback.walk_stack(None)
        if frame.f_code.co_name == "<module>"
    )


@contextmanager
def _recorded(plan: Plan, folder: RunFolder, summary: dict[str, Any]) -> Iterator[None]:
    """Write the config before the run, and the summary however it ends."""
    about = _about_run(plan, folder.path)
    history = {PROVENANCE_KEY: provenance(plan.state)}
    record = {"run": about, **record_entries(plan.public, plan.variables), **history}
    if simulator.is_task(plan.cfg):
        record["contract_snapshot"] = simulator.contract_snapshot(plan.public)
    folder.write_config(record)
    started = time.monotonic()
    try:
        yield
    except BaseException as error:
        stopped = isinstance(error, KeyboardInterrupt | SystemExit)
        if summary["status"] in ("completed", "failed"):
            summary["status"] = "interrupted" if stopped else "failed"
        summary["error"] = None if stopped else without_values(str(error), plan.variables)
        raise
    finally:
        ending = {"end_time_utc": _now(), "wall_time_sec": time.monotonic() - started}
        summary |= about | ending | history
        if summary["status"] == "completed" or not folder.give_back_if_unused():
            folder.write_summary(summary)


def _claim_folder(plan: Plan) -> AbstractContextManager[RunFolder]:
    algo, training = plan.cfg["algo"], plan.cfg["training"]
    if training["log_dir"]:
        env_tag = plan.env_marks.get(ENV_TAG_KEY)
        return RunFolder.at(user_path(training["log_dir"]), plan.checkpoint, env_tag)
    task = "".join(c if c.isalnum() or c in "-_" else "_" for c in training["task_name"])
    root = user_path(training["log_root"])
    return RunFolder.new(root / (algo["algo_log_name"] or algo["algo"]) / task)


def _about_run(plan: Plan, folder: Path) -> dict[str, Any]:
    return {
        "algo": plan.cfg["algo"]["algo"],
        "task": plan.cfg["training"]["task_name"],
        "log_dir": str(folder),
        "resumed_from": plan.checkpoint and str(plan.checkpoint),
        "effective_seed": plan.cfg["algo"]["seed"],
        "world_size": plan.cfg["training"]["world_size"],
        "start_time_utc": _now(),
        "versions": {name: version(name) for name in ("torch", "rsl-rl-lib", "gymnasium")},
    }


def _start_wandb(plan: Plan, folder: Path) -> WandbWriter:
    """Start the W&B run that the runner's logger then joins."""
    training = plan.cfg["training"].items()
    settings = {k.removeprefix("wandb_"): v for k, v in training if k.startswith("wandb_")}
    return WandbWriter(**settings, dir=folder, config=plan.public)


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")
