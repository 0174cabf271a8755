"""A task of the simulator suite, composed by Hydra from its configs and a project's own."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import InterpolationKeyError, OmegaConfBaseException

from unilab.rl.contracts.errors import SettingError
from unilab.training import simulator
from unilab.training.config.merge import Config, leaves, remove
from unilab.training.config.record import dotted, hide_variables, literal, walk
from unilab.training.config.script_settings import INTERPOLATED_KEY
from unilab.training.run_folder import user_path

_MOST_TASKS_LISTED = 30


def compose_task(
    algo: str, task: str, config_dir: str | Path | None, words: Sequence[str], ours: Config
) -> Config:
    """What the suite's own script would train with, given these overrides.

    `ours` holds the typed settings of this library. Interpolations in the task must see them too.
    """
    folders = _config_folders(algo, task, config_dir)
    simulator.register_envs()  # A project may register OmegaConf resolvers with its envs.
    from hydra.errors import HydraException

    try:
        with _composed(folders, [f"task={task}", *words]) as cfg:
            _apply_ours(cfg, ours)
            written = OmegaConf.to_container(cfg)
            resolved = OmegaConf.to_container(cfg, resolve=True)
    except (HydraException, OmegaConfBaseException) as error:
        cause = re.split(r"\n\s*(?:\n|full_key|Key ')", str(error) or str(error.__cause__))[0]
        raise SettingError(f"the task {task}: {cause}") from None
    keys = sorted(set(_interpolated_keys(written)))
    return literal(*hide_variables(written, resolved)) | {INTERPOLATED_KEY: keys}


def _apply_ours(cfg: DictConfig, ours: Config) -> None:
    """Set the keys that the task has too, and the ranks, which share `training.num_timesteps`."""
    written: Any = OmegaConf.to_container(cfg)
    wanted = {*dict(leaves(written)), "training.world_size"}
    shared = {key: value for key, value in leaves(ours) if key in wanted}
    with open_dict(cfg):
        for key, value in shared.items():
            OmegaConf.update(cfg, key, value, merge=False)
        for key in shared:
            try:
                OmegaConf.select(cfg, key)
            except InterpolationKeyError:  # It reads a key of ours, and is resolved with those.
                remove(cfg, key)


def _interpolated_keys(written: Any) -> Iterator[str]:
    for path, text in walk(written):
        if isinstance(text, str) and "${" in text:
            # Each leading dot of a relative key goes one section up.
            for dots, key in re.findall(r"""[{:,][\s'"]*(\.*)(\w[\w.-]*)""", text):
                yield dotted((*path[: -len(dots)], key)) if dots else key


@contextmanager
def _composed(folders: list[Path], words: list[str]) -> Iterator[DictConfig]:
    """The config as a `@hydra.main` function gets it. A caller that is one keeps its own Hydra."""
    from hydra import compose, initialize_config_dir
    from hydra.core.global_hydra import GlobalHydra
    from hydra.core.hydra_config import HydraConfig
    from hydra.core.override_parser.types import Quote, QuotedString

    for folder in folders[1:]:
        if any(word.lstrip("+").startswith("hydra.searchpath") for word in words):
            raise SettingError("give --config-dir or hydra.searchpath, not both")
        quoted = QuotedString(f"file://{folder}", Quote.single).with_quotes()
        words = [*words, f"hydra.searchpath=[{quoted}]"]
    callers = GlobalHydra.instance().hydra, HydraConfig.instance().cfg
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(str(folders[0]), version_base="1.3"):
            cfg = compose("config", words, return_hydra_config=True)
        HydraConfig.instance().set_config(cfg)  # For `${hydra:runtime.cwd}` and the like.
        for name, value in cfg.hydra.job.env_set.items():
            if os.environ.get(name) != value:
                raise SettingError(f"hydra.job.env_set is not applied: set {name} in your shell")
        yield OmegaConf.masked_copy(cfg, [str(key) for key in cfg if key != "hydra"])
    finally:
        GlobalHydra.instance().hydra, HydraConfig.instance().cfg = callers


def _config_folders(algo: str, task: str, config_dir: str | Path | None) -> list[Path]:
    """Hydra's search path. A project has a whole tree of its own, or only adds tasks."""
    folders = [simulator.package_folder() / "conf" / algo]
    if config_dir is not None:
        own = user_path(config_dir).resolve()
        if not own.is_dir():
            raise SettingError(f"--config-dir {config_dir} is not a folder")
        own = own / algo if (own / algo).is_dir() else own
        folders = [own] if (own / "config.yaml").exists() else [*folders, own]
    files = [file for folder in folders if (file := folder / "task" / f"{task}.yaml").exists()]
    if len({file.read_bytes() for file in files}) > 1:
        raise SettingError(f"Hydra would take {files[0]} and pass over {files[1]}: rename yours")
    # A tree of the project's own may have a search path of its own.
    if not files and "searchpath" not in _text_of(folders[0] / "config.yaml"):
        raise SettingError(f"{algo} has no task {task}. {_known_tasks(folders, task)}")
    return folders


def _text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


def _known_tasks(folders: list[Path], wanted: str) -> str:
    files = [file for folder in folders for file in folder.glob("task/*/*.yaml")]
    names = sorted({f"{file.parent.name}/{file.stem}" for file in files if file.stem != "base"})
    alike = [name for name in names if name.split("/")[0] == wanted.split("/")[0]]
    listed = alike or sorted({f"{name.split('/')[0]}/SIMULATOR" for name in names})
    choices = ", ".join(listed[:_MOST_TASKS_LISTED]) or "none"
    return f"It has: {choices}. For a project's own tasks, add --config-dir"
