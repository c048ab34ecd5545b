"""What an export does with inputs that `predict` would refuse."""

import numpy as np
import tensorflow as tf

from tfrl.acting.agent import Agent
from tfrl.acting.inference import Signature
from tfrl.common.types import Tensors
from tfrl.envs.masks import MaskReader
from tfrl.envs.spaces import Part


def with_assertions(signature: Signature, agent: Agent) -> Signature:
    """The signature for a SavedModel, which fails with a message."""

    def function(inputs: Tensors) -> Tensors:
        # TensorFlow does not hold a caller to a signature's shapes, and would broadcast a row of one entry.
        inputs = {name: tf.ensure_shape(value, value.shape, name=name) for name, value in inputs.items()}
        conditions = _conditions(inputs, agent)
        batch_sizes = [tf.shape(value)[0] for value in inputs.values()]
        conditions["The inputs have different batch sizes."] = tf.equal(batch_sizes, batch_sizes[0])
        checks = [tf.debugging.Assert(tf.reduce_all(holds), [message]) for message, holds in conditions.items()]
        with tf.control_dependencies(checks):
            return signature.function({name: tf.identity(value) for name, value in inputs.items()})

    return signature._replace(function=function)


def with_invalid_rows_marked(signature: Signature, agent: Agent) -> Signature:
    """For LiteRT and ONNX, which have no assertions. A bad row gets NaN, or an integer below the action space."""

    def function(inputs: Tensors) -> Tensors:
        outputs = signature.function(inputs)
        conditions = list(_conditions(inputs, agent).values())
        return _mark_invalid_rows(outputs, conditions, agent) if conditions else outputs

    return signature._replace(function=function)


def _conditions(inputs: Tensors, agent: Agent) -> Tensors:
    """For each mistake, by its message, which rows `[batch]` are free of it."""
    conditions = {}
    for part in (*agent.observations.parts, *agent.actions.parts):
        if part.name in inputs and part.is_discrete:
            values = tf.reshape(inputs[part.name], [-1, part.size])
            low, high = part.integer_range
            conditions[f"{part.name} has a value outside {part.space}."] = (low <= values) & (values <= high)
    for name, values in inputs.items():
        if values.dtype.is_floating:
            flat = tf.reshape(values, [-1, values.shape[1:].num_elements()])
            conditions[f"{name} holds NaN or infinity."] = tf.abs(flat) <= float(np.finfo(np.float32).max)
    if "action_mask" in inputs:
        legal_counts = tf.cast(inputs["action_mask"], tf.float32) @ MaskReader(agent.actions).membership
        conditions["The action mask leaves no legal action."] = legal_counts > 0
    return {message: tf.reduce_all(holds, -1) for message, holds in conditions.items()}


def _mark_invalid_rows(outputs: Tensors, conditions: list[tf.Tensor], agent: Agent) -> Tensors:
    is_valid = tf.reduce_all(tf.stack(conditions, -1), -1)
    parts = {part.name: part for part in agent.actions.parts}
    marked = {}
    for name, values in outputs.items():
        keep = tf.reshape(is_valid, [-1] + [1] * (values.shape.rank - 1))
        if values.dtype.is_floating:
            marked[name] = tf.where(keep, values, np.nan)
        else:
            mark = _below_range(parts[name]) if name in parts else -1
            marked[name] = tf.cast(tf.where(keep, tf.cast(values, tf.int64), mark), values.dtype)
    return marked


def _below_range(part: Part) -> np.ndarray:
    least = part.starts.reshape(part.shape) if part.is_discrete else part.box.low
    return np.asarray(least, np.int64) - 1
