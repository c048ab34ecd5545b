"""Environments that are stepped one after another, in this process."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import gymnasium
import numpy as np
from gymnasium import spaces

from tfrl.common.errors import UsageError
from tfrl.common.types import Arrays, Info, Nested, State
from tfrl.envs.batch import EpisodeEnd, StepResult
from tfrl.envs.make import OLD_GYM
from tfrl.envs.observations import BadObservation, ObservationBuffer
from tfrl.envs.scores import EpisodeResult, Scorekeeper, numeric_entries, reward_as_float, success_in
from tfrl.envs.spaces import Layout, Part
from tfrl.envs.task import Task


@dataclasses.dataclass(slots=True)
class _Episode:
    """The sums over an episode in progress."""

    #: The length at which it is cut. The lives of one game share a limit.
    max_length: float
    total_reward: float = 0.0
    length: int = 0


class SerialEnvs:
    """An `EnvBatch` over a list of Gymnasium environments.

    `names` are those of `name_of`. With `cut_long_episodes`, an episode is truncated at the task's `wait_limit`.
    """

    def __init__(
        self,
        envs: Sequence[gymnasium.Env],
        names: Sequence[str],
        task: Task,
        masked: bool = False,
        keep_infos: bool = False,
        cut_long_episodes: bool = False,
    ) -> None:
        self.envs = envs
        self.size = len(envs)
        self.info_keys: set[object] = set()
        self._names = names
        self._task = task
        self._actions_by_row = _action_splitter(task.actions)
        self._keep_infos = keep_infos
        self._max_length = task.wait_limit if cut_long_episodes else math.inf
        self._buffer = ObservationBuffer(task, self.size, masked)
        self.observations = self._buffer.arrays
        self._scorekeepers = [Scorekeeper(env) for env in envs]
        self._episodes = [_Episode(self._max_length) for _ in envs]

    def reset(self, row: int, seed: int | None = None) -> bool:
        env = self.envs[row]
        match env.reset(seed=seed):
            case tuple((observation, dict(info))):
                pass
            case _:
                raise UsageError(OLD_GYM)
        try:
            self._buffer.write(row, observation, env, info, False)
        except BadObservation as error:
            raise error.at("The environment's reset") from None
        is_new_game = seed is not None or not self._scorekeepers[row].game_continues()
        previous = self._episodes[row]
        self._episodes[row] = _Episode(self._max_length if is_new_game else previous.max_length - previous.length)
        return is_new_game

    def step(self, actions: Arrays, rows: Sequence[int]) -> StepResult:
        env_actions = self._actions_by_row(actions)
        rewards = [0.0] * self.size
        ends = []
        infos = {}
        for row in rows:
            env = self.envs[row]
            episode = self._episodes[row]
            try:
                observation, reward, terminated, truncated, info = env.step(env_actions[row])
            except ValueError as error:
                if "(expected 5, got 4)" in str(error):
                    raise UsageError(OLD_GYM) from None
                raise
            rewards[row] = reward = reward if type(reward) is float else reward_as_float(reward)
            episode.total_reward += reward
            episode.length += 1
            has_ended = terminated or truncated or episode.length >= episode.max_length
            try:
                self._buffer.write(row, observation, env, info, has_ended)
            except BadObservation as error:
                raise error.at(f"At step {episode.length} of an episode, {self.name_of(row)}") from None
            if self._keep_infos:
                infos[row] = numeric_entries(info)
                self.info_keys.update(info or ())
            if has_ended:
                ends.append(self._end_episode(row, bool(terminated), bool(truncated), info))
        return rewards, ends, infos

    def episode_lengths(self) -> np.ndarray:
        return np.array([episode.length for episode in self._episodes])

    def generator_state(self, row: int) -> State:
        generator = self.envs[row].np_random
        if isinstance(generator, np.random.RandomState):  # as in many environments ported from gym
            return generator.get_state(legacy=False)
        return generator.bit_generator.state

    def set_generator_state(self, row: int, state: State) -> None:
        generator = self.envs[row].np_random
        if isinstance(generator, np.random.RandomState):
            generator.set_state(state)
        else:
            generator.bit_generator.state = state

    def name_of(self, row: int) -> str:
        return self._names[row]

    def _end_episode(self, row: int, terminated: bool, truncated: bool, info: Info) -> EpisodeEnd:
        episode = self._episodes[row]
        scorekeeper = self._scorekeepers[row]
        is_cut = not (terminated or truncated)
        total_reward, length = scorekeeper.score(info, episode.total_reward, episode.length)
        episode_returns = tuple(info.get("episode_returns", ())) if self._task.is_trial and not is_cut else ()
        result = EpisodeResult(total_reward, length, success_in(info), episode_returns, is_cut)
        may_continue = episode.length < episode.max_length and scorekeeper.game_may_continue(info)
        return EpisodeEnd(row, terminated, truncated or is_cut, self._buffer.copy_row(row), result, may_continue)


def _action_splitter(layout: Layout) -> Callable[[Arrays], Sequence[Nested] | np.ndarray]:
    """A function from the parts of a batch of actions to one action for each row, as copies in the space's types."""

    def split_nested(parts: Arrays) -> list[Nested]:
        columns = [_in_env_type(part, array) for part, array in zip(layout.parts, parts, strict=True)]
        # The ellipsis keeps a Box of shape () an array.
        return [
            layout.join([column[row] if isinstance(column, list) else column[row, ...] for column in columns])
            for row in range(len(parts[0]))
        ]

    first = layout.parts[0]
    if isinstance(layout.space, spaces.Discrete):
        return lambda parts: parts[0].tolist()
    if first.shape and not first.path:
        return lambda parts: parts[0].astype(first.env_dtype)
    return split_nested


def _in_env_type(part: Part, array: np.ndarray) -> list[int] | np.ndarray:
    return array.tolist() if type(part.space) is spaces.Discrete else array.astype(part.env_dtype)
