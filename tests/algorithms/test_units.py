"""The units and encodings of actions and observations do not decide whether a task is learned."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.support.envs import Noise
from tests.support.trainers import flat, iterate, small


class Valve(gymnasium.Env):
    """Set a valve to the fraction shown. The reward is minus the miss, as a share of the range."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, low, high):
        self.action_space, self.low, self.span = spaces.Box(low, high, (1,)), low, high - low

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = self.np_random.random(1, np.float32)
        return self.wanted, {}

    def step(self, action):
        return self.wanted, -abs(float((action[0] - self.low) / self.span - self.wanted[0])), True, False, {}


@pytest.mark.parametrize("algorithm", ["VPG", "TRPO", "PPO", "TD3", "SAC"])
def test_the_units_of_an_action_do_not_change_the_weights(algorithm):
    def trained(low, high):
        trainer = small(algorithm, lambda: Valve(low, high), optimizer="sgd", learning_rate=0.05)
        before = flat(trainer.policy_variables)
        iterate(trainer, 2)
        return flat(trainer.policy_variables) - before

    change = trained(-1, 1)
    assert np.abs(change).max() > 1e-3
    for bounds in ((5, 35), (0, 1000), (-0.01, 0.01)):
        np.testing.assert_allclose(trained(*bounds), change, atol=0.02 * np.abs(change).max())


def test_distributions_and_batches_stay_in_the_environments_units():
    trainer = small("PPO", lambda: Valve(0, 1000), initial_log_std=-2, rollout_steps=400, normalize_observations=False)
    batch = trainer.collect()
    assert batch.actions.mean() == pytest.approx(500, abs=15) and batch.actions.std() == pytest.approx(67.7, rel=0.1)
    np.testing.assert_allclose(trainer.distribution(batch).stddev(), 500 * np.exp(-2), rtol=1e-5)


def test_an_action_range_that_float32_cannot_resolve_is_refused():
    with pytest.raises(tfrl.UsageError, match="RescaleAction"):
        small("PPO", lambda: Noise(action_space=spaces.Box(1.7e9, 1.7e9 + 30, (1,), np.float64)))


class Signal(gymnasium.Env):
    """Pays 1 for naming which of two observations is shown."""

    action_space = spaces.Discrete(2)

    def __init__(self, space, first, second):
        self.observation_space, self.signs = space, np.array([first, second], space.dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.integers(2)
        return self.signs[self.side], {}

    def step(self, action):
        return self.signs[self.side], float(action == self.side), True, False, {}


def vector(dtype):
    return spaces.Box(0, 2e9, (1,), dtype)


QUICK = {
    "PPO": {"rollout_steps": 32, "learning_rate": 0.05, "update_epochs": 2},
    "DQN": {"train_freq": 32, "gradient_steps": 20, "learning_rate": 0.02, "batch_size": 32, "run_eagerly": False},
}


@pytest.mark.parametrize(
    ("algorithm", "space", "signs", "export_dtype"),
    [
        ("PPO", vector(np.float64), ([1.7e9], [1.7e9 + 30]), tf.float64),
        ("DQN", vector(np.float64), ([1.7e9], [1.7e9 + 30]), tf.float64),
        ("PPO", vector(np.int64), ([1_700_000_000], [1_700_000_030]), tf.float64),
        ("PPO", vector(np.float64), ([0], [1e-7]), tf.float32),
    ],
    ids=["timestamp", "timestamp off-policy", "integer timestamp", "tiny"],
)
def test_one_bit_of_a_large_or_tiny_observation_is_learned_restored_and_exported(algorithm, space, signs, export_dtype):
    trainer = small(algorithm, lambda: Signal(space, *signs), hidden_sizes=(16,), **QUICK[algorithm])
    iterate(trainer, 6)
    assert trainer.evaluate(20).mean_return == 1
    trainer.save("snapshot")
    loaded = tfrl.load("snapshot", env=lambda: Signal(space, *signs), inference_only=True)
    assert loaded.predict(list(signs))[0].tolist() == [0, 1]
    model = tf.saved_model.load(str(loaded.export("policy")))
    answer = model.signatures["serving_default"](observation=tf.constant(np.array(signs, export_dtype.name)))
    assert answer["action"].numpy().tolist() == [0, 1]
    if export_dtype == tf.float64:
        with pytest.raises(tfrl.UsageError, match="Pass it as float64"):
            loaded.predict(np.float32(signs))
        with pytest.raises(tfrl.UsageError, match="LiteRT has no float64"):
            loaded.export("lite", "litert")


def test_a_grid_of_small_codes_is_learned_though_its_space_goes_to_255():
    grids = np.ones((2, 7, 7, 3), np.uint8)
    grids[0, 0, 3, 0] = grids[1, 3, 0, 0] = 8
    space = spaces.Box(0, 255, (7, 7, 3), np.uint8)
    settings = {"rollout_steps": 64, "learning_rate": 3e-3, "update_epochs": 4, "hidden_sizes": (32,)}
    history = iterate(small("PPO", lambda: Signal(space, *grids), **settings), 8)
    assert history["episode/mean_return"][-1] > 0.85
