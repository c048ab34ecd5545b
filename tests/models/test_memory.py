import keras
import numpy as np
import pytest
import tensorflow as tf

from tfrl.models.factory import seeded_layers
from tfrl.models.keyed import KeyedMemory
from tfrl.models.memory import GatedMemory, RecurrentMemory
from tfrl.models.snail import Snail

KINDS = {
    "gru": lambda: GatedMemory("gru", 3, 8),
    "lstm": lambda: GatedMemory("lstm", 3, 8),
    "own": lambda: RecurrentMemory(
        keras.layers.StackedRNNCells([keras.layers.SimpleRNNCell(2), keras.layers.LSTMCell(3)])
    ),
    "keyed": lambda: KeyedMemory(GatedMemory("lstm", 2, 8)),
    "snail": lambda: Snail(6, 2),
}
STARTS = np.array([[1, 0, 0, 0, 0, 0, 1, 0], [1, 0, 1, 0, 0, 1, 0, 0]], bool)


@pytest.fixture(params=KINDS)
def case(request):
    rng = np.random.default_rng(0)
    with seeded_layers(0):
        memory = KINDS[request.param]()
        features, state = (tf.constant(rng.normal(size=(2, 8, 4)), tf.float32), tf.zeros((2, memory.state_size)))
        memory(features[:, 0], state)
    memory.set_weights([rng.normal(0, 0.4, weight.shape) for weight in memory.weights])
    return memory, features, state


def stepped(memory, features, state, following=None):
    outputs = []
    for time in range(features.shape[1]):
        output, state = memory(features[:, time], state * ~STARTS[:, time, None])
        outputs.append(output if following is None else memory(following[:, time], state)[0])
    return tf.stack(outputs, 1)


def test_unrolling_equals_stepping_in_values_and_gradients(case):
    memory, features, state = case

    def with_gradients(run):
        with tf.GradientTape() as tape:
            tape.watch(features)
            outputs = run()
            loss = tf.reduce_sum(tf.sin(outputs))
        return [outputs, *tape.gradient(loss, [features, *memory.trainable_variables])]

    unrolled = tf.function(lambda: with_gradients(lambda: memory.unroll(features, STARTS, state)), autograph=False)()
    for ours, theirs in zip(unrolled, with_gradients(lambda: stepped(memory, features, state)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_a_later_input_changes_no_earlier_output_and_none_of_another_episode(case):
    memory, features, state = case
    changed = features + np.float32(np.arange(8) == 3)[:, None]
    moved = np.abs(memory.unroll(changed, STARTS, state) - memory.unroll(features, STARTS, state)).max(-1) > 0
    np.testing.assert_array_equal(moved, [[0, 0, 0, 1, 1, 1, 0, 0], [0, 0, 0, 1, 1, 0, 0, 0]])


def test_looking_ahead_continues_the_episode_that_each_step_is_in(case):
    memory, features, state = case
    now, ahead = memory.unroll_with_next(features, -features, STARTS, state)
    np.testing.assert_allclose(now, stepped(memory, features, state), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(ahead, stepped(memory, features, state, -features), rtol=1e-4, atol=1e-5)
