"""rsl-rl's runner, with safe checkpoints that carry the task's own progress."""

import os
import traceback
import warnings
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from rsl_rl.algorithms import PPO
from rsl_rl.runners import OnPolicyRunner

from unilab.rl.adapters.rsl_rl.bootstrap import FinalObservationAwarePPO
from unilab.rl.adapters.rsl_rl.distributed import join_process_group, ppo_samples_per_iteration
from unilab.rl.adapters.rsl_rl.infos import with_numpy, without_numpy
from unilab.rl.adapters.rsl_rl.supervision import has_diverged, networks_of, supervised
from unilab.rl.contracts.errors import SettingError, UnilabError
from unilab.rl.contracts.progress import IterationHook
from unilab.rl.contracts.training_state import (
    TrainingStateError,
    TrainingStateProvider,
    copy_training_state,
)
from unilab.rl.logging.events import discard_from
from unilab.rl.runtime.checkpoint import (
    GROUPS_KEY,
    PROVENANCE_KEY,
    CheckpointError,
    activations_in,
    load_checkpoint,
    non_finite_places,
    provenance,
    save_checkpoint,
)
from unilab.rl.runtime.nan_guard import NonFiniteError
from unilab.rl.runtime.run_folder import log_folder
from unilab.rl.runtime.run_folder.autosave import Autosave
from unilab.rl.runtime.run_folder.lock import locked
from unilab.rl.runtime.seed import (
    apply_training_seed,
    capture_generators,
    has_another_seed,
    restore_generators,
)

TRAINING_STATE_KEY = "uni_rl_training_state"
TRAINING_STATE_VERSION = 1
_RATE_KEY = "configured_learning_rate"
_STEP_COUNT_STATE = {"version", "step_counter"}
# Where the simulator's script saves the env's state, and looks for it, from 1.3.4 on.
_SIMULATORS_STATE_KEY = "unilab_env_training_state"
_SIMULATORS_PLAYBACK = "unilab.visualization.interactive_playback"


class TrainingStateOnPolicyRunner(OnPolicyRunner):
    """Trains as rsl-rl does. It also stops on NaN or a stalled env, saves however it is stopped,
    resumes where it left off, and runs data parallel on CPUs as well as GPUs.

    Training state comes from `training_state_provider`, by default the env.
    """

    current_learning_iteration: Any
    keep_own_seed = False
    #: Makes an actor-only load skip the training state, even through a subclass's `load`.
    is_for_playback = False
    after_iteration: IterationHook | None = None

    def __init__(
        self,
        env: Any,
        train_cfg: dict[str, Any],
        log_dir: str | None = None,
        device: str = "cpu",
        *,
        training_state_provider: TrainingStateProvider | None = None,
        stall_timeout_s: float | None = None,
    ) -> None:
        provider = training_state_provider
        if provider is None:  # A class before this one among the bases may have chosen one.
            provider = vars(self).get("training_state_provider", env)
        if not isinstance(provider, TrainingStateProvider):
            raise TrainingStateError(
                f"{type(provider).__name__} is not a TrainingStateProvider: "
                "it needs export_training_state and import_training_state"
            )
        if stall_timeout_s is not None and not stall_timeout_s > 0:
            raise SettingError(f"training.stall_timeout_s must be positive, not {stall_timeout_s}")
        _refuse_skipped_overrides(type(self))
        self.training_state_provider = provider
        self.stall_timeout_s = stall_timeout_s
        self.nan_dump_dir = log_dir and os.path.join(log_dir, "nan_dumps")
        self.last_checkpoint: str | None = None
        self.total_env_steps = 0
        #: Plain data that each checkpoint also holds.
        self.checkpoint_entries: dict[str, Any] = {}
        self._provenance = provenance()
        self._last_finished: int | None = None
        self._saved_since_load: set[Path] = set()
        self._loaded_rng: dict[str, Any] | None = None
        self.autosave = Autosave()
        # The task's state after the last finished iteration, until an update begins.
        self._finished_state: dict[str, Any] | None = None
        super().__init__(env, train_cfg, log_dir, device)
        # rsl-rl 6 starts its counter at None and trains on from the iteration after it.
        # rsl-rl 5 starts it at 0 and trains on from the counter itself, repeating an iteration.
        self._trains_after_counter = self.current_learning_iteration is None
        self._store_only_groups_in_use()
        self._configured_rate = float(self.alg.learning_rate)
        # A model may be built with infinity in it, as in an attention mask.
        built = {
            f"{role}_state_dict": _dense_buffers(_uncompiled(model))
            for role, model in vars(self.alg).items()
            if isinstance(model, torch.nn.Module)
        }
        self.built_infinite = set(non_finite_places(built))

    @property
    def completed_iterations(self) -> int:
        """How many iterations are done, those before a resume included."""
        counter = self.current_learning_iteration
        if counter is None:
            return 0
        return counter + (self._trains_after_counter or counter == self._last_finished)

    def record_iteration(self, iteration: int) -> None:
        self._last_finished = iteration
        self.total_env_steps += self._steps_per_iteration()
        if self.logger.log_dir is not None:  # Now, as an env that has failed may not answer.
            self._finished_state = self._export_state()

    def note_update(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        """Called before any optimiser's step. An env or a hook may train a network of its own."""
        if self._finished_state is not None:
            ours = set(networks_of(self.alg).parameters())
            if any(not ours.isdisjoint(group["params"]) for group in optimizer.param_groups):
                self._finished_state = None

    def set_learning_rate(self, rate: float) -> None:
        """Use this rate from now on. An adaptive schedule goes on from it."""
        self.alg.learning_rate = rate
        for group in self.alg.optimizer.param_groups:
            group["lr"] = rate

    def learn(self, num_learning_iterations: int, init_at_random_ep_len: bool = False) -> None:
        """Train for that many more iterations."""
        started_at = self.completed_iterations
        if started_at and num_learning_iterations <= 0:
            return
        with ExitStack() as stack:
            if self.logger.log_dir is not None and not self.gpu_global_rank:
                folder = Path(self.logger.log_dir)
                stack.enter_context(locked(folder))
                continues_from = started_at - 1 if started_at else None
                settings = self.cfg, self.env.num_envs, getattr(self.env, "env", self.env)
                log_folder.claim(folder, continues_from, settings, self._saved_since_load)
                if started_at:
                    discard_from(folder, started_at)
            if not self._trains_after_counter:
                self.current_learning_iteration = started_at
            self._resume_generators()
            self._finished_state = None
            try:
                self._learn_supervised(num_learning_iterations, init_at_random_ep_len)
            except BaseException:
                if self._finished_state is not None:
                    with suppress(UnilabError):  # The first fault is the one to report.
                        self._save(self._progress_path(), None, self._finished_state)
                raise

    def _learn_supervised(self, iterations: int, init_at_random_ep_len: bool) -> None:
        try:
            with supervised(self, self.completed_iterations + iterations):
                super().learn(iterations, init_at_random_ep_len)
        except RuntimeError as error:
            # Weights that diverge in mid-update surface as an obscure error from torch.
            if not has_diverged(self.alg):
                raise
            raise NonFiniteError(
                f"PPO diverged: NaN or infinity in the weights after {self.completed_iterations} "
                "iterations. Check the learning rate and the size of rewards and observations"
            ) from error
        finally:
            # rsl-rl leaves TensorBoard's last events in a queue.
            if flush := getattr(getattr(self.logger, "writer", None), "flush", None):
                flush()

    def _resume_generators(self) -> None:
        """Not in `load`: a script that loads in order to evaluate must keep its own seed."""
        saved, self._loaded_rng = self._loaded_rng, None
        if not saved:
            return
        if not self.gpu_global_rank and has_another_seed(saved):
            if self.keep_own_seed or torch.initial_seed() != self._seed_at_load:
                return
            warnings.warn(
                f"the checkpoint's random generators go on, in place of seed {self._seed_at_load}. "
                "To branch off with that seed, set keep_own_seed on the runner",
                stacklevel=3,
            )
        restore_generators(saved, self.device)
        if self.gpu_global_rank:  # The state is rank 0's, and ranks must not explore alike.
            apply_training_seed(int(torch.randint(2**31, ())) + self.gpu_global_rank)

    def save_progress(self) -> str | None:
        """Save the last finished iteration in the log folder, if there is one, and say where."""
        if self.logger.log_dir is None:
            return None
        self.save(self._progress_path())
        return self.last_checkpoint

    def _progress_path(self) -> str:
        return os.path.join(self.logger.log_dir, f"model_{self.current_learning_iteration}.pt")

    def save(self, path: str, infos: dict | None = None) -> None:
        """Write a checkpoint that rsl-rl can read too, whole or not at all. Only rank 0 writes."""
        self._save(path, infos, self._export_state())

    def _export_state(self) -> dict[str, Any]:
        return copy_training_state(self.training_state_provider.export_training_state())

    def checkpoint(self, state: dict[str, Any] | None = None) -> dict[str, Any]:
        """What `save` writes, with that training state or the present one."""
        state = self._export_state() if state is None else state
        is_envs = state and self.training_state_provider is self.env
        return self.alg.save() | {
            "iter": self.current_learning_iteration or 0,
            "infos": {TRAINING_STATE_KEY: {"version": TRAINING_STATE_VERSION, "state": state}},
            **({_SIMULATORS_STATE_KEY: state} if is_envs else {}),
            "completed_iterations": self.completed_iterations,
            "total_env_steps": self.total_env_steps,
            _RATE_KEY: self._configured_rate,
            "rng": self._loaded_rng or capture_generators(self.device),
            PROVENANCE_KEY: self._provenance,
            **activations_in(self.cfg),
            GROUPS_KEY: {
                str(role): list(map(str, names)) for role, names in self.cfg["obs_groups"].items()
            },
            **self.checkpoint_entries,
        }

    def _save(self, path: str, infos: dict | None, state: dict[str, Any]) -> None:
        if self.gpu_global_rank:
            return
        checkpoint = self.checkpoint(state)
        ours = checkpoint["infos"]
        checkpoint["infos"] = without_numpy(dict(infos or {})) | ours
        exempt = {*self.built_infinite, *non_finite_places({"infos": checkpoint["infos"]})}
        save_checkpoint(path, checkpoint, exempt)
        self.last_checkpoint = str(path)
        self._saved_since_load.add(Path(path).resolve())
        if self.logger.log_dir is not None and Path(path) == Path(self._progress_path()):
            self._finished_state = None  # It is safe now.
            self.autosave.note_save(path)
        if classes := _unloadable_classes(path):
            save_checkpoint(path, checkpoint | {"infos": ours}, exempt)
            raise CheckpointError(
                f"{path} was saved without its infos, since loading {', '.join(sorted(classes))} "
                "would run code. Keep to tensors, arrays and plain Python values, in infos and in "
                "the algorithm's own save"
            )
        if getattr(self.logger, "writer", None) is not None:
            self.logger.save_model(path, checkpoint["iter"])

    def load(
        self,
        path: str,
        load_cfg: dict | None = None,
        strict: bool = True,
        map_location: str | None = None,
        *,
        restore_training_state: bool = True,
    ) -> dict:
        """Resume from a checkpoint and return its `infos`, or raise and change nothing.

        Weights go to the runner's device, wherever they were saved, so no `map_location` is needed.
        """
        wanted = {part for part, on in (load_cfg or {}).items() if on}
        # The simulator's playback passes the keyword only to unilab-rl's class of this name.
        if wanted == {"actor"} and (self.is_for_playback or _called_from(_SIMULATORS_PLAYBACK)):
            restore_training_state = False
        if not restore_training_state and wanted != {"actor"}:
            raise SettingError(
                "restore_training_state=False is for playback, with the actor-only "
                "load_cfg={'actor': True}: training cannot resume without its curriculum"
            )
        checkpoint = load_checkpoint(path)
        if "actor_state_dict" not in checkpoint:
            raise CheckpointError(f"{path} is not a PPO checkpoint: it has no actor_state_dict")
        state = self._training_state_in(checkpoint, path) if restore_training_state else None
        before = deepcopy(self.alg.save())
        try:
            resumes = self._load_algorithm(checkpoint, load_cfg, strict, path)
            if state is not None:
                self.training_state_provider.import_training_state(state)
        except BaseException:
            self._load_algorithm(before | {"iter": 0}, None, True, path)
            raise
        if resumes:
            self._continue_from(checkpoint)
            self._saved_since_load.clear()
            self.autosave = Autosave(self.autosave.interval_s)
        has_new_rate = checkpoint.get(_RATE_KEY, self._configured_rate) != self._configured_rate
        if has_new_rate and self._loads_optimizer(load_cfg):
            self.set_learning_rate(self._configured_rate)
        self._provenance = provenance(checkpoint)
        return with_numpy(checkpoint.get("infos") or {})

    def _training_state_in(self, checkpoint: Mapping[str, Any], path: str) -> dict[str, Any] | None:
        infos = checkpoint.get("infos")
        envelope = infos.get(TRAINING_STATE_KEY) if isinstance(infos, Mapping) else None
        if envelope is None:
            provider = self.training_state_provider
            if provider is self.env and checkpoint.get(_SIMULATORS_STATE_KEY):
                return copy_training_state(checkpoint[_SIMULATORS_STATE_KEY])
            fresh = provider.export_training_state() if provider is self.env else None
            if provider is self.env and not fresh:
                return None
            if fresh and set(fresh) == _STEP_COUNT_STATE and type(checkpoint.get("iter")) is int:
                # Before 1.3.4 the simulator's script did not save this, but it only counts steps.
                steps = (checkpoint["iter"] + 1) * self.cfg["num_steps_per_env"]
                return {**fresh, "step_counter": steps}
            raise CheckpointError(
                f"{path} is missing the training state that this task needs to resume. For "
                "playback, pass load_cfg={'actor': True} and restore_training_state=False"
            )
        if not isinstance(envelope, Mapping) or not isinstance(envelope.get("state"), Mapping):
            raise CheckpointError(f"{path} has a damaged training state")
        if envelope.get("version") != TRAINING_STATE_VERSION:
            raise CheckpointError(
                f"{path} has training state of version {envelope.get('version')!r}, "
                f"and this release reads version {TRAINING_STATE_VERSION}"
            )
        return copy_training_state(envelope["state"])

    def _load_algorithm(
        self, checkpoint: dict[str, Any], load_cfg: dict | None, strict: bool, path: str
    ) -> bool:
        # Older rsl-rl makes normaliser buffers in inference mode, which forbids loading into them.
        for module in networks_of(self.alg).modules():
            for name, buffer in list(module.named_buffers(recurse=False)):
                if buffer.is_inference():
                    setattr(module, name, buffer.clone())
        if loads_optimizer := self._loads_optimizer(load_cfg):
            self._check_optimizer(checkpoint, path)
        try:
            resumes = self.alg.load(checkpoint, load_cfg, strict)
        except KeyError as error:
            raise CheckpointError(f"{path} has no {error}") from error
        except (RuntimeError, ValueError, TypeError) as error:
            raise CheckpointError(f"{path} does not fit these networks: {error}") from error
        if resumes and not isinstance(checkpoint.get("iter"), int):
            raise CheckpointError(f"{path} does not say which iteration it holds")
        # Older rsl-rl would restart its adaptive schedule from the configured rate.
        if loads_optimizer and type(self.alg).load is PPO.load:
            self.alg.learning_rate = self.alg.optimizer.param_groups[0]["lr"]
        return bool(resumes)

    def _loads_optimizer(self, load_cfg: dict | None) -> bool:
        """A subclass that has optimisers of its own in place of PPO's sees to their rates."""
        is_wanted = load_cfg is None or bool(load_cfg.get("optimizer"))
        return is_wanted and hasattr(self.alg, "optimizer")

    def _check_optimizer(self, checkpoint: Mapping[str, Any], path: str) -> None:
        """Each kind of optimiser has its own options, and would fail on another's at its step."""
        with suppress(LookupError, TypeError):
            saved = checkpoint["optimizer_state_dict"]["param_groups"][0].keys()
            ours = self.alg.optimizer.param_groups[0].keys()
            if (saved ^ ours) & {"betas", "alpha", "nesterov"}:
                raise CheckpointError(
                    f"{path} was trained with another optimiser than "
                    f"{type(self.alg.optimizer).__name__}: set algorithm.optimizer as it was"
                )

    def _continue_from(self, checkpoint: Mapping[str, Any]) -> None:
        done = checkpoint.get("completed_iterations", checkpoint["iter"] + 1)
        self._last_finished = done - 1 if done else None
        # On rsl-rl 5 the counter is as it was saved, even if a script's own loop kept it.
        counter = self._last_finished if self._trains_after_counter else checkpoint["iter"]
        self.current_learning_iteration = counter
        # The simulator's own script counts them too.
        counted = (checkpoint.get("unilab_logger_state") or {}).get("tot_timesteps")
        guessed = counted or done * self._steps_per_iteration()
        self.total_env_steps = checkpoint.get("total_env_steps", guessed)
        self.logger.tot_timesteps = self.total_env_steps
        self._loaded_rng, self._seed_at_load = checkpoint.get("rng"), torch.initial_seed()

    def _steps_per_iteration(self) -> int:
        return ppo_samples_per_iteration(
            num_envs=self.env.num_envs,
            num_steps_per_env=self.cfg["num_steps_per_env"],
            world_size=self.gpu_world_size,
        )

    def _store_only_groups_in_use(self) -> None:
        """rsl-rl would keep and shuffle every group, and `actor` is mostly a copy of `policy`."""
        alg = self.alg
        # A project's own code may read any group.
        is_subclass = type(self) is not TrainingStateOnPolicyRunner
        if is_subclass or type(alg) not in (PPO, FinalObservationAwarePPO) or alg.symmetry:
            return
        models = map(_uncompiled, (alg.actor, alg.critic))
        if all(type(model).__module__.startswith(("rsl_rl.", "unilab.rl.")) for model in models):
            used = {name for names in self.cfg["obs_groups"].values() for name in names}
            alg.storage.observations = alg.storage.observations.select(*sorted(used), strict=False)

    def _configure_multi_gpu(self) -> None:
        """rsl-rl's own insists on NCCL and on `cuda:{LOCAL_RANK}`."""
        rank, local_rank, world_size = join_process_group(self.device)
        self.gpu_global_rank, self.gpu_local_rank = rank, local_rank
        self.gpu_world_size, self.is_distributed = world_size, world_size > 1
        topology = {"global_rank": rank, "local_rank": local_rank, "world_size": world_size}
        self.cfg["multi_gpu"] = topology if self.is_distributed else None


def _refuse_skipped_overrides(runner_cls: type) -> None:
    """Our `save` and `load` replace rsl-rl's, and so never reach a later base class."""
    bases = runner_cls.__mro__
    for base in bases[bases.index(TrainingStateOnPolicyRunner) + 1 : bases.index(OnPolicyRunner)]:
        if skipped := [name for name in ("save", "load") if name in vars(base)]:
            raise SettingError(
                f"{base.__name__}.{skipped[0]} would never be called: put {base.__name__} before "
                f"TrainingStateOnPolicyRunner in the bases of {runner_cls.__name__}"
            )


def _uncompiled(model: torch.nn.Module) -> torch.nn.Module:
    return getattr(model, "_orig_mod", model)


def _dense_buffers(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: one for name, one in model.named_buffers() if one.layout == torch.strided}


def _unloadable_classes(path: str) -> list[str]:
    """NumPy's numbers, such as a learning rate from `np.cos`, are read without their classes."""
    if classes := torch.serialization.get_unsafe_globals_in_checkpoint(path):
        with suppress(CheckpointError):
            load_checkpoint(path)
            return []
    return classes


def _called_from(module: str) -> bool:
    return any(frame.f_globals.get("__name__") == module for frame, _ in traceback.walk_stack(None))
