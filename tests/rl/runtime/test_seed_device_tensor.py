import random

import numpy as np
import pytest
import torch

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.device import (
    get_default_device,
    get_device_info_dict,
    resolve_torch_device_alias,
)
from unilab.rl.runtime.seed import (
    apply_training_seed,
    capture_generators,
    derive_worker_seed,
    restore_generators,
)
from unilab.rl.runtime.tensor import to_numpy, to_torch


def draw(device="cpu"):
    return random.gauss(0, 1), np.random.randn(), torch.rand((), device=device).item()


def test_a_seed_reaches_python_numpy_and_torch():
    assert apply_training_seed(7) == 7
    assert draw() == (
        random.Random(7).gauss(0, 1),
        np.random.RandomState(7).randn(),
        torch.rand((), generator=torch.Generator().manual_seed(7)).item(),
    )


@pytest.mark.parametrize("seed", [-1, 2**32, "abc", 1.5])
def test_a_bad_seed_is_refused(seed):
    with pytest.raises(SettingError, match="seed"):
        apply_training_seed(seed)


def test_workers_get_seeds_of_their_own():
    assert [derive_worker_seed(10, index) for index in range(2)] == [11, 12]
    assert derive_worker_seed(None) is None


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_generator_state_survives_a_weights_only_file(device, tmp_path):
    draw(device)
    torch.save(capture_generators(device), tmp_path / "rng.pt")
    expected = draw(device)
    restore_generators(torch.load(tmp_path / "rng.pt", weights_only=True), device)
    assert draw(device) == expected


def test_device_names_are_checked():
    assert resolve_torch_device_alias(None) == resolve_torch_device_alias(" CPU ") == "cpu"
    assert resolve_torch_device_alias(get_default_device()) == get_default_device()
    for name in ("", "tpu", "cuda:", "cuda:-1", "cpu:1", "gpu:999"):
        with pytest.raises(SettingError, match=repr(name)):
            resolve_torch_device_alias(name)


@pytest.mark.cuda
def test_gpu_means_cuda_where_there_is_one():
    assert resolve_torch_device_alias("gpu:0") == "cuda:0"


def test_the_machine_is_described_in_text():
    info = get_device_info_dict()
    assert float(info["memory"].removesuffix(" GB")) > 0
    assert all(isinstance(value, str) and value for value in info.values())


def test_arrays_become_float32_and_keep_other_types():
    assert to_torch(np.ones(2), "cpu").dtype == to_torch([1, 2], "cpu").dtype == torch.float32
    assert to_torch(np.ones(2, bool), "cpu").dtype == torch.bool
    assert to_numpy(torch.ones(2, requires_grad=True)).tolist() == [1, 1]
