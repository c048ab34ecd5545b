import types

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.support import reference
from tfrl import ops


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [(False, True, [1.25, 1, -95]), (True, False, [0.75, -1, -95]), (True, True, [0.75, -1, -95])],
)
def test_only_a_time_limit_bootstraps(terminated, truncated, expected, xla):
    function = tf.function(ops.generalized_advantages, jit_compile=True) if xla else ops.generalized_advantages
    numbers = [[1.0, 1, 1]], [[1.0, 2, 100]], [[2.0, 4, 8]]
    flags = [[False, terminated, False]], [[False, truncated, False]], [[True] * 3]
    np.testing.assert_allclose(function(*map(tf.constant, numbers + flags), 0.5, 0.5), [expected])


@given(st.integers(0, 999), st.floats(0, 1), st.floats(0, 1))
def test_advantages_match_a_plain_loop_whatever_the_padding_holds(seed, gamma, gae_lambda):
    rng = np.random.default_rng(seed)
    rewards, values, next_values = rng.normal(size=(3, 2, 7)).astype(np.float32)
    terminated, truncated = rng.random((2, 2, 7)) < 0.2
    batch = types.SimpleNamespace(rewards=rewards, terminated=terminated, truncated=truncated)
    numbers = [np.pad(x, [(0, 0), (0, 2)], constant_values=np.nan) for x in (rewards, values, next_values)]
    flags = [np.pad(x, [(0, 0), (0, 2)]) for x in (terminated, truncated, np.ones_like(truncated))]
    result = ops.generalized_advantages(*numbers, *flags, gamma, gae_lambda)
    np.testing.assert_allclose(
        result[:, :7], reference.advantages(batch, values, next_values, gamma, gae_lambda), atol=1e-5
    )


def test_masked_moments_ignore_padding():
    mean, variance = ops.masked_moments([[0.0, 0, np.nan], [0, 4, 99]], tf.constant([[True, True, False]] * 2))
    assert (float(mean), float(variance)) == (1, 3)
