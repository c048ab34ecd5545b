"""SNAIL (Mishra et al., 2018): temporal convolutions and causal attention."""

import math

import keras
import numpy as np
import tensorflow as tf

from tfrl.models.memory import Memory

EMBEDDING_SIZE = 32


class Snail(Memory):
    """A linear layer, two blocks of dilated gated convolutions, and one head of attention.

    Each layer appends its output to its input. The state caches what later steps need: each
    convolution's last `dilation` contributions, and the keys and values of `length` steps, newest
    first. So a step computes only its own column.
    """

    def __init__(self, length: int, filters: int) -> None:
        super().__init__()
        self.length = length
        self.filters = filters
        self.dilations = [2**layer for layer in range(max(1, math.ceil(math.log2(length))))] * 2
        self.embedding = keras.layers.Dense(EMBEDDING_SIZE)
        # A kernel of size 2 for the tanh and the gate: what this step adds now, and `dilation` steps later.
        self.convolutions = [keras.layers.Dense(4 * filters) for _ in self.dilations]
        self.attention = keras.layers.Dense(3 * filters)
        self._entry = 2 * filters + 1  # a key, a value, and 1 to show that the entry is filled
        self._sizes = [2 * filters * dilation for dilation in self.dilations] + [length * self._entry]
        self.state_size = sum(self._sizes)

    def call(self, features: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        *queues, cache = tf.split(state, self._sizes, -1)
        stream = self.embedding(features)
        width = 2 * self.filters
        next_queues = []
        for convolution, queue in zip(self.convolutions, queues, strict=True):
            now, later = tf.split(convolution(stream), 2, -1)
            stream = _append_gated(stream, now + queue[:, -width:])
            next_queues.append(tf.concat([later, queue], -1)[:, :-width])
        query, key, value = tf.split(self.attention(stream), 3, -1)
        cache = tf.concat([key, value, tf.ones_like(key[:, :1]), cache], -1)
        entries = tf.reshape(cache, [-1, self.length + 1, self._entry])
        keys, values, filled = tf.split(entries, [self.filters, self.filters, 1], -1)
        read = self._attend(query[:, None], keys, values, tf.transpose(filled, [0, 2, 1]) > 0)
        return tf.concat([stream, read[:, 0]], -1), tf.concat([*next_queues, cache[:, : -self._entry]], -1)

    def unroll(self, features: tf.Tensor, starts: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        """All steps at once. Rows begin with the start of an episode, so `state` is zero."""
        length = starts.shape[1]
        episodes = tf.cumsum(tf.cast(starts, tf.int32), axis=1)[..., None] + 1
        stream = self.embedding(features)
        for convolution, dilation in zip(self.convolutions, self.dilations, strict=True):
            now, later = tf.split(convolution(stream), 2, -1)
            earlier = tf.where(_delayed(episodes, dilation) == episodes, _delayed(later, dilation), 0.0)
            stream = _append_gated(stream, now + earlier)
        visible = (episodes == tf.transpose(episodes, [0, 2, 1])) & np.tri(length, dtype=bool)
        queries, keys, values = tf.split(self.attention(stream), 3, -1)
        return tf.concat([stream, self._attend(queries, keys, values, visible)], -1)

    def _attend(self, queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, visible: tf.Tensor) -> tf.Tensor:
        scores = tf.matmul(queries, keys, transpose_b=True) / math.sqrt(self.filters)
        return tf.matmul(tf.nn.softmax(tf.where(visible, scores, -1e9)), values)


def _append_gated(stream: tf.Tensor, activations: tf.Tensor) -> tf.Tensor:
    signal, gate = tf.split(activations, 2, -1)
    return tf.concat([stream, tf.tanh(signal) * tf.sigmoid(gate)], -1)


def _delayed(values: tf.Tensor, steps: int) -> tf.Tensor:
    return tf.pad(values, [[0, 0], [steps, 0], [0, 0]])[:, : values.shape[1]]
