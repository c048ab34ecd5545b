"""Tiny environments whose right answers are known."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces

UNIT = spaces.Box(-1, 1, (1,))


class Counter(gymnasium.Env):
    """Shows the step number in one reused array, and pays it. Episodes take their lengths in turn."""

    def __init__(self, lengths=(3,), action_space=UNIT, timeout=False, reward=None, delay=0.0):
        self.observation_space, self.action_space = spaces.Box(0, np.inf, (1,)), action_space
        self.lengths, self.timeout, self.reward, self.delay = lengths, timeout, reward, delay
        self.array, self.episode, self.received = np.zeros(1, np.float32), -1, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode += 1
        self.array[0] = 0
        return self.array, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        time.sleep(self.delay)
        self.received.append(action)
        self.array += 1
        done = self.array[0] == self.lengths[self.episode % len(self.lengths)]
        reward = float(self.array[0]) if self.reward is None else self.reward
        return (self.array, reward, done and not self.timeout, done and self.timeout, {"count": int(self.array[0])})


class Constant(Counter):
    """A constant observation and reward 1, cut by a time limit of 5."""

    def __init__(self, action_space=UNIT):
        super().__init__((5,), action_space, timeout=True, reward=1.0)

    def reset(self, **options):
        return super().reset(**options)[0] * 0, {}

    def step(self, action):
        observation, *rest = super().step(action)
        return observation * 0, *rest


class Noise(gymnasium.Env):
    """Any spaces, with random observations, rewards and episode lengths. It insists on legal actions."""

    def __init__(self, observation_space=None, action_space=UNIT, masked=False, drift=0.0):
        self.observation_space = spaces.Box(-9, 9, (3,)) if observation_space is None else observation_space
        self.action_space, self.masked, self.drift, self.clock = action_space, masked, drift, 0
        self.episode_bound = 6

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(2, 7)
        return self.observe()

    def step(self, action):
        assert self.action_space.contains(action), action
        assert not self.masked or self.mask[action], action
        self.left -= 1
        self.clock += 1
        observation, info = self.observe()
        fell = self.left == 0 and self.np_random.random() < 0.5
        return observation, self.np_random.normal(), fell, self.left == 0 and not fell, info

    def observe(self):
        observation = draw(self.observation_space, self.np_random)
        if self.drift:
            observation += self.drift * self.clock
        if not self.masked:
            return observation, {}
        self.mask = self.np_random.permutation(self.action_space.n) < 2
        return observation, {"action_mask": self.mask}


class Camera(Noise):
    """Small colour images, and a choice of three actions."""

    def __init__(self):
        super().__init__(spaces.Box(0, 255, (8, 8, 3), np.uint8), spaces.Discrete(3))


def draw(space, rng):
    if isinstance(space, spaces.Dict):
        return {key: draw(inner, rng) for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(draw(inner, rng) for inner in space)
    space.seed(int(rng.integers(2**31)))
    return space.sample()


class Line(gymnasium.Env):
    """A goal task that moves one place a step, and ends on success or after `length` steps.

    Episode k passes 100k, 100k + 1, ..., so a goal shows which episode it came from.
    """

    def __init__(self, length=3):
        place = spaces.Box(-np.inf, np.inf, (1,), np.float64)
        self.observation_space = spaces.Dict(observation=place, achieved_goal=place, desired_goal=place)
        self.action_space, self.episode_bound, self.episode = UNIT, length, -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode += 1
        self.place = 100.0 * self.episode
        return self.observe(), {}

    def step(self, action):
        self.place += 1
        return self.observe(), -1.0, False, self.place % 100 == self.episode_bound, {"cost": self.place}

    def observe(self):
        place = np.array([self.place])
        return {"observation": place, "achieved_goal": place, "desired_goal": np.array([-5.0])}

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(-1) - 1.0

    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all(-1)


NESTED_OBSERVATIONS = spaces.Dict(
    camera=spaces.Box(0, 255, (8, 8, 3), np.uint8),
    body=spaces.Tuple((spaces.Box(-5, 5, (2, 2), np.float64), spaces.Discrete(3, start=-1))),
    flags=spaces.MultiBinary(2),
    dials=spaces.MultiDiscrete([2, 3], start=[1, 5]),
)
NESTED_ACTIONS = spaces.Dict(
    gear=spaces.Discrete(3, start=-1),
    rest=spaces.Tuple(
        (
            spaces.Box(-0.1, 0.1, (2, 2), np.float64),
            spaces.MultiDiscrete([2, 3], np.int32, start=[4, 0]),
            spaces.MultiBinary(2),
        )
    ),
)
SKILLS = spaces.Tuple((spaces.Discrete(2), spaces.Tuple((spaces.Box(0, 4, (2,)), spaces.Box(-1, 1, (1,))))))
