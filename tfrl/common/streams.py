"""Random streams. Each is derived from the seed, its purpose and its place, so none has to be saved.

The global generators of NumPy and Python, which some environments draw from, are the exception.
"""

import contextlib
import enum
import random
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

#: Hold this to keep other threads' trainers from touching the global generators.
GLOBAL_GENERATORS_LOCK = threading.RLock()


class Stream(enum.IntEnum):
    """A stream's purpose. Stored runs resume exactly only while these numbers stay."""

    WEIGHTS = 0
    ENVIRONMENT = 1
    ACTING = 2
    UPDATE = 3
    EVALUATION = 4
    PERIODIC_EVALUATION = 5
    PREDICTION = 6
    REPORTING = 7
    BATCH = 8
    GLOBAL = 9


def generator(seed: int, purpose: Stream, *place: int) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(int(purpose), *place))))


def derived_seed(seed: int, purpose: Stream, *place: int) -> int:
    """A seed of 31 bits, which every environment accepts."""
    return int(np.random.SeedSequence(seed, spawn_key=(int(purpose), *place)).generate_state(1)[0]) >> 1


class GlobalGenerators:
    """`np.random` and `random`. Only a command, which has its process to itself, seeds and checkpoints them."""

    owned = False

    @classmethod
    def own(cls, seed: int, rank: int = 0) -> None:
        cls.owned = True
        cls.seed(derived_seed(seed, Stream.GLOBAL, rank))

    @staticmethod
    def seed(seed: int) -> None:
        with GLOBAL_GENERATORS_LOCK:
            np.random.seed(seed)
            random.seed(seed)

    @staticmethod
    def state() -> dict[str, Any]:
        version, words, spare_normal = random.getstate()
        return {"numpy": np.random.get_state(legacy=False), "python": [version, words, spare_normal]}

    @staticmethod
    def load_state(state: dict[str, Any]) -> None:
        version, words, spare_normal = state["python"]
        np.random.set_state(state["numpy"])
        random.setstate((version, tuple(words), spare_normal))


@contextlib.contextmanager
def separate_global_generators(seed: int | None = None) -> Iterator[None]:
    """Undo afterwards whatever is drawn from the global generators within, where they start from `seed`."""
    with GLOBAL_GENERATORS_LOCK:
        before = GlobalGenerators.state()
        if seed is not None:
            GlobalGenerators.seed(seed)
    try:
        yield
    finally:
        with GLOBAL_GENERATORS_LOCK:
            GlobalGenerators.load_state(before)
