"""The interface through which the collector steps environments.

A group is some environments that step together. Each has one row in the group's arrays, or one for each of its agents.
A row is active if its next step is data. It can be inactive only between two of its episodes.
A game is what a return is reported for. That is an episode, unless each life or each agent has its own.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.common.types import Arrays, Info
from tfrl.envs.episode_log import EpisodeLog, EpisodeStart
from tfrl.envs.infos import InfoEntry
from tfrl.envs.scores import EpisodeResult


class Ends(NamedTuple):
    """The rows whose episodes ended in one step. Each array has an entry for each of them."""

    rows: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    final_observations: Arrays


class Events(NamedTuple):
    """What only some steps bring. Rows and environments count from the group's first."""

    ends: Ends | None = None
    #: The games that ended, and the environment of each.
    results: Sequence[EpisodeResult] = ()
    result_envs: Sequence[int] = ()
    #: How each environment whose episode ended begins its next, where that can be logged.
    starts: Mapping[int, EpisodeStart] = {}
    #: If true, the step failed and is no data. The environments were made again, so all their episodes were cut.
    was_restarted: bool = False


#: A reward for every row, any events, and what was read from `info`. A named tuple would slow every step.
StepResult = tuple[np.ndarray, Events | None, list[InfoEntry]]


class Game(NamedTuple):
    """What one game of an evaluation is reset with."""

    seed: int
    options: Info | None = None


class GroupOptions(NamedTuple):
    #: The global index of each environment.
    indices: Sequence[int]
    #: For evaluation, an episode is cut at the task's `wait_limit`.
    is_for_evaluation: bool = False
    #: The keys of `info` to read. `None` reads all.
    info_keys: tuple[str, ...] | None = ()

    def name_of(self, env: int) -> str:
        """An environment as a message names it."""
        return f"{'evaluation ' if self.is_for_evaluation else ''}environment {self.indices[env]}"


class EnvGroup:
    """Each kind of environment implements `step` and the methods after it.

    The others call those in two halves, so that groups in several processes can work at the same time.
    """

    def __init__(self, observations: Arrays, options: GroupOptions) -> None:
        #: The current observation of every row: an array for each part, then any action masks. Steps overwrite them.
        self.observations = observations
        self.options = options
        self.size = len(observations[0])
        #: Which rows are active, or `None` if all are. The array is never changed in place.
        self.active: np.ndarray | None = None

    def send(self, actions: Arrays, pause_at_end: bool) -> None:
        """Begin a `step`."""
        self._actions = actions
        self._pause_at_end = pause_at_end

    def receive(self) -> StepResult:
        """Finish that step."""
        return self.step(self._actions, self._pause_at_end)

    def request(self, method: str, *arguments: object) -> None:
        """Begin a call of one of the methods after `step`."""
        self._request = (method, arguments)

    def reply(self) -> Any:
        """Finish that call, and return its result."""
        method, arguments = self._request
        return getattr(self, method)(*arguments)

    def step(self, actions: Arrays, pause_at_end: bool) -> StepResult:
        """Step the active rows. `actions` has an array for each part of the action, with an entry for every row.

        An environment whose episode ends begins its next, or with `pause_at_end` waits for `resume`.
        """
        raise NotImplementedError

    def resume(self) -> bool:
        """Begin the next episode of each paused environment. Returns whether that cut all other episodes too."""
        raise NotImplementedError

    def begin(self, seeds: Mapping[int, int]) -> None:
        """Reset some environments for training, each with its seed."""
        raise NotImplementedError

    def play(self, games: Sequence[Sequence[Game]]) -> None:
        """Begin an evaluation, in which each environment plays its games and is then inactive."""
        raise NotImplementedError

    def rerun(self, logs: Mapping[int, Sequence[EpisodeLog]]) -> list[int]:
        """Bring environments back to the ends of their rows' logs. Returns those in which something did not match."""
        raise NotImplementedError

    def call(self, name: str, args: tuple[object, ...], kwargs: Mapping[str, object]) -> list[object]:
        """Each environment's attribute `name` or, if that is a method, what it returns."""
        raise NotImplementedError

    def set_attributes(self, values: Mapping[int, Mapping[str, object]]) -> dict[int, dict[str, object]]:
        """Set some environments' attributes. Returns the earlier values of those that existed."""
        raise NotImplementedError

    def close(self) -> None:
        """Close the environments."""
        raise NotImplementedError
