"""Replay that favours newer, or older, transitions."""

from typing import Any

import torch

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.ipc.replay_buffer import ReplayBuffer
from unilab.rl.runtime.ipc.replay_pipelines.device import DeviceReplayPipeline


def sample_biased_replay_indices(
    *,
    visible_size: int,
    capacity: int,
    current_ptr: int,
    sample_count: int,
    decay_step: int,
    min_weight: float,
    num_buckets: int,
    device: torch.device,
    generator: torch.Generator,
) -> torch.Tensor:
    """Rows of a ring that has been given `current_ptr` rows, drawn with a weight linear in age.

    Over `decay_step` rows of age the weight falls from 1, to no less than `min_weight`. Negative,
    it rises from `min_weight` to 1; zero is uniform. Rows share the weights of `num_buckets`
    buckets, or with 0 have their own.
    """
    if decay_step == 0:
        return torch.randint(visible_size, (sample_count,), generator=generator, device=device)
    width = -(-visible_size // num_buckets) if num_buckets else 1
    firsts = torch.arange(0, visible_size, width, device=device)
    widths = (visible_size - firsts).clamp_(max=width)
    slope = (visible_size - firsts - (widths - 1) // 2) / abs(decay_step)
    weights = (
        (1 - slope).clamp_(min=min_weight) if decay_step > 0 else (min_weight + slope).clamp_(max=1)
    )
    weights += ~weights.any()  # With no weight anywhere, every row is as good as another.
    buckets = torch.multinomial(weights, sample_count, replacement=True, generator=generator)
    rows = firsts[buckets]
    if num_buckets:
        inside = torch.rand(sample_count, generator=generator, device=device)
        rows += (inside * widths[buckets]).long()
    oldest = current_ptr - visible_size if current_ptr >= capacity else 0
    return (oldest + rows) % capacity


class AgeBiasedReplayPipeline(DeviceReplayPipeline):
    """Samples with `sample_biased_replay_indices`."""

    def __init__(
        self,
        replay_buffer: ReplayBuffer,
        *,
        decay_step: int = 0,
        min_weight: float = 0.1,
        num_buckets: int = 2000,
        **kwargs: Any,
    ) -> None:
        if not 0 <= min_weight <= 1 or num_buckets < 0:
            raise SettingError(
                "age-biased replay needs a min_weight from 0 to 1 and num_buckets of 0 or more, "
                f"not {min_weight} and {num_buckets}"
            )
        self.decay_step, self.num_buckets = int(decay_step), int(num_buckets)
        self.min_weight = float(min_weight)
        super().__init__(replay_buffer, **kwargs)

    def _sample_indices(self, visible_size: int) -> torch.Tensor:
        return sample_biased_replay_indices(
            visible_size=visible_size,
            capacity=self._capacity,
            current_ptr=self._ptr,
            sample_count=self._sample_count,
            decay_step=self.decay_step,
            min_weight=self.min_weight,
            num_buckets=self.num_buckets,
            device=self._device,
            generator=self._generator,
        )
