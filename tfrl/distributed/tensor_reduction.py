"""All-reduces of tensors: eagerly, in a graph, and within XLA."""

from collections.abc import Callable
from types import TracebackType

import numpy as np
import tensorflow as tf

from tfrl.common.variables import call_eagerly
from tfrl.internals import xla_callback


class TensorReducer:
    """Applies an all-reduce of NumPy arrays to tensors. `report` is called with an exception within XLA."""

    def __init__(self, report: Callable[[type[BaseException], BaseException, TracebackType], None]) -> None:
        self._report = report
        # A graph orders a loop against other operations only by the variables that they share. Without
        # this one, ranks could enter two independent all-reduces in different orders.
        self._order = call_eagerly(lambda: tf.Variable(0, trainable=False))

    def reduce(self, values: object, reduce_in_place: Callable[[np.ndarray], None]) -> tf.Tensor:
        def reduce_copy(array: np.ndarray) -> np.ndarray:
            result = np.array(array, order="C")
            reduce_in_place(result)
            return result

        tensor = tf.convert_to_tensor(values)
        if tf.executing_eagerly():
            return tf.constant(reduce_copy(tensor))
        if xla_callback.accepts(tensor):
            xla_callback.end_on_failure(self._report)
            result, token = xla_callback.call(reduce_in_place, tensor, self._order.read_value())
            self._order.assign(token, read_value=False)
            return result
        with tf.control_dependencies([self._order.assign(0, read_value=False)]):
            result = tf.numpy_function(reduce_copy, [tensor], tensor.dtype, stateful=True)
        with tf.control_dependencies([result]):
            self._order.assign(1, read_value=False)
        result.set_shape(tensor.shape)
        return result
