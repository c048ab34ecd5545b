"""Reading rewards, and what an episode's final `info` says about it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tfrl.common.errors import UsageError
from tfrl.envs.wrappers import wrappers_of


class EpisodeResult(NamedTuple):
    """A finished episode or trial."""

    total_reward: float
    length: int
    #: NaN where the environment reports none.
    success: float
    #: The return of each episode of a trial.
    episode_returns: tuple[float, ...] = ()
    #: Whether evaluation stopped waiting for its end.
    cut: bool = False


class Scorekeeper:
    """Finds the true return where rewards are clipped, or episodes end per life, outside `RecordEpisodeStatistics`.

    A game is one of that wrapper's episodes. Without the wrapper every episode is a game.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        recorders = [each for each in wrappers_of(env) if isinstance(each, gymnasium.wrappers.RecordEpisodeStatistics)]
        self._recorder = recorders[0] if recorders else None
        self._game_began = -math.inf

    def score(self, info: object, total_reward: float, length: int) -> tuple[float, int]:
        """The return and length of the game so far, given tfrl's own sums over the episode that has just ended."""
        recorded_return, recorded_length = _recorded_score(info)
        if self._recorder is not None:
            self._game_began = self._recorder.episode_start_time
            if math.isnan(recorded_return):
                recorded_return = _as_number(self._recorder.episode_returns)
                recorded_length = self._recorder.episode_lengths
        # A shorter record is of the last of several episodes that an outer wrapper has joined.
        covers_episode = recorded_length == length or (self._recorder is not None and recorded_length > length)
        if covers_episode and not math.isnan(recorded_return):
            return recorded_return, int(recorded_length)
        return total_reward, length

    def game_may_continue(self, info: object) -> bool:
        """Whether the episode that ended with this `info` may have been one life of several."""
        recorded_return, _ = _recorded_score(info)
        return self._recorder is not None and math.isnan(recorded_return)

    def game_continues(self) -> bool:
        """Whether the reset that followed `score` left the game running."""
        return self._recorder is not None and self._recorder.episode_start_time == self._game_began


def _recorded_score(info: object) -> tuple[float, float]:
    """The return and the length in `info["episode"]`, or NaN."""
    record = info.get("episode") if isinstance(info, Mapping) else None
    if not isinstance(record, Mapping):
        return math.nan, math.nan
    return _as_number(record.get("r")), _as_number(record.get("l"))


def reward_as_float(reward: Any) -> float:
    """A reward as a number, also where it was computed from an action and kept that shape of `(1,)`."""
    try:
        return float(reward)
    except TypeError:
        if reward is None or np.size(reward) != 1:
            raise UsageError(f"The environment's reward must be one number, not {reward!r}.") from None
        return float(np.ravel(reward)[0])


def success_in(info: object) -> float:
    """Whether a final `info` reports success, or NaN if it does not say so with one number."""
    if not isinstance(info, Mapping):
        return math.nan
    success = _as_number(info.get("is_success"))
    return _as_number(info.get("success")) if math.isnan(success) else success


def _as_number(value: object) -> float:
    """One number, also from within an array or a list. Anything else is NaN."""
    if isinstance(value, list | tuple) and len(value) == 1:
        return _as_number(value[0])
    array = numeric_copy(value)
    return float(array.item()) if array is not None and array.size == 1 else math.nan


def numeric_copy(value: object) -> np.ndarray | np.generic | None:
    """A copy of a number or of a numeric array, or `None` for anything else."""
    if not isinstance(value, int | float | np.generic | np.ndarray):
        return None
    array = np.array(value)
    return array[()] if array.dtype.kind in "biuf" and array.size else None
