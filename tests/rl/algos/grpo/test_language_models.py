"""Packed passes and cached generation, against each model's own pass over one sequence."""

import copy
import itertools
import random

import pytest
import torch
import torch.distributed as dist
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import CONFIG_MAPPING, ProphetNetConfig, ProphetNetForCausalLM

from tests.rl.algos.grpo.language_models import (
    END,
    FAMILIES,
    REPLAYABLE,
    own_log_probs,
    tiny_model,
    tiny_tokenizer,
)
from unilab.rl.algos.grpo.config import RolloutConfig, load_grpo_config
from unilab.rl.algos.grpo.draw import draw_tokens
from unilab.rl.algos.grpo.language import decoding, head
from unilab.rl.algos.grpo.language.model import PackedModel
from unilab.rl.algos.grpo.learner import GrpoLearner
from unilab.rl.algos.grpo.model import _UncachedDecoder, as_model
from unilab.rl.algos.grpo.policy import PolicyError
from unilab.rl.algos.grpo.sampling import Sampler, split_sample
from unilab.rl.algos.grpo.train_data import build_train_data
from unilab.rl.algos.grpo.workers import Recipe, RolloutWorker
from unilab.rl.contracts.errors import SettingError
from unilab.rl.contracts.sample import SampleError
from unilab.rl.runtime.router_replay.config import RouterReplayError

pytestmark = pytest.mark.filterwarnings("ignore:.*cannot share prompts")

PROMPTS = [[1, 2, 3, 4, 5, 6, 7], [1, 2, 3, 9], [8], [1, 2]]
N = 3
# Past the length on which a cache is checked.
LATE_SCALING = {
    "llama4_text": {"floor_scale": 200, "attention_chunk_size": 200, "no_rope_layers": [1, 0]}
    | {"intermediate_size_mlp": 48, "num_local_experts": 2},
    "inkling_text": {"log_scaling_n_floor": 200, "log_scaling_alpha": 9.0, "local_layer_ids": []}
    | {"mlp_layer_types": ["dense", "dense"], "logits_mup_width_multiplier": 1.0},
}
BROKEN_CACHES = {
    # It has a layer for each of the encoder's.
    "blenderbot": {"decoder_layers": 3, "decoder_attention_heads": 4, "decoder_ffn_dim": 48},
    "lfm2": {"layer_types": ["conv", "conv"]},
}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def rollouts_of(model, length=9, temperature=1.0, graph=False, **options):
    sampler = Sampler(
        model,
        itertools.count(),
        settings=RolloutConfig(temperature=temperature, use_cuda_graph=graph),
        **options,
    )
    samples = sampler.generate([p for p in PROMPTS for _ in range(N)], length, [END, 0, 1])
    draw = random.Random(0)
    for sample in samples:
        sample.reward = draw.random()
    return [samples[at : at + N] for at in range(0, len(samples), N)]


def learner_for(model, mode="disabled", temperature=1.0, device="cpu", **actor):
    actor = {
        "global_batch_size": N * len(PROMPTS),
        "torch": {"router_replay": {"mode": mode}},
    } | actor
    config = {
        "actor": actor,
        "rollout": {"temperature": temperature},
        "training": {"device": device},
    }
    return GrpoLearner(model, load_grpo_config(config))


def gradient_by_hand(model, rollouts, temperature=1.0):
    model = copy.deepcopy(model).eval()
    for rivals in rollouts:
        rewards = torch.tensor([sample.reward for sample in rivals])
        advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-6)
        for sample, advantage in zip(rivals, advantages.tolist(), strict=True):
            mean = own_log_probs(model, sample, temperature).mean()
            (-advantage * mean / (N * len(rollouts))).backward()
    return [p.grad for p in model.parameters()]


def gradient_of(learner, rollouts):
    learner.backward(learner.score([build_train_data(rollouts)], on_policy=True))
    return [master.grad for master in learner.weights.masters.values()]


def own_routes(model, sample):
    tokens = torch.tensor([sample.tokens[:-1]], device=model.device)
    logits = model.model(tokens, output_router_logits=True).router_logits
    return torch.stack([layer.topk(2).indices for layer in logits], dim=1)


@pytest.mark.parametrize("family", FAMILIES)
def test_generation_and_gradients_are_the_models_own(family, monkeypatch):
    monkeypatch.setitem(head._ROWS_PER_CHUNK, "cpu", 7)
    model = tiny_model(family)
    assert isinstance(as_model(model), PackedModel) == (family not in ("lfm2", "mamba"))
    assert not isinstance(as_model(model).decoder([[1]], 1, False, "cpu"), _UncachedDecoder)
    rollouts = rollouts_of(model, temperature=0.7)
    for sample in itertools.chain(*rollouts):
        expected = own_log_probs(model, sample, 0.7).tolist()
        assert sample.rollout_log_probs == pytest.approx(expected, abs=1e-4)
    expected = gradient_by_hand(model, rollouts, 0.7)
    learner = learner_for(model.train(), temperature=0.7, gradient_checkpointing=family != "llama")
    torch.testing.assert_close(gradient_of(learner, rollouts), expected, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(
    ("device", "graph"),
    [("cpu", False), *(pytest.param("cuda", on, marks=pytest.mark.cuda) for on in (False, True))],
)
@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_the_cache_holds_as_it_grows_and_rows_finish(family, device, graph, monkeypatch):
    monkeypatch.setattr(decoding, "_FIRST_ROOM", 2)
    monkeypatch.setattr(decoding, "_STEPS_TO_REPAY", 0)
    monkeypatch.setattr(decoding, "_ROWS_TO_REPAY", 0)
    monkeypatch.setitem(decoding._PREFILL_TOKENS, device, 6)
    model, routed = tiny_model(family).to(device), family == "mixtral"
    samples = list(
        itertools.chain(*rollouts_of(model, 80, graph=graph, record_routes=routed, device=device))
    )
    lengths = sorted(sample.response_length for sample in samples)
    assert lengths[len(lengths) // 2] + 8 < lengths[-1] > 32
    for sample in samples:
        expected = own_log_probs(model, sample).tolist()
        assert sample.rollout_log_probs == pytest.approx(expected, abs=1e-4)
        assert not {END, 0, 1} & set(sample.tokens[-sample.response_length : -1])
        if routed:
            assert sample.rollout_routed_experts.tolist() == own_routes(model, sample).tolist()


@pytest.mark.parametrize("checkpointing", [False, True])
def test_a_model_wide_enough_for_other_kernels_gives_the_same(checkpointing):
    model = tiny_model("phi", hidden_size=256, intermediate_size=2048, initializer_range=0.02)
    rollouts = rollouts_of(model, 30)
    for sample in itertools.chain(*rollouts):
        expected = own_log_probs(model, sample).tolist()
        assert sample.rollout_log_probs == pytest.approx(expected, abs=1e-4)
    expected = gradient_by_hand(model, rollouts)
    learner = learner_for(model, gradient_checkpointing=checkpointing)
    torch.testing.assert_close(gradient_of(learner, rollouts), expected, atol=1e-5, rtol=1e-3)


@pytest.mark.cuda
@pytest.mark.parametrize("graph", [False, True])
def test_a_decoding_step_never_waits_for_the_gpu(graph, request):
    decoder = as_model(tiny_model().to("cuda")).decoder(PROMPTS, 9, False, "cuda", graph)
    request.addfinalizer(lambda: torch.cuda.set_sync_debug_mode("default"))
    with torch.no_grad():
        logits = decoder.start()
        for step in range(6):  # The first ones record the graph.
            torch.cuda.set_sync_debug_mode("error" if step > 2 else "default")
            logits = decoder.step(draw_tokens(logits, 0.8, 0.9)[0])
    assert logits.shape == (len(PROMPTS), END + 1)


def test_greedy_generation_is_that_of_transformers():
    model = tiny_model()
    sampler = Sampler(model, itertools.count(), settings=RolloutConfig(temperature=0))
    for prompt, sample in zip(PROMPTS, sampler.generate(PROMPTS, 12), strict=True):
        assert (
            sample.tokens == model.generate(torch.tensor([prompt]), max_new_tokens=12)[0].tolist()
        )


@pytest.fixture(scope="module")
def fixed_batch():
    model = tiny_model("qwen3_moe")
    rollouts = rollouts_of(model, record_routes=True)
    return model, rollouts, gradient_by_hand(model, rollouts)


@settings(max_examples=8)
@given(
    budget=st.integers(4, 120), cut=st.booleans(), mode=st.sampled_from(["disabled", "R2", "R3"])
)
def test_gradients_ignore_packing_and_siblings(fixed_batch, budget, cut, mode):
    model, rollouts, expected = fixed_batch
    if cut:
        rollouts = [
            [split_sample(s, range(1, s.response_length, 3)) for s in rivals] for rivals in rollouts
        ]
    learner = learner_for(copy.deepcopy(model), mode, max_tokens_per_gpu=budget)
    torch.testing.assert_close(gradient_of(learner, rollouts), expected, atol=1e-5, rtol=1e-3)


def test_a_shared_prefix_is_computed_once_and_a_tied_prompt_not_at_all(fixed_batch):
    model, rollouts, _ = copy.deepcopy(fixed_batch)
    for sample in rollouts[0]:
        sample.reward = 0.1
    ((batch, _),) = learner_for(model).score([build_train_data(rollouts)])
    trained = [sample.tokens for sample in itertools.chain(*rollouts[1:])]
    prefixes = {tuple(tokens[:end]) for tokens in trained for end in range(1, len(tokens))}
    assert batch.inputs.numel() == len(prefixes)


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("mode", ["R2", "R3"])
@pytest.mark.parametrize("family", REPLAYABLE)
def test_replay_keeps_the_experts_after_the_routers_change(family, mode, checkpointing):
    model = tiny_model(family)
    rollouts = rollouts_of(model, 4, record_routes=True)
    samples = list(itertools.chain(*rollouts))
    recorded = {tuple(sample.tokens[:-1]): own_routes(model, sample) for sample in samples}
    for sample in samples:
        assert (
            sample.rollout_routed_experts.tolist() == recorded[tuple(sample.tokens[:-1])].tolist()
        )
    learner = learner_for(model, mode, gradient_checkpointing=checkpointing)
    scored = learner.score([build_train_data(rollouts)])
    with torch.no_grad():
        for router in learner.model.routers:
            router.weight.neg_()

    # The oracle is the model's own code, with top-k made to give the recorded experts.
    oracle, layers = copy.deepcopy(model), []
    oracle.register_forward_pre_hook(
        lambda _, inputs: layers.extend(recorded[tuple(inputs[0][0].tolist())].unbind(1))
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "topk", lambda p, *_, **__: (p.gather(1, layers[0]), layers.pop(0)))
        expected = gradient_by_hand(oracle, rollouts)
    for _, loss in scored:
        loss.old = None  # A ratio of 1, as in the oracle.
    learner.backward(scored)
    gradients = [p.grad for p in model.parameters()]
    torch.testing.assert_close(gradients, expected, atol=1e-5, rtol=1e-3)
    assert all(router.weight.grad.any() for router in learner.model.routers)


@pytest.mark.parametrize("family", ["llama", "granitemoe", "lfm2"])
def test_a_model_whose_routes_cannot_be_replayed_is_refused(family):
    with pytest.raises(RouterReplayError, match="does not support"):
        learner_for(tiny_model(family), "R2")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["llama", "olmoe"])
def test_bfloat16_follows_float32(family, device):
    model, routed = tiny_model(family, initializer_range=0.05), family == "olmoe"
    learner = learner_for(
        copy.deepcopy(model), "R3" if routed else "disabled", device=device, dtype="bfloat16"
    )
    rollouts = rollouts_of(learner.model, 20, graph=True, device=device, record_routes=routed)
    for sample in itertools.chain(*rollouts):
        expected = own_log_probs(model.eval(), sample).tolist()
        assert sample.rollout_log_probs == pytest.approx(expected, abs=0.1)
    ours, exact = (
        torch.cat([part.cpu().flatten() for part in gradient])
        for gradient in (gradient_of(learner, rollouts), gradient_by_hand(model, rollouts))
    )
    assert (ours - exact).norm() < 0.1 * exact.norm()
    torch.testing.assert_close(
        learner.get_state_dict()["policy"], model.state_dict(), atol=0, rtol=0
    )


def test_deepseek_v4_samples_as_it_scores_and_trains_in_bfloat16():
    sizes = {"head_dim": 16, "q_lora_rank": 16, "o_lora_rank": 8, "o_groups": 2, "index_n_heads": 2}
    sizes |= {"n_routed_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
    model = tiny_model("deepseek_v4", num_key_value_heads=1, initializer_range=0.01, **sizes)
    learner = learner_for(copy.deepcopy(model), dtype="bfloat16")
    long = random.Random(0).choices(range(END), k=140)  # More than one block of its cache.
    for sample in Sampler(learner.model, itertools.count()).generate([long, [3]], 4, []):
        expected = own_log_probs(learner.policy, sample).tolist()
        assert sample.rollout_log_probs == pytest.approx(expected, abs=4e-3)
    rollouts = rollouts_of(learner.model, 4)
    for sample in itertools.chain(*rollouts):
        expected = own_log_probs(model.eval(), sample).tolist()
        assert sample.rollout_log_probs == pytest.approx(expected, abs=0.02)
    assert all(part is None or part.isfinite().all() for part in gradient_of(learner, rollouts))


def test_responses_end_at_a_stop_text_or_the_models_own_stop_tokens():
    model, tokenizer = tiny_model(initializer_range=0.02), tiny_tokenizer()
    model.generation_config.eos_token_id = [3]
    pairs = [first + second for first in "abcdf" for second in "ghijklmnop"]
    sampler = Sampler(
        model, itertools.count(), settings=RolloutConfig(stop=pairs), tokenizer=tokenizer
    )
    endings = set()
    for sample in sampler.generate([[10]] * 40, 200):
        text = tokenizer.decode(sample.tokens[1:])
        ends = {
            text.index(stop) + len(stop): stop for stop in [*pairs, "3", "<end>"] if stop in text
        }
        assert min(ends) == len(text)
        assert sample.response == text.removesuffix("<end>")
        endings.add(len(ends[len(text)]))
    assert endings == {1, 2, len("<end>")}


def test_an_encoder_is_refused():
    with pytest.raises(PolicyError, match="later tokens"):
        learner_for(tiny_model("bert"))


def test_a_model_with_no_backward_pass_in_eval_mode_is_refused():
    layers = {"attn_layers": ["local"], "attention_head_size": 8, "feed_forward_size": 16}
    model = tiny_model("reformer", is_decoder=True, axial_pos_embds=False, **layers)
    with pytest.raises(PolicyError, match="fails on a backward pass in eval mode"):
        learner_for(model)


@pytest.mark.parametrize(("dtype", "spread"), [(torch.float32, 0.02), (torch.bfloat16, 0.3)])
def test_a_model_whose_logits_change_with_the_length_of_a_row_is_refused(dtype, spread):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "decoder_ffn_dim": 16, "num_decoder_attention_heads": 4}
    sizes |= {"vocab_size": END, "num_decoder_layers": 1, "max_position_embeddings": 32}
    model = ProphetNetForCausalLM(ProphetNetConfig(init_std=spread, **sizes))
    with pytest.raises(PolicyError, match="number of later tokens"):
        learner_for(model.to(dtype))


@pytest.mark.parametrize("family", BROKEN_CACHES)
def test_a_model_whose_cache_raises_generates_without_it(family):
    model = tiny_model(family, use_cache=False, **BROKEN_CACHES[family])
    for sample in itertools.chain(*rollouts_of(model, 3)):
        expected = own_log_probs(model, sample).tolist()
        assert sample.rollout_log_probs == pytest.approx(expected, abs=1e-4)


def test_a_model_that_fails_in_bfloat16_is_refused_by_a_trainer_an_engine_and_an_evaluation():
    model = tiny_model("openai-gpt")  # Its mask is a float32 buffer.
    engine = RolloutWorker(load_grpo_config({"actor": {"dtype": "bfloat16"}}), 0)
    for start in (
        lambda: learner_for(copy.deepcopy(model), dtype="bfloat16"),
        lambda: engine.start(Recipe(lambda: model, None, None)),
        lambda: as_model(model),  # The engine has rounded its weights.
    ):
        with pytest.raises(PolicyError, match=r"in bfloat16 \(RuntimeError.*actor.dtype=float32"):
            start()


@pytest.mark.parametrize("family", ["llama", "lfm2"])
def test_a_lack_of_memory_is_not_taken_for_a_fault_of_the_model(family):
    def allocate_too_much(_module, _inputs, options):
        is_packed = model.config._attn_implementation != "sdpa"
        if is_packed or (family == "lfm2" and options["use_cache"]):
            torch.empty(2**60, dtype=torch.uint8)

    model = tiny_model(family)  # Only the faster way to run it fails.
    model.model.register_forward_pre_hook(allocate_too_much, with_kwargs=True)
    with pytest.raises(RuntimeError, match="allocate memory") as raised:
        rollouts_of(model)
    assert not isinstance(raised.value, PolicyError)


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda(only="real"))]
)
def test_sharded_weights_train_as_whole_ones_also_when_offloaded(device, monkeypatch, request):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    backend = "gloo" if device == "cpu" else "nccl"
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    request.addfinalizer(dist.destroy_process_group)
    data, results = build_train_data(rollouts_of(tiny_model())), []
    for sharding in ({}, {"fsdp": True, "workers": 2}):
        learner = learner_for(
            tiny_model(), device=device, dtype="bfloat16", kl_loss_coef=0.1, **sharding
        )
        for _ in range(3):
            learner.move_to("cpu")
            learner.move_to(device)
            (metrics,) = learner.train([[data]])
        results.append(metrics)
    assert results[0]["kl"] > 0.01
    assert results[1] == pytest.approx(results[0], rel=0.1)


def test_a_prompt_that_leaves_no_room_is_refused():
    with pytest.raises(SampleError, match="500 tokens is too long"):
        Sampler(tiny_model(), itertools.count()).generate([[1] * 500], 13)


@pytest.mark.parametrize("actor", [{"gradient_checkpointing": True}, {"max_tokens_per_gpu": 4}])
def test_padded_rows_are_recomputed_rightly_also_with_layers_within_layers(actor):
    sizes = {"mamba_d_state": 4, "n_mamba_heads": 2, "chunk_size": 8, "use_mem_rope": True}
    model = tiny_model("zamba2", layers_block_type=["mamba", "hybrid"], **sizes)
    rollouts = rollouts_of(model, 3)[:1]
    expected = gradient_by_hand(model, rollouts)
    learner, calls = learner_for(model, global_batch_size=N, **actor), []
    scored = learner.score([build_train_data(rollouts)], on_policy=True)
    model.model.layers[1].linear.register_forward_hook(lambda *_: calls.append(1))
    learner.backward(scored)
    assert len(calls) == 2 * len(scored)
    gradients = [parameter.grad for parameter in model.parameters()]
    torch.testing.assert_close(gradients, expected, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("family", ["llama", "moshi", "mistral"])
def test_a_window_is_applied_only_if_the_model_applies_it(family):
    model = tiny_model(family, sliding_window=6, ffn_dim=48)  # Wider than a few tokens show.
    for sample in itertools.chain(*rollouts_of(model)):
        expected = own_log_probs(model, sample).tolist()
        assert sample.rollout_log_probs == pytest.approx(expected, abs=1e-4)


def test_a_cache_that_counts_padding_only_in_longer_rows_is_not_used():
    sizes = {"head_dim": 8, "intermediate_size_mlp": 48, "num_local_experts": 2}
    model = tiny_model("llama4_text", no_rope_layers=[1, 0], floor_scale=9, **sizes)
    for sample in itertools.chain(*rollouts_of(model)):
        expected = own_log_probs(model, sample).tolist()
        assert sample.rollout_log_probs == pytest.approx(expected, abs=1e-4)


def test_a_models_own_attention_bias_is_applied_and_trained():
    # Doge's starts out the same for every key, so that no check of logits can see it.
    model = tiny_model("doge", attn_implementation="eager")
    rollouts = rollouts_of(model)
    expected = gradient_by_hand(model, rollouts)
    gradients = gradient_of(learner_for(model), rollouts)
    assert model.model.layers[0].self_attn.A.grad.abs().max() > 1e-3
    torch.testing.assert_close(gradients, expected, atol=1e-5, rtol=1e-3)


def test_a_model_that_raises_when_packed_runs_on_padded_rows():
    model = tiny_model("electra", is_decoder=True, embedding_size=16)  # Its head has more layers.
    for sample in itertools.chain(*rollouts_of(model)):
        expected = own_log_probs(model, sample).tolist()
        assert sample.rollout_log_probs == pytest.approx(expected, abs=1e-4)


@pytest.mark.skipif("dots3_note_text" not in CONFIG_MAPPING, reason="needs a later transformers")
def test_a_model_whose_layers_differ_in_heads_generates_with_its_cache():
    sizes = {"q_lora_rank": 16, "kv_lora_rank": 16, "qk_nope_head_dim": 8, "v_head_dim": 8}
    sizes |= {"head_dim": 16, "qk_rope_head_dim": 8, "num_key_value_heads": 4}
    sizes |= {f"swa_{name}": size for name, size in sizes.items()}
    sizes |= {"swa_num_attention_heads": 2, "swa_num_key_value_heads": 2, "index_head_dim": 8}
    model = tiny_model("dots3_note_text", num_hidden_layers=3, first_k_dense_replace=3, **sizes)
    for sample in itertools.chain(*rollouts_of(model)):
        expected = own_log_probs(model, sample).tolist()
        assert sample.rollout_log_probs == pytest.approx(expected, abs=1e-4)
    with torch.no_grad():
        assert not isinstance(as_model(model).decoder([[1]], 1, False, "cpu"), _UncachedDecoder)


@pytest.mark.parametrize("family", LATE_SCALING)
def test_padding_does_not_count_towards_the_length_at_which_queries_are_scaled(family):
    model, draw = tiny_model(family, head_dim=8, **LATE_SCALING[family]), random.Random(0)
    prompts = [draw.choices(range(END), k=length) for length in (195, 3, 190, 3)]
    assert not isinstance(as_model(model).decoder(prompts, 12, False, "cpu"), _UncachedDecoder)
    for sample in Sampler(model, itertools.count()).generate(prompts, 12, []):
        expected = own_log_probs(model, sample).tolist()
        assert sample.rollout_log_probs == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("token", [-1, END + 1])
def test_a_stop_token_that_the_model_cannot_give_is_refused(token):
    settings = RolloutConfig(stop_token_ids=[END, token])
    with pytest.raises(SettingError, match=f"has {token}, and the model's tokens are 0 to {END}"):
        Sampler(tiny_model(), itertools.count(), settings=settings).generate([[1]], 2)


def peft_model(base):
    members = {"__module__": "peft.peft_model", "get_base_model": lambda _: base}
    return type("PeftModel", (torch.nn.Module,), members)()


def test_a_wrapper_of_peft_is_told_to_give_its_base_model():
    with pytest.raises(PolicyError, match="give its get_base_model"):
        as_model(peft_model(tiny_model()))


def test_peft_may_wrap_a_policy_of_the_users_own():
    wrapper = peft_model(torch.nn.Linear(1, 1))
    assert as_model(wrapper).policy is wrapper


def test_a_sequence_may_not_switch_the_rotary_frequencies_of_its_batch():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
    model = tiny_model("phi3", original_max_position_embeddings=16, rope_parameters=rope)
    for sample in itertools.chain(*rollouts_of(model, 9)):
        expected = own_log_probs(model, sample).tolist()
        assert sample.rollout_log_probs == pytest.approx(expected, abs=1e-4)
    with pytest.raises(SampleError, match="context of 16"):
        rollouts_of(model, 10)
