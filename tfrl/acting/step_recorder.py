"""Recording one group's steps as they come, and then checking them and stacking them into a trajectory."""

from typing import NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from tfrl.acting.trajectory import Games, LatestStart, Steps, Trajectory
from tfrl.common.errors import UsageError
from tfrl.common.types import Arrays
from tfrl.envs.bounds import fits_float32
from tfrl.envs.group import EnvGroup, Events
from tfrl.envs.infos import InfoEntry, stack_entries
from tfrl.envs.task import Task

T = TypeVar("T")


class Fault(NamedTuple):
    """A value that is NaN or infinite."""

    time: int
    row: int
    field: str
    #: The number of the step within its episode, or 0 for its reset.
    step: int


class _Flags(NamedTuple):
    """As `[row, time]`, with the times at which a row was inactive."""

    is_data: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    #: How many steps of its episode a row had taken before each time, and after the last.
    episode_steps: np.ndarray


class GroupRecorder:
    """The collector adds to its lists at each time. They are flat, since many small lists would set off Python's
    garbage collector.
    """

    def __init__(
        self, group: EnvGroup, task: Task, first_row: int, memory: np.ndarray, episode_steps: np.ndarray
    ) -> None:
        #: The observations before the first step, and after each.
        self.observations: Arrays = list(map(np.ndarray.copy, group.observations))
        #: What the actor returned, without the memory.
        self.outputs: Arrays = []
        self.rewards: Arrays = []
        #: The memory before each step, if the collector keeps it.
        self.states: Arrays = []
        #: By time, for the times that have any.
        self.active: dict[int, np.ndarray] = {}
        self.events: dict[int, Events] = {}
        self.infos: list[tuple[int, InfoEntry]] = []
        self._task = task
        self._size = group.size
        self._arrays_per_observation = len(group.observations)
        self._first_row = first_row
        self._first_memory = memory.copy()
        self._first_episode_steps = episode_steps.copy()

    def first_fault(self) -> Fault | None:
        """The earliest NaN or infinity that the environments have given."""
        parts = self._task.observations.parts
        episode_steps = self._flags().episode_steps
        faults = []

        def add(time: int, row: int, field: str, step: int) -> None:
            faults.append(Fault(time, self._first_row + row, field, step))

        for part, array in zip(parts, self._stacked_observations(), strict=False):
            for row, time in _bad_places(array, axes=2):
                add(time - 1, row, part.name, episode_steps[row, time])  # it is the result of the step before
        for time, events in self.events.items():
            for part, array in zip(parts, events.ends.final_observations if events.ends else (), strict=False):
                for (index,) in _bad_places(array, axes=1):
                    assert events.ends is not None
                    row = events.ends.rows[index]
                    add(time, row, part.name, episode_steps[row, time] + 1)
        for row, time in _bad_places(self._stacked_rewards(), axes=2):
            add(time, row, "reward", episode_steps[row, time] + 1)
        return min(faults, key=lambda fault: (fault.time, fault.row, -fault.step), default=None)

    def finish(self, first_paused_time: float) -> tuple[Trajectory, np.ndarray] | None:
        """The trajectory, and how many steps of its episode each row has now taken. After a fault it is `None`.

        From `first_paused_time` on, an environment paused at the end of its episode.
        """
        length = len(self.rewards)
        flags = self._flags()
        observations = self._stacked_observations()
        next_observations = [array[:, 1:].copy() for array in observations]
        for time, events in self.events.items():
            if events.ends is not None:
                for array, finals in zip(next_observations, events.ends.final_observations, strict=True):
                    array[events.ends.rows, time] = finals
        rewards = self._stacked_rewards()
        if not all(map(_is_finite, (rewards, *observations, *next_observations))):
            return None

        outputs = _by_row(self.outputs, len(self.outputs) // length)
        part_count = len(self._task.actions.parts)
        steps = Steps(
            observations=[array[:, :-1] for array in observations],
            next_observations=next_observations,
            env_actions=outputs[:part_count],
            actions=outputs[part_count:],
            rewards=rewards,
            terminated=flags.terminated,
            truncated=flags.truncated,
            mask=flags.is_data,
            episode_steps=flags.episode_steps[:, :-1].astype(np.int32),
            states=_by_row(self.states, 1) if self.states else [],
        )
        infos = stack_entries(self.infos, self._size, length)
        if not flags.is_data.all():
            steps, infos = _without_gaps((steps, infos), flags.is_data)
        self._check_discrete_range(steps)
        trajectory = Trajectory(
            steps=steps,
            infos=infos,
            info_keys={key for _, (key, _, _) in self.infos},
            games=self._games(),
            starts=self._latest_starts(flags.is_data, first_paused_time),
            first_memory=self._first_memory,
        )
        return trajectory, flags.episode_steps[:, -1]

    def _stacked_observations(self) -> Arrays:
        return _by_row(self.observations, self._arrays_per_observation)

    def _stacked_rewards(self) -> np.ndarray:
        return np.array(self.rewards).reshape(-1, self._size).T

    def _flags(self) -> _Flags:
        shape = (self._size, len(self.rewards))
        is_data = np.ones(shape, bool)
        terminated = np.zeros(shape, bool)
        truncated = np.zeros(shape, bool)
        was_restarted = np.zeros(shape[1], bool)
        for time, active in self.active.items():
            is_data[:, time] = active
        for time, events in self.events.items():
            if events.ends is not None:
                terminated[events.ends.rows, time] = events.ends.terminated
                truncated[events.ends.rows, time] = events.ends.truncated
            if events.was_restarted:
                was_restarted[time] = True
                is_data[:, time] = False
                for row in np.flatnonzero(is_data[:, :time].any(1)):
                    last_step = np.flatnonzero(is_data[row, :time])[-1]
                    if not terminated[row, last_step]:
                        truncated[row, last_step] = True

        # A row's place in its episode is the steps that it has taken, less those that it had taken at the latest end.
        first_steps = self._first_episode_steps[:, None]
        taken = first_steps + np.cumsum(is_data, 1)
        has_ended = terminated | truncated | was_restarted
        taken_at_latest_end = np.maximum.accumulate(np.where(has_ended, taken, 0), 1)
        episode_steps = np.concatenate([first_steps, taken - taken_at_latest_end], 1)
        return _Flags(is_data, terminated, truncated, episode_steps)

    def _games(self) -> list[Games]:
        first_env = self._first_row // self._task.rows_per_env
        return [
            Games(time, first_env + np.asarray(events.result_envs), events.results)
            for time, events in self.events.items()
            if events.results
        ]

    def _latest_starts(self, is_data: np.ndarray, first_paused_time: float) -> dict[int, LatestStart]:
        latest = {env: (time, start) for time, events in self.events.items() for env, start in events.starts.items()}
        if not latest:
            return {}
        rows_per_env = self._task.rows_per_env
        taken = np.cumsum(is_data, 1).reshape(-1, rows_per_env, is_data.shape[1])
        first_env = self._first_row // rows_per_env
        starts = {}
        for env, (time, start) in latest.items():
            is_paused = time >= first_paused_time and not self.events[time].was_restarted
            starts[first_env + env] = LatestStart(start, taken[env, :, time], is_paused)
        return starts

    def _check_discrete_range(self, steps: Steps) -> None:
        for arrays in (steps.observations, steps.next_observations):
            for part, array in zip(self._task.observations.parts, arrays, strict=False):
                if part.is_discrete and not part.holds(array[steps.mask]):
                    raise UsageError(
                        f"The environment gave a value of {part.name} outside {part.space}. Widen observation_space."
                    )


def _by_row(arrays: Arrays, per_step: int) -> Arrays:
    """From `per_step` arrays for each time, end to end, to that many arrays of `[row, time, ...]`."""
    return [np.array(arrays[index::per_step]).swapaxes(0, 1) for index in range(per_step)]


def _without_gaps(nested: T, is_data: np.ndarray) -> T:
    """Arrays of `[row, time, ...]` with each row's data moved to its start, and zeros after that."""
    lengths = is_data.sum(1)
    is_filled = np.arange(lengths.max()) < lengths[:, None]
    sources = np.zeros(is_filled.shape, int)
    sources[is_filled] = np.flatnonzero(is_data)
    padding = np.nonzero(~is_filled)

    def close_gaps(array: np.ndarray) -> np.ndarray:
        result = array.reshape(is_data.size, *array.shape[2:]).take(sources, 0)
        result[padding] = 0
        return result

    return tf.nest.map_structure(close_gaps, nested)


def _is_finite(array: np.ndarray) -> bool:
    return array.dtype.kind != "f" or bool(fits_float32(array).all())


def _bad_places(array: np.ndarray, axes: int) -> np.ndarray:
    """The indices, in the first `axes`, of the entries that are not finite."""
    return np.argwhere(~fits_float32(array))[:, :axes]
