import types

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tfrl.data.next_steps import next_outputs

ROWS, LENGTH = 5, 7


def network(observations):
    pixels = tf.reduce_sum(tf.cast(observations["image"], tf.float32), [-2, -1])
    return tf.stack([pixels, tf.cast(observations["choice"], tf.float32)], -1)


@tf.function(jit_compile=True)
def compiled(observations, next_observations, mask):
    batch = types.SimpleNamespace(observations=observations, next_observations=next_observations, mask=mask)
    return next_outputs(network, batch, network(observations))


@given(st.integers(0, 2**32), st.sampled_from([0, 0.1, 0.5, 1]))
def test_next_outputs_are_those_of_a_whole_pass_however_many_observations_differ(seed, share):
    rng = np.random.default_rng(seed)
    observations = {
        "image": rng.integers(256, size=(ROWS, LENGTH, 2, 3), dtype=np.uint8),
        "choice": rng.integers(9, size=(ROWS, LENGTH)),
    }
    following = {name: np.roll(part, -1, 1) for name, part in observations.items()}
    following["image"][rng.random((ROWS, LENGTH)) < share, 1, 2] += 1
    following["choice"][rng.random((ROWS, LENGTH)) < share] += 1
    mask = np.arange(LENGTH) < rng.integers(1, LENGTH + 1, (ROWS, 1))
    np.testing.assert_array_equal(compiled(observations, following, mask)[mask], network(following)[mask])
