"""Rule `router-replay`: `actor.router_replay` moves to the key of the engine that is selected."""

from unilab_migrate.migrations.router_replay.rule import RouterReplay

__all__ = ["RouterReplay"]
