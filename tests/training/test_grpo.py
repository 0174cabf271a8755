"""`unilab train --algo grpo`, on a tiny mixture of experts."""

import json
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.rl.algos.grpo.language_models import tiny_model, tiny_tokenizer
from tests.training import grpo_rewards
from tests.training.support import unilab
from unilab.rl.logging.events import read_scalars
from unilab.rl.runtime.checkpoint import load_checkpoint
from unilab.training.evaluate import evaluate
from unilab.training.train import train

REWARDS = "tests.training.grpo_rewards"
HELD_OUT = ["x", "yz", "w"]
SETTINGS = [
    *("rollout.prompts=4", "rollout.n=6", "rollout.max_new_tokens=6", "algo.max_iterations=4"),
    *("actor.lr=0.01", "actor_rollout_ref.actor.torch.router_replay.mode=R3"),
]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    tiny_model("qwen3_moe", tie_word_embeddings=True).bfloat16().save_pretrained(folder / "model")
    tiny_tokenizer().save_pretrained(folder / "model")
    for name, prompts in (("train", ["a", "bc", "def", "gh"]), ("held_out", HELD_OUT)):
        rows = (json.dumps({"prompt": prompt}) + "\n" for prompt in prompts)
        (folder / f"{name}.jsonl").write_text("".join(rows))
    return folder


@pytest.fixture(autouse=True)
def own_state(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


def command(inputs, run, *words, reward="digits"):
    flags = ["--model", inputs / "model", "--prompts", inputs / "train.jsonl"]
    flags += ["--reward", f"{REWARDS}:{reward}", *SETTINGS, f"training.log_dir={run}"]
    return unilab("train", "--algo", "grpo", *flags, *words)


def summary_of(run):
    return json.loads((run / "run_summary.json").read_text())


def weights_of(checkpoint):
    return load_checkpoint(checkpoint)["policy"]


def greedy_reward(folder):
    """On the held-out prompts, with transformers alone."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    tokenizer, answers = AutoTokenizer.from_pretrained(folder), []
    for prompt in HELD_OUT:
        tokens = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=6)
        answers.append(tokenizer.decode(tokens[0, len(prompt) :]))
    return sum(grpo_rewards.digits(HELD_OUT, answers)) / len(answers)


def test_a_run_learns_and_leaves_a_model_that_transformers_opens(inputs, tmp_path):
    result = command(inputs, tmp_path, "algo.max_iterations=12", "actor.kl_loss_coef=0.01")
    assert result.exit_code == 0, result.output

    assert "from_pretrained" in unilab("export", tmp_path, "-o", tmp_path / "a.pt").stderr

    scalars = read_scalars(tmp_path)
    for tag in ("entropy", "reference_kl", "rollout_kl", "clip_fraction"):
        assert list(scalars[f"Policy/{tag}"]) == list(range(12))
    assert scalars["Policy/reference_kl"][0] == 0 < scalars["Policy/reference_kl"][11]
    assert 1 < scalars["Train/mean_episode_length"][0] <= 6
    assert scalars["Train/mean_reward"][0] < 0.4 < 0.8 < scalars["Train/mean_reward"][11]
    logged = [json.loads(line) for line in (tmp_path / "completions.jsonl").open()]
    assert len(logged) == 48
    assert [row["reward"] for row in logged] == grpo_rewards.digits(
        0, [r["completion"] for r in logged]
    )

    folder = summary_of(tmp_path)["model_dir"]
    trained = weights_of(tmp_path / "model_12.pt")
    opened = AutoModelForCausalLM.from_pretrained(folder).state_dict()
    torch.testing.assert_close(opened, trained, atol=0, rtol=0)
    held_out = ["eval", tmp_path, "--prompts", inputs / "held_out.jsonl", "--json"]
    after = json.loads(unilab(*held_out).stdout)
    before = json.loads(unilab(*held_out, "--model", inputs / "model").stdout)
    assert (after["episodes"], after["mean_return"]) == (3, pytest.approx(greedy_reward(folder)))
    assert before["mean_return"] == pytest.approx(greedy_reward(inputs / "model"))
    assert before["mean_return"] < after["mean_return"]


def test_an_interrupted_run_resumes_as_the_unbroken_one(inputs, tmp_path):
    exact = ["actor.dtype=bfloat16", "actor.kl_loss_coef=0.1"]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert command(inputs, whole, *exact).exit_code == 0
    assert command(inputs, broken, *exact, reward="interrupts").exit_code == 130
    assert summary_of(broken)["status"] == "interrupted"
    again = ["--resume", broken, "--reward", f"{REWARDS}:digits", f"training.log_dir={broken}"]
    assert unilab("train", *again).exit_code == 0
    first, second = (weights_of(run / "model_4.pt") for run in (whole, broken))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert (broken / "model_1" / "config.json").exists()
    assert unilab("compare", whole, broken).exit_code == 0


def test_a_resume_with_fewer_prompts_at_a_time_goes_on_through_the_file(inputs, tmp_path):
    seen = []

    def noting(prompts, **_):
        seen.extend(dict.fromkeys(prompts))
        return [0] * len(prompts)

    files = {"model": inputs / "model", "prompts": inputs / "train.jsonl"}
    words = [
        *SETTINGS,
        "rollout.prompts=3",
        "algo.max_iterations=1",
        f"training.log_dir={tmp_path}",
    ]
    train("grpo", **files, reward=noting, overrides=words)
    words += ["rollout.prompts=1", "algo.max_iterations=2"]
    train(resume=tmp_path, reward=noting, overrides=words)
    assert sorted(seen) == ["a", "bc", "def", "gh"]


def test_a_resume_takes_a_moved_model_but_not_the_weights_of_another(inputs, tmp_path):
    command(inputs, tmp_path / "first", "algo.max_iterations=1")
    other = shutil.copytree(inputs / "model", tmp_path / "other")
    again = ["train", "--resume", tmp_path / "first", "algo.max_iterations=2"]
    refused = unilab(*again, "--model", other, f"training.log_dir={tmp_path / 'refused'}")
    assert "not those of --model" in refused.stderr
    for at, words in enumerate([[f"algo.model={other}"], ["--model", inputs / "model"]]):
        assert unilab(*again, *words, f"training.log_dir={tmp_path / str(at)}").exit_code == 0


def test_python_takes_the_reward_itself(inputs, tmp_path):
    def halves(completions, **_):
        return [0.5] * len(completions)

    files = {"model": inputs / "model", "prompts": inputs / "train.jsonl"}
    summary = train(
        "grpo", **files, reward=halves, overrides=[*SETTINGS, f"training.log_dir={tmp_path}"]
    )
    assert summary["final_mean_reward"] == 0.5
    assert evaluate(tmp_path, reward=[halves, halves])["mean_return"] == 1


def test_the_reward_key_picks_from_a_rewards_dict(inputs, tmp_path):
    def graded(args, sample):
        return {"score": 0.25, "correct": 1}

    files = {"model": inputs / "model", "prompts": inputs / "train.jsonl"}
    words = [*SETTINGS, "rollout.reward_key=score", f"training.log_dir={tmp_path}"]
    assert train("grpo", **files, reward=graded, overrides=words)["final_mean_reward"] == 0.25
    other_key = ["rollout.reward_key=correct"]
    assert evaluate(tmp_path, reward=graded, overrides=other_key)["mean_return"] == 1


def test_a_prompt_that_cannot_be_scored_counts_in_no_mean(inputs, tmp_path):
    def by_length(prompts, **_):
        return [None if prompt == "def" else len(prompt) for prompt in prompts]

    files = {"model": inputs / "model", "prompts": inputs / "train.jsonl"}
    words = [*SETTINGS, "actor.kl_loss_coef=0.1", f"training.log_dir={tmp_path}"]
    summary = train("grpo", **files, reward=by_length, overrides=words)
    result = evaluate(tmp_path, reward=by_length)
    assert summary["final_mean_reward"] == result["mean_return"] == pytest.approx(5 / 3)
    assert result["episodes"] == 3


def test_stop_texts_and_sampling_reach_an_evaluation(inputs, tmp_path):
    command(inputs, tmp_path, "algo.max_iterations=1")

    def completions_with(*overrides, seed=0):
        seen = []
        evaluate(
            tmp_path,
            reward=lambda completions: seen.extend(completions) or [0] * 4,
            seed=seed,
            overrides=overrides,
        )
        return seen

    greedy = completions_with()
    assert completions_with(seed=1) == greedy != completions_with("rollout.temperature=1")
    assert completions_with(f"rollout.stop='{greedy[0][0]}'")[0] == greedy[0][0] != greedy[0]
    assert "no effect" in unilab("eval", tmp_path, "actor.lr=1").stderr


def test_a_reward_that_fails_ends_the_run_with_its_work_saved(inputs, tmp_path, monkeypatch):
    monkeypatch.setattr(grpo_rewards, "calls", 0)
    result = command(inputs, tmp_path, reward="fails_later")
    assert result.exit_code == 1
    assert "the reward fails_later raised KeyError: 'solution'" in result.stderr
    summary = summary_of(tmp_path)
    assert (summary["status"], summary["completed_iterations"]) == ("failed", 2)
    assert load_checkpoint(summary["last_checkpoint"])["iteration"] == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--prompts", "nowhere.jsonl"], "cannot read the prompts"),
        (["--model", "./no/such/folder"], "cannot load the model"),
        (["rollout.max_new_tokens=510"], "line 3: the prompt is too long"),
        (["--reward", "nowhere:score"], "cannot import"),
        (["--env", "Pendulum-v1"], "no env"),
        (["actor.lrr=1"], "did you mean actor.lr?"),
        ([r'rollout.stop=["\n"]'], "not a line break"),
        (["algo.chat_template_kwargs.enable_thinking=false"], "enable_thinking has no effect"),
        (["rollout.top_p=2"], "rollout.top_p"),
        (["training.world_size=2"], "does not apply"),
        (["actor.strategy=megatron"], "no such engine"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_folder(inputs, tmp_path, words, message):
    result = command(inputs, tmp_path / "run", *words)
    assert result.exit_code in (1, 2)
    assert message in result.stderr
    assert not (tmp_path / "run").exists()


def test_the_saved_model_keeps_generation_settings_that_transformers_frowns_on(inputs, tmp_path):
    shutil.copytree(inputs / "model", tmp_path / "model")
    settings = {"temperature": 0.9, "top_p": 0.6, "eos_token_id": [3, 4]}  # With no do_sample.
    (tmp_path / "model" / "generation_config.json").write_text(json.dumps(settings))
    words = ["--model", tmp_path / "model", "algo.max_iterations=1"]
    result = command(inputs, tmp_path / "run", *words)
    assert result.exit_code == 0, result.output
    saved = AutoModelForCausalLM.from_pretrained(tmp_path / "run" / "model_1").generation_config
    assert {name: getattr(saved, name) for name in settings} == settings


def test_a_folder_with_an_adapter_is_refused(inputs, tmp_path):
    folder = shutil.copytree(inputs / "model", tmp_path / "tuned")
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    assert "holds a PEFT adapter" in command(inputs, tmp_path / "run", "--model", folder).stderr


@pytest.mark.parametrize("key", ["attn_implementation", "experts_implementation"])
def test_a_config_may_not_name_a_kernel_to_download(inputs, tmp_path, key):
    folder = shutil.copytree(inputs / "model", tmp_path / "tuned")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {key: "example/kernel"}))
    stderr = command(inputs, tmp_path / "run", "--model", folder).stderr
    assert "asks for the kernel example/kernel" in stderr


def test_a_folder_with_no_tokenizer_is_refused(inputs, tmp_path):
    shutil.copytree(inputs / "model", tmp_path / "bare", ignore=shutil.ignore_patterns("tok*"))
    result = command(inputs, tmp_path / "run", "--model", tmp_path / "bare")
    assert "has no tokenizer" in result.stderr


@pytest.mark.parametrize(
    ("own", "other"), [(f"{REWARDS}:digits", "json:dumps"), ('/model"', '/another_model"')]
)
def test_a_stored_run_may_not_choose_any_reward_or_model(inputs, tmp_path, own, other):
    command(inputs, tmp_path, "algo.max_iterations=1")
    record = tmp_path / "run_config.json"
    record.write_text(record.read_text().replace(own, other))
    assert "A stored run may not choose that" in unilab("eval", tmp_path).stderr


def test_two_trainers_that_shard_the_model_make_the_updates_of_one(inputs, tmp_path):
    """On Ray and gloo. They also resume from the checkpoint of one."""
    whole, sharded = tmp_path / "whole", tmp_path / "sharded"
    sizes = ["algo.save_interval=2", "actor.global_batch_size=12", "actor.max_tokens_per_gpu=16"]
    command(inputs, whole, *sizes, "actor.gradient_checkpointing=true", reward="tied_on_most")
    words = ["actor.workers=2", "actor.fsdp=true", f"training.log_dir={sharded}"]
    result = unilab("train", "--resume", whole / "model_2.pt", *words)
    assert result.exit_code == 0, result.output
    first, second = (load_checkpoint(run / "model_4.pt") for run in (whole, sharded))
    torch.testing.assert_close(first["policy"], second["policy"], atol=1e-4, rtol=0)
    torch.testing.assert_close(
        first["optimizer"]["state"], second["optimizer"]["state"], atol=1e-5, rtol=1e-3
    )
