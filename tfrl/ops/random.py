"""Random numbers that repeat with a seed, in compiled and in eager code alike."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tfrl.common.variables import call_eagerly


class Random:
    """Random numbers for losses, as `batch.random`. Every call gives new ones, which repeat with the run's seed.

    `seed` is an int64 scalar, and `draws` the number of calls that count as made already.
    """

    def __init__(self, seed: np.int64 | tf.Tensor, draws: int | tf.Tensor = 0) -> None:
        self._seed = seed
        self._draws = draws
        self._graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
        #: Takes the place of `_draws` once Python can no longer count them.
        self._counter: tf.Variable | None = None

    def normal(self, shape: Sequence[int]) -> tf.Tensor:
        """Standard normal numbers."""
        return _sampler(tf.random.stateless_normal, _static(shape))(self._next_seed())

    def uniform(self, shape: Sequence[int]) -> tf.Tensor:
        """Uniform numbers in [0, 1)."""
        return _sampler(tf.random.stateless_uniform, _static(shape))(self._next_seed())

    def gumbel(self, shape: Sequence[int]) -> tf.Tensor:
        """Standard Gumbel numbers. The argmax of logits plus these is a sample of their softmax."""
        return -tf.math.log(-tf.math.log(self.uniform(shape) + 1e-20))

    def split(self) -> np.int64 | tf.Tensor:
        """The seed for another `Random`, whose numbers differ from this one's."""
        self._draws += 1
        return self._seed ^ np.int64(self._draws << 40)

    def __copy__(self) -> "Random":
        """A `Random` that will give the same numbers as this one."""
        draws = self._draws if self._counter is None else self._counter.read_value()
        return Random(self._seed, draws)

    def _next_seed(self) -> tf.Tensor:
        in_inner_graph = self._graph not in (None, tf.compat.v1.get_default_graph())
        if in_inner_graph and self._counter is None:
            self._start_counter()
        if self._counter is not None:
            return tf.stack([self._seed, self._counter.assign_add(1)])
        self._draws += 1
        return tf.stack([self._seed, tf.convert_to_tensor(self._draws, tf.int64)])

    def _start_counter(self) -> None:
        """An inner graph may be a loop's body, which is traced once and runs many times."""
        assert self._graph is not None
        self._counter = call_eagerly(lambda: tf.Variable(0, trainable=False, dtype=tf.int64))
        self._graph.add_to_collection("tfrl_counters", self._counter)  # the trace keeps it alive
        with self._graph.as_default():
            self._counter.assign(self._draws)


def _static(shape: Sequence[int] | tf.Tensor) -> tuple[int, ...]:
    sizes = tf.get_static_value(shape) if tf.is_tensor(shape) else shape
    return tuple(int(tf.get_static_value(size)) for size in sizes)


@functools.lru_cache(maxsize=32)
def _sampler(distribution: Callable[..., tf.Tensor], shape: tuple[int, ...]) -> Callable[[tf.Tensor], tf.Tensor]:
    # XLA's numbers differ from eager ones. Always using XLA means that run_eagerly changes no result.
    return tf.function(lambda seed: distribution(shape, seed, alg="philox"), jit_compile=True, autograph=False)
