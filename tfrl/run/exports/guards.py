"""What an export does with inputs that `predict` would refuse.

A SavedModel fails with a message. LiteRT has no assertions, so there the row gets an answer that cannot be taken for a
real one: NaN, or an integer below the action space.
"""

import numpy as np
import tensorflow as tf

from tfrl.acting.agent import Agent, Tensors
from tfrl.acting.inference import Signature
from tfrl.envs.masks import MaskReader
from tfrl.envs.spaces import Part


def guarded(signature: Signature, agent: Agent, can_assert: bool) -> Signature:
    def function(inputs: Tensors) -> Tensors:
        if not can_assert:
            return _spoiled(signature.function(inputs), list(_conditions(inputs, agent).values()), agent)
        # TensorFlow does not hold a caller to a signature's shapes, and would broadcast a row of one entry.
        inputs = {name: tf.ensure_shape(value, value.shape, name=name) for name, value in inputs.items()}
        conditions = _conditions(inputs, agent)
        rows = [tf.shape(value)[0] for value in inputs.values()]
        conditions["The inputs have different batch sizes."] = tf.equal(rows, rows[0])
        checks = [tf.debugging.Assert(tf.reduce_all(holds), [message]) for message, holds in conditions.items()]
        with tf.control_dependencies(checks):
            return signature.function({name: tf.identity(value) for name, value in inputs.items()})

    return Signature(function, signature.specs)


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


def _spoiled(outputs: Tensors, conditions: list[tf.Tensor], agent: Agent) -> Tensors:
    if not conditions:
        return outputs
    valid = tf.reduce_all(tf.stack(conditions, -1), -1)
    parts = {part.name: part for part in agent.actions.parts}
    spoiled = {}
    for name, values in outputs.items():
        rows = tf.reshape(valid, [-1] + [1] * (values.shape.rank - 1))
        if values.dtype.is_floating:
            spoiled[name] = tf.where(rows, values, np.nan)
        else:
            spoiled[name] = tf.cast(tf.where(rows, tf.cast(values, tf.int64), _below(parts[name])), values.dtype)
    return spoiled


def _below(part: Part) -> np.ndarray:
    least = part.starts.reshape(part.shape) if part.is_discrete else part.space.low
    return np.asarray(least, np.int64) - 1
