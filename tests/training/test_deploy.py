"""`load`, each export and `eval` must be one policy, in the env's own units."""

import json
import shutil
import subprocess
import sys
from typing import ClassVar

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from rsl_rl.modules import distribution

import unilab
from tests.rl.contracts.envs import make_one_step
from tests.training.support import ALGORITHMS, RUNS, tiny, train_tiny
from tests.training.support import unilab as command
from tests.training.test_evaluate import LEGACY
from unilab.rl.contracts.errors import UnilabError
from unilab.training.config.spaces import IMAGE_MODEL
from unilab.training.deploy import export as exporting

HAS_TORCHSCRIPT = hasattr(torch.jit, "trace")
SUFFIXES = (".onnx", ".pt2", ".pt") if HAS_TORCHSCRIPT else (".onnx", ".pt2")
STEPS = 4


class Arm(gym.Env):
    """Observations far from zero, lopsided bounds, and one episode that depends on the actions."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Box(np.float32([2, -30]), np.float32([5, 10]))
    taken: ClassVar[list] = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.position = 0, np.float32([100, -7, 0.01])
        return self.observe(), {}

    def observe(self):
        return self.position.copy()

    def step(self, action):
        assert self.action_space.contains(action)
        self.taken.append(action)
        self.age += 1
        self.position += np.float32([np.sum(action), self.age, 0.01])
        return self.observe(), float(np.sum(action)), self.age == STEPS, False, {}


class Nested(Arm):
    observation_space = spaces.Dict(
        joints=spaces.Box(-np.inf, np.inf, (1, 3)),
        mode=spaces.Tuple([spaces.Discrete(STEPS + 1, start=2), spaces.MultiBinary(2)]),
    )
    action_space = spaces.Box(0.1, 0.3, (2, 1), np.float64)

    def observe(self):
        return {"joints": self.position[None].copy(), "mode": (self.age + 2, np.int8([0, 1]))}


class Switches(Arm):
    action_space = spaces.MultiDiscrete([3, 4], start=[-1, 5])


class Camera(Arm):
    observation_space = spaces.Box(0, 255, (36, 40, 3), np.uint8)

    def observe(self):
        return np.random.default_rng(self.age).integers(
            60 * self.age + 1, size=(36, 40, 3), dtype=np.uint8
        )


def episode(env, act):
    obs, actions = env.reset()[0], []
    for _ in range(STEPS):
        actions.append(act(obs))
        obs = env.step(np.asarray(actions[-1], env.action_space.dtype)[()])[0]
    return np.array(actions)


def from_file(path, state_shapes):
    """Acts as a program that knows only the file's runtime would."""
    state = [np.zeros(shape, np.float32) for shape in state_shapes]
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        names = [one.name for one in session.get_inputs()]
    else:
        module = torch.jit.load(path) if path.suffix == ".pt" else torch.export.load(path).module()

    def act(obs):
        inputs = [np.float32([obs])] if not isinstance(obs, dict) else [
            obs["joints"][None], np.int64([obs["mode"][0]]), np.float32([obs["mode"][1]])
        ]  # fmt: skip
        if path.suffix == ".onnx":
            actions, *state[:] = session.run(None, dict(zip(names, inputs + state, strict=True)))
        else:
            outputs = module(*map(torch.from_numpy, inputs + state))
            actions, *state[:] = (x.detach().numpy() for x in (outputs if state else [outputs]))
        return actions[0]

    return act


def recurrent(kind):
    model = ["class_name=RNNModel", f"rnn_type={kind}", "rnn_hidden_dim=5", "rnn_num_layers=2"]
    model += ["activation=tanh"]
    return [*(f"algo.actor.{word}" for word in model), "algo.algorithm.num_mini_batches=1"]


_LEARNING = ["algo.obs_normalization=true", "algo.max_iterations=12"]
CASES = {
    "ppo": ("ppo", Arm, ["algo.actor.activation=tanh"], []),
    "appo": ("appo", Nested, ["algo.actor.activation=tanh"], []),
    "sac": ("sac", Arm, [*_LEARNING, "algo.actor_hidden_dim=32"], []),
    "flashsac": ("flashsac", Arm, _LEARNING, []),
    "discrete": ("appo", Switches, [], []),
    "images": (
        "ppo",
        Camera,
        [f"algo.actor.class_name={IMAGE_MODEL}", "algo.actor.activation=tanh"],
        [],
    ),
    "lstm": ("ppo", Arm, recurrent("lstm"), [(2, 1, 5)] * 2),
    "gru": ("ppo", Arm, recurrent("gru"), [(2, 1, 5)]),
}


@pytest.mark.parametrize("case", CASES)
def test_load_each_export_and_eval_agree(tmp_path, case):
    algo, env, words, state_shapes = CASES[case]
    run = unilab.train(algo, env, overrides=tiny(algo, tmp_path / "run", *words))
    Arm.taken.clear()
    result = unilab.evaluate(run["log_dir"], env=env, episodes=1)
    played = np.array(Arm.taken)
    assert len(np.unique(played)) > 2 or played.dtype.kind == "i"
    assert result["mean_return"] == pytest.approx(played.sum(), rel=1e-5)

    # The checkpoint is enough, with no record and no env.
    alone = shutil.copy(run["last_checkpoint"], tmp_path / "alone.pt")
    policy = unilab.load(alone)
    for _ in range(2):
        np.testing.assert_allclose(episode(env(), policy), played, rtol=1e-4, atol=1e-4)
        policy.reset()
    for suffix in SUFFIXES:
        path = tmp_path / f"policy{suffix}"
        assert command("export", alone, "-o", path).exit_code == 0
        actions = episode(env(), from_file(path, state_shapes))
        np.testing.assert_allclose(actions, played, rtol=1e-4, atol=1e-4)
        assert suffix == ".pt" or unilab.__path__[0].encode() not in path.read_bytes()


def test_a_recurrent_policy_forgets_only_the_rows_that_are_done(tmp_path):
    train_tiny("ppo", tmp_path, *recurrent("lstm"))
    policy, obs = unilab.load(tmp_path), np.ones((2, 3))
    first = policy(obs)
    policy.reset([True, False])
    assert np.isclose(policy(obs), first, atol=1e-7)[:, 0].tolist() == [True, False]
    with pytest.raises(UnilabError, match="call reset"):
        policy(obs[0])


@pytest.mark.parametrize("path", LEGACY[::2], ids=lambda path: path.stem)
@pytest.mark.filterwarnings("ignore:.*no run_config.json")
def test_a_legacy_checkpoint_acts_within_the_bounds_of_the_env_it_is_given(path):
    recorded = json.loads(path.with_suffix(".json").read_text())
    words = ["algo.actor.activation=elu"] * path.stem.startswith("appo")
    with pytest.raises(UnilabError, match="say which env"):
        unilab.load(path, overrides=words)
    actions = unilab.load(path, env="Pendulum-v1", overrides=words)(recorded["observations"])
    np.testing.assert_allclose(actions, 2 * np.clip(recorded["actions"], -1, 1), atol=1e-5)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_stored_run_takes_one_observation_or_a_batch_and_draws_nothing(algo):
    obs, before = torch.randn(4, 3), torch.get_rng_state()
    policy = unilab.load(RUNS / algo)
    assert torch.get_rng_state().equal(before)
    assert policy(obs).shape == (4, 1)
    np.testing.assert_allclose(policy(obs[2].tolist()), policy(obs)[2], atol=1e-6)


@pytest.mark.parametrize(
    ("obs", "message"),
    [
        (np.zeros(6), "has shape"),
        (np.zeros((2, 2, 3)), "has shape"),
        ([0, np.nan, 0], "NaN"),
        ((np.zeros(3), {}), r"reset\(\) returns"),
        ({"position": 1}, "no entry"),
    ],
)
def test_a_wrong_observation_is_refused(obs, message):
    with pytest.raises(UnilabError, match=message):
        unilab.load(RUNS / "sac")(obs)


@pytest.mark.parametrize(
    ("obs", "message"),
    [
        ((32, 10, 0), "obs.0 holds 32"),
        ((14, -1, 0), "obs.1 holds -1"),
        ((14, 10, 0.5), "obs.2 holds 0.5"),
        ([(1, 1, 0)] * 4, "has 4 entries"),
    ],
)
def test_an_observation_outside_a_discrete_space_is_refused(tmp_path, obs, message):
    train_tiny("ppo", tmp_path, "algo.max_iterations=1", env="Blackjack-v1")
    policy = unilab.load(tmp_path)
    assert policy(([31, 0], [10.0, 0.0], [True, False])).shape == (2,)
    with pytest.raises(UnilabError, match=message):
        policy(obs)


@pytest.mark.skipif(not hasattr(distribution, "BetaDistribution"), reason="an early rsl-rl")
@pytest.mark.skipif(not HAS_TORCHSCRIPT, reason="torch 2.16 has none")
def test_a_beta_policy_exports_as_torchscript(tmp_path):
    train_tiny("ppo", tmp_path, "algo.actor.distribution_cfg={class_name:BetaDistribution}")
    module, obs = torch.jit.load(unilab.export(tmp_path, tmp_path / "a.pt")), torch.randn(5, 3)
    torch.testing.assert_close(module(obs), unilab.load(tmp_path)(obs))


def several_groups(num_envs, overrides=None):
    """Hands its groups over in another order than it declares them."""
    obs = {"command": torch.full((num_envs, 1), 3.0), "obs": torch.full((num_envs, 2), -1.0)}
    return make_one_step(num_envs, obs, {"obs": 2, "command": 1})


def test_a_policy_of_several_groups_takes_them_by_name(tmp_path):
    words = ["algo.actor.obs_normalization=false", "algo.actor.activation=tanh"]
    train_tiny("ppo", tmp_path, *words, env=f"{__name__}:several_groups")
    action = unilab.load(tmp_path)({"obs": [-1, -1], "command": [3]})
    assert action == pytest.approx([unilab.evaluate(tmp_path, episodes=1)["mean_return"]])


@pytest.mark.parametrize(
    ("words", "message"), [(["env.normalize=true"], "does not keep its"), ([], "units are unknown")]
)
def test_a_policy_that_would_lack_a_part_is_refused(tmp_path, words, message):
    train_tiny("sac", tmp_path, *words, env="tests.training.plugins:wrapped")
    assert message in command("export", tmp_path, "-o", tmp_path / "a.pt").stderr


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state.update(unilab_env="text"),
        lambda state: state["unilab_env"]["gymnasium"]["action"].update(low="text"),
        lambda state: state["unilab_env"]["gymnasium"]["observation"][0].update(shape=[10**12]),
        lambda state: state.update(unilab_settings=[]),
    ],
)
def test_a_damaged_checkpoint_is_refused(tmp_path, damage):
    state = torch.load(train_tiny("sac", tmp_path / "run")["last_checkpoint"])
    damage(state)
    torch.save(state, tmp_path / "alone.pt")
    assert "damaged" in command("export", tmp_path / "alone.pt", "-o", tmp_path / "a.pt").stderr


def test_a_torch_without_torchscript_names_the_other_formats(tmp_path, monkeypatch):
    monkeypatch.delattr(torch.jit, "trace", raising=False)
    assert ".pt2 or .onnx" in command("export", RUNS / "ppo", "-o", tmp_path / "a.pt").stderr
    assert not list(tmp_path.iterdir())


def test_a_file_that_acts_differently_is_not_written(tmp_path, monkeypatch):
    def without_bounds(network, example):
        return b"", lambda obs: network.actor({"obs": obs})[0]

    monkeypatch.setattr(exporting, "_pt2", without_bounds)
    assert "away from" in command("export", RUNS / "ppo", "-o", tmp_path / "a.pt2").stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["model_4.pt", "model_9.pt", "best.pt", "copy.pt", "a.txt"])
def test_an_export_never_takes_the_place_of_a_checkpoint(tmp_path, name):
    run = shutil.copytree(RUNS / "sac", tmp_path / "run")
    shutil.copy(run / "model_4.pt", run / "copy.pt")
    assert command("export", run, "-o", run / name).exit_code == 2


@pytest.mark.parametrize("place", ["record", "checkpoint"])
def test_a_downloaded_run_cannot_run_its_own_code(tmp_path, monkeypatch, place):
    run = tmp_path / "run"
    train_tiny("sac", run)
    (run / "shipped.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')  # Runtime")
    record, state = (
        json.loads((run / "run_config.json").read_text()),
        torch.load(run / "model_4.pt"),
    )
    stored = record if place == "record" else state["unilab_settings"]
    stored["config"]["algo"]["runtime_resolver"] = "shipped:resolve"
    torch.save(state, run / "model_4.pt")
    (run / "run_config.json").write_text(json.dumps(record))
    if place == "checkpoint":
        (run / "run_config.json").unlink()
    monkeypatch.chdir(run)
    assert "came with the run" in command("export", ".", "-o", "policy.pt").stderr
    with pytest.raises(UnilabError, match="came with the run"):
        unilab.load(run)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_a_vector_env_is_used_whole_and_left_open(tmp_path, algo):
    envs = gym.vector.SyncVectorEnv([Arm] * 3)
    words = [word for word in tiny(algo, tmp_path, in_process=False) if "num_envs" not in word]
    assert unilab.train(algo, envs, overrides=words)["total_env_steps"] % 3 == 0
    assert not envs.closed
    assert unilab.evaluate(tmp_path, env=envs, episodes=2)["episodes"] == 2
    with pytest.raises(UnilabError, match="pass it again"):
        unilab.evaluate(tmp_path)
    with pytest.raises(UnilabError, match="holds 3 envs"):
        unilab.train(algo, envs, overrides=tiny(algo, tmp_path))


SCRIPT = """
import sys
import unilab

assert "torch" not in sys.modules
import gymnasium as gym
from gymnasium.envs.classic_control import PendulumEnv

class Mine(PendulumEnv):
    pass

gym.register("Mine-v0", Mine, max_episode_steps=5)
summary = unilab.train("sac", "Mine-v0", overrides=["algo.max_iterations=2"])
policy = unilab.load(summary["log_dir"])
print(policy([1, 0, 0]).shape, summary["runtime_manifest"]["collector_transport"])
"""


@pytest.mark.parametrize(
    ("words", "transport"), [(["script.py"], "in_process"), (["-c", SCRIPT], "shared_memory")]
)
def test_an_id_registered_in_a_script_or_a_notebook_trains(tmp_path, words, transport):
    (tmp_path / "script.py").write_text(SCRIPT)
    output = subprocess.check_output([sys.executable, *words], cwd=tmp_path, text=True)
    assert output.endswith(f"(1,) {transport}\n")
