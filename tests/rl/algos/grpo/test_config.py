import pytest
from omegaconf import OmegaConf

from unilab.rl.algos.grpo.config import load_grpo_config
from unilab.rl.contracts.errors import UnilabError


def load(*overrides):
    return load_grpo_config(OmegaConf.from_dotlist(list(overrides)))


def test_verls_layout_is_read():
    config = load(
        "actor_rollout_ref.actor.torch.router_replay.mode=R3",
        "actor_rollout_ref.actor.megatron.router_replay.mode=R2",
        "actor_rollout_ref.rollout.n=4",
        "actor.lr=0.5",
    )
    assert (config.replay_mode, config.rollout.n, config.actor.lr) == ("R3", 4, 0.5)
    assert config.rollouts_record_routes


def test_colocation_reaches_the_plan():
    plan = load("actor.workers=2", "training.colocate=true", "training.offload_train=false").plan
    assert (plan.bundles, plan.rollout, plan.notes) == (2, range(2), ())
    assert (plan.offload_train, plan.offload_rollout) == (False, True)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("actor.strategy=megatron actor.megatron.router_replay.mode=R3", "no such engine"),
        ("actor.strategy=fsdp", "actor.strategy=torch"),
        ("actor.router_replay.mode=R2", "actor.torch.router_replay.mode"),
        ("actor.lrr=1", "actor.lrr"),
        ("actor.lr=fast", "actor.lr"),
        ("actor.lr=0", "above 0"),
        ("actor.lr=${nowhere}", "nowhere"),
        ("actor.balance_data=false", "balance_data"),
        ("actor.workers=0", "at least one"),
        ("actor=3", "mapping"),
        ("rollout=3", "rollout"),
        ("actor_rollout_ref=3", "actor_rollout_ref"),
        ("rollout.n=1", "at least 2"),
        ("rollout.prompts=2", "cannot fill one step"),
        ("rollout.workers=17", "idle"),
        ("training.device=tpu", "cpu or cuda"),
        ("training.seed=-1", "training.seed"),
        (
            "actor.torch.router_replay.mode=R3 rollout.enable_rollout_routing_replay=false",
            "rollout's routes",
        ),
    ],
)
def test_bad_settings_are_refused_by_name(overrides, message):
    with pytest.raises(UnilabError, match=message):
        load(*overrides.split())
