"""Running whole episodes to measure a policy."""

from collections.abc import Callable, Sequence

import numpy as np

from tfrl.acting.actors import Actor
from tfrl.acting.behaviours import NoiseSource
from tfrl.acting.collector import Collector
from tfrl.common.errors import NumericalError
from tfrl.common.types import Arrays
from tfrl.envs.batch import EpisodeEnd
from tfrl.envs.scores import EpisodeResult

#: Steps are checked, and then forgotten, in chunks of this length.
CHUNK_STEPS = 64
#: Makes the noise of one episode from that episode's generator.
NoiseFactory = Callable[[np.random.Generator], NoiseSource]


def run_episodes(
    collector: Collector,
    actor: Actor,
    seeds: Sequence[int],
    make_noise: NoiseFactory | None,
    before_step: Callable[[], None],
) -> list[EpisodeResult]:
    """One episode for each seed, shared among the collector's rows. Every episode counts, however long it takes."""
    behaviour = _EpisodeNoise(actor, collector.envs.size, collector.agent.head.noise_size)
    waiting = iter(range(len(seeds)))
    episode_in_row: dict[int, int] = {}
    results: dict[int, EpisodeResult] = {}

    def start_next_episode(row: int) -> bool:
        episode = next(waiting, None)
        if episode is None:
            return False
        episode_in_row[row] = episode
        collector.start_episode(row, seeds[episode])
        if make_noise is not None:
            # The environment's generator has the plain seed, and the noise must be independent of it.
            behaviour.sources[row] = make_noise(np.random.default_rng([seeds[episode], 1]))
        return True

    def on_episode_end(end: EpisodeEnd, _: int) -> bool:
        if end.game_may_continue:
            is_new_game = collector.start_episode(end.row)
            if not is_new_game:
                return True
        results[episode_in_row.pop(end.row)] = end.result
        behaviour.sources.pop(end.row, None)
        return start_next_episode(end.row)

    for row in range(collector.envs.size):
        start_next_episode(row)
    while episode_in_row:
        collector.collect(behaviour, sorted(episode_in_row), CHUNK_STEPS, on_episode_end, before_step)
    return [results[episode] for episode in range(len(seeds))]


class _EpisodeNoise:
    """A `Behaviour` in which each episode has its own source of noise, or none."""

    def __init__(self, actor: Actor, rows: int, noise_size: int) -> None:
        self.sources: dict[int, NoiseSource] = {}
        self._actor = actor
        self._noise = np.zeros((rows, noise_size), np.float32)

    def act(self, inputs: Arrays, time: int) -> Arrays:
        if not all(np.isfinite(array).all() for array in inputs if array.dtype.kind == "f"):
            # Nothing must act on it. If an environment gave it, the collector raises an error that says where.
            raise NumericalError("The policy's memory became NaN or infinite in an evaluation.")
        for row, source in self.sources.items():
            self._noise[row] = source([array[row, None] for array in inputs])
        return self._actor([*inputs, self._noise])

    def episode_began(self, row: int) -> None:
        pass
