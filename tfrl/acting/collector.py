"""The one loop in which a policy steps environments, for training and for evaluation."""

import time
from collections.abc import Callable

import numpy as np

from tfrl.acting.agent import Agent
from tfrl.acting.behaviours import Behaviour
from tfrl.acting.recorder import GroupRecorder
from tfrl.acting.trajectory import Trajectory
from tfrl.common.errors import NumericalError
from tfrl.envs.batch import EnvBatch
from tfrl.envs.group import EnvGroup, Events


class _Lane:
    """One group during a collection. Each has its own time, so none has to wait for another."""

    def __init__(self, group: EnvGroup, rows: slice, recorder: GroupRecorder) -> None:
        self.group = group
        self.rows = rows
        self.recorder = recorder
        self.time = 0
        #: The group's `active` when its step was sent.
        self.active: np.ndarray | None = None

    def has_active_rows(self) -> bool:
        return self.group.active is None or bool(self.group.active.any())


class Collector:
    """An agent in a batch of environments, with its memory of each row's episode.

    The weights are frozen, each row has its own noise, and the actor always runs on all rows. So a row gets the same
    actions whichever other rows are ready with it.
    """

    def __init__(self, agent: Agent, envs: EnvBatch) -> None:
        self.agent = agent
        self.envs = envs
        self.memory = np.zeros((envs.size, agent.state_size), np.float32)
        #: The steps that each row has taken in its episode.
        self.episode_steps = np.zeros(envs.size, int)
        #: Whether the last collection left environments waiting at the ends of their episodes.
        self.is_paused = False
        #: The seconds spent so far in stepping environments, or in waiting for them.
        self.env_seconds = 0.0

    def forget_episodes(self) -> None:
        """Say that every environment has been reset."""
        self.memory[:] = 0
        self.episode_steps[:] = 0
        self.is_paused = False

    def collect(self, behaviour: Behaviour, steps: int, max_steps: int, before_step: Callable[[], None]) -> Trajectory:
        """Step each group `steps` times, and then on to each episode's end or to `max_steps` in all.

        A group stops once none of its rows is active, and is left out if none was at the start.
        """
        if self.is_paused and self.envs.resume():
            self.forget_episodes()
        self.is_paused = max_steps > steps
        first_paused_time = steps - 1 if self.is_paused else max_steps
        lanes = [self._lane(group, rows) for group, rows in zip(self.envs.groups, self.envs.row_ranges, strict=True)]
        try:
            self._step(lanes, behaviour, max_steps, first_paused_time, before_step)
        except Exception:
            self._raise_if_nan(lanes)  # that may be why it failed
            raise

        trajectories = []
        for lane in lanes:
            if lane.time == 0:
                continue
            finished = lane.recorder.finish(first_paused_time)
            if finished is None:
                self._raise_if_nan(lanes)
            assert finished is not None
            trajectory, self.episode_steps[lane.rows] = finished
            trajectories.append(trajectory)
        return Trajectory.concatenate(trajectories)

    def _lane(self, group: EnvGroup, row_range: range) -> _Lane:
        rows = slice(row_range.start, row_range.stop)
        return _Lane(
            group, rows, GroupRecorder(group, self.envs.task, rows.start, self.memory[rows], self.episode_steps[rows])
        )

    def _step(
        self,
        lanes: list[_Lane],
        behaviour: Behaviour,
        max_steps: int,
        first_paused_time: int,
        before_step: Callable[[], None],
    ) -> None:
        observations = self.envs.observations
        has_memory = bool(self.agent.state_size)
        is_one_group = len(lanes) == 1
        dtypes = self.agent.input_dtypes
        needs_cast = dtypes != [array.dtype for array in observations]
        action_parts = len(self.agent.actions.parts)
        ready = [number for number, lane in enumerate(lanes) if lane.has_active_rows()]
        stepping: list[int] = []
        while ready or stepping:
            before_step()
            if ready:
                inputs = list(map(np.ndarray.astype, observations, dtypes)) if needs_cast else observations
                if has_memory:
                    inputs = [*inputs, self.memory]
                for number in ready:
                    lane = lanes[number]
                    lane.active = lane.group.active
                    behaviour.choose_noise(lane.rows, lane.time, lane.active, inputs)
                outputs = behaviour.act(inputs)
                for number in ready:
                    lane = lanes[number]
                    its_outputs = outputs if is_one_group else [array[lane.rows] for array in outputs]
                    if has_memory:
                        self.memory[lane.rows] = its_outputs.pop()
                    lane.recorder.outputs += its_outputs
                    lane.group.send(its_outputs[:action_parts], lane.time >= first_paused_time)
                stepping += ready

            began = time.perf_counter()
            finished = stepping if is_one_group else self.envs.ready(stepping)
            stepping = [] if finished is stepping else [number for number in stepping if number not in finished]
            ready = []
            for number in finished:
                lane = lanes[number]
                self._receive(lane, behaviour)
                if lane.time < max_steps and (lane.group.active is None or lane.has_active_rows()):
                    ready.append(number)
            self.env_seconds += time.perf_counter() - began

    def _receive(self, lane: _Lane, behaviour: Behaviour) -> None:
        rewards, events, infos = lane.group.receive()
        recorder = lane.recorder
        recorder.observations += map(np.ndarray.copy, lane.group.observations)
        recorder.rewards.append(rewards)
        if lane.active is not None:
            recorder.active[lane.time] = lane.active
            self.memory[lane.rows][~lane.active] = 0  # the actor ran on these rows too
        if infos:
            recorder.infos += [(lane.time, entry) for entry in infos]
        if events is not None:
            recorder.events[lane.time] = events
            self._note_events(lane, events, behaviour)
        lane.time += 1

    def _note_events(self, lane: _Lane, events: Events, behaviour: Behaviour) -> None:
        ended_rows = lane.rows.start + (np.arange(lane.group.size) if events.ends is None else events.ends.rows)
        self.memory[ended_rows] = 0
        first_env = lane.rows.start // self.envs.task.rows_per_env
        behaviour.episodes_ended(ended_rows, first_env, events)

    def _raise_if_nan(self, lanes: list[_Lane]) -> None:
        if faults := [fault for lane in lanes if (fault := lane.recorder.first_fault())]:
            fault = min(faults)
            name = self.envs.name_of_row(fault.row)
            raise NumericalError(
                f"{name[0].upper()}{name[1:]} gave NaN or infinity in its {fault.field} at step "
                f"{fault.step} of an episode. Nothing was learned from it."
            )
