import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.support.trainers import small
from tfrl.models.popart import Affine, PopArt


def test_every_critic_and_target_keeps_its_output():
    trainer = small("CDQ", popart=True, hidden_sizes=(1,))
    layers = [critic.output_layer for critic in trainer.critics + trainer.target_critics]
    trainer.popart.move_to(1.0, 2.0, [])
    for layer in layers:
        layer.set_weights([np.array([[2.0]]), np.array([1.0])])
    trainer.popart.move_to(5.0, 4.0, layers)
    for layer in layers:
        assert [weight.item() for weight in layer.get_weights()] == [1, -0.5]
        assert trainer.popart.denormalize(layer(np.array([[3.0]]))) == 15


@given(st.lists(st.tuples(st.floats(-1e3, 1e3), st.floats(0, 1e4)), min_size=1, max_size=4))
def test_outputs_are_preserved_as_statistics_move(batches):
    popart, layer = PopArt(True, 0.3, None), Affine()
    for mean, variance in batches:
        popart.update(np.float64(mean), np.float64(variance), [layer])
    assert float(popart.denormalize(layer(tf.constant(7.0)))) == pytest.approx(7, abs=1e-2)


@pytest.mark.parametrize(("rate", "mean", "variance"), [(0.0, 2, 9), (0.5, 3, 10)])
def test_statistics_are_those_of_the_weighted_batches(rate, mean, variance):
    popart = PopArt(True, rate, None)
    for batch_mean in (0.0, 0.0, 6.0):
        popart.update(np.float64(batch_mean), np.float64(1), [])
    np.testing.assert_allclose([popart.mean, popart.std**2], [mean, variance], rtol=1e-6)


def test_normalised_outputs_can_be_clipped():
    popart = PopArt(True, 0.1, 2.0)
    popart.move_to(10.0, 3.0, [])
    np.testing.assert_allclose(popart.denormalize(tf.constant([-9.0, 1, 9])), [4, 13, 16])
