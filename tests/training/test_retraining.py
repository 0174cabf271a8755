"""Folders as unilab-rl and rsl-rl leave them after several trainings."""

import os
import shutil

import pytest
import torch

from tests.training.support import RUNS, unilab
from unilab.rl.logging.events import EVENT_FILES, EventWriter
from unilab.training.compare.history import Run
from unilab.training.run_folder import RunFolderError, find_checkpoint

# What each writes in an iteration: its scalars, and their step.
LOGS = {
    "ppo": lambda n: ({"Loss/surrogate": 0} | ({"Train/mean_reward": 0} if n > 8 else {}), n),
    "1.4.15": lambda n: ({"Loss/surrogate": 0, "Train/iteration": n}, 100 * n),
    "1.2.1": lambda n: ({"episode/timeout_rate": 0}, 100 * n),
}


def train_in(folder, first, last, log=LOGS["ppo"], *, is_killed=False):
    writer = EventWriter(folder)
    for iteration in range(first, last + 1):
        writer.write(*log(iteration))
        if iteration % 4 == 0 or (iteration == last and not is_killed):
            torch.save({}, folder / f"model_{iteration}.pt")
    writer.close()


@pytest.mark.parametrize("log", LOGS.values(), ids=LOGS)
def test_both_trainings_are_named_whatever_the_files_times(tmp_path, log):
    train_in(tmp_path, 1, 12, log)
    train_in(tmp_path, 1, 6, log)
    os.utime(tmp_path / "model_6.pt", (0, 0))
    with pytest.raises(RunFolderError, match=r"with model_6\.pt.*reached model_12\.pt"):
        find_checkpoint(tmp_path)
    assert list(Run.read(tmp_path).checkpoints) == [4, 6]


@pytest.mark.parametrize("log", LOGS.values(), ids=LOGS)
def test_a_later_training_that_was_killed_leaves_the_choice_to_the_user(tmp_path, log):
    train_in(tmp_path, 1, 12, log)
    train_in(tmp_path, 1, 6, log, is_killed=True)
    with pytest.raises(RunFolderError, match=r"ended at iteration 6, and.*model_12\.pt"):
        find_checkpoint(tmp_path)
    assert find_checkpoint(tmp_path / "model_12.pt") == tmp_path / "model_12.pt"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("first", "last", "newest"), [(8, 9, 8), (8, 13, 12), (0, 13, 12)])
def test_a_training_that_reaches_the_highest_checkpoint_is_no_setback(
    tmp_path, first, last, newest
):
    train_in(tmp_path, 0, 11, is_killed=True)
    train_in(tmp_path, first, last, is_killed=True)
    assert find_checkpoint(tmp_path) == tmp_path / f"model_{newest}.pt"


@pytest.mark.filterwarnings("error")
def test_other_events_and_damaged_ones_are_no_training(tmp_path):
    train_in(tmp_path, 0, 11)
    train_in(tmp_path, 1, 2, lambda n: ({"play/return": 0}, n), is_killed=True)
    assert find_checkpoint(tmp_path) == tmp_path / "model_11.pt"
    min(tmp_path.glob(EVENT_FILES)).write_bytes(bytes(64))
    assert find_checkpoint(tmp_path) == tmp_path / "model_11.pt"


def test_the_commands_ask_for_a_file(tmp_path):
    train_in(tmp_path, 0, 11)
    train_in(tmp_path, 0, 3)
    shutil.copy(RUNS / "ppo/model_3.pt", tmp_path)
    env = ["--env", "Pendulum-v1", "algo.actor.activation=elu"]
    assert "Name the file" in unilab("eval", tmp_path, *env).stderr
    assert unilab("eval", tmp_path / "model_3.pt", *env).stdout
    later = ["--resume", tmp_path / "model_3.pt"]
    in_place = unilab("train", *later, *env, f"training.log_dir={tmp_path}")
    assert in_place.stderr.endswith("choose another training.log_dir\n")
