"""The replay buffer: a ring of records for each environment."""

from typing import Any, NamedTuple

import numpy as np

from tfrl.common.large_arrays import Disposable, move_records, sparse_zeros
from tfrl.data.batches import Rollout, Transitions
from tfrl.data.hindsight import Hindsight
from tfrl.data.infos import InfoStore
from tfrl.envs.spaces import Layout


class ReplayFormat(NamedTuple):
    """What a replay has to hold."""

    observations: Layout
    action: np.dtype
    mask_size: int
    goals: bool

    @property
    def record(self) -> np.dtype:
        """An observation and the step from it. Where no step was taken yet, or the episode ended, `live` is false."""
        fields: list[Any] = [(part.name, part.space.dtype, part.stored_shape) for part in self.observations.parts]
        fields += [("action", self.action), ("reward", "f4"), ("terminated", "?"), ("live", "?")]
        fields += [("action_mask", "?", (self.mask_size,))] if self.mask_size else []
        # For hindsight: steps since the episode's start, and until its final observation (0 while it runs).
        fields += [("since", "i4"), ("until", "i4")] if self.goals else []
        return np.dtype(fields, align=True)


class ReplayBuffer:
    """Stores each observation once: a step's next observation is the record after it.

    An episode's final observation takes a record of its own. Each environment has a ring of
    `capacity` records, so an episode lies in one piece and a sample costs few cache misses.
    """

    def __init__(self, format: ReplayFormat, rings: int, capacity: int, hindsight: Hindsight | None = None) -> None:
        self.format, self.capacity, self.hindsight = format, capacity, hindsight
        self._records = sparse_zeros(rings * capacity, format.record).reshape(rings, capacity)
        # Whole records as bytes, which NumPy gathers much faster than field by field.
        self._bytes = self._records.view(np.uint8).reshape(rings * capacity, -1)
        self._infos = InfoStore(rings * capacity)
        #: Records written to each ring. The newest holds the observation that its environment shows now.
        self._written = np.zeros(rings, np.int64)

    def __len__(self) -> int:
        """The number of transitions."""
        return sum(int(self._held(ring)["live"].sum()) for ring in range(len(self._written)))

    def add(self, rollout: Rollout) -> None:
        """Store the valid steps of a rollout with a row for each ring."""
        parts = self.format.observations.parts
        seen = {part.name: (part.pick(rollout.observations), part.pick(rollout.next_observations)) for part in parts}
        if self.format.mask_size:
            seen["action_mask"] = (rollout.action_masks, rollout.next_action_masks)
        all_ends = rollout.terminated | rollout.truncated
        for ring, length in enumerate(rollout.mask.sum(1)):
            if not length:
                continue
            steps = (ring, slice(length))
            ends = all_ends[steps]
            # Each step's place among the new records. Every end puts a final observation after it.
            places = np.arange(length) + np.cumsum(ends) - ends
            records = np.zeros(places[-1] + 2, self._records.dtype)
            for name, (now, following) in seen.items():
                records[name][places + 1] = following[steps]
                records[name][places] = now[steps]
            records["action"][places] = rollout.actions[steps]
            records["reward"][places] = rollout.rewards[steps]
            records["terminated"][places] = rollout.terminated[steps]
            records["live"][places] = True

            # After a gap, the newest record is not where this rollout begins, and must stay as it is.
            newest = self._records[ring, (self._written[ring] - 1) % self.capacity]
            mid_episode = rollout.episode_steps[ring, 0] > 0 and self._written[ring] > 0
            continues = mid_episode and all(np.array_equal(newest[name], records[name][0]) for name in seen)
            first = self._written[ring] - 1 if continues else self._written[ring]
            if self.format.goals:
                since = rollout.episode_steps[steps].copy()
                in_first_episode = np.cumsum(ends) == ends
                since[in_first_episode] += (newest["since"] if continues else 0) - since[0]
                records["since"][places + 1] = since + 1
                records["since"][places] = since
            self._write(ring, first, records)
            if self.format.goals:
                self._infos.write(self._slots(ring, first + places), rollout.infos[ring][:length])
                finals = first + places[ends] + 1
                self._mark_ends(ring, finals if continues else [first - 1, *finals])

    def sample(self, count: int, rng: np.random.Generator) -> Transitions:
        """`count` transitions, uniformly and with replacement."""
        rings, places, now = self._draw(count, rng)
        while (dead := np.flatnonzero(~now["live"])).size:
            rings[dead], places[dead], now[dead] = self._draw(len(dead), rng)
        following, layout = self._read(rings, places + 1), self.format.observations
        masked = bool(self.format.mask_size)
        batch = Transitions(
            observations=layout.join([now[part.name] for part in layout.parts]),
            actions=now["action"],
            rewards=now["reward"],
            next_observations=layout.join([following[part.name] for part in layout.parts]),
            terminated=now["terminated"],
            action_masks=now["action_mask"] if masked else None,
            next_action_masks=following["action_mask"] if masked else None,
        )
        if self.hindsight is not None:
            newest = self._written[rings] - 1
            first = np.maximum(places - now["since"], newest + 1 - self.capacity)
            last = np.where(now["until"] > 0, places + now["until"], newest)
            chosen, sources = self.hindsight.choose(places, first, last, rng)
            later = self._read(rings[chosen], sources)
            achieved = layout.join([later[part.name] for part in layout.parts])["achieved_goal"]
            self.hindsight.relabel(
                batch, chosen, achieved, self._infos.read(self._slots(rings[chosen], places[chosen]))
            )
        return batch

    def state(self) -> list[dict[str, Any]]:
        """Each ring's contents, without a copy."""
        return [
            {
                "records": (held := self._held(ring)),
                "written": int(written),
                "infos": self._infos.state(ring * self.capacity, len(held)),
            }
            for ring, written in enumerate(self._written)
        ]

    def load_state(self, rings: list[dict[str, Any]]) -> None:
        self._infos = InfoStore(self._records.size)
        for ring, state in enumerate(rings):
            move_records(self._records[ring], state["records"])
            self._written[ring] = state["written"]
            self._infos.load_state(ring * self.capacity, state["infos"])

    def _held(self, ring: int) -> np.ndarray:
        return self._records[ring, : self._written[ring]]

    def _slots(self, rings: Any, places: np.ndarray) -> np.ndarray:
        return rings * self.capacity + places % self.capacity

    def _read(self, rings: np.ndarray, places: np.ndarray) -> np.ndarray:
        return self._bytes.take(self._slots(rings, places), 0).view(self._records.dtype)[:, 0]

    def _write(self, ring: int, first: int, records: np.ndarray) -> None:
        self._written[ring] = first + len(records)
        places = np.arange(first, self._written[ring])[-self.capacity :]
        self._bytes[self._slots(ring, places)] = records[-self.capacity :, None].view(np.uint8)

    def _mark_ends(self, ring: int, finals: Any) -> None:
        oldest = max(self._written[ring] - self.capacity, 0)
        for final in finals:
            if final >= oldest:
                places = np.arange(max(final - self._records["since"][ring, final % self.capacity], oldest), final)
                self._records["until"][ring, places % self.capacity] = final - places

    def _draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        held = np.minimum(self._written, self.capacity)
        ends = held.cumsum()
        picks = rng.integers(ends[-1], size=count)
        rings = np.searchsorted(ends, picks, "right") if len(held) > 1 else np.zeros(count, np.int64)
        places = picks + (self._written - ends)[rings]
        return rings, places, self._read(rings, places)


def regroup(rings: list[dict[str, Any]], count: int, capacity: int) -> list[dict[str, Any]]:
    """Stored rings as `count` rings of `capacity`, for a run that resumes with more environments."""

    def joined(arrays: list[np.ndarray], piece: slice) -> np.ndarray:
        """A piece of the rings' arrays, as if they lay end to end, each from its oldest entry."""
        dtype = np.result_type(*arrays)
        length = piece.stop - piece.start
        result = np.frombuffer(Disposable.of_size(length * dtype.itemsize), dtype, length)
        position = 0
        for array, ring in zip(arrays, rings, strict=True):
            oldest = ring["written"] % max(len(array), 1)
            for segment in (array[oldest:], array[:oldest]):
                wanted = segment[max(piece.start - position, 0) : max(piece.stop - position, 0)]
                move_records(result[max(position - piece.start, 0) :], wanted)
                position += len(segment)
        return result

    total = sum(len(ring["records"]) for ring in rings)
    keys = set.intersection(*(set(ring["infos"]) for ring in rings))
    result = []
    for index in range(count):
        stop = min(total * (index + 1) // count + 1, total)
        piece = slice(max(total * index // count, stop - capacity), stop)
        own = joined([ring["records"] for ring in rings], piece)
        own["live"][-1:] = False
        if "since" in (own.dtype.names or ()):  # an episode's goals must come from within this piece
            places = np.arange(len(own))
            finals = np.minimum.accumulate(np.where(own["live"], len(own), places)[::-1])[::-1]
            firsts = np.maximum.accumulate(np.where(np.roll(own["live"], 1), 0, places))
            own["since"], own["until"] = places - firsts, finals - places
        infos = {key: joined([ring["infos"][key] for ring in rings], piece) for key in keys}
        result.append({"records": own, "written": len(own), "infos": infos})
    return result
