"""An episode as an MP4 file."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from unilab.rl.contracts.errors import SettingError
from unilab.rl.logging.files import written_whole


def check_video_path(path: Path) -> None:
    if path.suffix.lower() != ".mp4":
        raise SettingError(f"{path} needs the suffix .mp4")
    if not find_spec("imageio_ffmpeg"):
        raise SettingError("a video needs an encoder: pip install imageio-ffmpeg")


@contextmanager
def recording(envs: Any, path: Path) -> Iterator[Callable[[bool], None]]:
    """Gives a function to call after each step, with whether the first env's episode has ended."""
    import imageio_ffmpeg

    if not hasattr(envs, "render_first"):
        raise SettingError("only a Gymnasium env can be recorded")
    writer, has_ended = None, False
    with TemporaryDirectory() as folder, ExitStack() as encoder:
        encoded = Path(folder, "video.mp4")

        def add_frame(is_done: bool) -> None:
            nonlocal writer, has_ended
            has_ended |= is_done
            if has_ended and writer:  # The env has been reset, and shows the next episode.
                return
            frame, fps = envs.render_first()
            if writer is None:
                size = frame.shape[1], frame.shape[0]
                writer = imageio_ffmpeg.write_frames(
                    str(encoded), size, fps=fps, macro_block_size=2, ffmpeg_log_level="error"
                )
                encoder.enter_context(closing(writer)).send(None)
            writer.send(frame.tobytes())

        yield add_frame
        encoder.close()
        with encoded.open("rb") as source, written_whole(path) as file:
            shutil.copyfileobj(source, file)
