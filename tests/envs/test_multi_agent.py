"""PettingZoo's parallel environments, with one policy for all agents."""

import numpy as np
import pytest
import tensorflow as tf
from mpe2 import simple_adversary_v3, simple_spread_v4

import tfrl
from tests.support.simulators import Relay
from tests.support.trainers import everything, iterate, small

RAW = {"normalize_observations": False, "action_masks": True}
MEMORY = {"sequence_model": "gru", "sequence_units": 3, "whole_episodes": False}


def test_each_agent_has_a_row_with_only_its_own_steps():
    trainer = small("PPO", Relay, num_envs=1, **RAW)
    batch = trainer.collect()
    assert list(batch.mask.sum(1)) == [4, 6, 8] and trainer.steps == 18
    for row, mask in enumerate(batch.mask):
        agents, times, _ = batch.next_observations["observation"][row, mask].T
        assert (agents == row + 1).all() and (batch.rewards[row, mask] == row + 1).all()
        assert list(times) == 2 * list(range(1, row + 3))
    assert [list(np.flatnonzero(row)) for row in batch.terminated] == [[1, 3], [2, 5], []]
    assert [list(np.flatnonzero(row)) for row in batch.truncated] == [[], [], [3, 7]]


@pytest.mark.parametrize("algorithm", ["PPO", "TRPO", "DQN"])
def test_a_return_is_the_mean_over_agents(algorithm):
    trainer = small(algorithm, Relay, **RAW)
    history = iterate(trainer)
    mean_return = pytest.approx((1 * 2 + 2 * 3 + 3 * 4) / 3)
    assert history["steps"] == [36] and history["episode/mean_return"] == [mean_return]
    result = trainer.evaluate(3, deterministic=False)
    assert result.returns == [mean_return] * 3 and result.lengths == [4] * 3


def test_each_agent_acts_on_a_memory_of_its_own_episode_and_learning_sees_the_same():
    trainer = small("PPO", Relay, **RAW | MEMORY)
    trainer.rollout(3)
    batch = trainer.rollout(7)
    logits = trainer.parameters(batch).numpy()
    for row in range(6):
        start = np.flatnonzero(batch.episode_steps[row] == 0)[0]
        steps = slice(start, start + 2)
        alone = batch._replace(state=np.zeros_like(batch.state)).map_steps(lambda values, steps=steps: values[:, steps])
        np.testing.assert_allclose(logits[row, steps], trainer.parameters(alone)[row], atol=1e-6)
    states = trainer.rollout(1).state
    trainer_state = None
    for time in range(2):
        observation = {"observation": batch.observations["observation"][2, 5 + time]}
        _, trainer_state = trainer.predict(observation, trainer_state, action_mask=[1, 1, 0])
    np.testing.assert_allclose(states[2], np.ravel(trainer_state), atol=1e-6)
    assert not states[0].any()  # the first agent has ended


@pytest.mark.parametrize(
    ("algorithm", "settings"), [("PPO", MEMORY | {"rollout_steps": 7}), ("DQN", {"train_freq": 7})]
)
def test_a_run_with_agents_resumes_exactly_and_in_workers(algorithm, settings):
    settings = settings | {"action_masks": True}
    whole = small(algorithm, Relay, **settings)
    iterate(whole, 3)
    iterate(small(algorithm, Relay, run_dir="run", **settings))
    resumed = small(algorithm, Relay, run_dir="run", resume_if_exists=True, env_workers=2, **settings)
    iterate(resumed, 2)
    np.testing.assert_array_equal(everything(resumed), everything(whole))


def test_the_export_of_a_real_game_serves_a_batch_of_agents():
    trainer = small("PPO", "mpe2.simple_spread_v4:parallel_env", env_kwargs={"max_cycles": 5}, run_dir="run")
    history = iterate(trainer)
    assert history["steps"] == [48] and history["episode/mean_length"] == [5]
    observations = np.stack(list(simple_spread_v4.parallel_env().reset(seed=0)[0].values()))
    actions, _ = trainer.predict(observations)
    served = tf.saved_model.load("run/policy").signatures["serving_default"](observation=observations)
    assert list(served["action"].numpy()) == list(actions) and trainer.predict(observations[1])[0] == actions[1]


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "message"),
    [
        ("PPO", simple_spread_v4.env, {}, "agents take turns.*parallel_env"),
        ("PPO", simple_adversary_v3.parallel_env, {}, "equal spaces. The observation space of 'adversary_0'"),
        ("PPO", Relay, MEMORY | {"episodes_per_trial": 2}, "episodes_per_trial does not work with a PettingZoo"),
        ("DQN", Relay, {"her": True}, "her does not work with a PettingZoo"),
    ],
)
def test_what_cannot_share_one_policy_is_refused(algorithm, env, settings, message):
    with pytest.raises(tfrl.UsageError, match=message):
        small(algorithm, env, **settings)
