"""Running whole episodes to measure a policy."""

from collections.abc import Callable, Sequence

import numpy as np

from tfrl.acting.actors import Actor
from tfrl.acting.behaviours import NoiseSource, active_among
from tfrl.acting.collector import Collector
from tfrl.common.errors import NumericalError
from tfrl.common.types import Arrays
from tfrl.envs.group import Events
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
    """One episode for each seed. They are dealt out to the environments beforehand, so timing changes nothing."""
    envs = collector.envs
    count = len(envs.indices)
    seeds_by_env = [seeds[env::count] for env in range(count)]
    behaviour = _EpisodeNoise(actor, collector, seeds_by_env, make_noise)
    results: list[list[EpisodeResult]] = [[] for _ in range(count)]
    envs.play(seeds_by_env)
    while envs.active_rows().any():
        for games in collector.collect(behaviour, CHUNK_STEPS, CHUNK_STEPS, before_step).games:
            for env, result in zip(games.envs, games.results, strict=True):
                results[env].append(result)
    return [results[episode % count][episode // count] for episode in range(len(seeds))]


class _EpisodeNoise:
    """A `Behaviour` in which each episode has its own source of noise, or none."""

    def __init__(
        self, actor: Actor, collector: Collector, seeds_by_env: list[Sequence[int]], make_noise: NoiseFactory | None
    ) -> None:
        self._actor = actor
        self._make_noise = make_noise
        self._memory = collector.memory
        self._dtypes = collector.agent.input_dtypes
        self._rows_per_env = collector.envs.task.rows_per_env
        self._noise = np.zeros((collector.envs.size, collector.agent.head.noise_size), np.float32)
        self._seeds_left = [list(seeds) for seeds in seeds_by_env]
        self._sources: dict[int, NoiseSource] = {}

    def choose_noise(self, rows: slice, time: int, active: np.ndarray | None, observations: Arrays) -> None:
        inputs = [*observations, self._memory[rows]]
        if not all(np.isfinite(array).all() for array in inputs if array.dtype.kind == "f"):
            # Nothing must act on it. If an environment gave it, the collector raises an error that says where.
            raise NumericalError("The policy's memory became NaN or infinite in an evaluation.")
        if self._make_noise is None:
            return
        for row in active_among(rows, active):
            if row not in self._sources:
                env, place = divmod(row, self._rows_per_env)
                # The environment's generator has the plain seed, and the noise must be independent of it.
                self._sources[row] = self._make_noise(np.random.default_rng([self._seeds_left[env][0], 1 + place]))
            observation = [array[row - rows.start, None] for array in observations]
            self._noise[row] = self._sources[row](list(map(np.ndarray.astype, observation, self._dtypes)))

    def act(self, inputs: Arrays) -> Arrays:
        return self._actor([*inputs, self._noise])

    def episodes_ended(self, rows: np.ndarray, first_env: int, events: Events) -> None:
        if self._make_noise is None:
            return
        finished = [first_env + env for env in events.result_envs]
        for env in finished:
            del self._seeds_left[env][0]
        starting_afresh = set(rows // self._rows_per_env) if events.was_restarted else set(finished)
        self._sources = {
            row: source for row, source in self._sources.items() if row // self._rows_per_env not in starting_afresh
        }
