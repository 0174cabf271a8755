"""Teach a tiny mixture of experts to count, with GRPO on Ray and router replay, on a CPU.

    python examples/grpo_moe.py
    python examples/grpo_moe.py actor.torch.router_replay.mode=R2

A prompt is a stride and a digit. The right response is the next four digits, modulo 10.
"""

import argparse
import itertools
import sys

import torch
from omegaconf import OmegaConf
from torch import Tensor, nn

from unilab.rl.algos.grpo.runner import GrpoRunner
from unilab.rl.algos.grpo.sampling import Sampler, split_sample
from unilab.rl.contracts.errors import UnilabError
from unilab.rl.runtime.router_replay.routing import route_tokens

DIGITS, STRIDES, RESPONSE = 10, 3, 4

CONFIG = {
    "actor": {
        "strategy": "torch",
        "torch": {"router_replay": {"mode": "R3"}},
        "workers": 2,
        "lr": 0.01,
        "global_batch_size": 120,
        "max_tokens_per_gpu": 256,
    },
    "rollout": {"workers": 1, "prompts": 30, "n": 8},
}


class ExpertLayer(nn.Module):
    def __init__(self, width: int, experts: int = 4, top_k: int = 2) -> None:
        super().__init__()
        self.top_k = top_k
        self.router = nn.Linear(width, experts)
        self.experts = nn.Parameter(torch.randn(experts, width, width) / width**0.5)

    def forward(self, x: Tensor, recorded: Tensor | None) -> tuple[Tensor, Tensor]:
        gates, chosen = route_tokens(self.router(x), self.top_k, recorded)
        # At this size, running every expert is quicker than sorting the tokens.
        outputs = torch.einsum("bti,eio->bteo", x, self.experts).relu()
        picked = outputs.take_along_dim(chosen[..., None], dim=2)
        return x + (gates[..., None] * picked).sum(dim=2), chosen


class CountingPolicy(nn.Module):
    """Each position sees its own token and the first one, which is the stride."""

    def __init__(self, width: int = 48, layers: int = 2) -> None:
        super().__init__()
        self.embed = nn.Embedding(STRIDES * DIGITS, width)
        self.layers = nn.ModuleList(ExpertLayer(width) for _ in range(layers))
        self.head = nn.Linear(width, DIGITS)
        nn.init.zeros_(self.head.weight)

    def forward(self, tokens: Tensor, routes: Tensor | None) -> tuple[Tensor, Tensor]:
        x, taken = self.embed((tokens[:, :1] - 1) * DIGITS + tokens), []
        for depth, layer in enumerate(self.layers):
            x, chosen = layer(x, None if routes is None else routes[:, :, depth])
            taken.append(chosen)
        return self.head(x), torch.stack(taken, dim=2)


def count_on(sampler: Sampler, prompt_numbers: range, n: int) -> list[list]:
    """The reward is the share of right steps. Every other rollout is split into two siblings."""
    prompts = [[1 + number % STRIDES, number % DIGITS] for number in prompt_numbers]
    samples = sampler.generate([prompt for prompt in prompts for _ in range(n)], RESPONSE)
    for sample in samples:
        stride, *digits = sample.tokens
        steps = itertools.pairwise(digits)
        sample.reward = sum((a + stride) % DIGITS == b for a, b in steps) / RESPONSE
    rollouts = [split_sample(s, [1]) if at % 2 else s for at, s in enumerate(samples)]
    return [rollouts[start : start + n] for start in range(0, len(rollouts), n)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--iterations", type=int, default=30)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    args = parser.parse_args()
    config = OmegaConf.merge(CONFIG, OmegaConf.from_dotlist(args.overrides))
    with GrpoRunner(CountingPolicy, count_on, config) as runner:
        for _ in range(args.iterations):
            metrics = runner.step()
            print(f"iteration {runner.iteration:3}  reward {metrics['reward']:.3f}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except UnilabError as error:
        sys.exit(f"error: {error}")
