import gymnasium
import numpy as np
import pytest

from tests.support.envs import Counter
from tfrl import Trials


def play(env, policy, seed):
    steps = [(env.reset(seed=seed)[0], 0.0, False, False, {})]
    while not any(steps[-1][2:4]):
        steps.append(env.step(policy(steps[-1][0])))
    return steps


def test_a_trial_shows_the_previous_step_and_ends_in_a_termination():
    env, actions = Trials(Counter((2, 1), gymnasium.spaces.Discrete(9), timeout=True), 2), iter([4, 5, 6])
    steps = play(env, lambda _: next(actions), 0)
    previous = [[seen[f"previous_{name}"] for name in ("action", "reward", "done")] for seen, *_ in steps]
    assert previous == [[0, 0, 0], [4, 1, 0], [5, 2, 1], [6, 1, 1]]
    assert [step[2:4] for step in steps[1:]] == [(False, False), (False, False), (True, False)]
    assert steps[-1][4]["episode_returns"] == (3, 1)


def test_the_task_stays_through_a_trial_and_changes_with_the_next():
    env = Trials(gymnasium.make("tfrl/BernoulliBandit-v0"), 3)
    env.reset(seed=0)
    task = env.unwrapped.task
    env.step(0), env.step(0)
    assert env.unwrapped.task is task
    env.reset()
    assert env.unwrapped.task != task
    env.reset(seed=0)
    assert env.unwrapped.task == task


@pytest.mark.parametrize("repeat", [True, False])
def test_without_tasks_a_seed_can_be_repeated(repeat):
    env = Trials(gymnasium.make("CartPole-v1", max_episode_steps=1), 2, repeat_seed=repeat)
    first, second = env.reset(seed=0)[0]["observation"], env.step(0)[0]["observation"]
    assert np.array_equal(first, second) == repeat
    assert not np.array_equal(first, env.reset()[0]["observation"])


@pytest.mark.parametrize(
    ("task", "mean", "slack"), [("BernoulliBandit", 5, 0.3), ("GaussianBandit", 5, 0.5), ("TabularMDP", 100, 4)]
)
def test_random_play_earns_what_the_task_distribution_implies(task, mean, slack):
    env = Trials(gymnasium.make(f"tfrl/{task}-v0"), 10)
    env.action_space.seed(0)
    totals = [sum(step[1] for step in play(env, lambda _: env.action_space.sample(), seed)) for seed in range(400)]
    assert np.mean(totals) == pytest.approx(mean, abs=slack)


def test_the_skills_task_needs_the_right_skill_and_parameters():
    env = gymnasium.make("tfrl/Skills-v0")
    env.action_space.seed(0)

    def expert(seen, error=0.0):
        return int(abs(seen[0]) < 0.05), (np.clip(seen[:1], -0.5, 0.5), seen[1:] + error, [0.0])

    def success(policy):
        return np.mean([play(env, policy, seed)[-1][4]["is_success"] for seed in range(200)])

    assert success(expert) == 1
    assert success(lambda seen: expert(seen, 0.3)) == 0
    assert success(lambda _: env.action_space.sample()) < 0.1


def test_flipping_the_wrong_bits_right_reaches_the_goal():
    env = gymnasium.make("tfrl/BitFlipping-v0", continuous=True)
    steps = play(env, lambda seen: seen["achieved_goal"] ^ seen["desired_goal"], 0)
    wrong = (steps[0][0]["achieved_goal"] != steps[0][0]["desired_goal"]).sum()
    assert [step[1] for step in steps[1:]] == [-1] * (wrong - 1) + [0] and steps[-1][2]
