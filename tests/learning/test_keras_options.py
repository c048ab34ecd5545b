"""An option of Keras works as it does in `model.fit`, or is refused by name."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, optimizers

import tfrl
from tests.support.envs import Counter
from tests.support.trainers import flat, iterate, small

GRAPH = {"run_eagerly": False, "jit_compile": False}


class Slope(tfrl.Trainer):
    """Descends a loss whose gradient is 2."""

    def build(self):
        self.position, self.optimizer = keras.Variable(0.0), self.make_optimizer()

    def collect(self):
        return self.rollout(2)

    @tfrl.compiled
    def update(self, batch):
        self.minimize(lambda: 2 * self.position, [self.position], self.optimizer)


@pytest.mark.parametrize(
    "optimizer",
    [lambda: optimizers.SGD(0.1, loss_scale_factor=1024.0), lambda: optimizers.LossScaleOptimizer(optimizers.SGD(0.1))],
    ids=["factor", "dynamic"],
)
def test_a_loss_scale_does_not_change_the_step(optimizer):
    trainer = small(Slope, optimizer=optimizer(), max_grad_norm=1.5, run_eagerly=False)
    iterate(trainer)
    assert trainer.position.numpy() == pytest.approx(-0.15)
    trainer.save("snapshot")
    again = tfrl.load("snapshot", trust=True, algo=Slope)
    iterate(again)
    assert again.position.numpy() == pytest.approx(-0.3)


def excluding():
    optimizer = optimizers.AdamW()
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return optimizer


class Unregistered(optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        return 0.1

    def get_config(self):
        return {}


class WithoutConfig(optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        return 0.1


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        (excluding, "exclude_from_weight_decay would be ignored"),
        (lambda: optimizers.Adam(use_ema=True), "use_ema would be ignored"),
        (lambda: optimizers.Adam(WithoutConfig()), "register_keras_serializable"),
        (lambda: optimizers.Adam(lambda: 0.1), "register_keras_serializable"),
    ],
)
def test_an_optimizer_option_that_would_be_lost_is_refused(optimizer, message):
    with pytest.raises(tfrl.UsageError, match=message):
        small("PPO", optimizer=optimizer())


def test_an_unregistered_schedule_in_a_function_says_what_to_change():
    local = type("Local", (Unregistered,), {"__module__": "nowhere"})
    with pytest.raises(tfrl.UsageError, match="register_keras_serializable"):
        small("PPO", optimizer=optimizers.Adam(local()))


def test_weights_excluded_from_decay_in_build_are_spared():
    class Spared(Slope):
        def build(self):
            super().build()
            self.position.assign(1.0)
            self.optimizer.exclude_from_weight_decay([self.position])

    trainer = small(Spared, optimizer=optimizers.SGD(0.1, weight_decay=5.0))
    iterate(trainer)
    assert trainer.position.numpy() == pytest.approx(0.8)


def test_a_schedule_assigned_after_training_began_takes_effect_and_is_restored():
    trainer = small(Slope, optimizer="sgd", learning_rate=0.1, **GRAPH)
    iterate(trainer)
    trainer.optimizer.learning_rate = optimizers.schedules.ExponentialDecay(1.0, 1, 0.5)
    iterate(trainer)
    assert trainer.position.numpy() == pytest.approx(-0.2 - 2 * 0.5)
    trainer.save("snapshot")
    again = tfrl.load("snapshot", trust=True, algo=Slope)
    iterate(again)
    assert again.position.numpy() == pytest.approx(-1.2 - 2 * 0.25)


def test_an_own_schedule_has_to_be_assigned_again_to_a_restored_trainer():
    trainer = small(Slope, optimizer="sgd")
    trainer.optimizer.learning_rate = WithoutConfig()
    iterate(trainer), trainer.save("snapshot")
    forgotten, again = (tfrl.load("snapshot", trust=True, algo=Slope) for _ in range(2))
    with pytest.raises(tfrl.UsageError, match="optimizer had a schedule of your own"):
        iterate(forgotten)
    again.optimizer.learning_rate = WithoutConfig()
    iterate(again)
    assert again.position.numpy() == pytest.approx(-0.4)


def test_what_a_layer_keeps_from_its_call_does_not_compile_the_update_again():
    class Keeping(layers.Layer):
        def __init__(self):
            super().__init__()
            self.last, self.calls = None, 0

        def call(self, inputs):
            self.last, self.calls = inputs, self.calls + 1
            return inputs

    trainer = small("VPG", encoder=lambda *_: Keeping(), **GRAPH)
    iterate(trainer, 2)
    calls = trainer.policy.torso.encoder.user_encoder.calls
    iterate(trainer)
    assert trainer.policy.torso.encoder.user_encoder.calls == calls


def test_another_option_of_an_optimizer_takes_effect_after_training_began():
    trainer = small(Slope, optimizer="sgd", learning_rate=0.1, **GRAPH)
    iterate(trainer)
    trainer.optimizer.clipvalue = 0.5
    iterate(trainer)
    assert trainer.position.numpy() == pytest.approx(-0.25)


@pytest.mark.parametrize(("algorithm", "mode"), [("VPG", GRAPH), ("TRPO", {}), ("DDPG", {})])
def test_a_layer_frozen_after_training_began_stays_as_it_is_also_after_a_restore(algorithm, mode):
    trainer = small(algorithm, **mode)
    iterate(trainer)
    trainer.policy.torso.trainable = False
    trainer.save("snapshot")
    for each in (trainer, small(algorithm).restore("snapshot")):
        torso, output = flat(each.policy.torso.weights), flat(each.policy.output_layer.weights)
        iterate(each)
        assert (flat(each.policy.torso.weights) == torso).all()
        assert (flat(each.policy.output_layer.weights) != output).any()


def test_a_layer_thawed_after_construction_is_refused():
    policy = keras.Sequential([keras.Input((3,)), layers.Dense(2, trainable=False), layers.Dense(1)])
    trainer = small("VPG", policy=policy)
    iterate(trainer)
    policy.layers[0].trainable = True
    with pytest.raises(tfrl.UsageError, match="nothing optimises it"):
        iterate(trainer)


@pytest.mark.parametrize(
    ("setter", "value"), [(keras.config.set_dtype_policy, "mixed_bfloat16"), (keras.config.set_floatx, "float64")]
)
def test_a_global_precision_other_than_float32_gets_one_line(setter, value):
    keras.config.dtype_policy()  # it would otherwise be derived from the changed floatx, and kept
    setter(value)
    try:
        with pytest.raises(tfrl.UsageError, match=f"not {value}. Call keras.config.{setter.__name__}"):
            small("PPO")
    finally:
        setter("float32")


def test_restoring_changes_the_constants_of_a_normalization_layer_in_what_is_traced():
    def trainer_with(samples):
        normalization = layers.Normalization()
        normalization.adapt(np.float32(samples)[:, None])
        return small("VPG", Counter, encoder=keras.Sequential([normalization]), **GRAPH)

    source, traced = trainer_with([0, 1]), trainer_with([50, 70])
    iterate(source), iterate(traced), traced.predict([1.0])
    source.save("snapshot")
    traced.restore("snapshot")
    assert traced.predict([1.0])[0] == source.predict([1.0])[0]
    assert traced.evaluate(1) == source.evaluate(1)
    np.testing.assert_array_equal(traced.rollout(2).actions, source.rollout(2).actions)
    assert iterate(traced)["train/critic_loss"][-1] == pytest.approx(iterate(source)["train/critic_loss"][-1])


def test_another_trainers_network_is_refused_as_a_policy():
    with pytest.raises(tfrl.UsageError, match=r"normalised twice.*tfrl.load\(path, run_dir=NEW\)"):
        small("PPO", policy=small("PPO").policy)


class Draws(Slope):
    def build(self):
        self.draws = tf.Variable(tf.zeros(6), trainable=False)

    @tfrl.compiled
    def update(self, batch):
        def step(index, draws):
            return index + 1, tf.where(tf.range(6) == index, batch.random.normal([]), draws)

        _, draws = step(0, tf.zeros(6))
        _, draws = tf.while_loop(lambda index, _: index < 5, step, (1, draws))
        self.draws.assign(step(5, draws)[1])


def test_batch_random_gives_the_same_fresh_draws_in_a_compiled_loop_as_eagerly():
    trainers = [small(Draws), small(Draws, **GRAPH), small(Draws, run_eagerly=False)]
    for _ in range(2):
        for trainer in trainers:
            iterate(trainer)
            np.testing.assert_allclose(trainer.draws, trainers[0].draws, atol=1e-6)
        assert len(set(trainers[0].draws.numpy())) == 6
