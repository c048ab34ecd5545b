import numpy as np
import pytest
from gymnasium import spaces

from tests.support.envs import Counter, Noise
from tests.support.trainers import iterate, small
from tfrl import UsageError


class Masked(Counter):
    def __init__(self, mask, space):
        super().__init__(action_space=space)
        self.action_masks = lambda: mask


def test_nested_masks_combine_with_memory():
    space = spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(-1, 1, (1,)), c=spaces.MultiDiscrete([2, 3]))
    mask = {"a": [0, 0, 1], "c": ([0, 1], [1, 0, 0])}
    env = Masked(mask, space)
    trainer = small("PPO", env, num_envs=1, action_masks=True, sequence_model="gru", sequence_units=2)
    iterate(trainer, 2)
    actions = [*env.received, trainer.predict([0.0], action_mask=mask, deterministic=False)[0]]
    assert {(int(action["a"]), *action["c"]) for action in actions} == {(2, 1, 0)}
    other = {"a": [1, 0, 0], "c": ([1, 0], [0, 0, 1])}
    assert trainer.predict([[0.0], [0.0]], action_mask=[mask, other])[0]["c"].tolist() == [[1, 0], [0, 2]]


@pytest.mark.parametrize(
    ("algorithm", "settings"), [("TRPO", {}), ("DQN", {}), ("PPO", {"sequence_model": "lstm", "episodes_per_trial": 2})]
)
def test_only_legal_actions_are_taken(algorithm, settings):
    trainer = small(
        algorithm, lambda: Noise(action_space=spaces.Discrete(5), masked=True), action_masks=True, **settings
    )
    assert np.isfinite(iterate(trainer, 2)["train/critic_loss"]).all()
    assert len(trainer.evaluate(5).returns) == 5


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ([1, 1], r"shape \(2,\).*needs \(3,\)"),
        ([0, 0, 0], "no legal action"),
        ([0, -np.inf, 0], "1 or True"),
        (([1], [1, 1]), "shape"),
    ],
)
def test_bad_masks_are_named(mask, message):
    with pytest.raises(UsageError, match=message):
        small("PPO", lambda: Masked(mask, spaces.Discrete(3)), action_masks=True)
    with pytest.raises(UsageError, match=message):
        small("PPO", lambda: Masked([1, 1, 1], spaces.Discrete(3)), action_masks=True).predict([0.0], action_mask=mask)
