import numpy as np
import pytest
import torch

from tests.rl.algos.grpo.support import VOCABULARY, reverse_routers, seeded_policy
from unilab.rl.runtime.router_replay.config import RouterReplayError
from unilab.rl.runtime.router_replay.routing import (
    UNRECORDED,
    route_tokens,
    select_routes,
    store_routes,
)

TOKENS = torch.randint(VOCABULARY, (2, 3, 6), generator=torch.Generator().manual_seed(0))


def test_replay_keeps_the_experts_but_takes_gates_from_the_current_router():
    logits = torch.tensor([[0.1, 0.2, 0.3, 0.4]] * 2).log()
    gates, experts = route_tokens(logits, 2, store_routes([[0, 1], [UNRECORDED] * 2]))
    assert experts.tolist() == [[0, 1], [3, 2]]
    torch.testing.assert_close(gates, torch.tensor([[0.1, 0.2], [0.4, 0.3]]))


@pytest.mark.parametrize("top_k", [1, 2])
def test_routes_outlive_a_change_of_router_which_still_gets_gradients(top_k):
    policy = seeded_policy(top_k=top_k)
    recorded = store_routes(policy(TOKENS[0])[1])
    reverse_routers(policy)
    logits, replayed = policy(TOKENS[0], recorded)
    logits.square().sum().backward()
    assert torch.equal(replayed, recorded.long())
    assert not torch.equal(policy(TOKENS[0])[1], replayed)
    assert all(layer.router.weight.grad.abs().sum() > 0 for layer in policy.layers)


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputed_layers_replay_their_own_routes_whatever_ran_since(reentrant):
    def gradients(policy, replay=True):
        recorded = [store_routes(policy(tokens)[1]) if replay else None for tokens in TOKENS]
        reverse_routers(policy)
        for logits, _ in list(map(policy, TOKENS, recorded)):
            logits.square().sum().backward()
        return [layer.router.weight.grad for layer in policy.layers]

    checkpointed = gradients(seeded_policy(reentrant=reentrant))
    torch.testing.assert_close(checkpointed, gradients(seeded_policy()))
    assert not torch.allclose(checkpointed[0], gradients(seeded_policy(), replay=False)[0])


def test_routes_of_another_shape_are_refused_not_broadcast():
    with pytest.raises(RouterReplayError, match=r"\(3, 1\).*\(3, 2\)"):
        route_tokens(torch.zeros(3, 4), 2, store_routes([[0]] * 3))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.int64])
def test_routes_are_stored_as_int16(dtype):
    stored = store_routes(np.array([0, 255], dtype=dtype))
    assert (stored.dtype, stored.tolist()) == (torch.int16, [0, 255])


@pytest.mark.parametrize("experts", [[32768], [65536], [-2], [0.5]])
def test_what_int16_cannot_hold_is_refused(experts):
    with pytest.raises(RouterReplayError, match="32767"):
        store_routes(experts)


def test_each_mode_keeps_its_own_source():
    both = {"rollout": "rollout's", "trainer": "trainer's"}
    kept = [select_routes(mode, **both) for mode in ("disabled", "R2", "R3")]
    assert kept == [None, "trainer's", "rollout's"]
    with pytest.raises(RouterReplayError, match="rollout_routed_experts"):
        select_routes("R3", rollout=None, trainer="trainer's")
    with pytest.raises(RouterReplayError, match="policy returned none"):
        select_routes("R2", rollout="rollout's", trainer=None)
