import json

import pytest

from tests.rl.algos.grpo import trl_oracle as fixed
from tests.rl.algos.grpo.language_models import tiny_model, tiny_tokenizer
from unilab.rl.algos.grpo.config import load_grpo_config
from unilab.rl.algos.grpo.learner import GrpoLearner
from unilab.rl.algos.grpo.sampling import split_sample
from unilab.rl.algos.grpo.train_data import build_train_data
from unilab.rl.contracts.sample import Sample


@pytest.mark.parametrize(("budget", "split"), [(4096, False), (20, True)])
@pytest.mark.parametrize("case", fixed.CASES)
def test_the_loss_and_gradient_are_trls(case, budget, split):
    family, actor, theirs = fixed.CASES[case]
    prompts = tiny_tokenizer()(fixed.PROMPTS).input_ids
    samples = []
    for at, completion in enumerate(fixed.COMPLETIONS):
        sample = Sample(
            group_index=at // fixed.N,
            group_id=at,
            tokens=prompts[at // fixed.N] + completion,
            response_length=len(completion),
            reward=fixed.REWARDS[at],
            rollout_log_probs=fixed.ROLLOUT_LOG_PROBS[at],
        )
        samples += split_sample(sample, [1] if split else [])
    actor = actor | {"global_batch_size": len(fixed.REWARDS), "max_tokens_per_gpu": budget}
    config = load_grpo_config({"actor": actor, "rollout": {"temperature": fixed.TEMPERATURE}})
    model = fixed.set_weights(tiny_model(family), 0)
    learner, on_policy = GrpoLearner(model, config), theirs.get("num_iterations") == 1

    fixed.set_weights(model, 1)
    scored = learner.score([build_train_data(samples, epsilon=1e-4)], on_policy=on_policy)
    fixed.set_weights(model, 1 if on_policy else 2)
    ours = fixed.summary(learner.backward(scored), model)

    assert on_policy or learner.statistics["clip_fraction"] > 0.1
    expected = json.loads(fixed.EXPECTED.read_text())[case]
    assert ours == {name: pytest.approx(v, rel=1e-4, abs=1e-5) for name, v in expected.items()}
