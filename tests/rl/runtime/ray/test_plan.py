from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unilab.rl.runtime.ray.plan import MODES, PlanError, plan_gpus

GPUS = st.integers(1, 64)


def test_a_colocated_critic_adds_no_rollout_gpus_when_the_counts_differ():
    plan = plan_gpus(4, 2, mode="colocated", use_critic=True)
    assert (plan.bundles, plan.actor, plan.critic, plan.rollout) == (4, *[range(4)] * 3)
    assert plan.notes == ("Colocated rollouts use the 4 training GPUs, not 2",)


@given(GPUS, GPUS, st.sampled_from(MODES))
def test_every_mode_uses_exactly_its_bundles(a, r, mode):
    plan = plan_gpus(a, r, mode=mode, use_critic=True)
    assert (plan.bundles, plan.actor, plan.rollout) == {
        "separate": (a + r, range(a), range(a, a + r)),
        "colocated": (a, range(a), range(a)),
        "train_only": (a, range(a), range(0)),
        "rollout_only": (r, range(0), range(r)),
    }[mode]
    assert {*plan.actor, *plan.rollout} == set(range(plan.bundles))
    assert plan.critic == plan.actor
    assert plan_gpus(a, r, mode=mode) == replace(plan, critic=range(0))
    assert bool(plan.notes) == (mode == "colocated" and a != r)
    assert plan.offload_train == plan.offload_rollout == (mode == "colocated")


def test_the_users_offload_choice_wins():
    assert not plan_gpus(2, mode="colocated", offload_rollout=False).offload_rollout
    assert plan_gpus(2, 1, offload_train=True).offload_train


@pytest.mark.parametrize(
    ("train", "rollout", "mode"),
    [(0, 1, "separate"), (1, None, "separate"), (1.5, 1, "colocated"), (1, 1, "colocate")],
)
def test_nonsense_is_refused(train, rollout, mode):
    with pytest.raises(PlanError, match=mode):
        plan_gpus(train, rollout, mode=mode)
