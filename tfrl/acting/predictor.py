"""`predict`, around any function that acts on named arrays. It needs no TensorFlow."""

from collections.abc import Callable, Mapping

import numpy as np
import numpy.typing as npt

from tfrl.acting.inputs import InputFormat, InputReader
from tfrl.common.types import Arrays, NamedArrays, Nested, NoiseSource
from tfrl.envs.skills import as_one_of
from tfrl.envs.task import Task

#: From the agent's inputs and the `noise`, to the parts of the action and any next state.
Act = Callable[[NamedArrays], tuple[Arrays, np.ndarray | None]]


class Predictor:
    def __init__(self, task: Task, format: InputFormat, noise_size: int) -> None:
        self.reader = InputReader(task, format)
        self._task = task
        self._wanted = {part.name for part in task.policy_observations.parts}
        self._noise_size = noise_size

    def predict(
        self,
        act: Act,
        observation: Nested,
        state: npt.ArrayLike | None,
        mask: Nested,
        previous: Mapping[str, Nested],
        noise_source: NoiseSource | None,
    ) -> tuple[Nested, np.ndarray | None]:
        """The action in the environment's own types, and the next state."""
        task = self._task
        inputs = self.reader.read(observation, state, previous, self._wanted)
        if noise_source is None:
            noise = np.zeros((inputs.rows, self._noise_size), np.float32)
        else:
            noise = noise_source([inputs.arrays[part.name] for part in task.observations.parts])
        arrays, next_state = act(inputs.arrays | self.reader.read_mask(mask, inputs) | {"noise": noise})
        if not inputs.batch_shape:
            return self.action_in_row(arrays, 0), None if next_state is None else next_state[0]
        if task.one_of is not None:  # its actions have different shapes, so a batch of them is a list
            return [self.action_in_row(arrays, row) for row in range(inputs.rows)], next_state
        parts = zip(task.actions.parts, arrays, strict=False)
        return task.actions.join([array.astype(part.env_dtype) for part, array in parts]), next_state

    def action_in_row(self, arrays: Arrays, row: int) -> Nested:
        """One action, from a batch for each of its parts."""
        layout = self._task.actions
        values = []
        for part, array in zip(layout.parts, arrays):  # noqa: B905 (the keyword would slow every call)
            batch = array.astype(part.env_dtype, copy=False)
            values.append(batch[row] if part.is_discrete else batch[row, ...])  # a Box of shape () stays an array
        action = layout.join(values) if layout.parts[0].path else values[0]
        return action if self._task.one_of is None else as_one_of(action)
