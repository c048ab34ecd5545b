"""The linear algebra and the line search of a natural-gradient step."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from tfrl.common.variables import Variable
from tfrl.ops.flat import flat_gradient


def _dot(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(left * right)


def fisher_product(
    parameters: Callable[[], tf.Tensor],
    kl: Callable[[tf.Tensor], tf.Tensor],
    variables: Sequence[Variable],
    vector: tf.Tensor,
) -> tf.Tensor:
    """The Hessian of `kl(parameters())` in `variables`, times `vector`, at the point where the KL is 0.

    The KL's gradient is 0 there, so the Hessian is exactly JᵀM J, with J the Jacobian of the
    distribution's parameters and M the KL's Hessian in them. That needs no second derivative of the network.
    """
    with tf.GradientTape(persistent=True) as network:
        outputs = parameters()
    # Jᵀu is linear in u, so the gradient of (Jᵀu) · v in u is J v.
    probe = tf.zeros_like(outputs)
    with tf.GradientTape(watch_accessed_variables=False) as linear:
        linear.watch(probe)
        projected = _dot(flat_gradient(network, outputs, variables, probe), vector)
    jacobian_product = linear.gradient(projected, probe)
    point = tf.stop_gradient(outputs)
    with tf.GradientTape() as outer:
        outer.watch(point)
        with tf.GradientTape() as inner:
            inner.watch(point)
            divergence = kl(point)
        slope = inner.gradient(divergence, point)
    return flat_gradient(network, outputs, variables, outer.gradient(slope, point, jacobian_product))


def conjugate_gradient(
    product: Callable[[tf.Tensor], tf.Tensor], target: tf.Tensor, iterations: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Solve A x = `target`, given `product(v)` = A v for a positive semi-definite A. Returns x and xᵀA x.

    It stops early once the residual is 1e-5 of `target`, so a zero target gives a zero solution.
    """
    tolerance = 1e-10 * _dot(target, target)

    def improve(solution: tf.Tensor, residual: tf.Tensor, direction: tf.Tensor) -> tuple[tf.Tensor, ...]:
        image = product(direction)
        error = _dot(residual, residual)
        curvature = _dot(direction, image)
        step = tf.where(curvature > 0, error / curvature, 0.0)
        residual -= step * image
        next_direction = residual + _dot(residual, residual) / error * direction
        return solution + step * direction, residual, next_direction

    solution, residual, _ = tf.while_loop(
        lambda _, residual, __: _dot(residual, residual) > tolerance,
        improve,
        (tf.zeros_like(target), target, target),
        maximum_iterations=iterations,
        parallel_iterations=1,
    )
    return solution, _dot(solution, target - residual)


def full_step(direction: tf.Tensor, curvature: tf.Tensor, max_kl: float | tf.Tensor) -> tf.Tensor:
    """sqrt(2δ / xᵀF x) · x, whose quadratic KL is δ. Without curvature there is no step."""
    return tf.where(curvature > 0, tf.sqrt(2 * max_kl / curvature), 0.0) * direction


def line_search(acceptable: Callable[[tf.Tensor], tf.Tensor], shrink: float, tries: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The first fraction shrinkʲ, for j below `tries`, that is acceptable, and j. If none is: 0 and `tries`."""

    def attempt(failures: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        found = acceptable(shrink**failures)
        return tf.where(found, failures, failures + 1), found

    failures, found = tf.while_loop(
        lambda failures, found: ~found & (failures < tries),
        attempt,
        (tf.constant(0.0), tf.constant(False)),
        parallel_iterations=1,
    )
    return tf.where(found, shrink**failures, 0.0), failures
