"""Keeping the sampled episodes with a run."""

import numpy as np

from tfrl.common.files import make_folder, replacing
from tfrl.data.batches import Rollout
from tfrl.distributed.communicator import Communicator
from tfrl.envs.task import Task
from tfrl.run.folder import RunFolder


def write_rollout(run_dir: str, steps: int, batch: Rollout, task: Task, communicator: Communicator) -> None:
    """Write `episodes/step-N.npz`, with `[environment, time, ...]` arrays. Every rank calls this with its own rows."""
    arrays = {name: getattr(batch, name) for name in ("rewards", "terminated", "truncated", "mask", "episode_steps")}
    for part in task.actions.parts:
        arrays[part.name] = part.pick(batch.actions)
    for part in task.observations.parts:
        arrays[part.name] = part.pick(batch.observations)
        arrays[f"next_{part.name}"] = part.pick(batch.next_observations)
    if shares := communicator.gather(arrays):
        joined = {name: np.concatenate([share[name] for share in shares]) for name in arrays}
        folder = RunFolder(run_dir).path / "episodes"
        make_folder(folder)
        with replacing(folder / f"step-{steps:012d}.npz") as file:
            np.savez_compressed(file, allow_pickle=False, **joined)
