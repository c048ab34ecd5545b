"""The replay buffer: a ring of records for each environment.

A record's position counts from the first record ever written to its ring. Its slot is where it lies in memory.
"""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np

from tfrl.common.large_arrays import move_records, sparse_zeros
from tfrl.common.types import Nested, State
from tfrl.data.batches import Rollout, Transitions
from tfrl.data.hindsight import Hindsight
from tfrl.data.infos import InfoStore
from tfrl.envs.spaces import Layout


class Replay(Protocol):
    """What the setting `replay_buffer` must provide. `ReplayBuffer` is the built-in one."""

    def add(self, rollout: Rollout, /) -> None:
        """Store the valid steps of a rollout."""

    def sample(self, count: int, rng: np.random.Generator, /) -> Transitions:
        """`count` transitions, drawn with `rng`."""

    def state(self) -> list[State]:
        """The contents, with an entry for each environment."""

    def load_state(self, rings: list[State], /) -> None:
        """Replace the contents by what `state` returned."""


class ReplayFormat(NamedTuple):
    """What a replay has to hold. `trainer.replay.format` has that of a trainer."""

    observations: Layout
    #: The dtype of one whole action.
    action: np.dtype
    #: The entries of an action mask, or 0 without masks.
    mask_size: int
    #: Whether hindsight will relabel the steps.
    goals: bool

    @property
    def record(self) -> np.dtype:
        """An observation and the step from it. Where no step was taken yet, or the episode ended, `live` is false."""
        fields: list[tuple[object, ...]] = [
            (part.name, part.env_dtype, part.stored_shape) for part in self.observations.parts
        ]
        fields += [("action", self.action), ("reward", "f4"), ("terminated", "?"), ("live", "?")]
        if self.mask_size:
            fields.append(("action_mask", "?", (self.mask_size,)))
        if self.goals:
            # The steps since the episode's start, and until its final observation, which is 0 while it runs.
            fields += [("since", "i4"), ("until", "i4")]
        return np.dtype(fields, align=True)


class ReplayBuffer:
    """A uniform replay that stores each observation once: a step's next observation is the record after it.

    An episode's final observation takes a record of its own. Each of `rings` environments has a ring of
    `capacity` records, so an episode lies in one piece and a sample costs few cache misses.

    To change how steps are sampled, pass a subclass as the setting `replay_buffer`.
    """

    def __init__(self, format: ReplayFormat, rings: int, capacity: int, hindsight: Hindsight | None = None) -> None:
        self.format = format
        self.capacity = capacity
        self.hindsight = hindsight
        self._records = sparse_zeros(rings * capacity, format.record).reshape(rings, capacity)
        # Whole records as bytes, which NumPy gathers much faster than field by field.
        self._bytes = self._records.view(np.uint8).reshape(rings * capacity, -1)
        self._infos = InfoStore(rings * capacity)
        #: Records written to each ring. The newest holds its environment's current observation.
        self._written = np.zeros(rings, np.int64)

    def __len__(self) -> int:
        """The number of transitions."""
        return sum(int(self._contents(ring)["live"].sum()) for ring in range(len(self._written)))

    def add(self, rollout: Rollout) -> None:
        """Store the valid steps of a rollout with a row for each ring."""
        observed = {
            part.name: (part.pick(rollout.observations), part.pick(rollout.next_observations))
            for part in self.format.observations.parts
        }
        if self.format.mask_size:
            observed["action_mask"] = (rollout.action_masks, rollout.next_action_masks)
        for ring, length in enumerate(rollout.mask.sum(1)):
            if length:
                self._add_row(ring, length, rollout, observed)

    def sample(self, count: int, rng: np.random.Generator) -> Transitions:
        """`count` transitions, uniformly and with replacement."""
        rings, positions, records = self._draw(count, rng)
        while (redraw := np.flatnonzero(~records["live"])).size:
            rings[redraw], positions[redraw], records[redraw] = self._draw(len(redraw), rng)
        next_records = self._read(rings, positions + 1)
        is_masked = bool(self.format.mask_size)
        batch = Transitions(
            observations=self._observations_in(records),
            actions=records["action"],
            rewards=records["reward"],
            next_observations=self._observations_in(next_records),
            terminated=records["terminated"],
            action_masks=records["action_mask"] if is_masked else None,
            next_action_masks=next_records["action_mask"] if is_masked else None,
        )
        if self.hindsight is not None:
            newest = self._written[rings] - 1
            episode_first = np.maximum(positions - records["since"], newest + 1 - self.capacity)
            episode_last = np.where(records["until"] > 0, positions + records["until"], newest)
            selected, goal_positions = self.hindsight.choose_goals(positions, episode_first, episode_last, rng)
            goals = self._observations_in(self._read(rings[selected], goal_positions))["achieved_goal"]
            infos = self._infos.read(self._slots(rings[selected], positions[selected]))
            self.hindsight.relabel(batch, selected, goals, infos)
        return batch

    def state(self) -> list[State]:
        """Each ring's contents, without a copy."""
        rings = []
        for ring, written in enumerate(self._written):
            records = self._contents(ring)
            infos = self._infos.state(ring * self.capacity, len(records))
            rings.append({"records": records, "written": int(written), "infos": infos})
        return rings

    def load_state(self, rings: list[State]) -> None:
        """Replace the contents by what `state` returned."""
        self._infos = InfoStore(self._records.size)
        for ring, state in enumerate(rings):
            move_records(self._records[ring], state["records"])
            self._written[ring] = state["written"]
            self._infos.load_state(ring * self.capacity, state["infos"])

    def _add_row(self, ring: int, length: int, rollout: Rollout, observed: dict[str, tuple[Nested, Nested]]) -> None:
        """`observed` has each field that describes an observation, as it was before and after each step."""
        steps = (ring, slice(length))
        ends = rollout.terminated[steps] | rollout.truncated[steps]
        # Each step's offset among the new records. Every end puts a final observation after it.
        earlier_ends = np.cumsum(ends) - ends
        offsets = np.arange(length) + earlier_ends
        records = np.zeros(offsets[-1] + 2, self._records.dtype)
        for name, (before, after) in observed.items():
            records[name][offsets + 1] = after[steps]
            records[name][offsets] = before[steps]
        records["action"][offsets] = rollout.actions[steps]
        records["reward"][offsets] = rollout.rewards[steps]
        records["terminated"][offsets] = rollout.terminated[steps]
        records["live"][offsets] = True

        # Usually the first new record replaces the newest one. After a gap they differ, and that one must stay.
        newest = self._records[ring, (self._written[ring] - 1) % self.capacity]
        is_mid_episode = rollout.episode_steps[ring, 0] > 0 and self._written[ring] > 0
        continues = is_mid_episode and all(np.array_equal(newest[name], records[name][0]) for name in observed)
        first = self._written[ring] - 1 if continues else self._written[ring]
        if self.format.goals:
            since = rollout.episode_steps[steps].copy()
            stored_steps = newest["since"] if continues else 0
            since[earlier_ends == 0] += stored_steps - since[0]
            records["since"][offsets + 1] = since + 1
            records["since"][offsets] = since
        self._write(ring, first, records)
        if self.format.goals:
            assert rollout.infos is not None
            self._infos.write(self._slots(ring, first + offsets), rollout.infos[ring][:length])
            finals = first + offsets[ends] + 1
            self._mark_ends(ring, finals if continues else [first - 1, *finals])

    def _observations_in(self, records: np.ndarray) -> Nested:
        layout = self.format.observations
        return layout.join([records[part.name] for part in layout.parts])

    def _contents(self, ring: int) -> np.ndarray:
        return self._records[ring, : self._written[ring]]

    def _slots(self, rings: int | np.ndarray, positions: np.ndarray) -> np.ndarray:
        return rings * self.capacity + positions % self.capacity

    def _read(self, rings: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return self._bytes.take(self._slots(rings, positions), 0).view(self._records.dtype)[:, 0]

    def _write(self, ring: int, first: int, records: np.ndarray) -> None:
        self._written[ring] = first + len(records)
        positions = np.arange(first, self._written[ring])[-self.capacity :]
        self._bytes[self._slots(ring, positions)] = records[-self.capacity :, None].view(np.uint8)

    def _mark_ends(self, ring: int, finals: Iterable[int]) -> None:
        """Set `until` in the episodes whose final observations are at these positions."""
        oldest = max(self._written[ring] - self.capacity, 0)
        for final in finals:
            if final >= oldest:
                episode_first = final - self._records["since"][ring, final % self.capacity]
                positions = np.arange(max(episode_first, oldest), final)
                self._records["until"][ring, positions % self.capacity] = final - positions

    def _draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rings, positions and contents of `count` uniform records, which need not be live."""
        sizes = np.minimum(self._written, self.capacity)
        cumulative_sizes = sizes.cumsum()
        picks = rng.integers(cumulative_sizes[-1], size=count)
        rings = np.searchsorted(cumulative_sizes, picks, "right") if len(sizes) > 1 else np.zeros(count, np.int64)
        positions = picks + (self._written - cumulative_sizes)[rings]
        return rings, positions, self._read(rings, positions)
