"""Legacy programs with their options varied, migrated by the codemod, run, and compared."""

import json
import math
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

HERE = Path(__file__).parent
TOLERANCE = 1e-4
LEGACY, LEGACY_PPO, UPSTREAM = "unilab-rl==1.4.15", "unilab-rl==1.2.1", "unilab==1.5.2"

# Where a program's options end, for more to be added.
_OPTIONS_END = {
    "det_appo": 'schedule="adaptive"',
    "det_ppo": '"metrics_interval": 8',
    "det_sac": "num_atoms=21",
    "det_flash_sac": "num_atoms=21",
}
_DISCOUNTS = {"det_appo": 0.99, "det_ppo": 0.99, "det_sac": 0.97, "det_flash_sac": 0.99}
# These programs amplify rounding: under other kernels, only their first updates can agree.
_STEADY_UPDATES = {"det_appo": 2, "det_ppo": 2, "det_flash_sac": 4}


@dataclass(frozen=True)
class Case:
    program: str
    seed: int = 0
    width: int | None = None
    normalize: bool = False
    options: str = ""

    @property
    def oracle(self):
        if self.program == "det_ppo":
            return LEGACY_PPO
        # Legacy's off-policy normaliser merges variances wrongly, and upstream mended it.
        return UPSTREAM if self.normalize and "sac" in self.program else LEGACY

    @property
    def arguments(self):
        width = ["--width", str(self.width)] if self.width else []
        return ["--seed", str(self.seed), *width, *["--normalize"] * self.normalize]

    @property
    def source(self):
        text = (HERE / "programs" / f"{self.program}.py").read_text()
        if not self.options:
            return text
        end = _OPTIONS_END[self.program]
        assert text.count(end) == 1
        kept = "" if "schedule=" in self.options else f"{end}, "
        return text.replace(end, kept + self.options)

    def with_discount_off(self):
        key = '"gamma": ' if self.program == "det_ppo" else "gamma="
        return replace(self, options=f"{key}{_DISCOUNTS[self.program] * 0.999}")


CASES = {
    "ppo": Case("det_ppo"),
    "ppo_wide": Case("det_ppo", seed=5, width=48),
    "appo": Case("det_appo"),
    "appo_normalized": Case("det_appo", seed=21, width=56, normalize=True),
    "appo_options": Case(
        "det_appo",
        seed=22,
        options='schedule="fixed", clip_param=0.1, use_clipped_value_loss=False, tau=0.6, '
        "target_update_freq=2, vtrace_clip_rho=1.5, vtrace_clip_c=0.9, max_grad_norm=0.3, "
        "num_mini_batches=5, num_learning_epochs=2, entropy_coef=0.03, value_loss_coef=0.7",
    ),
    "appo_rmsprop": Case("det_appo", seed=23, options='optimizer="rmsprop", num_learning_epochs=1'),
    "sac": Case("det_sac"),
    "sac_wide": Case("det_sac", seed=31, width=320),
    "sac_normalized": Case("det_sac", seed=32, normalize=True),
    "sac_options": Case(
        "det_sac",
        seed=33,
        width=44,
        options="max_grad_norm=0.05, use_layer_norm=False, num_q_networks=3, tau=0.3, "
        "target_entropy_ratio=0.5, alpha_init=0.2, v_min=-8.0, v_max=1.0, weight_decay=0.1",
    ),
    "sac_unsquashed": Case(
        "det_sac", seed=34, options="use_tanh=False, use_autotune=False, log_std_max=1.0"
    ),
    "flash_sac": Case("det_flash_sac"),
    "flash_sac_wide": Case("det_flash_sac", seed=41, width=72),
    "flash_sac_normalized": Case("det_flash_sac", seed=42, normalize=True),
    "flash_sac_options": Case(
        "det_flash_sac",
        seed=43,
        options="actor_bc_alpha=0.4, learning_rate_init=1e-5, learning_rate_warmup_steps=8, "
        "learning_rate_decay_steps=30, n_step=3, critic_num_blocks=1, temp_target_entropy=-2.0",
    ),
    "flash_sac_unnormalized": Case(
        "det_flash_sac",
        seed=44,
        options="normalize_reward=False, actor_normalize_parameters=False, "
        "critic_normalize_parameters=False, actor_noise_zeta_mu=0.5",
    ),
    "subclass": Case("det_subclass", seed=51),
    "replaced": Case("det_replaced", seed=52),
}


def write_project(folder, cases):
    """A project written for legacy, holding one program for each case."""
    shutil.copytree(HERE / "programs", folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name, case in cases.items():
        (folder / f"case_{name}.py").write_text(case.source)
    return folder


def migrate(folder, *options):
    """Run the real command."""
    command = [sys.executable, "-c", "from unilab_migrate.cli import main; main()"]
    return subprocess.run([*command, "codemod", folder, *options], capture_output=True, text=True)


def run(folder, cases, env=None):
    """What each case prints."""
    commands = {name: [f"case_{name}.py", *case.arguments] for name, case in cases.items()}
    command = [sys.executable, HERE / "run_programs.py", folder, json.dumps(commands)]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def differences(case, actual, expected):
    """Each figure of `actual` that is not within the tolerance of `expected`."""
    assert len(actual["updates"]) == len(expected["updates"])
    rows = [*enumerate(zip(actual["updates"], expected["updates"], strict=True))]
    rows.append(("weights", (actual["weights"], expected["weights"])))
    wide_flash = case.program == "det_flash_sac" and case.width not in (None, 16)
    if wide_flash or actual["rounding"] != expected["rounding"]:
        rows = rows[: _STEADY_UPDATES.get(case.program)]
    found = []
    for place, (ours, theirs) in rows:
        for key in sorted(ours | theirs):
            got, wanted = ours.get(key, math.nan), theirs.get(key, math.nan)
            if not abs(got - wanted) <= TOLERANCE * (1 + abs(wanted)):
                found.append(f"{place} {key}: {got}, not {wanted}")
    return found
