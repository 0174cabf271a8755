"""What becomes of one site in one config."""

import re
from itertools import product, takewhile

from unilab_migrate.analysis.config.schema import OldKey, Schema
from unilab_migrate.analysis.config.settings import Context, Neighbours, Setting, Site
from unilab_migrate.migrations.router_replay.callers import Callers
from unilab_migrate.migrations.router_replay.engines import (
    AT_RUN_TIME,
    ENGINES,
    outranks_strategy,
    selected_engine,
)
from unilab_migrate.migrations.router_replay.layers import Layers
from unilab_migrate.migrations.router_replay.schema import (
    DEFAULTS,
    NAME,
    ROLLOUT_FLAG,
    WORKER_SWITCH,
    is_default,
)
from unilab_migrate.operations.move_setting import Decision, Refusal
from unilab_migrate.operations.setting_edits import Move
from unilab_migrate.syntax.mappings import ByHand

ADVICE = "use actor.megatron.router_replay or actor.veomni.router_replay"
_ENGINE_KEY = re.compile(rf"actor\.\w+\.{NAME}")


class Case:
    """A site of `actor.router_replay` in one config, and the engine which that selects."""

    def __init__(
        self,
        context: Context,
        schema: Schema,
        default_engine: str | None,
        layers: Layers,
        callers: Callers,
    ) -> None:
        self._context, self._schema, self._layers, self._callers = context, schema, layers, callers
        self.site, self.own, self.neighbours = context.site, context.own, context.neighbours
        self.key = schema.old_key(self.own[0].key) or OldKey("", "", "")
        self._block = self.key.scope + self.key.old
        self._earlier = set(map(id, takewhile(lambda s: s is not self.own[0], context.config)))
        self.engine = selected_engine(self.neighbours, self.key.scope) or default_engine

    @property
    def uses_new_workers(self) -> bool | None:
        """What verl 0.7's switch between its two kinds of worker says. None when it is not set."""
        key = self.key.scope + WORKER_SWITCH
        choices = [(s.spelling, sure) for s, sure in self.neighbours if s.key == key]
        return choices[-1] == ("disable", True) if choices else None

    def decide(self) -> Decision:
        site, first = self.site, self.own[0]
        if site.anchors:
            raise ByHand("it shares a YAML anchor with other places")
        if site.inner:
            raise ByHand("its value refers to the old key itself")
        if first.is_read:
            return self._decide_read()
        wanted = [setting for setting in self.own if not self._is_idle(setting)]
        if not wanted:
            self._check_nothing_moved_under()
        if not wanted and (turning_off := self._decide_turning_off()):
            return turning_off
        if not wanted and site.can_delete:
            return Decision(None, "actor.router_replay asked for nothing, and verl 0.9.1 drops it")
        if first.is_removal:
            raise Refusal("verl 0.9.1 has no actor.router_replay to remove: delete this override")
        if not wanted and self.engine not in ENGINES:
            raise Refusal(
                "this asks for nothing, and verl 0.9.1 rejects it, but cutting it out could shift "
                "or empty an argument, or break a lookup: delete it by hand"
            )
        return self._decide_move(wanted or self.own)

    def _check_nothing_moved_under(self) -> None:
        """What this overrode in another file may have been moved already, by a run or by hand."""
        engines = ENGINES if self.engine == AT_RUN_TIME else [self.engine]
        for name, engine in product(map(self._field, self.own), engines):
            rivals = [s for s, _ in self._on_engine(engine, name) if not s.is_read]
            if not rivals or is_default(last := rivals[-1]) or name == "_target_":
                continue
            if not (last.site and last.site.fragment.file is self.site.fragment.file):
                raise Refusal(
                    f"another file sets {last.key} to {last.spelling or 'some value'}, and this "
                    "key no longer overrides it. If it is meant to, write it under "
                    f"actor.{engine}.router_replay. If not, delete it"
                )

    def _decide_turning_off(self) -> Decision | None:
        """A `disabled` that is idle in this config, but may override replay in another file."""
        offs = [s for s in self.own if s.key in (self._block, f"{self._block}.mode")]
        if not offs or self.engine not in (*ENGINES, AT_RUN_TIME, None):
            return None
        lower = self._layers.replay_under(self.site, self._context.config)
        if not lower and self.site.kind == "lookup" and offs[0].when:
            lower = "a caller"  # Code that turns it off only at times expects to find it on.
        if not lower:
            return None
        modes = [s for s in offs if s.key != self._block and not s.is_removal]
        if not modes or self.engine not in ENGINES:
            how = ", or run again with --engine" if modes else " with mode=disabled"
            raise Refusal(
                f"this may turn off the replay that {lower} turns on. If it does, {ADVICE}{how}. "
                "If not, delete it"
            )
        decision = self._decide_move(modes)
        if decision.move:
            decision.notes.append(f"kept, as it may turn off the replay that {lower} turns on")
        return decision

    def _decide_read(self) -> Decision:
        engine = self._target("a read with a default stops working, in silence, on verl 0.9.1")
        is_listed = self.site.kind == "name" and _ENGINE_KEY.search(self.site.fragment.text)
        if is_listed or any(
            setting.is_read or re.search(rf"[.'\"]{NAME}\b", setting.spelling)
            for setting, _ in self._on_engine(engine)
        ):
            raise Refusal(
                f"actor.{engine}.router_replay is used beside the old key, which verl 0.9.1 "
                "drops: keep only the engine's"
            )
        new = self._new(engine)
        return Decision(Move(self.key.old, new), f"now uses {new}")

    def _decide_move(self, wanted: list[Setting]) -> Decision:
        engine = self._target("verl 0.8 and later do not obey actor.router_replay")
        if caller := self._caller_on_another(engine):
            raise Refusal(
                f"several commands share this key: {caller} runs it on an engine other than "
                f"{engine}. Give each its own actor.<engine>.router_replay"
            )
        if self.uses_new_workers is False:
            raise Refusal(
                "trainer.use_legacy_worker_impl is verl 0.7's, whose old workers obey this key: "
                f"when you leave them, use actor.{engine}.router_replay"
            )
        names_a_class = any(self._field(setting) == "_target_" for setting in self.own)
        is_built = not self.key.field and self.own[0].spelling.endswith(")")
        if not self.site.entry and (names_a_class or (self.site.lookup and is_built)):
            raise ByHand("the engine's key takes another class, EngineRouterReplayConfig")
        fields, replaced = [], []
        for setting in wanted:
            name = self._field(setting)
            self._check_field(name, setting, engine)
            rivals = [pair for pair in self._on_engine(engine, name) if not pair[0].is_read]
            if self.site.can_delete and self._is_duplicate(setting, rivals, engine):
                continue
            fields.append(name)
            for rival, _ in rivals:
                replaced += self._displace(rival, setting, name, engine)
        notes = self._rollout_notes()
        if not fields:
            return Decision(None, f"actor.{engine}.router_replay already says the same", notes)
        prefix = self._prefix(engine, fields, replaced)
        fields, replaced = list(dict.fromkeys(fields)), list(dict.fromkeys(replaced))
        move = Move(self.key.old, self._new(engine), (*fields,), (*replaced,), "_target_", prefix)
        if engine != "torch" and any(not is_default(setting) for setting in wanted):
            notes.insert(
                0,
                "verl 0.8.0 and 0.9.0 ignored the old key, so this setting now takes effect: "
                "with R2 or R3, results will differ from runs on those releases",
            )
        return Decision(move, f"{move.old} is now {move.new}", notes)

    def _caller_on_another(self, engine: str) -> str | None:
        if self.site.kind == "lookup" and selected_engine(self.neighbours, self.key.scope):
            return None  # The code tests or sets the engine after the caller has chosen.
        ignores_strategy = outranks_strategy(self.neighbours, self.key.scope)
        return self._callers.on_another_engine(self.site.fragment.file, engine, ignores_strategy)

    def _prefix(self, engine: str, fields: list[str], replaced: list[Site]) -> str | None:
        """An override's `+` fails on a key that exists, and no prefix on one that does not."""
        if self.site.prefix is None or self.site.fragment.text[slice(*self.site.prefix)] == "++":
            return None
        if engine != "veomni" or not any(name.endswith("_file") for name in fields):
            return ""
        keys = (self.own[0].key, self._new_key(engine, self.key.field))
        is_repeated = any(s.key in keys for s, _ in self.neighbours if s.site not in replaced)
        is_block = self.site.fragment.text.startswith(f"{NAME}=", self.site.offset)
        return "++" if is_repeated or is_block else "+"

    def _target(self, stake: str) -> str:
        if self.engine in ENGINES:
            return self.engine
        if self.engine is None:
            why = f"nothing here names the engine: {ADVICE}, or run again with --engine"
        elif self.engine == AT_RUN_TIME:
            why = f"the engine is chosen at run time: {ADVICE}, whichever is chosen"
        else:
            why = (
                f"the engine is {self.engine}, which has no router replay: remove the key, or "
                "switch to Megatron or VeOmni"
            )
        raise Refusal(f"{stake}, and {why}")

    def _is_idle(self, setting: Setting) -> bool:
        """Whether nothing is lost with it: a default that overrides nothing, and is not read."""
        name = self._field(setting)
        if name == "_target_":
            return True
        if not is_default(setting):
            return False
        for other, _ in self.neighbours:
            if not f"{other.key}.".startswith(f"{setting.key}.") and other.key != self._block:
                continue
            is_live = id(other) in self._earlier and not is_default(other)
            if not self._on_engine(self.engine, name) if other.is_read else is_live:
                return False
        return True

    def _check_field(self, name: str, setting: Setting, engine: str) -> None:
        if name not in DEFAULTS and (name or setting.value is not None):
            raise Refusal(
                "this is not the shape of verl's actor.router_replay (mode, record_file, "
                f"replay_file). If verl reads it, set actor.{engine}.router_replay.mode instead"
            )
        if engine == "torch" and name.endswith("_file") and not is_default(setting):
            raise Refusal(f"the torch engine keeps routes in memory and refuses {name}: remove it")

    def _is_duplicate(self, setting: Setting, rivals: Neighbours, engine: str) -> bool:
        if f"{engine}.{NAME}" in setting.spelling:  # it only mirrors the engine's value
            return True
        # A wrapper may set both keys on top of a script that sets both too.
        olds = [setting, *(other for other, _ in self.neighbours if other.key == setting.key)]
        is_stated = any(sure and not r.is_inherited and _same(setting, r) for r, sure in rivals)
        return is_stated and all(any(_same(old, rival) for old in olds) for rival, _ in rivals)

    def _displace(self, rival: Setting, setting: Setting, name: str, engine: str) -> list[Site]:
        """What must be deleted for `setting` to win over the engine's own `rival`."""
        if _same(setting, rival):
            return []
        if is_default(rival) and not rival.is_removal:
            site, is_paired = rival.site, rival.when == setting.when
            is_near = site and site.fragment is self.site.fragment and not rival.is_inherited
            if site and site.can_delete and is_near and is_paired and rival.key.endswith(name):
                return [site]
            if id(rival) in self._earlier:
                return []
        raise Refusal(
            f"{self._new_key(engine, name)} is set too, to {rival.spelling or 'another value'}, "
            f"and that is the value in effect, not {setting.spelling or 'this one'}. Keep the "
            "one that you mean on the engine's key, and delete the old key"
        )

    def _rollout_notes(self) -> list[str]:
        mode = next((s.value for s in self.own if s.key == f"{self._block}.mode"), None)
        flag = (self._context.last_value(self.key.scope + ROLLOUT_FLAG, "false") or "").lower()
        if (mode, flag) == ("R3", "false"):
            return [f"R3 replays the rollout's routes, and {ROLLOUT_FLAG}=True is not set here"]
        if (mode, flag) == ("R2", "true"):
            return [f"R2 records its own routes, so those from {ROLLOUT_FLAG}=True go unused"]
        return []

    def _field(self, setting: Setting) -> str:
        return setting.key[len(self._block) + 1 :]

    def _new(self, engine: str | None) -> str:
        return (self._schema.moves[self.key.old] or "").format(model_engine=engine)

    def _new_key(self, engine: str | None, name: str) -> str:
        return f"{self.key.scope}{self._new(engine)}.{name}".rstrip(".")

    def _on_engine(self, engine: str | None, name: str = "") -> Neighbours:
        """The settings of one field on an engine's key, or with no `name`, of all."""
        key, block = self._new_key(engine, name), self._new_key(engine, "")
        return [
            (setting, sure)
            for setting, sure in self.neighbours
            if f"{setting.key}.".startswith(f"{key}.") or setting.key == block
        ]


def _same(first: Setting, second: Setting) -> bool:
    if first.value is not None and second.value is not None:
        return first.value == second.value
    one, other = (re.sub(r"\$\{(\w+)\}\Z", r"$\1", s.spelling) for s in (first, second))
    return bool(one) and one == other
