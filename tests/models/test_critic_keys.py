"""Parts of an observation that the policy does not see: those for the critic, and an action mask."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.support.envs import Noise
from tests.support.trainers import iterate, small

SPACE = spaces.Dict(map=spaces.Box(-9, 9, (3,)), sensors=spaces.Box(-9, 9, (2,)))
MEMORY = {"sequence_model": "gru", "sequence_units": 3}
SENSORS = np.float32([[1, 2], [1, 2]])
TWO_MAPS = {"sensors": SENSORS, "map": np.float32([[0, 0, 0], [5, 5, 5]])}


def with_map():
    return Noise(SPACE)


@pytest.mark.parametrize(("algorithm", "settings"), [("PPO", {}), ("TRPO", MEMORY), ("SAC", {})])
def test_only_the_critic_sees_its_keys_and_the_export_does_not_take_them(algorithm, settings):
    trainer = small(algorithm, with_map, critic_keys=["map"], run_dir="run", **settings)
    iterate(trainer, 2)
    actions, _ = trainer.predict(TWO_MAPS)
    assert actions[0] == actions[1]
    if settings:
        with pytest.raises(tfrl.UsageError, match="value needs the critic's memory"):
            trainer.value(TWO_MAPS)
    else:
        values = trainer.q_value(TWO_MAPS, actions) if algorithm == "SAC" else trainer.value(TWO_MAPS)
        assert values[0] != values[1]
    np.testing.assert_array_equal(tfrl.load("run", env=with_map).predict({"sensors": SENSORS})[0], actions)

    serve = tf.saved_model.load("run/policy").signatures["serving_default"]
    state = {"state": np.zeros((2, 3), np.float32)} if settings else {}
    assert set(serve.structured_input_signature[1]) == {"observation_sensors", *state}
    np.testing.assert_allclose(serve(observation_sensors=SENSORS, **state)["action"], actions, atol=1e-6)


def test_the_policy_standardises_its_keys_by_their_own_statistics():
    trainer = small("PPO", with_map, critic_keys=["map"])
    trainer.update_statistics({"map": np.full((1, 2, 3), 100.0), "sensors": [[[0, 0], [2, 8]]]}, np.ones((1, 2), bool))
    prepared = trainer.policy.prepare({"sensors": np.float32([[3, 0]])})
    np.testing.assert_allclose(prepared["sensors"], [[2, -1]], atol=1e-3)


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "message"),
    [
        ("PPO", with_map, {"critic_keys": ["mop"]}, "'mop'.*Did you mean"),
        ("PPO", with_map, {"critic_keys": ["map", "sensors"]}, "nothing"),
        ("PPO", Noise, {"critic_keys": ["map"]}, "Dict"),
        ("PPO", with_map, {"critic_keys": ["map"], "share_network": True}, "the policy would see"),
        ("DQN", with_map, {"critic_keys": ["map"]}, "DQN acts by its critic"),
    ],
)
def test_keys_that_cannot_be_kept_from_the_policy_are_refused(algorithm, env, settings, message):
    with pytest.raises(tfrl.UsageError, match=message):
        small(algorithm, env, **settings)


class MaskInObservation(gymnasium.ObservationWrapper):
    """`Noise` insists on legal actions, and here its mask is only in the observation."""

    observation_space = spaces.Dict(board=spaces.Box(-9, 9, (3,)), action_mask=spaces.MultiBinary(4))

    def __init__(self):
        super().__init__(Noise(action_space=spaces.Discrete(4), masked=True))

    def reset(self, **options):
        return super().reset(**options)[0], {}

    def step(self, action):
        return *super().step(action)[:4], {}

    def observation(self, observation):
        return {"board": observation, "action_mask": np.int8(self.env.mask)}


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_a_mask_in_the_observation_is_obeyed_and_is_no_input_of_the_networks(algorithm):
    trainer = small(algorithm, MaskInObservation, action_masks=True)
    iterate(trainer, 3)
    trainer.evaluate(3, deterministic=False)
    assert trainer.policy.trainable_variables[0].shape == (3, 4)
    boards = np.zeros((4, 3), np.float32)
    assert list(trainer.predict({"board": boards, "action_mask": np.eye(4)})[0]) == [0, 1, 2, 3]
    assert trainer.predict({"board": boards[0]}, action_mask=[0, 0, 1, 0])[0] == 2
