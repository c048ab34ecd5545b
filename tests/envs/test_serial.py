import numpy as np

from tests.support.envs import Counter
from tfrl.envs.serial import SerialEnvs
from tfrl.envs.task import Task


def batch_of(*envs, wait_limit=100, **options):
    task = Task("counter", envs[0].observation_space, envs[0].action_space, wait_limit=wait_limit)
    batch = SerialEnvs(envs, ["an environment"] * len(envs), task, **options)
    for row in range(batch.size):
        batch.reset(row, seed=row)
    return batch


def test_only_the_given_rows_step_each_with_its_own_action():
    envs = [Counter(), Counter(), Counter()]
    batch = batch_of(*envs, keep_infos=True)
    rewards, _, infos = batch.step([np.float32([[0.25], [0.5], [0.75]])], rows=[0, 2])
    assert [env.received for env in envs] == [[0.25], [], [0.75]]
    assert list(rewards) == list(batch.observations[0][:, 0]) == list(batch.episode_lengths()) == [1, 0, 1]
    assert infos == {0: {"count": 1}, 2: {"count": 1}}


def test_an_end_keeps_its_final_observation_through_the_reset():
    batch = batch_of(Counter((2,)), Counter((2,), timeout=True))
    actions = [np.zeros((2, 1), np.float32)]
    batch.step(actions, [0, 1])
    _, (terminated, truncated), _ = batch.step(actions, [0, 1])
    batch.reset(0)
    assert (terminated.terminated, terminated.truncated, terminated.final_observation) == (True, False, [[2]])
    assert (truncated.row, truncated.terminated, truncated.truncated) == (1, False, True)
    assert (terminated.result.total_reward, terminated.result.length) == (3, 2)
    assert list(batch.observations[0][:, 0]) == [0, 2]
