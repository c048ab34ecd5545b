"""Meta-RL as a wrapper: several episodes of one task become one episode."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tfrl.common.errors import UsageError
from tfrl.envs.limits import LIMITS_PER_EPISODE, UNLIMITED_EPISODE_STEPS, emulator_limit, time_limit
from tfrl.envs.rewards import as_float
from tfrl.envs.scores import Scorekeeper
from tfrl.envs.spaces import Layout
from tfrl.envs.wrappers import wrappers_of

TRIAL_KEYS = ("observation", "previous_action", "previous_reward", "previous_done")


class Trials(gymnasium.Wrapper):
    """Joins `episodes` episodes of one task into a trial, whose end is always a termination.

    Observations are dicts of `observation`, `previous_action`, `previous_reward` and
    `previous_done`; the last three are zero when a trial starts. The final `info` holds the
    `episode_returns`.

    Each trial draws its task with `sample_tasks(1)` and `reset_task(task)` if the environment has
    them. Otherwise, with `repeat_seed`, every reset within the trial gets the same seed.
    """

    def __init__(self, env: gymnasium.Env, episodes: int, repeat_seed: bool = True) -> None:
        super().__init__(env)
        if episodes < 1:
            raise UsageError(f"A trial needs at least 1 episode, not {episodes}.")
        if is_trial_space(env.observation_space):
            raise UsageError("This environment is in trials already. Use either tfrl.Trials or episodes_per_trial.")
        self.episodes = episodes
        limit = time_limit(env)
        self.episode_bound = limit and limit * episodes
        self._has_tasks = env.has_wrapper_attr("sample_tasks")
        if self._has_tasks != env.has_wrapper_attr("reset_task"):
            raise UsageError("A task distribution needs both sample_tasks(n) and reset_task(task). Add the other.")
        self._repeat_seed = repeat_seed and not self._has_tasks
        self._seeds = np.random.default_rng()
        self._seed: int | None = None
        self._returns = [0.0]
        self._episode_steps = self._recorded_steps = 0
        self._scorekeeper = Scorekeeper(env)

        actions = Layout(env.action_space, "action")
        self._no_action = actions.join([_zero(part) for part in actions.parts])
        previous = [part.space if part.is_discrete else _unbounded(part.shape) for part in actions.parts]
        inner = (env.observation_space, _as_space(actions.join(previous)), _unbounded(()), _unbounded(()))
        self.observation_space = spaces.Dict(list(zip(TRIAL_KEYS, inner, strict=True)))

    @property
    def np_random(self) -> np.random.Generator:
        """The generator that decides the next trial."""
        return self._seeds if self._repeat_seed else self.env.np_random

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self._seeds = self.env.np_random = generator

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        if self._has_tasks:
            self.env.get_wrapper_attr("reset_task")(self.env.get_wrapper_attr("sample_tasks")(1)[0])
        if self._repeat_seed or seed is not None:
            # A seed drawn after the task keeps the episode's randomness independent of the task's.
            seed = int(self.np_random.integers(2**31))
        self._seed = seed if self._repeat_seed else None
        self._returns = [0.0]
        self._episode_steps = self._recorded_steps = 0
        observation, info = self.env.reset(seed=seed, options=options)
        return dict(zip(TRIAL_KEYS, (observation, self._no_action, 0.0, 0.0), strict=True)), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, raw_reward, terminated, truncated, info = self.env.step(action)
        reward, done = as_float(raw_reward), terminated or truncated
        self._returns[-1] += reward
        self._episode_steps += 1
        if done:
            self._returns[-1], length = self._scorekeeper.score(info, self._returns[-1], self._episode_steps)
            self._recorded_steps += length
            self._episode_steps = 0
        over = bool(done) and len(self._returns) == self.episodes
        if over:
            info = info | {
                "episode_returns": tuple(self._returns),
                "episode": {"r": sum(self._returns), "l": self._recorded_steps},
            }
        elif done:
            self._returns.append(0.0)
            info = {key: value for key, value in info.items() if key != "action_mask"}
            observation, first_info = self.env.reset(seed=self._seed)
            info = first_info | info
        seen = {
            "observation": observation,
            "previous_action": action,
            "previous_reward": reward,
            "previous_done": float(done),
        }
        return seen, reward, over, False, info


def is_trial_space(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Dict) and set(space.spaces) == set(TRIAL_KEYS)


def observation_layout(
    space: spaces.Space, image_size: tuple[int, int] | None = None, image_layouts: tuple[str, ...] | None = None
) -> Layout:
    """The layout of observations. The keys of a trial are input names as they stand."""
    return Layout(space, "" if is_trial_space(space) else "observation", image_size, image_layouts)


def step_limit(env: gymnasium.Env) -> int:
    """The steps after which tfrl stops waiting for an episode or a trial to end."""
    per_episode = max(UNLIMITED_EPISODE_STEPS, emulator_limit(env) or 0)
    episodes = next((layer.episodes for layer in wrappers_of(env) if isinstance(layer, Trials)), 1)
    return max(per_episode * episodes, LIMITS_PER_EPISODE * (time_limit(env) or 0))


def _zero(part: Any) -> np.ndarray:
    if not part.is_discrete:
        return np.zeros(part.shape, np.float32)
    return np.clip(0, part.starts, part.starts + part.counts - 1).reshape(part.shape).astype(part.space.dtype)


def _unbounded(shape: tuple[int, ...]) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, shape, np.float32)


def _as_space(nested: Any) -> spaces.Space:
    if isinstance(nested, dict):
        return spaces.Dict([(key, _as_space(inner)) for key, inner in nested.items()])
    return spaces.Tuple(map(_as_space, nested)) if isinstance(nested, tuple) else nested
