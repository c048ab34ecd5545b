"""Letting a user's function act, such as a heuristic or another library's model."""

import inspect
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tfrl.acting.behaviours import Behaviour, active_among
from tfrl.acting.collector import AgentInputs, Collector
from tfrl.acting.inputs import read_parts
from tfrl.common.errors import UsageError
from tfrl.common.types import Arrays, Nested
from tfrl.envs.batch import EnvBatch
from tfrl.envs.bounds import outside_box
from tfrl.envs.group import Events, Game
from tfrl.envs.skills import as_tuple


class _RawInputs(NamedTuple):
    input_dtypes: list[np.dtype]
    state_size: int = 0


class FunctionPlayer:
    """A `Player` that calls `function(observation)` for each step, or the `predict` of an object that has one.

    With a parameter named `state`, the function also returns its next state, and gets `None` at an episode's start.
    One named `action_mask` gets the mask.
    """

    def __init__(self, function: object) -> None:
        predict = getattr(function, "predict", function)
        if not callable(predict):
            raise UsageError(f"The policy must be a function from an observation to an action, not {function!r}.")
        self.function: Callable[..., Nested] = predict
        parameters = inspect.signature(predict).parameters
        self.has_state = "state" in parameters
        self.takes_mask = "action_mask" in parameters
        self.needs_mask = self.takes_mask and parameters["action_mask"].default is inspect.Parameter.empty

    def prepare(self, envs: EnvBatch, games_by_env: list[Sequence[Game]]) -> tuple[Collector[AgentInputs], Behaviour]:
        if self.needs_mask and not envs.task.has_masks:
            raise UsageError("The function needs an action_mask, and action_masks is off.")
        inputs = _RawInputs([array.dtype for array in envs.observations])
        return Collector(inputs, envs), _FunctionCalls(self, envs)


class _FunctionCalls:
    """A `Behaviour` that chooses each row's action where a policy would choose its noise."""

    def __init__(self, player: FunctionPlayer, envs: EnvBatch) -> None:
        self._player = player
        self._task = envs.task
        self._actions = [np.zeros((envs.size, *part.shape), part.action_dtype) for part in envs.task.actions.parts]
        for part, array in zip(envs.task.actions.parts, self._actions, strict=True):
            if part.is_discrete:  # a vector environment steps its idle rows too
                array[:] = part.starts.reshape(part.shape)
        self._states: dict[int, object] = {}

    def choose_noise(self, rows: slice, time: int, active: np.ndarray | None, observations: Arrays) -> None:
        for row in active_among(rows, active):
            action = self._call(row, [array[row - rows.start].copy() for array in observations])
            for array, values in zip(self._actions, self._checked(action), strict=True):
                array[row] = values

    def act(self, inputs: Arrays) -> Arrays:
        return list(map(np.ndarray.copy, self._actions))

    def episodes_ended(self, rows: np.ndarray, first_env: int, events: Events) -> None:
        for row in rows:
            self._states.pop(row, None)

    def _call(self, row: int, parts: Arrays) -> Nested:
        player = self._player
        observation = self._task.observations.join(parts)
        keywords: dict[str, object] = {}
        if (path := self._task.mask_path) is not None:
            (observation["observation"] if len(path) > 1 else observation)["action_mask"] = parts[-1]
        if player.takes_mask and self._task.has_masks:
            keywords["action_mask"] = parts[-1]
        if not player.has_state:
            return player.function(observation, **keywords)
        match player.function(observation, state=self._states.get(row), **keywords):
            case tuple((action, state)):
                self._states[row] = state
                return action
        raise UsageError("A function with a parameter named state must return the action and the next state.")

    def _checked(self, action: Nested) -> Arrays:
        task = self._task
        parts = task.actions.parts
        if not parts[0].path and parts[0].size == 1 and not isinstance(action, tuple) and np.size(action) == 1:
            action = np.reshape(action, parts[0].shape)
        try:
            given = read_parts(parts, action if task.one_of is None else as_tuple(action, task.one_of))
        except UsageError:
            given = None
        if given is not None and not given.batch_shape:
            arrays = [given.arrays[part.name] for part in parts]
            if task.one_of is not None or not any(map(np.any, map(outside_box, parts, arrays))):
                return [array[0] for array in arrays]
        raise UsageError(f"The function returned {action!r}, which is no action in {task.one_of or task.action_space}.")
