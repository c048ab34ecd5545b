"""Keeping the sampled episodes with a run."""

import numpy as np

from tfrl.common.files import make_folder, replacing
from tfrl.common.stateful import Stateless
from tfrl.data.batches import Rollout
from tfrl.distributed.communicator import Communicator
from tfrl.envs.task import Task
from tfrl.run.folder import RunFolder


class RolloutFiles(Stateless):
    """Writes rollouts as `episodes/step-N.npz`, with an `[environment, time, ...]` array for each name."""

    def __init__(self, run_dir: str, task: Task, communicator: Communicator) -> None:
        self._folder = RunFolder(run_dir).path / "episodes"
        self._task = task
        self._communicator = communicator

    def write(self, batch: Rollout, steps: int) -> None:
        """Every rank calls this with its own rows."""
        arrays = {
            name: getattr(batch, name) for name in ("rewards", "terminated", "truncated", "mask", "episode_steps")
        }
        for part in self._task.actions.parts:
            arrays[part.name] = part.pick(batch.actions)
        for part in self._task.observations.parts:
            arrays[part.name] = part.pick(batch.observations)
            arrays[f"next_{part.name}"] = part.pick(batch.next_observations)
        if shares := self._communicator.gather(arrays):
            joined = {name: np.concatenate([share[name] for share in shares]) for name in arrays}
            make_folder(self._folder)
            with replacing(self._folder / f"step-{steps:012d}.npz") as file:
                np.savez_compressed(file, allow_pickle=False, **joined)
