"""A network's outputs for a rollout's next observations, most of which are known from the following step."""

import math
from collections.abc import Callable

import tensorflow as tf

from tfrl.common.types import Nested
from tfrl.data.batches import Rollout

#: With fewer numbers than this in a rollout's observations, a second pass costs less than compiling the loop here.
LEAST_NUMBERS = 2**15
#: The observations that are not known go through the network in pieces of this share of the rollout.
PIECE_SHARE = 1 / 16


def can_reuse_outputs(batch: Rollout) -> bool:
    """Whether `next_outputs` is right for the batch, and pays."""
    numbers = sum(math.prod(part.shape) for part in tf.nest.flatten(batch.observations))
    return batch.state is None and numbers >= LEAST_NUMBERS


def next_outputs(network: Callable[[Nested], tf.Tensor], batch: Rollout, outputs: tf.Tensor) -> tf.Tensor:
    """What a network without memory gives for each valid step's next observation, from its `outputs` for each step."""
    steps = math.prod(batch.mask.shape)
    piece_size = math.ceil(steps * PIECE_SHARE)
    is_unknown = tf.reshape(batch.mask & ~_is_followed_by_next_observation(batch), [steps])
    pieces = _indices_in_pieces(is_unknown, piece_size)
    unknown_count = tf.reduce_sum(tf.cast(is_unknown, tf.int32))

    def fill_in(piece: tf.Tensor, results: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        indices = tf.gather(pieces, piece)
        observations = tf.nest.map_structure(
            lambda part: tf.gather(tf.reshape(part, [steps, *part.shape[2:]]), indices), batch.next_observations
        )
        return piece + 1, tf.tensor_scatter_nd_update(results, indices[:, None], network(observations))

    following = tf.reshape(tf.roll(outputs, -1, 1), [steps, -1])
    _, results = tf.while_loop(lambda piece, _: piece * piece_size < unknown_count, fill_in, (0, following))
    return tf.reshape(results, outputs.shape)


def _is_followed_by_next_observation(batch: Rollout) -> tf.Tensor:
    """This compares values and not the ends of episodes, since `process_batch` may have changed either."""
    is_equal = [
        tf.reduce_all(next_part[:, :-1] == part[:, 1:], axis=list(range(2, len(part.shape))))
        for part, next_part in zip(*map(tf.nest.flatten, (batch.observations, batch.next_observations)), strict=True)
    ]
    return tf.pad(tf.reduce_all(is_equal, 0), [[0, 0], [0, 1]])


def _indices_in_pieces(is_chosen: tf.Tensor, piece_size: int) -> tf.Tensor:
    """The chosen indices and then zeros, as `[piece, piece_size]`. Unlike that of `tf.where`, the shape is fixed."""
    (size,) = is_chosen.shape
    ones = tf.cast(is_chosen, tf.int32)
    places = tf.cumsum(ones, exclusive=True)
    room = math.ceil(size / piece_size) * piece_size
    return tf.reshape(tf.scatter_nd(places[:, None], ones * tf.range(size), [room]), [-1, piece_size])
