import itertools
import re
from pathlib import Path

import pytest

from tests.rl.algos.grpo.language_models import tiny_model, tiny_tokenizer
from unilab.rl.algos.grpo.config import RolloutConfig
from unilab.rl.algos.grpo.language.prompts import tokenize_rows
from unilab.rl.algos.grpo.language.rewards import Reward
from unilab.rl.algos.grpo.language.task import TextTask
from unilab.rl.algos.grpo.sampling import Sampler
from unilab.rl.algos.grpo.train_data import build_train_data

PAGE = Path(__file__).parents[4] / "docs" / "grpo.md"
PROGRAMS = re.findall(r"(?s)```python\n(.*?)```", PAGE.read_text())


@pytest.mark.parametrize("program", [p for p in PROGRAMS if "print(" in p], ids=lambda _: "")
def test_a_program_prints_what_its_comment_says(program, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(program, {})
    last = capsys.readouterr().out.splitlines()[-1]
    said = re.search(r"print\(.*\)  # (.*)", program)
    assert said[1].startswith(last) if said else float(last) > 0.9


def test_the_rewards_and_the_rollout_function_work_together():
    names, tokenizer = {}, tiny_tokenizer()
    exec("\n".join(program for program in PROGRAMS if "print(" not in program), names)
    prompts = tokenize_rows({"row": {"prompt": "2 and 2:", "answer": "4"}}, tokenizer, None, 20)
    rewards = [Reward(names[name], None) for name in ("score", "score_one")]
    settings = RolloutConfig(max_new_tokens=20)
    sampler = Sampler(tiny_model(), itertools.count(), settings=settings, tokenizer=tokenizer)
    data = build_train_data(
        TextTask(prompts, rewards, names["with_a_second_try"])(sampler, range(1), 8)
    )
    assert data["group_ids"] == sorted([*range(8)] * 2)
    assert set(data["raw_reward"]) == {0, 2}
