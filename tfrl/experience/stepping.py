"""Between environments and the actor's arrays, at the least cost for each step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.config.errors import UsageError
from tfrl.envs.make import OLD_GYM
from tfrl.envs.masks import MaskReader
from tfrl.envs.spaces import Layout, Part
from tfrl.experience.agent import Agent


class Senses:
    """What some environments show now: an array for each part of the observation, then their masks."""

    def __init__(self, agent: Agent, count: int, own_dtypes: bool = False) -> None:
        self.parts = agent.observations.parts
        self._masks = MaskReader(agent.actions) if agent.masked else None
        self.arrays = [
            np.zeros((count, *part.stored_shape), part.space.dtype if own_dtypes else part.dtype) for part in self.parts
        ]
        self._dtypes = [part.dtype for part in self.parts]
        self._targets = [
            (array, part.path[0] if len(part.path) == 1 and not part.kept else None, part)
            for array, part in zip(self.arrays, self.parts, strict=True)
        ]
        if self._masks:
            self.arrays.append(np.ones((count, self._masks.size), bool))
            self._dtypes.append(np.dtype(bool))
        #: The one array, where an observation can be written straight into it.
        self.plain = (
            self.arrays[0] if len(self.arrays) == 1 and not self.parts[0].path and not self.parts[0].kept else None
        )

    def write(self, index: int, observation: Any, env: Any, info: dict[str, Any], final: bool = False) -> None:
        for array, key, part in self._targets:
            array[index] = part.shrink(part.pick(observation)) if key is None else observation[key]
        if self._masks:
            self.arrays[-1][index] = self._masks.read(env, info, final)

    def reset(self, index: int, env: Any, seed: int | None = None) -> None:
        """Start an episode. A seeded start is also checked against the API and the space."""
        result = env.reset(seed=seed)
        if seed is not None:
            self._check(result)
        self.write(index, result[0], env, result[1])

    def inputs(self) -> list[np.ndarray]:
        """Copies for the actor."""
        return list(map(np.ndarray.astype, self.arrays, self._dtypes))

    def row(self, index: int) -> list[np.ndarray]:
        return [np.array(array[index]) for array in self.arrays]

    def _check(self, result: Any) -> None:
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise UsageError(OLD_GYM)
        for part in self.parts:
            try:
                shape: Any = np.shape(part.pick(result[0]))
            except (KeyError, IndexError, TypeError):
                shape = "nothing"
            if shape != part.shape and not (shape == () and part.size == 1):
                raise UsageError(
                    f"The environment's reset gave {shape} for {part.name}, whose space has the shape {part.shape}. "
                    "Make observation_space match the observations."
                )


def each_action(layout: Layout, parts: Sequence[np.ndarray]) -> Any:
    """One action for each row of `parts`, as copies in the space's own types."""
    first = layout.parts[0]
    if not first.path and (first.shape or first.is_discrete):
        return _copied(first, parts[0])
    columns = list(map(_copied, layout.parts, parts))  # stored parts and the state may follow, and are left
    rows = range(len(columns[0]))
    return [layout.join([c[row] if type(c) is list else c[row, ...] for c in columns]) for row in rows]


def _copied(part: Part, array: np.ndarray) -> Any:
    return array.tolist() if type(part.space) is spaces.Discrete else array.astype(part.space.dtype)


def success_of(info: dict[str, Any]) -> float:
    """Whether an episode's final `info` reports success, or NaN if it does not say."""
    return float(info.get("is_success", info.get("success", np.nan)))
