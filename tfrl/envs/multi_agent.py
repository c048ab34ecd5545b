"""PettingZoo's parallel environments, with a row for each agent."""

import dataclasses
import math
import statistics
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tfrl.common.errors import UsageError
from tfrl.common.types import Arrays, Info, Nested
from tfrl.envs.group import GroupOptions, StepResult
from tfrl.envs.local import Finished, LocalGroup, RowEnd, Stepped, reset_arguments
from tfrl.envs.observations import BadObservation
from tfrl.envs.scores import EpisodeResult, reward_as_float, success_in
from tfrl.envs.task import Task

if TYPE_CHECKING:
    from pettingzoo import ParallelEnv


@dataclasses.dataclass
class _Episode:
    #: The row of each agent that takes part in the next step.
    rows: dict[Hashable, int] = dataclasses.field(default_factory=dict)
    #: For each agent that has taken part: its return, and its success if it has ended and reported that.
    returns: dict[Hashable, float] = dataclasses.field(default_factory=dict)
    successes: list[float] = dataclasses.field(default_factory=list)
    length: int = 0


class MultiAgentGroup(LocalGroup["ParallelEnv"]):
    """An episode lasts until no agent is left. Each reset gets a seed, since PettingZoo has no common generator."""

    def __init__(self, envs: Sequence["ParallelEnv"], task: Task, observations: Arrays, options: GroupOptions) -> None:
        super().__init__(envs, task, observations, options)
        self._episodes = [_Episode() for _ in envs]
        self._seed_generators = [np.random.default_rng(0) for _ in envs]
        self._places = {agent: place for place, agent in enumerate(task.agents)}

    def step(self, actions: Arrays, pause_at_end: bool) -> StepResult:
        result = super().step(actions, pause_at_end)
        self._update_active()  # agents can leave and join at any step
        return result

    def _reset(self, env: int, seed: int | None, options: Info | None = None) -> bool:
        if self.on_turn:
            self.on_turn(env)
        if seed is None:
            seed = int(self._seed_generators[env].integers(2**31))
        else:
            # The environment's generator has the plain seed, and later seeds must be independent of it.
            self._seed_generators[env] = np.random.default_rng([seed, 0, 1])
        observations, infos = self.envs[env].reset(**reset_arguments(seed, options))
        self._episodes[env] = _Episode()
        self._admit(env, self.envs[env].agents, observations, infos)
        if not self._episodes[env].rows:
            raise UsageError("The environment has no agents after its reset. Set self.agents there.")
        return True

    def _step(self, actions: Arrays, envs: Sequence[int]) -> Stepped:
        row_actions = self._actions_by_row(actions)
        row_rewards = np.zeros(self.size)
        row_ends = []
        finished = []
        info_entries = []
        for env in envs:
            if self.on_turn:
                self.on_turn(env)
            episode = self._episodes[env]
            acting = episode.rows
            observations, rewards, terminations, truncations, infos = self.envs[env].step(
                {agent: row_actions[row] for agent, row in acting.items()}
            )
            episode.length += 1
            episode.rows = {}
            is_at_limit = episode.length >= min(self._max_length, self._task.time_limit or math.inf)
            remaining = [] if is_at_limit else self.envs[env].agents

            for agent, row in acting.items():
                info = infos.get(agent, {})
                row_rewards[row] = reward_as_float(rewards.get(agent, 0.0))
                episode.returns[agent] += float(row_rewards[row])
                terminated = bool(terminations.get(agent))
                truncated = bool(truncations.get(agent)) or not (terminated or agent in remaining)
                if agent in observations or not terminated:  # nothing is learned from what follows a termination
                    self._write(env, agent, observations, info, is_final=terminated or truncated)
                if self._info_reader.is_needed:
                    info_entries += self._info_reader.read_row(row, info)
                if terminated or truncated:
                    row_ends.append(RowEnd(row, terminated, truncated))
                    episode.successes.append(success_in(info))
                else:
                    episode.rows[agent] = row

            has_joined = [
                agent
                for agent in remaining
                if agent not in acting and not (terminations.get(agent) or truncations.get(agent))
            ]
            self._admit(env, has_joined, observations, infos)
            if not episode.rows:
                finished.append(Finished(env, _result(episode, is_cut=episode.length >= self._max_length)))
        return row_rewards, row_ends, finished, info_entries

    def _generator(self, env: int) -> np.random.Generator:
        return self._seed_generators[env]

    def _active_rows(self, env: int) -> list[int]:
        return list(self._episodes[env].rows.values())

    def _admit(
        self,
        env: int,
        agents: Sequence[Hashable],
        observations: Mapping[Hashable, Nested],
        infos: Mapping[Hashable, Info],
    ) -> None:
        """Begin the episodes of these agents."""
        episode = self._episodes[env]
        for agent in agents:
            self._write(env, agent, observations, infos.get(agent, {}), is_final=False)
            episode.rows[agent] = self._row_of(env, agent)
            episode.returns.setdefault(agent, 0.0)

    def _write(
        self, env: int, agent: Hashable, observations: Mapping[Hashable, Nested], info: Info, is_final: bool
    ) -> None:
        try:
            if agent not in observations:
                raise BadObservation("no observation")
            self._writer.write_row(self._row_of(env, agent), observations[agent], None, info, is_final)
        except BadObservation as error:
            place = f"At step {self._episodes[env].length} of an episode"
            raise error.at(f"{place}, agent {agent!r} of {self.options.name_of(env)}") from None

    def _row_of(self, env: int, agent: Hashable) -> int:
        if agent not in self._places:
            raise UsageError(f"The environment has an agent {agent!r} that is not in possible_agents. List it there.")
        return env * len(self._places) + self._places[agent]


def _result(episode: _Episode, is_cut: bool) -> EpisodeResult:
    """The means over agents."""
    successes = [success for success in episode.successes if not math.isnan(success)]
    success = statistics.fmean(successes) if successes else math.nan
    return EpisodeResult(statistics.fmean(episode.returns.values()), episode.length, success, cut=is_cut)
