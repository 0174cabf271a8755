"""A small causal mixture of experts and a task for it, importable by Ray workers."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from unilab.rl.algos.grpo.sampling import split_sample
from unilab.rl.runtime.router_replay.routing import route_tokens

VOCABULARY, WIDTH, EXPERTS, LAYERS = 7, 8, 4, 2


class Layer(nn.Module):
    def __init__(self, top_k):
        super().__init__()
        self.top_k = top_k
        self.router = nn.Linear(WIDTH, EXPERTS)
        self.experts = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(EXPERTS))

    def forward(self, x, recorded):
        gates, chosen = route_tokens(self.router(x), self.top_k, recorded)
        output = x.clone()
        for number in chosen.unique().tolist():
            row, time, slot = torch.where(chosen == number)
            expert = self.experts[number](x[row, time]).tanh()
            output[row, time] += gates[row, time, slot, None] * expert
        return output, chosen


class TinyMoE(nn.Module):
    """`reentrant` is None for no activation checkpointing, or the kind to use."""

    def __init__(self, top_k=2, reentrant=None):
        super().__init__()
        self.reentrant = reentrant
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(Layer(top_k) for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens, routes=None):
        x, taken = self.embed(tokens).cumsum(dim=1), []
        for depth, layer in enumerate(self.layers):
            recorded = None if routes is None else routes[:, :, depth]
            if self.reentrant is None or not torch.is_grad_enabled():
                x, chosen = layer(x, recorded)
            else:
                x, chosen = checkpoint(layer, x, recorded, use_reentrant=self.reentrant)
            taken.append(chosen)
        return self.head(x), torch.stack(taken, dim=2)


def seeded_policy(seed=0, **options):
    torch.manual_seed(seed)
    return TinyMoE(**options)


def reverse_routers(policy):
    with torch.no_grad():
        for layer in policy.layers:
            layer.router.weight.neg_()


def high_tokens(sampler, prompt_numbers, n):
    """Rewards large tokens. Prompts vary in length, and the first rollout of each is split."""
    prompts = []
    for number in prompt_numbers:
        samples = sampler.generate([[1 + number % 5] * (1 + number % 3)] * n, 4)
        for sample in samples:
            sample.reward = sum(sample.tokens[-4:]) / 24
        prompts.append([split_sample(samples[0], [1, 3]), *samples[1:]])
    return prompts
