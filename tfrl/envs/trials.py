"""Meta-RL as a wrapper: several episodes of one task become one episode."""

from typing import TypeGuard

import gymnasium
import numpy as np
from gymnasium import spaces

from tfrl.common.errors import UsageError
from tfrl.common.types import Info, Nested
from tfrl.envs.limits import time_limit
from tfrl.envs.scores import Scorekeeper, reward_as_float
from tfrl.envs.spaces import Layout, Part

PREVIOUS_KEYS = ("previous_action", "previous_reward", "previous_done")
TRIAL_KEYS = ("observation", *PREVIOUS_KEYS)


class Trials(gymnasium.Wrapper):
    """Joins `episodes` episodes of one task into a trial, whose end is always a termination.

    Observations are dicts of `observation`, `previous_action`, `previous_reward` and
    `previous_done`; the last three are zero when a trial starts. The final `info` holds the
    `episode_returns`.

    Each trial draws its task with `sample_tasks(1)` and `reset_task(task)` if the environment has
    them. Otherwise, with `repeat_seed`, every reset within the trial gets the same seed.

    The setting `episodes_per_trial` applies this wrapper for you.
    """

    _episode_steps: int
    _trial_steps: int
    _reset_options: Info | None

    def __init__(self, env: gymnasium.Env, episodes: int, repeat_seed: bool = True) -> None:
        super().__init__(env)
        if episodes < 1:
            raise UsageError(f"A trial needs at least 1 episode, not {episodes}.")
        if is_trial_space(env.observation_space):
            raise UsageError("This environment is in trials already. Use either tfrl.Trials or episodes_per_trial.")
        self.episodes = episodes
        limit = time_limit(env)
        self.episode_bound = None if limit is None else limit * episodes
        self._has_tasks = env.has_wrapper_attr("sample_tasks")
        if self._has_tasks != env.has_wrapper_attr("reset_task"):
            raise UsageError("A task distribution needs both sample_tasks(n) and reset_task(task). Add the other.")
        self._repeat_seed = repeat_seed and not self._has_tasks
        self._seed_generator = np.random.default_rng()
        self._scorekeeper = Scorekeeper(env)
        self._start_trial(None)

        actions = Layout(env.action_space, "action")
        self._no_action = actions.join([_zero(part) for part in actions.parts])
        action_parts = [part.space if part.is_discrete else _unbounded(part.shape) for part in actions.parts]
        subspaces = (env.observation_space, _as_space(actions.join(action_parts)), _unbounded(()), _unbounded(()))
        self.observation_space = spaces.Dict(list(zip(TRIAL_KEYS, subspaces, strict=True)))

    @property
    def np_random(self) -> np.random.Generator:
        """The generator that decides the next trial."""
        return self._seed_generator if self._repeat_seed else self.env.np_random

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self._seed_generator = generator
        self.env.np_random = generator

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Nested, Info]:
        """Start a trial, on a new task."""
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        if self._has_tasks:
            (task,) = self.env.get_wrapper_attr("sample_tasks")(1)
            self.env.get_wrapper_attr("reset_task")(task)
        if self._repeat_seed or seed is not None:
            # A seed drawn after the task keeps the episode's randomness independent of the task's.
            seed = int(self.np_random.integers(2**31))
        self._start_trial(seed if self._repeat_seed else None)
        self._reset_options = options
        observation, info = self.env.reset(seed=seed, options=options)
        return _trial_observation(observation, self._no_action, 0.0, False), info

    def step(self, action: Nested) -> tuple[Nested, float, bool, bool, Info]:
        """Take a step. An episode that ends before the trial does is followed by the next at once."""
        observation, raw_reward, terminated, truncated, info = self.env.step(action)
        reward = reward_as_float(raw_reward)
        episode_ended = bool(terminated or truncated)
        self._returns[-1] += reward
        self._episode_steps += 1
        if episode_ended:
            self._returns[-1], length = self._scorekeeper.score(info, self._returns[-1], self._episode_steps)
            self._trial_steps += length
            self._episode_steps = 0
        trial_ended = episode_ended and len(self._returns) == self.episodes
        if trial_ended:
            score = {"r": sum(self._returns), "l": self._trial_steps}
            info = info | {"episode_returns": tuple(self._returns), "episode": score}
        elif episode_ended:
            self._returns.append(0.0)
            info = {key: value for key, value in info.items() if key != "action_mask"}
            observation, first_info = self.env.reset(seed=self._episode_seed, options=self._reset_options)
            info = first_info | info
        return _trial_observation(observation, action, reward, episode_ended), reward, trial_ended, False, info

    def _start_trial(self, episode_seed: int | None) -> None:
        self._episode_seed = episode_seed
        self._returns = [0.0]
        self._episode_steps = 0
        self._trial_steps = 0


def is_trial_space(space: spaces.Space) -> TypeGuard[spaces.Dict]:
    return isinstance(space, spaces.Dict) and set(space.spaces) == set(TRIAL_KEYS)


def _trial_observation(observation: Nested, action: Nested, reward: float, done: bool) -> Nested:
    return {
        "observation": observation,
        "previous_action": action,
        "previous_reward": reward,
        "previous_done": float(done),
    }


def _zero(part: Part) -> np.ndarray:
    """The value of a part of an action that is nearest to 0."""
    if not part.is_discrete:
        return np.zeros(part.shape, np.float32)
    return np.clip(0, *part.integer_range).reshape(part.shape).astype(part.env_dtype)


def _unbounded(shape: tuple[int, ...]) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, shape, np.float32)


def _as_space(nested: Nested) -> spaces.Space:
    if isinstance(nested, dict):
        return spaces.Dict([(key, _as_space(inner)) for key, inner in nested.items()])
    return spaces.Tuple(map(_as_space, nested)) if isinstance(nested, tuple) else nested
