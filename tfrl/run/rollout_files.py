"""Keeping the sampled episodes with a run."""

from pathlib import Path

import numpy as np

from tfrl.acting.agent import Agent
from tfrl.common.files import make_folder, replacing
from tfrl.data.batches import Rollout
from tfrl.distributed.communicator import Communicator


def save_rollout(run: Path, steps: int, agent: Agent, batch: Rollout, communicator: Communicator) -> None:
    """Write all ranks' rollout as `episodes/step-N.npz`, with an `[environment, time, ...]` array for each name."""
    arrays = {name: getattr(batch, name) for name in ("rewards", "terminated", "truncated", "mask", "episode_steps")}
    arrays |= {part.name: part.pick(batch.actions) for part in agent.actions.parts}
    for part in agent.observations.parts:
        arrays |= {part.name: part.pick(batch.observations), f"next_{part.name}": part.pick(batch.next_observations)}
    if shares := communicator.gather(arrays):
        make_folder(run / "episodes")
        with replacing(run / "episodes" / f"step-{steps:012d}.npz") as file:
            np.savez_compressed(
                file, allow_pickle=False, **{name: np.concatenate([share[name] for share in shares]) for name in arrays}
            )
