"""All environments that one collector steps: groups that lie side by side in the same arrays."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from tfrl.common.types import Arrays
from tfrl.envs.group import EnvGroup, Game
from tfrl.envs.kinds import Kind, set_attribute
from tfrl.envs.task import Task
from tfrl.envs.workers.remote_group import WorkerGroup
from tfrl.envs.workers.waiting import SteppingWorkers


class EnvBatch:
    """Its methods count environments from its own first, and have all groups work at the same time.

    Each group's `observations` are a slice of this one's.
    """

    def __init__(self, groups: Sequence[EnvGroup], observations: Arrays, task: Task) -> None:
        self.groups = groups
        self.observations = observations
        self.task = task
        self.size = len(observations[0])
        self.indices = [index for group in groups for index in group.options.indices]
        #: The environments of each group, and its rows.
        self.env_ranges = _consecutive([len(group.options.indices) for group in groups])
        self.row_ranges = _consecutive([group.size for group in groups])
        #: What `set_attributes` has given each environment. A vector environment counts as one.
        self.attributes: list[dict[str, object]] = [
            {} for _ in range(1 if task.kind is Kind.VECTOR else len(self.indices))
        ]
        self._original_attributes: list[dict[str, object]] = [{} for _ in self.attributes]
        #: A copy that is not stepped but whose goal functions are in use. It gets the first environment's attributes.
        self.goal_env: gymnasium.Env | None = None
        self._workers = [group for group in groups if isinstance(group, WorkerGroup)]

    @property
    def description(self) -> str:
        """Where the environments are stepped, or nothing if that is in this process."""
        if not self._workers:
            return ""
        processes = f"{len(self._workers)} worker process{'' if len(self._workers) == 1 else 'es'}"
        return processes if len(self._workers) == len(self.groups) else f"this process and {processes}"

    def active_rows(self) -> np.ndarray:
        return np.concatenate([np.ones(g.size, bool) if g.active is None else g.active for g in self.groups])

    def name_of_row(self, row: int) -> str:
        """A row as a message names it, such as "environment 3"."""
        env, place = divmod(row, self.task.rows_per_env)
        group, envs = next(pair for pair in zip(self.groups, self.env_ranges, strict=True) if env in pair[1])
        name = group.options.name_of(env - envs.start)
        return f"agent {self.task.agents[place]!r} of {name}" if self.task.agents else name

    @property
    def keeps_in_step(self) -> bool:
        """Whether all groups finish a step before any starts the next. While this process steps a share, they must."""
        return len(self.groups) == 1 or len(self._workers) < len(self.groups)

    def stepping_workers(self) -> SteppingWorkers:
        """An empty set of them, with which to wait where groups need not keep in step."""
        return SteppingWorkers(self._workers)

    def resume(self) -> bool:
        """See `EnvGroup.resume`."""
        return any(self._ask("resume", [() for _ in self.groups]))

    def begin(self, seeds: Mapping[int, int]) -> None:
        self._ask("begin", self._by_group(seeds))

    def play(self, games: Sequence[Sequence[Game]]) -> None:
        self._ask("play", [(games[envs.start : envs.stop],) for envs in self.env_ranges])

    def rerun(self, logs: Mapping[int, object]) -> list[int]:
        lost_by_group = self._ask("rerun", self._by_group(logs))
        return [envs[env] for envs, lost in zip(self.env_ranges, lost_by_group, strict=True) for env in lost]

    def call(self, name: str, args: tuple[object, ...], kwargs: Mapping[str, object]) -> tuple[Any, ...]:
        return tuple(itertools.chain(*self._ask("call", [(name, args, kwargs) for _ in self.groups])))

    def set_attributes(self, values: Sequence[Mapping[str, object]]) -> dict[int, dict[str, object]]:
        """Set attributes of each environment. Returns the earlier values of those that existed."""
        earlier_by_group = self._ask("set_attributes", self._by_group(dict(enumerate(values))))
        pairs = zip(self.env_ranges, earlier_by_group, strict=True)
        earlier = {envs[env]: its_values for envs, by_env in pairs for env, its_values in by_env.items()}
        for env, new in enumerate(values):
            self.attributes[env].update(new)
            self._original_attributes[env] = earlier.get(env, {}) | self._original_attributes[env]
        if self.goal_env is not None:
            for name, value in values[0].items():
                set_attribute(self.goal_env, name, value)
        return earlier

    def restore_attributes(self, values: Sequence[Mapping[str, object]]) -> None:
        """Set these, and put any others that have been set back to their first values."""
        complete = [original | dict(new) for original, new in zip(self._original_attributes, values, strict=True)]
        if any(complete):
            self.set_attributes(complete)
        self.attributes = list(map(dict, values))

    def close(self) -> None:
        for worker in self._workers:
            worker.begin_closing()
        for group in self.groups:
            group.close()

    def _by_group(self, by_env: Mapping[int, object]) -> list[tuple[object, ...]]:
        """For each group, its share of a mapping as the one argument of a method."""
        return [({env - envs.start: by_env[env] for env in envs if env in by_env},) for envs in self.env_ranges]

    def _ask(self, method: str, arguments: Sequence[tuple[object, ...]]) -> list[Any]:
        for group, its_arguments in zip(self.groups, arguments, strict=True):
            group.request(method, *its_arguments)
        replies = []
        errors = []
        for group in self.groups:
            try:
                replies.append(group.reply())
            except Exception as error:  # the other workers' replies must still be read
                errors.append(error)
        if errors:
            raise errors[0]
        return replies


def _consecutive(sizes: list[int]) -> list[range]:
    ends = itertools.accumulate(sizes)
    return [range(end - size, end) for size, end in zip(sizes, ends, strict=True)]
