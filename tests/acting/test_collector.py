import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.support.envs import NESTED_ACTIONS, NESTED_OBSERVATIONS, Counter, Noise, draw
from tests.support.trainers import iterate, small
from tfrl.envs import limits

RAW = {"normalize_observations": False, "num_envs": 1}


class CountingCell(keras.layers.Layer):
    state_size = 1

    def call(self, inputs, states):
        count = keras.tree.flatten(states)[0] + 1
        return count, [count]


def test_a_reused_array_gives_only_real_transitions_with_their_own_rewards():
    trainer = small("PPO", Counter, **RAW)
    batch = trainer.collect()
    assert list(batch.observations[0, :, 0]) == [0, 1, 2, 0, 1, 2, 0, 1]
    assert list(batch.next_observations[0, :, 0]) == list(batch.rewards[0]) == [1, 2, 3, 1, 2, 3, 1, 2]
    assert list(np.flatnonzero(batch.terminated)) == [2, 5]
    history = iterate(trainer, 2)
    assert (history["episode/mean_length"], history["episode/mean_return"]) == ([3, 3], [6, 6])


def test_the_environment_gets_a_clipped_action_and_the_batch_the_sample():
    env = Counter()
    trainer = small("PPO", env, initial_log_std=-30, **RAW)
    trainer.policy.output_layer.set_weights([np.zeros((4, 1)), np.array([2.0])])
    assert (trainer.collect().actions == 2).all() and (np.array(env.received) == 1).all()


def test_whole_episodes_lie_end_to_end_and_padding_is_not_counted():
    lengths = iter([(3,), (5, 6)])
    trainer = small("PPO", lambda: Counter(next(lengths)), whole_episodes=True, normalize_observations=False)
    batch = trainer.collect()
    assert batch.mask.shape == (2, 12) and list(batch.mask.sum(1)) == [9, 11]
    assert list(np.flatnonzero(batch.starts[1] & batch.mask[1])) == [0, 5]
    assert trainer.steps == 20 and float(batch.mean(np.ones((2, 12)))) == 1


def test_the_warm_up_counts_as_steps_of_the_first_iteration():
    env = Counter()
    assert iterate(small("PPO", env, num_envs=1), 2)["steps"] == [8, 16] and len(env.received) == 16


@pytest.mark.parametrize(("trial", "expected"), [({}, [1, 2, 1, 2, 3]), ({"episodes_per_trial": 2}, [1, 2, 3, 4, 5])])
def test_memory_resets_at_episode_starts_and_not_at_a_rollouts_edge(trial, expected):
    settings = {"sequence_model": CountingCell(), "hidden_sizes": (), "initial_log_std": -30, "whole_episodes": False}
    trainer = small("PPO", lambda: Counter((2, 3)), rollout_steps=3, **settings | trial | RAW)
    trainer.policy.output_layer.set_weights([np.ones((1, 1)), np.zeros(1)])
    batches = [trainer.collect(), trainer.collect()]
    assert list(np.concatenate([batch.actions[0, :, 0] for batch in batches]))[:5] == expected
    assert list(np.concatenate([trainer.parameters(batch)[0, :, 0] for batch in batches]))[:5] == expected


@pytest.mark.parametrize("whole_episodes", [False, True])
def test_an_endless_episode_stops_neither_training_nor_evaluation(whole_episodes, monkeypatch, capsys):
    monkeypatch.setattr(limits, "UNLIMITED_EPISODE_STEPS", 20)
    trainer = small("PPO", lambda: Counter((-1,)), whole_episodes=whole_episodes)
    history = iterate(trainer, 2)
    assert np.isnan(history["episode/mean_return"]).all() and np.isfinite(history["train/critic_loss"]).all()
    result = trainer.evaluate(2)
    assert result.lengths == [20, 20] and result.cut_episodes == 2 and "2 cut short" in repr(result)
    assert "limit of 20 steps" in capsys.readouterr().err


@pytest.mark.parametrize(
    "space",
    [
        NESTED_ACTIONS,
        spaces.Discrete(3, start=-1),
        spaces.Box(0.1, 0.3, (2, 2), np.float64),
        spaces.Box(-1, 1, ()),
        spaces.Box(0, 3, (2,), np.int32),
    ],
)
def test_every_action_is_in_its_space(space):
    wide = {} if isinstance(space, spaces.Discrete) else {"initial_log_std": 1}
    trainer = small("PPO", lambda: Noise(NESTED_OBSERVATIONS, space), **wide)
    iterate(trainer)
    observation = draw(NESTED_OBSERVATIONS, np.random.default_rng(0))
    assert all(space.contains(trainer.predict(observation, deterministic=flag)[0]) for flag in (True, False))
    assert trainer.collect().observations["camera"].dtype == np.uint8


@pytest.mark.parametrize(("field", "place"), [("observation", 0), ("reward", 1)])
def test_nan_from_an_environment_names_the_field_environment_and_step(field, place):
    class Faulty(Counter):
        def step(self, action):
            result = list(super().step(action))
            if self.episode == 1 and self.array[0] == 2:
                result[place] = result[place] * np.nan
            return result

    envs = iter([Counter(), Faulty()])
    with pytest.raises(tfrl.NumericalError, match=f"Environment 1 .* its {field} at step 2 of an episode"):
        small("PPO", lambda: next(envs), normalize_observations=False).train(100)


class Unconvertible(keras.layers.Layer):
    def call(self, inputs):
        return tf.math.digamma(inputs**2 + 1)


class Capturing(keras.layers.Layer):
    outside = []

    def call(self, inputs):
        return inputs * self.outside[0]


@pytest.mark.parametrize(
    ("layer", "runtime"),
    [(keras.layers.LayerNormalization, "LiteRT"), (Unconvertible, "a concrete"), (Capturing, "a concrete")],
)
def test_the_actor_follows_the_live_weights_in_either_runtime(layer, runtime):
    Capturing.outside[:] = [tf.Variable(1.0, trainable=False)]
    trainer = small("PPO", encoder=lambda *_: keras.Sequential([keras.layers.Dense(3), layer()]), learning_rate=0.1)
    iterate(trainer)
    Capturing.outside[0].assign(3.0)
    batch = trainer.rollout(4, deterministic=True)
    assert trainer._runtime().description.startswith(runtime)
    np.testing.assert_allclose(batch.actions[0], trainer.policy(batch.observations[0]), atol=1e-5)


def test_habits_of_ported_environments_are_tolerated():
    class Ported(Counter):
        def reset(self, *, seed=None, options=None):
            result = super().reset()
            self.np_random = np.random.RandomState(0)
            return result

        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, np.array([reward]), *rest

    trainer = small("PPO", Ported)
    assert iterate(trainer)["episode/mean_return"] == [trainer.evaluate(1).mean_return] == [6]
