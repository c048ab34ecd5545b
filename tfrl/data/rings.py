"""What a replay stores: a ring of records for each environment.

A record's position counts from the first record ever written to its ring. Its slot is where it lies in memory.
"""

from typing import NamedTuple

import numpy as np

from tfrl.common.large_arrays import move_records, sparse_zeros
from tfrl.common.types import Nested, State
from tfrl.data.batches import Rollout
from tfrl.data.replayed_infos import InfoStore
from tfrl.envs.infos import select
from tfrl.envs.spaces import Layout


class ReplayFormat(NamedTuple):
    """What a replay has to hold. `trainer.replay.format` has that of a trainer."""

    observations: Layout
    #: The dtype of one whole action.
    action: np.dtype
    #: The entries of an action mask, or 0 without masks.
    mask_size: int
    #: Whether hindsight will relabel the steps.
    goals: bool
    #: Whether each step has a priority.
    priorities: bool = False
    #: The size of the memory's state, or 0 without memory.
    state_size: int = 0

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
        if self.priorities:
            fields.append(("priority", "f4"))
        if self.state_size:
            fields.append(("state", "f4", (self.state_size,)))
        return np.dtype(fields, align=True)


class Rings:
    """Each observation is stored once: a step's next observation is the record after it.

    An episode's final observation takes a record of its own. Each of `count` environments has a ring of
    `capacity` records, so an episode lies in one piece and a sample costs few cache misses.
    """

    def __init__(self, format: ReplayFormat, count: int, capacity: int) -> None:
        self.format = format
        self.capacity = capacity
        self.by_slot = sparse_zeros(count * capacity, format.record)
        self.infos = InfoStore(count * capacity)
        self._records = self.by_slot.reshape(count, capacity)
        # Whole records as bytes, which NumPy gathers much faster than field by field.
        self._bytes = self._records.view(np.uint8).reshape(count * capacity, -1)
        #: Records written to each ring. The newest holds its environment's current observation.
        self._written = np.zeros(count, np.int64)

    def live_slots(self) -> np.ndarray:
        """Those that hold a step."""
        rings = range(len(self._written))
        return np.concatenate([self.slots(ring, np.flatnonzero(self._contents(ring)["live"])) for ring in rings])

    def add(self, rollout: Rollout, priority: float) -> np.ndarray:
        """Store the valid steps of a rollout with a row for each ring, and return the slots that were written."""
        mask = rollout.mask
        rings, _ = np.nonzero(mask)
        if not len(rings):
            return np.zeros(0, int)
        observed = {
            part.name: (part.pick(rollout.observations), part.pick(rollout.next_observations))
            for part in self.format.observations.parts
        }
        if self.format.mask_size:
            observed["action_mask"] = (rollout.action_masks, rollout.next_action_masks)

        # Each step's offset among its ring's new records. Every end puts a final observation after it.
        ends = (rollout.terminated | rollout.truncated) & mask
        earlier_ends = np.cumsum(ends, 1) - ends
        offsets = np.arange(mask.shape[1]) + earlier_ends
        counts = np.where(mask, offsets + 2, 0).max(1)
        # The new records of all rings lie end to end.
        starts = np.cumsum(counts) - counts
        places = starts[rings] + offsets[mask]
        records = np.zeros(counts.sum(), self._records.dtype)
        for name, (before, after) in observed.items():
            records[name][places + 1] = after[mask]
            records[name][places] = before[mask]
        records["action"][places] = rollout.actions[mask]
        records["reward"][places] = rollout.rewards[mask]
        records["terminated"][places] = rollout.terminated[mask]
        records["live"][places] = True
        if self.format.priorities:
            records["priority"][places] = priority
        if self.format.state_size and rollout.step_states is not None:  # a dataset has none
            records["state"][places] = rollout.step_states[mask]

        # Usually a ring's first new record replaces its newest one. After a gap they differ, and that one must stay.
        newest = self.read(np.arange(len(mask)), self._written - 1)
        continues = mask[:, 0] & (rollout.episode_steps[:, 0] > 0) & (self._written > 0)
        for name, (before, _) in observed.items():
            continues &= (newest[name] == before[:, 0]).reshape(len(mask), -1).all(1)
        firsts = np.where(continues, self._written - 1, self._written)
        if self.format.goals:
            stored_steps = np.where(continues, newest["since"], 0)
            correction = stored_steps - rollout.episode_steps[:, 0]
            since = (rollout.episode_steps + np.where(earlier_ends == 0, correction[:, None], 0))[mask]
            records["since"][places + 1] = since + 1
            records["since"][places] = since
        written_slots = self._write(firsts, counts, records)
        if self.format.goals:
            positions = firsts[rings] + offsets[mask]
            self.infos.write(self.slots(rings, positions), select(rollout.infos or {}, mask))
            self._mark_ends(rings[ends[mask]], positions[ends[mask]] + 1)
            after_gaps = np.flatnonzero(mask[:, 0] & ~continues)
            self._mark_ends(after_gaps, firsts[after_gaps] - 1)
        return written_slots

    def state(self) -> list[State]:
        """Each ring's contents, without a copy."""
        rings = []
        for ring, written in enumerate(self._written):
            records = self._contents(ring)
            infos = self.infos.state(ring * self.capacity, len(records))
            rings.append({"records": records, "written": int(written), "infos": infos})
        return rings

    def load_state(self, rings: list[State]) -> None:
        """Replace the contents by what `state` returned."""
        self.infos = InfoStore(self._records.size)
        for ring, state in enumerate(rings):
            move_records(self._records[ring], state["records"])
            self._written[ring] = state["written"]
            self.infos.load_state(ring * self.capacity, state["infos"])

    def slots(self, rings: int | np.ndarray, positions: np.ndarray) -> np.ndarray:
        return rings * self.capacity + positions % self.capacity

    def places_of(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rings and positions of the records that are in these slots now."""
        rings = slots // self.capacity
        newest = self.newest(rings)
        return rings, newest - (newest - slots) % self.capacity

    def uniform_places(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The rings and positions of `count` uniform records, which need not be live."""
        sizes = np.minimum(self._written, self.capacity)
        cumulative_sizes = sizes.cumsum()
        picks = rng.integers(cumulative_sizes[-1], size=count)
        rings = np.searchsorted(cumulative_sizes, picks, "right") if len(sizes) > 1 else np.zeros(count, np.int64)
        return rings, picks + (self._written - cumulative_sizes)[rings]

    def newest(self, rings: np.ndarray) -> np.ndarray:
        """The position of each ring's newest record, which is never live."""
        return self._written[rings] - 1

    def oldest(self, rings: np.ndarray) -> np.ndarray:
        return np.maximum(self._written[rings] - self.capacity, 0)

    def read(self, rings: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Whole records, in the shape of `positions`."""
        return self._bytes.take(self.slots(rings, positions), 0).view(self._records.dtype)[..., 0]

    def field(self, name: str, rings: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """One field of those records, which is quicker where they are large."""
        return self.by_slot[name][self.slots(rings, positions)]

    def observations(self, rings: np.ndarray, positions: np.ndarray) -> Nested:
        """Only their observations."""
        layout = self.format.observations
        return layout.join([self.field(part.name, rings, positions) for part in layout.parts])

    def observations_in(self, records: np.ndarray) -> Nested:
        layout = self.format.observations
        return layout.join([records[part.name] for part in layout.parts])

    def steps_from(self, rings: np.ndarray, positions: np.ndarray, limit: int) -> np.ndarray:
        """How many steps of its episode are stored from each position on, up to `limit`."""
        is_live = self.field("live", rings[:, None], positions[:, None] + np.arange(limit))
        return np.logical_and.accumulate(is_live, 1).sum(1)

    def steps_before(self, rings: np.ndarray, positions: np.ndarray, limit: int) -> np.ndarray:
        """How many steps of its episode are stored before each position, up to `limit`."""
        is_live = self.field("live", rings[:, None], positions[:, None] - 1 - np.arange(limit))
        return np.minimum(np.logical_and.accumulate(is_live, 1).sum(1), positions - self.oldest(rings))

    def _contents(self, ring: int) -> np.ndarray:
        return self._records[ring, : self._written[ring]]

    def _write(self, firsts: np.ndarray, counts: np.ndarray, records: np.ndarray) -> np.ndarray:
        """Write `counts` of the `records` into each ring, from the positions `firsts` on. Returns their slots."""
        self._written = firsts + counts
        rings, positions = _ranges(firsts, counts)
        fits = positions >= (self._written - self.capacity)[rings]
        as_bytes = records[:, None].view(np.uint8)
        slots = self.slots(rings[fits], positions[fits])
        self._bytes[slots] = as_bytes if fits.all() else as_bytes[fits]
        return slots

    def _mark_ends(self, rings: np.ndarray, finals: np.ndarray) -> None:
        """Set `until` in the episodes whose final observations are at these positions."""
        firsts = np.maximum(finals - self._records["since"][rings, finals % self.capacity], self.oldest(rings))
        episodes, positions = _ranges(firsts, np.maximum(finals - firsts, 0))
        self._records["until"][rings[episodes], positions % self.capacity] = finals[episodes] - positions


def _ranges(firsts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ranges of numbers, end to end: which range each number belongs to, and the numbers."""
    owners = np.repeat(np.arange(len(counts)), counts)
    starts = np.cumsum(counts) - counts
    return owners, np.arange(len(owners)) + (firsts - starts)[owners]
