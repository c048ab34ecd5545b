"""Each algorithm learns a small task, compiled as users run it. The real tasks are in benchmarks/."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfrl


class Match(gymnasium.Env):
    """Answer with the sign that is shown. With a `delay`, it is shown only that many steps before."""

    def __init__(self, continuous, delay=0):
        self.observation_space, self.episode_bound = spaces.Box(-1, 1, (1,)), delay + 1
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.left = self.np_random.choice([-1.0, 1.0]), self.episode_bound
        return np.float32([self.sign]), {}

    def step(self, action):
        self.left -= 1
        answer = 2 * action[0] if np.ndim(action) else 2 * action - 1
        return (np.zeros(1, np.float32), (not self.left) * (1 - abs(answer - self.sign)), not self.left, False, {})


def score(algorithm, steps, env, **settings):
    trainer = getattr(tfrl, algorithm)(env, verbose=0, eval_every=0, hidden_sizes=(32,), **settings)
    trainer.train(steps)
    return trainer.evaluate(40).mean_return


@pytest.mark.parametrize("algorithm", ["VPG", "NPG", "TRPO", "PPO"])
def test_on_policy_algorithms_learn_continuous_control(algorithm):
    assert score(algorithm, 30_000, lambda: Match(True), rollout_steps=32) > 0.75


@pytest.mark.parametrize("algorithm", ["DDPG", "CDQ", "TD3", "SAC", "DQN"])
def test_off_policy_algorithms_learn(algorithm):
    assert score(algorithm, 3000, lambda: Match(algorithm != "DQN"), learning_starts=500) > 0.75


@pytest.mark.parametrize(("algorithm", "memory"), [("PPO", "lstm"), ("TRPO", "gru"), ("PPO", "snail")])
def test_memory_recalls_a_cue(algorithm, memory):
    assert (
        score(algorithm, 6000, lambda: Match(False, 2), sequence_model=memory, sequence_units=8, rollout_steps=30) == 1
    )


def test_hindsight_solves_bit_flipping():
    trainer = tfrl.DQN("tfrl/BitFlipping-v0", env_kwargs={"bits": 6}, preset="her", verbose=0, eval_every=0)
    trainer.train(8000)
    assert trainer.evaluate(40).success_rate > 0.9
