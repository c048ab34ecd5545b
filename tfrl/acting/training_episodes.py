"""The episodes in progress in training. They survive a rollout that fails, and a resume."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfrl.acting.behaviours import Behaviour
from tfrl.acting.collector import Collector
from tfrl.acting.episode_log import EpisodeLog, row_checksum
from tfrl.acting.trajectory import Trajectory
from tfrl.common.messages import notice
from tfrl.common.streams import Stream, derived_seed, separate_global_generators
from tfrl.common.types import State
from tfrl.envs.batch import EpisodeEnd
from tfrl.envs.scores import EpisodeResult


class PendingRollout(NamedTuple):
    """Steps that have been taken, and that count only once they are committed."""

    trajectory: Trajectory
    #: The games that ended.
    results: list[EpisodeResult]
    #: For each row in which a new episode began: the log of the latest, and the time of its first step.
    new_episodes: dict[int, tuple[EpisodeLog, int]]


class TrainingEpisodes:
    """What each environment's episode was at the last `commit`. An environment that has moved on is brought back to it.

    Each is seeded by its global index in `indices`. Without `restore_episodes`, it starts a new episode instead.
    """

    def __init__(self, collector: Collector, indices: range, seed: int, restore_episodes: bool) -> None:
        self.collector = collector
        self.indices = indices
        self._may_rerun = restore_episodes
        self._logs = [EpisodeLog(derived_seed(seed, Stream.ENVIRONMENT, index)) for index in indices]
        for row, log in enumerate(self._logs):
            collector.start_episode(row, log.seed)
        self._note_in_sync()

    def collect(
        self, behaviour: Behaviour, steps: int, max_steps: int, seed: int, before_step: Callable[[], None]
    ) -> PendingRollout:
        """Take `steps` in each environment, and then continue to its episode's end or to `max_steps` in all."""
        collector = self.collector
        results = []
        new_episodes = {}

        def on_episode_end(end: EpisodeEnd, time: int) -> bool:
            log = EpisodeLog(generator=collector.envs.generator_state(end.row))
            new_episodes[end.row] = (log, time + 1)
            if collector.start_episode(end.row):
                results.append(end.result)
            behaviour.episode_began(end.row)
            return time + 1 < steps

        if self._out_of_sync:
            self._restore_episodes(behaviour, seed)
        self.mark_out_of_sync()
        trajectory = collector.collect(behaviour, range(len(self._logs)), max_steps, on_episode_end, before_step)
        return PendingRollout(trajectory, results, new_episodes)

    def commit(self, pending: PendingRollout) -> None:
        trajectory = pending.trajectory
        for row, length in enumerate(trajectory.lengths):
            log, first_time = pending.new_episodes.get(row, (self._logs[row], 0))
            steps = (row, slice(first_time, length))
            observations = [array[steps] for array in trajectory.observations]
            log.extend(observations, [array[steps] for array in trajectory.env_actions], trajectory.rewards[steps])
            self._logs[row] = log
        self._note_in_sync()

    def mark_out_of_sync(self) -> None:
        """Say that the environments are about to be stepped, or used for something else."""
        self._out_of_sync = set(range(len(self._logs)))

    def state(self) -> list[State]:
        return [
            {
                "log": log.state(),
                "observation": [array[row, ...] for array in self._observations],
                "memory": self._memory[row],
            }
            for row, log in enumerate(self._logs)
        ]

    def load_state(self, states: list[State]) -> None:
        """Continue stored episodes. The environments are brought back to them before the next rollout."""
        for row, state in enumerate(states):
            self._logs[row] = EpisodeLog.from_state(state["log"])
            self._memory[row] = state["memory"]
            for array, stored in zip(self._observations, state["observation"], strict=True):
                array[row] = stored
            self._out_of_sync.add(row)

    def _note_in_sync(self) -> None:
        self._observations = list(map(np.ndarray.copy, self.collector.envs.observations))
        self._memory = self.collector.memory.copy()
        self._out_of_sync = set()

    def _restore_episodes(self, behaviour: Behaviour, seed: int) -> None:
        lost = []
        with separate_global_generators():  # these steps have had their draws already
            for row in sorted(self._out_of_sync):
                is_restored = self._may_rerun and self._rerun(row)
                if not is_restored:
                    lost.append(row)
        self.collector.memory = self._memory.copy()
        for row in lost:
            # The new seed depends on where the episode was, so that repeated resumes do not repeat one episode.
            position = self._logs[row].length + row_checksum(self._observations, row)
            self._logs[row] = EpisodeLog(derived_seed(seed, Stream.ENVIRONMENT, self.indices[row], position))
            self.collector.start_episode(row, self._logs[row].seed)
            behaviour.episode_began(row)
        self._note_in_sync()
        if lost and self._may_rerun:
            notice(
                f"{len(lost)} of the episodes in progress could not be restored by replaying their actions. "
                "They count as cut by a time limit, and new ones start, so the run continues but not bit for bit."
            )

    def _rerun(self, row: int) -> bool:
        """Repeat a row's episode, and say whether that led to the observation that it had."""
        envs = self.collector.envs
        if not self._logs[row].rerun(envs, row):
            return False
        pairs = zip(envs.observations, self._observations, self.collector.agent.input_dtypes, strict=True)
        return all(
            np.array_equal(np.asarray(repeated[row], dtype), np.asarray(stored[row], dtype))
            for repeated, stored, dtype in pairs
        )
