"""A copy of a policy that training does not change. With LiteRT it needs no TensorFlow, and so suits a worker."""

import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt

from tfrl.acting.inputs import InputFormat
from tfrl.acting.predictor import Predictor
from tfrl.common.errors import UsageError
from tfrl.common.stateful import Stateless
from tfrl.common.streams import PolicyNoise
from tfrl.common.types import Arrays, NamedArrays, Nested, NoiseSource
from tfrl.envs.task import Task

if TYPE_CHECKING:
    from tfrl.acting.actors import Actor


class FrozenPolicy(Stateless):
    """What `trainer.actor()` returns. Call it, or its `predict`, as you would `trainer.predict`.

        opponent = trainer.actor()
        action, state = opponent(observation)

    It is for one thread at a time.
    """

    def __init__(
        self,
        task: Task,
        format: InputFormat,
        noise_size: int,
        input_names: list[str],
        new_actor: Callable[[int], "Actor"],
        weights: Arrays,
        noise_source: NoiseSource,
    ) -> None:
        task = dataclasses.replace(task, compute_reward=None, compute_terminated=None)  # they hold an environment
        self._predictor = Predictor(task, format, noise_size)
        self._parts = task.observations.parts
        self._has_state = bool(format.state_size)
        self._input_names = input_names
        self._new_actor = new_actor
        self._weights = weights
        self._noise_source: NoiseSource | None = noise_source
        self._actors: dict[int, Actor] = {}

        # The inputs for one observation, which `_fill_one_row` writes.
        self._row = [np.zeros((1, *part.shape), dtype) for part, dtype in zip(self._parts, format.dtypes, strict=True)]
        self._row += [np.zeros((1, format.state_size), np.float32)] if self._has_state else []
        self._row.append(np.zeros((1, noise_size), np.float32))
        self._seen_parts = [(part, self._parts.index(part)) for part in task.policy_observations.parts]
        is_float32 = all(part.is_float and self._row[index].dtype == np.float32 for part, index in self._seen_parts)
        self._has_short_way = is_float32 and not (task.has_masks or task.is_trial or task.image_size)

    def predict(
        self,
        observation: Nested,
        state: npt.ArrayLike | None = None,
        deterministic: bool = True,
        action_mask: Nested = None,
        **previous: Nested,
    ) -> tuple[Nested, np.ndarray | None]:
        """The action and the next state. The arguments are those of `Trainer.predict`."""
        is_plain_call = deterministic and action_mask is None and not previous
        if is_plain_call and self._has_short_way and self._fill_one_row(observation, state):
            outputs = self._actor(1)(self._row)
            return self._predictor.action_in_row(outputs, 0), outputs[-1][0] if self._has_state else None
        if not deterministic and self._noise_source is None:
            raise UsageError("This copy of an actor has no exploration. Call it with deterministic=True.")
        noise_source = None if deterministic else self._noise_source
        return self._predictor.predict(self._act, observation, state, action_mask, previous, noise_source)

    __call__ = predict

    def __getstate__(self) -> dict[str, object]:
        """Exploration needs the trainer's networks, so a copy has only the noise of the policy's own distribution."""
        noise_source = self._noise_source if isinstance(self._noise_source, PolicyNoise) else None
        return vars(self) | {"_actors": {}, "_noise_source": noise_source}

    def _fill_one_row(self, observation: Nested, state: object) -> bool:
        """Take the inputs if they are finite arrays of the right shapes. Anything else gets the full checks."""
        for part, index in self._seen_parts:
            try:
                value = part.pick(observation) if part.path else observation
            except (KeyError, IndexError, TypeError):
                return False
            if not _fill(self._row[index], value):
                return False
        if state is not None:
            return self._has_state and _fill(self._row[-2], state)
        if self._has_state:
            self._row[-2][:] = 0
        return True

    def _act(self, inputs: NamedArrays) -> tuple[Arrays, np.ndarray | None]:
        inputs = inputs | {part.name: part.resize(inputs[part.name]) for part in self._parts}
        outputs = self._actor(len(inputs["noise"]))([inputs[name] for name in self._input_names])
        return outputs, outputs[-1] if self._has_state else None

    def _actor(self, batch_size: int) -> "Actor":
        if batch_size not in self._actors:
            self._actors = {size: actor for size, actor in self._actors.items() if size == 1}
            self._actors[batch_size] = self._new_actor(batch_size)
            self._actors[batch_size].load(self._weights)
        return self._actors[batch_size]


def _fill(row: np.ndarray, value: object) -> bool:
    if type(value) is not np.ndarray or value.shape != row.shape[1:] or value.dtype.kind != "f":
        return False
    row[0] = value
    return math.isfinite(np.vdot(row, row))
