import json
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from rsl_rl.algorithms import PPO
from rsl_rl.runners import OnPolicyRunner

from tests.rl.adapters.rsl_rl.support import STEPS, Curriculum, config, make_runner, weights
from tests.rl.contracts.envs import Counter
from unilab.rl.adapters.rsl_rl.vec_env import RslRlVecEnvAdapter
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.checkpoint import CheckpointError
from unilab.rl.runtime.nan_guard import NonFiniteError
from unilab.rl.runtime.process.watchdog import StallError
from unilab.rl.runtime.seed import apply_training_seed


def at_step(number, action):
    return Counter(on_step=lambda env: env.steps == number and action(env))


def saved(folder):
    return sorted(path.name for path in folder.glob("*.pt"))


def stock_checkpoint(path, infos=None):
    stock = OnPolicyRunner(RslRlVecEnvAdapter(Counter()), config(), str(path.parent))
    stock.logger.git_status_repos.clear()
    stock.learn(2)
    stock.save(str(path), infos)
    return stock


def test_a_curriculum_goes_on_from_where_the_simulators_script_keeps_it(tmp_path):
    first = make_runner(Curriculum(), config(), tmp_path)
    first.learn(2)
    state = first.env.export_training_state()
    theirs = torch.load(first.last_checkpoint) | {"infos": None, "unilab_env_training_state": state}
    torch.save(theirs, tmp_path / "theirs.pt")
    second = make_runner(Curriculum(), config())
    assert second.env.export_training_state() != state

    second.load(str(tmp_path / "theirs.pt"))

    assert second.env.export_training_state() == state


def test_the_simulators_script_finds_the_envs_curriculum_and_no_other():
    runner = make_runner(Curriculum())
    runner.learn(2)
    assert runner.checkpoint()["unilab_env_training_state"] == {"steps": 2 * STEPS}
    # The script gives whatever is there to the env, and fails if that cannot take it.
    for other in (make_runner(), make_runner(training_state_provider=Curriculum())):
        assert "unilab_env_training_state" not in other.checkpoint()


def test_resuming_gives_the_same_run_as_never_stopping(tmp_path):
    whole = make_runner(Curriculum(), config(normalize=True))
    whole.learn(4)
    first = make_runner(Curriculum(), config(normalize=True), tmp_path)
    first.learn(2)
    halfway = Path(first.last_checkpoint).read_bytes()

    second = make_runner(Curriculum(), config(normalize=True), tmp_path, seed=9)
    second.load(first.last_checkpoint)
    assert second.completed_iterations == 2
    with pytest.warns(UserWarning, match="in place of seed 9"):
        second.learn(2)

    assert weights(second) == weights(whole)
    assert (second.env.env.steps, second.total_env_steps) == (4 * STEPS, 4 * STEPS * 3)
    assert saved(tmp_path) == ["model_0.pt", "model_1.pt", "model_3.pt"]
    assert Path(first.last_checkpoint).read_bytes() == halfway


@pytest.mark.filterwarnings("error:the checkpoint's random")
@pytest.mark.parametrize("when", ["after loading", "before, to keep"])
def test_seeds_branch_off_from_one_checkpoint(tmp_path, when):
    first = make_runner(log_dir=tmp_path)
    first.learn(1)

    def branch(seed):
        runner = make_runner(seed=0 if when == "after loading" else seed)
        runner.keep_own_seed = when != "after loading"
        runner.load(tmp_path / "model_0.pt")
        if when == "after loading":
            torch.manual_seed(seed)
        runner.learn(1)
        return weights(runner)

    first.learn(1)
    assert branch(1) == branch(1) != branch(2)
    assert branch(0) == weights(first)


def test_iterations_are_numbered_on_across_calls(tmp_path):
    runner, logged = make_runner(log_dir=tmp_path), []
    runner.logger.log = lambda it, **_: logged.append((it, runner.total_env_steps))
    runner.save(tmp_path / "untrained.pt")
    runner.load(tmp_path / "untrained.pt")
    for iterations in (1, 0, 2):
        runner.learn(iterations)
    assert logged == [(0, 18), (1, 36), (2, 54)]


def test_loading_to_evaluate_leaves_the_scripts_own_seed_in_force(tmp_path):
    make_runner(seed=1).save(tmp_path / "model.pt")
    runner = make_runner()
    apply_training_seed(7)
    runner.load(tmp_path / "model.pt")
    assert np.random.random() == np.random.RandomState(7).random()
    assert torch.rand(()) == torch.rand((), generator=torch.Generator().manual_seed(7))


class OwnPPO(PPO):
    pass


@pytest.mark.parametrize(
    ("algorithm", "groups"),
    [("PPO", {"policy", "critic"}), (f"{__name__}:OwnPPO", {"actor", "policy", "critic"})],
)
def test_groups_that_nothing_can_read_are_not_stored(algorithm, groups):
    runner = make_runner(cfg=config(class_name=algorithm))
    assert set(runner.alg.storage.observations.keys()) == groups


def test_rsl_rl_reads_our_checkpoints_and_we_read_its(tmp_path):
    stock = stock_checkpoint(tmp_path / "stock.pt")
    ours = make_runner(seed=5)
    ours.load(tmp_path / "stock.pt")
    assert (weights(ours), ours.completed_iterations) == (weights(stock), 2)

    make_runner(seed=6).save(tmp_path / "ours.pt", {"note": "kept"})
    stock = OnPolicyRunner(RslRlVecEnvAdapter(Counter()), config())
    assert stock.load(tmp_path / "ours.pt")["note"] == "kept"
    assert weights(stock) == weights(make_runner(seed=6))


def test_an_old_checkpoints_curriculum_is_restored_and_its_origin_kept(tmp_path):
    infos = {"uni_rl_training_state": {"version": 1, "state": {"steps": 77}}}
    stock_checkpoint(tmp_path / "old.pt", infos)
    runner = make_runner(training_state_provider=(provider := Curriculum()))
    runner.load(tmp_path / "old.pt")
    runner.save(tmp_path / "new.pt")

    assert provider.steps == 77
    new = torch.load(tmp_path / "new.pt", weights_only=True)
    assert new["infos"] == infos
    assert new["unilab_provenance"]["migrated_from"]["distribution"] == "unilab-rl"


@pytest.mark.parametrize("name", ["unilab-rl-1.2.1.pt", "unilab-1.4.0.pt"])
def test_files_saved_by_releases_give_their_actions_and_train_on(name):
    """The actions are those that the real unilab-rl 1.2.1 gave with each file."""
    folder = Path(__file__).with_name("checkpoints")
    runner = make_runner(Curriculum(), config(normalize=True))
    runner.load(folder / name)
    actions = runner.get_inference_policy()(runner.env.get_observations()).flatten().tolist()
    assert actions == pytest.approx(
        json.loads((folder / "actions.json").read_text())[name], abs=1e-6
    )
    runner.learn(1)
    assert (runner.completed_iterations, runner.env.env.steps) == (3, 3 * STEPS)


@pytest.mark.parametrize(
    "value",
    [
        np.float64(0.1),
        np.int32(3),
        np.bool_(True),
        np.array([[0.1, -np.inf]], np.float32),
        np.zeros((0, 3), np.uint8),
        np.array(["walk", "run"]),
    ],
    ids=repr,
)
def test_numpy_values_in_infos_come_back_as_they_were(value, tmp_path):
    make_runner().save(tmp_path / "model.pt", {"nested": [{"value": value}]})
    loaded = make_runner().load(tmp_path / "model.pt")["nested"][0]["value"]
    assert type(loaded) is type(value)
    np.testing.assert_array_equal(loaded, value, strict=True)


def test_infos_that_need_code_are_refused_and_the_weights_kept(tmp_path):
    trained, runner = make_runner(seed=1), make_runner()
    with pytest.raises(CheckpointError, match=r"without its infos.*Path"):
        trained.save(tmp_path / "model.pt", {"folder": tmp_path})
    runner.load(tmp_path / "model.pt")
    assert weights(runner) == weights(trained)


def edited(change):
    def damage(path):
        checkpoint = torch.load(path, weights_only=True)
        change(checkpoint)
        torch.save(checkpoint, path)

    return damage


def without_curriculum(checkpoint):
    checkpoint.update(infos=None, unilab_env_training_state=None)


def with_envelope(**fields):
    return edited(lambda c: c["infos"]["uni_rl_training_state"].update(fields))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:500]), r"model\.pt"),
        (lambda path: make_runner(Curriculum(), config(width=9)).save(path), "does not fit"),
        (lambda path: torch.save({"actor": {}, "qnet": {}}, path), "not a PPO checkpoint"),
        (edited(lambda c: c.update(infos=threading.Thread)), "Thread"),
        (edited(lambda c: c.pop("optimizer_state_dict")), "has no 'optimizer_state_dict'"),
        (edited(lambda c: c.pop("iter")), "which iteration"),
        (edited(without_curriculum), "missing the training state"),
        (with_envelope(version=2), "version 2"),
        (with_envelope(state=[]), "damaged training state"),
    ],
)
def test_a_bad_checkpoint_is_named_and_changes_nothing(damage, message, tmp_path):
    make_runner(Curriculum(), seed=1).save(path := tmp_path / "model.pt")
    damage(path)
    runner = make_runner(Curriculum())
    before = weights(runner)
    with pytest.raises(CheckpointError, match=message):
        runner.load(path)
    assert weights(runner) == before


def test_a_curriculum_that_refuses_its_state_undoes_the_load(tmp_path):
    make_runner(seed=1).save(tmp_path / "model.pt")
    runner = make_runner(Curriculum(), config(normalize=False))
    runner.learn(1)
    before = weights(runner)
    with pytest.raises(KeyError):
        runner.load(tmp_path / "model.pt")
    assert (weights(runner), runner.completed_iterations) == (before, 1)


def test_only_playback_may_skip_the_curriculum(tmp_path):
    trained = make_runner(Curriculum(), config(normalize=True), tmp_path)
    trained.learn(1)
    trained.load(trained.last_checkpoint)
    player = make_runner(Curriculum(), config(normalize=True), seed=1)
    with pytest.raises(SettingError, match="actor-only"):
        player.load(trained.last_checkpoint, restore_training_state=False)
    player.load(trained.last_checkpoint, {"actor": True}, restore_training_state=False)

    obs = player.env.get_observations()
    assert player.get_inference_policy()(obs).equal(trained.get_inference_policy()(obs))
    assert (player.env.env.steps, player.completed_iterations) == (0, 0)


@pytest.mark.parametrize(
    ("field", "name"),
    [
        (lambda state: state.reward, "reward"),
        (lambda state: state.obs["critic"][:, 2], "critic_obs"),
        (lambda state: state.final_observation["critic"][:, 2], "final_critic_obs"),
    ],
)
def test_a_nan_stops_the_run_with_its_env_and_step(field, name, tmp_path):
    env = at_step(9, lambda env: field(env.state).__setitem__(2, torch.nan))
    with pytest.raises(NonFiniteError, match=f" in {name} of env 2 at step 9"):
        make_runner(env, log_dir=tmp_path).learn(5)

    (dump,) = tmp_path.glob("nan_dumps/*.npz")
    assert np.isnan(np.load(dump)[name]).any()
    assert saved(tmp_path) == ["model_0.pt"]


def test_divergence_is_named_and_never_saved(tmp_path):
    with pytest.raises(NonFiniteError, match="PPO"):
        make_runner(cfg=config(learning_rate=1e30, schedule="fixed"), log_dir=tmp_path).learn(5)
    assert saved(tmp_path) == []


@pytest.mark.parametrize(
    ("number", "ending"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_ends_the_run_with_a_last_checkpoint(number, ending, tmp_path):
    handler = signal.getsignal(number)
    runner = make_runner(at_step(15, lambda _: signal.raise_signal(number)), log_dir=tmp_path)
    with pytest.raises(ending):
        runner.learn(50)

    resumed = make_runner(seed=1)
    resumed.load(tmp_path / "model_2.pt")
    assert (weights(resumed), resumed.completed_iterations) == (weights(runner), 3)
    assert signal.getsignal(number) is handler


def test_a_hung_env_fails_and_keeps_the_progress_before_it(tmp_path):
    env = at_step(15, lambda _: threading.Event().wait())
    with pytest.raises(StallError, match="rank 0 stalled"):
        make_runner(env, log_dir=tmp_path, stall_timeout_s=2).learn(50)
    assert saved(tmp_path) == ["model_0.pt", "model_1.pt"]


def test_neither_a_new_run_nor_a_resume_overwrites_a_checkpoint(tmp_path, caplog):
    make_runner(log_dir=tmp_path).learn(3)
    before = {path.name: path.read_bytes() for path in tmp_path.glob("*.pt")}
    branch = make_runner(log_dir=tmp_path)
    branch.load(tmp_path / "model_0.pt")
    with pytest.raises(ValueError, match=r"would overwrite .*model_2\.pt"):
        branch.learn(2)
    make_runner(log_dir=tmp_path, seed=1).learn(1)
    assert "earlier_run_1" in caplog.text
    assert {path.name: path.read_bytes() for path in tmp_path.glob("*/*.pt")} == before
    assert [path.name for path in tmp_path.glob("*.pt")] == ["model_0.pt"]


def test_a_runners_own_saves_are_no_other_run_until_it_goes_back(tmp_path):
    runner = make_runner(log_dir=tmp_path)
    for _ in range(3):
        runner.save(tmp_path / f"model_{runner.completed_iterations}.pt")
        runner.learn(2)
    assert runner.completed_iterations == 6
    assert not list(tmp_path.glob("earlier_run_*"))
    runner.load(tmp_path / "model_1.pt")
    with pytest.raises(ValueError, match="would overwrite"):
        runner.learn(1)
