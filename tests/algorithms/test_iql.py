import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.support import reference
from tests.support.envs import Noise
from tests.support.trainers import everything, flat, iterate

RAW = {"hidden_sizes": (4,), "activation": "tanh", "normalize_observations": False, "verbose": 0}


def random_steps(rng, actions):
    ends = rng.random(40) < 0.2
    return tfrl.Dataset(rng.normal(size=(40, 3)), actions, rng.normal(size=40), ends, None, rng.normal(size=(40, 3)))


def test_an_update_matches_numpy():
    rng = np.random.default_rng(0)
    dataset = random_steps(rng, rng.uniform(0, 4, (40, 1)))
    settings = {"optimizer": "sgd", "learning_rate": 0.1, "gradient_steps": 1, "batch_size": 16, "max_weight": 1.5}
    trainer = tfrl.IQL(lambda: Noise(action_space=spaces.Box(0, 4, (1,))), dataset=dataset, **settings | RAW)
    batch = trainer.collect()
    networks = (trainer.policy, trainer.value_function, *trainer.critics)
    policy, value, *critics = (flat(network.trainable_variables) for network in networks)
    trainer.update(batch)

    observations, actions, rewards, following, terminated = (np.float64(field[0]) for field in batch[:5])
    inputs = np.c_[observations, actions / 2 - 1]
    q = np.minimum(*(reference.mlp(critic, inputs, 1)[:, 0] for critic in critics))

    def step(loss, weights):
        return weights - 0.1 * reference.derivative(loss, weights)

    def value_loss(weights):
        errors = q - reference.mlp(weights, observations, 1)[:, 0]
        return np.mean(np.abs(0.7 - (errors < 0)) * errors**2)

    value = step(value_loss, value)
    advantages = q - reference.mlp(value, observations, 1)[:, 0]
    assert advantages.min() < 0 and np.exp(3 * advantages).max() > 1.5

    def policy_loss(weights):
        means = 2 + 2 * reference.mlp(weights, observations, 1)
        log_probs = reference.gaussian_log_prob(actions, means, weights[-1] + np.log(2))
        return -np.mean(np.minimum(np.exp(3 * advantages), 1.5) * log_probs)

    targets = rewards / dataset.rewards.std()  # as these rows do not follow each other
    targets += 0.99 * (1 - terminated) * reference.mlp(value, following, 1)[:, 0]
    expected = [step(policy_loss, policy), value]
    expected += [step(lambda w: np.mean((reference.mlp(w, inputs, 1)[:, 0] - targets) ** 2), each) for each in critics]
    for network, weights in zip(networks, expected, strict=True):
        np.testing.assert_allclose(flat(network.trainable_variables), weights, atol=1e-5)
    moved = flat(trainer.target_critics[0].weights)
    np.testing.assert_allclose(moved, critics[0] + 0.005 * (expected[2] - critics[0]), atol=1e-6)


def test_without_an_environment_it_joins_two_paths_that_no_episode_shows_together():
    """From 0, action 6 leads to 1, where that episode then gets nothing. Another starts at 1, and gets 100."""
    episodes = [[(0, 5, 30, True)]] * 3 + [[(0, 6, 0, False), (1, 5, 0, True)], [(1, 6, 100, True)]]
    observations, actions, rewards, ends = zip(*(step for episode in episodes for step in episode), strict=True)
    dataset = tfrl.Dataset(observations, actions, rewards, ends, action_space=spaces.Discrete(2, start=5))
    dataset.save("steps.npz")
    settings = {"hidden_sizes": (16,), "learning_rate": 3e-3, "tau": 0.05, "expectile": 0.9, "verbose": 0}
    trainer = tfrl.IQL(dataset="steps.npz", run_dir="run", **settings)
    assert trainer.reward_factor.numpy() == pytest.approx(2 / 100)  # the longest episode, over the range of returns
    assert trainer.train(1000)["steps"] == [1000]
    assert trainer.predict([0, 1])[0].tolist() == [6, 6]
    np.testing.assert_allclose(trainer.q_value([0, 1, 0], [5, 6, 6]), [30, 100, 0.99 * 90], rtol=0.1)
    with pytest.raises(tfrl.UsageError, match="has no environment"):
        trainer.evaluate()
    assert trainer.evaluate(2, env=lambda: Noise(spaces.Discrete(2), spaces.Discrete(2, start=5))).lengths

    resumed = tfrl.load("run")
    for each in (trainer, resumed):
        each.update(each.sampler.sample(np.random.default_rng(0), 250))
    np.testing.assert_array_equal(everything(resumed), everything(trainer))
    dataset.rewards[0] += 1
    dataset.save("steps.npz")
    with pytest.raises(tfrl.UsageError, match="dataset has changed"):
        tfrl.load("run")


def test_a_run_on_a_dataset_in_memory_opens_without_it_and_asks_for_it_to_continue():
    rng = np.random.default_rng(0)
    dataset = random_steps(rng, rng.uniform(-0.5, 0.5, (40, 1)))
    trainer = tfrl.IQL(dataset=dataset, run_dir="run", gradient_steps=2, run_eagerly=True, final_export=False, **RAW)
    iterate(trainer)
    opened = tfrl.load("run", inference_only=True)
    assert opened.value([1, 2, 3]) == trainer.value([1, 2, 3])
    assert opened.evaluate(1, env=Noise).lengths  # whose actions are wider than the dataset's
    with pytest.raises(tfrl.UsageError, match="Pass dataset="):
        tfrl.load("run")
    assert iterate(tfrl.load("run", dataset=dataset))["steps"] == [2, 4]
    online = tfrl.PPO(Noise, init_from="run")
    assert online.predict([1, 2, 3])[0] == tfrl.load("run", inference_only=True).predict([1, 2, 3])[0]
