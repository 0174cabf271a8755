"""Default-size updates on a GPU, beside legacy: eager, AMP, torch.compile and CUDA graphs."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from benchmarks import harness, learners
from benchmarks.learners import PACKAGES, WORKLOADS, Workload

CYCLE = {
    "updates_per_step": 4,
    "policy_frequency": 2,
    "target_frequency": 1,
    "policy_before_critic": False,
}


def contenders(load: Workload, amp: bool) -> dict[str, tuple[str, dict[str, Any]]]:
    """Our fullest mode comes first. Legacy's SAC has no eager mode on CUDA."""
    ours, legacy = PACKAGES.values()
    if load.algorithm == "appo":
        return {
            "compile + graphs": (ours, {"enable_compile": True}),
            "eager": (ours, {}),
            "legacy, eager": (legacy, {}),
            "legacy, compile": (legacy, {"enable_compile": True}),
        }
    base, graphs = {"use_amp": amp}, {"use_whole_cycle_cuda_graph": True}
    eager = base | {"use_compile": False, "use_whole_cycle_cuda_graph": False}
    return {
        "compile + graphs": (ours, base | graphs),
        "compile": (ours, eager | {"use_compile": True}),
        "graphs": (ours, eager | graphs),
        "eager": (ours, eager),
        **({"legacy, eager": (legacy, eager)} if load.algorithm == "flash_sac" else {}),
        "legacy, compile + graphs": (legacy, base),
    }


def offpolicy_cycle(learner: Any, load: Workload) -> Callable[[], object]:
    """Four critic and two actor updates, then one read of the metrics."""
    batch = learners.replay_batch(load, load.rows * CYCLE["updates_per_step"], "cuda")
    # Without its graph, legacy keeps the same loop under a private name.
    cycle = learner.update_cycle if learner.use_update_cycle else learner._run_update_cycle_core
    return lambda: (cycle(batch, **CYCLE), learner.read_deferred_cycle_metrics())


def clock() -> float:
    torch.cuda.synchronize()
    return time.perf_counter()


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("algorithms", nargs="*", default=list(learners.CLASSES))
    parser.add_argument("--amp", action="store_true", help="bf16, for SAC and FlashSAC")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        print("No CUDA device: nothing to time.")
        return
    learners.add_legacy_to_path()
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    for load in WORKLOADS:
        is_appo = load.algorithm == "appo"
        if (
            load.size != "default"
            or load.algorithm not in args.algorithms
            or (is_appo and args.amp)
        ):
            continue
        timers = {}
        for name, (package, options) in contenders(load, args.amp).items():
            if args.quick and "compile" in name:
                continue
            start, learner = clock(), learners.build(package, load, "cuda", **options)
            cuda_appo = partial(learners.appo_iteration, device="cuda")
            work = (cuda_appo if is_appo else offpolicy_cycle)(learner, load)
            for _ in range(3):
                work()
            print(f"{load.algorithm}, {name}: ready in {clock() - start:.1f} s", flush=True)
            timers[name] = partial(learners.milliseconds, work, clock)
        harness.compare(f"{load.algorithm}, {'bf16' if args.amp else 'fp32'}", timers, 5, "ms")


if __name__ == "__main__":
    main()
