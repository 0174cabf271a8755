"""What a config written for a training script leaves to the classes that the script builds.

Those defaults are unilab-rl's, or those of the project's own classes. The command's own suit a
laptop, and would change the results.
"""

import dataclasses
import inspect
import pkgutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from unilab.rl.contracts.errors import SettingError
from unilab.training import simulator
from unilab.training.config import schema
from unilab.training.config.merge import Config, leaves, merged, nested, setting_types, value_at
from unilab.training.config.sources import Source

DEFAULTS_KEY = "defaults_from"

_ALGOS, _MLP = "unilab.rl.algos", "rsl_rl.models:MLPModel"
_REPLAY_RUNNER = "unilab.rl.runtime.offpolicy.double_buffer_runner:DoubleBufferOffPolicyRunner"
_CLASSES = {
    "ppo": ("rsl_rl.algorithms:PPO", _MLP),
    "appo": (f"{_ALGOS}.appo.learner:APPOLearner", f"{_ALGOS}.appo.runner:APPORunner", _MLP),
    "sac": (f"{_ALGOS}.sac.learner:SACLearner", _REPLAY_RUNNER),
    "flashsac": (f"{_ALGOS}.flash_sac.learner:FlashSACLearner", _REPLAY_RUNNER),
}
# Keys of `algo:` that no script runs without, and that a few changes to our defaults seldom hold.
_REPLAY_KEYS = ("num_envs", "batch_size", "replay_buffer_n", "updates_per_step", "tau", "num_atoms")
_SCRIPT_KEYS = {
    "ppo": ("actor.class_name", "critic.class_name", "algorithm.class_name"),
    "appo": ("actor.distribution_cfg.class_name",),
    "sac": _REPLAY_KEYS,
    "flashsac": _REPLAY_KEYS,
}
_MODELS = ("algo.actor", "algo.actor.distribution_cfg", "algo.critic")
_LEARNER = "algo.algo_params"
_SECTIONS_WITH_A_CLASS = {"ppo": (*_MODELS, "algo.algorithm"), "appo": _MODELS, "sac": (_LEARNER,)}
_KEYS_THAT_SHAPE_RESULTS = ("algo.", "training.replay_queue_size")


def script_defaults(algo: str, sources: Sequence[Source], layers: Sequence[Config]) -> Config:
    """The layer to put under `layers`, from which this takes the key that asks for it."""
    said = [layer.pop(DEFAULTS_KEY) for layer in layers if DEFAULTS_KEY in layer]
    if said and said[-1] not in ("unilab", "unilab-rl"):
        raise SettingError(f"{DEFAULTS_KEY} must be unilab or unilab-rl, not {said[-1]}")
    if said:
        return nested(_differences(algo, layers)) if said[-1] == "unilab-rl" else {}
    if scripts := [one for one in sources if one.is_scripts or one.has_scripts_defaults]:
        changed = _differences(algo, layers)
        if changed and not simulator.is_task(scripts[0].settings):
            kept = f"{scripts[0].name} keeps unilab-rl's defaults: {_as_words(changed)}"
            warnings.warn(kept, stacklevel=3)
        return nested(changed)
    for source in sources[:-1]:  # The last holds the typed words, which no script has seen.
        if _could_be_a_scripts(algo, source) and (changed := _differences(algo, layers)):
            raise SettingError(
                f"{source.name} may have been written for a training script, which would go on "
                f"with {_as_words(changed)}. Say which defaults it means: add "
                f"`{DEFAULTS_KEY}: unilab-rl` for those, or `{DEFAULTS_KEY}: unilab` for ours"
            )
    return {}


def _as_words(values: Config) -> str:
    return " ".join(f"{key}={value}" for key, value in values.items())


def _could_be_a_scripts(algo: str, source: Source) -> bool:
    keys = _SCRIPT_KEYS.get(algo, ())
    return not source.record and all(value_at(source.settings, f"algo.{key}") for key in keys)


def _differences(algo: str, layers: Sequence[Config]) -> Config:
    """A script's values for the settings that `layers` leave out, where ours are others."""
    root, given = schema.root(algo), dict(pair for layer in layers for pair in leaves(layer))
    keys = [key for key, _ in setting_types(root) if key.startswith(_KEYS_THAT_SHAPE_RESULTS)]
    if not (left_out := [key for key in keys if key not in given]):
        return {}
    stock = _keyword_defaults(*map(pkgutil.resolve_name, _CLASSES[algo]))
    defaults = {"center_value": False, "normalize_value": False} | stock
    theirs = {key: defaults.get(key.rpartition(".")[2]) for key in left_out}
    ours = dataclasses.asdict(root())
    own = _defaults_of_named_classes(algo, merged([ours, *layers]))
    theirs = {key: own.get(key, v) for key, v in theirs.items()}
    if algo == "appo" and not any(key.startswith("algo.critic.") for key in given):
        # With no section of its own, the critic is shaped as the actor.
        actors = theirs | given
        theirs = {
            key: actors.get(key.replace(".critic.", ".actor."), v) for key, v in theirs.items()
        }
    if algo == "ppo" and given.keys().isdisjoint(("algo.obs_groups", "algo.obs_groups.actor")):
        theirs["algo.obs_groups.actor"] = ["actor"]  # rsl-rl takes the group of that name.
    return {key: v for key, v in theirs.items() if v not in (None, value_at(ours, key))}


def _defaults_of_named_classes(algo: str, settings: Config) -> Config:
    """By dotted key. A class that cannot be found is reported when the run builds it."""
    found = {}
    for section in _SECTIONS_WITH_A_CLASS.get(algo, ()):
        with suppress(ImportError, AttributeError, TypeError, ValueError, OmegaConfBaseException):
            for name, value in _keyword_defaults(_class_of(section, settings)).items():
                if isinstance(value, int | float | str | list):
                    found[f"{section}.{name}"] = value
    return found


def _class_of(section: str, settings: Config) -> Any:
    """The class that takes a section's keys as its keywords."""
    cfg = OmegaConf.create(settings)
    if section == _LEARNER:
        from unilab.rl.runtime.offpolicy.resolution import resolve_custom_offpolicy_runtime

        algo: Any = OmegaConf.to_container(cfg.algo, resolve=True)
        runtime = resolve_custom_offpolicy_runtime(algo)
        return (runtime and runtime.learner_cls) or object
    from rsl_rl.utils import resolve_callable

    return resolve_callable(OmegaConf.select(cfg, f"{section}.class_name"))


def _keyword_defaults(*classes: type) -> Config:
    """Earlier classes win, and each wins over its bases."""
    return {
        one.name: list(one.default) if isinstance(one.default, tuple) else one.default
        for one in reversed([one for cls in classes for one in _parameters(cls)])
        if one.default is not one.empty
    }


def _parameters(cls: Any) -> Iterator[inspect.Parameter]:
    """Its own, then those of the bases that its `**kwargs` can reach."""
    for base in cls.__mro__:
        own = inspect.signature(base.__init__).parameters.values()
        yield from own
        if all(one.kind is not one.VAR_KEYWORD for one in own):
            return
