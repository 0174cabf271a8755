import pytest
from omegaconf import OmegaConf

from unilab.rl.runtime.router_replay.config import RouterReplayError, resolve_router_replay


def config(*overrides):
    return OmegaConf.from_dotlist(list(overrides))


@pytest.mark.parametrize("engine", ["torch", "megatron", "veomni"])
@pytest.mark.parametrize("mode", ["disabled", "R2", "R3"])
def test_the_strategy_picks_the_engine_block(engine, mode):
    actor = {name: {"router_replay": {"mode": "R2"}} for name in ("torch", "megatron", "veomni")}
    actor |= {"strategy": engine, "use_remove_padding": True}
    actor[engine] = {"router_replay": {"mode": mode, "record_file": None, "_target_": "a.B"}}
    assert resolve_router_replay({"actor": actor}) == mode
    assert resolve_router_replay(OmegaConf.create({"actor_rollout_ref": {"actor": actor}})) == mode


@pytest.mark.parametrize("strategy", ["fsdp", "fsdp2", "torchtitan", "veomni"])
def test_a_mode_on_an_engine_that_is_not_in_use_is_off_and_says_so(strategy, caplog):
    settings = config(f"actor.strategy={strategy}", "actor.megatron.router_replay.mode=R3")
    assert resolve_router_replay(settings) == "disabled"
    assert "megatron" in caplog.text


@pytest.mark.parametrize("actor", [{}, {"strategy": "megatron"}, {"torch": None}])
def test_replay_is_off_by_default(actor):
    assert resolve_router_replay({"actor": actor}) == "disabled"


@pytest.mark.parametrize("value", ["{mode: R3}", "{mode: disabled}", "null"])
def test_the_top_level_key_names_the_engine_key_and_the_codemod(value):
    settings = config("actor.strategy=megatron", f"actor.router_replay={value}")
    with pytest.raises(RouterReplayError, match=r"actor\.megatron\.router_replay.*unilab-migrate"):
        resolve_router_replay(settings)


def test_veomni_needs_padding_removed_which_it_inherits_from_the_model():
    veomni = ("actor.strategy=veomni", "actor.veomni.router_replay.mode=R2")
    assert resolve_router_replay(config(*veomni, "model.use_remove_padding=true")) == "R2"
    with pytest.raises(RouterReplayError, match="use_remove_padding"):
        resolve_router_replay(config(*veomni))


def test_only_verls_engines_take_route_files():
    megatron = config("actor.strategy=megatron", "actor.megatron.router_replay.record_file=r.pt")
    assert resolve_router_replay(megatron) == "disabled"
    with pytest.raises(RouterReplayError, match="record_file"):
        resolve_router_replay(config("actor.torch.router_replay.record_file=r.pt"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("actor.torch.router_replay.mode=r3", "disabled, R2, R3"),
        ("actor.torch.router_replay.mode=off", "is False"),
        ("actor.megatron.router_replay.mode=R4", "actor.megatron.router_replay.mode"),
        ("actor.torch.router_replay.mod=R2", "no key 'mod'"),
        ("actor.torch.router_replay=R2", "must be a mapping"),
        ("torch.router_replay.mode=R2", "neither actor"),
    ],
)
def test_mistakes_never_turn_replay_off_in_silence(override, message):
    with pytest.raises(RouterReplayError, match=message):
        resolve_router_replay(config(override))
