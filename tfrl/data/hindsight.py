"""Hindsight experience replay (Andrychowicz et al., 2017)."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import Env, spaces

from tfrl.common.errors import UsageError
from tfrl.data.batches import Rollout, Transitions
from tfrl.envs.scores import success_in

#: Transitions of each sample on which a batched call is compared with single ones.
SPOT_CHECKS = 8
#: The share of real rewards, or of real ends, that may disagree with the computed ones,
#: since rounding can move one over a threshold.
MISMATCH_SHARE = 1e-3


class Hindsight:
    """Replaces goals by ones that were achieved in the same episode, with probability k / (k + 1)."""

    def __init__(self, env: Env, k: int, strategy: str) -> None:
        space = env.observation_space
        if not (isinstance(space, spaces.Dict) and {"achieved_goal", "desired_goal"} <= set(space.spaces)):
            raise UsageError(
                f"her needs Dict observations with achieved_goal and desired_goal, and these are {space}. "
                "Use a goal environment such as FetchReach-v4, or turn her off."
            )
        if space["achieved_goal"].shape != space["desired_goal"].shape:
            raise UsageError(
                "her needs achieved_goal and desired_goal of one shape, so that one can replace the other."
            )
        if not env.has_wrapper_attr("compute_reward"):
            raise UsageError(
                "her needs the environment to have compute_reward(achieved_goal, desired_goal, info). Add it."
            )
        self.chance, self.strategy = k / (k + 1), strategy
        self.reward = PerTransition(env.get_wrapper_attr("compute_reward"))
        self._counts: Counter[str] = Counter()
        self._best_continuing = -np.inf
        has_ends = env.has_wrapper_attr("compute_terminated")
        self._terminated = PerTransition(env.get_wrapper_attr("compute_terminated")) if has_ends else None

    def choose(
        self, places: np.ndarray, first: np.ndarray, last: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which transitions to relabel, and where their goals are, given their episodes' first and last places."""
        chosen = np.flatnonzero(rng.random(len(places)) < self.chance)
        earliest = {"future": places + 1, "final": last, "episode": first + 1}[self.strategy]
        return chosen, rng.integers(earliest[chosen], last[chosen] + 1)

    def relabel(self, batch: Transitions, chosen: np.ndarray, goals: Any, infos: np.ndarray) -> None:
        """Give the `chosen` transitions these goals, with the rewards and terminations that follow."""
        if not len(chosen):
            return
        achieved, original = (_rows(batch.next_observations[key], chosen) for key in ("achieved_goal", "desired_goal"))
        for observations in (batch.observations, batch.next_observations):
            for desired, goal in zip(
                tf.nest.flatten(observations["desired_goal"]), tf.nest.flatten(goals), strict=True
            ):
                desired[chosen] = goal
        batch.rewards[chosen] = self.reward(achieved, goals, infos)
        terminated = self._ends(achieved, goals, infos)
        # An end that the original goal does not explain, such as a fall, stays an end under any goal.
        if (ended := np.flatnonzero(batch.terminated[chosen])).size:
            terminated[ended] |= ~self._ends(_rows(achieved, ended), _rows(original, ended), infos[ended])
        batch.terminated[chosen] = terminated

    def check(self, rollout: Rollout) -> None:
        """Refuse an environment whose own rewards and ends are not those that relabelling computes."""
        mask = rollout.mask
        achieved, desired = (_rows(rollout.next_observations[key], mask) for key in ("achieved_goal", "desired_goal"))
        infos = np.fromiter((info for row in rollout.infos for info in row), object)
        rewards, terminated = rollout.rewards[mask], rollout.terminated[mask]
        computed, computed_ends = self.reward(achieved, desired, infos), self._ends(achieved, desired, infos)

        other_reward = ~np.isclose(computed, rewards, rtol=1e-3, atol=1e-4)
        # A goal that ends its episode pays more than any step that does not.
        self._best_continuing = max(self._best_continuing, rewards[~terminated].max(initial=-np.inf))
        failed = np.array([success_in(info) == 0 for info in infos])
        ended_by_goal = terminated & ~failed & (rewards > self._best_continuing) & np.isfinite(self._best_continuing)
        other_end = (ended_by_goal & ~computed_ends) | (computed_ends & ~terminated)

        self._counts.update(steps=len(rewards), ends=terminated.sum())
        self._counts.update(other_rewards=other_reward.sum(), other_ends=other_end.sum())
        if other_reward.any() and self._counts["other_rewards"] > MISMATCH_SHARE * self._counts["steps"]:
            step = other_reward.argmax()
            raise UsageError(
                f"her would mix two kinds of reward: a step paid {rewards[step]:g}, and compute_reward gives "
                f"{computed[step]:g} for it. If a wrapper changes rewards, give it a compute_reward that does too."
            )
        if self._counts["other_ends"] > MISMATCH_SHARE * self._counts["ends"]:
            raise UsageError(
                "her cannot tell which relabelled steps end their episode. Give the environment a method "
                "compute_terminated(achieved_goal, desired_goal, info) that is true exactly where the goal ends it."
            )

    def _ends(self, achieved: Any, desired: Any, infos: np.ndarray) -> np.ndarray:
        """Where the goal ends the episode. Without `compute_terminated` it never does."""
        if self._terminated is not None:
            try:
                return self._terminated(achieved, desired, infos) != 0
            except NotImplementedError:
                self._terminated = None
        return np.zeros(len(infos), bool)


class PerTransition:
    """Gets a value for each transition from a function that may or may not take batches."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._takes_batches: bool | None = None

    def __call__(self, achieved: Any, desired: Any, infos: np.ndarray) -> np.ndarray:
        def singly(rows: np.ndarray) -> np.ndarray:
            try:
                if isinstance(achieved, np.ndarray):
                    values = list(map(self._function, achieved[rows], desired[rows], infos[rows]))
                else:
                    values = [self._function(_rows(achieved, row), _rows(desired, row), infos[row]) for row in rows]
            except (IndexError, TypeError):  # it may take only batches
                values = [self._function(*(_rows(x, row) for x in (achieved, desired, infos))) for row in rows[:, None]]
            return np.array(values, np.float64).reshape(len(rows))

        every = np.arange(len(infos))
        if self._takes_batches is not False and len(infos) > 1:
            try:
                values = np.asarray(self._function(achieved, desired, infos), np.float64)
            except Exception:  # a real fault comes again from the single calls
                values = np.empty(0)
            checked = every[:SPOT_CHECKS] if self._takes_batches else every
            self._takes_batches = values.shape == every.shape and np.allclose(values[checked], singly(checked))
            if self._takes_batches:
                return values
        return singly(every)


def _rows(nested: Any, rows: Any) -> Any:
    return tf.nest.map_structure(lambda array: array[rows], nested)
