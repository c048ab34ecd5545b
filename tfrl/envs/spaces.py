"""Nested spaces as flat lists of named parts."""

import copy
import functools
import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from gymnasium import Space, spaces

from tfrl.common.errors import UsageError
from tfrl.common.types import Array, Nested
from tfrl.envs.images import VECTOR, checked_layout, guess_layout

#: The keys and indices that lead to a part of a nested value.
Path = tuple[str | int, ...]
DiscreteSpace = spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
LeafSpace = spaces.Box | DiscreteSpace


class Part:
    """One array of a nested space: a vector, an image, or some discrete choices."""

    def __init__(
        self,
        name: str,
        path: Path,
        space: LeafSpace,
        image_size: tuple[int, int] | None = None,
        image_layout: str | None = None,
    ) -> None:
        self.name = name
        self.path = path
        self.space = space
        self.shape: tuple[int, ...] = space.shape or ()
        self.size = math.prod(self.shape)
        #: The dtype in which the environment gives or takes this part.
        self.env_dtype: np.dtype = np.dtype(space.dtype)
        self.is_discrete = isinstance(space, DiscreteSpace)
        self.is_float = self.env_dtype.kind == "f"
        if image_layout is not None:
            self.image_layout = checked_layout(image_layout, name, self.shape)
        else:
            self.image_layout = guess_layout(self.shape) if may_be_image(space) else VECTOR
        self.is_image = self.image_layout != VECTOR
        #: For each axis that is resized, the indices of the pixels that are kept.
        self.kept_pixels: dict[int, np.ndarray] = {}
        stored_shape = list(self.shape)
        if self.is_image and image_size:
            for axis, size in zip(self.picture_axes, image_size, strict=True):
                stored_shape[axis] = size
                if size != self.shape[axis]:
                    self.kept_pixels[axis] = ((np.arange(size) + 0.5) * self.shape[axis] / size).astype(np.int32)
        #: The shape after resizing, as batches and the replay hold it.
        self.stored_shape = tuple(stored_shape)

    @property
    def dtype(self) -> np.dtype:
        """The dtype in which the networks and the export take this part."""
        if self.is_image:
            return np.dtype("uint8")
        return np.dtype("float32" if self.is_float else "int64")

    @property
    def action_dtype(self) -> np.dtype:
        """The dtype in which an actor gives this part of an action."""
        return np.dtype("int32" if self.is_discrete else "float32")

    @property
    def box(self) -> spaces.Box:
        """The space of a part that is not discrete."""
        assert isinstance(self.space, spaces.Box)
        return self.space

    @property
    def picture_axes(self) -> tuple[int, int]:
        """The axes of an image's height and width."""
        return self.image_layout.index("h"), self.image_layout.index("w")

    @property
    def counts(self) -> np.ndarray:
        """How many values each discrete entry can take."""
        if isinstance(self.space, spaces.Discrete):
            return np.array([self.space.n], int)
        if isinstance(self.space, spaces.MultiDiscrete):
            return np.ravel(self.space.nvec).astype(int)
        return np.full(self.size, 2)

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
        """The number of features that a network sees of this part."""
        return int(self.counts.sum()) if self.is_one_hot else self.size

    @property
    def integer_range(self) -> tuple[np.ndarray | int, np.ndarray | int]:
        """The least and the largest value of each flat entry of a part that is not of floats."""
        if self.is_discrete:
            return self.starts, self.starts + self.counts - 1
        if self.env_dtype == np.bool_:
            return 0, 1
        limits = np.iinfo(self.env_dtype)
        return limits.min, limits.max

    def holds(self, array: np.ndarray) -> bool:
        """Whether `array` is whole numbers that this part, which is not of floats, can take."""
        return bool(self.holds_rows(array.reshape(-1, self.size)).all())

    def holds_rows(self, flat: np.ndarray) -> np.ndarray:
        """The same for each row of `[rows, entries]`."""
        low, high = self.integer_range
        is_held = (low <= flat) & (flat <= high)
        if flat.dtype.kind == "f":
            is_held &= flat == np.round(flat)
        return np.asarray(is_held.all(1))

    def pick(self, value: Nested) -> Nested:
        """This part of a nested value."""
        return functools.reduce(operator.getitem, self.path, value)

    def resize(self, array: np.ndarray) -> np.ndarray:
        """An image, or a batch of them, at the stored size."""
        for axis, kept in self.kept_pixels.items():
            array = np.take(array, kept, axis - len(self.shape))
        return array


class Layout:
    """The parts of a space, in order. It splits nested values into their parts, and joins them again."""

    def __init__(
        self,
        space: Space,
        root: str,
        image_size: tuple[int, int] | None = None,
        image_layouts: Sequence[str] | None = None,
    ) -> None:
        self.space = space
        leaves = dict(_leaves(space, root, ()))
        layouts = _layout_by_path(leaves, image_layouts)
        self.parts = [
            Part(_name(root, path), path, leaf, image_size, layouts.get(path)) for path, leaf in leaves.items()
        ]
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

    def without(self, paths: Sequence[Path]) -> "Layout":
        """The same parts, except those under these keys of Dicts."""
        layout = copy.copy(self)
        layout.space = functools.reduce(space_without, paths, self.space)
        layout.parts = [part for part in self.parts if not any(part.path[: len(path)] == path for path in paths)]
        return layout

    def split(self, value: Nested) -> list[Array]:
        """The parts of a nested value."""
        return [part.pick(value) for part in self.parts]

    def join(self, parts: Sequence[object]) -> Nested:
        """The nested value with these parts."""
        return _nest(self.space, iter(parts))

    def map(self, function: Callable[[Array], Array], value: Nested) -> Nested:
        """The nested value with `function` applied to each part."""
        return self.join([function(part) for part in self.split(value)])


def space_without(space: Space, path: Path) -> Space:
    """A nested Dict without the entry at `path`."""
    assert isinstance(space, spaces.Dict)
    key, *rest = path
    entries = dict(space.spaces)
    if rest:
        entries[str(key)] = space_without(entries[str(key)], tuple(rest))
    else:
        del entries[str(key)]
    return spaces.Dict(list(entries.items()))


def may_be_image(space: Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) >= 2


def _layout_by_path(leaves: dict[Path, LeafSpace], layouts: Sequence[str] | None) -> dict[Path, str]:
    """Match the `image_layout` setting to the arrays that it can describe."""
    if layouts is None:
        return {}
    paths = [path for path, leaf in leaves.items() if may_be_image(leaf)]
    if not paths:
        raise UsageError("image_layout would be ignored: no observation is a uint8 Box of several axes. Remove it.")
    if len(layouts) == 1:
        return dict.fromkeys(paths, layouts[0])
    if len(layouts) != len(paths):
        raise UsageError(
            f"image_layout has {len(layouts)} values, and the observations have {len(paths)} uint8 arrays."
        )
    return dict(zip(paths, layouts, strict=True))


def _nest(space: Space, parts: Iterator[object]) -> Nested:
    if type(space) is spaces.Box:  # the usual case, without the slow checks against abstract classes
        return next(parts)
    if isinstance(space, spaces.Dict):
        return {key: _nest(inner, parts) for key, inner in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(inner, parts) for inner in space.spaces)
    return next(parts)


def _leaves(space: Space, root: str, path: Path) -> Iterator[tuple[Path, LeafSpace]]:
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        children = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, inner in children:
            yield from _leaves(inner, root, (*path, key))
    elif isinstance(space, LeafSpace) and 0 not in (space.shape or ()):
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
