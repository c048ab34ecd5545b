"""The steps of one collection, as arrays."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from tfrl.acting.agent import Agent
from tfrl.common.types import Arrays
from tfrl.data.batches import Rollout
from tfrl.data.logged_steps import LoggedSteps
from tfrl.data.padding import pad_steps
from tfrl.envs.episode_log import EpisodeStart
from tfrl.envs.infos import InfoColumn, join_rows
from tfrl.envs.scores import EpisodeResult


class Steps(NamedTuple):
    """Arrays of `[row, time, ...]`. A row's steps come first, and then zeros."""

    #: The parts, and then any action masks.
    observations: Arrays
    next_observations: Arrays
    #: The parts of the actions, as the environments got them and as batches store them.
    env_actions: Arrays
    actions: Arrays
    #: As float64.
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    mask: np.ndarray
    episode_steps: np.ndarray
    #: The memory before each step, or nothing if the collector does not keep it.
    states: Arrays

    def as_logged(self) -> LoggedSteps:
        """Those of whole episodes, with the rows end to end."""
        ends = self.terminated | self.truncated
        every_step = LoggedSteps(
            self.observations, self.env_actions, ends, self.terminated, self.rewards, self.next_observations
        )
        return every_step.select(self.mask)


class Games(NamedTuple):
    """The games that ended at one time in one group, with the environment of each."""

    time: int
    envs: np.ndarray
    results: Sequence[EpisodeResult]


class LatestStart(NamedTuple):
    """The last episode that began in an environment."""

    start: EpisodeStart
    #: For each of its rows, the number of steps before it.
    offsets: np.ndarray
    is_paused: bool


@dataclasses.dataclass
class Trajectory:
    steps: Steps
    infos: dict[str, InfoColumn]
    #: Keys of `info`, numeric or not, with all that have appeared for the first time.
    info_keys: set[str]
    #: In order of time, and then of environment.
    games: list[Games]
    #: By environment.
    starts: dict[int, LatestStart]
    #: Each row's memory before its first step.
    first_memory: np.ndarray

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The trajectories of groups that lie side by side."""
        if len(parts) == 1:
            return parts[0]
        length = max(part.steps.mask.shape[1] for part in parts)
        steps, infos = zip(*(part._padded_to(length) for part in parts), strict=True)
        return cls(
            steps=Steps(*map(_concatenate, zip(*steps, strict=True))),
            infos=join_rows(infos, [len(part.first_memory) for part in parts]),
            info_keys={key for part in parts for key in part.info_keys},
            games=sorted((games for part in parts for games in part.games), key=lambda games: games.time),
            starts={env: start for part in parts for env, start in part.starts.items()},
            first_memory=np.concatenate([part.first_memory for part in parts]),
        )

    @property
    def results(self) -> list[EpisodeResult]:
        results: list[EpisodeResult] = []
        for games in self.games:
            results += games.results
        return results

    def to_rollout(self, agent: Agent) -> Rollout:
        steps = self.steps
        return Rollout(
            observations=agent.observations.join(steps.observations),
            actions=agent.head.nest(steps.actions),
            rewards=steps.rewards.astype(np.float32, order="C"),
            next_observations=agent.observations.join(steps.next_observations),
            terminated=steps.terminated,
            truncated=steps.truncated,
            mask=steps.mask,
            episode_steps=steps.episode_steps,
            state=self.first_memory if agent.state_size else None,
            step_states=steps.states[0] if steps.states else None,
            action_masks=steps.observations[-1] if agent.masked else None,
            next_action_masks=steps.next_observations[-1] if agent.masked else None,
        )

    def _padded_to(self, length: int) -> tuple[Steps, dict[str, InfoColumn]]:
        if self.steps.mask.shape[1] == length:
            return self.steps, self.infos
        return tf.nest.map_structure(lambda array: pad_steps(array, length), (self.steps, self.infos))


def _concatenate(fields: Sequence[np.ndarray | Arrays]) -> Any:
    """One field of several `Steps`, along their rows."""
    if isinstance(fields[0], list):
        return [np.concatenate(arrays) for arrays in zip(*fields, strict=True)]
    return np.concatenate(fields)
