import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from keras import layers

import tfrl
from tests.support.envs import NESTED_OBSERVATIONS, Noise
from tests.support.trainers import flat, iterate, small


def sequential(*stack, inputs=3):
    return keras.Sequential([keras.Input((inputs,)), *stack])


class Q(keras.Model):
    def __init__(self):
        super().__init__()
        self.hidden = layers.Dense(4, kernel_initializer=keras.initializers.GlorotUniform(seed=1))
        self.norm, self.drop, self.last = layers.BatchNormalization(), layers.Dropout(0.5), layers.Dense(1)

    def call(self, inputs, training=False):
        hidden = self.norm(self.hidden(tf.concat(inputs, -1)), training=training)
        return self.last(self.drop(hidden, training=training))


class Penalised(layers.Layer):
    def call(self, inputs):
        self.add_loss(tf.reduce_sum(inputs))
        return inputs


def test_pretrained_frozen_and_adapted_layers_survive_copying_and_restoring():
    frozen, adapted, samples = layers.Dense(3), layers.Normalization(), np.float32([[1, 2, 3], [5, 9, 4]])
    frozen.build((None, 3)), adapted.adapt(samples)
    frozen.trainable = False
    trainer = small("DDPG", encoder=keras.Sequential([adapted, frozen]))
    iterate(trainer)
    trainer.save("snapshot")
    restored = small("DDPG", encoder=sequential(layers.Normalization(), layers.Dense(3, trainable=False))).restore(
        "snapshot"
    )
    for network in (trainer.policy, trainer.target_critics[0], restored.critic):
        np.testing.assert_allclose(network.torso.encoder.user_encoder(samples), frozen(adapted(samples)), atol=1e-5)


def test_supplied_networks_are_complete_and_keep_their_weights():
    policy, critic, seen = (sequential(layers.Dense(1)), sequential(layers.Dense(1)), np.float32([[0.1, 0.2, -0.1]]))
    trainer = small("PPO", policy=policy, critic=critic)
    np.testing.assert_allclose(trainer.predict(seen)[0], policy(seen), atol=1e-6)
    np.testing.assert_allclose(trainer.value(seen), critic(seen)[:, 0], atol=1e-6)
    before = flat(policy.weights)
    iterate(trainer)
    assert (flat(policy.weights) != before).all()


def test_an_encoder_is_copied_with_its_weights_for_each_network():
    encoder = sequential(layers.Lambda(lambda x: 2 * x), layers.Dense(5))
    trainer = small("TRPO", encoder=encoder)
    copies = [network.torso.encoder.user_encoder for network in (trainer.policy, trainer.critic)]
    assert all(np.array_equal(flat(copy.weights), flat(encoder.weights)) for copy in copies)
    iterate(trainer)
    assert len({flat(model.weights).tobytes() for model in (encoder, *copies)}) == 3


def test_a_builder_gets_the_spaces_and_its_model_gets_nested_inputs():
    def build(observation_space, action_space):
        sizes = {"camera": (8, 8, 3), "flags": (2,), "dials": (5,)}
        inputs = {key: keras.Input(shape, name=key) for key, shape in sizes.items()}
        inputs["body"] = (keras.Input((2, 2)), keras.Input((observation_space["body"][1].n,)))
        joined = layers.Concatenate()([layers.Flatten()(x) for x in keras.tree.flatten(inputs)])
        return keras.Model(inputs, layers.Dense(int(action_space.n))(joined))

    trainer = small("PPO", lambda: Noise(NESTED_OBSERVATIONS, spaces.Discrete(3)), policy=build)
    assert iterate(trainer)["train/kl"][0] > 0


def test_twin_critics_differ_and_moving_statistics_reach_the_targets():
    policy = sequential(layers.Dense(4), layers.BatchNormalization(), layers.Dropout(0.5), layers.Dense(1))
    trainer = small("TD3", policy=policy, critic=Q(), tau=1.0, gradient_steps=2, run_eagerly=False)
    first, twin = (critic.torso.encoder for critic in trainer.critics)
    assert not np.array_equal(first.hidden.kernel, twin.hidden.kernel)
    iterate(trainer)
    for critic, target in zip(trainer.critics, trainer.target_critics, strict=True):
        assert np.any(critic.torso.encoder.norm.moving_mean.numpy())
        np.testing.assert_allclose(flat(target.weights), flat(critic.weights), atol=1e-6)
    seen = np.random.default_rng(0).normal(size=(5, 3))
    np.testing.assert_allclose(trainer.predict(seen)[0][0], trainer.predict(seen[0])[0], atol=1e-6)


def test_on_policy_dropout_and_batch_norm_leave_the_ratio_at_one():
    norm = layers.BatchNormalization()
    policy = sequential(layers.Dense(4), norm, layers.Dropout(0.5), layers.Dense(1))
    history = iterate(small("PPO", policy=policy, learning_rate=0), 2)
    assert max(history["train/kl"]) == max(history["train/clip_fraction"]) == 0
    assert np.any(norm.moving_variance.numpy() != 1)


def test_a_layers_regularizer_is_trained_on():
    dense = layers.Dense(1, kernel_initializer="ones", kernel_regularizer=keras.regularizers.L2(1000))
    iterate(small("VPG", policy=sequential(dense), optimizer="sgd", learning_rate=1e-4))
    np.testing.assert_allclose(dense.kernel, 0.8, atol=1e-3)


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        (
            "PPO",
            lambda: {"policy": sequential(layers.Dense(4))},
            r"policy has outputs of shape \(4,\), and it needs size 1",
        ),
        ("SAC", lambda: {"policy": sequential(layers.Dense(1))}, "needs size 2"),
        ("PPO", lambda: {"critic": sequential(layers.Dense(2))}, "critic has outputs.*needs size 1"),
        ("PPO", lambda: {"policy": sequential(layers.Dense(1), inputs=7)}, "takes inputs of shape"),
        ("PPO", lambda: {"encoder": keras.Sequential([layers.GRU(2, stateful=True)])}, "GRU layer .* is stateful"),
        ("PPO", lambda: {"encoder": sequential(layers.ActivityRegularization(l2=1))}, "activity_regularizer"),
        ("PPO", lambda: {"sequence_model": layers.GRU(2)}, "Keras cell"),
        ("SAC", lambda: {"policy": sequential(layers.Dense(2, "softmax"))}, "Remove its softmax"),
        ("TRPO", lambda: {"policy": sequential(layers.Dense(1, kernel_constraint="non_neg"))}, "constraint"),
        ("PPO", lambda: {"encoder": Penalised()}, "Penalised calls add_loss"),
        ("TRPO", lambda: dict.fromkeys(("policy", "critic"), sequential(layers.Dense(1))), "share weights"),
    ],
)
def test_networks_that_cannot_work_are_refused_by_name(algorithm, settings, message):
    with pytest.raises(tfrl.UsageError, match=message):
        small(algorithm, **settings())
