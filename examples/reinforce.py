"""REINFORCE (Williams, 1992), written directly on `Trainer` with `collect` and `update`.

python -m tfrl.train --algo examples.reinforce:Reinforce
"""

from dataclasses import dataclass

import tfrl


class Reinforce(tfrl.Trainer):
    @dataclass(frozen=True)
    class Config(tfrl.Trainer.Config):
        total_steps: int = 300_000
        learning_rate: float = 5e-3

    def build(self):
        self.optimizer = self.make_optimizer()

    def collect(self):
        return self.rollout(256, whole_episodes=True)

    @tfrl.compiled
    def update(self, batch):
        returns = tfrl.ops.discounted_sum(batch.rewards, batch.terminated | batch.truncated, self.config.gamma)
        advantages = returns - self.over_ranks(lambda: batch.mean(returns))

        def loss():
            policy = self.distribution(batch)
            return -batch.mean(policy.log_prob(batch.actions) * advantages), {"entropy": batch.mean(policy.entropy())}

        self.minimize(loss, self.policy.trainable_variables, self.optimizer)
