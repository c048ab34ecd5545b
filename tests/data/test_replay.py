from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import tfrl
from tests.support.envs import NESTED_OBSERVATIONS, Counter, Line, Noise
from tests.support.trainers import iterate, small
from tfrl.data.regroup import regroup


def filled(env, rounds=2, **settings):
    trainer = small("DDPG", env, **{"learning_starts": 10**6, "num_envs": 1} | settings)
    iterate(trainer, rounds)
    return trainer


def sample(trainer):
    return trainer.replay.sample(2000, np.random.default_rng(0))


def goals(batch):
    """Where each transition began, and its goal."""
    return batch.observations["achieved_goal"][:, 0], batch.observations["desired_goal"][:, 0]


@pytest.mark.parametrize("timeout", [False, True])
@pytest.mark.parametrize("size", [11, 1000])
def test_only_real_transitions_are_replayed_with_the_true_final_observation(timeout, size):
    batch = sample(filled(lambda: Counter(timeout=timeout), buffer_size=size, num_envs=2))
    seen = set(
        zip(batch.observations[:, 0], batch.next_observations[:, 0], batch.rewards, batch.terminated, strict=True)
    )
    assert seen == {(0, 1, 1, False), (1, 2, 2, False), (2, 3, 3, not timeout)}


def test_sampling_is_uniform_over_transitions_of_short_and_long_episodes():
    lengths = iter([(1,), (99,)])
    trainer = filled(lambda: Counter(next(lengths)), num_envs=2)
    assert len(trainer.replay) == 32 and sample(trainer).terminated.mean() == pytest.approx(0.5, abs=0.04)


def test_each_observation_is_stored_once_in_its_own_dtype():
    record = filled(lambda: Noise(NESTED_OBSERVATIONS)).replay.format.record
    assert (record["observation_camera"].base, record["observation_body_0"].base) == (np.uint8, np.float64)
    image = spaces.Box(0, 255, (40, 40, 3), np.uint8)
    assert small("DDPG", lambda: Noise(image)).replay.format.record.itemsize < 1.01 * 40 * 40 * 3


def test_relabelling_recomputes_rewards_and_terminations():
    batch = sample(filled(Line, 1, train_freq=3, her=True, her_strategy="final"))
    start, goal = goals(batch)
    assert set(zip(start[goal == 3], batch.rewards[goal == 3], batch.terminated[goal == 3], strict=True)) == {
        (0, -1, False), (1, -1, False), (2, 0, True),
    }  # fmt: skip
    assert set(goal) == {3, -5} and np.array_equal(goal, batch.next_observations["desired_goal"][:, 0])


@pytest.mark.parametrize(("strategy", "expected"), [("future", {2, 3}), ("final", {3}), ("episode", {1, 2, 3})])
@pytest.mark.parametrize("k", [1, 4])
def test_goals_follow_the_strategy_with_chance_k_in_k_plus_one(strategy, expected, k):
    start, goal = goals(sample(filled(Line, her=True, her_strategy=strategy, her_k=k)))
    assert set(goal[start == 1]) == expected | {-5}
    assert np.mean(goal != -5) == pytest.approx(k / (k + 1), abs=0.04)


def assert_goals_are_from_their_own_episodes(batch):
    start, goal = goals(batch)
    assert (goal != -5).any() and ((goal == -5) | (goal // 100 == start // 100)).all()
    assert (batch.next_observations["achieved_goal"][:, 0] == start + 1).all()


@pytest.fixture(scope="module")
def goal_rollouts():
    trainer = small("DDPG", lambda: Line(5), her=True, her_strategy="episode", train_freq=3)
    return trainer.replay, [trainer.collect() for _ in range(12)]


@given(capacity=st.integers(6, 30), rounds=st.integers(1, 12), rings=st.integers(3, 4), gap=st.booleans())
def test_no_goal_crosses_episodes_when_the_ring_wraps_is_cut_or_is_regrouped(
    goal_rollouts, capacity, rounds, rings, gap
):
    model, rollouts = goal_rollouts
    replay, wider = (tfrl.ReplayBuffer(model.format, count, capacity, model.hindsight) for count in (2, rings))
    # Rollout 5 begins an episode, so skipping to it cuts one short, as a resume can.
    for rollout in (rollouts[:1] + rollouts[5:] if gap else rollouts)[:rounds]:
        replay.add(rollout)
    wider.load_state(regroup(replay.state(), rings, capacity))
    for each in (replay, wider):
        assert_goals_are_from_their_own_episodes(each.sample(500, np.random.default_rng(0)))


class PaysItsPlace(Line):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, -self.place, *rest


class ReadsInfo(PaysItsPlace):
    def compute_reward(self, achieved, desired, info):
        return -info["cost"]

    def compute_terminated(self, achieved, desired, info):
        return bool(np.linalg.norm(achieved - desired) < 0.5)


class ReadsOnlyTheFirst(PaysItsPlace):
    def compute_reward(self, achieved, desired, info):
        return -np.ravel(achieved)[0] * np.ones(np.shape(achieved)[:-1])


class TakesOnlyBatches(PaysItsPlace):
    def compute_reward(self, achieved, desired, info):
        return -achieved.sum(axis=1)


@pytest.mark.parametrize("env", [ReadsInfo, ReadsOnlyTheFirst, TakesOnlyBatches])
def test_functions_that_mishandle_batches_still_give_each_transition_its_own_value(env):
    batch = sample(filled(env, her=True))
    start, goal = goals(batch)
    np.testing.assert_array_equal(batch.rewards[goal != -5], -(start + 1)[goal != -5])
    np.testing.assert_array_equal(batch.terminated, goal == start + 1)


def test_a_fall_stays_a_termination_under_any_goal():
    class Falls(Line):
        def step(self, action):
            observation, reward, _, fell, info = super().step(action)
            return observation, reward, fell, False, info

    batch = sample(filled(Falls, her=True, her_strategy="episode"))
    assert batch.terminated[goals(batch)[0] % 100 == 2].all()


class WithoutReward(Noise):
    def __init__(self):
        super().__init__(Line().observation_space)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("Pendulum-v1", {"her": True}, "achieved_goal and desired_goal"),
        (WithoutReward, {"her": True}, "compute_reward"),
        ("Pendulum-v1", {"buffer_size": 1e12, "total_steps": 1e12}, r"needs [\d,.]+ GB"),
        ("Pendulum-v1", {"buffer_size": 300}, "cannot hold an episode of 200"),
        ("CartPole-v1", {}, "needs continuous actions"),
        (lambda: Noise(action_space=spaces.Box(-np.inf, np.inf, (1,))), {}, "needs bounded actions"),
        (lambda: Noise(action_space=spaces.Box(0, np.finfo("f").max, (1,))), {}, "needs bounded actions"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(env, settings, message):
    with pytest.raises(tfrl.UsageError, match=message):
        small("DDPG", env, **settings)


def test_a_users_own_replay_class_is_used():
    class Generous(tfrl.ReplayBuffer):
        def sample(self, count, rng):
            return super().sample(count, rng)._replace(rewards=np.full(count, 7, np.float32))

    assert iterate(small("DDPG", replay_buffer=Generous, gamma=0))["train/mean_target"] == [7]


@pytest.mark.parametrize("settings", [{}, {"her": True, "her_strategy": "episode"}], ids=["plain", "her"])
def test_rollouts_with_a_gap_between_them_give_only_pairs_that_happened(settings):
    trainer = small("DDPG", lambda: Line(50), num_envs=1, train_freq=3, **settings)
    rollouts = [trainer.collect() for _ in range(4)]
    for index in (0, 2, 3):
        trainer.replay.add(rollouts[index])
    batch = sample(trainer)
    start, goal = goals(batch)
    assert set(start) == {0, 1, 2, 6, 7, 8, 9, 10, 11}
    assert (batch.next_observations["achieved_goal"][:, 0] == start + 1).all()
    assert set(goal[start == 9]) == ({-5, 7, 8, 9, 10, 11, 12} if settings else {-5})


def test_padding_is_not_stored():
    lengths = iter([(3,), (11,)])
    padded = small("PPO", lambda: Counter(next(lengths)), whole_episodes=True, normalize_observations=False).collect()
    replay = small("DDPG", Counter).replay
    replay.add(padded)
    batch = replay.sample(500, np.random.default_rng(0))
    assert len(replay) == 9 + 11 and (batch.next_observations == batch.observations + 1).all()


def test_her_is_refused_on_the_first_rollout_where_a_wrapper_changes_rewards():
    wrapped = lambda: gymnasium.wrappers.TransformReward(Line(), lambda reward: 10 * reward + 5)  # noqa: E731
    with pytest.raises(tfrl.UsageError, match="a step paid -5, and compute_reward gives -1"):
        filled(wrapped, 1, her=True)


class WithoutEnds(Line):
    """Its episodes terminate: at the goal, if that is 3, and otherwise by a fall."""

    def __init__(self, goal):
        super().__init__()
        self.goal = np.array([goal])

    def observe(self):
        return super().observe() | {"desired_goal": self.goal + 100 * self.episode}

    def step(self, action):
        observation, _, _, ended, info = super().step(action)
        reward = self.compute_reward(observation["achieved_goal"], observation["desired_goal"], info)
        return observation, reward, ended, False, info

    def compute_terminated(self, achieved, desired, info):
        raise NotImplementedError


def test_her_without_compute_terminated_is_refused_only_where_the_goal_ends_the_episode():
    with pytest.raises(tfrl.UsageError, match="compute_terminated"):
        filled(lambda: WithoutEnds(3.0), her=True, train_freq=2, run_dir="run")
    assert list(Path("run/checkpoints").iterdir())
    batch = sample(filled(lambda: WithoutEnds(50.0), her=True))
    np.testing.assert_array_equal(batch.terminated, goals(batch)[0] % 100 == 2)


def test_a_users_replay_can_relabel_a_batch_in_place():
    replay = filled(Line, her=True).replay
    hindsight, replay.hindsight = replay.hindsight, None
    batch = replay.sample(4, np.random.default_rng(0))
    achieved = batch.next_observations["achieved_goal"]
    hindsight.relabel(batch, np.array([1]), achieved[1:2], np.array([{}]))
    assert list(batch.rewards) == [-1, 0, -1, -1] and list(batch.terminated) == [False, True, False, False]
    assert list(goals(batch)[1]) == [-5, achieved[1, 0], -5, -5]
