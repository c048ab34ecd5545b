"""Nested spaces as flat lists of named parts."""

import functools
import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from tfrl.config.errors import UsageError

Path = tuple[Any, ...]
DISCRETE = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Part:
    """One array of a nested space: a vector, an image, or some discrete choices."""

    def __init__(self, name: str, path: Path, space: Any, image_size: tuple[int, int] | None = None) -> None:
        self.name, self.path, self.space = name, path, space
        self.shape: tuple[int, ...] = space.shape
        self.size = math.prod(self.shape)
        self.is_discrete = isinstance(space, DISCRETE)
        self.is_float = np.issubdtype(space.dtype, np.floating)
        self.is_image = (
            not self.is_discrete and space.dtype == np.uint8 and 2 <= len(self.shape) <= 4
            and sorted(self.shape)[-2] >= 3
        )  # fmt: skip
        #: The dtype in which the networks and the export take this part.
        self.dtype = np.dtype("uint8" if self.is_image else "float32" if self.is_float else "int64")
        #: For each axis that is resized, the pixels that are kept.
        self.kept: dict[int, np.ndarray] = {}
        if self.is_image and image_size:
            for axis, size in zip(self.picture_axes, image_size, strict=True):
                if size != self.shape[axis]:
                    self.kept[axis] = ((np.arange(size) + 0.5) * self.shape[axis] / size).astype(np.int32)
        self.stored_shape = tuple(len(self.kept.get(axis, range(n))) for axis, n in enumerate(self.shape))

    @property
    def picture_axes(self) -> tuple[int, int]:
        """The axes of an image's height and width. A stack of frames, or the fewest entries, are channels."""
        channels_first = len(self.shape) == 3 and self.shape[0] < self.shape[2] and self.shape[0] < self.shape[1]
        return (1, 2) if channels_first or len(self.shape) == 4 else (0, 1)

    @property
    def counts(self) -> np.ndarray:
        """How many values each discrete entry can take."""
        if isinstance(self.space, spaces.MultiBinary):
            return np.full(self.size, 2)
        return np.ravel(self.space.n if isinstance(self.space, spaces.Discrete) else self.space.nvec).astype(int)

    @property
    def starts(self) -> np.ndarray:
        """The least value of each discrete entry."""
        return np.broadcast_to(np.ravel(getattr(self.space, "start", 0)), [self.size]).astype(int)

    @property
    def is_one_hot(self) -> bool:
        """Whether networks see this part one-hot. MultiBinary is 0 or 1 already."""
        return isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete)

    @property
    def encoded_size(self) -> int:
        return int(self.counts.sum()) if self.is_one_hot else self.size

    def holds(self, array: np.ndarray) -> bool:
        """Whether `array` is whole numbers that this part, which is not of floats, can take."""
        flat = array.reshape(-1, self.size)
        low, high = (
            (self.starts, self.starts + self.counts - 1)
            if self.is_discrete
            else (0, 255)
            if self.is_image
            else (-np.inf, np.inf)
        )
        return bool(np.all((low <= flat) & (flat <= high) & (flat == np.round(flat))))

    def pick(self, value: Any) -> Any:
        """This part of a nested value."""
        return functools.reduce(operator.getitem, self.path, value)

    def shrink(self, array: np.ndarray) -> np.ndarray:
        """One image at its stored size."""
        for axis, kept in self.kept.items():
            array = np.take(array, kept, axis)
        return array


class Layout:
    """The parts of a space, in order, and the way between them and nested values."""

    def __init__(self, space: Space, root: str, image_size: tuple[int, int] | None = None) -> None:
        self.space = space
        self.parts = [Part(_name(root, path), path, leaf, image_size) for path, leaf in _leaves(space, root, ())]
        paths: dict[str, Path] = {}
        for part in self.parts:
            if paths.setdefault(part.name, part.path) != part.path:
                raise UsageError(
                    f"{_label(root, paths[part.name])} and {_label(root, part.path)} would both be named "
                    f"{part.name} in the export. Rename one of the keys."
                )

    @property
    def mask_size(self) -> int:
        """Entries of an action mask: one for each value of each discrete entry."""
        return int(sum(part.counts.sum() for part in self.parts if part.is_discrete))

    def split(self, value: Any) -> list[Any]:
        """The parts of a nested value."""
        return [part.pick(value) for part in self.parts]

    def join(self, parts: Sequence[Any]) -> Any:
        """The nested value with these parts."""
        return _nest(self.space, iter(parts))

    def map(self, function: Callable[[Any], Any], value: Any) -> Any:
        return self.join([function(part) for part in self.split(value)])


def _nest(space: Space, parts: Iterator[Any]) -> Any:
    if type(space) is spaces.Box:  # the usual case, without the slow checks against abstract classes
        return next(parts)
    if isinstance(space, spaces.Dict):
        return {key: _nest(inner, parts) for key, inner in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(inner, parts) for inner in space.spaces)
    return next(parts)


def _leaves(space: Space, root: str, path: Path) -> Iterator[tuple[Path, Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        children = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, inner in children:
            yield from _leaves(inner, root, (*path, key))
    elif isinstance(space, (spaces.Box, *DISCRETE)) and 0 not in (space.shape or ()):
        yield path, space
    else:
        raise UsageError(
            f"{_label(root, path)} is {space}, which tfrl does not support. Wrap the environment so that it uses "
            "Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of those, none of them empty."
        )


def _name(root: str, path: Path) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", "_".join(filter(None, [root, *map(str, path)])))


def _label(root: str, path: Path) -> str:
    return root + "".join(f"[{key!r}]" for key in path)


def float32_bounds(box: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """The flat bounds of a Box in float32, rounded inward so that they lie within it."""
    largest = np.finfo(np.float32).max
    low, high = (np.clip(bound.astype(np.float64).ravel(), -largest, largest) for bound in (box.low, box.high))
    low32, high32 = low.astype(np.float32), high.astype(np.float32)
    return (
        np.where(low32 < low, np.nextafter(low32, largest), low32),
        np.where(high32 > high, np.nextafter(high32, -largest), high32),
    )


def is_bounded(box: spaces.Box) -> np.ndarray:
    """Which flat entries have real bounds. Environments write float32's largest value for no bound."""
    return np.maximum(*np.abs(float32_bounds(box))) < 1e30
