import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from tests.support.envs import Counter, Noise
from tests.support.trainers import iterate, small
from tfrl import UsageError
from tfrl.config.base import Config
from tfrl.config.packages import Package
from tfrl.envs import make
from tfrl.envs.limits import time_limit


class OldReset(Counter):
    def reset(self):
        return self.array


class OldStep(Counter):
    def step(self, action):
        return super().step(action)[1:]


class WrongShape(Counter):
    def reset(self, **options):
        return np.zeros(4), {}


BOX = spaces.Box(0, 1, (1,))


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPol-v1", {}, "Did you mean CartPole-v1"),
        ("no_such_module:Task-v0", {}, "no module no_such_module"),
        ("Pendulum-v1", {"env_kwargs": {"gg": 1}}, "takes no 'gg'. Did you mean g"),
        ("Hopper-v2", {}, "no longer has"),
        ("CartPole-v1", {"wrappers": ["gymnasium.wrappers:TimeLimt"]}, "Did you mean TimeLimit"),
        (OldReset, {}, "old gym API"),
        (OldStep, {}, "old gym API"),
        (WrongShape, {}, r"reset gave shape \(4,\) for observation"),
        (lambda: Noise(spaces.Dict(name=spaces.Text(4))), {}, r"observation\['name'\] is Text"),
        (lambda: Noise(spaces.Dict(a_b=BOX, a=spaces.Dict(b=BOX))), {}, "both be named observation_a_b"),
        (Counter(), {"num_envs": 2}, "lambda: gymnasium.make"),
        (lambda env=Counter(): env, {}, "same environment twice"),  # noqa: B008
        ("CartPole-v1", {"action_masks": True}, "gave no mask"),
        ("Pendulum-v1", {"action_low": -3}, "within"),
    ],
)
def test_environments_that_cannot_work_are_refused(env, settings, message):
    with pytest.raises(UsageError, match=message):
        iterate(small("PPO", env, **settings))


def test_a_missing_extra_gives_the_pip_command(monkeypatch):
    monkeypatch.setattr(make, "PACKAGES", [Package(("Absent",), "absent_package", "pip install absent-package")])
    with pytest.raises(UsageError, match="pip install absent-package"):
        make.EnvRecipe.of(Config(env="AbsentTask-v0")).make()


@pytest.mark.parametrize(("keep", "expected"), [(False, 1000), (True, 200)])
def test_max_episode_steps_replaces_or_caps_the_time_limit(keep, expected):
    assert (
        time_limit(make.EnvRecipe.of(Config(env="Pendulum-v1", max_episode_steps=1000, keep_time_limit=keep)).make())
        == expected
    )


def test_wrappers_apply_in_order():
    wrappers = [
        lambda env, f=f: gymnasium.wrappers.TransformReward(env, f) for f in (lambda r: r + 1, lambda r: r * 10)
    ]
    env = make.EnvRecipe.of(Config(env="CartPole-v1", wrappers=wrappers)).make()
    env.reset(seed=0)
    assert env.step(0)[1] == 20


@pytest.mark.parametrize("algorithm", ["PPO", "DDPG"])
def test_narrower_action_bounds_reach_the_environment(algorithm):
    env = Counter()
    iterate(small(algorithm, env, num_envs=1, action_low=0.2, action_high=0.3))
    assert min(env.received) >= 0.2 and max(env.received) <= 0.3000001
