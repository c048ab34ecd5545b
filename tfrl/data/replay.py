"""The replay buffer, and how steps are drawn from it."""

from typing import NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.common.types import Nested, State
from tfrl.data.batches import Rollout, Transitions
from tfrl.data.hindsight import Hindsight
from tfrl.data.priority_tree import PriorityTree
from tfrl.data.replayed_windows import WindowPlaces
from tfrl.data.rings import ReplayFormat, Rings


class Sampling(NamedTuple):
    """What the settings ask of `ReplayBuffer.sample`. By default that is single steps, drawn uniformly."""

    #: The most rewards to sum, and their discount. With more than one, a sample has `discounts`.
    n_step: int = 1
    gamma: float = 1.0
    #: With this, steps are drawn by priority. A sample has `indices`, and `weights` of priority ** −exponent.
    importance_exponent: float | None = None
    #: With this, a sample is made of windows of so many consecutive steps, and has `weights` of 0 for their padding.
    window: int | None = None
    burn_in: int = 0


PLAIN = Sampling()


class Replay(Protocol):
    """What the setting `replay_buffer` must provide. `ReplayBuffer` is the built-in one.

    With `n_step`, `prioritized_replay` or memory, `sample` gets a `tfrl.Sampling` as the keyword `sampling`. With
    priorities there must also be an `update_priorities`.
    """

    def add(self, rollout: Rollout, /) -> None:
        """Store the valid steps of a rollout."""

    def sample(self, count: int, rng: np.random.Generator, /) -> Transitions:
        """`count` transitions, drawn with `rng`."""

    def state(self) -> list[State]:
        """The contents, with an entry for each environment."""

    def load_state(self, rings: list[State], /) -> None:
        """Replace the contents by what `state` returned."""


class _Returns(NamedTuple):
    """The n-step returns from some positions."""

    rewards: np.ndarray
    terminated: np.ndarray
    discounts: np.ndarray
    #: The steps that each has summed.
    lengths: np.ndarray


class ReplayBuffer:
    """A replay that stores each observation once, in a ring of `capacity` for each of `rings` environments.

    To change how steps are sampled, pass a subclass as the setting `replay_buffer`.
    """

    def __init__(self, format: ReplayFormat, rings: int, capacity: int, hindsight: Hindsight | None = None) -> None:
        self.format = format
        self.capacity = capacity
        self.hindsight = hindsight
        self._rings = Rings(format, rings, capacity)
        #: An index of the priorities that the records hold.
        self._tree = PriorityTree(rings * capacity if format.priorities else 1)

    def __len__(self) -> int:
        """The number of transitions."""
        return len(self._rings.live_slots())

    def add(self, rollout: Rollout) -> None:
        """Store the valid steps of a rollout with a row for each ring. They get the largest priority that it holds."""
        self._index(self._rings.add(rollout, priority=self._tree.largest or 1.0))

    def sample(self, count: int, rng: np.random.Generator, sampling: Sampling = PLAIN) -> Transitions:
        """`count` transitions, with replacement."""
        is_prioritized = sampling.importance_exponent is not None
        if (is_prioritized and not self.format.priorities) or (sampling.window and not self.format.state_size):
            raise UsageError(
                "This replay's format lacks the priorities or the memory that are asked for. Pass its class."
            )
        rings, positions = self._draw(count // (sampling.window or 1), rng, is_prioritized)
        if sampling.window:
            return self._windows(WindowPlaces.around(self._rings, rings, positions, sampling.window, rng), sampling)
        batch = self._transitions(rings, positions, rng, sampling)
        if sampling.importance_exponent is None:
            return batch
        weights = self._rings.field("priority", rings, positions) ** -sampling.importance_exponent
        return batch._replace(weights=weights, indices=self._rings.slots(rings, positions))

    def update_priorities(self, indices: np.ndarray, priorities: np.ndarray) -> None:
        """Give new `priorities`, which must be above 0, to the `indices` of samples that were drawn since `add`."""
        self._rings.by_slot["priority"][indices] = priorities
        self._index(indices)

    def state(self) -> list[State]:
        """Each ring's contents, without a copy."""
        return self._rings.state()

    def load_state(self, rings: list[State]) -> None:
        """Replace the contents by what `state` returned."""
        self._rings.load_state(rings)
        if self.format.priorities:
            self._tree = PriorityTree(len(self._rings.by_slot))
            self._index(self._rings.live_slots())

    def _index(self, slots: np.ndarray) -> None:
        if self.format.priorities:
            self._tree.set(slots, self._rings.by_slot["priority"][slots])

    def _draw(self, count: int, rng: np.random.Generator, by_priority: bool) -> tuple[np.ndarray, np.ndarray]:
        """The rings and positions of `count` steps."""
        if by_priority:
            return self._rings.places_of(self._tree.draw(count, rng))
        rings, positions = self._rings.uniform_places(count, rng)
        redraw = np.arange(count)
        while (redraw := redraw[~self._rings.field("live", rings[redraw], positions[redraw])]).size:
            rings[redraw], positions[redraw] = self._rings.uniform_places(len(redraw), rng)
        return rings, positions

    def _transitions(
        self, rings: np.ndarray, positions: np.ndarray, rng: np.random.Generator, sampling: Sampling
    ) -> Transitions:
        records = self._rings.read(rings, positions)
        rewards, terminated, is_step = self._outcomes(rings, positions, sampling.n_step)
        if self.hindsight is not None:
            selected, goals = self._choose_goals(self.hindsight, rings, positions, records, rng)
            rows, offsets = np.nonzero(is_step[selected])
            steps = (selected[rows], offsets)
            rewards[steps], terminated[steps] = self._under_goals(
                self.hindsight,
                rings[selected[rows]],
                positions[selected[rows]] + offsets,
                tf.nest.map_structure(lambda part: part[rows], goals),
            )
        returns = _n_step_returns(rewards, terminated, is_step, sampling.gamma)
        next_records = self._rings.read(rings, positions + returns.lengths)
        is_masked = bool(self.format.mask_size)
        batch = Transitions(
            observations=self._rings.observations_in(records),
            actions=records["action"],
            rewards=returns.rewards,
            next_observations=self._rings.observations_in(next_records),
            terminated=returns.terminated,
            action_masks=records["action_mask"] if is_masked else None,
            next_action_masks=next_records["action_mask"] if is_masked else None,
        )
        if self.hindsight is not None:
            self.hindsight.replace_goals(batch, selected, goals)
        return batch._replace(discounts=returns.discounts) if sampling.n_step > 1 else batch

    def _windows(self, places: WindowPlaces, sampling: Sampling) -> Transitions:
        rings, positions = places.steps()
        returns = _n_step_returns(*self._outcomes(rings, positions, sampling.n_step), sampling.gamma)
        windows = places.read(self._rings, sampling.n_step, sampling.burn_in)
        next_positions = windows.positions + returns.lengths.reshape(windows.positions.shape).astype(np.int32)
        is_masked = bool(self.format.mask_size)
        # A window is drawn as often as its steps together would be, so each of them gets an equal part of its weight.
        weights = places.is_step / places.lengths[:, None]
        indices = None
        if sampling.importance_exponent is not None:
            priorities = self._rings.field("priority", rings, positions).reshape(weights.shape)
            weights *= (weights * priorities).sum(1, keepdims=True) ** -sampling.importance_exponent
            indices = self._rings.slots(rings, positions)
        return Transitions(
            observations=windows,
            actions=self._rings.field("action", rings, positions),
            rewards=returns.rewards,
            next_observations=windows._replace(positions=next_positions),
            terminated=returns.terminated,
            action_masks=self._rings.field("action_mask", rings, positions) if is_masked else None,
            next_action_masks=self._rings.field("action_mask", rings, positions + returns.lengths)
            if is_masked
            else None,
            discounts=returns.discounts,
            weights=weights.ravel(),
            indices=indices,
        )

    def _outcomes(self, rings: np.ndarray, positions: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rewards and terminations `[count, n]` from each position on, and which are steps of its episode."""
        slots = self._rings.slots(rings[:, None], positions[:, None] + np.arange(n))
        rewards, terminated, is_live = (self._rings.by_slot[name][slots] for name in ("reward", "terminated", "live"))
        return rewards, terminated, np.logical_and.accumulate(is_live, 1)

    def _choose_goals(
        self,
        hindsight: Hindsight,
        rings: np.ndarray,
        positions: np.ndarray,
        records: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, Nested]:
        """The indices of the transitions to relabel, and their new goals."""
        episode_first = np.maximum(positions - records["since"], self._rings.oldest(rings))
        episode_last = np.where(records["until"] > 0, positions + records["until"], self._rings.newest(rings))
        selected, goal_positions = hindsight.choose_goals(positions, episode_first, episode_last, rng)
        return selected, self._rings.observations_in(self._rings.read(rings[selected], goal_positions))["achieved_goal"]

    def _under_goals(
        self, hindsight: Hindsight, rings: np.ndarray, positions: np.ndarray, goals: Nested
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rewards and terminations that some steps would have had."""
        next_observations = self._rings.observations_in(self._rings.read(rings, positions + 1))
        terminated = self._rings.field("terminated", rings, positions)
        infos = self._rings.infos.read(self._rings.slots(rings, positions))
        return hindsight.outcomes(next_observations, terminated, goals, infos)


def _n_step_returns(rewards: np.ndarray, terminated: np.ndarray, is_step: np.ndarray, gamma: float) -> _Returns:
    """Sum the rows of `[count, n]` arrays as far as they are steps, and up to their first termination."""
    sums = rewards[:, 0].astype(np.float64)
    has_ended = terminated[:, 0].copy()
    lengths = np.ones(len(rewards), np.int64)
    for offset in range(1, rewards.shape[1]):
        continues = is_step[:, offset] & ~has_ended
        sums += np.where(continues, gamma**offset * rewards[:, offset], 0.0)
        has_ended |= continues & terminated[:, offset]
        lengths += continues
    powers = gamma ** np.arange(rewards.shape[1] + 1)
    return _Returns(sums.astype(np.float32), has_ended, powers.astype(np.float32)[lengths], lengths)
