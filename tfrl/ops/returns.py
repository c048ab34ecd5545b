"""Returns, advantages and temporal-difference targets."""

import tensorflow as tf


def td_target(rewards: tf.Tensor, terminated: tf.Tensor, next_values: tf.Tensor, gamma: float | tf.Tensor) -> tf.Tensor:
    """r + γ(1 − terminated) V(s′). A time limit is not a termination, so it still bootstraps."""
    return rewards + gamma * tf.where(terminated, 0.0, next_values)


def discounted_sum(terms: tf.Tensor, ends: tf.Tensor, discount: float) -> tf.Tensor:
    """y[t] = terms[t] + discount · y[t + 1], starting afresh behind each end. All are [environment, time]."""
    factors = tf.where(ends, 0.0, float(discount))

    def add_step(later_sum: tf.Tensor, step: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        term, factor = step
        return term + factor * later_sum

    steps = (tf.transpose(terms), tf.transpose(factors))
    sums = tf.scan(add_step, steps, initializer=tf.zeros_like(terms[:, 0]), reverse=True)
    return tf.transpose(sums)


def generalized_advantages(
    rewards: tf.Tensor,
    values: tf.Tensor,
    next_values: tf.Tensor,
    terminated: tf.Tensor,
    truncated: tf.Tensor,
    mask: tf.Tensor,
    gamma: float,
    gae_lambda: float,
) -> tf.Tensor:
    """A[t] = Σₖ (γλ)ᵏ δ[t + k] within an episode, where δ = r + γ(1 − terminated) V(s′) − V(s).

    All are [environment, time]. `next_values` holds the value of the true final observation at an
    episode's end. With λ = 1, A + V is the discounted reward-to-go.
    """
    errors = tf.where(mask, td_target(rewards, terminated, next_values, gamma) - values, 0.0)
    return discounted_sum(errors, terminated | truncated | ~mask, gamma * gae_lambda)
