"""Dividing a rollout into minibatches. They are planned in NumPy, and gathered in the compiled update."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.common.types import Array, Scalar
from tfrl.data.batches import Rollout
from tfrl.data.padding import bucket
from tfrl.distributed.communicator import Communicator
from tfrl.ops.loops import repeat
from tfrl.ops.random import Random

#: The index that fills the unused places of a minibatch.
PADDING_INDEX = -1


class Plan(NamedTuple):
    """The minibatches of every pass over a rollout. All ranks take the same number of steps.

    `Trainer.plan_minibatches` makes one, and `Trainer.for_each_minibatch` follows it.
    """

    #: [pass, minibatch]: the seed of each minibatch's `random`.
    seeds: Array
    #: The minibatches in use in each pass. The arrays have room for more, so that their shapes stay the same.
    minibatch_count: Scalar
    #: [pass, minibatch, n]: the indices of flat steps or of whole rows. `None` stands for the whole rollout.
    indices: "Array | None" = None
    #: [pass, minibatch]: the valid steps, averaged over ranks.
    valid_steps: "Array | None" = None


def share_of_minibatch(batch_size: int, ranks: Communicator, window: int = 1) -> tuple[int, float]:
    """How many of a minibatch's transitions are this rank's, in whole windows, and that as `Transitions.rank_share`."""
    if batch_size < ranks.size * window:
        raise UsageError(f"{ranks.size} workers cannot share batch_size={batch_size}. Raise it.")
    own_size = len(ranks.share(batch_size // window)) * window
    return own_size, own_size * ranks.size / batch_size


def plan_minibatches(
    mask: np.ndarray,
    passes: int,
    size: int,
    by_rows: bool,
    total_rows: int,
    rng: np.random.Generator,
    communicator: Communicator,
) -> Plan:
    """Shuffle units into minibatches of at most `size` over all ranks. A unit is a valid step, or a whole row."""
    rows, length = mask.shape
    max_units = total_rows if by_rows else total_rows * length
    max_minibatches = math.ceil(max_units / size) if size else 1
    if max_minibatches == 1 or not passes:
        return Plan(rng.integers(2**62, size=(max(passes, 1), 1)), np.int32(1))

    units = np.arange(rows) if by_rows else np.flatnonzero(mask)
    units_by_rank = np.zeros(communicator.size, int)
    units_by_rank[communicator.rank] = len(units)
    units_by_rank = communicator.sum(units_by_rank)
    minibatch_count = math.ceil(units_by_rank.sum() / size)
    units_per_minibatch = math.ceil(len(units) / minibatch_count)
    usual_size = math.ceil(size * rows / total_rows)
    padded_size = bucket(units_per_minibatch, usual_size)

    shuffled = np.full((passes, padded_size * minibatch_count), PADDING_INDEX, np.int32)
    shuffled[:, : len(units)] = rng.permuted(np.tile(units, (passes, 1)), axis=1)
    # Units are dealt out like cards, and each rank continues where the one before stopped. So no minibatch is empty.
    dealt = shuffled.reshape(passes, padded_size, minibatch_count).swapaxes(1, 2)
    indices = np.full((passes, max_minibatches, padded_size), PADDING_INDEX, np.int32)
    indices[:, :minibatch_count] = np.roll(dealt, units_by_rank[: communicator.rank].sum(), 1)

    steps_in_unit = mask.sum(1) if by_rows else mask.ravel()
    own_steps = np.where(indices == PADDING_INDEX, 0, steps_in_unit[indices]).sum(-1)
    valid_steps = communicator.mean(own_steps.astype(np.float32))
    return Plan(rng.integers(2**62, size=(passes, max_minibatches)), np.int32(minibatch_count), indices, valid_steps)


def for_each_minibatch(
    batch: Rollout, plan: Plan, step: Callable[[Rollout], object], stop: Callable[[], tf.Tensor] | None = None
) -> tf.Tensor:
    """Call `step` on each minibatch, and ask `stop` after each pass. Returns the number of passes made."""
    passes = plan.seeds.shape[0]

    def should_continue(pass_index: tf.Tensor, stopped: tf.Tensor) -> tf.Tensor:
        return (pass_index < passes) & ~stopped

    def make_pass(pass_index: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        repeat(plan.minibatch_count, lambda index: step(_minibatch(batch, plan, pass_index, index)))
        stopped = tf.constant(False) if stop is None else stop()
        return pass_index + 1, stopped

    start = (tf.constant(0), tf.constant(False))
    passes_made, _ = tf.while_loop(should_continue, make_pass, start, parallel_iterations=1)
    return passes_made


def _minibatch(batch: Rollout, plan: Plan, pass_index: tf.Tensor, index: tf.Tensor) -> Rollout:
    """Whole rows if there is memory, and otherwise single steps as `[steps, 1, ...]`."""

    def look_up(table: tf.Tensor) -> tf.Tensor:
        # With a slice, XLA could take the indices for constants, and compile again for each value of them.
        return tf.gather_nd(table, tf.stack([pass_index, index]))

    batch = batch._replace(random=Random(look_up(plan.seeds)))
    if plan.indices is None:
        return batch.map_steps(tf.identity)  # tensors of the loop's own graph, which `batch.mean` can recognise
    units = look_up(plan.indices)
    safe_units = tf.maximum(units, 0)
    if batch.state is None:
        batch = batch.map_steps(lambda x: tf.gather(tf.reshape(x, [-1, 1, *x.shape[2:]]), safe_units))
    else:
        batch = batch.map_steps(lambda x: tf.gather(x, safe_units))._replace(state=tf.gather(batch.state, safe_units))
    mask = batch.mask & (units != PADDING_INDEX)[:, None]
    return batch._replace(mask=mask, valid_steps=look_up(plan.valid_steps))
