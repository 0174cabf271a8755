"""Learner updates in fp32, and saving and loading, beside unilab-rl 1.4.15."""

import importlib.util
import random
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from rsl_rl.models import MLPModel
from tensordict import TensorDict

from benchmarks import harness
from unilab.rl.runtime.checkpoint import load_checkpoint, save_checkpoint

PACKAGES = {"unilab": "unilab.rl", "legacy": "uni_rl"}
CLASSES = {"appo": "APPOLearner", "sac": "SACLearner", "flash_sac": "FlashSACLearner"}
ROLLOUT_STEPS = 24


@dataclass(frozen=True)
class Workload:
    algorithm: str
    size: str
    obs_dim: int
    action_dim: int
    rows: int  # of a replay batch, or envs in a rollout
    widths: tuple[int, ...]  # the actor's and the critic's, or APPO's hidden layers
    atoms: int = 101


WORKLOADS = (
    Workload("appo", "small", 3, 1, 32, (32, 32)),
    Workload("appo", "medium", 17, 6, 256, (128, 128)),
    Workload("appo", "default", 96, 24, 2048, (512, 256, 128)),
    Workload("sac", "small", 3, 1, 128, (32, 32), atoms=21),
    Workload("sac", "medium", 17, 6, 256, (128, 128), atoms=51),
    Workload("sac", "default", 96, 24, 8192, (512, 768)),
    Workload("flash_sac", "small", 3, 1, 128, (16, 16), atoms=21),
    Workload("flash_sac", "medium", 17, 6, 256, (64, 64), atoms=51),
    Workload("flash_sac", "default", 96, 24, 2048, (128, 256)),
)


def drawn_workloads(seed: int) -> list[Workload]:
    """Shapes that nothing was tuned on: for each algorithm, a small, a medium and a large one."""
    draw, loads = random.Random(seed).randint, []
    for algorithm, rows, width in (("appo", 24, 32), ("sac", 96, 40), ("flash_sac", 96, 16)):
        for size, scale, more_rows in (("small", 1, 1), ("medium", 3, 4), ("large", 6, 20)):
            widths = tuple(8 * draw(scale * width // 8, scale * width // 4) for _ in range(2))
            dims = (draw(3, 12) * scale, draw(1, 3) * scale, draw(rows, 2 * rows) * more_rows)
            loads.append(Workload(algorithm, size, *dims, widths, atoms=51))
    return loads


def add_legacy_to_path() -> None:
    if importlib.util.find_spec("uni_rl") is None:
        sys.path.append(str(harness.install("unilab-rl==1.4.15")))


def build(package: str, load: Workload, device: str = "cpu", **options: Any) -> Any:
    torch.manual_seed(0)
    module = importlib.import_module(f"{package}.algos.{load.algorithm}.learner")
    learner = partial(getattr(module, CLASSES[load.algorithm]), device=device, **options)
    if load.algorithm != "appo":
        actor, critic = load.widths
        sizes = {"actor_hidden_dim": actor, "critic_hidden_dim": critic, "num_atoms": load.atoms}
        return learner(load.obs_dim, load.action_dim, load.obs_dim, **sizes)
    example = TensorDict({"policy": torch.zeros(1, load.obs_dim)}, batch_size=1)
    model = partial(MLPModel, example, {"all": ["policy"]}, "all", hidden_dims=load.widths)
    gaussian = {"class_name": "rsl_rl.modules.distribution.GaussianDistribution"}
    return learner(model(load.action_dim, distribution_cfg=gaussian), model(1), schedule="adaptive")


def appo_iteration(learner: Any, load: Workload, device: str = "cpu") -> Callable[[], object]:
    """V-trace, then five epochs of four minibatches."""
    noise = partial(torch.randn, ROLLOUT_STEPS, load.rows, device=device)
    actions = noise(load.action_dim)
    batch = {
        "observations": noise(load.obs_dim),
        "last_obs": noise(load.obs_dim)[0],
        "actions": actions,
        "actions_log_prob": torch.distributions.Normal(0, 1).log_prob(actions).sum(-1),
        "rewards": noise(),
        "dones": noise() > 2,
    }
    return lambda: learner.update(learner.process_batch(dict(batch)))


def replay_batch(load: Workload, rows: int, device: str = "cpu") -> dict[str, torch.Tensor]:
    noise = partial(torch.randn, rows, device=device)
    return {
        **{name: noise(load.obs_dim) for name in ("obs", "next_obs", "critic", "next_critic")},
        "actions": noise(load.action_dim).tanh(),
        "rewards": noise(),
        "dones": (noise() > 2).float(),
        "truncated": torch.zeros(rows, device=device),
    }


def offpolicy_iteration(learner: Any, load: Workload) -> Callable[[], object]:
    """Two critic and target updates, and one actor update."""
    batch = replay_batch(load, load.rows)

    def iteration() -> None:
        for actor_is_due in (True, False):
            learner.update_critic(batch)
            if actor_is_due:
                learner.update_actor(batch)
            learner.soft_update_target()

    return iteration


def milliseconds(work: Callable[[], object], clock: Callable[[], float]) -> float:
    """The mean time of as many calls as fill a fifth of a second."""
    calls, start = 0, clock()
    while not calls or clock() - start < 0.2:
        work()
        calls += 1
    return 1e3 * (clock() - start) / calls


@cache
def _jobs(package: str, load: Workload) -> dict[str, Callable[[], object]]:
    """Legacy saves and loads with bare torch calls: no checks, and no flush to disk."""
    add_legacy_to_path()
    learner = build(package, load)
    update = (appo_iteration if load.algorithm == "appo" else offpolicy_iteration)(learner, load)
    for _ in range(0 if load.size == "default" else 5):  # A step is recorded at its fourth run.
        update()
    folder = tempfile.TemporaryDirectory()  # lives as long as the jobs that name it
    write, read = (torch.save, torch.load) if package == "uni_rl" else (_save, load_checkpoint)

    def restore() -> None:
        state = read(Path(folder.name, "model.pt"))
        if hasattr(learner, "load_state_dict"):
            learner.load_state_dict(state)
        else:
            for part, saved in state.items():
                getattr(learner, part).load_state_dict(saved)

    def save() -> None:
        write(learner.get_state_dict(), Path(folder.name, "model.pt"))

    return {"update": update, "save": save, "load": restore}


def _save(state: dict[str, Any], path: Path) -> None:
    save_checkpoint(path, state)


def _measure(package: str, load: Workload, job: str, cpu_time: bool) -> float:
    clock = time.process_time if cpu_time else time.perf_counter
    return milliseconds(_jobs(package, load)[job], clock)


def _ask(worker: ProcessPoolExecutor, *job: Any) -> float:
    return worker.submit(_measure, *job).result()


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("only", nargs="*", help="algorithms and sizes to keep, such as: sac small")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--cpu-time", action="store_true", help="steadier on a busy machine")
    parser.add_argument("--shapes", type=int, metavar="SEED", help="draw others from this seed")
    args = parser.parse_args()
    add_legacy_to_path()
    # A process each, so that neither runs on the other's allocator settings.
    start = partial(ProcessPoolExecutor, 1, get_context("spawn"), torch.set_num_threads)
    with start((args.threads,)) as ours, start((args.threads,)) as theirs:
        for load in WORKLOADS if args.shapes is None else drawn_workloads(args.shapes):
            large = load.size == "default"
            if not {load.algorithm, load.size} >= set(args.only) or (large and args.quick):
                continue
            for job in ("update", "save", "load") if large else ("update",):
                timers = {
                    name: partial(_ask, worker, package, load, job, args.cpu_time)
                    for (name, package), worker in zip(
                        PACKAGES.items(), (ours, theirs), strict=True
                    )
                }
                rounds = 3 if large else 7
                title = f"{load.algorithm}, {load.size} ({load.rows} rows, widths {load.widths})"
                harness.compare(f"{title}: {job}", timers, rounds, "ms")


if __name__ == "__main__":
    main()
