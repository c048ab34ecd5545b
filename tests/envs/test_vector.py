"""Vector environments give what plain ones do, in every autoreset mode."""

import functools

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import tfrl
from tests.support.envs import Line
from tests.support.simulators import Corridor, NumpyCorridors, gymnasium_corridors, length_of
from tests.support.trainers import everything, iterate, small

MODES = pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.name)
MAKERS = pytest.mark.parametrize("maker", [gymnasium_corridors, NumpyCorridors])
SETTINGS = {"num_envs": 3, "action_masks": True, "normalize_observations": False, "log_info": ["time"]}
MEMORY = {"sequence_model": "gru", "sequence_units": 3, "whole_episodes": False}
FIELDS = (
    "observations", "actions", "rewards", "next_observations", "terminated", "truncated", "episode_steps",
    "action_masks", "next_action_masks",
)  # fmt: skip


def rows_of(batches):
    """For each row, a table with a line for each of its steps."""
    rows = []
    for row in range(len(batches[0].mask)):
        tables = []
        for batch in batches:
            arrays = tf.nest.flatten([getattr(batch, field) for field in FIELDS])
            columns = [np.reshape(array[row], (batch.mask.shape[1], -1)) for array in arrays]
            tables.append(np.hstack(columns)[batch.mask[row]])
        rows.append(np.concatenate(tables))
    return rows


@functools.cache
def plain_rows():
    trainer = small("PPO", Corridor, **SETTINGS | MEMORY)
    return rows_of([trainer.rollout(10, deterministic=True) for _ in range(3)])


@MODES
@MAKERS
def test_a_policy_with_memory_and_masks_gets_the_transitions_of_plain_environments(maker, mode):
    trainer = small("PPO", functools.partial(maker, mode), **SETTINGS | MEMORY)
    rows = rows_of([trainer.rollout(10, deterministic=True) for _ in range(3)])
    for row, plain_row in zip(rows, plain_rows(), strict=True):
        assert len(row) > 20 if mode is AutoresetMode.NEXT_STEP else len(row) == 30
        np.testing.assert_array_equal(row, plain_row[: len(row)])
    assert trainer.steps == sum(map(len, rows))


@MODES
def test_the_log_has_the_returns_infos_and_count_of_the_real_steps(mode):
    env = gymnasium_corridors(mode, 3)
    trainer = small("PPO", env, **SETTINGS)
    history = iterate(trainer)
    returns = []
    for copy in env.envs:
        episodes, times, _, rewards = np.transpose(copy.steps)
        ended = episodes[times == length_of(copy.index, episodes)]
        returns += [rewards[episodes == episode].sum() for episode in ended]
    times = [time for copy in env.envs for _, time, _, _ in copy.steps]
    assert history["steps"] == [len(times)]
    assert history["episode/mean_return"] == [pytest.approx(np.mean(returns))]
    assert history["info/time"] == [pytest.approx(np.mean(times))]


@MODES
def test_the_replay_holds_exactly_the_real_steps(mode):
    env = gymnasium_corridors(mode, 3)
    trainer = small("DQN", env, **SETTINGS)
    iterate(trainer, 3)
    real_steps = [step for copy in env.envs for step in copy.steps]
    assert len(trainer.replay) == trainer.steps == len(real_steps)
    stored = trainer.replay.sample(2000, np.random.default_rng(0))
    episodes = stored.next_observations["episode"][:, 0]
    times = stored.next_observations["rest"][0][:, 0]
    assert set(zip(episodes, times, np.ravel(stored.actions), stored.rewards, strict=True)) == set(real_steps)
    assert (stored.observations["episode"][:, 0] == episodes).all()
    assert (stored.observations["rest"][0][:, 0] == times - 1).all()


@MODES
@MAKERS
def test_evaluation_gives_the_results_of_plain_environments(maker, mode):
    plain = small("PPO", lambda index: Corridor(index - 3), **SETTINGS | MEMORY).evaluate(7)
    batched = small("PPO", functools.partial(maker, mode), **SETTINGS | MEMORY).evaluate(7)
    assert batched.lengths == plain.lengths == [2, 3, 4, 2, 3, 4, 2]
    assert batched.returns == plain.returns


@MODES
def test_whole_episodes_hold_no_part_of_one(mode):
    trainer = small("PPO", functools.partial(NumpyCorridors, mode), whole_episodes=True, **SETTINGS)
    for batch in (trainer.collect(), trainer.collect()):
        last = (np.arange(3), batch.mask.sum(1) - 1)
        assert (batch.episode_steps[:, 0] == 0).all() and (batch.terminated | batch.truncated)[last].all()


@MODES
def test_hindsight_takes_its_goals_from_the_same_episode(mode):
    trainer = small(
        "DDPG", lambda: SyncVectorEnv([lambda: Line(3), lambda: Line(4)], autoreset_mode=mode), her=True, batch_size=200
    )
    iterate(trainer, 3)
    (batch,) = trainer._replay_sampler.sample_round(np.random.default_rng(0))
    goals = batch.observations["desired_goal"].ravel()
    reached = batch.next_observations["achieved_goal"].ravel()
    is_new = goals != -5
    assert is_new.mean() > 0.5
    assert (goals[is_new] // 100 == reached[is_new] // 100).all() and (goals >= reached)[is_new].all()
    assert (batch.rewards.ravel() == (goals == reached) - 1).all()


@pytest.mark.parametrize("algorithm", ["VPG", "TRPO", "PPO", "DDPG", "TD3", "SAC"])
def test_a_vector_environment_without_gaps_gives_every_algorithm_whole_rollouts(algorithm):
    mode = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    trainer = small(
        algorithm, lambda num_envs: gymnasium.make_vec("Pendulum-v1", num_envs, "sync", mode, max_episode_steps=5)
    )
    history = iterate(trainer, 2)
    assert history["steps"] == [16, 32] and history["episode/mean_length"] == [5, 5]


def test_a_vector_object_decides_num_envs_and_a_function_gets_it():
    assert tfrl.PPO(NumpyCorridors(AutoresetMode.NEXT_STEP, 5), verbose=0).config.num_envs == 5
    sizes = []
    trainer = small("PPO", lambda num_envs: sizes.append(num_envs) or NumpyCorridors(AutoresetMode.NEXT_STEP, num_envs))
    trainer.evaluate(1)
    assert sizes == [2, 1]


def test_a_resume_starts_new_episodes_keeps_set_values_and_repeats():
    env = functools.partial(NumpyCorridors, AutoresetMode.NEXT_STEP)
    first = small("DQN", env, run_dir="run", **SETTINGS)
    first.envs.set_attr("difficulty", 4)
    iterate(first, 2)
    results = []
    for _ in range(2):
        trainer = small("DQN", env, **SETTINGS)
        trainer.restore("run")
        assert trainer.envs.get_attr("difficulty") == (4,) and len(trainer.replay) == first.steps
        iterate(trainer)
        results.append(everything(trainer))
    np.testing.assert_array_equal(*results)
    trainer.restore("run")
    assert (trainer.collect().episode_steps[:, 0] == 0).all()


def test_the_vector_backend_uses_the_entry_point():
    trainer = small("PPO", "CartPole-v1", env_backend="vector", num_envs=64, rollout_steps=32)
    history = iterate(trainer)
    assert type(trainer._rollouts.episodes.collector.envs.groups[0].env).__name__ == "CartPoleVectorEnv"
    # Each step of CartPole pays 1, and one that only resets would pay nothing.
    assert history["episode/mean_return"] == history["episode/mean_length"]
    assert (trainer.collect().rewards[:, :20] == 1).all()


@MODES
def test_returns_are_right_under_a_vector_wrapper_that_records_them(mode):
    def make(num_envs):
        env = gymnasium.make_vec("CartPole-v1", num_envs, "sync", {"autoreset_mode": mode}, max_episode_steps=5)
        return gymnasium.wrappers.vector.RecordEpisodeStatistics(env)

    trainer = small("PPO", make, rollout_steps=16)
    assert iterate(trainer)["episode/mean_return"] == [5] and trainer.evaluate(3).returns == [5, 5, 5]


class ResetsAllRows(NumpyCorridors):
    def __init__(self):
        super().__init__(AutoresetMode.DISABLED, 2)

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)


class NeverResets(NumpyCorridors):
    def __init__(self):
        super().__init__(AutoresetMode.NEXT_STEP, 2)

    def step(self, actions):
        observations, rewards, _, truncated, info = super().step(actions)
        return observations, rewards, np.array([True, False]), truncated, info


class Undeclared(NumpyCorridors):
    def __init__(self):
        super().__init__(AutoresetMode.NEXT_STEP, 2)
        self.metadata = {}


class Misdeclared(NumpyCorridors):
    def __init__(self):
        super().__init__(AutoresetMode.SAME_STEP, 2)
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}


def three_corridors():
    return NumpyCorridors(AutoresetMode.NEXT_STEP, 3)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Undeclared, {}, "does not say when it resets. Set metadata"),
        (ResetsAllRows, {}, r"reset ignored options\['reset_mask'\]"),
        (NeverResets, {}, "a row ended again in the step that should only have reset it"),
        (lambda size: three_corridors(), {}, "'size'.*parameters named index and num_envs"),
        (Misdeclared, {}, "Declare AutoresetMode.SAME_STEP"),
        (three_corridors, {"num_envs": 2}, "num_envs is 2, and the vector environment has 3 copies"),
        (lambda num_envs: three_corridors(), {}, "asked for num_envs=2, and made 3"),
        (three_corridors, {"num_envs": 3, "env_workers": 2}, "takes no env_workers"),
        (three_corridors, {"num_envs": 3, "episodes_per_trial": 2} | MEMORY, "episodes_per_trial does not work with"),
        (three_corridors, {"num_envs": 3, "max_episode_steps": 2}, "cannot reach into a vector"),
        ("CartPole-v1", {"env_backend": "vector", "wrappers": ["gymnasium.wrappers:ClipReward"]}, "wrappers.vector"),
        ("Pendulum-v1", {"env_backend": "vector"}, "no vector_entry_point"),
        (Corridor, {"env_backend": "vector"}, "Remove env_backend"),
    ],
)
def test_what_a_vector_environment_cannot_do_is_refused(env, settings, message):
    with pytest.raises(tfrl.UsageError, match=message):
        iterate(small("PPO", env, **settings))
