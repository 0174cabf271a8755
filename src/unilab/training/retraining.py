"""A log folder that was trained in twice, where the highest number need not be the newest.

`unilab-rl` and rsl-rl's own runner leave an earlier training's checkpoints in place. Only the
events show the order: copying a folder resets its files' times, and checkpoints hold no date.
"""

from contextlib import suppress
from pathlib import Path

from unilab.rl.logging.events import EVENT_FILES, EventFileError, read_points
from unilab.rl.runtime.run_folder.log_folder import CONFIG_FILE, is_a_scripts

ITERATION_TAG = "Train/iteration"
#: Up to unilab-rl 1.4.0, an asynchronous run logged this in each round, and no iteration.
OLD_TIMEOUT_TAG = "episode/timeout_rate"
# PPO's step is its iteration. Other tags may be a script's own, with steps of any kind.
_PPO_TAGS = ("Loss/surrogate", "Train/mean_reward")


def end_of_shorter_retraining(folder: Path) -> int | None:
    """The last iteration of the folder's last training, if an earlier one went further."""
    config = folder / CONFIG_FILE
    is_ours = config.is_file() and not is_a_scripts(config)  # The command refuses a used folder.
    for place in () if is_ours else (folder, folder / "tb"):
        if len(list(place.glob(EVENT_FILES))) > 1:
            with suppress(EventFileError):  # As a crash may leave it, which must not stop a resume.
                logged = _logged_iterations(place)
                if logged and logged[-1] < max(logged):
                    return logged[-1]
    return None


def _logged_iterations(folder: Path) -> list[int]:
    """In the order of writing."""
    asynchronous, ppo = [], []
    rounds = previous_step = 0
    for step, tag, value in read_points(folder):
        if tag == ITERATION_TAG:
            asynchronous.append(int(value))
        elif tag == OLD_TIMEOUT_TAG:  # Each of these trainings counted from one, even a resume.
            rounds, previous_step = (rounds + 1 if step >= previous_step else 1), step
            asynchronous.append(rounds)
        elif tag in _PPO_TAGS:
            ppo.append(step)
    return asynchronous or ppo
