import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.support.envs import Counter
from tests.support.trainers import flat, iterate, small


def compiled_iteration(base, **hooks):
    trainer = small(type("Mine", (base,), hooks), Counter, run_eagerly=False, jit_compile=False)
    return trainer, iterate(trainer)


def with_scale(self):
    self.scale = tf.Variable(1.0)


def scaled_loss(self, batch):
    return tfrl.PPO.policy_loss(self, batch)[0] + self.scale**2, {"scale": self.scale}


def test_a_subclass_gets_settings_extra_data_and_logged_metrics():
    class Mine(tfrl.PPO):
        @dataclasses.dataclass(frozen=True)
        class Config(tfrl.PPO.Config):
            bonus: float = 0.0

        def process_batch(self, batch):
            return batch._replace(
                rewards=batch.rewards * 0 + self.config.bonus, extras={"twice": 2 * batch.observations}
            )

        def critic_loss(self, batch):
            gap = tf.abs(batch.extras["twice"] - 2 * batch.observations)
            return super().critic_loss(batch)[0], {"gap": batch.mean(gap), "target": batch.mean(batch.returns)}

    history = iterate(small(Mine, Counter, bonus="7", gamma=0, batch_size=4, run_eagerly=False))
    assert (history["train/gap"], history["train/target"]) == ([0], [pytest.approx(7)])
    assert history["episode/mean_return"] == [6]


def test_an_extra_weight_can_join_the_policys():
    def build(self):
        with_scale(self)
        self.policy_variables.append(self.scale)

    trainer, history = compiled_iteration(tfrl.PPO, build=build, policy_loss=scaled_loss)
    assert trainer.scale.numpy() < history["train/scale"][0] == 1


def unbuilt(self):
    self.extra = keras.Sequential([keras.layers.Dense(1)])


@pytest.mark.parametrize(
    ("base", "hooks", "message"),
    [
        ("PPO", {"policy_loss": lambda self, b: (b.advantages, {})}, r"policy_loss must be a scalar.*batch.mean"),
        ("PPO", {"critic_loss": lambda self, b: (b.mean(self.values(b)), {"v": b.returns})}, "metric 'v' has shape"),
        ("PPO", {"policy_loss": lambda self, b: (b.mean(b.advantages), {})}, "policy_loss does not depend"),
        ("PPO", {"build": with_scale, "policy_loss": scaled_loss}, "self.scale .* nothing optimises it"),
        (
            "PPO",
            {"process_batch": lambda self, b: b._replace(rewards=np.sign(b.rewards))},
            "process_batch is compiled.*run_eagerly",
        ),
        ("PPO", {"process_batch": lambda self, b: None}, "must return the batch"),
        ("PPO", {"critic_loss": lambda self, b: 1 if b.mean(b.returns) > 0 else 0}, "critic_loss is compiled"),
        ("PPO", {"build": unbuilt}, "self.extra has no weights yet"),
        ("DDPG", {"critic_target": lambda self, b: b.rewards.numpy()}, "critic_target is compiled"),
        ("DDPG", {"policy_loss": lambda self, b: float(b.mean(b.rewards))}, "policy_loss is compiled"),
        ("DDPG", {"critic_target": lambda self, b: b.rewards[:, None]}, "critic_target must return one value"),
        (
            "PPO",
            {
                "build": lambda self: [with_scale(self), self.critic_variables.append(self.scale)],
                "policy_loss": scaled_loss,
            },
            "nothing optimises it",
        ),
        (
            "DDPG",
            {"critic_loss": lambda self, b: b.mean(self.critic(b.observations, b.actions)[:, None] - b.targets)},
            "drop the last axis",
        ),
        ("DDPG", {"build": lambda self: setattr(self, "critic", keras.Sequential())}, "replaced self.critic"),
        ("PPO", {"Config": type("Config", (tfrl.PPO.Config,), {"gamma": 0.5})}, "gamma needs a type"),
        ("Trainer", {"collect": lambda self: None}, "took no steps"),
    ],
)
def test_a_mistake_in_a_hook_names_the_hook_and_the_fix(base, hooks, message):
    with pytest.raises(tfrl.UsageError, match=message):
        compiled_iteration(getattr(tfrl, base), **hooks)


def test_run_eagerly_lets_a_hook_use_numpy():
    class Mine(tfrl.DDPG):
        def critic_target(self, batch):
            return tf.constant(np.sign(batch.rewards.numpy()))

    assert iterate(small(Mine, Counter))["train/mean_target"] == [1]


def test_nan_in_a_loss_is_named_and_the_last_checkpoint_stays_good():
    class Diverging(tfrl.PPO):
        def critic_loss(self, batch):
            return super().critic_loss(batch)[0] * (np.nan if self.iterations == 2 else 1), {}

    with pytest.raises(tfrl.NumericalError, match="critic_loss.* at step 48"):
        small(Diverging, run_dir="run", checkpoint_every=1).train(100)
    restored = small(Diverging).restore("run")
    assert restored.steps == 32 and np.isfinite(flat(restored.critic_variables)).all()


class Hill(tfrl.Trainer):
    """Keeps its state in plain attributes, and steps a variable eagerly."""

    def build(self):
        self.position, self.optimizer = tf.Variable(0.0), keras.optimizers.Adam(0.1)
        self.seen, self.generator = [], np.random.default_rng(0)

    def collect(self):
        return self.rollout(4)

    def update(self, batch):
        self.seen.append({"draw": self.generator.normal(size=2), "steps": self.steps})
        self.minimize(lambda: (self.position - batch.mean(batch.rewards)) ** 2, [self.position], self.optimizer)
        return {"position": self.position}


def test_a_trainer_from_scratch_is_logged_and_checkpointed_whole():
    first = small(Hill, Counter)
    assert iterate(first)["train/position"] == [pytest.approx(0.1, abs=1e-4)]
    first.save("snapshot")
    second = small(Hill, Counter).restore("snapshot")
    iterate(first), iterate(second)
    np.testing.assert_equal(second.seen, first.seen)
    assert second.position.numpy() == first.position.numpy() > 0.15


def test_a_config_that_is_no_dataclass_is_refused():
    class Mine(tfrl.PPO):
        class Config(tfrl.PPO.Config):
            bonus: float = 0.0

    with pytest.raises(tfrl.UsageError, match="@dataclass"):
        Mine()


@pytest.mark.parametrize("calls_super", [False, True])
def test_an_algorithm_builds_its_own_parts_once_whatever_a_subclass_does(calls_super):
    class Mine(tfrl.SAC):
        def build(self):
            if calls_super:
                super().build()

    trainer = small(Mine)
    assert sum(variable is trainer.log_temperature for variable in trainer.policy_variables) == 1


def test_an_operation_that_xla_lacks_is_named():
    class Mine(tfrl.DDPG):
        def process_batch(self, batch):
            tf.print(batch.rewards)
            return batch

    with pytest.raises(tfrl.UsageError, match="jit_compile=False"):
        iterate(small(Mine, run_eagerly=False))


@pytest.mark.parametrize("name", ["steps", "weight", "weights"])
def test_a_number_that_a_compiled_hook_read_must_not_change(name):
    def process_batch(self, batch):
        return batch._replace(rewards=batch.rewards * tf.nest.flatten(getattr(self, name))[0])

    trainer, _ = compiled_iteration(tfrl.VPG, process_batch=process_batch, weight=1.0, weights={"k": 1.0})
    trainer.weight = trainer.weights["k"] = 0.5
    with pytest.raises(tfrl.UsageError, match=f"reads self.{name}, which has changed.*tf.Variable"):
        iterate(trainer)


def test_a_loop_over_a_tensor_in_a_hook_is_shown_with_its_line_and_error():
    def process_batch(self, batch):
        for _ in tf.range(4):
            pass

    with pytest.raises(tfrl.UsageError, match=r"`for _ in tf.range.4.:` .*test_hooks.py, line \d+.*Iterating over"):
        compiled_iteration(tfrl.DDPG, process_batch=process_batch)


def test_a_loss_may_have_as_many_columns_as_the_batch_has_rows():
    def critic_loss(self, batch):
        atoms = self.critic(batch.observations, batch.actions)[:, None] * tf.linspace(0.0, 0.0, 8)
        return batch.mean(atoms + tf.ones_like(batch.targets)[:, None] * np.arange(8, dtype="f")), {}

    assert compiled_iteration(tfrl.DDPG, critic_loss=critic_loss)[1]["train/critic_loss"] == [3.5]


def test_sacs_temperature_is_learned_under_another_policy_loss():
    class Mine(tfrl.SAC):
        def policy_loss(self, batch):
            return batch.mean(self.policy(batch.observations) ** 2), {}

    trainer = small(Mine, optimizer="sgd", learning_rate=0.1, target_entropy=5.0)
    history = iterate(trainer)
    expected = np.log(0.2) - 0.1 * (history["train/entropy"][0] - 5)
    assert trainer.log_temperature.numpy() == pytest.approx(expected) and history["train/policy_loss"][0] > 0


def test_extremes_are_logged_from_compiled_code_and_from_python():
    def process_batch(self, batch):
        for value in (3.0, 1.0, 2.0):
            self.record({"min_x": value, "max_x": value, "x": value})
        return batch

    for eager in (False, True):
        history = iterate(small(type("Mine", (tfrl.VPG,), {"process_batch": process_batch}), run_eagerly=eager))
        assert [history[f"train/{name}"] for name in ("min_x", "x", "max_x")] == [[1], [2], [3]]


@pytest.mark.parametrize("name", ["_targets", "_exploration"])
def test_an_attribute_cannot_replace_one_of_the_trainers_parts(name):
    with pytest.raises(AttributeError, match=f"{name} is the name of one of tfrl's own parts"):
        small(type("Mine", (tfrl.VPG,), {"build": lambda self: setattr(self, name, 0)}))
