"""Batched, many-agent and faulty simulators. Workers import this module, so it imports no TensorFlow."""

import os
import signal
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space
from pettingzoo import ParallelEnv

PLACE = spaces.Dict(
    episode=spaces.Box(0, np.inf, (1,)),
    rest=spaces.Tuple((spaces.Box(0, np.inf, (1,)), spaces.Discrete(3))),
)


def length_of(index, episode):
    return 2 + (index + episode) % 3


def mask_at(time):
    return np.arange(3) != np.asarray(time)[..., None] % 3


class Corridor(gymnasium.Env):
    """Observes its episode's number, its time and the last action. Odd episodes are truncated.

    It has no randomness, and keeps a list of its real steps.
    """

    observation_space = PLACE
    action_space = spaces.Discrete(3)

    def __init__(self, index):
        self.index = index
        self.episode = -1
        self.steps = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode = 0 if seed is not None else self.episode + 1
        self.time = 0
        return self.observe(0), {"action_mask": mask_at(0)}

    def step(self, action):
        self.time += 1
        reward = 10.0 * self.time + action
        self.steps.append((self.episode, self.time, action, reward))
        done = self.time == length_of(self.index, self.episode)
        is_odd = self.episode % 2 == 1
        info = {"action_mask": mask_at(self.time), "time": self.time}
        return self.observe(action), reward, done and not is_odd, done and is_odd, info

    def observe(self, action):
        return {"episode": np.float32([self.episode]), "rest": (np.float32([self.time]), action)}


def gymnasium_corridors(mode, num_envs):
    return SyncVectorEnv([lambda index=index: Corridor(index) for index in range(num_envs)], autoreset_mode=mode)


class NumpyCorridors(VectorEnv):
    """The same as `Corridor`s, written as a user would for a batch. It reuses its arrays."""

    single_observation_space = PLACE
    single_action_space = Corridor.action_space

    def __init__(self, mode, num_envs):
        self.metadata = {"autoreset_mode": mode}
        self.mode = mode
        self.num_envs = num_envs
        self.observation_space = batch_space(PLACE, num_envs)
        self.action_space = batch_space(Corridor.action_space, num_envs)
        self.episode = np.zeros((num_envs, 1), np.float32)
        self.time = np.zeros((num_envs, 1), np.float32)
        self.last_action = np.zeros(num_envs, int)
        self.done = np.zeros(num_envs, bool)
        self.difficulty = 0

    def reset(self, *, seed=None, options=None):
        self.restart((options or {}).get("reset_mask", slice(None)))
        if seed is not None:
            self.episode[:] = 0
        return self.observe()

    def step(self, actions):
        only_resets = self.done.copy()
        assert self.mode is AutoresetMode.NEXT_STEP or not only_resets.any()
        self.time += 1
        self.last_action[:] = actions
        rewards = np.where(only_resets, 999.0, 10.0 * self.time[:, 0] + actions)
        self.restart(only_resets)
        done = self.time[:, 0] == length_of(np.arange(self.num_envs), self.episode[:, 0])
        is_odd = self.episode[:, 0] % 2 == 1
        self.done[:] = done
        final = {}
        if self.mode is AutoresetMode.SAME_STEP:
            observations, info = self.observe()
            copied = {"episode": self.episode.copy(), "rest": (self.time.copy(), self.last_action.copy())}
            final = {"final_obs": copied, "final_info": info}
            self.restart(done)
        observations, info = self.observe()
        return observations, rewards, done & ~is_odd, done & is_odd, info | final

    def restart(self, rows):
        self.episode[rows] += 1
        self.time[rows] = 0
        self.last_action[rows] = 0
        self.done[rows] = False

    def observe(self):
        time = self.time[:, 0].astype(int)
        observations = {"episode": self.episode, "rest": (self.time, self.last_action)}
        return observations, {"action_mask": mask_at(time), "time": time}


class Wander(gymnasium.Env):
    """Its course depends on its actions and on `np_random`. Its steps take uneven times, which do not."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, index=0, delay=0.0):
        self.index = index
        self.delay = delay
        self.wind = 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.normal(size=2)
        self.left = self.np_random.integers(3, 12)
        return self.place.astype(np.float32), {}

    def step(self, action):
        time.sleep(self.delay * os.urandom(1)[0] / 255)
        self.place += action + self.wind + self.np_random.normal(size=2)
        self.left -= 1
        distance = float(np.abs(self.place).sum())
        return self.place.astype(np.float32), -distance, distance > 9, self.left == 0, {"distance": distance}

    def process(self):
        return {"id": os.getpid(), "has_tensorflow": "tensorflow" in sys.modules, "variables": dict(os.environ)}


class Faulty(Wander):
    """Environment `victim` fails at its `at`-th step, once for each file in the folder `faults`."""

    def __init__(self, index, fault, at, faults, victim=1):
        super().__init__(index)
        self.fault = fault
        self.steps_to_fault = at if index == victim else -1
        self.faults = Path(faults)

    def step(self, action):
        self.steps_to_fault -= 1
        if self.steps_to_fault == 0 and (token := next(self.faults.iterdir(), None)):
            token.unlink()
            getattr(self, self.fault)()
        return super().step(action)

    def killed(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def hangs(self):
        time.sleep(600)

    def raises(self):
        raise ZeroDivisionError("the gearbox is jammed")


class Relay(ParallelEnv):
    """Agent k is paid k at each step. It terminates after k + 1 steps, except the last, which is truncated."""

    metadata = {"name": "relay"}
    possible_agents = [1, 2, 3]

    def observation_space(self, agent):
        return spaces.Dict(observation=spaces.Box(-9, 9, (3,)), action_mask=spaces.MultiBinary(3))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.time = 0
        return self.observe(), {}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(action != agent - 1 for agent, action in actions.items())
        self.time += 1
        observations = self.observe()
        done = {agent: self.time == agent + 1 for agent in self.agents}
        self.agents = [agent for agent in self.agents if not done[agent]]
        terminations = {agent: done[agent] and agent < 3 for agent in done}
        truncations = {agent: done[agent] and agent == 3 for agent in done}
        return observations, {agent: float(agent) for agent in done}, terminations, truncations, {}

    def observe(self):
        return {
            agent: {
                "observation": np.float32([agent, self.time, self.rng.random()]),
                "action_mask": np.int8(np.arange(3) != agent - 1),
            }
            for agent in self.agents
        }


class Shop(gymnasium.Env):
    """Pays `price` at each of 3 steps, plus any `bonus` from the options of its reset. Its `info` has a cost."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}

    def __init__(self, price=1.0, fee=0.0, size=2, render_mode=None):
        self.observation_space = spaces.Box(-9, 9, (size,))
        self.action_space = spaces.Discrete(2)
        self.reward = price - fee
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bonus = (options or {}).get("bonus", 0)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), self.reward + self.bonus, False, self.time == 3, {"cost": self.reward * self.time}

    def observe(self):
        return self.np_random.uniform(-1, 1, self.observation_space.shape).astype(np.float32)

    def render(self):
        return np.full((16, 16, 3), 60 * self.time, np.uint8)
