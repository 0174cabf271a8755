"""A whole run at stock settings, written for unilab-rl. Ours is what the codemod makes of it.

Usage: stock_run.py ALGORITHM ENV_DEVICE TIMED_ITERATIONS LOG_DIR [KEY=VALUE ...]

Once under way, it stops its process group, so that it can be timed with the machine to itself.
"""

import json
import os
import signal
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from omegaconf import OmegaConf
from uni_rl.algos.appo.runner import APPORunner
from uni_rl.algos.flash_sac.double_buffer import build_flashsac_double_buffer_runner
from uni_rl.algos.sac.double_buffer import build_sac_double_buffer_runner
from uni_rl.logging.offpolicy import OffPolicyLogger
from uni_rl.offpolicy.thread_budget import apply_torch_thread_runtime, resolve_torch_thread_runtime
from walker import make_env

PAUSE_AFTER, TIMED_FROM = 8, 12


def build(algorithm: str, env_device: str, overrides: list[str]) -> tuple[Any, int]:
    stock = OmegaConf.load(Path(__file__).with_name("stock.yaml"))[algorithm]
    cfg = OmegaConf.merge(stock, OmegaConf.from_dotlist(overrides))
    shared = {"env_factory": partial(make_env, env_device), "device": "cuda:0"}
    if algorithm == "appo":
        section = OmegaConf.to_container(cfg.algo)
        runner = APPORunner("Walker", {}, section, num_envs=cfg.algo.num_envs, seed=1, **shared)
        return runner, cfg.algo.max_iterations
    # As the stock scripts do, but with more than their one or two compiler processes.
    threads = resolve_torch_thread_runtime({"compile_threads": 4})
    apply_torch_thread_runtime(threads, role="learner")
    shared |= {"env_cfg_override": None, "torch_thread_runtime": threads}
    if algorithm == "sac":
        runner = build_sac_double_buffer_runner(cfg, replay_prefetch_mode="one_tick", **shared)
    else:
        runner = build_flashsac_double_buffer_runner(cfg, replay_prefetch_mode="one_tick", **shared)
    return runner, cfg.algo.max_iterations


def main() -> None:
    algorithm, env_device, timed, log_dir, *overrides = sys.argv[1:]
    logged: list[tuple[float, int]] = []  # when each iteration ended, and its new env steps
    log_step = OffPolicyLogger.log_step

    def note_and_log(*args: Any, **kwargs: Any) -> None:
        logged.append((time.time(), kwargs["extra_info"]["throughput_steps"]))
        log_step(*args, **kwargs)
        if len(logged) == PAUSE_AFTER:
            os.killpg(0, signal.SIGSTOP)

    OffPolicyLogger.log_step = note_and_log
    runner, stock_length = build(algorithm, env_device, overrides)
    try:
        runner.learn(TIMED_FROM + int(timed) + 4, save_interval=0, log_dir=log_dir)
    finally:
        runner.close()
    (began, _), *window = logged[TIMED_FROM - 1 : TIMED_FROM + int(timed)]
    result = {
        "start_s": logged[PAUSE_AFTER - 1][0] - psutil.Process().create_time(),
        "iteration_s": (window[-1][0] - began) / len(window),
        "steps_per_iteration": sum(steps for _, steps in window) / len(window),
        "stock_iterations": stock_length,
        "mean_return": runner.last_run_summary["final_mean_reward"],
    }
    Path(log_dir, "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
