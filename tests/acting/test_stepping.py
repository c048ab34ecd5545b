"""What environments give is checked, and what tfrl does to them is no more than the user asked for."""

import random

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.support.envs import UNIT, Counter
from tests.support.trainers import everything, iterate, small


def giving(space, bad):
    """An environment whose second step of each episode gives `bad`."""

    class Giving(Counter):
        def __init__(self):
            super().__init__()
            self.observation_space = space
            space.seed(0)

        def reset(self, **options):
            super().reset(**options)
            return space.sample(), {}

        def step(self, action):
            count, *rest = super().step(action)
            return bad if count[0] == 2 else space.sample(), *rest

    return Giving


MATRIX, IMAGE = spaces.Box(0, 1, (10, 5)), spaces.Box(0, 255, (8, 8, 1), np.uint8)
BAD_OBSERVATIONS = [
    (spaces.Box(0, 1, (2,), np.int32), np.float32([0.2, 0.8]), "0.2 to 0.8 for observation, .* dtype int32"),
    (IMAGE, np.full((8, 8, 1), 0.2), "dtype uint8"),
    (IMAGE, np.full((8, 8, 1), 300), "300 to 300 .* dtype uint8"),
    (spaces.Discrete(3), 0.5, "dtype int64"),
    (MATRIX, np.zeros((1, 5), np.float32), r"shape \(1, 5\) for observation, whose space has the shape \(10, 5\)"),
    (MATRIX, 0.5, r"shape \(\) for observation"),
    (MATRIX, None, "None for observation"),
    (spaces.Dict(a=MATRIX, b=UNIT), {"a": np.zeros(5), "b": [0]}, r"shape \(5,\) for observation_a"),
    (spaces.Dict(a=UNIT, b=UNIT), {"a": [0]}, "nothing for observation_b"),
]


@pytest.mark.parametrize(("space", "bad", "message"), BAD_OBSERVATIONS, ids=[case[2] for case in BAD_OBSERVATIONS])
def test_an_observation_that_does_not_fit_is_named_with_its_step(space, bad, message):
    trainer = small("DDPG", giving(space, bad))
    for run in (lambda: iterate(trainer), lambda: trainer.evaluate(1)):
        with pytest.raises(tfrl.UsageError, match=f"At step 2 of an episode.*{message}"):
            run()


def test_whole_numbers_in_another_dtype_are_accepted():
    batch = small("DDPG", giving(spaces.Box(0, 9, (2,), np.uint8), [3.0, 4.0])).collect()
    assert batch.next_observations[0, 1].tolist() == [3, 4]


def test_evaluation_refuses_a_discrete_observation_outside_its_space():
    with pytest.raises(tfrl.UsageError, match=r"outside Discrete\(3\)"):
        small("PPO", giving(spaces.Discrete(3), 7)).evaluate(1)


class Reseeding(gymnasium.Env):
    """Draws its levels from the global generators, which a seeded reset rewinds."""

    metadata = {"render_modes": ["rgb_array"]}
    observation_space, action_space = spaces.Box(0, 1, (2,)), UNIT

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            np.random.seed(seed), random.seed(seed)
        return np.float32([np.random.random(), random.random()]), {}

    def step(self, action):
        return np.zeros(2, np.float32), 0.0, True, False, {}

    def render(self):
        return np.zeros((2, 2, 3), np.uint8)


def test_evaluation_and_video_do_not_change_what_training_sees():
    def trained(**settings):
        trainer = small("VPG", Reseeding, **settings)
        for _ in range(3):
            iterate(trainer)
            if settings:
                trainer.evaluate(2), trainer.evaluate(video="film.gif")
        return everything(trainer)

    np.testing.assert_array_equal(trained(eval_every=16), trained())


class Rig(gymnasium.Env):
    """A physical system, whose readings no seed repeats after the first `exact` of an episode."""

    observation_space, action_space = spaces.Box(-9, 9, (1,)), UNIT

    def __init__(self, exact, noisy_rewards=False):
        self.exact, self.noisy_rewards, self.steps, self.world = exact, noisy_rewards, 0, np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.read()[0], {}

    def step(self, action):
        self.time += 1
        self.steps += 1
        return *self.read(), False, self.time == 30, {}

    def read(self):
        noise = self.world.normal() if self.time >= self.exact else 0.0
        return (np.float32([0]), noise) if self.noisy_rewards else (np.float32([noise]), 0.0)


@pytest.mark.parametrize(
    ("rig", "settings", "replayed"),
    [
        (lambda: Rig(exact=0), {}, 0),
        (lambda: Rig(exact=3), {}, 3),
        (lambda: Rig(exact=3, noisy_rewards=True), {}, 3),
        (lambda: Rig(exact=99), {}, 16),
        (lambda: Rig(exact=99), {"restore_episodes": False}, 0),
    ],
    ids=["noisy reset", "noisy later", "noisy rewards", "exact", "turned off"],
)
def test_actions_are_replayed_only_while_every_step_matches_its_record(rig, settings, replayed):
    rig = rig()
    trainer = small("SAC", rig, num_envs=1, learning_starts=99, **settings)
    iterate(trainer, 2), trainer.evaluate(1)
    before = rig.steps
    iterate(trainer)
    assert rig.steps - before == replayed + 8


def test_making_environments_takes_time_in_proportion_to_their_number():
    looks = 0

    class Counted(Counter):
        @property
        def unwrapped(self):
            nonlocal looks
            looks += 1
            return self

    small("VPG", Counted, num_envs=300)
    assert looks < 10 * 300
