"""Recording episodes."""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium

from tfrl.common.errors import UsageError
from tfrl.common.files import make_folder
from tfrl.config.base import Config
from tfrl.envs.make import is_instance, make_env

SUFFIXES = (".mp4", ".webm", ".gif")


@contextlib.contextmanager
def recording(config: Config, path: Path) -> Iterator[tuple[Callable[[], None], Any]]:
    """A function that adds a frame to the video at `path`, and the environment that it renders."""
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"The video's name must end in {', '.join(SUFFIXES)}, not {path.name!r}.")
    if not (importlib.util.find_spec("imageio") and importlib.util.find_spec("imageio_ffmpeg")):
        raise UsageError('Videos need imageio. Run: pip install "imageio[ffmpeg]"')
    import imageio.v2 as imageio

    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    env = _rendering_env(config)
    make_folder(path.parent)
    partial, rate = path.with_name(f".partial.{os.getpid()}.{path.name}"), env.metadata.get("render_fps", 30)
    options: dict[str, Any] = {
        ".mp4": {"fps": rate, "macro_block_size": 2, "ffmpeg_log_level": "error"},
        ".webm": {"fps": rate, "macro_block_size": 2, "ffmpeg_log_level": "error", "codec": "libvpx-vp9"},
        ".gif": {"duration": 1000 / rate, "loop": 0},
    }[path.suffix.lower()]
    try:
        with imageio.get_writer(partial.absolute(), **options) as writer:
            yield lambda: writer.append_data(_frame(env)), env  # type: ignore[attr-defined]
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
        if not is_instance(config.env):
            env.close()


def _rendering_env(config: Config) -> Any:
    env = make_env(config)
    if env.render_mode == "rgb_array":
        return env
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        raise UsageError("This environment cannot be recorded: its render_modes lack rgb_array.")
    if is_instance(config.env):
        raise UsageError("To record an environment that is already made, make it with render_mode='rgb_array'.")
    env.close()
    return make_env(config, render_mode="rgb_array")


def _frame(env: Any) -> Any:
    try:
        return env.render()
    except gymnasium.error.DependencyNotInstalled as error:
        raise UsageError(f"Rendering needs a package that is not installed: {error}") from None
    except Exception as error:
        if not type(error).__module__.startswith("mujoco"):
            raise
        raise UsageError(
            f"MuJoCo cannot render here ({error}). Without a display, set MUJOCO_GL=egl or osmesa."
        ) from None
