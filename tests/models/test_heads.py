import types

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests.support.envs import NESTED_ACTIONS, SKILLS
from tfrl.config.off_policy import DDPGConfig
from tfrl.envs.spaces import Layout
from tfrl.models.heads import StochasticHead
from tfrl.models.off_policy_heads import BoxHead, SkillHead, SquashedGaussianHead
from tfrl.ops.random import Random


def head_of(kind, space, **settings):
    return kind(Layout(space, "action"), DDPGConfig(**settings))


def test_actions_from_noise_follow_the_tensorflow_probability_distribution():
    head, rng, count = head_of(StochasticHead, NESTED_ACTIONS), np.random.default_rng(0), 40_000
    outputs, other = (tf.tile(tf.constant(rng.normal(size=(1, head.size)), tf.float32), [count, 1]) for _ in range(2))
    actions = head.nest(head.act(outputs, head.draw(rng, count), None))
    mine, theirs = (head.distribution(head.parameters(x, None)) for x in (outputs, 0.8 * outputs + 0.2 * other))
    assert -np.mean(mine.log_prob(actions)) == pytest.approx(float(mine.entropy()[0]), abs=0.03)
    log_ratio = mine.log_prob(actions) - theirs.log_prob(actions)
    assert np.mean(log_ratio) == pytest.approx(float(mine.kl_divergence(theirs)[0]), abs=0.02)


def test_a_mask_removes_an_action_and_keeps_gradients_finite():
    head, logits, mask = (
        head_of(StochasticHead, spaces.Discrete(3)),
        tf.constant([[0.0, 100, 0]]),
        [[True, False, True]],
    )
    with tf.GradientTape() as tape:
        tape.watch(logits)
        policy, other = (head.distribution(head.parameters(x, mask)) for x in (logits, logits + [1, 0, 0]))
        total = policy.entropy() + other.kl_divergence(policy) + policy.log_prob([0])
    np.testing.assert_allclose(policy.probs_parameter(), [[0.5, 0, 0.5]])
    assert np.isfinite([*total, *tape.gradient(total, logits)[0]]).all()


def test_unit_actions_map_to_the_bounds_and_back():
    head = head_of(BoxHead, spaces.Box(np.float32([0, -1]), np.float32([10, 3])))
    unit = tf.constant([[0.0, 0], [-1, 1]])
    np.testing.assert_array_equal(head.for_environment([unit])[0], [[5, 1], [0, 3]])
    np.testing.assert_array_equal(head.from_environment(head.for_environment([unit])), unit)


def test_inverted_gradients_shrink_toward_the_bound_that_they_push_at():
    head, actions = (head_of(BoxHead, spaces.Box(-1, 1, (3,)), invert_gradients=True), tf.constant([[0.8, 0.8, 1.4]]))
    with tf.GradientTape() as tape:
        tape.watch(actions)
        loss = head.judged(actions, lambda action: tf.reduce_sum(action * [-1, 1, -1]), None)
    np.testing.assert_allclose(tape.gradient(loss, actions), [[-0.1, 0.9, 0.2]], atol=1e-6)


def skill_gradient(progress=0.0, **settings):
    """What a critic saw, and the gradient of its value, which is 1 for skill 0 plus 5 times each parameter."""
    head, outputs, seen = head_of(SkillHead, SKILLS, **settings), tf.constant([[1.0, 0, 0.5, 0.5, 0.5]]), []
    batch = types.SimpleNamespace(random=types.SimpleNamespace(gumbel=tf.zeros), action_masks=None, progress=progress)

    def critic(action):
        seen.append(action[0])
        return tf.reduce_sum(action * [1, 0, 5, 5, 5], -1)

    with tf.GradientTape() as tape:
        tape.watch(outputs)
        value = head.judged(outputs, critic, batch)
    assert float(value[0]) == pytest.approx(1 + 10 * np.tanh(0.5))
    return seen, tape.gradient(value, outputs)[0]


def test_the_critic_sees_one_skill_at_a_time_and_every_selector_keeps_its_gradient():
    seen, gradient = skill_gradient()
    squashed, chance = np.tanh(0.5), 1 / (1 + np.exp(-1))
    np.testing.assert_allclose(seen, [[1, 0, squashed, squashed, 0], [0, 1, 0, 0, squashed]], atol=1e-6)
    slope, through_tanh = chance * (1 - chance) * (1 + 5 * squashed), 5 * (1 - squashed**2)
    np.testing.assert_allclose(gradient, [slope, -slope, through_tanh, through_tanh, 0], atol=1e-5)


def test_the_skill_temperature_follows_its_schedule():
    halfway = skill_gradient(0.5, skill_temperature=3.0, final_skill_temperature=1.0)[1]
    chance = 1 / (1 + np.exp(-1 / 2))
    assert float(halfway[0]) == pytest.approx(chance * (1 - chance) * (1 + 5 * np.tanh(0.5)) / 2, abs=1e-6)


def test_noise_on_skills_acts_before_the_mask():
    head = head_of(SkillHead, SKILLS)
    noise = np.zeros((1, head.noise_size), np.float32)
    noise[0, 2:7] = [0, 5, 0.3, 0.3, 0.3]
    np.testing.assert_allclose(head.act(tf.constant([[1.0, 0, 0, 0, 0]]), noise, None)[0], [[0, 1, 0, 0, 0.3]])


def test_squashed_log_probabilities_stay_finite_at_the_bounds():
    head = head_of(SquashedGaussianHead, spaces.Box(-1, 1, (1,)))
    actions, log_probs = head.sample(tf.constant([[50.0, 0], [-50, 0]]), Random(np.int64(0)))
    assert list(actions[:, 0]) == [1, -1] and np.isfinite(log_probs).all()
