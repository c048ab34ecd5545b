"""The steps of one collection, as they are recorded and as arrays."""

import dataclasses
from typing import NamedTuple

import numpy as np

from tfrl.acting.agent import Agent
from tfrl.common.errors import NumericalError, UsageError
from tfrl.common.types import Arrays, Info
from tfrl.data.batches import Rollout
from tfrl.envs.batch import EnvBatch, EpisodeEnd
from tfrl.envs.bounds import fits_float32


@dataclasses.dataclass
class Trajectory:
    """Steps as `[row, time, ...]`. A row's steps come first, and then padding."""

    #: The parts, then any action masks. They are one step longer than the rest, and end with the current observation.
    observations: Arrays
    #: The parts of the actions, as the environments got them and as batches store them.
    env_actions: Arrays
    actions: Arrays
    #: As float64.
    rewards: np.ndarray
    #: The steps that each row took.
    lengths: np.ndarray
    #: Each episode's end, with the time of its last step.
    ends: list[tuple[int, EpisodeEnd]]
    #: Each row's numeric `info` dicts, if the environments keep them.
    infos: list[list[Info]]
    #: Before the first step: each row's memory, and the length of its episode.
    first_memory: np.ndarray
    first_episode_steps: np.ndarray

    def to_rollout(self, agent: Agent) -> Rollout:
        times = np.arange(self.rewards.shape[1])
        mask = times < self.lengths[:, None]
        observations = [array[:, :-1] for array in self.observations]
        next_observations = [array[:, 1:].copy() for array in self.observations]
        terminated = np.zeros_like(mask)
        truncated = np.zeros_like(mask)
        if self.ends:
            end_times, ends = zip(*self.ends, strict=True)
            at_ends = ([end.row for end in ends], end_times)
            terminated[at_ends] = [end.terminated for end in ends]
            truncated[at_ends] = [end.truncated for end in ends]
            for index, array in enumerate(next_observations):
                array[at_ends] = [end.final_observation[index] for end in ends]

        # A step's place in its episode is its distance from the latest start, which may lie before time 0.
        first_start = -self.first_episode_steps[:, None]
        later_starts = np.where((terminated | truncated)[:, :-1], times[1:], first_start)
        latest_start = np.maximum.accumulate(np.concatenate([first_start, later_starts], 1), 1)
        return Rollout(
            observations=agent.observations.join(observations),
            actions=agent.head.nest(self.actions),
            rewards=self.rewards.astype(np.float32, order="C"),
            next_observations=agent.observations.join(next_observations),
            terminated=terminated,
            truncated=truncated,
            mask=mask,
            episode_steps=(times - latest_start).astype(np.int32),
            state=self.first_memory if agent.state_size else None,
            action_masks=observations[-1] if agent.masked else None,
            next_action_masks=next_observations[-1] if agent.masked else None,
        )


class _Fault(NamedTuple):
    time: int
    row: int
    field: str


class TrajectoryRecorder:
    """Lists to which the collector adds at each time. `finish` checks and stacks them.

    They are flat, since keeping a list for each time would set off Python's garbage collector.
    """

    def __init__(self, agent: Agent, envs: EnvBatch, memory: np.ndarray) -> None:
        self.observations: Arrays = []
        #: What the actor returned, without the memory.
        self.outputs: Arrays = []
        self.rewards: list[float] = []
        self.infos: list[dict[int, Info]] = []
        self.ends: list[tuple[int, EpisodeEnd]] = []
        self._agent = agent
        self._envs = envs
        self._first_memory = memory.copy()
        self._first_episode_steps = envs.episode_lengths()

    def finish(self, lengths: np.ndarray) -> Trajectory:
        """The trajectory in which each row took `lengths` steps. It is refused if an environment gave a bad value."""
        observations = _by_row(self.observations + self._envs.observations, len(self._envs.observations))
        finals = [np.array(arrays) for arrays in zip(*(end.final_observation for _, end in self.ends), strict=True)]
        rewards = self._rewards_by_row()
        if not all(map(_is_finite, (rewards, *observations, *finals))):
            self._raise_first_nan(observations)
        self._check_discrete_range(observations)
        self._check_discrete_range(finals)

        outputs = _by_row(self.outputs, len(self.outputs) // rewards.shape[1])
        part_count = len(self._agent.actions.parts)
        infos: list[list[Info]] = [[] for _ in lengths]
        for step_infos in self.infos:
            for row, info in step_infos.items():
                infos[row].append(info)
        return Trajectory(
            observations=observations,
            env_actions=outputs[:part_count],
            actions=outputs[part_count:],
            rewards=rewards,
            lengths=lengths,
            ends=self.ends,
            infos=infos,
            first_memory=self._first_memory,
            first_episode_steps=self._first_episode_steps,
        )

    def raise_if_nan(self) -> None:
        """Raise if an environment has given NaN or infinity so far."""
        self._raise_first_nan(_by_row(self.observations, len(self._envs.observations)))

    def _rewards_by_row(self) -> np.ndarray:
        return np.array(self.rewards, np.float64).reshape(-1, self._envs.size).T

    def _raise_first_nan(self, observations: Arrays) -> None:
        faults = []
        for part, array in zip(self._agent.observations.parts, observations, strict=False):
            # The observation at a time is the result of the step before.
            faults += [_Fault(time - 1, row, part.name) for row, time, *_ in np.argwhere(~fits_float32(array))]
        for time, end in self.ends:
            finals = zip(self._agent.observations.parts, end.final_observation, strict=False)
            faults += [_Fault(time, end.row, part.name) for part, array in finals if not _is_finite(array)]
        faults += [_Fault(time, row, "reward") for row, time in np.argwhere(~fits_float32(self._rewards_by_row()))]
        if faults:
            time, row, field = min(faults, key=lambda fault: (fault.time, fault.row))
            raise NumericalError(
                f"{self._envs.name_of(row).capitalize()} gave NaN or infinity in its {field} at step "
                f"{self._step_of_episode(row, time)} of an episode. Nothing was learned from it."
            )

    def _step_of_episode(self, row: int, time: int) -> int:
        """The number, from 1, of a step within its episode."""
        earlier_ends = [end_time for end_time, end in self.ends if end.row == row and end_time < time]
        return time - earlier_ends[-1] if earlier_ends else self._first_episode_steps[row] + time + 1

    def _check_discrete_range(self, arrays: Arrays) -> None:
        for part, array in zip(self._agent.observations.parts, arrays, strict=False):
            if part.is_discrete and not part.holds(array):
                raise UsageError(
                    f"The environment gave a value of {part.name} outside {part.space}. Widen observation_space."
                )


def _by_row(arrays: Arrays, per_step: int) -> Arrays:
    """From `per_step` arrays for each time, end to end, to that many arrays of `[row, time, ...]`."""
    return [np.array(arrays[index::per_step]).swapaxes(0, 1) for index in range(per_step)] if arrays else []


def _is_finite(array: np.ndarray) -> bool:
    return array.dtype.kind != "f" or bool(fits_float32(array).all())
