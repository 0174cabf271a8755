import pickle

import pytest

from unilab.base.env_factory import ImportedEnvFactory
from unilab.base.process_device import (
    configure_backend_process_device,
    resolve_backend_process_device,
)
from unilab.rl.contracts.errors import SettingError

unpicklable = lambda num_envs, overrides: (num_envs, overrides)  # noqa: E731


def test_a_factory_named_by_its_path_survives_pickling():
    factory = pickle.loads(pickle.dumps(ImportedEnvFactory(f"{__name__}:unpicklable")))
    assert factory(4, {"seed": 1}) == (4, {"seed": 1})


@pytest.mark.parametrize("path", ["os:sep", "os:nothing"])
def test_a_bad_factory_is_refused_before_any_worker_starts(path):
    with pytest.raises(SettingError, match=path):
        ImportedEnvFactory(path)


def test_only_gpu_simulators_are_bound():
    assert configure_backend_process_device("mujoco", "cuda:0") is None
    assert configure_backend_process_device("mjwarp", " cuda:1", bind_device=str.upper) == "CUDA:1"
    with pytest.raises(SettingError, match="bind_device"):
        configure_backend_process_device("newton", "cuda:0")


@pytest.mark.parametrize("device", [None, "cpu", "mps"])
def test_a_gpu_simulator_needs_a_cuda_learner(device):
    with pytest.raises(SettingError, match="CUDA"):
        resolve_backend_process_device("mjwarp", device)


def test_a_factory_with_the_wrong_parameters_is_named():
    with pytest.raises(SettingError, match=r"function of \(num_envs, overrides\)"):
        ImportedEnvFactory("os.path:basename")
