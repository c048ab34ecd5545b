"""Logged steps, as users make, load and save them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np
import numpy.typing as npt
from gymnasium import Space, spaces

from tfrl.common.errors import UsageError
from tfrl.common.stateful import Stateless
from tfrl.common.types import Nested
from tfrl.config.stored.encoding import is_unimportable
from tfrl.data.dataset_files import FIELDS, read_dataset, write_dataset
from tfrl.data.nested_arrays import as_arrays, named_leaves
from tfrl.envs.bounds import fits_float32


class Dataset(Stateless):
    """Logged steps in the environment's own units, with a row for each step and episodes end to end.

        dataset = tfrl.Dataset(observations, actions, rewards=rewards, terminated=terminated, truncated=truncated)
        trainer.pretrain(dataset)

    Args:
        observations: An array, a list of observations, or a dict or a tuple of arrays, as the space is nested.
        actions: Likewise, as the environment took them.
        rewards: The reward of each step. Cloning needs none.
        terminated: True where a step ended its episode for good.
        truncated: True where a step was the last of its episode for another reason, such as a time limit.
        next_observations: What each step led to. Without them, it is taken from the following row.
        action_masks: `[step, n]`, for a policy with `action_masks`, unless the mask is in the observations.
        next_action_masks: Those of `next_observations`.
        observation_space: For `tfrl.IQL` without an environment. Unset: it follows from the arrays.
        action_space: Likewise. Unset: the least that holds all actions.
    """

    def __init__(
        self,
        observations: Nested,
        actions: Nested,
        rewards: npt.ArrayLike | None = None,
        terminated: npt.ArrayLike | None = None,
        truncated: npt.ArrayLike | None = None,
        next_observations: Nested = None,
        *,
        action_masks: npt.ArrayLike | None = None,
        next_action_masks: npt.ArrayLike | None = None,
        observation_space: Space | None = None,
        action_space: Space | None = None,
    ) -> None:
        self.observations = as_arrays("observations", observations)
        self.actions = as_arrays("actions", actions)
        self.rewards = _column("rewards", rewards)
        self.terminated = _flags("terminated", _column("terminated", terminated))
        self.truncated = _flags("truncated", _column("truncated", truncated))
        self.next_observations = (
            None if next_observations is None else as_arrays("next_observations", next_observations)
        )
        self.action_masks = _flags("action_masks", action_masks)
        self.next_action_masks = _flags("next_action_masks", next_action_masks)
        self.observation_space = observation_space
        self.action_space = action_space
        self.check()

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """The dataset in an `.npz` file, in a Minari dataset's folder, or under a local Minari id."""
        arguments = read_dataset(os.fspath(path))
        try:
            return cls(**arguments)
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None

    def save(self, path: str | Path) -> None:
        """Write an `.npz` file, with an array for each argument of the constructor."""
        write_dataset(Path(path).expanduser(), self._arrays(), self.observation_space, self.action_space)

    def check(self) -> None:
        """Refuse unequal lengths, NaN and infinity. Each use calls this again, so you can change the arrays."""
        if not len(self):
            raise UsageError("The dataset has no steps.")
        for field, value in self._arrays().items():
            for name, array in named_leaves(field, value):
                if len(array) != len(self):
                    raise UsageError(f"The dataset has {len(self):,} actions, and its {name} has {len(array):,} rows.")
                if array.dtype.kind == "f" and not (is_finite := fits_float32(array)).all():
                    row = np.argwhere(~is_finite)[0, 0]
                    raise UsageError(f"The dataset's {name} has NaN or infinity in row {row}. Fill or drop that step.")

    def spaces(self) -> tuple[Space, Space]:
        """The observation and action spaces that were given, or else those that follow from the arrays."""
        observations = [each for each in (self.observations, self.next_observations) if each is not None]
        return (
            _space_of(observations, is_action=False) if self.observation_space is None else self.observation_space,
            _space_of([self.actions], is_action=True) if self.action_space is None else self.action_space,
        )

    @property
    def ends(self) -> np.ndarray:
        """True at the last step of each episode."""
        ends = np.arange(len(self)) == len(self) - 1
        for flags in (self.terminated, self.truncated):
            if flags is not None:
                ends |= flags
        return ends

    @property
    def returns(self) -> np.ndarray:
        """The sum of the rewards of each episode."""
        if self.rewards is None:
            raise UsageError("The dataset has no rewards.")
        return np.add.reduceat(self.rewards.astype(np.float64), np.flatnonzero(np.roll(self.ends, 1)))

    def __len__(self) -> int:
        _, array = next(named_leaves("actions", self.actions))
        return len(array)

    def __repr__(self) -> str:
        episodes = int(self.ends.sum())
        text = f"Dataset of {len(self):,} steps in {episodes:,} episode{'' if episodes == 1 else 's'}"
        return text if self.rewards is None else f"{text}, with a mean return of {self.returns.mean():.2f}"

    def _arrays(self) -> dict[str, Nested]:
        return {name: value for name in FIELDS if (value := getattr(self, name)) is not None}


def as_dataset(value: object, setting: str) -> Dataset:
    """The dataset that an argument or a setting gives."""
    if isinstance(value, Dataset):
        value.check()
        return value
    if isinstance(value, str | os.PathLike):
        return Dataset.load(os.fspath(value))
    if is_unimportable(value):
        raise UsageError(f"The run's {setting} was not in a file, so it is not stored. Pass {setting}= to tfrl.load.")
    raise UsageError(f"{setting} must be a tfrl.Dataset, a file or a Minari id, not a {type(value).__name__}.")


def _column(name: str, values: npt.ArrayLike | None) -> np.ndarray | None:
    if values is None:
        return None
    array = as_arrays(name, values)
    if not isinstance(array, np.ndarray) or array.size != len(array):
        raise UsageError(f"The dataset's {name} must have one number for each step.")
    return array.reshape(-1)


def _flags(name: str, values: npt.ArrayLike | None) -> np.ndarray | None:
    if values is None:
        return None
    array = as_arrays(name, values)
    if not isinstance(array, np.ndarray):
        raise UsageError(f"The dataset's {name} must be one array, with a row for each step.")
    if len(faults := np.argwhere((array != 0) & (array != 1))):
        raise UsageError(f"The dataset's {name} has {array[tuple(faults[0])]} in row {faults[0, 0]}, and takes 0 or 1.")
    return array.astype(bool)


def _space_of(values: list[Nested], is_action: bool) -> Space:
    """A space that holds the rows of all these nested arrays."""
    first = values[0]
    if isinstance(first, Mapping):
        return spaces.Dict({key: _space_of([each[key] for each in values], is_action) for key in first})
    if isinstance(first, tuple):
        return spaces.Tuple(_space_of(list(each), is_action) for each in zip(*values, strict=True))
    shape = first.shape[1:]
    if first.dtype.kind != "f" and not shape:
        start = min(0, *(int(array.min()) for array in values))
        return spaces.Discrete(max(int(array.max()) for array in values) - start + 1, start=start)
    if is_action:
        return spaces.Box(np.asarray(first.min(0), np.float32), np.asarray(first.max(0), np.float32))
    if first.dtype == np.uint8:
        return spaces.Box(0, 255, shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, shape, np.float32 if first.dtype == np.float32 else np.float64)
