"""Dicts and tuples of arrays that have a row for each step."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from tfrl.common.errors import UsageError
from tfrl.common.types import Nested


def as_arrays(name: str, value: Nested) -> Nested:
    """Nested numeric arrays, from those or from a list with a nested value for each step."""
    if isinstance(value, list) and value and isinstance(value[0], Mapping | tuple):
        value = _by_entry(name, value)
    if isinstance(value, Mapping) and value:
        return {key: as_arrays(f"{name}[{key!r}]", inner) for key, inner in value.items()}
    if isinstance(value, tuple) and value and not np.isscalar(value[0]):
        return tuple(as_arrays(f"{name}[{index}]", inner) for index, inner in enumerate(value))
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O":  # as from a data frame with columns of several types
            array = np.array(array.tolist(), np.float64)
    except (ValueError, TypeError):
        raise UsageError(f"The dataset's {name} must be numbers in rows of one shape.{_first_odd_row(value)}") from None
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise UsageError(
            f"The dataset's {name} must be numbers with a row for each step, not {array.dtype}{array.shape}."
        )
    return array


def named_leaves(name: str, value: Nested) -> Iterator[tuple[str, np.ndarray]]:
    """Each array, with a name such as `observations['price']`."""
    if isinstance(value, np.ndarray):
        yield name, value
        return
    for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from named_leaves(f"{name}[{key!r}]", inner)


def map_leaves(function: Callable[..., np.ndarray], *values: Nested) -> Nested:
    """`function` of the corresponding arrays of some values that are nested alike."""
    if isinstance(values[0], Mapping):
        return {key: map_leaves(function, *(value[key] for value in values)) for key in values[0]}
    if isinstance(values[0], tuple):
        return tuple(map_leaves(function, *inner) for inner in zip(*values, strict=True))
    return function(*values)


def _by_entry(name: str, rows: list[Nested]) -> Nested:
    """A list of dicts as a dict of lists, and likewise for tuples."""
    is_dict = isinstance(rows[0], Mapping)
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping if is_dict else tuple) or len(row) != len(rows[0]):
            raise UsageError(f"Row {number} of the dataset's {name} is nested otherwise than row 0.")
        if is_dict and set(row) != set(rows[0]):
            raise UsageError(f"Row {number} of the dataset's {name} has other keys than row 0.")
    if is_dict:
        return {key: [row[key] for row in rows] for key in rows[0]}
    return tuple(map(list, zip(*rows, strict=True)))


def _first_odd_row(rows: Nested) -> str:
    shapes = (np.asarray(row, object).shape for row in rows)
    first = next(shapes)
    odd = next((number for number, shape in enumerate(shapes, 1) if shape != first), None)
    return "" if odd is None else f" Row {odd} has another shape than row 0."
