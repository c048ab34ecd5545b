"""How many processes step the environments, and how `env_workers="auto"` decides that."""

import statistics
import time
from typing import NamedTuple, Self

import numpy as np

from tfrl.common.streams import separate_global_generators
from tfrl.common.types import Arrays
from tfrl.envs.group import GroupOptions
from tfrl.envs.grouping import group_of
from tfrl.envs.kinds import AnyEnv
from tfrl.envs.task import Task

#: A step is timed this often, or for this many seconds if that is fewer.
TIMED_STEPS = 50
TIMED_SECONDS = 0.05
#: A process is worth its messages only if its share of the environments takes this many seconds a step.
LEAST_SHARE_SECONDS = 80e-6
#: From this many seconds a step on, environments gain more from advancing separately than they lose by messages.
SLOW_STEP_SECONDS = 1e-3
#: The most workers where each environment gets one of its own.
MAX_AUTO_WORKERS = 64


class Placement(NamedTuple):
    workers: int
    #: Whether the trainer's process steps a share too.
    steps_here: bool = False

    @property
    def spins(self) -> bool:
        """Whether waiting may briefly keep a core. There is one for each process, and the waits are short."""
        return self.steps_here

    def limited_to(self, env_count: int) -> Self:
        most = env_count - 1 if self.steps_here else env_count
        return self._replace(workers=min(self.workers, most))

    def shares(self, env_count: int) -> list[range]:
        """The environments of each process. If the trainer's has any, it comes first."""
        count = self.workers + 1 if self.steps_here else self.workers
        return [range(env_count * number // count, env_count * (number + 1) // count) for number in range(count)]


class StepCost(NamedTuple):
    seconds: float
    #: The part of them in which this process computed.
    cpu_seconds: float


def choose_placement(cost: StepCost, env_count: int, cores: int) -> Placement:
    is_slow = cost.seconds >= SLOW_STEP_SECONDS
    mostly_waits = cost.cpu_seconds < cost.seconds / 2 and cost.seconds > LEAST_SHARE_SECONDS
    if mostly_waits:
        return Placement(min(env_count, MAX_AUTO_WORKERS))
    if is_slow and cores > 1:
        return Placement(min(env_count, cores))
    processes = min(cores, env_count, int(env_count * cost.seconds / LEAST_SHARE_SECONDS))
    return Placement(max(processes - 1, 0), steps_here=True)


def time_a_step(env: AnyEnv, task: Task) -> StepCost:
    """The median cost over some steps of a copy that is used for nothing else."""
    group = group_of([env], task, GroupOptions(indices=[0]))
    costs: list[StepCost] = []
    with separate_global_generators():
        group.begin({0: 0})
        deadline = time.perf_counter() + TIMED_SECONDS
        while len(costs) < 3 or (len(costs) < TIMED_STEPS and time.perf_counter() < deadline):
            actions = _neutral_actions(task, group.observations)
            cpu_began = time.thread_time()
            began = time.perf_counter()
            group.step(actions, pause_at_end=False)
            costs.append(StepCost(time.perf_counter() - began, time.thread_time() - cpu_began))
    return StepCost(*map(statistics.median, zip(*costs, strict=True)))


def _neutral_actions(task: Task, observations: Arrays) -> Arrays:
    """For each row: the first legal value of each choice, and the value nearest to 0 in each Box."""
    rows = len(observations[0])
    masks = observations[-1] if task.has_masks else np.ones((rows, task.actions.mask_size), bool)
    actions = []
    for part in task.actions.parts:
        if part.is_discrete:
            *by_choice, masks = np.split(masks, np.cumsum(part.counts), 1)
            values = part.starts + np.stack([legal.argmax(1) for legal in by_choice], 1)
        else:
            values = np.tile(np.clip(0, part.box.low, part.box.high).ravel(), (rows, 1))
        actions.append(values.reshape(rows, *part.shape))
    return actions
