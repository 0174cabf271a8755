"""A task of the simulator suite, composed by Hydra from its configs and a project's own."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from unilab.rl.contracts.errors import SettingError
from unilab.training import simulator
from unilab.training.config.merge import Config, leaves
from unilab.training.config.record import hide_variables, literal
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
    from hydra import compose, initialize_config_dir
    from hydra.errors import HydraException

    more = [f"hydra.searchpath=['file://{folder}']" for folder in folders[1:]]
    try:
        with initialize_config_dir(str(folders[0]), version_base="1.3"):
            cfg = compose("config", [f"task={task}", *more, *words])
        written: Any = OmegaConf.to_container(cfg)
        present = dict(leaves(written))
        for key, value in leaves(ours):
            if key in present:
                OmegaConf.update(cfg, key, value, merge=False)
        resolved = OmegaConf.to_container(cfg, resolve=True)
    except (HydraException, OmegaConfBaseException) as error:
        cause = re.split(r"\n\s*(?:\n|full_key|Key ')", str(error) or str(error.__cause__))[0]
        raise SettingError(f"the task {task}: {cause}") from None
    return literal(*hide_variables(OmegaConf.to_container(cfg), resolved))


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
