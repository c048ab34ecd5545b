"""Hindsight experience replay (Andrychowicz et al., 2017)."""

from collections import Counter

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfrl.common.errors import UsageError
from tfrl.common.types import Nested
from tfrl.data.batches import Rollout, Transitions
from tfrl.envs.infos import as_dicts, select
from tfrl.envs.scores import success_in
from tfrl.envs.task import GoalFunction, Task

#: Transitions of each sample on which a batched call is compared with single ones.
SPOT_CHECKS = 8
#: The share of real rewards, or of real ends, that may disagree with the computed ones,
#: since rounding can move one over a threshold.
MISMATCH_SHARE = 1e-3


class Hindsight:
    """Replaces goals by ones that were achieved in the same episode, with probability k / (k + 1).

    With `her`, a replay's constructor gets one. Its `sample` then calls `choose_goals` and `relabel`.
    """

    def __init__(self, task: Task, k: int, strategy: str) -> None:
        space = task.observation_space
        if not (isinstance(space, spaces.Dict) and {"achieved_goal", "desired_goal"} <= set(space.spaces)):
            raise UsageError(
                f"her needs Dict observations with achieved_goal and desired_goal, and these are {space}. "
                "Use a goal environment such as FetchReach-v4, or turn her off."
            )
        if space["achieved_goal"].shape != space["desired_goal"].shape:
            raise UsageError(
                "her needs achieved_goal and desired_goal of one shape, so that one can replace the other."
            )
        if task.compute_reward is None:
            raise UsageError(
                "her needs the environment to have compute_reward(achieved_goal, desired_goal, info). Add it."
            )
        self._relabel_chance = k / (k + 1)
        self._strategy = strategy
        self._compute_reward = _Batched(task.compute_reward)
        self._compute_terminated = None if task.compute_terminated is None else _Batched(task.compute_terminated)
        self._counts: Counter[str] = Counter()
        self._best_nonterminal_reward = -np.inf

    def choose_goals(
        self, positions: np.ndarray, episode_first: np.ndarray, episode_last: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the transitions to relabel, and the positions of the observations that give their goals.

        The arguments are the positions of the sampled transitions, and of their episodes' first and last observations.
        """
        selected = np.flatnonzero(rng.random(len(positions)) < self._relabel_chance)
        earliest = {"future": positions + 1, "final": episode_last, "episode": episode_first + 1}[self._strategy]
        return selected, rng.integers(earliest[selected], episode_last[selected] + 1)

    def relabel(self, batch: Transitions, selected: np.ndarray, goals: Nested, infos: np.ndarray) -> None:
        """Give the `selected` transitions these goals, in place, with the rewards and terminations that follow."""
        next_observations = _rows(batch.next_observations, selected)
        outcomes = self.outcomes(next_observations, batch.terminated[selected], goals, infos)
        batch.rewards[selected], batch.terminated[selected] = outcomes
        self.replace_goals(batch, selected, goals)

    def replace_goals(self, batch: Transitions, selected: np.ndarray, goals: Nested) -> None:
        """The part of `relabel` that changes observations."""
        for observations in (batch.observations, batch.next_observations):
            desired_parts = tf.nest.flatten(observations["desired_goal"])
            for desired, goal in zip(desired_parts, tf.nest.flatten(goals), strict=True):
                desired[selected] = goal

    def outcomes(
        self, next_observations: Nested, terminated: np.ndarray, goals: Nested, infos: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rewards and terminations that some steps would have had with these `goals`."""
        if not len(infos):
            return np.zeros(0), terminated
        achieved = tf.nest.map_structure(np.ascontiguousarray, next_observations["achieved_goal"])
        rewards = self._compute_reward(achieved, goals, infos)
        ends = self._goal_ends_episode(achieved, goals, infos)
        # An end that the original goal does not explain, such as a fall, stays an end under any goal.
        ended = np.flatnonzero(terminated)
        if ended.size:
            original_goals = _rows(next_observations["desired_goal"], ended)
            ends[ended] |= ~self._goal_ends_episode(_rows(achieved, ended), original_goals, infos[ended])
        return rewards, ends

    def outcomes_of_success(self, rollout: Rollout) -> tuple[np.ndarray, np.ndarray]:
        """The `outcomes` of the valid steps, if their goal had been what they achieved."""
        next_observations = _rows(rollout.next_observations, rollout.mask)
        terminated = rollout.terminated[rollout.mask]
        infos = as_dicts(select(rollout.infos or {}, rollout.mask), len(terminated))
        return self.outcomes(next_observations, terminated, next_observations["achieved_goal"], infos)

    def check(self, rollout: Rollout) -> None:
        """Refuse an environment whose own rewards and ends are not those that relabelling computes."""
        mask = rollout.mask
        achieved = _rows(rollout.next_observations["achieved_goal"], mask)
        desired = _rows(rollout.next_observations["desired_goal"], mask)
        rewards = rollout.rewards[mask]
        infos = as_dicts(select(rollout.infos or {}, mask), len(rewards))
        computed_rewards = self._compute_reward(achieved, desired, infos)
        computed_ends = self._goal_ends_episode(achieved, desired, infos)
        self._check_rewards(rewards, computed_rewards)
        self._check_ends(rollout.terminated[mask], computed_ends, rewards, infos)

    def _check_rewards(self, rewards: np.ndarray, computed: np.ndarray) -> None:
        mismatched = ~np.isclose(computed, rewards, rtol=1e-3, atol=1e-4)
        self._counts.update(steps=len(rewards), mismatched_rewards=int(mismatched.sum()))
        if mismatched.any() and self._counts["mismatched_rewards"] > MISMATCH_SHARE * self._counts["steps"]:
            step = mismatched.argmax()
            raise UsageError(
                f"her would mix two kinds of reward: a step paid {rewards[step]:g}, and compute_reward gives "
                f"{computed[step]:g} for it. If a wrapper changes rewards, give it a compute_reward that does too."
            )

    def _check_ends(self, terminated: np.ndarray, computed: np.ndarray, rewards: np.ndarray, infos: np.ndarray) -> None:
        # A goal that ends its episode pays more than any step that does not.
        best = max(self._best_nonterminal_reward, rewards[~terminated].max(initial=-np.inf))
        self._best_nonterminal_reward = best
        failed = np.array([success_in(info) == 0 for info in infos])
        ended_by_goal = terminated & ~failed & (rewards > best) & np.isfinite(best)
        mismatched = (ended_by_goal & ~computed) | (computed & ~terminated)
        self._counts.update(ends=int(terminated.sum()), mismatched_ends=int(mismatched.sum()))
        if self._counts["mismatched_ends"] > MISMATCH_SHARE * self._counts["ends"]:
            raise UsageError(
                "her cannot tell which relabelled steps end their episode. Give the environment a method "
                "compute_terminated(achieved_goal, desired_goal, info) that is true exactly where the goal ends it."
            )

    def _goal_ends_episode(self, achieved: Nested, desired: Nested, infos: np.ndarray) -> np.ndarray:
        """Without `compute_terminated` it never does."""
        if self._compute_terminated is not None:
            try:
                return self._compute_terminated(achieved, desired, infos) != 0
            except NotImplementedError:
                self._compute_terminated = None
        return np.zeros(len(infos), bool)


class _Batched:
    """Gets a value for each transition from a function that may or may not take batches."""

    def __init__(self, function: GoalFunction) -> None:
        self._function = function
        #: `None` until it is known.
        self._takes_batches: bool | None = None

    def __call__(self, achieved: Nested, desired: Nested, infos: np.ndarray) -> np.ndarray:
        rows = np.arange(len(infos))
        if self._takes_batches is not False and len(infos) > 1:
            try:
                values = np.asarray(self._function(achieved, desired, infos), np.float64)
            except Exception:  # a real fault comes again from the single calls
                values = np.empty(0)
            checked = rows[:SPOT_CHECKS] if self._takes_batches else rows
            self._takes_batches = values.shape == rows.shape and np.allclose(
                values[checked], self._one_by_one(achieved, desired, infos, checked)
            )
            if self._takes_batches:
                return values
        return self._one_by_one(achieved, desired, infos, rows)

    def _one_by_one(self, achieved: Nested, desired: Nested, infos: np.ndarray, rows: np.ndarray) -> np.ndarray:
        try:
            if isinstance(achieved, np.ndarray):  # the usual case, without the slow way through a nesting
                values = list(map(self._function, achieved[rows], desired[rows], infos[rows]))
            else:
                values = [self._function(_rows(achieved, row), _rows(desired, row), infos[row]) for row in rows]
        except (IndexError, TypeError):  # it may take only batches, so it gets batches of one
            values = [self._function(_rows(achieved, row), _rows(desired, row), infos[row]) for row in rows[:, None]]
        return np.array(values, np.float64).reshape(len(rows))


def _rows(nested: Nested, rows: np.ndarray | int) -> Nested:
    return tf.nest.map_structure(lambda array: array[rows], nested)
