"""Weights, gradients and Adam's moments, split over the trainers with torch's FSDP."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from unilab.rl.algos.grpo.config import ActorConfig
from unilab.rl.algos.grpo.model import Model
from unilab.rl.algos.grpo.weights import Weights
from unilab.rl.contracts.errors import SettingError


class ShardedWeights(Weights):
    """The shards are the masters. Every rank must call each method, and make the same passes."""

    def __init__(self, model: Model, settings: ActorConfig, device: str) -> None:
        # A module that only some ranks use, such as an expert of its own, would hang the others.
        if not hasattr(model, "layers"):
            raise SettingError("actor.fsdp shards transformers' language models, and no others")
        self._mesh = init_device_mesh(device, (dist.get_world_size(),))
        own = next(model.parameters()).dtype
        self._dtype = getattr(
            torch, settings.dtype or ("bfloat16" if own == torch.bfloat16 else "float32")
        )
        super().__init__(model, settings, device)

    def shard(self, model: Any) -> None:
        """Layer by layer from the CPU, so that the whole model is never on one device."""
        precision = MixedPrecisionPolicy(self._dtype, torch.float32, cast_forward_inputs=False)
        for module in (*model.layers, model):
            for parameter in module.parameters():
                if parameter.requires_grad and not isinstance(parameter, DTensor):
                    parameter.data = parameter.data.float()
            fully_shard(module, mesh=self._mesh, mp_policy=precision, reshard_after_forward=True)

    def _make_masters(self, model: Model, device: str) -> dict[Tensor, Tensor]:
        self.shard(model)
        return {p: p for p in self.policy.parameters() if p.requires_grad}

    def backward(self, loss: Tensor) -> None:
        (loss * self._mesh.size()).backward()  # FSDP averages, and the ranks' losses add up.

    def passes_for(self, batches: int) -> int:
        most = torch.tensor(max(batches, 1), device=self._mesh.device_type)
        dist.all_reduce(most, dist.ReduceOp.MAX)
        return int(most)

    def sum_gradients(self) -> None:
        """Each backward pass has done so."""

    def state_of(self, policy: nn.Module, *, exact: bool = True) -> dict[str, Any]:
        """Whole on rank 0, and empty on the others."""
        state = policy.state_dict(keep_vars=True)
        dtype = None if exact else self._dtype
        whole = {tensor: self._whole(tensor, dtype) for tensor in dict.fromkeys(state.values())}
        return {name: whole[tensor] for name, tensor in state.items()}

    def load_into(self, policy: nn.Module, state: dict[str, Any]) -> None:
        with torch.no_grad():
            for name, own in policy.state_dict().items():
                own.copy_(_split_like(own, state[name]))

    def load_optimizer(self, state: dict[str, Any]) -> None:
        masters = list(self.masters)
        moments = {
            at: {k: _split_like(masters[at], v) if k != "step" else v for k, v in entry.items()}
            for at, entry in state["state"].items()
        }
        super().load_optimizer({**state, "state": moments})

    def _whole(self, tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        tensor = tensor.detach()
        if isinstance(tensor, DTensor):
            tensor = tensor.full_tensor().to(dtype or tensor.dtype)
        return torch.empty(0) if dist.get_rank() else tensor.cpu()


def _split_like(own: Tensor, whole: Tensor) -> Tensor:
    if not isinstance(own, DTensor):
        return whole
    return distribute_tensor(whole, own.device_mesh, own.placements, src_data_rank=None)
