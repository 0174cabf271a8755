"""An rsl-rl model, as PPO and APPO train it, with its memory passed in and out."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from rsl_rl.models import MLPModel
from tensordict import TensorDict
from torch import Tensor

from unilab.training.playback import Actor


class RslRlActor(Actor):
    """`inputs` maps each group that the model reads to the env's groups that are joined in it."""

    def __init__(
        self, model: Any, inputs: Mapping[str, Sequence[str]], widths: Mapping[str, int]
    ) -> None:
        super().__init__()
        self.model, self._inputs = model.eval(), inputs
        self.groups = [name for name in widths if any(name in names for names in inputs.values())]
        self._state_shapes: list[torch.Size] = []
        zeros = {name: torch.zeros(1, widths[name]) for name in self.groups}
        if isinstance(model, MLPModel):
            # TorchScript reads every property, and a distribution's may raise until it has drawn.
            with torch.no_grad():
                self._act(zeros, stochastic_output=True)
        if getattr(model, "is_recurrent", False):
            with torch.no_grad():
                self._act(zeros)
            self._state_shapes = [part.shape for part in self._take_state()]

    def forward(self, groups: Mapping[str, Tensor], *state: Tensor) -> tuple[Tensor, ...]:
        if not state:
            return (self._act(groups),)
        self.model.reset(hidden_state=state if len(state) > 1 else state[0])
        return self._act(groups), *self._take_state()

    def initial_state(self, rows: int) -> list[Tensor]:
        return [torch.zeros(layers, rows, width) for layers, _, width in self._state_shapes]

    def _act(self, groups: Mapping[str, Tensor], **options: Any) -> Tensor:
        obs: Any = {
            name: torch.cat([groups[part] for part in parts], dim=1)
            for name, parts in self._inputs.items()
        }
        # rsl-rl's own models only look groups up, and exporters do better with a plain dict.
        if not type(self.model).__module__.startswith("rsl_rl."):
            obs = TensorDict(obs, batch_size=next(iter(obs.values())).shape[:1])
        return self.model(obs, **options)

    def _take_state(self) -> tuple[Tensor, ...]:
        state = self.model.get_hidden_state()
        self.model.reset()
        return state if isinstance(state, tuple) else (state,)
