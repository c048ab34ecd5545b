"""Padding rollouts to a few lengths. Each new shape of a batch compiles the update again."""

import numpy as np
import tensorflow as tf

from tfrl.data.batches import Rollout
from tfrl.ops import masked


def bucket(size: int, base: int) -> int:
    """The least of `base` × (1, 1.5, 2, 3, 4, 6, ...) that holds `size`."""
    while size > base:
        if size <= base * 3 // 2:
            return base * 3 // 2
        base *= 2
    return base


def padded_length(length: int, rollout_steps: int, time_limit: int | None) -> int:
    """The bucket for a rollout that ran on past `rollout_steps`, but no longer than the time limit allows."""
    padded = bucket(length, rollout_steps)
    if time_limit is None:
        return padded
    longest_possible = rollout_steps - 1 + time_limit
    return min(padded, longest_possible) if length <= longest_possible else padded


def pad_steps(array: np.ndarray, length: int) -> np.ndarray:
    """An array of `[row, time, ...]` with zeros up to `length` steps."""
    if array.shape[1] == length:
        return array
    padded = np.zeros((len(array), length, *array.shape[2:]), array.dtype)
    padded[:, : array.shape[1]] = array
    return padded


def pad_to(rollout: Rollout, length: int) -> Rollout:
    """A NumPy rollout with padding up to `length` steps."""
    if rollout.mask.shape[1] == length:
        return rollout
    infos = rollout.infos and tf.nest.map_structure(lambda array: pad_steps(array, length), rollout.infos)
    return rollout.map_steps(lambda array: pad_steps(array, length))._replace(infos=infos)


def zero_padding(rollout: Rollout) -> Rollout:
    """A rollout of tensors with zeros in its padding, so that whatever was there reaches no gradient."""

    def zero(values: tf.Tensor) -> tf.Tensor:
        is_image = values.dtype == tf.uint8  # which is large, and cannot hold NaN
        return values if is_image else masked.zero_padding(values, rollout.mask)

    return rollout.map_steps(zero)
