"""The group for each kind of environment that is in this process."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl.common.errors import UsageError
from tfrl.common.types import Arrays
from tfrl.envs.group import EnvGroup, GroupOptions
from tfrl.envs.kinds import Kind
from tfrl.envs.multi_agent import MultiAgentGroup
from tfrl.envs.observations import observation_specs
from tfrl.envs.serial import SerialGroup
from tfrl.envs.task import Task
from tfrl.envs.vector import VectorGroup

PASS_A_FUNCTION = 'Pass a function that makes the environment, such as `lambda: gymnasium.make("CartPole-v1")`'


def group_of(envs: Sequence[Any], task: Task, options: GroupOptions, observations: Arrays | None = None) -> EnvGroup:
    """`envs` are of the task's kind. The group writes into `observations`, or into arrays of its own."""
    if observations is None:
        rows = len(options.indices) * task.rows_per_env
        observations = [np.zeros(*spec) for spec in observation_specs(task, rows)]
    if task.kind is Kind.VECTOR:
        (env,) = envs
        return VectorGroup(env, task, observations, options)
    check_distinct(envs)
    group_class = SerialGroup if task.kind is Kind.SINGLE else MultiAgentGroup
    return group_class(envs, task, observations, options)


def check_distinct(envs: Sequence[Any]) -> None:
    if len({id(env.unwrapped) for env in envs}) < len(envs):
        raise UsageError(f"The function gave the same environment twice. {PASS_A_FUNCTION}, anew at each call.")
