import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tfrl import ops


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize(("gradient", "expected"), [([2.0, 4.0], [1, 1]), ([0.0, 0.0], [0, 0])])
def test_conjugate_gradient_stays_finite_after_it_has_converged(gradient, expected, xla):
    solve = tf.function(
        lambda g: ops.conjugate_gradient(lambda v: [2.0, 4.0] * v, g, 10), jit_compile=xla, autograph=False
    )
    solution, curvature = solve(tf.constant(gradient))
    np.testing.assert_allclose(solution, expected, atol=1e-6)
    assert np.isfinite(ops.full_step(solution, curvature, 0.01)).all()


@given(st.integers(0, 999))
def test_conjugate_gradient_solves_positive_definite_systems(seed):
    rng = np.random.default_rng(seed)
    root, target = rng.normal(size=(4, 4)), rng.normal(size=4)
    matrix = root @ root.T + np.eye(4)
    solution, curvature = ops.conjugate_gradient(lambda v: tf.linalg.matvec(matrix, v), tf.constant(target), 10)
    exact = np.linalg.solve(matrix, target)
    np.testing.assert_allclose([*solution, curvature], [*exact, exact @ target], atol=1e-4)


@pytest.mark.parametrize(("limit", "expected"), [(2.0, (1, 0)), (0.3, (0.25, 2)), (0.01, (0, 4))])
def test_the_line_search_takes_the_first_acceptable_fraction(limit, expected):
    assert tuple(map(float, ops.line_search(lambda fraction: fraction < limit, 0.5, 4))) == expected
