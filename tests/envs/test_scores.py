"""Reported returns are those of whole, unclipped games, and no `info` stops training."""

import fractions

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import ClipReward, RecordEpisodeStatistics, TimeLimit

import tfrl
from tests.support.envs import Counter
from tests.support.trainers import iterate, small
from tfrl.envs.limits import wait_limit


class Lives(gymnasium.Wrapper):
    """Ends an episode every two steps, and resets the game only once it is over."""

    over = True

    def reset(self, **options):
        if self.over:
            self.observation, _ = self.env.reset(**options)
        return self.observation, {}

    def step(self, action):
        self.observation, reward, self.over, truncated, info = self.env.step(action)
        return self.observation, reward, self.over or self.observation[0] % 2 == 0, truncated, info


class ThreeInOne(gymnasium.Wrapper):
    def reset(self, **options):
        self.left = 3
        return self.env.reset(**options)

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.left -= bool(terminated or truncated)
        if self.left and (terminated or truncated):
            observation, _ = self.env.reset()
        return observation, reward, not self.left, False, info


def game(length=6):
    return RecordEpisodeStatistics(Counter((length,)))


@pytest.mark.parametrize(
    ("env", "settings", "total", "length"),
    [
        (lambda: ClipReward(game(), -1, 1), {}, 21, 6),
        (lambda: Lives(ClipReward(game(), -1, 1)), {}, 21, 6),
        (lambda: ClipReward(game(), -1, 1), {"max_episode_steps": 4}, 10, 4),
        (lambda: ThreeInOne(RecordEpisodeStatistics(TimeLimit(Counter((-1,)), 2))), {}, 9, 6),
        (lambda: ClipReward(game(3), -1, 1), {"episodes_per_trial": 2, "sequence_model": "gru"}, 12, 6),
    ],
    ids=["clipped", "per life", "cut from outside", "joined", "trials"],
)
def test_logged_and_evaluated_returns_are_those_of_the_true_episode(env, settings, total, length):
    trainer = small("VPG", env, rollout_steps=12, **settings)
    history, result = iterate(trainer), trainer.evaluate(3)
    assert (history["episode/min_return"], history["episode/mean_length"]) == ([total], [length])
    assert (result.returns, result.lengths, result.cut_episodes) == ([total] * 3, [length] * 3, 0)


def test_an_emulators_own_limit_is_waited_for():
    spec = gymnasium.envs.registration.EnvSpec("Game-v0", Counter, kwargs={"max_num_frames_per_episode": 108_000})
    env = Counter()
    env.spec = spec
    assert (wait_limit(Counter()), wait_limit(env)) == (10_000, 108_000)


def test_snail_refuses_episodes_beyond_the_bound_that_it_was_built_for():
    trainer = small("VPG", lambda: ThreeInOne(TimeLimit(Counter((-1,)), 2)), sequence_model="snail", sequence_units=4)
    with pytest.raises(tfrl.UsageError, match="at most 2 steps"):
        iterate(trainer)


def ending_with(extra):
    class Reports(Counter):
        def step(self, action):
            *rest, info = super().step(action)
            return *rest, info | (extra if rest[2] else {})

    return Reports


@pytest.mark.parametrize(
    ("extra", "success_rate"),
    [
        ({"is_success": None}, None),
        ({"is_success": np.array([True])}, 1),
        ({"is_success": None, "success": [False]}, 0),
        ({"success": [True, False]}, None),
        ({"is_success": "yes", "episode_returns": 3.5, "episode": 4}, None),
        ({"episode": {"r": None, "l": "long"}, "count": 10**400, 3: fractions.Fraction(1, 3)}, None),
    ],
    ids=str,
)
def test_no_info_value_stops_training_or_evaluation(extra, success_rate):
    trainer = small("VPG", ending_with(extra), log_info=["count"])
    assert iterate(trainer)["episode/mean_return"] == [6]
    result = trainer.evaluate(1)
    assert (result.mean_return, result.success_rate, result.mean_episode_returns) == (6, success_rate, None)


def test_a_log_info_key_that_never_has_a_number_is_named_once(capsys):
    history = iterate(small("VPG", ending_with({"profit": 7, "note": "shut"}), log_info=["profit", "proft", "note"]), 2)
    note, misspelt = capsys.readouterr().err.splitlines()
    assert "info['note'] has not been numeric" in note and "'proft' so far. Did you mean profit?" in misspelt
    assert history["info/profit"] == [7, 7]


@pytest.mark.parametrize("name", ["NormalizeObservation", "NormalizeReward"])
def test_a_normalising_wrapper_is_refused_anywhere_in_the_chain(name):
    wrapper = getattr(gymnasium.wrappers, name)
    buried = lambda: TimeLimit(wrapper(gymnasium.make("CartPole-v1")), 9)  # noqa: E731
    for env, settings in ((buried, {}), ("CartPole-v1", {"wrappers": [f"gymnasium.wrappers:{name}"]})):
        with pytest.raises(tfrl.UsageError, match=f"{name}.*normalize_observations and popart"):
            small("PPO", env, **settings)
