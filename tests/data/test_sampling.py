"""n-step returns, priorities and windows, as the replay gives them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfrl
from tests.support.envs import Counter, Line
from tests.support.trainers import iterate, small
from tfrl.data.priority_tree import PriorityTree
from tfrl.data.regroup import regroup

THREE_STEPS = tfrl.Sampling(n_step=3, gamma=0.5)


def filled(env, rounds=2, **settings):
    trainer = small("DDPG", env, **{"learning_starts": 10**6, "num_envs": 1} | settings)
    iterate(trainer, rounds)
    return trainer


def sample(replay, sampling, count=2000):
    return replay.sample(count, np.random.default_rng(0), sampling)


@pytest.mark.parametrize(("timeout", "expected"), [(True, 4), (False, 2)])
def test_the_worked_target_at_a_time_limit_and_at_a_termination(timeout, expected):
    seen = {}

    class Watched(tfrl.DDPG):
        def critic_loss(self, batch):
            seen.update(zip(batch.observations.numpy()[:, 0], batch.targets.numpy(), strict=True))
            return super().critic_loss(batch)

    trainer = small(Watched, lambda: Counter((2,), timeout=timeout), gamma=0.5, n_step=3, batch_size=32)
    trainer.target_critics[0].output_layer.set_weights([np.zeros((4, 1)), np.array([8.0])])
    iterate(trainer)
    assert seen == {0: expected, 1: 2 + 4 * timeout}


@pytest.fixture(scope="module")
def counted():
    """A replay's format, and rollouts of 3 steps in episodes of 7, with each step's memory."""
    settings = {"sequence_model": "gru", "sequence_length": 4, "prioritized_replay": True}
    trainer = small("DDPG", lambda: Counter((7,)), num_envs=1, train_freq=3, **settings)
    return trainer.replay.format, [trainer.collect() for _ in range(9)]


def replay_of(counted, capacity, rounds):
    format, rollouts = counted
    replay = tfrl.ReplayBuffer(format, 1, capacity)
    for rollout in rollouts[:rounds]:
        replay.add(rollout)
    return replay


@given(capacity=st.integers(3, 20), rounds=st.integers(1, 9), n=st.integers(2, 9))
def test_a_sum_stops_at_the_episodes_end_and_at_the_newest_step_wherever_the_rings_seam_is(
    counted, capacity, rounds, n
):
    replay = replay_of(counted, capacity, rounds)
    batch = sample(replay, tfrl.Sampling(n, 0.5), 300)
    newest = 3 * rounds % 7
    for first, last, reward, discount, terminated in zip(
        batch.observations[:, 0],
        batch.next_observations[:, 0],
        batch.rewards,
        batch.discounts,
        batch.terminated,
        strict=True,
    ):
        assert last in (min(first + n, 7), newest) and first < last <= first + n
        assert reward == sum(0.5**k * step for k, step in enumerate(np.arange(first, last) + 1))
        assert (discount, terminated) == (0.5 ** (last - first), last == 7)


def test_a_sum_does_not_run_past_the_newest_step_into_the_oldest():
    replay = filled(lambda: Counter((99,)), rounds=3, buffer_size=6).replay
    batch = sample(replay, THREE_STEPS)
    pairs = set(zip(batch.observations[:, 0], batch.next_observations[:, 0], strict=True))
    assert pairs == {(19, 22), (20, 23), (21, 24), (22, 24), (23, 24)}


def test_hindsight_relabels_every_reward_and_stops_where_the_new_goal_ends_the_episode():
    batch = sample(filled(lambda: Line(5), her=True, her_strategy="episode").replay, THREE_STEPS)
    places = (
        batch.observations["achieved_goal"][:, 0],
        batch.observations["desired_goal"][:, 0],
        batch.next_observations["achieved_goal"][:, 0],
    )
    seen = {row[:2]: row[2:] for row in zip(*places, batch.rewards, batch.discounts, batch.terminated, strict=True)}
    assert seen[0, 1] == (1, 0, 0.5, True)
    assert seen[0, 2] == (2, -1, 0.25, True)
    assert seen[0, 3] == (3, -1.5, 0.125, True)
    assert seen[0, 4] == seen[0, -5] == (3, -1.75, 0.125, False)
    assert seen[3, 2] == (5, -1.5, 0.25, False)  # the time limit
    np.testing.assert_array_equal(batch.next_observations["desired_goal"], batch.observations["desired_goal"])


def test_clipped_targets_are_bounded_by_single_rewards_and_not_by_their_sums():
    trainer = small("DDPG", lambda: Counter((9,), reward=1.0), gamma=0.5, n_step=3, clip_targets=True)
    trainer.target_critics[0].output_layer.set_weights([np.zeros((4, 1)), np.array([99.0])])
    assert iterate(trainer)["train/max_target"] == [pytest.approx(2)]


@pytest.mark.parametrize("size", [5, 5000, 300_000])
def test_draws_follow_the_priorities_in_a_tree_of_any_depth(size):
    tree = PriorityTree(size)
    slots = np.array([0, 1, size // 2, size - 1])
    tree.set(slots, np.array([9.0, 9, 9, 9]))
    tree.set(slots, np.array([1.0, 0, 3, 4]))
    drawn = tree.draw(40_000, np.random.default_rng(0))
    assert set(drawn) == set(slots[[0, 2, 3]]) and tree.largest == 4
    for minibatch in np.split(drawn, 2):
        np.testing.assert_allclose([np.mean(minibatch == slot) for slot in slots], [1 / 8, 0, 3 / 8, 4 / 8], atol=0.01)


def with_priorities_of_their_rewards(replay):
    batch = sample(replay, tfrl.Sampling(importance_exponent=0))
    replay.update_priorities(batch.indices, batch.rewards)
    return replay


@pytest.mark.parametrize("rings", [1, 2])
def test_frequencies_follow_the_priorities_and_weights_undo_them_also_in_a_restored_replay(counted, rings):
    stored = with_priorities_of_their_rewards(replay_of(counted, capacity=9, rounds=7))  # it holds steps 1 to 7
    replay = tfrl.ReplayBuffer(stored.format, rings, 9)
    replay.load_state(regroup(stored.state(), rings, 9))
    batch = sample(replay, tfrl.Sampling(importance_exponent=1), 40_000)
    steps = batch.rewards.astype(int) - 1
    np.testing.assert_allclose(np.bincount(steps) / len(steps), np.arange(1, 8) / 28, atol=0.01)
    np.testing.assert_allclose(np.bincount(steps, batch.weights) / batch.weights.sum(), 1 / 7, atol=0.01)
    assert (batch.next_observations == batch.observations + 1).all()


def test_new_steps_get_the_largest_priority(counted):
    replay = with_priorities_of_their_rewards(replay_of(counted, capacity=20, rounds=1))
    replay.add(counted[1][1])
    batch = sample(replay, tfrl.Sampling(importance_exponent=1))
    assert dict(zip(batch.rewards, np.round(1 / batch.weights), strict=True)) == {1: 1, 2: 2, 3: 3, 4: 3, 5: 3, 6: 3}


@pytest.mark.parametrize("overlap", [False, True])
def test_a_compiled_rounds_errors_become_the_priorities(overlap):
    settings = {"gamma": 0, "learning_rate": 0, "gradient_steps": 4, "batch_size": 64, "overlap_updates": overlap}
    trainer = small("CDQ", Counter, prioritized_replay=True, priority_exponent=0.5, run_eagerly=False, **settings)
    for critic, bias in zip(trainer.critics, (5.0, 7.0), strict=True):
        critic.output_layer.set_weights([np.zeros((4, 1)), np.array([bias])])
    iterate(trainer)
    trainer.save("snapshot")
    batch = sample(trainer.replay, tfrl.Sampling(importance_exponent=1))
    np.testing.assert_allclose(1 / batch.weights, np.sqrt(6 - batch.rewards), rtol=1e-4)


def test_importance_weights_rise_to_a_full_correction_and_average_one():
    trainer = filled(Counter, prioritized_replay=True, importance_exponent=0.5, batch_size=64)
    with_priorities_of_their_rewards(trainer.replay)
    for progress, exponent in ((0.0, 0.5), (0.5, 0.75), (1.0, 1.0)):
        (batch,) = trainer._replay_sampler.sample_round(np.random.default_rng(0), progress)
        expected = batch.rewards**-exponent
        np.testing.assert_allclose(batch.weights, expected / expected.mean(), rtol=1e-5)


@given(capacity=st.integers(3, 30), rounds=st.integers(1, 9), burn_in=st.integers(1, 4), n=st.integers(1, 3))
def test_a_window_and_its_burn_in_are_consecutive_steps_of_one_episode(counted, capacity, rounds, burn_in, n):
    batch = sample(replay_of(counted, capacity, rounds), tfrl.Sampling(n, 0.5, window=4, burn_in=burn_in), 200)
    windows = batch.observations
    counts = windows.observations[..., 0]
    current = np.take_along_axis(counts, windows.positions, 1)
    following = np.take_along_axis(counts, batch.next_observations.positions, 1)
    is_step = batch.weights.reshape(-1, 4) > 0
    np.testing.assert_array_equal(current, counts[:, :1] + np.cumsum(is_step, 1) - 1)
    np.testing.assert_array_equal(0.5 ** (following - current).ravel(), batch.discounts)
    np.testing.assert_array_equal(following.ravel() == 7, batch.terminated)
    for row, length in enumerate(windows.burn_in_lengths):
        assert list(windows.burn_in_observations[row, :length, 0]) == list(counts[row, 0] + np.arange(-length, 0))
        assert windows.state[row].any() == (counts[row, 0] > length)  # only an episode's start has no memory
        assert capacity < 30 or rounds > 8 or length == min(burn_in, counts[row, 0])


@pytest.mark.parametrize("exponent", [None, 1])
def test_every_step_of_an_episode_counts_alike_in_windows(counted, exponent):
    replay = with_priorities_of_their_rewards(replay_of(counted, capacity=30, rounds=7))
    batch = sample(replay, tfrl.Sampling(importance_exponent=exponent, window=4), 800_000)
    shares = np.bincount(batch.rewards.astype(int) - 1, batch.weights) / batch.weights.sum()
    np.testing.assert_allclose(shares, 1 / 7, atol=0.002)


@pytest.mark.parametrize(
    "settings", [{"n_step": 60}, {"sequence_model": "gru", "sequence_length": 64, "batch_size": 64}]
)
def test_a_sample_that_is_longer_than_the_replay_is_refused(settings):
    with pytest.raises(tfrl.UsageError, match="longer than the replay.*raise buffer_size"):
        small("DDPG", buffer_size=100, **settings)
