"""Find the router replay mode in a config: `actor.<engine>.router_replay.mode`."""

import logging
from collections.abc import Mapping
from typing import Any

from unilab.rl.contracts.errors import UnilabError

logger = logging.getLogger(__name__)

MODES = ("disabled", "R2", "R3")
ENGINES = ("torch", "megatron", "veomni")
_FILE_KEYS = ("record_file", "replay_file")


class RouterReplayError(UnilabError, ValueError):
    """A replay setting or a recorded route that cannot be used."""


def resolve_router_replay(config: Mapping[str, Any]) -> str:
    """The mode of the engine that `actor.strategy` selects, or "disabled" for other strategies.

    `config` holds `actor`, at its top or under verl's `actor_rollout_ref`.
    """
    root = _root(config)
    actor, strategy = _section(root, "actor", "actor"), actor_strategy(config)
    if "router_replay" in actor:
        engine = strategy if strategy in ENGINES else "<engine>"
        raise RouterReplayError(
            f"actor.router_replay is not read. Set actor.{engine}.router_replay.mode instead, "
            "or let `unilab-migrate codemod --select router-replay` move it"
        )
    modes = {engine: _engine_mode(actor, engine) for engine in ENGINES}
    mode = modes.get(strategy, "disabled")
    if mode == "disabled":
        for engine in (engine for engine in ENGINES if modes[engine] != "disabled"):
            message = "Router replay is off: it is set for %s, but actor.strategy is %r"
            logger.warning(message, engine, strategy)
    elif strategy == "veomni" and not _removes_padding(root, actor):
        raise RouterReplayError(f"{mode} on veomni needs actor.use_remove_padding=True")
    return mode


def actor_strategy(config: Mapping[str, Any]) -> str:
    return str(_section(_root(config), "actor", "actor").get("strategy", "torch"))


def _root(config: Mapping[str, Any]) -> Mapping[str, Any]:
    root = _section(config, "actor_rollout_ref", "actor_rollout_ref") or config
    if "actor" not in root:
        raise RouterReplayError("the config has neither actor nor actor_rollout_ref.actor")
    return root


def _section(parent: Mapping[str, Any], key: str, path: str) -> Mapping[str, Any]:
    value = parent.get(key)
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise RouterReplayError(f"{path} must be a mapping, not {value!r}")
    return value


def _engine_mode(actor: Mapping[str, Any], engine: str) -> str:
    path = f"actor.{engine}.router_replay"
    block = _section(_section(actor, engine, f"actor.{engine}"), "router_replay", path)
    for key in block:
        if key not in ("mode", "_target_", *_FILE_KEYS):
            raise RouterReplayError(f"{path} has no key {key!r}; did you mean 'mode'?")
        if engine == "torch" and key in _FILE_KEYS and block[key] is not None:
            raise RouterReplayError(f"remove {path}.{key}: this engine keeps routes in the batch")
    mode = block.get("mode", "disabled")
    if mode not in MODES:
        raise RouterReplayError(f"{path}.mode is {mode!r}; it must be one of {', '.join(MODES)}")
    return mode


def _removes_padding(root: Mapping[str, Any], actor: Mapping[str, Any]) -> bool:
    """verl's actor inherits the setting from `model`."""
    inherited = _section(root, "model", "model").get("use_remove_padding", False)
    return bool(actor.get("use_remove_padding", inherited))
