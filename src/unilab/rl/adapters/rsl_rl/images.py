"""rsl-rl's CNN model, on images that stay flat rows of bytes until they reach it."""

from collections.abc import Sequence
from typing import Any

from rsl_rl.models import CNNModel
from tensordict import TensorDict
from torch import Tensor

# Mnih et al. (2015). It needs 36 pixels each way.
_NATURE_CNN = {"output_channels": [32, 64, 64], "kernel_size": [8, 4, 3], "stride": [4, 2, 1]}
_SMALLEST_SIDE = 36


class ImageModel(CNNModel):
    """Reads one group as an image of `image_shape`, with values from 0 to 255.

    The channels are the last axis, unless the first is shorter, as in a stack of frames.
    """

    def __init__(
        self,
        obs: TensorDict,
        obs_groups: dict[str, list[str]],
        obs_set: str,
        output_dim: int,
        image_shape: Sequence[int],
        cnn_cfg: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if len(obs_groups[obs_set]) != 1 or len(image_shape) not in (2, 3):
            raise ValueError("ImageModel reads one group, with an image_shape of 2 or 3 axes")
        if options.get("obs_normalization"):
            raise ValueError("ImageModel divides by 255, and takes no obs_normalization")
        [self._group] = obs_groups[obs_set]
        self._shape = tuple(image_shape) if len(image_shape) == 3 else (1, *image_shape)
        if obs[self._group].shape[1:].numel() != self._shape[0] * self._shape[1] * self._shape[2]:
            raise ValueError(f"the env's observations are not images of shape {list(image_shape)}")
        images = self._images(obs)
        if not cnn_cfg and min(images.shape[2:]) < _SMALLEST_SIDE:
            raise ValueError(f"an image under {_SMALLEST_SIDE} pixels needs a cnn_cfg of its own")
        example = TensorDict({self._group: images}, batch_size=images.shape[:1])
        cnn_cfg = {"activation": options.get("activation", "elu"), **(cnn_cfg or _NATURE_CNN)}
        super().__init__(example, obs_groups, obs_set, output_dim, cnn_cfg=cnn_cfg, **options)

    def get_latent(self, obs: TensorDict, masks: Any = None, hidden_state: Any = None) -> Tensor:
        return self.cnns[self._group](self._images(obs))

    def _images(self, obs: TensorDict) -> Tensor:
        images = obs[self._group].reshape(-1, *self._shape)
        if self._shape[2] <= self._shape[0]:
            images = images.permute(0, 3, 1, 2)
        return images.float() / 255
