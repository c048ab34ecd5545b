"""Random network distillation (Burda et al., 2018) on PPO: a bonus for states that are still surprising.

python -m tfrl.train --algo examples.curiosity:CuriousPPO --env MountainCar-v0 --total-steps 1e6
"""

from dataclasses import dataclass

import keras
import tensorflow as tf

import tfrl


class CuriousPPO(tfrl.PPO):
    @dataclass(frozen=True)
    class Config(tfrl.PPO.Config):
        curiosity: float = tfrl.setting(0.5, "The mean size of the intrinsic reward at the start.", low=0)
        predictor_rate: float = tfrl.setting(1e-3, "The predictor's learning rate.", low=0)
        feature_size: int = tfrl.setting(32, "Outputs of the random network.", low=1)

    def build(self):
        def network():
            return keras.Sequential(
                [
                    keras.Input((None, *self.observation_space.shape)),  # [environment, time, ...]
                    keras.layers.Dense(64, "relu"),
                    keras.layers.Dense(64, "relu"),
                    keras.layers.Dense(self.config.feature_size),
                ]
            )

        self.random_network, self.predictor = network(), network()
        self.random_network.trainable = False
        self.predictor_optimizer = keras.optimizers.Adam(self.config.predictor_rate)

    def surprise(self, batch):
        """How badly the predictor imitates the random network at each step's outcome."""
        inputs = self.normalize(batch.next_observations)
        return tf.reduce_mean(tf.square(self.predictor(inputs) - self.random_network(inputs)), -1)

    def process_batch(self, batch):
        surprise = self.surprise(batch)
        typical = self.over_ranks(lambda: batch.mean(surprise))
        # The bonus fades as the budget runs out, so that the final policy pursues only the task.
        bonus = self.config.curiosity * (1 - batch.progress) * surprise / (typical + 1e-8)
        self.record({"mean_bonus": batch.mean(bonus)})
        for _ in range(4):
            self.minimize(
                lambda: batch.mean(self.surprise(batch)), self.predictor.trainable_variables, self.predictor_optimizer
            )
        return batch._replace(rewards=batch.rewards + bonus)
