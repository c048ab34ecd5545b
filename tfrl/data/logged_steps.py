"""A dataset's steps once they are known to suit a task, and the way back from steps to a dataset."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tfrl.common.errors import UsageError
from tfrl.common.types import Arrays, Nested
from tfrl.data.dataset import Dataset
from tfrl.envs.bounds import outside_box
from tfrl.envs.masks import MaskReader
from tfrl.envs.space_descriptions import check_spaces_match, describe_parts
from tfrl.envs.spaces import Layout, Part
from tfrl.envs.task import Task


class LoggedSteps(NamedTuple):
    """Arrays of `[step, ...]`."""

    #: The parts, resized and in the environment's dtypes, and then any action masks.
    observations: Arrays
    #: The parts, as the environment took them.
    actions: Arrays
    #: True where the following row is not the next step of the same episode.
    ends: np.ndarray
    terminated: np.ndarray
    #: Only `transitions_of` fills these in.
    rewards: np.ndarray
    next_observations: Arrays

    def select(self, rows: np.ndarray | slice) -> "LoggedSteps":
        def of_field(field: Nested) -> Nested:
            return [array[rows] for array in field] if isinstance(field, list) else field[rows]

        return LoggedSteps(*map(of_field, self))

    @property
    def episode_steps(self) -> np.ndarray:
        """How many steps of its episode came before each one."""
        rows = np.arange(len(self.ends))
        is_first = np.concatenate([[True], self.ends[:-1]])
        return rows - np.maximum.accumulate(np.where(is_first, rows, 0))

    def as_dataset(self, task: Task) -> Dataset:
        masks = {}
        if task.has_masks:
            masks = {"action_masks": self.observations[-1], "next_action_masks": self.next_observations[-1]}
        actions = [array.astype(part.env_dtype) for part, array in zip(task.actions.parts, self.actions, strict=True)]
        return Dataset(
            observations=task.observations.join(self.observations),
            actions=task.actions.join(actions),
            rewards=self.rewards,
            terminated=self.terminated,
            truncated=self.ends & ~self.terminated,
            next_observations=task.observations.join(self.next_observations),
            observation_space=None if task.image_size else task.observation_space,
            action_space=task.action_space,
            **masks,
        )


def steps_of(dataset: Dataset, task: Task, needs_episodes: bool) -> LoggedSteps:
    """Every step, without rewards or next observations."""
    if needs_episodes and dataset.terminated is None and dataset.truncated is None:
        raise UsageError(
            "The dataset does not say where its episodes end. Give it terminated and truncated, which for one "
            "unbroken stretch are all False."
        )
    if dataset.action_space is not None:
        theirs = describe_parts(Layout(dataset.action_space, "action"), is_action=True)
        check_spaces_match(
            {"actions": theirs}, {"actions": describe_parts(task.actions, is_action=True)}, "The dataset"
        )
    observations = _observations(task, "observations", dataset.observations, dataset.action_masks)
    actions = [_actions(part, dataset.actions) for part in task.actions.parts]
    if task.has_masks:
        _check_actions_are_legal(task, actions, observations[-1])

    ends = dataset.ends
    if dataset.next_observations is not None:  # the log may have gaps, or be shuffled
        for part, array in zip(task.observations.parts, observations, strict=False):
            following = _observation_part(part, "next_observations", dataset.next_observations)
            ends[:-1] |= (following[:-1] != array[1:]).any(tuple(range(1, array.ndim)))
    terminated = np.zeros(len(dataset), bool) if dataset.terminated is None else dataset.terminated
    return LoggedSteps(observations, actions, ends, terminated, np.zeros(len(dataset), np.float32), [])


def transitions_of(dataset: Dataset, task: Task) -> LoggedSteps:
    """The steps whose results are known. That leaves out a truncated one whose next observation was not logged."""
    if dataset.rewards is None:
        raise UsageError("The dataset has no rewards, which learning values needs. Add them, or use pretrain.")
    steps = steps_of(dataset, task, needs_episodes=True)._replace(rewards=dataset.rewards.astype(np.float32))
    rows = np.arange(len(dataset))
    following = [array[np.where(steps.ends, rows, rows + 1)] for array in steps.observations]
    is_unknown = steps.ends & ~steps.terminated
    if dataset.next_observations is not None:
        has_next_masks = task.mask_path is not None or dataset.next_action_masks is not None
        masks = dataset.next_action_masks if has_next_masks or not task.has_masks else following[-1]
        following = _observations(task, "next_observations", dataset.next_observations, masks)
        if has_next_masks or not task.has_masks:
            is_unknown[:] = False
    steps = steps._replace(next_observations=following, ends=steps.ends | np.roll(is_unknown, -1))
    if is_unknown.all():
        raise UsageError("No step of the dataset has a known result. Give it next_observations, and any next masks.")
    return steps.select(~is_unknown) if is_unknown.any() else steps


def _observations(task: Task, field: str, value: Nested, masks: np.ndarray | None) -> Arrays:
    arrays = [_observation_part(part, field, value) for part in task.observations.parts]
    if not task.has_masks:
        return arrays
    reader = MaskReader(task.actions, task.mask_path)
    if masks is None and task.mask_path is not None:
        masks = reader.in_observation(value)
    if masks is None:
        raise UsageError("action_masks is on, and the dataset has no masks. Give it action_masks.")
    flat = reader.flatten(masks, (len(arrays[0]),))
    return [*arrays, flat | ~flat.any(1, keepdims=True) if field == "next_observations" else flat]


def _observation_part(part: Part, field: str, value: Nested) -> np.ndarray:
    array = _pick(part, field, value, (part.shape, part.stored_shape))
    if part.is_discrete or not (part.is_float or np.can_cast(array.dtype, part.env_dtype)):
        _check_rows(part, field, array, ~part.holds_rows(array.reshape(len(array), -1)))
    array = array.astype(part.env_dtype, copy=False)
    return array if array.shape[1:] == part.stored_shape else part.resize(array)


def _actions(part: Part, value: Nested) -> np.ndarray:
    array = _pick(part, "actions", value, (part.shape,))
    is_bad = outside_box(part, array)
    if not part.is_float:
        is_bad |= ~part.holds_rows(array.reshape(len(array), -1))
    _check_rows(part, "actions", array, is_bad)
    return array.astype(part.dtype)


def _pick(part: Part, field: str, value: Nested, shapes: tuple[tuple[int, ...], ...]) -> np.ndarray:
    name = _label(part, field)
    for key in part.path:
        if isinstance(value, np.ndarray) and isinstance(key, int) and value.ndim == 2:
            value = tuple(value.T)  # a column for each entry of a Tuple
        has_key = key in value if isinstance(value, Mapping) else isinstance(value, tuple) and key in range(len(value))
        if not has_key:
            raise UsageError(f"The dataset has no {name}, which the space has: {part.space}.")
        value = value[key]
    if isinstance(value, tuple) and all(isinstance(column, np.ndarray) and column.ndim == 1 for column in value):
        value = np.stack(value, -1)  # each row was a tuple of numbers
    if not isinstance(value, np.ndarray):
        raise UsageError(f"The dataset's {name} is nested, and its space is {part.space}.")
    if part.size == 1 and value.size == len(value):
        value = value.reshape(-1, *part.shape)
    if value.shape[1:] not in shapes:
        raise UsageError(f"The dataset's {name} has rows of shape {value.shape[1:]}, and its space is {part.space}.")
    return np.asarray(value)


def _check_rows(part: Part, field: str, array: np.ndarray, is_bad: np.ndarray) -> None:
    if is_bad.any():
        row = is_bad.argmax()
        raise UsageError(
            f"The dataset's {_label(part, field)} has {np.array2string(array[row], threshold=20)} in row {row}, which "
            f"is outside {part.space}. {is_bad.sum():,} of {len(array):,} rows are. Give it in the environment's units."
        )


def _check_actions_are_legal(task: Task, actions: Arrays, masks: np.ndarray) -> None:
    discrete = [(part, array) for part, array in zip(task.actions.parts, actions, strict=True) if part.is_discrete]
    counts = np.concatenate([part.counts for part, _ in discrete])
    indices = np.concatenate([array.reshape(len(array), -1) - part.starts for part, array in discrete], 1)
    is_legal = np.take_along_axis(masks, np.cumsum(counts) - counts + indices, 1).all(1)
    if not is_legal.all():
        raise UsageError(f"The dataset's action in row {is_legal.argmin()} is one that its mask forbids.")


def _label(part: Part, field: str) -> str:
    return field + "".join(f"[{key!r}]" for key in part.path)
