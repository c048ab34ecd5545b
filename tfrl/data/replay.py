"""The replay buffer: a ring of records for each environment.

A record's position counts from the first record ever written to its ring. Its slot is where it lies in memory.
"""

from typing import NamedTuple, Protocol

import numpy as np

from tfrl.common.large_arrays import move_records, sparse_zeros
from tfrl.common.types import Nested, State
from tfrl.data.batches import Rollout, Transitions
from tfrl.data.hindsight import Hindsight
from tfrl.data.replayed_infos import InfoStore
from tfrl.envs.infos import select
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
        mask = rollout.mask
        rings, _ = np.nonzero(mask)
        if not len(rings):
            return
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

        # Usually a ring's first new record replaces its newest one. After a gap they differ, and that one must stay.
        newest = self._read(np.arange(len(mask)), self._written - 1)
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
        self._write(firsts, counts, records)
        if self.format.goals:
            positions = firsts[rings] + offsets[mask]
            self._infos.write(self._slots(rings, positions), select(rollout.infos or {}, mask))
            self._mark_ends(rings[ends[mask]], positions[ends[mask]] + 1)
            after_gaps = np.flatnonzero(mask[:, 0] & ~continues)
            self._mark_ends(after_gaps, firsts[after_gaps] - 1)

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

    def _observations_in(self, records: np.ndarray) -> Nested:
        layout = self.format.observations
        return layout.join([records[part.name] for part in layout.parts])

    def _contents(self, ring: int) -> np.ndarray:
        return self._records[ring, : self._written[ring]]

    def _slots(self, rings: int | np.ndarray, positions: np.ndarray) -> np.ndarray:
        return rings * self.capacity + positions % self.capacity

    def _read(self, rings: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return self._bytes.take(self._slots(rings, positions), 0).view(self._records.dtype)[:, 0]

    def _write(self, firsts: np.ndarray, counts: np.ndarray, records: np.ndarray) -> None:
        """Write `counts` of the `records` into each ring, from the positions `firsts` on."""
        self._written = firsts + counts
        rings, positions = _ranges(firsts, counts)
        fits = positions >= (self._written - self.capacity)[rings]
        as_bytes = records[:, None].view(np.uint8)
        self._bytes[self._slots(rings[fits], positions[fits])] = as_bytes if fits.all() else as_bytes[fits]

    def _mark_ends(self, rings: np.ndarray, finals: np.ndarray) -> None:
        """Set `until` in the episodes whose final observations are at these positions."""
        oldest = np.maximum(self._written[rings] - self.capacity, 0)
        firsts = np.maximum(finals - self._records["since"][rings, finals % self.capacity], oldest)
        episodes, positions = _ranges(firsts, np.maximum(finals - firsts, 0))
        self._records["until"][rings[episodes], positions % self.capacity] = finals[episodes] - positions

    def _draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rings, positions and contents of `count` uniform records, which need not be live."""
        sizes = np.minimum(self._written, self.capacity)
        cumulative_sizes = sizes.cumsum()
        picks = rng.integers(cumulative_sizes[-1], size=count)
        rings = np.searchsorted(cumulative_sizes, picks, "right") if len(sizes) > 1 else np.zeros(count, np.int64)
        positions = picks + (self._written - cumulative_sizes)[rings]
        return rings, positions, self._read(rings, positions)


def _ranges(firsts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ranges of numbers, end to end: which range each number belongs to, and the numbers."""
    owners = np.repeat(np.arange(len(counts)), counts)
    starts = np.cumsum(counts) - counts
    return owners, np.arange(len(owners)) + (firsts - starts)[owners]
