import sys

import envpool
import gymnasium
import imageio.v2 as imageio
import numpy as np
import pytest

import tfrl
from tests.support.trainers import everything, iterate, small

POOL = {"env": "CartPole-v1", "env_backend": "envpool", "num_envs": 4, "normalize_observations": False}


def test_each_transition_of_a_pool_obeys_the_physics_of_the_plain_environment():
    trainer = small("PPO", rollout_steps=100, **POOL)
    batch = trainer.collect()
    mask = batch.mask
    assert batch.terminated.sum() > 8 and trainer.steps == mask.sum() < 400
    plain = gymnasium.make("CartPole-v1").unwrapped
    fields = (batch.observations, batch.actions, batch.next_observations, batch.rewards, batch.terminated)
    for observation, action, next_observation, *outcome in zip(*(field[mask] for field in fields), strict=True):
        plain.reset()
        plain.state = observation.astype(float)
        expected, *expected_outcome, _, _ = plain.step(action.item())
        np.testing.assert_allclose(next_observation, expected, atol=1e-5)
        assert outcome == expected_outcome


def test_the_seed_decides_a_pools_training_and_evaluation():
    trainers = [small("PPO", seed=seed, **POOL) for seed in (1, 1, 2)]
    starts = [trainer.collect().observations[:, 0] for trainer in trainers]
    assert (starts[0] == starts[1]).all() and (starts[0] != starts[2]).all()
    for trainer in trainers[:2]:
        iterate(trainer)
    np.testing.assert_array_equal(everything(trainers[0]), everything(trainers[1]))
    assert trainers[0].evaluate(9).returns == trainers[1].evaluate(9).returns


def test_a_pool_that_the_user_makes_has_its_time_limit_as_a_truncation():
    trainer = small(
        "SAC", lambda num_envs: envpool.make_gymnasium("Pendulum-v1", num_envs=num_envs, max_episode_steps=5)
    )
    batch = trainer.collect()
    assert not batch.terminated.any() and list(np.flatnonzero(batch.truncated[0])) == [4]


def test_a_pool_is_recorded_and_refuses_a_curriculum():
    trainer = small("PPO", **POOL)
    (length,) = trainer.evaluate(video="pool.gif").lengths
    assert len(imageio.mimread("pool.gif")) > length / 2  # equal frames are merged
    with pytest.raises(tfrl.UsageError, match="EnvPool cannot change gravity"):
        trainer.envs.set_attr("gravity", 1)


def test_a_run_on_a_pool_loads_and_continues():
    iterate(small("DQN", run_dir="run", buffer_size=5000, **POOL))
    trainer = tfrl.load("run")
    steps = trainer.steps
    assert iterate(trainer)["steps"][-1] > steps > 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "CartPol-v1"}, "EnvPool has no environment 'CartPol-v1'. Did you mean"),
        ({"env_kwargs": {"gravity": 1}}, "EnvPool's CartPole-v1 takes no 'gravity'"),
        ({"env_kwargs": {"batch_size": 2}}, "Leave out batch_size"),
    ],
)
def test_mistakes_with_a_pool_are_named(settings, message):
    with pytest.raises(tfrl.UsageError, match=message):
        small("PPO", **POOL | settings)


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "envpool", None)
    with pytest.raises(tfrl.UsageError, match="pip install envpool"):
        small("PPO", **POOL)
