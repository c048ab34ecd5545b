"""A list of environments that one process steps in turn: when each resets, pauses and stops."""

import collections
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from tfrl.common.types import Arrays, Info, State
from tfrl.envs.actions import action_splitter
from tfrl.envs.episode_log import EpisodeLog, EpisodeStart, row_checksum
from tfrl.envs.group import Ends, EnvGroup, Events, Game, GroupOptions, StepResult
from tfrl.envs.infos import InfoEntry, InfoReader
from tfrl.envs.kinds import AnyEnv, get_attribute, has_attribute, set_attribute
from tfrl.envs.observations import ObservationWriter
from tfrl.envs.scores import EpisodeResult
from tfrl.envs.task import Task

EnvT = TypeVar("EnvT", bound=AnyEnv)


class RowEnd(NamedTuple):
    row: int
    terminated: bool
    truncated: bool


class Finished(NamedTuple):
    """An environment whose episode is over."""

    env: int
    result: EpisodeResult
    #: Whether this may have been one life of several. The next reset tells.
    game_may_continue: bool = False


#: A reward for every row, the rows and the environments whose episodes ended, and what was read from `info`.
Stepped = tuple[np.ndarray, list[RowEnd], list[Finished], list[InfoEntry]]


class LocalGroup(EnvGroup, Generic[EnvT]):
    """A subclass resets and steps single environments, and has a generator for each."""

    def __init__(self, envs: Sequence[EnvT], task: Task, observations: Arrays, options: GroupOptions) -> None:
        super().__init__(observations, options)
        self.envs = envs
        #: If set, it is told each environment that is about to be reset or stepped.
        self.on_turn: Callable[[int], None] | None = None
        self._task = task
        self._writer = ObservationWriter(task, observations)
        self._info_reader = InfoReader(options.info_keys)
        self._actions_by_row = action_splitter(task.actions)
        self._max_length = task.wait_limit if options.is_for_evaluation else math.inf
        self._running: list[int] = []
        #: Each paused environment, and whether it has been reset already.
        self._paused: dict[int, bool] = {}
        #: In an evaluation, the games that each environment has yet to begin.
        self._games_left: list[collections.deque[Game]] = []

    def _reset(self, env: int, seed: int | None, options: Info | None = None) -> bool:
        """Start an episode. Returns whether a new game began, and not just the next life of the same one."""
        raise NotImplementedError

    def _step(self, actions: Arrays, envs: Sequence[int]) -> Stepped:
        """Step some environments, and reset none."""
        raise NotImplementedError

    def _generator(self, env: int) -> np.random.Generator | np.random.RandomState:
        """What decides an environment's next episode."""
        raise NotImplementedError

    def _active_rows(self, env: int) -> Sequence[int]:
        """The rows that take part in an environment's next step."""
        return [env]

    def step(self, actions: Arrays, pause_at_end: bool) -> StepResult:
        rewards, row_ends, finished, infos = self._step(actions, self._running)
        if not row_ends:
            return rewards, None, infos
        rows, terminated, truncated = map(np.array, zip(*row_ends, strict=True))
        ends = Ends(rows, terminated, truncated, [array[rows] for array in self.observations])
        starts = {}
        games = []
        for episode in finished:
            if self.options.is_for_evaluation:
                is_game_over = self._continue_evaluation(episode)
            else:
                starts[episode.env] = EpisodeStart(generator=_generator_state(self._generator(episode.env)))
                is_game_over = self._continue_training(episode, pause_at_end)
            if is_game_over:
                games.append(episode)
        if pause_at_end or self.options.is_for_evaluation:
            self._update_active()
        return rewards, Events(ends, [game.result for game in games], [game.env for game in games], starts), infos

    def resume(self) -> bool:
        for env, is_reset in sorted(self._paused.items()):
            if not is_reset:
                self._reset(env, None)
        self._unpause(list(self._paused))
        return False

    def begin(self, seeds: Mapping[int, int]) -> None:
        for env, seed in seeds.items():
            self._reset(env, seed)
        self._unpause(list(seeds))

    def play(self, games: Sequence[Sequence[Game]]) -> None:
        self._games_left = list(map(collections.deque, games))
        self._running = []
        playing = [env for env, its_games in enumerate(games) if its_games]
        for env in playing:
            self._reset(env, *self._games_left[env].popleft())
        self._unpause(playing)

    def rerun(self, logs: Mapping[int, Sequence[EpisodeLog]]) -> list[int]:
        lost = []
        for env, its_logs in logs.items():
            if not self._rerun(env, its_logs):
                lost.append(env)
        self._unpause(list(logs))
        return lost

    def call(self, name: str, args: tuple[object, ...], kwargs: Mapping[str, object]) -> list[object]:
        attributes = [get_attribute(env, name) for env in self.envs]
        return [attribute(*args, **kwargs) if callable(attribute) else attribute for attribute in attributes]

    def set_attributes(self, values: Mapping[int, Mapping[str, object]]) -> dict[int, dict[str, object]]:
        earlier = {}
        for index, its_values in values.items():
            env = self.envs[index]
            earlier[index] = {name: get_attribute(env, name) for name in its_values if has_attribute(env, name)}
            for name, value in its_values.items():
                set_attribute(env, name, value)
        return earlier

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _continue_training(self, episode: Finished, pause: bool) -> bool:
        """Returns whether the game is over."""
        if pause:
            self._running.remove(episode.env)
            self._paused[episode.env] = episode.game_may_continue
            if not episode.game_may_continue:
                return True  # the reset waits too, so that the next episode's first observation is fresh
        return self._reset(episode.env, None)

    def _continue_evaluation(self, episode: Finished) -> bool:
        """Returns whether the game is over."""
        if episode.game_may_continue:
            is_new_game = self._reset(episode.env, None)
            if not is_new_game:
                return False
        if games := self._games_left[episode.env]:
            self._reset(episode.env, *games.popleft())
        else:
            self._running.remove(episode.env)
        return True

    def _unpause(self, envs: list[int]) -> None:
        for env in envs:
            self._paused.pop(env, None)
        self._running = sorted({*self._running, *envs})
        self._update_active()

    def _update_active(self) -> None:
        active = np.zeros(self.size, bool)
        active[[row for env in self._running for row in self._active_rows(env)]] = True
        self.active = None if active.all() else active

    def _rerun(self, env: int, logs: Sequence[EpisodeLog]) -> bool:
        """Repeat an episode for as long as everything matches its logs. Returns whether all of it did."""
        if any(log.length and not log.pieces for log in logs):
            return False
        first_log = logs[0]
        self.set_attributes({env: first_log.attributes})
        if first_log.start.generator is not None:
            _set_generator_state(self._generator(env), first_log.start.generator)
        self._reset(env, first_log.start.seed)

        steps_by_row = {row: steps for row, log in enumerate(logs, env * len(logs)) if (steps := log.steps())}
        taken: collections.Counter[int] = collections.Counter()
        changes = collections.deque(first_log.changes)
        actions = [np.zeros((self.size, *part.shape), part.action_dtype) for part in self._task.actions.parts]
        while True:
            while changes and changes[0].position <= taken.total():
                _, name, value = changes.popleft()
                self.set_attributes({env: {name: value}})
            if taken.total() >= sum(log.length for log in logs):
                return True
            logged_rewards = {}
            for row in self._active_rows(env):
                steps = steps_by_row.get(row)
                time = taken[row]
                if steps is None or time == len(steps.rewards):
                    return False
                if steps.checksums[time] not in (-1, row_checksum(self.observations, row)):
                    return False
                for batch, part in zip(actions, steps.actions, strict=True):
                    batch[row] = part[time]
                logged_rewards[row] = steps.rewards[time]
                taken[row] += 1
            try:
                rewards, _, finished, _ = self._step(actions, [env])
            except Exception:  # an environment that has gone another way may refuse the logged action
                return False
            if finished or any(abs(rewards[row] - reward) > 1e-9 for row, reward in logged_rewards.items()):
                return False


def reset_arguments(seed: int | None, options: Info | None) -> Info:
    """An environment's `reset` need not have a parameter for options that it is never given."""
    return {"seed": seed} if options is None else {"seed": seed, "options": dict(options)}


def _generator_state(generator: np.random.Generator | np.random.RandomState) -> State:
    if isinstance(generator, np.random.RandomState):  # as in many environments ported from gym
        return generator.get_state(legacy=False)
    return generator.bit_generator.state


def _set_generator_state(generator: np.random.Generator | np.random.RandomState, state: State) -> None:
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state
