"""Tracing ends on any code, and what it gives up on is reported."""

import pytest

from tests.migrate.support import migrate
from unilab_migrate.analysis.python import solver, values

IMPORT = "from unilab.rl.contracts.sample import Sample\n"
EASY = "def easy(item: Sample):\n    return item.rollout_id\n"
DOUBLING = "".join(f"    x{n + 1} = (x{n}, [x{n}], {{1: x{n}}})\n" for n in range(12))
NESTING = "".join(f"x{'[i]' * n}.append(x)\nx{'[i]' * n}.append({{i: x}})\n" for n in range(12))


@pytest.mark.parametrize(
    "code",
    [
        f"x0 = Sample()\nwhile x0:\n{DOUBLING}    x0 = x12\nx0.rollout_id\n",
        f"x = [Sample()]\n{NESTING}x[0].rollout_id\n",
    ],
    ids=["doubling", "nesting"],
)
def test_a_container_that_holds_itself_is_reported(tmp_path, code):
    result = migrate(tmp_path, {"a.py": IMPORT + code + EASY})
    assert result.files["a.py"] == IMPORT + code + EASY.replace("rollout_id", "group_id")
    assert len(result.messages("manual")) == 1


def test_hard_queries_share_one_budget_and_easy_ones_still_get_answers():
    answers, steps = solver.Solver(), []

    def wide(key, depth):
        steps.append(key)
        below = ((*key, n) for n in range(10 if depth else 0))
        return values.union(answers.answer(k, lambda k=k: wide(k, depth - 1)) for k in below)

    for query in range(200):
        assert answers.answer(query, lambda q=query: wide((q,), 9)) == values.GAVE_UP
    assert len(steps) <= solver.FIRST_BUDGET + 200 * solver.BUDGET_PER_QUERY
    assert answers.answer("easy", lambda: wide(("easy",), 1)) == values.NOTHING
