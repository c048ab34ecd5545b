from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer

import tfrl
from tests.support.envs import NESTED_ACTIONS, NESTED_OBSERVATIONS, UNIT, Counter, Noise
from tests.support.simulators import Shop
from tests.support.trainers import iterate, small
from tfrl.data.logged_steps import steps_of, transitions_of

TASK = tfrl.Task("test", spaces.Box(-np.inf, np.inf, (1,)), UNIT)
STEPS = {"observations": np.arange(5.0), "actions": np.zeros(5), "rewards": np.arange(5.0)}


def pairs(steps):
    return list(zip(steps.observations[0][:, 0].tolist(), steps.next_observations[0][:, 0].tolist(), strict=True))


def test_a_truncated_step_without_a_next_observation_is_left_out():
    steps = transitions_of(tfrl.Dataset(**STEPS, terminated=[0, 1, 0, 0, 0], truncated=[0, 0, 0, 1, 0]), TASK)
    assert pairs(steps) == [(0, 1), (1, 1), (2, 3)]
    assert (steps.terminated.tolist(), steps.ends.tolist()) == ([False, True, False], [False, True, True])


@given(st.permutations(range(12)), st.integers(1, 3))
def test_a_shuffled_dataset_comes_back_from_a_replay_with_each_steps_own_result(order, num_envs):
    before = np.float32(order)
    dataset = tfrl.Dataset(before, before / 20, before, before % 5 == 4, next_observations=before + 1)
    trainer = small("DDPG", Counter, dataset=dataset, num_envs=num_envs)
    back = trainer.replay_dataset()
    rows = np.column_stack([back.observations, 20 * back.actions, back.rewards, back.next_observations - 1])
    np.testing.assert_allclose(rows, np.tile(before[:, None], 4), atol=1e-5)
    assert back.terminated.tolist() == dataset.terminated.tolist()


def test_a_replay_that_has_wrapped_gives_its_steps_in_order():
    trainer = small("DDPG", lambda: Counter((3,)), num_envs=1, buffer_size=10)
    iterate(trainer, 2)
    dataset = trainer.replay_dataset()
    assert dataset.observations[:, 0].tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert dataset.next_observations[:, 0].tolist() == dataset.rewards.tolist() == [1, 2, 3, 1, 2, 3, 1]


def test_a_dataset_starts_the_updates_at_once_and_is_not_needed_to_resume():
    dataset = tfrl.Dataset(**STEPS, terminated=[0, 0, 0, 0, 1])
    trainer = tfrl.DQN(Shop, env_kwargs={"size": 1}, dataset=dataset, train_freq=4, run_dir="run", run_eagerly=True)
    assert "train/critic_loss" in iterate(trainer)
    assert len(tfrl.load("run", trust=True).replay) == 5 + 4
    with pytest.raises(tfrl.UsageError, match="cannot hold the dataset"):
        small("DDPG", Counter, dataset=dataset, buffer_size=6, num_envs=1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": np.zeros(4)}, "5 actions, and its rewards has 4 rows"),
        ({"observations": {"price": [0, 1, np.nan, 3, 4]}}, r"observations\['price'\] has NaN or infinity in row 2"),
        ({"observations": [[0], [1], [2, 2], [3], [4]]}, "Row 2 has another shape"),
        ({"observations": np.zeros((5, 2))}, r"rows of shape \(2,\)"),
        ({"actions": [0, 0, 0, 1.5, 0]}, r"actions has \[1.5\] in row 3, which is outside"),
        ({"actions": list("abcde")}, "must be numbers"),
        ({"terminated": [0, 2, 0, 0, 0]}, "terminated has 2 in row 1"),
        ({"terminated": None}, "where its episodes end"),
        ({"rewards": None}, "has no rewards"),
        ({"action_space": spaces.Box(-2, 2, (1,))}, "other spaces"),
    ],
)
def test_a_fault_is_named_with_its_row(changes, message):
    with pytest.raises(tfrl.UsageError, match=message):
        transitions_of(tfrl.Dataset(**STEPS | {"terminated": np.zeros(5)} | changes), TASK)


def test_lists_of_steps_and_of_tuples_are_read_as_arrays_are():
    observations = [(1, 5), (0, 6)]
    for space in (spaces.Tuple([spaces.Discrete(9)] * 2), spaces.Box(0, 9, (2,))):
        task = tfrl.Task("test", space, spaces.Discrete(2))
        for form in (observations, np.array(observations), list(map(list, observations))):
            steps = steps_of(tfrl.Dataset(form, [1.0, 0.0]), task, needs_episodes=False)
            assert np.column_stack(steps.observations).tolist() == [[1, 5], [0, 6]]


def test_a_recorded_dataset_has_whole_episodes_of_training_and_survives_a_file():
    trainer = small("PPO", lambda: Counter((3,), timeout=True), eval_env=lambda: Counter((9,)))
    dataset = trainer.record_dataset(3, function=lambda observation: observation / 4)
    assert dataset.observations[:, 0].tolist() == (4 * dataset.actions[:, 0]).tolist() == [0, 1, 2] * 3
    assert dataset.next_observations[:, 0].tolist() == [1, 2, 3] * 3
    assert dataset.truncated.tolist() == [False, False, True] * 3 and dataset.returns.tolist() == [6] * 3

    nested = small("PPO", lambda: Noise(NESTED_OBSERVATIONS, NESTED_ACTIONS)).record_dataset(2)
    nested.save("[odd] name.npz")
    loaded = tfrl.Dataset.load("[odd] name.npz")
    np.testing.assert_equal(vars(loaded), vars(nested))
    tf.nest.assert_same_structure(loaded.actions, nested.actions)


def test_files_that_people_write_are_read_or_refused_without_pickle():
    np.savez_compressed("d4rl.npz", **STEPS, terminals=[0, 1, 0, 0, 0], timeouts=np.zeros((5, 1)))
    assert tfrl.Dataset.load("d4rl.npz").returns.tolist() == [1, 9]
    np.savez("pickled.npz", observations=np.array([{"a": 1}]), actions=[0])
    np.savez("dones.npz", **STEPS, dones=np.zeros(5))
    np.savez("typo.npz", **STEPS, truncatd=np.zeros(5))
    Path("steps.csv").write_text("a,b")
    messages = {
        "pickled.npz": "only arrays of numbers",
        "dones.npz": "why episodes ended",
        "typo.npz": "Did you mean truncated",
        "steps.csv": "not an .npz file",
        "gone.npz": "does not exist",
    }
    for name, message in messages.items():
        with pytest.raises(tfrl.UsageError, match=message):
            tfrl.Dataset.load(name)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset_loads_by_its_id_or_its_folder(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("store").absolute()))
    episodes = [
        EpisodeBuffer(
            observations=np.float32([[start + step] * 3 for step in range(3)]),
            actions=np.float32([[0.5], [-2]]),
            rewards=[1.0, start],
            terminations=[False, start == 0],
            truncations=[False, start != 0],
        )
        for start in (0, 10)
    ]
    minari.create_dataset_from_buffers("pendulum/tiny-v0", episodes, env=gymnasium.make("Pendulum-v1"))
    for name in ("pendulum/tiny-v0", "store/pendulum/tiny-v0"):
        dataset = tfrl.Dataset.load(name)
        assert dataset.observations[:, 0].tolist() == [0, 1, 10, 11]
        assert dataset.next_observations[:, 0].tolist() == [1, 2, 11, 12]
        assert dataset.terminated.tolist() == [False, True, False, False] and dataset.returns.tolist() == [1, 11]
    assert len(small("SAC", "Pendulum-v1", dataset="pendulum/tiny-v0").replay) == 4
    with pytest.raises(tfrl.UsageError, match="minari download pendulum/other-v0"):
        tfrl.Dataset.load("pendulum/other-v0")
    metadata = Path("store/pendulum/tiny-v0/data/metadata.json")
    metadata.write_text(metadata.read_text().replace('"action_space"', '"removed"'))
    with pytest.raises(tfrl.UsageError, match="would run the code that it names"):
        tfrl.Dataset.load("pendulum/tiny-v0")
