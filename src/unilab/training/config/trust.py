"""Which of the things that a stored run names may be imported, called or connected to.

A record may come from a stranger. Code that it names must be the user's own, or installed for
this library, and look made for the job that the record gives it. What fails that test is still
accepted once the user has trained with it themselves.
"""

import dataclasses
import hashlib
import importlib.util
import inspect
import os
import pkgutil
import re
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.process.startup import import_quickly
from unilab.training.config.merge import Config, value_at
from unilab.training.config.record import as_text, dotted, walk

# The keys that name code, the job of that code, and what the source of such code mentions.
_JOBS = {
    "runtime_resolver": ("a runtime resolver", r"Runtime|wrapper_cls|runner_cls"),
    "actor_adapter_modules": ("an actor adapter", r"(?i)adapter"),
    "class_name": ("a model or an algorithm", ""),
    "data_augmentation_func": ("a symmetry", r"obs"),
    "_target_": ("a part of an env", r"(?i)env|cfg"),
    "task_name": ("an env factory", r"(?i)env"),
    "reward": ("a reward function", r"completion|sample"),
    "rollout_function": ("a rollout function", r"generate"),
    "gymnasium_id": ("a Gymnasium env", r"(?i)regist|gym"),
}
_LIBRARY = ("unilab", "rsl_rl")
_SIMULATORS_TERMS = tuple(f"unilab.{p}." for p in ("envs", "managers", "tasks", "terrains", "dr"))
_REQUIRES_LIBRARY = r"(?i)(unilab([-_](addon|rl))?|rsl[-_]rl[-_]lib)(?![\w.-])(?!.*extra)"


class Named(NamedTuple):
    """A setting that reaches outside the run. `job` is a key of `_JOBS`, or empty for a host."""

    path: tuple[Any, ...]
    value: str
    job: str


def check_record(settings: Config, record: Path, typed: Sequence[Config]) -> None:
    """Refuse a record that names what it must not, unless a layer in `typed` replaces that."""
    simulated = any(value_at(layer, "training.sim_backend") for layer in (settings, *typed))
    for named in _named_in(settings, simulated):
        if any(_replaces(layer, named.path) for layer in typed) or _token(named).exists():
            continue
        if objection := _objection(named, record.parent):
            key = dotted(named.path[:-1] if isinstance(named.path[-1], int) else named.path)
            word = f"[{named.value}]" if isinstance(named.path[-1], int) else named.value
            how = f"--env {word}" if key == "training.task_name" else f"{key}={word}"
            raise SettingError(
                f"{record} sets {key} to {named.value!r}, which {objection}. A stored run may not "
                f"choose that. If you trust it, say so yourself: {how}"
            )


def remember(cfg: Config, folder: Path) -> None:
    """Note what the user trains with, where their own record would otherwise be refused."""
    for named in _named_in(cfg, bool(cfg["training"]["sim_backend"])):
        if _objection(named, folder):
            with suppress(OSError):  # With no home folder, they must name it again.
                _token(named).parent.mkdir(parents=True, exist_ok=True)
                _token(named).touch()


def reach_working_folder(layers: Sequence[Config]) -> None:
    """Put the working folder on the import path, if checked settings name code that lies there."""
    for layer in layers:
        for named in _named_in(layer, bool(value_at(layer, "training.sim_backend"))):
            if named.job:
                _reach(named.value)


def _named_in(settings: Config, simulated: bool) -> Iterator[Named]:
    for path, given in walk(settings):
        value = as_text(given)
        if not isinstance(value, str) or not value:
            continue
        # A key may itself hold dots or brackets, which OmegaConf would follow.
        words = [word for word in re.findall(r"\w+", dotted(path)) if not word.isdigit()]
        section, last = (words[0], words[-1]) if words else ("", "")
        if section == "training":
            if last == "task_name" and ":" in value:
                is_factory = re.fullmatch(r"[^:]*:[\w.]+", value)
                yield Named(path, value, "task_name" if is_factory else "gymnasium_id")
            elif (last == "address" and value != "local") or "${oc.env:" in value:
                yield Named(path, value, "")
        elif (section, last) == ("algo", "model"):
            # A download, and a config that may name kernels to download.
            yield Named(path, value, "")
        elif last in _JOBS and (section == "algo" or last == "_target_"):
            yield Named(path, value, last)
        elif simulated and section != "algo" and _could_be_imported(value):
            # The simulator imports any text that it finds where it expects a function.
            yield Named(path, value, "_target_")


def _could_be_imported(text: str) -> bool:
    return "${oc.env:" in text or ("." in text and _top_spec(text) is not None)


def _replaces(layer: Any, path: tuple[Any, ...]) -> bool:
    for key in path:
        if not isinstance(layer, dict) or key not in layer:
            return isinstance(layer, list)  # Lists are replaced whole.
        layer = layer[key]
    return True


def _objection(named: Named, run: Path) -> str | None:
    if not named.job:
        return "would reach beyond this run"
    name = named.value.partition(":")[0] if named.job == "gymnasium_id" else named.value
    if not re.fullmatch(r"\w+(\.\w+)*(:\w+(\.\w+)*)?", name):
        return "is not a plain name"
    if named.job in ("class_name", "_target_") and re.fullmatch(r"[A-Z]\w*", name):
        return None  # rsl-rl and the simulator look these up among their own classes.
    if (top := _top_spec(name)) is None:
        return None  # Importing it will fail, and say so.
    # An environment may itself lie in a folder that a run was written to.
    if _lies_with(top, run.resolve()) and not str(top.origin).startswith(sys.prefix + os.sep):
        return "came with the run"
    unfit = f"is not code that you wrote or installed as {_JOBS[named.job][0]}"
    if not _is_users(top, named.job):
        return unfit
    if top.name not in _LIBRARY and not _source_fits(top, name, named.job):
        return unfit
    if named.job in ("gymnasium_id", "actor_adapter_modules"):
        return unfit if top.name in _LIBRARY else None
    _reach(name)
    if top.name == "rsl_rl":
        import_quickly(["rsl_rl.models"])  # A plain import takes most of a second longer.
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        return f"cannot be imported ({error})"
    return None if _object_fits(found, named.job) else unfit


def _top_spec(name: str) -> ModuleSpec | None:
    """Where the outermost package of `name` is, found without running any of it."""
    top = re.split(r"[.:]", name)[0]
    with suppress(ImportError, ValueError):
        return importlib.util.find_spec(top) or PathFinder.find_spec(top, [os.getcwd()])
    return None


def _lies_with(top: ModuleSpec, run: Path) -> bool:
    """Whether a package is inside the run's folder, or around it, as an unpacked archive is."""
    places = [*(top.submodule_search_locations or ()), *[str(top.origin)] * top.has_location]
    # A link in the run may point anywhere, and a link to the run may be anywhere.
    paths = [Path(find(place)) for place in places for find in (os.path.abspath, os.path.realpath)]
    is_around = top.name not in _LIBRARY and any(run.is_relative_to(path) for path in paths)
    return is_around or any(path.is_relative_to(run) for path in paths)


def _reach(name: str) -> None:
    top = _top_spec(name)
    if top and not importlib.util.find_spec(top.name):
        sys.path.append(os.getcwd())


def _is_users(top: ModuleSpec, job: str) -> bool:
    """Whether the package is this library, the user's own, or was installed to work with it."""
    if top.name in _LIBRARY:
        return True
    place = Path(top.origin or next(iter(top.submodule_search_locations or ()), ""))
    if {"site-packages", "dist-packages"}.isdisjoint(place.parts):
        is_pythons = place.is_relative_to(sysconfig.get_path("stdlib"))
        return not is_pythons and top.name not in sys.stdlib_module_names
    wanted = _REQUIRES_LIBRARY + (r"|gymnasium(?!.*extra)" if job == "gymnasium_id" else "")
    return any(
        re.search(r'"(dir|vcs)_info"', found.read_text("direct_url.json") or "")
        or any(re.match(wanted, line) for line in found.requires or ())
        for found in _distributions_of(top.name)
    )


@cache
def _distributions_of(package: str) -> list[Any]:
    from importlib import metadata

    return [metadata.distribution(n) for n in metadata.packages_distributions().get(package, ())]


def _source_fits(spec: ModuleSpec, name: str, job: str) -> bool:
    """Importing a script runs it, so first read whether it could hold what is asked for."""
    parts = re.split(r"[.:]", name)[1:]
    while parts and spec.submodule_search_locations is not None:
        inner = PathFinder.find_spec(parts[0], list(spec.submodule_search_locations))
        if inner is None:
            break
        spec, parts = inner, parts[1:]
    if not spec.has_location or not str(spec.origin).endswith(".py"):
        return False
    source = Path(str(spec.origin)).read_text(encoding="utf-8", errors="replace")
    has_name = not parts or re.search(rf"\b{parts[0]}\b|import \*", source)
    return bool(has_name and re.search(_JOBS[job][1], source))


def _object_fits(found: Any, job: str) -> bool:
    """A module also offers all that it imports, so ask where the object itself was defined."""
    found = inspect.unwrap(getattr(found, "func", found))
    home = getattr(found, "__module__", None) or "builtins"
    top = _top_spec(home)
    if top is None or not _is_users(top, job):
        return False
    if job == "class_name":
        return isinstance(found, type) and (
            hasattr(found, "construct_algorithm") or hasattr(found, "state_dict")
        )
    if top.name in _LIBRARY:
        is_config = job == "_target_" and dataclasses.is_dataclass(found)
        return is_config or f"{home}.".startswith(_SIMULATORS_TERMS)
    return True


def _token(named: Named) -> Path:
    """A file whose existence says that the user has trained with this, from this place."""
    top = _top_spec(named.value) if named.job else None
    place = top and (top.origin or list(top.submodule_search_locations or ()))
    facts = ascii((named.job or named.path, named.value, place))
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "unilab", "trusted", hashlib.sha256(facts.encode()).hexdigest())
