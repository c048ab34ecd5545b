"""A family that is neither on-policy nor off-policy in tfrl's sense, written only on the public hooks."""

from dataclasses import dataclass

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.support.envs import Constant
from tests.support.trainers import everything, iterate


class Paid(Constant):
    """Pays 1 for action 1, and nothing for action 0."""

    def __init__(self):
        super().__init__(spaces.Discrete(2))

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(action), *rest


class FittedQ(tfrl.Trainer):
    """Q-learning on minibatches of fresh rollouts, with a target network and no replay."""

    @dataclass(frozen=True)
    class Config(tfrl.Trainer.Config):
        passes: int = 4

    Head = tfrl.GreedyHead

    def build_networks(self, factory, head):
        (self.critic,) = factory.q_functions(head, tfrl.ScalarValueHead())
        self.target = self.make_target(self.critic)
        self.policy = factory.greedy_policy(self.critic, head)
        self.optimizer = self.make_optimizer()

    def make_exploration(self):
        return tfrl.Exploration(epsilon=lambda progress: 0.5)

    def signatures(self, agent):
        def q_values(inputs):
            return {"q_values": self.critic(agent.observation_in(inputs))}

        return {"q_values": tfrl.Signature(q_values, agent.input_specs(), [self.critic])}

    def row_metrics(self):
        return super().row_metrics() | {"best_q": self.call_signature("q_values", [0.0])["q_values"].max()}

    def collect(self):
        return self.explore(16)

    def update(self, batch):
        self.learn(batch, self.plan_minibatches(batch, self.config.passes, size=16))

    @tfrl.compiled
    def learn(self, batch, plan):
        def step(minibatch):
            self.minimize(lambda: self.loss(minibatch), self.critic.trainable_variables, self.optimizer)

        self.for_each_minibatch(batch, plan, step)
        self.move_targets(0.5)

    def loss(self, batch):
        next_values = self.outputs_of(self.target, batch._replace(observations=batch.next_observations))
        targets = tfrl.ops.td_target(batch.rewards, batch.terminated, tf.reduce_max(next_values, -1), self.config.gamma)
        values = tf.reduce_sum(self.outputs_of(self.critic, batch) * tf.one_hot(batch.actions, 2), -1)
        return batch.mean((values - targets) ** 2)


def make():
    return FittedQ(Paid, num_envs=2, gamma=0.5, learning_rate=0.02, eval_every=0, verbose=0)


def test_it_learns_the_true_values_and_exports_them():
    trainer = make()
    history = trainer.train(2000)
    assert history["train/best_q"][-1] == pytest.approx(2, abs=0.05)
    assert history["episode/mean_return"][-1] < trainer.evaluate(1).mean_return == 5

    model = tf.saved_model.load(str(trainer.export("policy")))
    exported = model.signatures["q_values"](observation=tf.zeros((1, 1)))["q_values"]
    np.testing.assert_allclose(exported, [[1, 2]], atol=0.05)


def test_it_resumes_exactly():
    first = make()
    iterate(first, 2)
    first.save("snapshot")
    second = make().restore("snapshot")
    for trainer in (first, second):
        iterate(trainer, 2)
    np.testing.assert_array_equal(everything(second), everything(first))


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [("sample", dict, "tfrl's own"), ("q", lambda inputs: tf.zeros(1), "return a dict")],
)
def test_a_mistake_in_a_signature_is_named_before_training(name, function, message):
    class Mistaken(FittedQ):
        def signatures(self, agent):
            return {name: tfrl.Signature(function, agent.input_specs(), [])}

    trainer = Mistaken(Paid, run_dir="run")
    with pytest.raises(tfrl.UsageError, match=message):
        trainer.train()
    assert trainer.steps == 0


def test_a_value_with_its_last_axis_is_refused_where_it_would_broadcast_over_a_square_rollout():
    class Broadcasting(FittedQ):
        def loss(self, batch):
            return batch.mean(self.outputs_of(self.critic, batch)[..., :1] - batch.rewards)

        def update(self, batch):
            self.learn(batch, self.plan_minibatches(batch, passes=1, size=0))

    with pytest.raises(tfrl.UsageError, match="Drop that axis"):
        iterate(Broadcasting(Paid, num_envs=16))
