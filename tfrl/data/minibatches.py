"""Dividing a rollout into minibatches: planned in NumPy, and gathered in the compiled update."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.data.batches import Random, Rollout, bucket, map_steps
from tfrl.distributed.communicator import Communicator


class Plan(NamedTuple):
    """The minibatches of every pass. All ranks take the same number of steps."""

    #: [pass, minibatch]: the seed of each step's randomness.
    seeds: Any
    #: The minibatches in use in each pass. The arrays have room for more, to keep their shapes.
    length: Any
    #: [pass, minibatch, n]: flat steps or whole rows, with -1 for none. `None` stands for the whole rollout.
    indices: Any = None
    #: [pass, minibatch]: valid steps, averaged over ranks.
    counts: Any = None


def whole_batch(passes: int, rng: np.random.Generator) -> Plan:
    return Plan(rng.integers(2**62, size=(max(passes, 1), 1)), np.int32(1))


def plan_minibatches(
    mask: np.ndarray,
    passes: int,
    size: int,
    by_rows: bool,
    num_envs: int,
    rng: np.random.Generator,
    communicator: Communicator,
) -> Plan:
    """Shuffle the valid steps, or the rows, into minibatches of at most `size` units over all ranks."""
    rows, length = mask.shape
    most = -(-num_envs * (1 if by_rows else length) // size) if size else 1
    if most == 1 or not passes:
        return whole_batch(passes, rng)
    units = np.arange(rows) if by_rows else np.flatnonzero(mask)
    steps_in = np.append(mask.sum(1) if by_rows else mask.ravel(), 0)
    shares = communicator.sum(len(units) * (np.arange(communicator.size) == communicator.rank))
    used = -(-int(shares.sum()) // size)
    room = bucket(-(-len(units) // used), -(-size * rows // num_envs))

    order = np.full((passes, room * used), -1, np.int32)
    order[:, : len(units)] = rng.permuted(np.tile(units, (passes, 1)), axis=1)
    indices = np.full((passes, most, room), -1, np.int32)
    # Units are dealt out like cards, each rank going on where the one before stopped, so no minibatch is empty.
    indices[:, :used] = np.roll(order.reshape(passes, room, used).swapaxes(1, 2), shares[: communicator.rank].sum(), 1)
    counts = communicator.mean(steps_in[indices].sum(-1).astype(np.float32))
    return Plan(rng.integers(2**62, size=(passes, most)), np.int32(used), indices, counts)


def minibatch(batch: Rollout, plan: Plan, epoch: tf.Tensor, index: tf.Tensor) -> Rollout:
    """One minibatch: whole rows if there is memory, and otherwise single steps as `[steps, 1, ...]`."""

    def entry(table: tf.Tensor) -> tf.Tensor:
        # Not a slice: a kernel that is passed a slice's bounds is compiled again for each value of them.
        return tf.gather_nd(table, tf.stack([epoch, index]))

    batch = batch._replace(random=Random(entry(plan.seeds)))
    if plan.indices is None:
        return batch
    chosen = entry(plan.indices)
    places = tf.maximum(chosen, 0)
    if batch.state is None:
        batch = map_steps(lambda x: tf.gather(tf.reshape(x, [-1, 1, *x.shape[2:]]), places), batch)
    else:
        batch = map_steps(lambda x: tf.gather(x, places), batch)._replace(state=tf.gather(batch.state, places))
    return batch._replace(mask=batch.mask & (chosen >= 0)[:, None], count=entry(plan.counts))
