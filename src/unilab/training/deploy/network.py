"""The whole way from an env's observations to its actions, as one exportable module."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from unilab.training.playback import Actor


@dataclass(frozen=True)
class Part:
    """One array of an observation. A discrete one has the `counts` and `starts` of its choices."""

    path: Sequence[str | int]
    shape: Sequence[int]
    counts: Sequence[int] = ()
    starts: Sequence[int] = ()

    @property
    def name(self) -> str:
        return ".".join(map(str, ("obs", *self.path)))

    @property
    def dtype(self) -> torch.dtype:
        return torch.int64 if self.counts else torch.float32

    @property
    def width(self) -> int:
        return sum(self.counts) or int(np.prod(self.shape))

    def flatten(self, batch: Tensor) -> Tensor:
        if not self.counts:
            return batch.reshape(-1, self.width)
        columns = batch.reshape(-1, len(self.counts))
        one_hots = [
            columns[:, index, None] == torch.arange(start, start + count)
            for index, (start, count) in enumerate(zip(self.starts, self.counts, strict=True))
        ]
        return torch.cat([one_hot.float() for one_hot in one_hots], dim=1)


class PolicyNetwork(nn.Module):
    """Takes a batch of each of `parts`, then a recurrent actor's state. It keeps none itself.

    Returns the actions or, if there is a state, the actions and then the next state.
    """

    def __init__(self, actor: Actor, env: Mapping[str, Any]) -> None:
        super().__init__()
        self.actor, self._spaces = actor, env.get("gymnasium")
        self.to_env: nn.Module = nn.Identity()
        self.action_dtype = np.dtype(np.float32)
        if self._spaces:
            self.parts = [Part(**part) for part in self._spaces["observation"]]
            action = self._spaces["action"]
            self.to_env = _Choose(action) if "counts" in action else _Stretch(action)
            self.action_dtype = np.dtype(action["dtype"])
        else:
            is_alone = list(actor.groups) == ["obs"]
            self.parts = [Part([] if is_alone else [n], [env["groups"][n]]) for n in actor.groups]
        self.eval().requires_grad_(False)

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        count = len(self.parts)
        rows = [part.flatten(batch) for part, batch in zip(self.parts, inputs[:count], strict=True)]
        if self._spaces:
            groups = {"obs": torch.cat(rows, dim=1)}
        else:
            groups = dict(zip(self.actor.groups, rows, strict=True))
        outputs, *state = self.actor(groups, *inputs[count:])
        return (self.to_env(outputs), *state) if state else self.to_env(outputs)


class _Choose(nn.Module):
    """What the Gymnasium adapter does to discrete actions."""

    starts: Tensor

    def __init__(self, action: Mapping[str, Any]) -> None:
        super().__init__()
        self.counts, self.shape = list(action["counts"]), tuple(action["shape"])
        self.register_buffer("starts", torch.tensor(action["starts"]))

    def forward(self, outputs: Tensor) -> Tensor:
        picks = torch.stack([part.argmax(1) for part in outputs.split(self.counts, 1)], dim=1)
        return (picks + self.starts).reshape(-1, *self.shape)


class _Stretch(nn.Module):
    """What the Gymnasium adapter does to continuous actions."""

    centre: Tensor
    radius: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, action: Mapping[str, Any]) -> None:
        super().__init__()
        for name in ("centre", "radius"):
            self.register_buffer(name, torch.tensor(action[name], dtype=torch.float32))
        for name, inwards in (("low", 1), ("high", -1)):
            exact = torch.tensor(action[name], dtype=torch.float64)
            bound = exact.float()
            # Rounding a float64 bound must not take an action out of its space.
            is_outside = (exact - bound) * inwards > 0
            inside = bound.nextafter(torch.tensor(inwards * torch.inf))
            self.register_buffer(name, inside.where(is_outside, bound))

    def forward(self, outputs: Tensor) -> Tensor:
        actions = outputs.reshape(-1, *self.centre.shape) * self.radius + self.centre
        return actions.maximum(self.low).minimum(self.high)
