"""How long an environment's episodes can be."""

import gymnasium

from tfrl.envs.kinds import AnyEnv, get_attribute, has_attribute
from tfrl.internals.time_limit import steps_allowed

#: Where an environment states no time limit, evaluation and whole-episode rollouts stop here.
UNLIMITED_EPISODE_STEPS = 10_000
#: A wrapper can join several time-limited episodes into one, so they wait for at least this many.
LIMITS_PER_EPISODE = 10


def time_limit(env: AnyEnv) -> int | None:
    """The most steps in an episode, from time limits and `episode_bound` attributes, if known."""
    if not isinstance(env, gymnasium.Env):
        if has_attribute(env, "episode_bound"):
            return get_attribute(env, "episode_bound")
        spec = getattr(env.unwrapped, "spec", None)
        return spec and spec.kwargs.get("max_episode_steps", spec.max_episode_steps)
    limits: list[int | None] = []
    while isinstance(env, gymnasium.Wrapper) and not hasattr(env, "episode_bound"):
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            limits.append(steps_allowed(env))
        env = env.env
    limits.append(getattr(env, "episode_bound", None))
    return min(filter(None, limits), default=None)


def wait_limit(env: AnyEnv, episodes_per_trial: int = 1) -> int:
    """The steps after which tfrl stops waiting for an episode or a trial to end."""
    per_episode = max(UNLIMITED_EPISODE_STEPS, _emulator_limit(env))
    return max(per_episode * episodes_per_trial, LIMITS_PER_EPISODE * (time_limit(env) or 0))


def _emulator_limit(env: AnyEnv) -> int:
    """The most frames in an Atari game, which no wrapper states, or else 0."""
    spec = getattr(env.unwrapped, "spec", None)
    return (spec and spec.kwargs.get("max_num_frames_per_episode")) or 0
