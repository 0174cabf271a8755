"""Our Adams follow torch's own when a script edits their state, or loads it."""

import copy

import pytest
import torch

from tests.rl.algos.learners.support import build
from unilab.rl.algos.common.optim import FlatAdam, FusedAdam
from unilab.rl.algos.common.state import restore


def forget(optimizer, weight):
    del optimizer.state[weight]


def replace_one_moment(optimizer, weight):
    optimizer.state[weight]["exp_avg"] = torch.zeros(weight.shape)


def restart_count(optimizer, weight):
    optimizer.state[weight]["step"] = torch.zeros(())


def replace_memory(optimizer, weight):
    for value in optimizer.state[weight].values():
        value.data = torch.zeros_like(value)


def reload(optimizer, weight):
    restore("optimizer", optimizer, copy.deepcopy(optimizer.state_dict()))


def add_decay(optimizer, weight):
    optimizer.param_groups[0]["weight_decay"] = 0.5


def trained(adam, change, is_transposed):
    torch.manual_seed(0)
    last = torch.randn(4, 3).T if is_transposed else torch.randn(3, 4)
    weights = [torch.randn(2).requires_grad_(), last.requires_grad_()]
    optimizer = adam(weights, lr=0.1)
    for step in range(8):
        if step == 4:
            change(optimizer, weights[-1])
        optimizer.zero_grad()
        sum((weight * torch.randn(weight.shape)).sum() for weight in weights).backward()
        optimizer.step()
    return weights, optimizer.state_dict()["state"]


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    "change", [forget, replace_one_moment, restart_count, replace_memory, reload, add_decay]
)
@pytest.mark.parametrize("adam", [FlatAdam, FusedAdam])
def test_a_change_takes_effect_as_in_torchs_adam(adam, change, is_transposed):
    results = (trained(kind, change, is_transposed) for kind in (adam, torch.optim.Adam))
    torch.testing.assert_close(*results, **({"rtol": 0, "atol": 0} if adam is FlatAdam else {}))


@pytest.mark.parametrize(
    ("kind", "name", "torchs"),
    [
        ("appo", "optimizer", torch.optim.Adam),
        ("sac", "q_optimizer", torch.optim.AdamW),
        ("flash_sac", "critic_optimizer", torch.optim.Adam),
    ],
)
@pytest.mark.parametrize("options", [{}, {"weight_decay": 0.5, "fused": None, "capturable": False}])
def test_an_optimiser_that_is_built_anew_from_its_type_is_torchs(kind, name, torchs, options):
    def result(adam):
        def grouped(weights, lr):
            return adam(
                [{"params": weights[:1], "lr": 0.3}, {"params": weights[1:]}], lr, **options
            )

        return trained(grouped, forget, is_transposed=False)

    torch.testing.assert_close(result(type(getattr(build(kind), name))), result(torchs))


@pytest.mark.parametrize(("setting", "expected"), [(3e-4, 3e-4 / 8), (1e-3, 1e-3)])
def test_an_old_files_scheduled_rate_goes_on_unless_the_setting_differs(setting, expected):
    saved = copy.deepcopy(build("sac").get_state_dict())
    group = saved["q_optimizer"]["param_groups"][0]
    del group["configured_lr"]
    group.update(initial_lr=3e-4, lr=3e-4 / 8)
    learner = build("sac", critic_lr=setting)

    learner.load_state_dict(saved)

    assert learner.q_optimizer.param_groups[0]["lr"] == expected
