"""Tiny transformers models and a tokenizer, built on the spot."""

import string

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

CHARACTERS = string.digits + string.ascii_lowercase + " :\n"
END = len(CHARACTERS)
VOCABULARY = END + 1

_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.2,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": END,
}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2}
FAMILIES = {
    "llama": {"attention_dropout": 0.3, "tie_word_embeddings": True},
    "gpt2": {},
    "gemma3_text": {"layer_types": ["sliding_attention", "full_attention"]}
    | {"head_dim": 8, "sliding_window": 4, "final_logit_softcapping": 2.0},
    "granite": {"logits_scaling": 3.0},
    "phi": {},
    "qwen3_moe": {**_EXPERTS, "moe_intermediate_size": 16, "head_dim": 8, "mlp_only_layers": [0]}
    | {"num_hidden_layers": 3},
    "mixtral": {"num_local_experts": 4, "sliding_window": 5, "router_jitter_noise": 0.5},
    "olmoe": _EXPERTS,
    "granitemoe": {"num_local_experts": 4},
    "mamba": {"state_size": 4, "num_attention_heads": None},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}
REPLAYABLE = ("qwen3_moe", "mixtral", "olmoe")


def tiny_model(family="llama", seed=0, **changes):
    torch.manual_seed(seed)
    config = AutoConfig.for_model(family, **_SIZES | FAMILIES.get(family, {}) | changes)
    return AutoModelForCausalLM.from_config(config)


def tiny_tokenizer():
    """One token for each character."""
    vocabulary = {token: at for at, token in enumerate([*CHARACTERS, "<end>"])}
    characters = Tokenizer(models.WordLevel(vocabulary, unk_token=" "))
    characters.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    characters.decoder = decoders.Fuse()
    template = (
        "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}\n{% endfor %}"
        "{% if add_generation_prompt %}a:{% endif %}"
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=characters, eos_token="<end>", pad_token="<end>", chat_template=template
    )


def own_log_probs(model, sample, temperature=1.0):
    """Of a sample's response, from the model's own pass over it alone."""
    tokens = torch.tensor(sample.tokens, device=model.device)
    logits = model(tokens[None, :-1]).logits[0, -sample.response_length :].float()
    return (logits / temperature).log_softmax(-1).gather(1, tokens[-len(logits) :, None])[:, 0]
