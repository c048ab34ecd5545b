"""The batches that hooks receive. Their arrays are NumPy's in Python, and tensors in compiled code."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.common.types import Array, Nested, Scalar
from tfrl.data.broadcast_check import is_column_broadcast_with_row
from tfrl.envs.infos import InfoColumn
from tfrl.ops.distributions import ValueDistribution
from tfrl.ops.masked import masked_sum
from tfrl.ops.random import Random

BatchT = TypeVar("BatchT", "Rollout", "Transitions")
#: The default of a field that tfrl fills in before a hook can read it, and whose type therefore leaves out `None`.
_FILLED_LATER: Any = None
#: The fields that do not have an entry for each step.
_PER_BATCH = ("valid_steps", "progress", "random", "infos", "rank_share", "state", "target_distribution")


class Rollout(NamedTuple):
    """Consecutive steps as `[environment, time, ...]`, with episodes end to end and padding at the tail.

    With several agents, each has a row. Change one with `batch._replace(rewards=...)`, and average with `batch.mean`.
    """

    #: Raw, and nested as the space is.
    observations: Nested
    #: As the policy chose them: discrete ones from 0, and Gaussian ones unclipped.
    actions: Nested
    rewards: Array
    #: At an episode's end, its true final observation.
    next_observations: Nested
    terminated: Array
    truncated: Array
    #: False for padding.
    mask: Array
    #: How many steps of the episode came before each one.
    episode_steps: Array
    #: The memory's state before the first step, `[environment, n]`.
    state: "Array | None" = None
    action_masks: "Array | None" = None
    next_action_masks: "Array | None" = None
    #: The number of steps that are not padding, averaged over ranks.
    valid_steps: Scalar = _FILLED_LATER
    #: The share of `total_steps` that was spent before this batch.
    progress: Scalar = _FILLED_LATER
    random: Random = _FILLED_LATER
    #: Free for `process_batch`: `[environment, time, ...]` tensors, which reach the losses.
    extras: dict[str, Nested] = _FILLED_LATER
    #: For each numeric key of `info`, its `values` and where it was `present`, if the trainer `needs_infos`.
    infos: dict[str, InfoColumn] | None = None
    # The on-policy family fills these in before the losses run, from the networks as they were when they acted.
    parameters: Array = _FILLED_LATER
    log_probs: Array = _FILLED_LATER
    values: Array = _FILLED_LATER
    advantages: Array = _FILLED_LATER
    returns: Array = _FILLED_LATER
    #: With an off-policy memory, its state before each step, `[environment, time, n]`.
    step_states: "Array | None" = None

    @property
    def starts(self) -> Array:
        """True at the first step of an episode."""
        return self.episode_steps == 0

    def mean(self, values: Array) -> tf.Tensor:
        """The mean of `[environment, time, ...]` over valid steps.

        Under MPI, the average of the ranks' results is the global mean.
        """
        tensor = tf.convert_to_tensor(values)
        if tuple(tensor.shape[:2]) != tuple(self.mask.shape):
            raise UsageError(f"batch.mean takes a value for each step, {tuple(self.mask.shape)}, not {tensor.shape}.")
        if is_column_broadcast_with_row(tensor, tuple(self.mask.shape), tf.nest.flatten(self)):
            raise UsageError(f"batch.mean got shape {tensor.shape}, from a last axis of 1. Drop that axis first.")
        values_per_step = np.float32(tensor.shape[2:].num_elements())
        return masked_sum(tf.cast(tensor, tf.float32), self.mask) / (self.valid_steps * values_per_step)

    def map_steps(self, function: Callable[[Array], Array]) -> "Rollout":
        """The batch with `function` applied to every array that has an entry for each step."""
        return _map_steps(function, self)


class Transitions(NamedTuple):
    """Replayed steps as `[batch, ...]`.

    Change one with `batch._replace(rewards=...)`, and average over it with `batch.mean`.
    """

    #: Raw, and nested as the space is. With memory, these and the next ones are `tfrl.Windows`.
    observations: Nested
    #: Flat and in [-1, 1], or for DQN an index from 0.
    actions: Array
    #: With `n_step`, the discounted sum over the steps up to `next_observations`.
    rewards: Array
    next_observations: Nested
    terminated: Array
    action_masks: "Array | None" = None
    next_action_masks: "Array | None" = None
    #: The share of `total_steps` that is spent.
    progress: Scalar = _FILLED_LATER
    random: Random = _FILLED_LATER
    #: Free for `process_batch`: `[batch, ...]` tensors, which reach the losses.
    extras: dict[str, Nested] = _FILLED_LATER
    #: What `critic_target` returned, clipped, or the mean of that. It is filled in before the losses run.
    targets: Array = _FILLED_LATER
    #: This rank's share of the minibatch, relative to an equal one.
    rank_share: float = 1.0
    #: γ to the power of the steps up to `next_observations`.
    discounts: Array = _FILLED_LATER
    #: How much each transition counts in `mean`: its importance weight, or 0 for padding. They average 1.
    weights: Array = _FILLED_LATER
    #: With priorities, where each transition lies in the replay.
    indices: "Array | None" = None
    #: What `critic_target` returned, clipped, if that was a distribution.
    target_distribution: ValueDistribution | None = None

    def mean(self, values: Array) -> tf.Tensor:
        """The mean over the batch, by its `weights`. Under MPI, the average of the ranks' results is the global one."""
        tensor = tf.cast(values, tf.float32)
        size = self.rewards.shape[0]
        if size > 1 and (
            size not in tensor.shape or is_column_broadcast_with_row(tensor, (size,), tf.nest.flatten(self))
        ):
            raise UsageError(
                f"batch.mean takes a value for each of {size} transitions, not shape {tensor.shape}. "
                "Combining [batch, 1] with [batch] gives [batch, batch], so drop the last axis first."
            )
        if size > 1 and self.weights is not None:
            later_axes = tensor.shape.rank - 1 - tensor.shape.as_list().index(size)
            tensor *= tf.reshape(self.weights, [size, *[1] * later_axes])
        return tf.reduce_mean(tensor) * self.rank_share

    def map_steps(self, function: Callable[[Array], Array]) -> "Transitions":
        """The batch with `function` applied to every array that has an entry for each transition."""
        return _map_steps(function, self)


def step_fields(batch: Rollout | Transitions) -> list[str]:
    """The names of the fields that are filled in, and have an entry for each step."""
    return [name for name, value in batch._asdict().items() if value is not None and name not in _PER_BATCH]


def _map_steps(function: Callable[[Array], Array], batch: BatchT) -> BatchT:
    def changed(values: Nested) -> Nested:
        return tf.nest.map_structure(lambda leaf: None if leaf is None else function(leaf), values)

    return batch._replace(**{name: changed(getattr(batch, name)) for name in step_fields(batch)})
