"""How long an environment's episodes can be."""

from typing import Any

import gymnasium

#: Where an environment states no time limit, evaluation and whole-episode rollouts stop here.
UNLIMITED_EPISODE_STEPS = 10_000
#: A wrapper can join several time-limited episodes into one, so they wait for at least this many.
LIMITS_PER_EPISODE = 10


def time_limit(env: Any) -> int | None:
    """The most steps in an episode, from time limits and `episode_bound` attributes, if known."""
    limits: list[int | None] = []
    while isinstance(env, gymnasium.Wrapper) and not hasattr(env, "episode_bound"):
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    limits.append(getattr(env, "episode_bound", None))
    return min(filter(None, limits), default=None)


def emulator_limit(env: gymnasium.Env) -> int | None:
    """The most frames in an Atari game, which no wrapper states."""
    spec = env.unwrapped.spec
    return spec.kwargs.get("max_num_frames_per_episode") if spec else None
