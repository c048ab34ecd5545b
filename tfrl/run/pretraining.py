"""`Trainer.pretrain`: checking its arguments, and cloning on one rank."""

import math

from tfrl.common.streams import Stream, generator
from tfrl.config.base import Config
from tfrl.config.fields import Setting, read_count, read_optional_count
from tfrl.config.limits import MAX_BATCH_STEPS, MAX_REPEATS
from tfrl.data.dataset import as_dataset
from tfrl.data.logged_steps import steps_of
from tfrl.distributed.communicator import Communicator
from tfrl.envs.task import Task
from tfrl.learning.cloning import STATISTICS_STEPS, Cloning
from tfrl.models.heads import Head
from tfrl.models.networks import Policy

#: How many lines of progress are printed.
LINES = 5
_LEARNING_RATE = Setting("learning_rate", float, optional=False, default=None, above=0)


def clone_dataset(
    policy: Policy[Head],
    source: object,
    task: Task,
    config: Config,
    communicator: Communicator,
    epochs: int | None,
    batch_size: int,
    learning_rate: float,
) -> list[float]:
    """Every rank fits the statistics and gets the losses. Only rank 0's policy is trained."""
    epochs = read_optional_count("epochs", epochs, high=MAX_REPEATS)
    batch_size = read_count("batch_size", batch_size, high=MAX_BATCH_STEPS)
    learning_rate = _LEARNING_RATE.read(learning_rate)
    with communicator.together():
        dataset = as_dataset(source, "pretrain")
        steps = steps_of(dataset, task, needs_episodes=bool(policy.state_size))
    policy.preprocessor.fit(task.observations.join(steps.observations), STATISTICS_STEPS)

    def clone() -> list[float]:
        cloning = Cloning(policy, steps, config, epochs, batch_size, learning_rate)

        def show(epoch: int, loss: float) -> None:
            if config.verbose and (epoch % math.ceil(cloning.epochs / LINES) == 0 or epoch == cloning.epochs):
                print(f"{epoch:>{len(str(cloning.epochs))}} / {cloning.epochs} passes  loss {loss:.4g}", flush=True)

        if config.verbose:
            print(f"Cloning a {str(dataset).replace('Dataset', 'dataset')}.", flush=True)
        return cloning.run(generator(config.seed, Stream.CLONING), show)

    return communicator.on_root(clone)
