"""Moving logged steps into a replay, and out of one."""

from collections.abc import Callable, Iterator

import numpy as np

from tfrl.common.types import Arrays, State
from tfrl.data.batches import Rollout
from tfrl.data.logged_steps import LoggedSteps
from tfrl.envs.task import Task

#: The most steps that a ring is given at once.
PIECE_STEPS = 4096


def as_rollouts(
    steps: LoggedSteps, stored_actions: np.ndarray, task: Task, rings: int, own: range
) -> Iterator[Rollout]:
    """Rollouts with a row for each of a rank's `own` rings. Each of all `rings` gets an equal stretch of the steps."""
    bounds = len(steps.ends) * np.arange(rings + 1) // rings
    ends = steps.ends.copy()
    ends[bounds[1:] - 1] = True
    steps = steps._replace(ends=ends)
    episode_steps = steps.episode_steps.astype(np.int32)
    firsts = bounds[own.start : own.stop, None]
    lasts = bounds[own.start + 1 : own.stop + 1, None]
    longest = int((lasts - firsts).max())
    for offset in range(0, longest, PIECE_STEPS):
        rows = firsts + np.arange(offset, min(offset + PIECE_STEPS, longest))
        mask = rows < lasts
        rows = np.where(mask, rows, 0)
        piece = steps.select(rows)
        yield Rollout(
            observations=task.observations.join(piece.observations),
            actions=stored_actions[rows],
            rewards=piece.rewards,
            next_observations=task.observations.join(piece.next_observations),
            terminated=piece.terminated,
            truncated=piece.ends & ~piece.terminated,
            mask=mask,
            episode_steps=episode_steps[rows],
            action_masks=piece.observations[-1] if task.has_masks else None,
            next_action_masks=piece.next_observations[-1] if task.has_masks else None,
        )


def steps_in_rings(rings: list[State], task: Task, env_actions: Callable[[np.ndarray], Arrays]) -> LoggedSteps:
    """The steps in the state of a `ReplayBuffer`, oldest first in each ring. A ring's newest record is never live."""
    records = np.concatenate([np.roll(ring["records"], -ring["written"]) for ring in rings])
    rows = np.flatnonzero(records["live"])
    names = [part.name for part in task.observations.parts] + (["action_mask"] if task.has_masks else [])
    return LoggedSteps(
        observations=[records[name][rows] for name in names],
        actions=env_actions(records["action"][rows]),
        ends=~records["live"][rows + 1],
        terminated=records["terminated"][rows],
        rewards=records["reward"][rows],
        next_observations=[records[name][rows + 1] for name in names],
    )
