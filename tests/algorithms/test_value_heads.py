"""The distributional heads, XQC and Munchausen, each against NumPy."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.support import reference
from tests.support.envs import Constant, Counter, Line, Noise
from tests.support.trainers import flat, iterate, small
from tests.support.updates import FixedNoise, descended, followed, one_update

SUPPORT = np.linspace(-5, 5, 7)
ROWS = np.arange(8)
#: What n-step returns and priorities add to a batch.
FIELDS = {
    "discounts": np.float32([0.9, 0.81, 0.729, 0.9] * 2),
    "weights": np.float32([0.5, 1.5, 0.25, 1.75] * 2),
    "indices": np.zeros(8, int),
}
OPTIONS = {"n_step": 3, "prioritized_replay": True, "fields": FIELDS}
masked_choice = functools.partial(Noise, action_space=spaces.Discrete(3), masked=True)


def outputs(weights, observations, actions, size):
    return reference.mlp(weights, np.hstack([observations, actions]), size)


def bootstrapped(batch, next_atoms):
    discounts = 0.9 if batch.discounts is None else batch.discounts
    return batch.rewards[:, None] + (discounts * ~batch.terminated)[:, None] * next_atoms


def mean_of(logits):
    return np.exp(reference.log_softmax(logits)) @ SUPPORT


def cross_entropy(logits, probabilities):
    return -(probabilities * reference.log_softmax(logits)).sum(-1)


def test_a_categorical_update_with_discounts_and_weights_matches_numpy():
    trainer, batch, (policy, *critics, target_policy), after = one_update(
        tfrl.CDQ, value_head="categorical", atoms=7, reward_scale=3, **OPTIONS
    )
    scale = float(trainer.popart.std)
    next_actions = np.tanh(reference.mlp(target_policy, batch.next_observations, 1))
    first, second = (outputs(target, batch.next_observations, next_actions, 7) for target in critics[2:])
    least = np.where((mean_of(first) < mean_of(second))[:, None], first, second)
    atoms = bootstrapped(batch._replace(rewards=3 * batch.rewards), scale * SUPPORT) / scale
    targets = reference.project(atoms, np.exp(reference.log_softmax(least)), SUPPORT)

    def critic_loss(weights):
        return np.mean(batch.weights * cross_entropy(outputs(weights, batch.observations, batch.actions, 7), targets))

    def policy_loss(weights):
        actions = np.tanh(reference.mlp(weights, batch.observations, 1))
        return -np.mean(batch.weights * mean_of(outputs(pair[0], batch.observations, actions, 7)))

    pair = [descended(critic_loss, weights) for weights in critics[:2]]
    expected = [descended(policy_loss, policy), *pair, *map(followed, critics[2:], pair)]
    assert abs(scale - 1) > 0.1
    np.testing.assert_allclose(np.concatenate(after[:5]), np.concatenate(expected), atol=2e-5)


@pytest.mark.parametrize("dropped", [None, 1])
def test_a_quantile_sac_update_matches_numpy(dropped):
    _, batch, (policy, *critics), after = one_update(
        tfrl.SAC, value_head="quantile", quantiles=4, dropped_quantiles=dropped
    )

    def act(weights, observations):
        return reference.squashed_gaussian(reference.mlp(weights, observations, 2), FixedNoise.values)

    next_actions, next_log_probs = act(policy, batch.next_observations)
    first, second = (outputs(target, batch.next_observations, next_actions, 4) for target in critics[2:])
    if dropped:
        next_atoms = np.sort(np.hstack([first, second]))[:, :6]
    else:
        next_atoms = np.where((first.mean(1) < second.mean(1))[:, None], first, second)
    atoms = bootstrapped(batch, next_atoms - 0.2 * next_log_probs[:, None])

    def critic_loss(weights):
        return reference.quantile_loss(outputs(weights, batch.observations, batch.actions, 4), atoms).mean()

    def policy_loss(weights):
        actions, log_probs = act(weights, batch.observations)
        means = [outputs(critic, batch.observations, actions, 4).mean(1) for critic in pair]
        return np.mean(0.2 * log_probs - (np.mean(means, 0) if dropped else np.min(means, 0)))

    pair = [descended(critic_loss, weights) for weights in critics[:2]]
    expected = [descended(policy_loss, policy), *pair, *map(followed, critics[2:], pair)]
    np.testing.assert_allclose(np.concatenate(after), np.concatenate(expected), atol=2e-5)


def test_a_rainbow_update_matches_numpy():
    trainer, batch, (_, critic, target), after = one_update(
        tfrl.DQN, masked_choice, FIELDS, preset="rainbow", atoms=7, action_masks=True
    )
    scale = float(trainer.popart.std)

    def logits(weights, observations):
        rows = reference.mlp(weights, observations, 4 * 7).reshape(8, 4, 7)
        return rows[:, :1] + rows[:, 1:] - rows[:, 1:].mean(1, keepdims=True)

    best = np.where(batch.next_action_masks, mean_of(logits(critic, batch.next_observations)), -np.inf).argmax(1)
    probabilities = np.exp(reference.log_softmax(logits(target, batch.next_observations)[ROWS, best]))
    targets = reference.project(bootstrapped(batch, scale * SUPPORT) / scale, probabilities, SUPPORT)
    critic = descended(
        lambda w: np.mean(batch.weights * cross_entropy(logits(w, batch.observations)[ROWS, batch.actions], targets)),
        critic,
    )
    np.testing.assert_allclose(after[1:], [critic, followed(target, critic)], atol=2e-5)
    means = scale * mean_of(logits(critic, batch.observations))
    np.testing.assert_allclose(
        trainer.q_value(batch.observations, batch.actions), means[ROWS, batch.actions], atol=1e-4
    )
    np.testing.assert_array_equal(trainer.predict(batch.observations, action_mask=np.ones((8, 3)))[0], means.argmax(1))


@pytest.mark.parametrize(("head", "size"), [({}, 1), ({"value_head": "categorical", "atoms": 7}, 7)])
def test_a_masked_munchausen_update_matches_numpy(head, size):
    trainer, batch, (_, critic, target), after = one_update(
        tfrl.DQN, masked_choice, munchausen=True, munchausen_temperature=0.4, action_masks=True, **head
    )
    scale = float(trainer.popart.std)

    def raw(weights, observations):
        return reference.mlp(weights, observations, 3 * size).reshape(8, 3, size)

    def values(observations):
        return scale * mean_of(raw(target, observations)) if head else raw(target, observations)[..., 0]

    def log_policy(observations, masks):
        return reference.log_softmax(np.where(masks, values(observations) / 0.4, -1e4))

    unclipped = 0.4 * log_policy(batch.observations, batch.action_masks)[ROWS, batch.actions]
    bonus = 0.9 * unclipped.clip(-1, 0)
    next_log_policy = log_policy(batch.next_observations, batch.next_action_masks)
    next_policy = np.exp(next_log_policy)
    if head:
        entropy = -(next_policy * next_log_policy).sum(1, keepdims=True)
        by_action = np.exp(reference.log_softmax(raw(target, batch.next_observations)))
        atoms = (bonus[:, None] + bootstrapped(batch, scale * SUPPORT + 0.4 * entropy)) / scale
        targets = reference.project(atoms, (next_policy[..., None] * by_action).sum(1), SUPPORT)
    else:
        soft_values = (next_policy * (values(batch.next_observations) - 0.4 * next_log_policy)).sum(1, keepdims=True)
        targets = bonus[:, None] + bootstrapped(batch, soft_values)

    def loss(weights):
        chosen = raw(weights, batch.observations)[ROWS, batch.actions]
        return np.mean(cross_entropy(chosen, targets) if head else (chosen - targets) ** 2)

    np.testing.assert_allclose(after[1], descended(loss, critic), atol=2e-5)


def test_munchausens_bonus_is_clipped():
    trainer = small("DQN", lambda: Counter(action_space=spaces.Discrete(2)), munchausen=True, hidden_sizes=())
    trainer.target_critics[0].output_layer.set_weights([np.zeros((1, 2)), np.array([0.0, 5.0])])
    observations = np.zeros((2, 1), "f")
    batch = tfrl.Transitions(observations, np.int32([0, 1]), np.ones(2, "f"), observations, np.ones(2, bool))
    np.testing.assert_allclose(trainer.critic_target(batch), [1 - 0.9, 1], atol=1e-6)


class NormalizedNetwork:
    """Dense without bias, BatchNorm and tanh, and then an output layer."""

    def __init__(self, inputs, outputs):
        self.shapes = [(inputs, 4), (4,), (4,), (4,), (4,), (4, outputs), (outputs,)]

    def __call__(self, weights, inputs, training):
        kernel, gain, shift, mean, variance, last, bias = reference.split(weights, self.shapes)
        hidden = inputs @ kernel
        if training:
            mean, variance = hidden.mean(0), hidden.var(0)
        return np.tanh(gain * (hidden - mean) / np.sqrt(variance + 1e-3) + shift) @ last + bias

    def stepped(self, loss, weights, inputs):
        """After a step on `loss`, with moved statistics and with columns of norm 1."""
        hidden = inputs @ reference.split(weights, self.shapes)[0]
        kernel, gain, shift, mean, variance, last, bias = reference.split(descended(loss, weights), self.shapes)
        mean = 0.99 * mean + 0.01 * hidden.mean(0)
        variance = 0.99 * variance + 0.01 * hidden.var(0)
        kernel, last = (matrix / np.linalg.norm(matrix, axis=0) for matrix in (kernel, last))
        return np.concatenate([np.ravel(x) for x in (kernel, gain, shift, mean, variance, last, bias)])


def test_an_xqc_update_matches_numpy():
    trainer, batch, (policy, *critics), after = one_update(
        tfrl.XQC,
        critic_sizes=(4,),
        atoms=7,
        n_step=1,
        policy_delay=1,
        pessimism=1,
        initial_temperature=0.1,
    )
    scale = float(trainer.popart.std)
    actor = NormalizedNetwork(3, 2)
    critic = NormalizedNetwork(4, 7)
    next_actions, next_log_probs = reference.squashed_gaussian(
        actor(policy, batch.next_observations, training=False), FixedNoise.values
    )
    joint = np.block([[batch.observations, batch.actions], [batch.next_observations, next_actions]])
    first, second = (critic(target, joint, training=True)[8:] for target in critics[2:])
    least = np.where((mean_of(first) < mean_of(second))[:, None], first, second)
    atoms = bootstrapped(batch._replace(rewards=batch.rewards / scale), SUPPORT - 0.1 * next_log_probs[:, None])
    targets = reference.project(atoms, np.exp(reference.log_softmax(least)), SUPPORT)
    pair = [
        critic.stepped(lambda w: cross_entropy(critic(w, joint, training=True)[:8], targets).mean(), weights, joint)
        for weights in critics[:2]
    ]

    def policy_loss(weights):
        actions, log_probs = reference.squashed_gaussian(actor(weights, batch.observations, True), FixedNoise.values)
        inputs = np.hstack([batch.observations, actions])
        return np.mean(0.1 * log_probs - np.minimum(*(mean_of(critic(each, inputs, training=False)) for each in pair)))

    expected = [actor.stepped(policy_loss, policy, batch.observations), *pair]
    np.testing.assert_allclose(np.concatenate(after[:3]), np.concatenate(expected), atol=5e-5)
    is_trained = np.concatenate([np.full(np.prod(shape), i not in (3, 4)) for i, shape in enumerate(critic.shapes)])
    np.testing.assert_allclose(after[3][is_trained], followed(critics[2], pair[0])[is_trained], atol=5e-5)


@pytest.mark.parametrize(
    ("env", "pessimism", "expected"),
    [(Constant, 1, 2), (Constant, 0.5, 2.5), (Constant, None, 3), (lambda: Counter((9,)), None, 3), (Counter, None, 2)],
)
@pytest.mark.parametrize("head", ["scalar", "quantile"])
def test_pessimism_moves_between_the_critics_mean_and_the_least_and_unset_waits_for_a_termination(
    env, pessimism, expected, head
):
    trainer = small("SAC", env, pessimism=pessimism, value_head=head, learning_starts=99)
    iterate(trainer)
    for target, value in zip(trainer.target_critics, (4.0, 2.0), strict=True):
        kernel, bias = target.output_layer.get_weights()
        target.output_layer.set_weights([0 * kernel, np.full_like(bias, value)])
    batch = trainer.replay.sample(1, trainer.rng)
    values = trainer.next_values(batch, batch.actions)
    np.testing.assert_allclose(values if head == "scalar" else values.mean(), expected, rtol=1e-5)
    np.testing.assert_allclose(trainer.critic.value_head.combine_means(tf.constant([[4.0], [2.0]])), expected)


def test_xqc_starts_with_columns_of_norm_one_and_its_rates_fall_to_their_final_fraction():
    trainer = small("XQC", critic_sizes=(4, 9), learning_rate=1.0, final_lr_fraction=0.2)
    kernels = [variable for variable in trainer.critic_variables if variable.name == "kernel"]
    np.testing.assert_allclose(np.concatenate([np.linalg.norm(kernel, axis=0) for kernel in kernels]), 1, atol=1e-5)
    history = trainer.train(64)
    np.testing.assert_allclose(history["train/policy_learning_rate"][-1], 0.4, rtol=1e-5)
    np.testing.assert_allclose(history["train/critic_learning_rate"], [1, 0.8, 0.6, 0.4], rtol=1e-5)


@pytest.mark.parametrize(
    ("env", "settings", "expected"),
    [
        # The returns are 1, 2.5 and 4.25, and their spread is above a fifth of the largest.
        (Counter, {}, np.std([1, 2.5, 4.25])),
        (Counter, {"reward_scale": 3}, 3 * np.std([1, 2.5, 4.25])),
        # They are 1, 1.5 and 1.75, and the last would have reached 2 but for the time limit.
        (lambda: Counter(timeout=True, reward=1.0), {}, 2 / 5),
        (lambda: Counter(reward=0.0), {}, 1),
        # Every relabelled reward could be -1.
        (lambda: Line(50), {"her": True, "gamma": 0.99}, 100 / 5),
    ],
)
def test_the_scale_of_returns_has_its_worked_value_across_rounds(env, settings, expected):
    trainer = small(
        "DDPG", env, **{"scale_returns": True, "gamma": 0.5, "train_freq": 2, "learning_starts": 99} | settings
    )
    assert iterate(trainer, 3)["train/popart_std"][-1] == pytest.approx(expected)


def test_a_dataset_sets_the_scale_of_returns():
    dataset = small("DDPG", Counter).record_dataset(2)
    trainer = small("DDPG", Counter, value_head="categorical", gamma=0.5, dataset=dataset)
    assert float(trainer.popart.std) == pytest.approx(np.std([1, 2.5, 4.25]))


@pytest.mark.parametrize(
    "settings",
    [
        {"value_head": "categorical", "n_step": 3, "reward_scale": 1000},
        {"value_head": "quantile", "popart": True, "prioritized_replay": True},
    ],
)
def test_q_value_becomes_the_mean_return_in_the_environments_units(settings):
    quick = {"tau": 0.5, "learning_rate": 0.05, "gradient_steps": 50, "run_eagerly": False, "activation": "tanh"}
    trainer = small("DQN", lambda: Constant(spaces.Discrete(2)), gamma=0.9, **quick | settings)
    trainer.train(800)
    assert trainer.q_value([0.0], 1) == pytest.approx(10, abs=0.3)


def dense(size):
    return lambda *_: keras.Sequential([keras.layers.Dense(size)])


def test_a_users_critic_with_an_output_for_each_atom_is_trained():
    trainer = small("DQN", masked_choice, action_masks=True, critic=dense(3 * 5), value_head="categorical", atoms=5)
    before = flat(trainer.critic_variables)
    iterate(trainer)
    assert (flat(trainer.critic_variables) != before).any()


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        (
            "DQN",
            {"critic": dense(3), "value_head": "categorical"},
            r"not scalar. End it with keras.layers.Dense\(303\)",
        ),
        ("DQN", {"value_head": "categorical", "popart": True}, "Turn popart off"),
        ("DQN", {"value_head": "categorical", "scale_returns": False}, "Leave that on"),
        ("DQN", {"value_head": "quantile", "popart": True, "popart_clip": 3}, "Give target_range"),
        ("DQN", {"munchausen": True, "clip_targets": True}, "Give target_range"),
        ("DQN", {"pessimism": 0.5}, "has one critic"),
        ("DQN", {"atoms": 51}, "needs value_head=categorical"),
        ("SAC", {"preset": "tqc", "quantiles": 2}, "dropped_quantiles must leave some"),
        ("XQC", {"sequence_model": "gru"}, "use sac"),
        ("XQC", {"layer_norm": True}, "takes the place of batch_norm"),
    ],
)
def test_a_combination_that_cannot_be_right_is_refused_with_the_fix(algorithm, settings, message):
    with pytest.raises(tfrl.UsageError, match=message):
        getattr(tfrl, algorithm)(masked_choice, **settings)
