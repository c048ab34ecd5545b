"""The one loop in which a policy steps environments, for training and for evaluation."""

from collections.abc import Callable, Iterable

import numpy as np

from tfrl.acting.agent import Agent
from tfrl.acting.behaviours import Behaviour
from tfrl.acting.trajectory import Trajectory, TrajectoryRecorder
from tfrl.envs.batch import EnvBatch, EpisodeEnd

#: Takes an episode's end and the time of its last step. It may start the row's next episode, and returns whether the
#: row takes more steps.
EndHandler = Callable[[EpisodeEnd, int], bool]


class Collector:
    """An agent in a batch of environments, with its memory of each one's episode."""

    def __init__(self, agent: Agent, envs: EnvBatch) -> None:
        self.agent = agent
        self.envs = envs
        self.memory = np.zeros((envs.size, agent.state_size), np.float32)

    def start_episode(self, row: int, seed: int | None = None) -> bool:
        """Reset a row and clear its memory. Returns whether a new game began, and not just the next life."""
        self.memory[row] = 0
        return self.envs.reset(row, seed)

    def collect(
        self,
        behaviour: Behaviour,
        rows: Iterable[int],
        max_steps: int,
        on_episode_end: EndHandler,
        before_step: Callable[[], None],
    ) -> Trajectory:
        """Step `rows` up to `max_steps` times, or until `on_episode_end` has stopped them all."""
        recorder = TrajectoryRecorder(self.agent, self.envs, self.memory)
        try:
            lengths = self._step(behaviour, list(rows), max_steps, on_episode_end, before_step, recorder)
        except Exception:
            recorder.raise_if_nan()  # that may be why it failed
            raise
        # The actor runs on every row, also on one that has stopped at the start of an episode.
        self.memory[self.envs.episode_lengths() == 0] = 0
        return recorder.finish(lengths)

    def _step(
        self,
        behaviour: Behaviour,
        rows: list[int],
        max_steps: int,
        on_episode_end: EndHandler,
        before_step: Callable[[], None],
        recorder: TrajectoryRecorder,
    ) -> np.ndarray:
        """Returns the number of steps that each row took."""
        envs = self.envs
        has_memory = bool(self.agent.state_size)
        action_parts = len(self.agent.actions.parts)
        dtypes = self.agent.input_dtypes
        needs_cast = dtypes != [array.dtype for array in envs.observations]
        lengths = np.zeros(envs.size, int)
        for time in range(max_steps):
            before_step()
            observations = list(map(np.ndarray.copy, envs.observations))
            recorder.observations += observations
            inputs = list(map(np.ndarray.astype, observations, dtypes)) if needs_cast else observations
            if has_memory:
                outputs = behaviour.act([*inputs, self.memory], time)
                self.memory = outputs.pop()
            else:
                outputs = behaviour.act(inputs, time)
            recorder.outputs += outputs

            rewards, ends, infos = envs.step(outputs[:action_parts], rows)
            recorder.rewards.extend(rewards)
            if infos:
                recorder.infos.append(infos)
            if not ends:
                continue
            recorder.ends += [(time, end) for end in ends]
            for end in ends:
                continues = on_episode_end(end, time)
                if not continues:
                    lengths[end.row] = time + 1
            rows = [row for row in rows if lengths[row] == 0]
            if not rows:
                break
        lengths[rows] = max_steps
        return lengths
