"""The layout of verl's configs, as far as the index of settings needs it."""

import posixpath
from collections.abc import Mapping

from unilab_migrate.analysis.config.groups import Package
from unilab_migrate.analysis.config.schema import Schema
from unilab_migrate.analysis.config.settings import BASE_CONFIG, Config, Setting
from unilab_migrate.dotted import leaf
from unilab_migrate.migrations.router_replay.engines import (
    BLOCKS,
    DEFAULT_ENGINE,
    ENGINES,
    names_an_engine,
)
from unilab_migrate.syntax.source import SourceFile

NAME = "router_replay"
DEFAULTS = {"mode": "disabled", "record_file": "null", "replay_file": "null"}
ROLLOUT_FLAG = "rollout.enable_rollout_routing_replay"
WORKER_SWITCH = "trainer.use_legacy_worker_impl"
#: verl has this above `actor` and `ref`. Other configs leave it out.
_TOP = "actor_rollout_ref"


def is_default(setting: Setting) -> bool:
    """Whether it is written as the default. A variable that holds the default may change."""
    name = leaf(setting.key)
    defaults = ("disabled", "null", "{}") if name == NAME else (DEFAULTS.get(name),)
    return setting.is_removal or name == "_target_" or setting.spelling in defaults


class VerlSchema(Schema):
    fields = DEFAULTS
    evidence = (ROLLOUT_FLAG, WORKER_SWITCH, *(f"actor.{block}" for block in BLOCKS))
    selectors = ("actor.strategy",)

    def canonical(self, dotted: str) -> str:
        return dotted.replace(f"{_TOP}.", "")

    def is_structure(self, name: str) -> bool:
        return leaf(name) == _TOP or super().is_structure(name)

    def mounts(self, file: SourceFile, top: Mapping[str, object]) -> list[Package]:
        """A file is an actor's or a reference's config by its group, or by its class."""
        folder = file.path.parent.name
        if folder in self.sections:
            return [(folder,)]
        # Hydra's search path may put the group anywhere, so its name is enough.
        listed = self.groups.listed.items() if NAME in top else ()
        packages = (p for path, each in listed if posixpath.basename(path) == folder for p in each)
        if sections := {p[-1:] for p in packages if p and p[-1] in self.sections}:
            return sorted(sections)
        return [("actor",) if str(top.get("_target_")).endswith("ActorConfig") else ()]

    def base(self, name: str | None, settings: Config, is_final: bool) -> Config:
        """Its name is evidence only where its settings do not tell the engine."""
        if names_an_engine(settings):
            return settings
        if is_final and posixpath.basename(name or "").partition(".")[0] == "ppo_trainer":
            return [Setting(DEFAULT_ENGINE, "fsdp"), *settings]
        return super().base(name, settings, is_final)

    def group_choice(self, group: str, package: str, choice: str | None) -> Setting | None:
        if group == "engine" and package in ENGINES:
            return Setting(BASE_CONFIG, f"{package}_actor")
        return super().group_choice(group, package, choice)

    def section_in_class(self, path: tuple[str, ...], classes: list[str]) -> str | None:
        is_actor = any(name.endswith("PPOActor") for name in classes)
        return "actor" if is_actor and path == ("self", "config") else None

    def is_config(self, above: tuple[str, ...], key: str, how: str) -> bool | None:
        """A plain `actor` or `self.actor` is a worker or a model as often as it is a config."""
        if how == "item" or above not in (("actor",), ("ref",), ("self",)):
            return True
        is_likely = key.startswith("actor.") and (leaf(key) in DEFAULTS or how == "function")
        return None if is_likely else False
