"""Code that was written without an option in mind stays right under it, or is refused."""

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.support.envs import Counter
from tests.support.trainers import flat, iterate, small

MEMORY = {"sequence_model": "gru", "sequence_length": 4}


class OwnTarget(tfrl.DDPG):
    def critic_target(self, batch):
        values = self.q_values(batch.next_observations, self.target_actions(batch), target=True)[0]
        return tfrl.ops.td_target(batch.rewards, batch.terminated, values, self.discount())

    def discount(self):
        return self.config.gamma


class OwnTwinTarget(OwnTarget):
    critic_count = 2


class MixedTarget(tfrl.DDPG):
    def critic_target(self, batch):
        return (
            super().critic_target(batch) + self.config.gamma * self.q_values(batch.next_observations, batch.actions)[0]
        )


class OwnValues(tfrl.DDPG):
    def q_values(self, *arguments, **options):
        return 0 * super().q_values(*arguments, **options) + 10


class OwnLoss(tfrl.DDPG):
    def critic_loss(self, batch):
        return batch.mean((self.critic(batch.observations, batch.actions) - batch.targets) ** 2), {}


class UnweightedLoss(tfrl.DDPG):
    def critic_loss(self, batch):
        errors = self.critic(batch.observations, batch.actions) - batch.targets
        return tf.reduce_mean(errors**2), {"error": batch.mean(errors)}


class UnweightedPolicy(tfrl.SAC):
    def policy_loss(self, batch):
        return tf.reduce_mean(self.policy(batch.observations) ** 2), {}


class TargetInLoss(tfrl.DDPG):
    discount = OwnTarget.discount

    def critic_loss(self, batch):
        targets = tf.stop_gradient(OwnTarget.critic_target(self, batch))
        return batch.mean((self.critic(batch.observations, batch.actions) - targets) ** 2), {}


class ClipsRewards(tfrl.DDPG):
    def process_batch(self, batch):
        return batch._replace(rewards=tf.sign(batch.rewards))


class OwnUpdate(tfrl.DDPG):
    def update(self, batch):
        self.replay.add(batch)


class OldReplay(tfrl.ReplayBuffer):
    def sample(self, count, rng):
        return super().sample(count, rng)


class ForgetfulReplay(tfrl.ReplayBuffer):
    def sample(self, count, rng, **options):
        return tfrl.Transitions(*super().sample(count, rng, **options)[:5])


@pytest.mark.parametrize("run_eagerly", [True, False])
@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        (OwnTarget, {"n_step": 3}, "critic_target would ignore n_step"),
        (MixedTarget, {"n_step": 3}, "Use batch.discounts in place of gamma"),
        (OwnTwinTarget, {"pessimism": 0.5}, "critic_target would ignore pessimism"),
        (OwnTwinTarget, {"value_head": "quantile", "dropped_quantiles": 1}, "would ignore dropped_quantiles"),
        (OwnValues, {"value_head": "quantile"}, "Override next_values"),
        (TargetInLoss, {"n_step": 3}, "critic_loss would ignore n_step"),
        (OwnLoss, {"value_head": "quantile"}, "critic_loss would ignore value_head"),
        (UnweightedLoss, {"prioritized_replay": True}, "critic_loss would ignore the weights of prioritized_replay"),
        (UnweightedLoss, MEMORY, "critic_loss would ignore the weights of sequence_model"),
        (UnweightedPolicy, {"prioritized_replay": True}, "policy_loss would ignore the weights"),
        (ClipsRewards, {"n_step": 3}, "a transition sums several"),
        (ClipsRewards, {"value_head": "categorical"}, "process_batch changes rewards"),
    ],
)
def test_a_hook_that_would_ignore_an_option_is_refused(algorithm, settings, message, run_eagerly):
    with pytest.raises(tfrl.UsageError, match=message):
        iterate(small(algorithm, run_eagerly=run_eagerly, **settings))


@pytest.mark.parametrize("option", [{"n_step": 3}, {"prioritized_replay": True}, MEMORY])
def test_an_update_or_a_replay_that_would_ignore_an_option_is_refused(option):
    with pytest.raises(tfrl.UsageError, match="Your update would ignore"):
        iterate(small(OwnUpdate, **option))
    with pytest.raises(tfrl.UsageError, match="Your replay_buffer would ignore"):
        small("DDPG", replay_buffer=OldReplay, **option)
    with pytest.raises(tfrl.UsageError, match="Your replay_buffer ignores"):
        iterate(small("DDPG", replay_buffer=ForgetfulReplay, **option))


def test_a_loss_on_the_targets_and_the_batchs_mean_follows_every_option():
    own, built_in = (small(each, n_step=3, prioritized_replay=True, **MEMORY) for each in (OwnLoss, "DDPG"))
    iterate(own, 2), iterate(built_in, 2)
    np.testing.assert_allclose(flat(own.critic.weights), flat(built_in.critic.weights), atol=1e-6)


def test_a_single_number_as_the_target_of_a_distribution_counts_as_certain():
    trainer = small(OwnTarget, lambda: Counter(reward=2.0), gamma=0, value_head="categorical", atoms=3)
    trainer.critic.output_layer.set_weights([np.zeros((4, 3)), np.log([0.25, 0.25, 0.5])])
    assert iterate(trainer)["train/critic_loss"] == [pytest.approx(-np.log(0.5))]  # 2 is the largest atom


def test_the_replay_gives_single_uniform_steps_to_a_users_own_call():
    trainer = small("DDPG", Counter, n_step=3, prioritized_replay=True)
    iterate(trainer)
    batch = trainer.replay.sample(50, trainer.rng)
    assert (batch.next_observations == batch.observations + 1).all()
    assert trainer.critic_target(batch).shape == (50,)


def test_targets_and_q_value_follow_a_subclasss_q_values():
    trainer = small(OwnValues, lambda: Counter(timeout=True, reward=1.0), gamma=0.5)
    assert iterate(trainer)["train/mean_target"] == [pytest.approx(6)]
    assert trainer.q_value([0.0], [0.0]) == 10


def test_munchausen_refuses_a_target_that_could_leave_it_out():
    class Own(tfrl.DQN):
        def critic_target(self, batch):
            return batch.rewards

    with pytest.raises(tfrl.UsageError, match="Override munchausen_target"):
        small(Own, "CartPole-v1", munchausen=True, buffer_size=2000)


@pytest.mark.parametrize("mode", [{}, {"run_eagerly": False, "jit_compile": False}])
def test_a_distribution_takes_arithmetic_and_targets_beyond_the_range_are_logged(mode):
    class Shifted(tfrl.DDPG):
        def critic_target(self, batch):
            return 100 * tf.ones_like(batch.rewards) + 0.5 * super().critic_target(batch)

    history = iterate(small(Shifted, lambda: Counter(reward=2.0), gamma=0, value_head="categorical", **mode))
    assert history["train/mean_target"] == [pytest.approx(101)] and history["train/clipped_targets"] == [1]
    with pytest.raises(TypeError, match=r"\.map\(function\)"):
        tf.clip_by_value(tfrl.ValueDistribution(tf.ones((1, 1)), tf.ones((1, 1))), 0, 1)
