"""Random streams. Each is derived from the seed, its purpose and a few indices, so none has to be saved.

The global generators of NumPy and Python, which some environments draw from, are the exception.
"""

import contextlib
import dataclasses
import enum
import random
import threading
from collections.abc import Iterator

import numpy as np

from tfrl.common.types import Arrays, State

#: Hold this to keep other threads' trainers from touching the global generators.
GLOBAL_GENERATORS_LOCK = threading.RLock()


class Stream(enum.IntEnum):
    """A stream's purpose. Stored runs resume exactly only while these numbers stay."""

    WEIGHTS = 0
    ENVIRONMENT = 1
    ACTING = 2
    UPDATE = 3
    EVALUATION = 4
    PREDICTION = 6
    REPORTING = 7
    BATCH = 8
    GLOBAL = 9
    WORKER = 10
    RECORDING = 11
    CLONING = 12


def generator(seed: int, purpose: Stream, *indices: int) -> np.random.Generator:
    """The stream for a purpose. `indices`, such as an environment's and a step's, select one of many."""
    return np.random.Generator(np.random.PCG64(_seed_sequence(seed, purpose, indices)))


def derived_seed(seed: int, purpose: Stream, *indices: int) -> int:
    """A seed of 31 bits, which every environment accepts."""
    (word,) = _seed_sequence(seed, purpose, indices).generate_state(1)
    return int(word) >> 1


def _seed_sequence(seed: int, purpose: Stream, indices: tuple[int, ...]) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(int(purpose), *indices))


@dataclasses.dataclass(frozen=True)
class PolicyNoise:
    """The noise of a policy's own distribution: Gaussian columns, Gumbel columns, and then zeros up to `size`."""

    rng: np.random.Generator
    normal_count: int
    gumbel_count: int
    size: int

    def __call__(self, observations: Arrays) -> np.ndarray:
        return self.draw(len(observations[0]))

    def draw(self, rows: int) -> np.ndarray:
        noise = np.zeros((rows, self.size), np.float32)
        if self.normal_count:
            noise[:, : self.normal_count] = self.rng.standard_normal((rows, self.normal_count), np.float32)
        if self.gumbel_count:
            columns = slice(self.normal_count, self.normal_count + self.gumbel_count)
            noise[:, columns] = self.rng.gumbel(size=(rows, self.gumbel_count))
        return noise


class GlobalGenerators:
    """`np.random` and `random`. Only a command, which has its process to itself, seeds and checkpoints them."""

    owned = False

    @classmethod
    def own(cls, seed: int, rank: int = 0) -> None:
        """Seed the generators, and have checkpoints hold them."""
        cls.owned = True
        cls.seed(derived_seed(seed, Stream.GLOBAL, rank))

    @staticmethod
    def seed(seed: int) -> None:
        with GLOBAL_GENERATORS_LOCK:
            np.random.seed(seed)
            random.seed(seed)

    @staticmethod
    def state() -> State:
        version, words, spare_normal = random.getstate()
        return {"numpy": np.random.get_state(legacy=False), "python": [version, words, spare_normal]}

    @staticmethod
    def load_state(state: State) -> None:
        version, words, spare_normal = state["python"]
        np.random.set_state(state["numpy"])
        random.setstate((version, tuple(words), spare_normal))


class OwnedGlobalGenerators:
    """The global generators of one rank, as a stateful part. It holds nothing unless they are `owned`."""

    def __init__(self, rank: int) -> None:
        self._rank = rank

    def state(self) -> State:
        if not GlobalGenerators.owned:
            return None
        return {"rank": self._rank} | GlobalGenerators.state()

    def load_state(self, state: State) -> None:
        # A rank that the stored run did not have keeps its own seed.
        if GlobalGenerators.owned and state is not None and state["rank"] == self._rank:
            GlobalGenerators.load_state(state)


@contextlib.contextmanager
def separate_global_generators(seed: int | None = None) -> Iterator[None]:
    """Within, the global generators start from `seed`, if there is one. Afterwards they are as they were before."""
    with GLOBAL_GENERATORS_LOCK:
        before = GlobalGenerators.state()
        if seed is not None:
            GlobalGenerators.seed(seed)
    try:
        yield
    finally:
        with GLOBAL_GENERATORS_LOCK:
            GlobalGenerators.load_state(before)
