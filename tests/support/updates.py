"""One off-policy update on known weights, a known batch and known noise, to compare with NumPy."""

import numpy as np

from tests.support import reference
from tests.support.envs import Noise
from tests.support.trainers import flat, small

PLAIN = {
    "activation": "tanh",
    "normalize_observations": False,
    "optimizer": "sgd",
    "learning_rate": 0.05,
    "tau": 0.3,
    "gamma": 0.9,
}


class FixedNoise:
    """Stands in for a batch's randomness, so that NumPy can use the same numbers."""

    values = np.linspace(-3, 3, 8, dtype=np.float32)[:, None]

    def normal(self, shape):
        return self.values


def one_update(algorithm, env=Noise, fields=None, **settings):
    """A trainer after one compiled update on a batch with any `fields`, that batch, and weights before and after."""

    class Known(algorithm):
        def process_batch(self, batch):
            return batch._replace(random=FixedNoise())

    trainer, rng = small(Known, env, run_eagerly=False, **PLAIN | settings), np.random.default_rng(0)
    networks = [
        trainer.policy,
        *trainer.critics,
        *trainer.target_critics,
        *filter(None, [vars(trainer).get("target_policy")]),
    ]
    for network in networks:
        for weight in network.weights:
            values = rng.normal(0, 0.3, weight.shape)
            weight.assign(1 + values**2 if weight.name in ("gamma", "moving_variance") else values)
    rollout, before = trainer.collect(), [flat(network.weights) for network in networks]
    trainer.replay.add(rollout)
    batch = trainer.replay.sample(8, rng)._replace(**fields or {})
    batch.terminated[:2] = True, False
    trainer.replay.sample = lambda *_, **__: batch
    trainer.update(rollout)
    return trainer, batch, before, [flat(network.weights) for network in networks]


def q(weights, observations, actions):
    return reference.mlp(weights, np.hstack([observations, actions]), 1)[:, 0]


def descended(loss, weights):
    return weights - 0.05 * reference.derivative(loss, weights)


def followed(target, source):
    return 0.7 * target + 0.3 * source
