"""Gymnasium environments that are stepped one after another."""

import dataclasses
from collections.abc import Sequence

import gymnasium
import numpy as np

from tfrl.common.errors import UsageError
from tfrl.common.types import Arrays, Info
from tfrl.envs.group import GroupOptions
from tfrl.envs.kinds import OLD_GYM
from tfrl.envs.local import Finished, LocalGroup, RowEnd, Stepped, reset_arguments
from tfrl.envs.observations import BadObservation
from tfrl.envs.scores import EpisodeResult, Scorekeeper, reward_as_float, success_in
from tfrl.envs.task import Task


@dataclasses.dataclass(slots=True)
class _Episode:
    """The sums over an episode in progress."""

    #: The length at which it is cut. The lives of one game share a limit.
    max_length: float
    total_reward: float = 0.0
    length: int = 0


class SerialGroup(LocalGroup[gymnasium.Env]):
    def __init__(self, envs: Sequence[gymnasium.Env], task: Task, observations: Arrays, options: GroupOptions) -> None:
        super().__init__(envs, task, observations, options)
        self._scorekeepers = [Scorekeeper(env) for env in envs]
        self._episodes = [_Episode(self._max_length) for _ in envs]

    def _reset(self, env: int, seed: int | None, options: Info | None = None) -> bool:
        if self.on_turn:
            self.on_turn(env)
        match self.envs[env].reset(**reset_arguments(seed, options)):
            case tuple((observation, dict(info))):
                pass
            case _:
                raise UsageError(OLD_GYM)
        try:
            self._writer.write_row(env, observation, self.envs[env], info, False)
        except BadObservation as error:
            raise error.at("The environment's reset") from None
        is_new_game = seed is not None or not self._scorekeepers[env].game_continues()
        previous = self._episodes[env]
        self._episodes[env] = _Episode(self._max_length if is_new_game else previous.max_length - previous.length)
        return is_new_game

    def _step(self, actions: Arrays, envs: Sequence[int]) -> Stepped:
        env_actions = self._actions_by_row(actions)
        rewards = np.zeros(self.size)
        row_ends = []
        finished = []
        infos = []
        for row in envs:
            if self.on_turn:
                self.on_turn(row)
            env = self.envs[row]
            episode = self._episodes[row]
            try:
                observation, reward, terminated, truncated, info = env.step(env_actions[row])
            except ValueError as error:
                if "(expected 5, got 4)" in str(error):
                    raise UsageError(OLD_GYM) from None
                raise
            if type(reward) is not float:
                reward = reward_as_float(reward)
            rewards[row] = reward
            episode.total_reward += reward
            episode.length += 1
            has_ended = terminated or truncated or episode.length >= episode.max_length
            try:
                self._writer.write_row(row, observation, env, info, has_ended)
            except BadObservation as error:
                raise error.at(f"At step {episode.length} of an episode, {self.options.name_of(row)}") from None
            if self._info_reader.is_needed:
                infos += self._info_reader.read_row(row, info)
            if has_ended:
                is_cut = not (terminated or truncated)
                row_ends.append(RowEnd(row, bool(terminated), bool(truncated) or is_cut))
                finished.append(self._finish(row, info, is_cut))
        return rewards, row_ends, finished, infos

    def _generator(self, env: int) -> np.random.Generator:
        return self.envs[env].np_random

    def _finish(self, env: int, info: Info, is_cut: bool) -> Finished:
        episode = self._episodes[env]
        scorekeeper = self._scorekeepers[env]
        total_reward, length = scorekeeper.score(info, episode.total_reward, episode.length)
        episode_returns = tuple(info.get("episode_returns", ())) if self._task.is_trial and not is_cut else ()
        result = EpisodeResult(total_reward, length, success_in(info), episode_returns, is_cut)
        return Finished(env, result, episode.length < episode.max_length and scorekeeper.game_may_continue(info))
