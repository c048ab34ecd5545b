import pickle
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.support.envs import NESTED_ACTIONS, NESTED_OBSERVATIONS, SKILLS, Camera, Noise, draw
from tests.support.trainers import iterate, python, small

HIDDEN = spaces.Dict(seen=spaces.Box(-9, 9, (2,)), secret=spaces.Box(-9, 9, (1,)))
CASES = {
    "plain": ("PPO", Noise, {}),
    "memory": ("PPO", Noise, {"sequence_model": "lstm"}),
    "nested": ("PPO", lambda: Noise(NESTED_OBSERVATIONS, NESTED_ACTIONS), {}),
    "resized": ("DQN", Camera, {"image_size": (6, 6)}),
    "skills": ("DDPG", lambda: Noise(action_space=SKILLS), {}),
    "critic keys": ("PPO", lambda: Noise(HIDDEN), {"critic_keys": ["secret"], "sequence_model": "gru"}),
    "masks": ("DQN", lambda: Noise(action_space=spaces.Discrete(4), masked=True), {"action_masks": True}),
}


@pytest.mark.parametrize("case", CASES)
def test_an_actor_answers_as_predict_did_when_it_was_made(case):
    algorithm, env, settings = CASES[case]
    trainer = small(algorithm, env, learning_rate=0.05, **settings)
    iterate(trainer)
    observations = [draw(trainer.observation_space, np.random.default_rng(seed)) for seed in range(3)]
    masks = {"action_mask": [False, True, True, False]} if case == "masks" else {}

    def answers(predict):
        results = [predict(observations[0], **masks)]
        for observation in observations[1:]:
            results.append(predict(observation, results[-1][1], **masks))
        results.append(predict(observations, **{name: [mask] * 3 for name, mask in masks.items()}))
        return [value for value in tf.nest.flatten(results) if value is not None]

    actor = trainer.actor()
    expected = answers(trainer.predict)
    iterate(trainer)
    for ours, theirs in zip(answers(actor), expected, strict=True):
        assert (type(ours), ours.dtype, ours.shape) == (type(theirs), theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_an_actor_refuses_bad_inputs_and_samples_in_a_process_without_tensorflow():
    trainer = small("PPO")
    actor = trainer.actor()
    for observation, message in ((np.float32([0, np.nan, 0]), "NaN"), (np.zeros(1), "shape")):
        with pytest.raises(tfrl.UsageError, match=message):
            actor(observation)
    Path("actor").write_bytes(pickle.dumps(actor))
    script = """import pickle, sys
actor = pickle.load(open("actor", "rb"))
samples = {actor([1, 2, 3], deterministic=False)[0][0] for _ in range(5)}
print(actor([1, 2, 3])[0][0], len(samples) > 1, "tensorflow" in sys.modules)"""
    action, varies, has_tensorflow = python("-c", script).stdout.split()
    assert (float(action), varies, has_tensorflow) == (pytest.approx(trainer.predict([1, 2, 3])[0][0]), "True", "False")
