"""Actions as environments take them."""

from collections.abc import Callable, Sequence

import numpy as np
from gymnasium import spaces

from tfrl.common.types import Arrays, Nested
from tfrl.envs.spaces import Layout, Part


def action_splitter(layout: Layout) -> Callable[[Arrays], Sequence[Nested] | np.ndarray]:
    """A function from the parts of a batch of actions to one action for each row, as copies in the space's types."""

    def split_nested(parts: Arrays) -> list[Nested]:
        columns = [_in_env_type(part, array) for part, array in zip(layout.parts, parts, strict=True)]
        # The ellipsis keeps a Box of shape () an array.
        return [
            layout.join([column[row] if isinstance(column, list) else column[row, ...] for column in columns])
            for row in range(len(parts[0]))
        ]

    first = layout.parts[0]
    if isinstance(layout.space, spaces.Discrete):
        return lambda parts: parts[0].tolist()
    if first.shape and not first.path:
        return lambda parts: parts[0].astype(first.env_dtype)
    return split_nested


def _in_env_type(part: Part, array: np.ndarray) -> list[int] | np.ndarray:
    return array.tolist() if type(part.space) is spaces.Discrete else array.astype(part.env_dtype)
