"""One fixed batch, and the loss and gradient that TRL's GRPOTrainer gives it.

`python -m tests.rl.algos.grpo.trl_oracle` installs TRL apart, and writes them to EXPECTED.
"""

import json
import random
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import torch

from tests.rl.algos.grpo.language_models import END, tiny_model, tiny_tokenizer

EXPECTED = Path(__file__).with_name("trl_expected.json")
PROMPTS, N = ["12 and 3:", "12 or 45678:", "x:"], 4
REWARDS = [0.0, 1.0, 0.5, 1.0, 2.0, 2.0, 2.0, 2.0, 0.0, 0.0, 0.0, 0.1]
_draw = random.Random(0)
COMPLETIONS = [[*_draw.choices(range(END), k=_draw.randrange(1, 9)), END] for _ in REWARDS]
ROLLOUT_LOG_PROBS = [[-_draw.uniform(2, 6) for _ in tokens] for tokens in COMPLETIONS]

# The family, our `actor` settings, and the same in TRL's words.
CASES = {
    "on-policy": ("llama", {}, {"num_iterations": 1}),
    "token mean": ("llama", {"loss_agg_mode": "token-mean"}, {"loss_type": "dapo"}),
    "two clips": (
        "qwen3_moe",
        {"clip_ratio_low": 0.1, "clip_ratio_high": 0.3},
        {"epsilon": 0.1, "epsilon_high": 0.3, "router_aux_loss_coef": 0.0},
    ),
    "reference": ("llama", {"kl_loss_coef": 0.5}, {"beta": 0.5}),
    "correction": (
        "llama",
        {"tis_imp_ratio_cap": 2.0},
        {
            "vllm_importance_sampling_mode": "token_truncate",
            "vllm_importance_sampling_clip_max": 2.0,
        },
    ),
}
TEMPERATURE = 0.8


def noise(name, like):
    """The same on every machine and in every release of torch."""
    values = np.random.RandomState(zlib.crc32(name.encode())).randn(*like.shape)
    return torch.from_numpy(values).float()


@torch.no_grad()
def set_weights(model, updates):
    """The weights of the reference (0), the old policy (1) or the current one (2)."""
    for name, weight in model.named_parameters():
        weight.copy_(0.2 * noise(name, weight) + 0.02 * updates * noise(f"{name} step", weight))
        weight += name.endswith("norm.weight")
    return model


def summary(loss, model):
    """Each gradient's norm, and its product with a random direction."""
    return {"loss": [loss]} | {
        name: [p.grad.norm().item(), (p.grad * noise(name, p)).sum().item()]
        for name, p in model.named_parameters()
    }


def ask_trl(family, options, folder):
    import pyarrow
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    set_weights(tiny_model(family), 0).save_pretrained(folder)
    settings = {"loss_type": "grpo", "num_iterations": 2, "temperature": TEMPERATURE} | options
    config = GRPOConfig(
        folder,
        use_cpu=True,
        bf16=False,
        disable_dropout=True,
        report_to="none",
        num_generations=N,
        per_device_train_batch_size=len(REWARDS),
        **settings,
    )
    rows = [{"prompt": prompt} for prompt in PROMPTS for _ in range(N)]
    prompts = Dataset(pyarrow.Table.from_pylist(rows), fingerprint="fixed")
    trainer = GRPOTrainer(
        folder, lambda **_: REWARDS, config, prompts, processing_class=tiny_tokenizer()
    )
    trainer._generate_single_turn = lambda *_, **__: (COMPLETIONS, None, None)
    trainer.current_gradient_accumulation_steps = 1
    model = set_weights(trainer.model, 1).train()
    for module in model.modules():
        module.attention_dropout = 0.0  # disable_dropout misses it.
    inputs = trainer._generate_and_score_completions(rows)
    if config.num_iterations > 1:
        set_weights(model, 2)
    if "vllm_importance_sampling_mode" in options:
        trainer.use_vllm, width = True, inputs["completion_ids"].shape[1]
        padded = [row + [0.0] * (width - len(row)) for row in ROLLOUT_LOG_PROBS]
        inputs["sampling_per_token_logps"] = torch.tensor(padded)
    loss = trainer.compute_loss(model, inputs)
    loss.backward()
    return summary(loss.item(), model)


def write_expected():
    lines = []
    for case, (family, _, options) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            lines.append(f"{json.dumps(case)}: {json.dumps(ask_trl(family, options, folder))}")
    EXPECTED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    from benchmarks import grpo_race, harness

    # In a new process, as transformers has already noted that accelerate is missing.
    program = f"from {__spec__.name} import write_expected; write_expected()"
    harness.run(
        [sys.executable, "-c", program], env=harness.environment(harness.install(*grpo_race.TRL))
    )
