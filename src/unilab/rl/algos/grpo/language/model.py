"""A causal language model of transformers, as sampling and learning use it."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from unilab.rl.algos.grpo.batch import Batch, Episode, joined, targets_of
from unilab.rl.algos.grpo.language.attention import Attention, Layout, PackedAttention
from unilab.rl.algos.grpo.language.decoding import CachedDecoder, graphs_for
from unilab.rl.algos.grpo.language.head import Head
from unilab.rl.algos.grpo.language.packing import pack
from unilab.rl.algos.grpo.language.padded import PaddedModel
from unilab.rl.algos.grpo.language.passes import Pass, recomputing
from unilab.rl.algos.grpo.language.probing import probing
from unilab.rl.algos.grpo.language.routers import Routing, find_routers
from unilab.rl.algos.grpo.model import Decoder, Model, Objective, Scores
from unilab.rl.algos.grpo.policy import PolicyError


def language_model(policy: Any) -> Model:
    """The packed form of a model, if that gives the model's own logits, or else the padded one."""
    if policy.config.is_encoder_decoder or policy.get_output_embeddings() is None:
        raise PolicyError(f"{type(policy).__name__} is not a causal language model")
    _keep_norms_from_widening(policy)
    with suppress(PolicyError), probing(policy):  # Its attention or head may be of another kind.
        if _mixes_tokens_by_attention_alone(policy) and (packed := PackedModel(policy)).agrees():
            return packed
    padded = PaddedModel(policy)
    padded.check_causal()
    padded.check_backward()
    warnings.warn(
        f"{type(policy).__name__} cannot share prompts between rollouts, so it runs more slowly",
        stacklevel=2,
    )
    return padded


class PackedModel(PaddedModel):
    """No padding, shared prefixes, a key-value cache, and logits only where a loss needs them."""

    def __init__(self, policy: Any) -> None:
        super().__init__(policy)
        self.windows = self._find_windows()
        self.routers: list[Any] = find_routers(policy)
        self._replay = False
        self._graphs: dict[str, Any] = {}

    def prepare(self, *, replay: bool, checkpointing: bool) -> None:
        super().prepare(replay=replay and not self.routers, checkpointing=checkpointing)
        self._replay |= replay

    @property
    def head(self) -> Head:
        config, output = self.policy.config, self.policy.get_output_embeddings()
        scale = (getattr(config, "logit_scale", 1) or 1) / getattr(config, "logits_scaling", 1)
        return Head(
            output.weight, output.bias, scale, getattr(config, "final_logit_softcapping", None)
        )

    def batches(self, episodes: Sequence[Episode], budget: int, device: str) -> Iterator[Batch]:
        fed = [np.array(one.tokens[:-1]) for one in episodes]
        routes = [one.routes for one in episodes if one.routes is not None] or None
        for packed in pack(fed, budget, routes):
            chosen = [episodes[at] for at in packed.members]
            predictors = [p[one.trained - 1] for p, one in zip(packed.paths, chosen, strict=True)]
            yield Batch(
                episodes=packed.members,
                inputs=joined(packed.row(fed), device)[None],
                routes=joined(packed.row(routes), device)[None] if routes else None,
                predictors=joined(predictors, device),
                targets=targets_of(chosen, device),
                layout=Layout(packed, device),
                oversized=packed.size > budget,
            )

    def forward(
        self, batch: Batch, temperature: float, objective: Objective | None = None
    ) -> Scores:
        hidden, routes = self.run(
            batch.inputs,
            batch.layout.positions,
            PackedAttention(batch.layout),
            self._replay,
            None if batch.routes is None else batch.routes[0],
            checkpointing=self.checkpointing or batch.oversized,
        )
        chosen = hidden.index_select(0, batch.predictors)
        log_probs, loss = self.head.score(chosen, batch.targets, temperature, objective)
        return Scores(log_probs, None if routes is None else routes[None], loss)

    def run(
        self,
        tokens: Tensor,
        positions: Tensor,
        attention: Attention,
        with_routes: bool,
        recorded: Tensor | None = None,
        checkpointing: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The hidden states of a packed row, and the routes that it took if they are wanted."""
        routing = Routing(self.routers, recorded) if with_routes else None
        this = Pass(self.policy, self.windows, attention, routing)
        with this.entered(), recomputing(self.layers if checkpointing else [], this.entered):
            output = self.policy.base_model(
                input_ids=tokens, position_ids=positions, use_cache=False
            )
        return output.last_hidden_state[0], routing.taken() if routing else None

    def decoder(
        self,
        prompts: list[list[int]],
        max_new_tokens: int,
        record_routes: bool,
        device: str,
        use_graph: bool = False,
    ) -> Decoder:
        if use_graph and device != "cpu" and device not in self._graphs:
            self._graphs[device] = graphs_for(self, device)
        graphs = self._graphs.get(device) if use_graph else None
        return CachedDecoder(self, prompts, max_new_tokens, record_routes, device, graphs)

    @torch.no_grad()
    def agrees(self) -> bool:
        """Whether a few sequences, packed, get the logits that the model itself gives them."""
        weight = self.head.weight
        rows = self.probe_rows()
        expected = self.logits(joined([rows], weight.device))[0].flatten(0, 1)
        (packed,) = pack(list(rows), rows.size)
        layout = Layout(packed, weight.device)
        tokens = joined(packed.row(list(rows)), weight.device)
        paths = [packed.paths[at] for at in np.argsort(packed.members)]
        hidden, _ = self.run(tokens[None], layout.positions, PackedAttention(layout), False)
        return self.are_close(self.head.logits(hidden[joined(paths, weight.device)]), expected)

    @torch.no_grad()
    def _find_windows(self) -> list[int | None]:
        """Each layer's. A config may hold a window that the model never applies."""
        config = self.policy.config
        window = getattr(config, "sliding_window", None)
        if kinds := getattr(config, "layer_types", None):
            return [window if "sliding" in kind else None for kind in kinds]
        if window:
            tokens = joined([self.probe_rows()], self.policy.device)
            with patch.object(config, "sliding_window", 1):
                narrowed, _ = self.logits(tokens)
            if self.are_close(narrowed, self.logits(tokens)[0]):
                window = None
        return [window] * config.num_hidden_layers


def _keep_norms_from_widening(policy: Any) -> None:
    """DeepSeek-V4's keep float32 weights, and would hand float32 to a bfloat16 layer."""
    exempt = getattr(policy, "_keep_in_fp32_modules_strict", None) or ()
    for name, module in policy.named_modules():
        if type(module).__name__.endswith("RMSNorm") and any(part in name for part in exempt):
            module.register_forward_hook(_as_the_input)


def _as_the_input(_: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    return output.to(inputs[0].dtype)


def _mixes_tokens_by_attention_alone(policy: Any) -> bool:
    """And by attention that torch's kernel computes, which transformers lets us replace."""
    config = policy.config
    return (
        policy.is_backend_compatible()
        and policy._supports_sdpa
        and config.get_text_config() is config
        and policy.base_model is not policy
        and type(policy.get_output_embeddings()) is nn.Linear
        and set(getattr(config, "layer_types", None) or ())
        <= {"full_attention", "sliding_attention"}
        and not any(isinstance(module, nn.Conv1d) for module in policy.modules())
        and not getattr(config, "attn_logit_softcapping", None)
    )
