"""The collector's two users, training and evaluation, without a trainer."""

import numpy as np

from tests.support.agents import agent_and_batch, collector_and_actor
from tests.support.envs import Counter
from tfrl.acting.actors import Runtime
from tfrl.acting.behaviours import PolicySampling, RowGenerators
from tfrl.acting.evaluation import PolicyPlayer, run_episodes
from tfrl.acting.training_episodes import LoggedEpisodes
from tfrl.envs.group import Game


def test_evaluation_deals_episodes_out_in_turn_and_waits_for_the_longest():
    agent, envs = agent_and_batch(Counter((100, 1)), Counter((2, 3)), is_for_evaluation=True)
    episodes = run_episodes(PolicyPlayer(agent, lambda: Runtime(agent)), envs, list(map(Game, range(4))), lambda: None)
    results = episodes.played.results
    assert [result.length for result in results] == [100, 2, 1, 3]
    assert [result.total_reward for result in results] == [5050, 3, 1, 6]


def test_steps_that_were_not_committed_are_taken_again():
    collector, actor = collector_and_actor(Counter((5,)))
    episodes = LoggedEpisodes(collector, seed=0, may_rerun=True)

    def collect():
        generators = RowGenerators([np.random.default_rng(0)], rows=1)
        behaviour = PolicySampling(actor, collector.agent.head, generators, 3, deterministic=False)
        return episodes.collect(behaviour, steps=3, max_steps=3, seed=0, steps_done=0, before_step=lambda: None)

    episodes.commit(collect())
    dropped = collect()
    repeated = collect()
    assert dropped.steps.rewards.tolist() == repeated.steps.rewards.tolist() == [[4, 5, 1]]
    assert [result.total_reward for result in repeated.results] == [15]
