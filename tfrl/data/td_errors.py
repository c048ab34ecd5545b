"""Carrying the errors of a round's compiled updates back to the replay, which makes priorities of them."""

import numpy as np
import tensorflow as tf

from tfrl.common.variables import read, write


class TDErrors:
    """They pass through a variable, since an update that runs during the next round's collection returns nothing."""

    def __init__(self, updates: int, batch_size: int) -> None:
        self._errors = tf.Variable(tf.zeros([updates, batch_size]), trainable=False)
        self._count = tf.Variable(0, trainable=False, dtype=tf.int64)
        self._indices: list[np.ndarray] = []

    def expect(self, indices: np.ndarray) -> None:
        """Note the `indices` [update, batch] of the minibatches that will be reported next."""
        self._indices.append(indices)

    def report(self, errors: tf.Tensor) -> None:
        """Add the errors of one minibatch. This can be compiled."""
        self._errors.scatter_nd_update([[self._count]], [errors])
        self._count.assign_add(1)

    def take(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices and errors of what was reported since the last call. No update may be running."""
        if not self._indices:
            return np.zeros(0, int), np.zeros(0)
        count = int(read(self._count))
        indices = np.concatenate(self._indices)[:count]
        self._indices = []
        write(self._count, 0)
        return indices.ravel(), read(self._errors)[:count].ravel()
