"""GRPO: a language model learns from the rewards of its own completions."""

import itertools
import json
import re
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from unilab.rl.algos.grpo.config import load_grpo_config
from unilab.rl.algos.grpo.language.pretrained import Pretrained
from unilab.rl.algos.grpo.language.prompts import read_rows, tokenize_rows, unread_variables
from unilab.rl.algos.grpo.language.rewards import Reward
from unilab.rl.algos.grpo.language.task import TextTask, single_turn
from unilab.rl.algos.grpo.model import as_model
from unilab.rl.algos.grpo.runner import GrpoRunner, rewards_by_rollout
from unilab.rl.algos.grpo.sampling import Sampler
from unilab.rl.algos.grpo.train_data import build_train_data
from unilab.rl.algos.grpo.weights import set_precision
from unilab.rl.contracts.dotted import resolve_dotted
from unilab.rl.contracts.errors import SettingError
from unilab.rl.contracts.sample import flatten_samples
from unilab.rl.logging import OnPolicyLogger
from unilab.rl.runtime.checkpoint import PROVENANCE_KEY, CheckpointError, provenance
from unilab.rl.runtime.device import get_default_device
from unilab.rl.runtime.offpolicy.thread_budget import learner_threads, resolve_torch_thread_runtime
from unilab.rl.runtime.process.stop import StopSignals
from unilab.rl.runtime.run_folder.autosave import Autosave
from unilab.rl.runtime.seed import apply_training_seed
from unilab.training.config.grpo import runner_config
from unilab.training.config.merge import Config
from unilab.training.config.sources import key_of
from unilab.training.job import Job
from unilab.training.plan import Plan

COMPLETIONS_FILE = "completions.jsonl"
_SHAPES_AN_EVALUATION = (
    r"algo\.(model|prompts|chat_template_kwargs|reward|rollout_function)|actor\.dtype"
    r"|rollout\.(max_new_tokens|temperature|top_p|stop|max_num_seqs|use_cuda_graph|reward_key)"
)
_TAGS = {
    "reward": "Train/mean_reward",
    "response_length": "Train/mean_episode_length",
    "truncated": "Train/truncated_fraction",
    "entropy": "Policy/entropy",
    "kl": "Policy/reference_kl",
    "rollout_kl": "Policy/rollout_kl",
    "clip_fraction": "Policy/clip_fraction",
    "loss": "Loss/surrogate",
    "grad_norm": "Loss/grad_norm",
}


def train(job: Job, summary: dict[str, Any]) -> None:
    job.iterations_left(job.resumed_iterations)
    if job.plan.request.model is not None and "algo.model" in job.changed:
        raise SettingError(
            f"--resume trains the weights in {job.resume}, not those of --model. Start a new run, "
            "or say where the run's own model now is with algo.model=FOLDER"
        )
    config = runner_config(job.cfg, _device(job.cfg, job.device))
    pretrained, tokenizer, task = _prepare(job.plan, config)
    budget = job.cfg["training"]["torch_threads"]
    threads = resolve_torch_thread_runtime(budget, collector_runs_beside=False)
    with learner_threads(threads), GrpoRunner(pretrained, task, config, tokenizer) as runner:
        _Run(job, runner, pretrained, summary).learn()


def returns(plan: Plan, episodes: int | None, seed: int, overrides: Sequence[str]) -> list[float]:
    """The reward of a completion of each prompt, or of the first `episodes`.

    It is greedy unless `overrides` say how to sample. A model that is asked for by name keeps its
    own weights, which gives a run its baseline.
    """
    assert plan.state is not None
    typed = {key_of(word).removeprefix("actor_rollout_ref.") for word in overrides}
    if idle := sorted(key for key in typed if not re.match(_SHAPES_AN_EVALUATION, key)):
        raise SettingError(f"{idle[0]} has no effect on an evaluation")
    device = "cuda" if get_default_device() == "cuda" else "cpu"
    config = runner_config(plan.cfg, device)
    pretrained, tokenizer, task = _prepare(plan, config)
    policy, settings = pretrained(), load_grpo_config(config)
    set_precision(policy, settings.actor.dtype)
    try:
        if plan.request.model is None:
            policy.load_state_dict(plan.state["policy"])
    except RuntimeError:
        raise CheckpointError(f"{plan.checkpoint} does not fit {pretrained.name}") from None
    is_sampled = typed & {"rollout.temperature", "rollout.top_p"}
    rollout = settings.rollout if is_sampled else replace(settings.rollout, temperature=0.0)
    sampler = Sampler(
        as_model(policy.to(device)), itertools.count(), False, device, rollout, tokenizer
    )
    apply_training_seed(seed)
    rollouts = task.roll_out(sampler, task.prompts[:episodes], 1, 0)
    return rewards_by_rollout(build_train_data(rollouts, reward_key=rollout.reward_key))


class _Run:
    """The loop, and what it leaves in the run folder."""

    def __init__(
        self, job: Job, runner: GrpoRunner, pretrained: Pretrained, summary: Config
    ) -> None:
        self.runner, self.pretrained, self.summary = runner, pretrained, summary
        self.algo, self.folder, training = job.cfg["algo"], job.folder, job.cfg["training"]
        self.history = {PROVENANCE_KEY: provenance(job.plan.state)}
        if job.plan.state:
            runner.load_state_dict(job.plan.state)
            job.plan.state.clear()  # Three times the model, which would stay in memory.
        self.autosave = Autosave(training["save_interval_s"])
        self.began_at = self.saved_at = runner.iteration
        self.logger = OnPolicyLogger(
            algo_name="GRPO",
            max_iterations=self.algo["max_iterations"],
            num_envs=runner.config.rollout.prompts,
            num_steps=runner.config.rollout.n,
            env_name=training["task_name"],
            log_dir=job.folder,
            log_backend=job.log_backend,
            tensorboard_subdir=None,
            log_interval=training["log_interval"],
        )

    def learn(self) -> None:
        started, total = time.monotonic(), self.algo["max_iterations"]
        self.logger.start()
        try:
            with StopSignals() as stop:
                self._iterate(stop)
                self._save_and_export()
                if self.runner.iteration < total:
                    stop.reraise()
            self.summary["status"] = "completed"
        finally:
            self.summary["completed_iterations"] = self.runner.iteration
            self.summary["training_wall_time_sec"] = time.monotonic() - started
            model = self.summary.get("model_dir")
            self.logger.finish(
                title=f"Training {'finished' if self.runner.iteration == total else 'stopped'}",
                extra_summary=f"Model: {model}" if model else "",
            )

    def _iterate(self, stop: StopSignals) -> None:
        runner, interval = self.runner, self.algo["save_interval"]
        try:
            while runner.iteration < self.algo["max_iterations"] and not stop.requested:
                self._log(runner.step())
                if interval and runner.iteration % interval == 0:
                    self._save()
                elif runner.iteration < self.algo["max_iterations"]:
                    self.autosave.save_if_due(self._save)
        except Exception:
            try:
                self._save_and_export()
            except Exception as error:  # The first fault is the one to report.
                warnings.warn(f"the last iterations were not saved: {error}", stacklevel=1)
            raise

    def _log(self, metrics: dict[str, float]) -> None:
        runner, summary = self.runner, self.summary
        scalars = {tag: metrics[name] for name, tag in _TAGS.items() if name in metrics}
        scalars |= {
            "Perf/collection_time": runner.seconds["generate"],
            "Perf/learning_time": runner.seconds["train"],
            "Perf/total_fps": metrics["groups"] / sum(runner.seconds.values()),
        }
        self.logger.log_scalars(runner.iteration - 1, scalars)
        summary["final_mean_reward"] = reward = metrics["reward"]
        summary["best_mean_reward"] = max(reward, summary.get("best_mean_reward", reward))
        summary["mean_episode_length"] = metrics["response_length"]
        summary["total_env_steps"] = self.logger.progress.env_steps
        self._log_completions(runner.rollouts[: self.algo["logged_completions"]])

    def _log_completions(self, prompts: Sequence[Any]) -> None:
        """One of each of the first prompts."""
        samples = [s for rivals in prompts for s in itertools.islice(flatten_samples(rivals), 1)]
        rows = [
            {
                "iteration": self.runner.iteration,
                "prompt": s.prompt,
                "completion": s.response,
                "reward": s.reward,
            }
            for s in samples
        ]
        if rows:
            with (self.folder / COMPLETIONS_FILE).open("a", encoding="utf-8") as file:
                file.writelines(json.dumps(row, default=str) + "\n" for row in rows)

    def _save(self) -> str:
        path = self.folder / f"model_{self.runner.iteration}.pt"
        if self.saved_at != self.runner.iteration:
            self.runner.save(path, **self.history)
            self.saved_at = self.runner.iteration
            self.autosave.note_save(path)
            self.logger.log_save(path)
            self.summary["last_checkpoint"] = str(path)
        return str(path)

    def _save_and_export(self) -> None:
        if self.runner.iteration > self.began_at:
            folder = Path(self._save()).with_suffix("")
            self.pretrained.save(self.runner.team.ask_leader("weights"), folder)
            self.summary["model_dir"] = str(folder)


def _prepare(plan: Plan, config: Config) -> tuple[Pretrained, Any, TextTask]:
    """All that can be wrong with the inputs comes out here, before any weights are loaded."""
    cfg, algo, rollout = plan.cfg, plan.cfg["algo"], plan.cfg["rollout"]
    rows = read_rows(algo["prompts"])
    functions = [function for _, function in plan.request.rewards()] or algo["reward"]
    rewards = [
        Reward(
            resolve_dotted(f, "algo.reward") if isinstance(f, str) else f,
            _slimes_args(cfg),
            rollout["reward_key"],
        )
        for f in functions
    ]
    roll_out = single_turn
    if name := algo["rollout_function"]:
        roll_out = resolve_dotted(name, "algo.rollout_function", ("sampler", "prompts", "n"))
    pretrained = Pretrained(algo["model"], float32=config["actor"]["dtype"] == "float32")
    context, tokenizer = pretrained.context_length(), pretrained.tokenizer()
    options = algo["chat_template_kwargs"]
    prompts = tokenize_rows(rows, tokenizer, context, rollout["max_new_tokens"], options)
    for name in unread_variables(options, prompts, tokenizer):
        if (key := f"algo.chat_template_kwargs.{name}") in plan.own_keys:
            raise SettingError(
                f"{key} has no effect: the model's chat template does not read it, or no prompt "
                "is a list of messages"
            )
    return pretrained, tokenizer, TextTask(prompts, rewards, roll_out, algo["seed"])


def _slimes_args(cfg: Config) -> SimpleNamespace:
    """The settings that slime's rewards commonly read, under slime's names."""
    rollout = cfg["rollout"]
    known = {
        "custom_rm_path": None,
        "rm_type": None,
        "hf_checkpoint": cfg["algo"]["model"],
        "reward_key": rollout["reward_key"],
        "n_samples_per_prompt": rollout["n"],
        "rollout_batch_size": rollout["prompts"],
        "rollout_max_response_len": rollout["max_new_tokens"],
        "rollout_temperature": rollout["temperature"],
        "rollout_top_p": rollout["top_p"],
    }
    return SimpleNamespace(**known | cfg["algo"]["reward_args"])


def _device(cfg: Config, found: str) -> str:
    """The best device is the default, but of those only CUDA will do."""
    asked = cfg["training"]["device"]
    if found in ("cpu", "cuda", "cuda:0"):
        return found.partition(":")[0]
    if asked is None:
        return "cpu"
    raise SettingError(
        f"grpo runs on cpu or cuda, not {asked}: choose among GPUs with CUDA_VISIBLE_DEVICES"
    )
