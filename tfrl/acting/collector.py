"""The one loop in which a policy steps environments, for training and for evaluation."""

import itertools
import math
from collections.abc import Callable, Generator
from typing import Generic, Protocol, TypeVar

import numpy as np

from tfrl.acting.behaviours import Behaviour
from tfrl.acting.step_recorder import GroupRecorder
from tfrl.acting.trajectory import Trajectory
from tfrl.common.errors import NumericalError
from tfrl.common.types import Arrays
from tfrl.envs.batch import EnvBatch
from tfrl.envs.group import EnvGroup

#: One group's way through a collection, in its own time, so that none has to wait for another. `next` finishes any
#: step, and says whether the lane wants another. `send` gives it the actor's outputs, with which it starts that.
Lane = Generator[bool, Arrays | None, None]


class AgentInputs(Protocol):
    """All that the collector must know about what acts."""

    @property
    def state_size(self) -> int: ...
    @property
    def input_dtypes(self) -> list[np.dtype]: ...


AgentT = TypeVar("AgentT", bound=AgentInputs, covariant=True)


class Collector(Generic[AgentT]):
    """An agent in a batch of environments, with its memory of each row's episode.

    The weights are frozen, each row has its own noise, and the actor always runs on all rows. So a row gets the same
    actions whichever other rows are ready with it.
    """

    def __init__(self, agent: AgentT, envs: EnvBatch, keeps_states: bool = False) -> None:
        self.agent = agent
        self.envs = envs
        #: Whether a trajectory has the memory before every step, as a replay needs.
        self._keeps_states = keeps_states
        self.memory = np.zeros((envs.size, agent.state_size), np.float32)
        #: The steps that each row has taken in its episode.
        self.episode_steps = np.zeros(envs.size, int)
        #: Whether the last collection left environments waiting at the ends of their episodes.
        self.is_paused = False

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
        first_paused_time = steps - 1 if self.is_paused else math.inf
        all_rows = [slice(rows.start, rows.stop) for rows in self.envs.row_ranges]
        recorders = [
            GroupRecorder(group, self.envs.task, rows.start, self.memory[rows], self.episode_steps[rows])
            for group, rows in zip(self.envs.groups, all_rows, strict=True)
        ]
        lanes = [
            self._lane(group, rows, recorder, behaviour, max_steps, first_paused_time)
            for group, rows, recorder in zip(self.envs.groups, all_rows, recorders, strict=True)
        ]
        try:
            self._drive(lanes, behaviour, before_step)
        except Exception:
            self._raise_if_nan(recorders)  # that may be why it failed
            raise

        trajectories = []
        for rows, recorder in zip(all_rows, recorders, strict=True):
            if not recorder.rewards:
                continue
            finished = recorder.finish(first_paused_time)
            if finished is None:
                self._raise_if_nan(recorders)
            assert finished is not None
            trajectory, self.episode_steps[rows] = finished
            trajectories.append(trajectory)
        return Trajectory.concatenate(trajectories)

    def _drive(self, lanes: list[Lane], behaviour: Behaviour, before_step: Callable[[], None]) -> None:
        """Run the actor whenever some lanes are ready for it, until all have ended."""
        inputs = [*self.envs.observations, self.memory] if self.agent.state_size else self.envs.observations
        dtypes = [*self.agent.input_dtypes, self.memory.dtype][: len(inputs)]
        needs_cast = dtypes != [array.dtype for array in inputs]
        keeps_in_step = self.envs.keeps_in_step
        finished = list(range(len(lanes)))
        stepping = self.envs.stepping_workers()
        while True:
            ready = []
            for number in finished:
                if next(lanes[number]):
                    ready.append(number)
            if not (ready or stepping):
                return
            before_step()
            if ready:
                outputs = behaviour.act(list(map(np.ndarray.astype, inputs, dtypes)) if needs_cast else inputs)
                for number in ready:
                    lanes[number].send(outputs)
            if keeps_in_step:
                finished = ready
            else:
                stepping.add(ready)
                finished = stepping.take_finished()

    def _lane(
        self,
        group: EnvGroup,
        rows: slice,
        recorder: GroupRecorder,
        behaviour: Behaviour,
        max_steps: int,
        first_paused_time: float,
    ) -> Lane:
        is_only_group = group.size == self.envs.size
        has_memory = bool(self.agent.state_size)
        memory = self.memory[rows]
        action_parts = len(self.envs.task.actions.parts)
        end_time = max_steps
        for time in itertools.count():
            active = group.active
            if time == end_time or (active is not None and not active.any()):
                break
            behaviour.choose_noise(rows, time, active, group.observations)
            outputs = yield True  # until the actor has run
            assert outputs is not None
            if not is_only_group:
                outputs = [array[rows] for array in outputs]
            if self._keeps_states:
                recorder.states.append(memory.copy())
            if has_memory:
                memory[:] = outputs.pop()
            recorder.outputs += outputs
            group.send(outputs[:action_parts], time >= first_paused_time)
            yield True  # until the step is done

            rewards, events, infos = group.receive()
            recorder.observations += map(np.ndarray.copy, group.observations)
            recorder.rewards.append(rewards)
            if active is not None:
                recorder.active[time] = active
                memory[~active] = 0  # the actor ran on these rows too
            if infos:
                recorder.infos += [(time, entry) for entry in infos]
            if events is not None:
                recorder.events[time] = events
                if events.was_restarted:  # the step was no data
                    end_time += 1
                ended = np.arange(group.size) if events.ends is None else events.ends.rows
                memory[ended] = 0
                behaviour.episodes_ended(rows.start + ended, rows.start // self.envs.task.rows_per_env, events)
        yield False

    def _raise_if_nan(self, recorders: list[GroupRecorder]) -> None:
        if faults := [fault for recorder in recorders if (fault := recorder.first_fault())]:
            fault = min(faults)
            name = self.envs.name_of_row(fault.row)
            raise NumericalError(
                f"{name[0].upper()}{name[1:]} gave NaN or infinity in its {fault.field} at step "
                f"{fault.step} of an episode. Nothing was learned from it."
            )
