"""Scalars in Weights & Biases."""

from collections.abc import Mapping
from typing import Any

from unilab.rl.contracts.errors import SettingError


class WandbWriter:
    """Logs to the process's W&B run, or else to one that it starts with `settings` and ends."""

    def __init__(self, **settings: Any) -> None:
        import wandb  # Takes a second, so only runs that ask for it pay.

        self._started_here = wandb.run is None
        try:
            self._run = wandb.run or wandb.init(**{k: v for k, v in settings.items() if v})
        except wandb.Error as error:
            raise SettingError(f"W&B could not start: {error}") from error

    def write(self, scalars: Mapping[str, float], step: int) -> None:
        self._run.log(dict(scalars), step=step)

    def close(self) -> None:
        if self._started_here:
            self._run.finish()
