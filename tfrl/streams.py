"""Random streams. Each is derived from the seed, its purpose and its place, so none has to be saved."""

import enum

import numpy as np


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


def generator(seed: int, purpose: Stream, *place: int) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(int(purpose), *place))))


def derived_seed(seed: int, purpose: Stream, *place: int) -> int:
    """A seed of 31 bits, which every environment accepts."""
    return int(np.random.SeedSequence(seed, spawn_key=(int(purpose), *place)).generate_state(1)[0]) >> 1
