"""The other ranks of `train`: each runs the command, with what rank 0's script had set up."""

import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING, Any

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.distributed.launcher import DpRankSupervisor
from unilab.training.run_folder import CONFIG_FILE

if TYPE_CHECKING:
    from unilab.training.plan import Plan


@contextmanager
def other_ranks(plan: "Plan", folder: Path) -> Iterator[None]:
    """They read the config that rank 0 has just written, so all have the same one.

    They do not run the user's script, so they are also given its import path and the env that
    it has registered. Without those, the same name could mean another env.
    """
    training = plan.cfg["training"]
    if training["world_size"] == 1:
        yield
        return
    with NamedTemporaryFile(prefix="unilab-ranks-") as setup:
        pickle.dump(sys.path, setup)
        setup.write(_pickled_registration(training["task_name"]))
        setup.flush()
        words = ["train", f"--config={folder / CONFIG_FILE}"]
        if plan.checkpoint:
            words.append(f"--resume={plan.checkpoint}")
        command = [sys.executable, "-m", __name__, setup.name, *words]
        with DpRankSupervisor(training["world_size"], str(folder), command):
            yield


def _pickled_registration(env_id: str) -> bytes:
    import gymnasium as gym
    from gymnasium.vector.utils import CloudpickleWrapper

    registered: Any = {env_id: gym.registry[env_id]} if env_id in gym.registry else {}
    try:
        return pickle.dumps(CloudpickleWrapper(registered))
    except (pickle.PicklingError, TypeError) as error:
        raise SettingError(
            f"the env {env_id} cannot be sent to the other ranks: {error}. Register it in a "
            f"module, and name it as module:{env_id}"
        ) from error


def _run_rank(setup_file: str, *words: str) -> None:
    with open(setup_file, "rb") as setup:
        sys.path[:] = pickle.load(setup)  # First, as the env may refer to the user's modules.
        import gymnasium as gym

        gym.registry.update(pickle.load(setup).fn)
    from unilab.training.cli import main

    main(words, prog_name="unilab")


if __name__ == "__main__":
    _run_rank(*sys.argv[1:])
