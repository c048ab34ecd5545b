import numpy as np

from tests.support.envs import Counter
from tfrl.envs.group import GroupOptions
from tfrl.envs.grouping import group_of
from tfrl.envs.task import Task


def started_group(*envs, **options):
    task = Task("counter", envs[0].observation_space, envs[0].action_space)
    group = group_of(envs, task, GroupOptions(range(len(envs)), **options))
    group.begin({env: env for env in range(len(envs))})
    return group


def test_a_paused_environment_is_neither_stepped_nor_reset_until_it_resumes():
    envs = [Counter(), Counter((1,)), Counter()]
    group = started_group(*envs, info_keys=("count",))
    actions = [np.float32([[0.25], [0.5], [0.75]])]
    group.step(actions, pause_at_end=True)
    rewards, _, infos = group.step(actions, pause_at_end=True)
    assert [env.received for env in envs] == [[0.25, 0.25], [0.5], [0.75, 0.75]]
    assert list(rewards) == [2, 0, 2] and list(group.active) == [True, False, True]
    assert infos == [("count", 0, 2), ("count", 2, 2)]
    assert envs[1].episode == 0
    group.resume()
    assert envs[1].episode == 1 and group.active is None


def test_an_end_keeps_its_final_observation_through_the_reset():
    group = started_group(Counter((2,)), Counter((2,), timeout=True), Counter((3,)))
    actions = [np.zeros((3, 1), np.float32)]
    group.step(actions, pause_at_end=False)
    _, events, _ = group.step(actions, pause_at_end=False)
    rows, terminated, truncated, (final_observations,) = events.ends
    assert (list(rows), list(terminated), list(truncated)) == ([0, 1], [True, False], [False, True])
    assert final_observations.tolist() == [[2], [2]]
    assert [(result.total_reward, result.length) for result in events.results] == [(3, 2), (3, 2)]
    assert list(group.observations[0][:, 0]) == [0, 0, 2]
