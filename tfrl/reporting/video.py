"""Recording episodes."""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from tfrl.common.errors import UsageError
from tfrl.common.files import make_folder
from tfrl.envs.factory import EnvFactory
from tfrl.envs.kinds import AnyEnv, Kind, kind_of

SUFFIXES = (".mp4", ".webm", ".gif")


@contextlib.contextmanager
def filming(envs: EnvFactory, path: Path) -> Iterator[tuple[AnyEnv, Callable[[], None]]]:
    """An environment that renders, and a function that adds its present frame to the video at `path`."""
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"The video's name must end in {', '.join(SUFFIXES)}, not {path.name!r}.")
    if not (importlib.util.find_spec("imageio") and importlib.util.find_spec("imageio_ffmpeg")):
        raise UsageError('Videos need imageio. Run: pip install "imageio[ffmpeg]"')
    import imageio.v2 as imageio

    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    env = _rendering_env(envs)
    make_folder(path.parent)
    partial = path.with_name(f".partial.{os.getpid()}.{path.name}")
    rate = env.metadata.get("render_fps", 30)
    options: dict[str, Any] = {
        ".mp4": {"fps": rate, "macro_block_size": 2, "ffmpeg_log_level": "error"},
        ".webm": {"fps": rate, "macro_block_size": 2, "ffmpeg_log_level": "error", "codec": "libvpx-vp9"},
        ".gif": {"duration": 1000 / rate, "loop": 0},
    }[path.suffix.lower()]
    try:
        with imageio.get_writer(partial.absolute(), **options) as writer:
            yield env, lambda: writer.append_data(_frame(env))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
        if not envs.has_one_instance:
            env.close()


def _rendering_env(envs: EnvFactory) -> AnyEnv:
    env = envs.make_for_video()
    if getattr(env, "render_mode", None) == "rgb_array":
        return env
    if not envs.has_one_instance:
        env.close()
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        raise UsageError("This environment cannot be recorded: its render_modes lack rgb_array.")
    if envs.has_one_instance:
        raise UsageError("To record an environment that is already made, make it with render_mode='rgb_array'.")
    if not envs.recipe.takes("render_mode"):
        raise UsageError("For a video, give the function that makes the environment a parameter named render_mode.")
    return envs.make_for_video(render_mode="rgb_array")


def _frame(env: AnyEnv) -> np.ndarray:
    try:
        frames = np.asarray(env.render())
        return frames[0] if kind_of(env) is Kind.VECTOR else frames
    except gymnasium.error.DependencyNotInstalled as error:
        raise UsageError(f"Rendering needs a package that is not installed: {error}") from None
    except Exception as error:
        if not type(error).__module__.startswith("mujoco"):
            raise
        raise UsageError(
            f"MuJoCo cannot render here ({error}). Without a display, set MUJOCO_GL=egl or osmesa."
        ) from None
