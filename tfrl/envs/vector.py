"""A Gymnasium vector environment, in any autoreset mode. Every operation here covers all rows at once."""

import collections
import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.wrappers import vector

from tfrl.common.errors import UsageError
from tfrl.common.types import Arrays, Info, Nested
from tfrl.envs.envpool import SeededPool
from tfrl.envs.group import Ends, EnvGroup, Events, Game, GroupOptions, StepResult
from tfrl.envs.infos import InfoReader, is_numeric_column
from tfrl.envs.kinds import get_attribute, has_attribute, is_made_of_copies, layers_of, set_attribute
from tfrl.envs.scores import EpisodeResult
from tfrl.envs.task import Task
from tfrl.envs.vector_calls import VectorCalls


class VectorGroup(EnvGroup):
    """A vector environment cannot hold a row still. So an inactive row is stepped too, and what it gives is dropped."""

    def __init__(self, env: VectorEnv, task: Task, observations: Arrays, options: GroupOptions) -> None:
        super().__init__(observations, options)
        self.env = env
        self._task = task
        self._calls = VectorCalls(env, task, observations)
        self._mode = self._calls.mode
        self._info_reader = InfoReader(options.info_keys)
        self._max_length = task.wait_limit if options.is_for_evaluation else math.inf
        #: Whether only the ends that have `info["episode"]` are ends of games. A vector wrapper sees no lives.
        is_recorded_outside = any(isinstance(layer, vector.RecordEpisodeStatistics) for layer in layers_of(env))
        self._records_games = vector.RecordEpisodeStatistics.__name__ in task.wrapper_names and not is_recorded_outside
        self._no_rows = np.zeros(self.size, bool)
        #: In an evaluation, each later round of games. A row without a game in a round has `None`.
        self._rounds_left: collections.deque[Sequence[Game | None]] = collections.deque()

    def step(self, actions: Arrays, pause_at_end: bool) -> StepResult:
        is_data = self._is_running & ~self._awaits_reset
        env_actions = self._as_env_actions(actions)
        rewards, terminated, truncated, info = self._calls.step(env_actions, self._awaits_reset)
        done = terminated | truncated
        rewards = np.where(is_data, rewards, 0.0)
        self._returns += rewards
        self._lengths += is_data

        # With same-step autoreset, `info` and the observations are already those of the new episodes.
        has_reset = done if self._mode is AutoresetMode.SAME_STEP else self._no_rows
        final_info = info.get("final_info", {}) if self._mode is AutoresetMode.SAME_STEP else info
        entries = []
        if self._info_reader.is_needed:
            entries = self._info_reader.read_batch(info, is_data & ~has_reset)
            entries += self._info_reader.read_batch(final_info, is_data & has_reset)

        is_cut = is_data & (self._lengths >= self._max_length)
        ended = is_data & (done | is_cut)
        events = None
        if ended.any():
            rows = np.flatnonzero(ended)
            final_observations = [array[rows] for array in self.observations]
            if has_reset[rows].any():
                self._calls.write_final_observations(final_observations, rows, has_reset, info)
            ends = Ends(rows, terminated[rows], ~terminated[rows] | truncated[rows], final_observations)
            games, results = self._finish_games(ended, is_cut & ~done, _with_record(final_info, info))
            events = Events(ends, results, games.tolist())
            if self.options.is_for_evaluation:
                self._is_running[games] = False
            elif pause_at_end:
                self._is_running[rows] = False
        self._prepare_next_step(done, env_actions)
        return rewards, events, entries

    def resume(self) -> bool:
        self._reset_all(seeds=None)
        return True

    def begin(self, seeds: Mapping[int, int]) -> None:
        self._reset_all([seeds[row] for row in range(self.size)])

    def play(self, games: Sequence[Sequence[Game]]) -> None:
        self._rounds_left = collections.deque(itertools.zip_longest(*games))
        self._play_next_round()

    def call(self, name: str, args: tuple[object, ...], kwargs: Mapping[str, object]) -> list[object]:
        if self._passes_on(name):
            return list(get_attribute(self.env, "call")(name, *args, **kwargs))
        attribute = get_attribute(self.env, name)
        return [attribute(*args, **kwargs) if callable(attribute) else attribute]

    def set_attributes(self, values: Mapping[int, Mapping[str, object]]) -> dict[int, dict[str, object]]:
        """A vector environment is one object, so its values are all under 0."""
        earlier: dict[str, object] = {}
        for name, value in values[0].items():
            if isinstance(self.env.unwrapped, SeededPool) and not has_attribute(self.env, name):
                raise UsageError(f"EnvPool cannot change {name} once it is made. Use env_kwargs, or single copies.")
            if self._passes_on(name):
                if all(self.call("has_wrapper_attr", (name,), {})):
                    earlier[name] = self.call("get_wrapper_attr", (name,), {})
                get_attribute(self.env, "set_attr")(name, value)
            else:
                if has_attribute(self.env, name):
                    earlier[name] = get_attribute(self.env, name)
                set_attribute(self.env, name, value)
        return {0: earlier}

    def close(self) -> None:
        self.env.close()

    def _passes_on(self, name: str) -> bool:
        """Whether an attribute is that of copies within the vector environment."""
        return is_made_of_copies(self.env) and not has_attribute(self.env, name)

    def _as_env_actions(self, actions: Arrays) -> Nested:
        layout = self._task.actions
        return layout.join([array.astype(part.env_dtype) for part, array in zip(layout.parts, actions, strict=True)])

    def _finish_games(
        self, ended: np.ndarray, is_cut: np.ndarray, info: Info
    ) -> tuple[np.ndarray, list[EpisodeResult]]:
        """The rows, among those that `ended`, whose games are over, and their results."""
        returns = self._returns
        lengths = self._lengths
        record = info.get("episode")
        is_recorded = self._no_rows
        if isinstance(record, Mapping) and all(is_numeric_column(record.get(key), self.size) for key in "rl"):
            is_recorded = info.get("_episode", ended) & (record["l"] >= lengths)
            returns = np.where(is_recorded, record["r"], returns)
            lengths = np.where(is_recorded, record["l"], lengths)
        if self._records_games:
            ended = ended & (info.get("_episode", self._no_rows) | is_cut)
        games = np.flatnonzero(ended)

        successes = np.full(self.size, np.nan)
        for key in ("success", "is_success"):
            if is_numeric_column(info.get(key), self.size) and info[key].size == self.size:
                successes = np.where(info.get(f"_{key}", True), info[key].ravel(), successes)
        results = list(
            map(
                EpisodeResult,
                returns[games].tolist(),
                lengths[games].astype(int).tolist(),
                successes[games].tolist(),
                itertools.repeat(()),  # there are no trials
                is_cut[games].tolist(),
            )
        )
        self._returns[games] = 0
        self._lengths[games] = 0
        return games, results

    def _prepare_next_step(self, done: np.ndarray, env_actions: Nested) -> None:
        """Reset whatever must be, so that the next step is data for some row, unless none is running."""
        if not self._is_running.any() and self._rounds_left:
            return self._play_next_round()
        if self._mode is AutoresetMode.DISABLED and done.any() and self._is_running.any():
            self._calls.reset_rows(done)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._awaits_reset = done
            if self._is_running.any() and done[self._is_running].all():
                _, terminated, truncated, _ = self._calls.step(env_actions, done)  # this only resets the running rows
                self._awaits_reset = terminated | truncated
        self._update_active()

    def _play_next_round(self) -> None:
        """One reset has one set of options, so games with options are all the first row's."""
        games = self._rounds_left.popleft()
        self._reset_all([game.seed if game else 0 for game in games], games[0].options if games[0] else None)
        self._is_running = np.array([game is not None for game in games])
        self._update_active()

    def _reset_all(self, seeds: list[int] | None, options: Info | None = None) -> None:
        self._calls.reset(seeds, options)
        self._returns = np.zeros(self.size)
        self._lengths = np.zeros(self.size, int)
        self._is_running = np.ones(self.size, bool)
        self._awaits_reset = self._no_rows
        self._update_active()

    def _update_active(self) -> None:
        active = self._is_running & ~self._awaits_reset
        self.active = None if active.all() else active


def _with_record(final_info: Info, info: Info) -> Info:
    """A vector wrapper records ended episodes in the step's own `info`, whatever the autoreset mode."""
    return final_info | {key: info[key] for key in ("episode", "_episode") if key in info}
