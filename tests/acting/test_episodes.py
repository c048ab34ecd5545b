"""The collector's two users, training and evaluation, without a trainer."""

import numpy as np

from tests.support.agents import collector_and_actor
from tests.support.envs import Counter
from tfrl.acting.behaviours import PolicySampling
from tfrl.acting.evaluation import run_episodes
from tfrl.acting.training_episodes import TrainingEpisodes


def test_evaluation_gives_each_free_row_the_next_episode_and_waits_for_the_longest():
    collector, actor = collector_and_actor(Counter((100,)), Counter((2, 3)))
    results = run_episodes(collector, actor, seeds=range(4), make_noise=None, before_step=lambda: None)
    assert [result.length for result in results] == [100, 2, 3, 2]
    assert [result.total_reward for result in results] == [5050, 3, 6, 3]


def test_steps_that_were_not_committed_are_taken_again():
    collector, actor = collector_and_actor(Counter((5,)))
    episodes = TrainingEpisodes(collector, range(1), seed=0, restore_episodes=True)

    def collect():
        behaviour = PolicySampling(actor, collector.agent.head, [np.random.default_rng(0)], 3, deterministic=False)
        return episodes.collect(behaviour, steps=3, max_steps=3, seed=0, before_step=lambda: None)

    episodes.commit(collect())
    dropped = collect()
    repeated = collect()
    assert dropped.trajectory.rewards.tolist() == repeated.trajectory.rewards.tolist() == [[4, 5, 1]]
    assert [result.total_reward for result in repeated.results] == [15]
