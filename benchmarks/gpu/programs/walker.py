"""An env of a humanoid's sizes that costs almost nothing, so that a race times the library."""

from types import SimpleNamespace
from typing import Any

import torch

OBS, CRITIC_OBS, ACTIONS, HORIZON = 98, 101, 29, 200


class Walker:
    """Actions push the first joints, and the reward is for keeping those near zero."""

    produces_completion_receipts = False

    def __init__(self, num_envs: int, device: str) -> None:
        self.num_envs, self.device = num_envs, torch.device(device)
        self.obs_groups_spec = {"obs": OBS, "critic": CRITIC_OBS}
        self.observation_space = SimpleNamespace(shape=(OBS,))
        self.action_space = SimpleNamespace(shape=(ACTIONS,))
        self.cfg = SimpleNamespace(max_episode_seconds=HORIZON, ctrl_dt=1)
        self.play_capabilities = SimpleNamespace(supports_physics_state_playback=False)
        self.state: Any = None
        self._start = torch.randn(num_envs, CRITIC_OBS, device=device)
        self._age = torch.arange(num_envs, device=device) % HORIZON

    def init_state(self) -> Any:
        self.state = SimpleNamespace(obs=self.reset(None)[0], info={}, final_observation=None)
        return self.state

    def reset(self, _rows: Any) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
        self._body = self._start.clone()
        return _groups(self._body), {}

    def step(self, actions: torch.Tensor) -> Any:
        final = self._body.clone()
        final[:, :ACTIONS].add_(actions.clamp(-1, 1), alpha=0.1)
        self._age = (self._age + 1) % HORIZON
        truncated = self._age == 0
        self._body = self._start.where(truncated[:, None], final)
        self.state = SimpleNamespace(
            obs=_groups(self._body),
            reward=final[:, :ACTIONS].abs().mean(1) * -0.1,
            terminated=torch.zeros_like(truncated),
            truncated=truncated,
            final_observation=_groups(final),
            info={},
        )
        return self.state

    def set_nan_guard(self, _guard: Any) -> None:
        pass

    def close(self) -> None:
        pass


def _groups(body: torch.Tensor) -> dict[str, torch.Tensor]:
    return {"obs": body[:, :OBS].contiguous(), "critic": body}


def make_env(device: str, num_envs: int, _overrides: Any = None) -> Walker:
    return Walker(num_envs, device)
