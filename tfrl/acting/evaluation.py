"""Running whole episodes, to measure a policy or to record it."""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tfrl.acting.actors import Actor, Runtime
from tfrl.acting.agent import Agent
from tfrl.acting.behaviours import Behaviour, active_among
from tfrl.acting.collector import AgentInputs, Collector
from tfrl.acting.trajectory import Steps
from tfrl.common.errors import NumericalError
from tfrl.common.types import Arrays, NoiseSource
from tfrl.envs.batch import EnvBatch
from tfrl.envs.group import Events, Game
from tfrl.envs.kinds import Kind
from tfrl.envs.scores import EpisodeResult
from tfrl.models.layers import check_weights_are_finite
from tfrl.reporting.evaluation import Played, info_totals
from tfrl.reporting.totals import Totals, merge_totals

#: Steps are checked, and then forgotten, in chunks of this length.
CHUNK_STEPS = 64
#: Makes the noise of one episode from that episode's generator.
NoiseFactory = Callable[[np.random.Generator], NoiseSource]


class Player(Protocol):
    """What acts in an evaluation: a policy, or a user's function."""

    def prepare(self, envs: EnvBatch, games_by_env: list[Sequence[Game]]) -> tuple[Collector[AgentInputs], Behaviour]:
        """A collector for these environments, and the behaviour in which it is to play their games."""


class Episodes(NamedTuple):
    played: Played
    #: All of their steps, if those were kept.
    steps: Steps | None


def run_episodes(
    player: Player, envs: EnvBatch, games: Sequence[Game], before_step: Callable[[], None], keep_steps: bool = False
) -> Episodes:
    """The games are dealt out to the environments beforehand, so timing changes nothing."""
    shares_options = envs.task.kind is Kind.VECTOR and any(game.options is not None for game in games)
    count = 1 if shares_options else len(envs.indices)
    games_by_env = [games[env::count] if env < count else [] for env in range(len(envs.indices))]
    collector, behaviour = player.prepare(envs, games_by_env)
    chunk_steps = sys.maxsize if keep_steps else CHUNK_STEPS
    results: list[list[EpisodeResult]] = [[] for _ in range(count)]
    infos: Totals = {}
    envs.play(games_by_env)
    while envs.active_rows().any():
        trajectory = collector.collect(behaviour, chunk_steps, chunk_steps, before_step)
        infos = merge_totals(infos, info_totals(trajectory.infos))
        for ended in trajectory.games:
            for env, result in zip(ended.envs, ended.results, strict=True):
                results[env].append(result)
    in_order = [results[number % count][number // count] for number in range(len(games))]
    return Episodes(Played(in_order, infos), trajectory.steps if keep_steps else None)


@dataclasses.dataclass(frozen=True)
class PolicyPlayer:
    """A `Player` with the agent's present weights. Without `make_noise` it is deterministic."""

    agent: Agent
    runtime: Callable[[], Runtime]
    make_noise: NoiseFactory | None = None

    def prepare(self, envs: EnvBatch, games_by_env: list[Sequence[Game]]) -> tuple[Collector[AgentInputs], Behaviour]:
        check_weights_are_finite(self.agent.networks, "the policy cannot be evaluated")
        collector = Collector(self.agent, envs)
        seeds_by_env = [[game.seed for game in games] for games in games_by_env]
        return collector, _EpisodeNoise(self.runtime().actor(envs.size), collector, seeds_by_env, self.make_noise)


class _EpisodeNoise:
    """A `Behaviour` in which each episode has its own source of noise, or none."""

    def __init__(
        self, actor: Actor, collector: Collector[Agent], seeds_by_env: list[list[int]], make_noise: NoiseFactory | None
    ) -> None:
        self._actor = actor
        self._make_noise = make_noise
        self._memory = collector.memory
        self._dtypes = collector.agent.input_dtypes
        self._rows_per_env = collector.envs.task.rows_per_env
        self._noise = np.zeros((collector.envs.size, collector.agent.head.noise_size), np.float32)
        self._seeds_left = seeds_by_env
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
