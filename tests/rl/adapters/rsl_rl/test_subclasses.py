"""Subclasses of the adapter, the algorithm and the runner, checked against rsl-rl's runner."""

import math

import numpy as np
import pytest
import torch
from rsl_rl.models import MLPModel
from rsl_rl.runners import OnPolicyRunner

from tests.rl.adapters.rsl_rl.support import STEPS, config, make_runner, weights
from tests.rl.contracts.envs import Counter
from unilab.rl.adapters.rsl_rl.bootstrap import FinalObservationAwarePPO
from unilab.rl.adapters.rsl_rl.runner import TrainingStateOnPolicyRunner
from unilab.rl.adapters.rsl_rl.vec_env import FINAL_OBSERVATION, RslRlVecEnvAdapter
from unilab.rl.contracts.errors import SettingError
from unilab.rl.logging.events import read_scalars
from unilab.rl.runtime.nan_guard import NonFiniteError


def build(runner_cls, cfg, folder=None, adapter_cls=RslRlVecEnvAdapter, seed=0):
    torch.manual_seed(seed)
    runner = runner_cls(adapter_cls(Counter()), cfg, folder and str(folder))
    runner.logger.git_status_repos.clear()
    return runner


def assert_trains_as_rsl_rl_and_reloads(make_cfg, folder, adapter_cls=RslRlVecEnvAdapter):
    stock = build(OnPolicyRunner, make_cfg(), None, adapter_cls)
    stock.learn(2)
    ours = build(TrainingStateOnPolicyRunner, make_cfg(), folder, adapter_cls)
    ours.learn(2)
    loaded = build(TrainingStateOnPolicyRunner, make_cfg(), None, adapter_cls, seed=1)
    loaded.load(ours.last_checkpoint)
    assert weights(stock) == weights(ours) == weights(loaded)
    return loaded


class GroupFromInfo(RslRlVecEnvAdapter):
    def _obs_to_tensordict(self, obs, info=None):
        groups = super()._obs_to_tensordict(obs, info)
        return groups if info is None else groups.set("command", groups["actor"] * 2)


class IntegerFlags(RslRlVecEnvAdapter):
    def step(self, actions):
        obs, reward, done, extras = super().step(actions)
        time_outs = extras.get("time_outs", done).long()
        return obs, reward, done.long(), {FINAL_OBSERVATION: None, **extras, "time_outs": time_outs}


@pytest.mark.parametrize(
    ("adapter_cls", "inputs"), [(GroupFromInfo, ["policy", "command"]), (IntegerFlags, ["policy"])]
)
def test_an_adapter_may_add_groups_and_write_its_own_extras(adapter_cls, inputs, tmp_path):
    def make_cfg():
        groups = {"actor": inputs, "critic": ["critic"]}
        return config() | {"obs_groups": groups}

    assert_trains_as_rsl_rl_and_reloads(make_cfg, tmp_path, adapter_cls)


class NumpySchedule(FinalObservationAwarePPO):
    penalties = np.zeros(2)

    def update(self):
        self.penalties = self.penalties + 1
        self.optimizer.param_groups[0]["lr"] = 1e-3 * np.cos(self.penalties[0] / 10)
        return super().update()

    def save(self):
        return super().save() | {"penalties": self.penalties}

    def load(self, checkpoint, load_cfg, strict):
        self.penalties = checkpoint["penalties"]
        return super().load(checkpoint, load_cfg, strict)


def test_an_algorithm_may_keep_numpy_values(tmp_path):
    loaded = assert_trains_as_rsl_rl_and_reloads(
        lambda: config(class_name=f"{__name__}:NumpySchedule", schedule="fixed"), tmp_path
    )
    assert loaded.alg.penalties.tolist() == [2, 2]
    assert loaded.alg.optimizer.param_groups[0]["lr"] == pytest.approx(1e-3 * math.cos(0.2))


class OwnOptimizer(FinalObservationAwarePPO):
    """It has no `optimizer` between calls."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.own = vars(self).pop("optimizer")

    def _lending(self, method, *args):
        self.optimizer = self.own
        try:
            return method(*args)
        finally:
            del self.optimizer

    def update(self):
        return self._lending(super().update)

    def save(self):
        return self._lending(super().save)

    def load(self, *args):
        return self._lending(super().load, *args)


class EmptyFigure(FinalObservationAwarePPO):
    def update(self):
        result = super().update()
        (result[0] if isinstance(result, tuple) else result)["success_rate"] = math.nan
        return result


@pytest.mark.parametrize("name", ["OwnOptimizer", "EmptyFigure"])
def test_an_algorithm_may_have_its_own_optimisers_and_figures(name, tmp_path):
    assert_trains_as_rsl_rl_and_reloads(lambda: config(class_name=f"{__name__}:{name}"), tmp_path)


def test_a_loss_that_overflows_stops_the_run_though_the_weights_are_finite():
    runner = make_runner(Counter(on_step=lambda env: env.state.reward.fill_(1e20)))
    with pytest.raises(NonFiniteError, match="value loss is not finite"):
        runner.learn(1)


class Masked(MLPModel):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.register_buffer("mask", torch.full((2, 2), -torch.inf).triu(1))
        self.register_buffer("joints", torch.eye(2).to_sparse(), persistent=False)


def test_infinity_that_is_meant_is_saved(tmp_path):
    def make_cfg():
        cfg = config()
        cfg["actor"]["class_name"] = f"{__name__}:Masked"
        return cfg

    runner = assert_trains_as_rsl_rl_and_reloads(make_cfg, tmp_path)
    runner.save(tmp_path / "best.pt", {"best": torch.tensor(-torch.inf)})
    assert runner.load(tmp_path / "best.pt")["best"] == -torch.inf


def test_a_counter_that_a_script_keeps_comes_back_as_it_was(tmp_path):
    runner = make_runner()
    runner.current_learning_iteration = 40
    for _ in range(2):
        runner.save(tmp_path / "model.pt")
        (runner := make_runner()).load(tmp_path / "model.pt")
        assert runner.current_learning_iteration == 40


def test_loading_only_weights_leaves_the_scripts_learning_rate(tmp_path):
    make_runner(cfg=config(learning_rate=0.5)).save(tmp_path / "model.pt")
    runner = make_runner()
    runner.alg.learning_rate = 5e-5
    runner.load(tmp_path / "model.pt", {"actor": True, "critic": True})
    assert runner.alg.learning_rate == 5e-5


def test_a_runner_with_curiosity_can_go_back_to_its_checkpoint(tmp_path):
    sizes = {"num_outputs": 1, "predictor_hidden_dims": [2], "target_hidden_dims": [2]}
    cfg = config(rnd_cfg={"weight": 1.0, "reward_normalization": True, **sizes})
    cfg["obs_groups"]["rnd_state"] = ["policy"]
    runner = make_runner(cfg=cfg, log_dir=tmp_path)
    runner.learn(1)
    before = weights(runner)
    runner.learn(1)
    runner.load(tmp_path / "model_0.pt")
    assert weights(runner) == before


class Noting(OnPolicyRunner):
    def save(self, path, infos=None):
        super().save(path, {"stored": sorted(self.alg.storage.observations.keys())})


def test_another_runners_save_is_called_or_refused(tmp_path):
    before = build(type("Mine", (Noting, TrainingStateOnPolicyRunner), {}), config())
    before.save(tmp_path / "model.pt")
    assert before.load(tmp_path / "model.pt")["stored"] == ["actor", "critic", "policy"]
    with pytest.raises(SettingError, match=r"Noting\.save would never be called"):
        build(type("Mine", (TrainingStateOnPolicyRunner, Noting), {}), config())


def test_a_list_in_the_envs_log_is_averaged_and_text_left_out(tmp_path):
    log = {"feet/height": [1.0, 2.0], "feet/names": ["left", "right"]}
    make_runner(Counter(on_step=lambda env: env.state.info.update(log=log)), None, tmp_path).learn(
        1
    )
    logged = {tag: curve for tag, curve in read_scalars(tmp_path).items() if "feet" in tag}
    assert logged == {"feet/height": {0: 1.5}}


@pytest.mark.parametrize(
    ("trains_policy", "saved"), [(False, ["model_0.pt", "model_1.pt"]), (True, ["model_0.pt"])]
)
def test_a_fault_saves_unless_an_optimiser_has_moved_the_policy(trains_policy, saved, tmp_path):
    def train_and_fail(env):
        if env.steps > 2 * STEPS:
            network = runner.alg.actor if trains_policy else torch.nn.Linear(1, 1)
            torch.optim.SGD(network.parameters(), lr=0.1).step()
            raise OSError("the simulator has gone")

    runner = make_runner(Counter(on_step=train_and_fail), None, tmp_path)
    with pytest.raises(OSError, match="has gone"):
        runner.learn(5)
    assert sorted(path.name for path in tmp_path.glob("*.pt")) == saved
