import shutil

import keras
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.support.envs import Noise
from tests.support.trainers import everything, iterate, small

OBSERVATIONS = np.random.default_rng(0).uniform(-9, 9, (5, 3))
CHOICE = {"env_kwargs": {"action_space": spaces.Discrete(3)}}
DATASET = {"dataset": tfrl.Dataset(OBSERVATIONS, np.zeros(5), np.arange(5), [0, 1, 0, 0, 1]), "gradient_steps": 2}


def source(algorithm, **settings):
    trainer = small(algorithm, run_dir="source", final_export=False, learning_rate=0.05, **settings)
    iterate(trainer, 2)
    return trainer


def answers(trainer):
    actions, _ = trainer.predict(OBSERVATIONS)
    values = trainer.value(OBSERVATIONS) if hasattr(trainer, "value") else trainer.q_value(OBSERVATIONS, actions)
    return actions, values


def own_encoder(observation_space, action_space):
    return keras.Sequential([keras.Input(observation_space.shape), keras.layers.Dense(3)])


@pytest.mark.parametrize(
    ("first", "second", "settings", "again"),
    [
        ("PPO", "TRPO", {"activation": "elu", "reward_scale": 3, "sequence_model": "gru"}, {}),
        ("TRPO", "PPO", {}, {}),
        ("VPG", "PPO", {"baseline": "linear"}, {}),
        ("CDQ", "TD3", {"popart": True, "layer_norm": True}, {}),
        ("SAC", "SAC", {}, DATASET),
        ("DQN", "DQN", CHOICE | {"duelling": True}, CHOICE),
        ("IQL", "IQL", DATASET, DATASET),
    ],
)
def test_a_new_run_answers_as_its_source_did(first, second, settings, again):
    old = source(first, **settings)
    new = getattr(tfrl, second)(Noise, init_from="source", seed=5, gamma=0.5, **again)
    assert (new.steps, new.history["steps"], new.config.hidden_sizes) == (0, [], (4,))
    np.testing.assert_equal(answers(new), answers(old))


def test_the_best_policy_starts_a_run_that_resumes_exactly_without_its_source():
    source("SAC", eval_every=16, eval_episodes=1)
    settings = {"init_from": "source/checkpoints/best.npz", "final_export": False}
    whole = small("SAC", **settings)
    np.testing.assert_equal(answers(whole), answers(tfrl.load("source", best=True, trust=True)))
    iterate(whole, 2)
    iterate(small("SAC", run_dir="run", **settings))
    shutil.rmtree("source")
    resumed = small("SAC", run_dir="run", resume_if_exists=True, **settings)
    iterate(resumed)
    np.testing.assert_array_equal(everything(resumed), everything(whole))


def test_an_offline_policy_goes_on_under_ppo_with_a_new_critic(capsys):
    old = source("IQL", **DATASET)
    np.testing.assert_equal(small("PPO", init_from="source").predict(OBSERVATIONS), old.predict(OBSERVATIONS))
    assert "It lacks" in capsys.readouterr().err


def test_code_that_the_source_names_needs_trust():
    old = source("PPO", encoder=own_encoder)
    with pytest.raises(tfrl.UsageError, match="env is 'tests.support.envs:Noise'; encoder is"):
        tfrl.PPO(init_from="source")
    for options in ({"trust": True}, {"env": Noise, "encoder": own_encoder}):
        np.testing.assert_equal(answers(tfrl.PPO(init_from="source", **options)), answers(old))


def test_a_source_that_does_not_fit_is_named():
    source("PPO")
    mistakes = [
        ("PPO", {"env": lambda: Noise(spaces.Box(0, 1, (4,)))}, r"source has other spaces .* \(3,\)"),
        ("PPO", {"activation": "relu"}, 'are for activation="tanh"'),
        ("TD3", {}, "from PPO, does not fit"),
        ("PPO", {"init_from": "gone"}, "init_from: gone does not exist"),
    ]
    for algorithm, settings, message in mistakes:
        with pytest.raises(tfrl.UsageError, match=message):
            small(algorithm, **{"init_from": "source"} | settings)
