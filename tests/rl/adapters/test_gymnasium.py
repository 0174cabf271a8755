import os
import pickle
from contextlib import closing, nullcontext

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit
from packaging.version import Version

from tests.training.plugins import Lives
from unilab.rl.adapters.gymnasium import GymnasiumEnvFactory, GymnasiumVecEnv
from unilab.rl.contracts.env import EnvProtocol
from unilab.rl.contracts.errors import EnvContractError, SettingError


class Counter(gym.Env):
    """Observes (episode, age), and ends after `length` steps."""

    observation_space = Box(0, np.inf, (2,), np.float64)

    def __init__(self, length=2, ending=(False, True), actions=None, reuse_buffer=False):
        self.action_space = actions or Box(-1, 1, (1,))
        self.length, self.ending, self.reuse_buffer = length, ending, reuse_buffer
        self.counts = np.array([-1.0, 0.0])

    def observe(self):
        return self.counts if self.reuse_buffer else self.counts.copy()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.counts[:] = self.counts[0] + 1, 0
        return self.observe(), {}

    def step(self, action):
        self.action = action
        self.counts[1] += 1
        ending = self.ending if self.counts[1] == self.length else (False, False)
        return self.observe(), 1.0, *ending, {}


def started(*makers, vector=SyncVectorEnv, **options):
    env = GymnasiumVecEnv(vector(makers, **options))
    env.init_state()
    return env


@pytest.fixture
def registered():
    """Registers an env for one test, and gives its factory."""
    yield lambda maker: gym.register("Test-v0", maker) or GymnasiumEnvFactory("Test-v0")
    del gym.registry["Test-v0"]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_resets_in_the_same_step(mode, vector):
    env = started(Counter, lambda: Counter(3, (True, False)), vector=vector, autoreset_mode=mode)
    states = [env.step(torch.zeros(2, 1)) for _ in range(4)]
    env.close()

    assert [state.obs["obs"].tolist() for state in states] == [
        [[0, 1], [0, 1]],
        [[1, 0], [0, 2]],
        [[1, 1], [1, 0]],
        [[2, 0], [1, 1]],
    ]
    assert states[0].final_observation is None
    assert [state.final_observation["obs"].tolist() for state in states[1:]] == [
        [[0, 2], [0, 2]],
        [[1, 1], [0, 3]],
        [[1, 2], [1, 1]],
    ]
    assert [state.reward.tolist() for state in states] == [[1, 1]] * 4
    assert [state.truncated.tolist() for state in states] == [[0, 0], [1, 0], [0, 0], [1, 0]]
    assert [state.terminated.tolist() for state in states] == [[0, 0], [0, 0], [0, 1], [0, 0]]


def test_a_terminal_state_at_the_time_limit_is_not_bootstrapped():
    state = started(lambda: Counter(1, (True, True))).step(torch.zeros(1, 1))
    assert (state.terminated.item(), state.truncated.item()) == (True, False)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_final_observation_survives_an_env_that_reuses_its_buffer(registered):
    env = registered(Counter)(1, {"length": 1, "reuse_buffer": True})
    env.init_state()
    state = env.step(torch.zeros(1, 1))
    assert state.final_observation["obs"].tolist() == [[0, 1]]
    assert state.obs["obs"].tolist() == [[1, 0]]


def reusing(vector, **options):
    makers = [lambda: Counter(1, reuse_buffer=True, **options)] * 2
    return closing(started(*makers, vector=vector, autoreset_mode=AutoresetMode.SAME_STEP))


def test_a_same_step_vector_keeps_the_final_observation_of_a_reused_buffer():
    with reusing(SyncVectorEnv) as env:
        state = env.step(torch.zeros(2, 1))
    assert state.final_observation["obs"].tolist() == [[0, 1]] * 2
    assert state.obs["obs"].tolist() == [[1, 0]] * 2


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("use", ["time-outs", "terminal ends", "evaluation"])
def test_an_async_vector_that_loses_final_observations_is_refused_if_they_are_needed(use):
    refusal = pytest.raises(EnvContractError, match="Return a copy")
    with reusing(AsyncVectorEnv, ending=(use == "terminal ends", True)) as env:
        if use == "evaluation":
            env.check_for_evaluation()
        with refusal if use == "time-outs" else nullcontext():
            assert sum(env.step(torch.zeros(2, 1)).reward.sum() for _ in range(9)) == 18


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("is_constant", "trials"), [(True, 1), (False, 0)])
def test_a_sound_async_env_is_tried_at_most_once_and_only_if_it_ends_at_its_start(
    is_constant, trials
):
    made, same = [], np.ones(2)

    def make():
        made.append(env := Counter(1))
        if is_constant:
            env.observe = lambda: same
        return env

    with closing(started(make, vector=AsyncVectorEnv, autoreset_mode="SameStep")) as env:
        made.clear()
        assert all(env.step(torch.zeros(1, 1)).truncated for _ in range(20))
    assert len(made) == trials


def test_a_vector_env_that_cannot_reset_one_env_is_refused():
    class ResetsAll(SyncVectorEnv):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)

    env = started(lambda: Counter(1), Counter, vector=ResetsAll)
    with pytest.raises(EnvContractError, match="reset_mask"):
        env.step(torch.zeros(2, 1))


def test_the_refusal_of_a_native_vector_env_gives_a_call_that_works():
    def play(envs):
        env = GymnasiumVecEnv(envs, seed=0)
        env.init_state()
        return sum(env.step(torch.eye(2)[[0, 1, 0]]).terminated for _ in range(30))

    with pytest.raises(EnvContractError) as refusal:
        play(gym.make_vec("CartPole-v1", 3))
    assert 'gymnasium.make_vec("CartPole-v1", 3, vectorization_mode="sync")' in str(refusal.value)
    assert play(gym.make_vec("CartPole-v1", 3, vectorization_mode="sync")).min() >= 2


@pytest.mark.parametrize(
    ("action", "expected"),
    [(-1, [[0, -4], [-1, 0]]), (0.5, [[7.5, 2], [0.5, 0.5]]), (30, [[10, 4], [30, 30]])],
)
def test_actions_are_stretched_over_bounds_and_clipped(action, expected):
    low, high = np.array([[0, -4], [-np.inf, 0]]), np.array([[10, 4], [np.inf, np.inf]])
    env = started(lambda: Counter(actions=Box(low, high, dtype=np.float64)))
    assert env.action_space.shape == (4,)
    env.step(torch.full((1, 4), float(action)))
    received = env.envs.envs[0].action
    assert (received.tolist(), received.dtype) == (expected, np.float64)


def test_reset_restarts_only_the_chosen_rows():
    env = started(*[lambda: Counter(9)] * 3)
    env.step(torch.zeros(3, 1))
    obs, _ = env.reset(torch.tensor([2]))
    assert obs["obs"].tolist() == [[1, 0]]
    assert env.state.obs["obs"].tolist() == [[0, 1], [0, 1], [1, 0]]


def test_pendulum_steps_as_it_does_without_the_adapter():
    factory = pickle.loads(pickle.dumps(GymnasiumEnvFactory("Pendulum-v1")))
    env, bare = factory(1, {"seed": 5, "g": 3.0}), gym.make("Pendulum-v1", g=3.0)
    assert isinstance(env, EnvProtocol)
    assert env.cfg.max_episode_seconds / env.cfg.ctrl_dt == 200
    assert env.init_state().obs["obs"][0].tolist() == bare.reset(seed=5)[0].tolist()
    obs, reward, *_ = bare.step(np.float32([1.0]))
    state = env.step(torch.tensor([[0.5]]))
    assert state.obs["obs"][0].tolist() == obs.tolist()
    assert state.reward.item() == pytest.approx(reward)


def test_episodes_follow_the_global_seed_and_differ_between_resets():
    def first_two(seed):
        np.random.seed(seed)
        env = GymnasiumEnvFactory("Pendulum-v1")(2)
        return [env.reset(None)[0]["obs"].tolist() for _ in range(2)]

    assert first_two(1) == first_two(1) != first_two(2)
    assert first_two(1)[0] != first_two(1)[1]


def test_structured_observations_are_flattened(registered):
    class Structured(Counter):
        observation_space = Dict(mode=Discrete(2), place=Box(0, 9, (1,)))

        def observe(self):
            return {"mode": 1, "place": np.float32([7])}

    assert registered(Structured)(1).init_state().obs["obs"].tolist() == [[0, 1, 7]]


@pytest.mark.parametrize(
    ("env_id", "overrides", "error", "message"),
    [
        ("CartPole-v1", {"action_scale": 2}, SettingError, "discrete actions"),
        ("Pendulm-v1", {}, SettingError, "Did you mean: `Pendulum`"),
        ("Pendulum-v1", {"gravity": 1}, SettingError, "gravity"),
        ("no_such_module:Thing-v0", {}, SettingError, "no_such_module"),
    ],
)
def test_an_env_that_cannot_be_used_says_why(env_id, overrides, error, message):
    with pytest.raises(error, match=message):
        GymnasiumEnvFactory(env_id)(1, overrides)


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize("inside", [False, True])
def test_endings_and_recorded_returns_are_found_in_any_layout_of_info(mode, as_list, inside):
    if as_list and not inside and Version(gym.__version__) < Version("1.2.2"):
        pytest.skip("Gymnasium's own DictInfoToList fails on its vector recorder's info")
    record = gym.wrappers.RecordEpisodeStatistics if inside else lambda env: env
    envs = SyncVectorEnv(
        [lambda: record(Counter()), lambda: record(Counter(3))], autoreset_mode=mode
    )
    envs = envs if inside else gym.wrappers.vector.RecordEpisodeStatistics(envs)
    envs = gym.wrappers.vector.TransformReward(envs, lambda reward: 10 * reward)
    env = GymnasiumVecEnv(gym.wrappers.vector.DictInfoToList(envs) if as_list else envs)
    env.init_state()
    states = [env.step(torch.zeros(2, 1)) for _ in range(6)]
    assert states[1].final_observation["obs"].tolist() == [[0, 2], [0, 2]]
    assert sum(state.reward for state in states).tolist() == [60, 60]
    reported = sum(state.info.get("reported_reward", state.reward) for state in states)
    assert reported.tolist() == [6, 6]


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
def test_an_episode_is_reported_as_ended_only_when_its_recorder_starts_again(vector, mode):
    record = gym.wrappers.RecordEpisodeStatistics
    makers = [lambda: Lives(record(Counter(3))), lambda: TimeLimit(record(Counter(3)), 1)]
    with closing(GymnasiumVecEnv(vector(makers, autoreset_mode=mode))) as env:
        env.init_state()
        states = [env.step(torch.zeros(2, 1)) for _ in range(6)]

    assert all((state.terminated | state.truncated).all() for state in states)
    ends = [state.info.get("reported_done", torch.ones(2)).tolist() for state in states]
    assert ends == [[False, True], [False, True], [True, True]] * 2


def reported_ends(envs, steps):
    with closing(GymnasiumVecEnv(envs)) as env:
        env.init_state()
        states = [env.step(torch.zeros(1, 1)) for _ in range(steps)]
    return [bool(s.info.get("reported_done", s.terminated | s.truncated)) for s in states]


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
def test_steps_that_a_wrapper_takes_as_it_resets_do_not_join_episodes(mode):
    class Settling(gym.Wrapper):
        def reset(self, **options):
            self.env.reset(**options)
            return [self.env.step(np.zeros(1))[0] for _ in range(5)][-1], {}

    def make():
        return TimeLimit(Settling(gym.wrappers.RecordEpisodeStatistics(Counter(100))), 2)

    assert reported_ends(SyncVectorEnv([make], autoreset_mode=mode), 6) == [False, True] * 3


def test_a_recorder_is_read_under_a_wrapper_that_has_its_attribute():
    def make():
        env = Lives(gym.wrappers.RecordEpisodeStatistics(Counter(3)))
        env.episode_lengths = []
        return env

    assert reported_ends(SyncVectorEnv([make]), 3) == [False, False, True]
    assert reported_ends(AsyncVectorEnv([make]), 3) == [True] * 3  # It is out of reach.


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_an_env_may_keep_something_else_as_its_spec(dtype):
    def make():
        env = Counter()
        env.observation_space = Box(0, 9, (2,), dtype)
        env.spec = {"joints": 2}
        return env

    assert GymnasiumEnvFactory("arm", make)(2).init_state().obs["obs"].tolist() == [[0, 0]] * 2


def test_a_vector_normaliser_counts_each_step_once_and_must_be_frozen_to_evaluate():
    vector = SyncVectorEnv([Counter, lambda: Counter(3)], autoreset_mode=AutoresetMode.NEXT_STEP)
    env = GymnasiumVecEnv(normaliser := gym.wrappers.vector.NormalizeObservation(vector))
    env.init_state()
    for _ in range(4):
        env.step(torch.zeros(2, 1))
    assert normaliser.obs_rms.count == pytest.approx(2 * 5, abs=0.01)
    with pytest.raises(EnvContractError, match="update_running_mean"):
        env.check_for_evaluation()
    normaliser.update_running_mean = False
    env.check_for_evaluation()


@pytest.mark.parametrize("part", [gym.Space(), gym.spaces.Sequence(Discrete(2)), Dict()])
def test_an_observation_part_that_cannot_be_flattened_is_named(part):
    def make():
        env = Counter()
        env.observation_space = Dict(goal=gym.spaces.Tuple([Discrete(2), part]), speed=Box(0, 1))
        return env

    with pytest.raises(EnvContractError, match=r"observation\['goal'\]\[1\] is a"):
        GymnasiumEnvFactory("<make>", make)(2)


@pytest.mark.parametrize("key", ["hit", "episode"])
@pytest.mark.parametrize(
    "values", [(3, None), (np.zeros(1), np.zeros(2)), (1, {"a": 1}), ({"r": 1, "l": 9}, "text")]
)
def test_infos_may_differ_between_envs_and_a_recorded_return_is_still_read(key, values):
    class Informative(gym.Wrapper):
        def __init__(self, info):
            super().__init__(Counter(length=1))
            self.info = info

        def reset(self, **options):
            return super().reset(**options)[0], self.info

        def step(self, action):
            return *super().step(action)[:4], self.info

    infos = iter([*({key: value} for value in values), {"episode": {"r": 7.5, "l": 1}}])
    env = GymnasiumEnvFactory("<make>", lambda: Informative(next(infos)))(3)
    env.init_state()
    assert env.step(torch.zeros(3, 1)).info["reported_reward"].tolist() == [1, 1, 7.5]


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: TimeLimit(env, 5)])
@pytest.mark.parametrize(
    ("method", "stand_in", "cause"),
    [
        ("reset", lambda: np.zeros(2), "keyword argument 'seed'.*old Gym API"),
        ("reset", lambda **_: np.zeros(2), "return .observation, info."),
        ("step", lambda _: (np.zeros(2), 0.0, False, {}), "expected 5, got 4.*old Gym API"),
        ("step", lambda _: (np.zeros(2), np.ones(2), False, False, {}), "one number as the reward"),
        ("step", lambda _: (np.zeros(3), 0.0, False, False, {}), "the space's shape"),
    ],
)
def test_an_env_that_breaks_gymnasiums_api_is_told_what_that_is(wrap, method, stand_in, cause):
    def make():
        setattr(env := Counter(), method, stand_in)
        return wrap(env)

    env = GymnasiumEnvFactory("old", make)(2)
    with pytest.raises(EnvContractError, match=cause):
        env.init_state()
        env.step(torch.zeros(2, 1))


def test_an_error_in_an_envs_own_code_passes_as_it_is():
    env = GymnasiumEnvFactory("faulty", Counter)(1)
    env.init_state()
    env.envs.envs[0].step = lambda _: np.stack([np.zeros(1), np.zeros(2)])
    with pytest.raises(ValueError, match=r"^all input arrays") as caught:
        env.step(torch.zeros(1, 1))
    assert not isinstance(caught.value, EnvContractError)


def test_a_vector_env_may_keep_something_else_as_its_envs():
    envs = gym.make_vec("CartPole-v1")
    envs.envs = object()  # Such as a simulator's own batch.
    env = GymnasiumVecEnv(envs)
    assert env.describe_spaces() == GymnasiumVecEnv(gym.make_vec("CartPole-v1")).describe_spaces()
    env.check_for_evaluation()


@pytest.mark.parametrize("mode", [None, AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
def test_a_record_of_several_objectives_is_not_taken_for_the_return(mode):
    class Weighted(Counter):
        def step(self, action):
            return *super().step(action)[:4], {"episode": {"r": np.array([5.0, -4.0]), "l": 1}}

    def make():
        return Weighted(length=1)

    if mode is None:
        env = GymnasiumEnvFactory("<make>", make)(2)
    else:
        env = GymnasiumVecEnv(SyncVectorEnv([make] * 2, autoreset_mode=mode))
    env.init_state()
    state = env.step(torch.zeros(2, 1))
    assert state.info.get("reported_reward", state.reward).tolist() == [1, 1]


def test_one_envs_reset_leaves_the_returns_by_which_a_vector_scales_the_others():
    vector = SyncVectorEnv([Counter, lambda: Counter(9)])
    env = GymnasiumVecEnv(normaliser := gym.wrappers.vector.NormalizeReward(vector, gamma=0.5))
    env.init_state()
    for _ in range(3):
        env.step(torch.zeros(2, 1))
    assert normaliser.accumulated_reward[1] == 1 + 0.5 + 0.25


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("vector", "inside_out", "is_refused"),
    [
        (SyncVectorEnv, "normalize record |", True),
        (SyncVectorEnv, "normalize | record", True),
        (SyncVectorEnv, "| normalize record", True),
        (AsyncVectorEnv, "normalize | record", True),
        (SyncVectorEnv, "record normalize |", False),
        (SyncVectorEnv, "record normalize | record", False),
        (SyncVectorEnv, "| record normalize", False),
        (AsyncVectorEnv, "record normalize | record", False),
    ],
)
def test_a_record_of_normalised_rewards_is_not_evaluated(vector, inside_out, is_refused):
    def wrapped(env, module, words):
        kinds = {"normalize": module.NormalizeReward, "record": module.RecordEpisodeStatistics}
        for word in words.split():
            env = kinds[word](env)
        return env

    inner, outer = inside_out.split("|")
    envs = vector([lambda: wrapped(Counter(), gym.wrappers, inner)])
    refusal = pytest.raises(EnvContractError, match="inside") if is_refused else nullcontext()
    with closing(GymnasiumVecEnv(wrapped(envs, gym.wrappers.vector, outer))) as env, refusal:
        env.check_for_evaluation()


@pytest.mark.parametrize("is_own_vector", [False, True])
def test_every_episode_starts_with_no_options(is_own_vector):
    given = []

    class Optional(Counter):
        def reset(self, *, seed=None, options=None):
            given.append(options)
            return super().reset(seed=seed)

    factory = GymnasiumEnvFactory("<make>", Optional)
    env = GymnasiumVecEnv(SyncVectorEnv([Optional])) if is_own_vector else factory(1)
    env.init_state()
    for _ in range(4):
        env.step(torch.zeros(1, 1))
    assert given == [None] * 3


def observing(space, *values):
    """A factory of envs that observe `values` in turn, and terminate on the last."""

    def make():
        env = Counter(len(values) - 1, (True, False))
        env.observation_space, env.observe = space, lambda: values[int(env.counts[1])]
        return env

    return GymnasiumEnvFactory("<make>", make)


@pytest.mark.parametrize(
    ("space", "good", "bad", "message"),
    [
        (Discrete(3, start=1), 1, 0, "observation is 0, and not in Discrete"),
        (Discrete(3), np.uint8(2), 3, "observation is 3, and not in Discrete"),
        (gym.spaces.MultiDiscrete([2, 9]), [1, 8], [2, 0], "not in MultiDiscrete"),
        (Dict(cell=Discrete(2)), {"cell": True}, {"cell": -1}, r"observation\['cell'\] is -1"),
    ],
)
def test_a_discrete_value_outside_its_space_may_only_end_an_episode(space, good, bad, message):
    env = observing(space, good, bad)(1)
    assert env.init_state().obs["obs"][0].tolist() == gym.spaces.flatten(space, good).tolist()
    assert env.step(torch.zeros(1, 1)).terminated.item()
    env = observing(space, good, bad, good)(1)
    env.init_state()
    with pytest.raises(EnvContractError, match=message):
        env.step(torch.zeros(1, 1))


def test_a_missing_entry_is_named():
    with pytest.raises(EnvContractError, match=r"^the env gave no observation\['b'\]"):
        observing(Dict(a=Discrete(2), b=Discrete(2)), {"a": 1})(1).init_state()


def test_an_entry_keeps_its_values_whatever_dtype_its_space_names():
    env = observing(Dict(place=Box(0, 9, (2,), np.int8)), {"place": [0.5, 300]})(1)
    assert env.init_state().obs["obs"].tolist() == [[0.5, 300]]


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        (np.int8, [200, 3]),
        (np.int8, [0.5, 3]),
        (np.uint8, np.uint64([300, 3])),
        (np.int32, [2**31, 3]),
        (np.float16, [2049.0, 3]),
    ],
)
def test_a_box_keeps_its_values_whatever_dtype_it_names(dtype, values):
    env = observing(Box(0, 9, (2,), dtype), values)(1)
    assert env.init_state().obs["obs"].tolist() == [list(values)]
    assert env.describe_spaces()["observation"] == [{"path": [], "shape": [2]}]


@pytest.mark.parametrize("bad", [np.uint64(300), -1, 0.5])
def test_an_image_stays_bytes_and_must_fit_them(bad):
    env = observing(Box(0, 255, (1, 2), np.uint8), [[7, 255]], np.full((1, 2), bad))(1)
    first = env.init_state().obs["obs"]
    assert (first.dtype, first.tolist()) == (torch.uint8, [[7, 255]])
    with pytest.raises(EnvContractError, match=f"holds {bad}, and its space says uint8"):
        env.step(torch.zeros(1, 1))


@pytest.mark.filterwarnings("error")
def test_an_image_beside_any_entry_is_batched_as_float32():
    space = Dict(far=Box(0, np.finfo(float).max, (1,), float), image=Box(0, 255, (1, 2), np.uint8))
    env = observing(space, {"far": [0.5], "image": np.uint8([[7, 255]])})(1)
    batch, _ = env.envs.reset()
    assert (batch.dtype, batch.tolist()) == (np.float32, [[0.5, 7, 255]])


def test_a_worker_flattens_in_the_order_that_was_probed(monkeypatch):
    def make():
        env, keys = Counter(), os.environ["KEYS"]
        env.observation_space = Dict([(key, Box(0, 9, (1,))) for key in keys])
        env.observe = lambda: {"a": [1], "b": [2]}
        return env

    factory = GymnasiumEnvFactory("<make>", make)
    monkeypatch.setenv("KEYS", "ba")
    assert factory(1).init_state().obs["obs"].tolist() == [[2, 1]]
    monkeypatch.setenv("KEYS", "ab")
    assert pickle.loads(pickle.dumps(factory))(1).init_state().obs["obs"].tolist() == [[2, 1]]


def test_an_envs_bare_assertion_is_shown():
    def make(mode):
        raise AssertionError  # As `assert` does outside pytest.

    with pytest.raises(SettingError, match=r"test_gymnasium.py:\d+: raise AssertionError"):
        GymnasiumEnvFactory("<make>", make)(1, {"mode": "rgb_array"})


@pytest.mark.parametrize("name", ["observation_space", "action_space"])
def test_envs_whose_spaces_differ_are_refused(name):
    bounds = iter([1, 2])

    def make():
        setattr(env := Counter(), name, Box(0, next(bounds), (2,)))
        return env

    with pytest.raises(EnvContractError, match=f"the same {name}"):
        GymnasiumEnvFactory("<make>", make)(2)
