"""Train one library until its last 20 training episodes average a return. The peers' Python runs this too.

    python -m benchmarks.racer RACE tfrl|sb3-1|sb3-2|sbx SEED BUDGET

This prints the steps taken, or null if the budget ran out.
"""

import collections
import functools
import os
import statistics
import sys
from typing import NamedTuple

import gymnasium

from benchmarks import peers
from benchmarks.learning_rows import PUBLISHED_ANT

#: The episodes whose mean return must reach the goal.
EPISODES = 20


class Race(NamedTuple):
    algorithm: str
    env: str
    goal: float
    budget: int
    env_kwargs: dict = {}


RACES = {
    "cartpole": Race("PPO", "CartPole-v1", goal=475, budget=300_000),
    "pendulum": Race("SAC", "Pendulum-v1", goal=-200, budget=30_000),
    "hopper": Race("PPO", "Hopper-v5", goal=2000, budget=1_000_000),
}
#: tfrl's best algorithm for each, against SBX's SAC with its own defaults.
OPEN_RACES = {
    "walker2d": Race("XQC", "Walker2d-v5", goal=2500, budget=200_000),
    "ant": Race("XQC", "Ant-v5", goal=2000, budget=200_000, env_kwargs=PUBLISHED_ANT),
}
#: tfrl's defaults, in the peers' words.
PEER_SETTINGS = {
    "PPO": {
        "n_steps": 256, "batch_size": 512, "learning_rate": 1e-3,
        "policy_kwargs": {"log_std_init": -0.5, "ortho_init": True},
    },
    "SAC": {
        "train_freq": 50, "gradient_steps": 50, "batch_size": 128, "learning_rate": 1e-3, "learning_starts": 1000,
        "ent_coef": "auto_0.2", "policy_kwargs": {"net_arch": [128, 128]},
    },
}  # fmt: skip


class FinishLine(gymnasium.Wrapper):
    """Watches all copies of the environment alike for every library, and ends the process at the goal."""

    recent_returns = collections.deque(maxlen=EPISODES)
    total_steps = 0

    def __init__(self, env, goal):
        super().__init__(env)
        self._goal = goal
        self._return = 0.0

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._return += reward
        FinishLine.total_steps += 1
        if terminated or truncated:
            self.recent_returns.append(self._return)
            self._return = 0.0
            if len(self.recent_returns) == EPISODES and statistics.fmean(self.recent_returns) >= self._goal:
                print(FinishLine.total_steps, flush=True)
                os._exit(0)
        return observation, reward, terminated, truncated, info


def train_tfrl(race, wrapper, seed, budget):
    import tfrl

    settings = {"wrappers": [wrapper], "env_kwargs": race.env_kwargs, "seed": seed, "eval_every": 0, "verbose": 0}
    if race.algorithm == "XQC":
        settings["preset"] = "mujoco"
    getattr(tfrl, race.algorithm)(race.env, **settings).train(budget)


def train_default_sac(race, wrapper, seed, budget):
    env = wrapper(gymnasium.make(race.env, **race.env_kwargs))
    peers.import_library("sbx").SAC("MlpPolicy", env, seed=seed).learn(budget)


def train_peer(library, race, wrapper, seed, budget):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    algorithm = getattr(peers.import_library(library), race.algorithm)
    is_ppo = race.algorithm == "PPO"
    envs = make_vec_env(race.env, 8 if is_ppo else 1, seed=seed, wrapper_class=wrapper)
    envs = VecNormalize(envs, norm_reward=is_ppo)  # normalised rewards stand in for tfrl's PopArt
    algorithm("MlpPolicy", envs, seed=seed, **PEER_SETTINGS[race.algorithm]).learn(budget)


def main(name, library, seed, budget):
    race = (RACES | OPEN_RACES)[name]
    wrapper = functools.partial(FinishLine, goal=race.goal)
    if library == "tfrl":
        train_tfrl(race, wrapper, int(seed), int(budget))
    elif name in OPEN_RACES:
        train_default_sac(race, wrapper, int(seed), int(budget))
    else:
        train_peer(library, race, wrapper, int(seed), int(budget))
    print("null")


if __name__ == "__main__":
    main(*sys.argv[1:])
