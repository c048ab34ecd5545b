"""What a trainer knows about its environment, without stepping it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Self

import gymnasium
import numpy as np
from gymnasium import spaces

from tfrl.common.errors import UsageError
from tfrl.common.stateful import Stateless
from tfrl.common.types import Json, Nested
from tfrl.config.base import Config
from tfrl.envs.identity import describe_env
from tfrl.envs.limits import UNLIMITED_EPISODE_STEPS, time_limit, wait_limit
from tfrl.envs.skills import OneOfAsTuple
from tfrl.envs.spaces import Layout
from tfrl.envs.trials import Trials, is_trial_space
from tfrl.envs.wrappers import wrappers_of

#: Takes achieved goals, desired goals and `info`, of one transition or of a batch.
GoalFunction = Callable[[Nested, Nested, Nested], Nested]


@dataclasses.dataclass(frozen=True)
class Task(Stateless):
    """The spaces, limits and goal functions of an environment. Hooks get it as `factory.task`.

    A name and two spaces are enough to make one.
    """

    name: str
    observation_space: spaces.Space
    #: Within `action_low` and `action_high`.
    action_space: spaces.Space
    #: The most steps in an episode or a trial, if that is known.
    time_limit: int | None = None
    #: The steps after which tfrl stops waiting for an episode or a trial to end.
    wait_limit: int = UNLIMITED_EPISODE_STEPS
    #: The settings `image_size` and `image_layout`.
    image_size: tuple[int, int] | None = None
    image_layout: tuple[str, ...] | None = None
    #: The environment's own action space, where that is a `OneOf` and `action_space` its form as a tuple.
    one_of: spaces.OneOf | None = None
    #: Whether the environment has `sample_tasks`.
    samples_tasks: bool = False
    compute_reward: GoalFunction | None = None
    compute_terminated: GoalFunction | None = None
    #: The id, keywords and wrappers, by which a resumed run recognises its environment.
    description: dict[str, Json] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, env: gymnasium.Env, config: Config) -> Self:
        """The task of an environment that was made from `config`."""

        def method(name: str) -> GoalFunction | None:
            return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None

        episodes_per_trial = 1
        one_of = None
        for wrapper in wrappers_of(env):
            if isinstance(wrapper, Trials):
                episodes_per_trial = wrapper.episodes
            if isinstance(wrapper, OneOfAsTuple):
                one_of = wrapper.one_of
        spec = env.unwrapped.spec
        return cls(
            name=spec.id if spec else type(env.unwrapped).__name__,
            observation_space=env.observation_space,
            action_space=_narrowed(env.action_space, config.action_low, config.action_high),
            time_limit=time_limit(env),
            wait_limit=wait_limit(env, episodes_per_trial),
            image_size=config.image_size,
            image_layout=config.image_layout,
            one_of=one_of,
            samples_tasks=env.has_wrapper_attr("sample_tasks"),
            compute_reward=method("compute_reward"),
            compute_terminated=method("compute_terminated"),
            description=describe_env(env, config.env_kwargs),
        )

    @property
    def is_trial(self) -> bool:
        """Whether observations are those of `tfrl.Trials`."""
        return is_trial_space(self.observation_space)

    @functools.cached_property
    def observations(self) -> Layout:
        """The observation space as a list of named parts."""
        root = "" if self.is_trial else "observation"  # the keys of a trial are good names as they are
        return Layout(self.observation_space, root, self.image_size, self.image_layout)

    @functools.cached_property
    def actions(self) -> Layout:
        """The action space as a list of named parts."""
        return Layout(self.action_space, "action")


def _narrowed(space: spaces.Space, low: tuple[float, ...] | None, high: tuple[float, ...] | None) -> spaces.Space:
    """An action space within the bounds that the settings give."""
    if low is None and high is None:
        return space
    if not isinstance(space, spaces.Box):
        raise UsageError(f"action_low and action_high are for a Box, and the actions are {space}. Remove them.")
    new_low = _bound("action_low", low, space.low)
    new_high = _bound("action_high", high, space.high)
    if np.any(new_low < space.low) or np.any(new_high > space.high) or np.any(new_low > new_high):
        raise UsageError(f"action_low and action_high must be in order and within {space}.")
    return spaces.Box(new_low, new_high, dtype=new_low.dtype.type)


def _bound(setting: str, given: tuple[float, ...] | None, default: np.ndarray) -> np.ndarray:
    if given is None:
        return default
    if len(given) not in (1, default.size):
        raise UsageError(f"{setting} needs 1 value or {default.size}, not {len(given)}.")
    return np.resize(given, default.shape).astype(default.dtype)
