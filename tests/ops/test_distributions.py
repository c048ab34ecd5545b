import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tfrl
from tfrl.ops.distributions import without_largest

project = tf.function(tfrl.ops.project, jit_compile=True)


def distribution(atoms, probabilities):
    return tfrl.ValueDistribution(tf.constant([atoms], tf.float32), tf.constant([probabilities], tf.float32))


def test_an_atom_shares_its_probability_between_its_neighbours_and_is_clipped():
    projected = project(distribution([-7, 0.25, 1, 2], [0.1, 0.4, 0.3, 0.2]), 2.0, 5)
    np.testing.assert_allclose(projected[0], [0.1, 0, 0.3, 0.4, 0.2], atol=1e-6)


@given(st.lists(st.floats(-5, 5, width=32), min_size=4, max_size=4))
def test_a_projection_keeps_the_total_and_the_mean(atoms):
    projected = project(distribution(atoms, [0.25] * 4), 5.0, 11)[0].numpy()
    assert projected.min() >= 0 and projected.sum() == pytest.approx(1)
    assert projected @ np.linspace(-5, 5, 11) == pytest.approx(np.mean(atoms), abs=1e-5)


def test_the_quantile_loss_of_a_worked_example():
    # The levels are 1/4 and 3/4. The errors are 0.5 and -2.5, whose Huber losses are 0.125 and 2.
    loss = tfrl.ops.quantile_loss(tf.constant([[0.0, 3.0]]), distribution([0.5], [1]))
    assert float(loss[0]) == pytest.approx((0.125 / 4 + 2 / 4) / 2)


def test_exactly_as_many_atoms_are_dropped_as_asked_also_among_equal_ones():
    kept = tf.function(without_largest, jit_compile=True)(tf.constant([[5.0, 1, 5, 5], [4, 3, 2, 1]]), 2)
    assert kept.mean().numpy().tolist() == [3, 1.5]
