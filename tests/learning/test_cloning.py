import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.support.envs import NESTED_ACTIONS, SKILLS, Noise
from tests.support.trainers import everything, flat, iterate, small

RNG = np.random.default_rng(0)
OBSERVATIONS = RNG.uniform(-9, 9, (256, 3))
SIGN = (OBSERVATIONS[:, 0] > 0).astype(int)
WIDE = spaces.Box(10, 50, (1,))
WIDE_ACTIONS = 30 + 2 * OBSERVATIONS[:, :1]
NESTED = {
    "gear": 2 * SIGN - 1,
    "rest": (np.tile(OBSERVATIONS[:, :1, None] / 100, (1, 2, 2)), np.c_[4 + SIGN, 2 * SIGN], np.c_[SIGN, 1 - SIGN]),
}
CASES = {
    "ppo": ("PPO", WIDE, WIDE_ACTIONS, 1.0),
    "trpo nested": ("TRPO", NESTED_ACTIONS, NESTED, 0.02),
    "td3": ("TD3", WIDE, WIDE_ACTIONS, 1.0),
    "sac": ("SAC", WIDE, WIDE_ACTIONS, 1.0),
    "dqn": ("DQN", spaces.Discrete(2, start=5), 5 + SIGN, 0.02),
    "skills": ("DDPG", SKILLS, (SIGN, (np.where(SIGN, 2, 3)[:, None] * [1, 1], SIGN[:, None] / 2)), 0.1),
}
QUICK = {"run_eagerly": False, "hidden_sizes": (16,)}


@pytest.mark.parametrize("case", CASES)
def test_each_kind_of_policy_clones_actions_in_the_environments_units(case):
    algorithm, space, actions, tolerance = CASES[case]
    trainer = small(algorithm, lambda: Noise(action_space=space), **QUICK)
    losses = trainer.pretrain(tfrl.Dataset(OBSERVATIONS, actions), epochs=100, batch_size=32, learning_rate=0.02)
    assert losses[-1] < losses[0] / 5
    predicted, _ = trainer.predict(OBSERVATIONS)
    for ours, theirs in zip(tf.nest.flatten(predicted), tf.nest.flatten(actions), strict=True):
        assert np.abs(ours - theirs).mean() < tolerance
    if algorithm == "TD3":
        np.testing.assert_allclose(flat(trainer.target_policy.weights), flat(trainer.policy.weights), atol=1e-6)


def test_a_memory_clones_what_only_an_episodes_first_step_shows_within_masks():
    lengths = RNG.integers(2, 7, 64)
    cues = RNG.integers(2, size=64)
    observations = np.zeros((lengths.sum(), 3))
    observations[lengths.cumsum() - lengths, 0] = 2 * cues - 1
    ends = np.isin(np.arange(lengths.sum()), lengths.cumsum() - 1)
    masks = np.tile([True, True, False], (len(ends), 1))
    settings = {"sequence_model": "gru", "sequence_units": 8, "action_masks": True} | QUICK
    trainer = small("PPO", lambda: Noise(action_space=spaces.Discrete(3), masked=True), **settings)
    with pytest.raises(tfrl.UsageError, match="row 0 is one that its mask forbids"):
        trainer.pretrain(tfrl.Dataset(observations, np.full(len(ends), 2), terminated=ends, action_masks=masks))
    dataset = tfrl.Dataset(observations, np.repeat(cues, lengths), terminated=ends, action_masks=masks)
    assert trainer.pretrain(dataset, epochs=30, batch_size=32, learning_rate=0.02)[-1] < 0.02
    for cue in (0, 1):
        _, state = trainer.predict([2 * cue - 1, 0, 0], action_mask=masks[0])
        _, state = trainer.predict([0, 0, 0], state, action_mask=masks[0])
        assert trainer.predict([0, 0, 0], state, action_mask=masks[0])[0] == cue


def test_the_statistics_come_from_the_dataset_and_training_hardly_moves_them():
    trainer = small("PPO", learning_rate=0)
    narrow = 5 + OBSERVATIONS / 10
    trainer.pretrain(tfrl.Dataset(narrow, np.zeros(256)), epochs=1)
    iterate(trainer)
    expected = (narrow - narrow.mean(0)) / narrow.std(0)
    np.testing.assert_allclose(trainer.normalize(narrow), expected, atol=0.06)


def test_untrained_critics_do_not_undo_an_off_policy_clone_and_the_run_resumes_exactly():
    dataset = tfrl.Dataset(OBSERVATIONS, OBSERVATIONS[:, :1] / 18)
    dataset.save("steps.npz")
    settings = {"pretrain": "steps.npz", "pretrain_epochs": 1000, "gradient_steps": 200, "final_export": False} | QUICK
    errors = {}
    for steps in (0, 20_000):
        trainer = small("DDPG", cloning_steps=steps, **settings)
        iterate(trainer, 2)
        errors[steps] = np.abs(trainer.predict(OBSERVATIONS)[0] - dataset.actions).mean()
    assert errors[20_000] < errors[0] / 3
    iterate(small("DDPG", run_dir="run", **settings))
    resumed = tfrl.load("run", trust=True)
    iterate(resumed)
    np.testing.assert_array_equal(everything(resumed), everything(trainer))


def test_a_cloned_policy_is_stored_and_acts_from_the_first_step():
    trainer = small("DDPG", learning_starts=1000, action_noise="none", run_dir="run")
    trainer.pretrain(tfrl.Dataset(OBSERVATIONS, np.zeros(256)), epochs=1)
    batch = tfrl.load("run", trust=True).collect()
    np.testing.assert_allclose(batch.actions[0], trainer.predict(batch.observations[0])[0], atol=1e-5)
    again = small("DDPG", learning_starts=1000, action_noise="none", run_dir="run", resume_if_exists=True)
    assert again.pretrain(tfrl.Dataset(OBSERVATIONS, np.ones(256))) == []
    np.testing.assert_array_equal(everything(again), everything(trainer))
