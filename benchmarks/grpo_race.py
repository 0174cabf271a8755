"""Whole GRPO runs beside TRL's GRPOTrainer: the same model, precision, prompts and updates.

A run is timed from loading the model to the end of its last update, without imports. Models with
random weights never stop early and never tie on a reward, so both sides do all of the work. The
trained model, which --quick leaves out, answers sums at its own length.

TRL gets its faster settings: no activation checkpointing, padding to a multiple, router loss or
cuDNN attention. Both sides may put the same number of tokens in a training pass.
"""

import argparse
import importlib.util
import json
import os
import random
import sys
import tempfile
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from types import SimpleNamespace

from benchmarks import harness

TRL = (
    "trl==1.21.0",
    "accelerate==1.16.0",
    "datasets==5.2.0",
    "dill==0.4.1",
    "multiprocess==0.70.19",
    "pandas==3.1.2",
    "pyarrow==27.0.0",
)
TRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROLLOUTS, RATE = 8, 1e-6


def shape(kind: str, words: int, width: int, layers: int, heads: int, **more: object) -> dict:
    sizes = {"vocab_size": words, "hidden_size": width, "num_hidden_layers": layers}
    attention = {
        "num_attention_heads": heads,
        "num_key_value_heads": heads // 3,
        "head_dim": width // heads,
    }
    return {"model_type": kind, **sizes, **attention, "tie_word_embeddings": True, **more}


SHAPES = {
    "tiny": shape("llama", 4096, 96, 4, 3, intermediate_size=256),
    "135M": shape("llama", 49152, 576, 30, 9, intermediate_size=1536),
    "MoE": shape(
        "qwen3_moe",
        8192,
        192,
        6,
        6,
        moe_intermediate_size=128,
        num_experts=16,
        num_experts_per_tok=4,
    ),
}


@dataclass
class Case:
    model: str
    prompt_tokens: int
    new_tokens: int
    prompts: int
    updates: int


CASES = {
    ("cpu", True): [
        Case("tiny", 32, 128, 4, 3),
        Case("MoE", 256, 32, 2, 2),
        Case("135M", 64, 16, 1, 2),
    ],
    ("cpu", False): [
        Case("tiny", 32, 32, 8, 8),
        Case("tiny", 32, 256, 4, 4),
        Case("tiny", 512, 32, 4, 4),
        Case("MoE", 32, 128, 4, 3),
        Case("MoE", 256, 32, 4, 3),
        Case("135M", 32, 64, 2, 2),
        Case("135M", 256, 16, 1, 2),
        Case("trained", 0, 64, 2, 2),
    ],
    ("cuda", True): [
        Case("MoE", 64, 128, 8, 2),
        Case("135M", 64, 128, 8, 2),
        Case("135M", 512, 32, 8, 2),
    ],
    ("cuda", False): [
        Case("tiny", 32, 256, 8, 5),
        Case("MoE", 64, 256, 8, 5),
        Case("MoE", 512, 64, 8, 5),
        Case("135M", 64, 32, 8, 5),
        Case("135M", 64, 512, 8, 3),
        Case("135M", 1024, 64, 8, 5),
        Case("trained", 0, 128, 8, 5),
    ],
}
# Rollouts in one of TRL's training passes. On a CPU, its default.
ROWS_PER_PASS = {"cpu": 8, "cuda": 32}


def build_model(name: str, folder: Path) -> None:
    """Random weights, and a tokenizer with a token for each number."""
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**SHAPES[name], eos_token_id=0, bos_token_id=None)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    words = {"<end>": 0} | {str(number): number for number in range(1, config.vocab_size)}
    tokenizer = Tokenizer(models.WordLevel(words, unk_token="<end>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<end>", pad_token="<end>"
    ).save_pretrained(folder)


def rows_for(case: Case) -> list[dict]:
    draw, count = random.Random(0), case.prompts * case.updates
    if case.model == "trained":
        sums = [(draw.randrange(30), draw.randrange(30)) for _ in range(count)]
        return [
            {"prompt": [{"role": "user", "content": f"What is {a} + {b}?"}], "answer": str(a + b)}
            for a, b in sums
        ]
    lengths = (draw.randint(case.prompt_tokens * 7 // 8, case.prompt_tokens) for _ in range(count))
    return [{"prompt": " ".join(str(draw.randrange(1, 4096)) for _ in range(n))} for n in lengths]


class Score:
    """Whether the answer is there, or else a hash of the text. It also counts new tokens."""

    __name__, tokens = "score", 0

    def __call__(self, completions, completion_ids, answer=None, **_):
        self.tokens += sum(map(len, completion_ids))
        if answer is None:
            return [zlib.crc32(text.encode()) / 2**32 for text in completions]
        return [float(a in c[0]["content"]) for a, c in zip(answer, completions, strict=True)]


def rows_per_pass(case: Case, device: str) -> int:
    return min(ROWS_PER_PASS[device], case.prompts * ROLLOUTS)


def run_ours(case: Case, model: str, score: Score, options: SimpleNamespace) -> None:
    from unilab.rl.algos.grpo.language.pretrained import Pretrained
    from unilab.rl.algos.grpo.language.prompts import tokenize_rows
    from unilab.rl.algos.grpo.language.rewards import Reward
    from unilab.rl.algos.grpo.language.task import TextTask
    from unilab.rl.algos.grpo.runner import GrpoRunner

    pretrained = Pretrained(model, float32=options.dtype == "float32")
    tokenizer = pretrained.tokenizer()
    rows = {f"row {at}": row for at, row in enumerate(rows_for(case))}
    prompts = tokenize_rows(rows, tokenizer, None, case.new_tokens)
    longest = max(len(prompt.tokens) for prompt in prompts) + case.new_tokens
    actor = {
        "lr": RATE,
        "dtype": options.dtype,
        "gradient_checkpointing": options.checkpointing,
        "global_batch_size": case.prompts * ROLLOUTS,
        "max_tokens_per_gpu": rows_per_pass(case, options.device) * longest,
    }
    rollout = {"prompts": case.prompts, "n": ROLLOUTS, "max_new_tokens": case.new_tokens}
    rollout["use_cuda_graph"] = options.cuda_graph
    config = {"actor": actor, "rollout": rollout, "training": {"device": options.device}}
    task = TextTask(prompts, [Reward(score, SimpleNamespace())])
    with GrpoRunner(pretrained, task, config, tokenizer) as runner:
        for _ in range(case.updates):
            runner.step()


def run_trl(case: Case, model: str, score: Score, options: SimpleNamespace) -> None:
    import pyarrow
    import torch
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    rows = rows_per_pass(case, options.device)
    config = GRPOConfig(
        output_dir=options.folder,
        model_init_kwargs={"dtype": "float32"},
        use_cpu=options.device == "cpu",
        bf16=options.dtype == "bfloat16",
        gradient_checkpointing=options.checkpointing,
        pad_to_multiple_of=None,
        router_aux_loss_coef=0.0,
        loss_type="grpo",
        learning_rate=RATE,
        lr_scheduler_type="constant",
        max_steps=case.updates,
        num_generations=ROLLOUTS,
        max_completion_length=case.new_tokens,
        per_device_train_batch_size=rows,
        gradient_accumulation_steps=case.prompts * ROLLOUTS // rows,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    torch.backends.cuda.enable_cudnn_sdp(False)  # It plans anew for each length of the cache.
    prompts = Dataset(pyarrow.Table.from_pylist(rows_for(case)), fingerprint="race")
    GRPOTrainer(model, score, config, prompts).train()


def measure(options: SimpleNamespace) -> None:
    """In a process of one side's own: print the seconds, new tokens and GPU memory of each case."""
    import contextlib
    import gc

    import torch

    run, on_gpu = {"ours": run_ours, "trl": run_trl}[options.side], options.device == "cuda"
    # Untimed, so that imports and the loading of kernels are over.
    cases = [Case("MoE" if on_gpu else "tiny", 16, 4, 1, 1), *(Case(**c) for c in options.cases)]
    results = []
    for case in cases:
        model = TRAINED if case.model == "trained" else str(Path(options.folder, case.model))
        gc.collect()
        if on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        clock = time.process_time if options.cpu_time else time.perf_counter
        score, began = Score(), clock()
        with contextlib.redirect_stdout(sys.stderr):
            run(case, model, score, options)
        if on_gpu:
            torch.cuda.synchronize()
        megabytes = torch.cuda.max_memory_allocated() / 2**20 if on_gpu else None
        results.append({"s": clock() - began, "tokens": score.tokens, "mb": megabytes})
    print(json.dumps(results[1:]))


def race(cases: list[Case], shared: dict, peers: list[Path]) -> None:
    results = []
    for side, path in (("ours", []), ("trl", peers)):
        request = json.dumps({**shared, "side": side, "cases": list(map(asdict, cases))})
        command = [sys.executable, "-m", "benchmarks.grpo_race", "--measure", request]
        env = harness.environment(
            *path, HF_HUB_DISABLE_TELEMETRY="1", CUDA_VISIBLE_DEVICES=visible_gpu()
        )
        usage = harness.run(command, env=env, cwd=harness.ROOT)
        results.append([r | {"mb": r["mb"] or usage.peak_mb} for r in json.loads(usage.stdout)])
    for case, ours, trl in zip(cases, *results, strict=True):
        sizes = f"{case.prompt_tokens or 'chat'}+{case.new_tokens}"
        print(
            f"{case.model:<8}{sizes:>9}{f'{case.updates}x{case.prompts * ROLLOUTS}':>9}"
            f"{ours['s']:8.2f}{trl['s']:8.2f}{trl['s'] / ours['s']:7.2f}x"
            f"{ours['mb']:9.0f}{trl['mb']:8.0f}{ours['tokens']:10}{trl['tokens']:8}",
            flush=True,
        )


def visible_gpu() -> str:
    """TRL would spread over all of them."""
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], help="default: by device")
    parser.add_argument("--checkpointing", action="store_true", help="recompute activations")
    parser.add_argument("--cuda-graph", action="store_true", help="we decode from a graph")
    parser.add_argument("--models", nargs="+", choices=[*SHAPES, "trained"], help="only these")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not idle")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        measure(SimpleNamespace(**json.loads(args.measure)))
        return
    on_gpu = args.device == "cuda"
    cases = [c for c in CASES[args.device, args.quick] if c.model in (args.models or [c.model])]
    peers = [] if importlib.util.find_spec("trl") else [harness.install(*TRL)]
    dtype = args.dtype or ("bfloat16" if on_gpu else "float32")
    with tempfile.TemporaryDirectory() as folder:
        names = SHAPES.keys() & {"MoE" if on_gpu else "tiny", *(case.model for case in cases)}
        # Elsewhere, because a child process starts with its parent's peak of memory.
        with ProcessPoolExecutor(1) as builder:
            list(builder.map(build_model, names, [Path(folder, name) for name in names]))
        print(f"GRPO on {args.device}, {dtype}: seconds, peak MB and new tokens, ours and TRL's")
        print(
            "model      tokens  updates    ours     TRL   ratio     ours     TRL      ours     TRL"
        )
        shared = vars(args)
        # A process's peak is all that a CPU reports, so there each case has its own.
        for together in [cases] if on_gpu else [[case] for case in cases]:
            race(together, shared | {"dtype": dtype, "folder": folder}, peers)


if __name__ == "__main__":
    main()
