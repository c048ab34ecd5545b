"""Drawing minibatches from a dataset, for an algorithm that learns from nothing else."""

import hashlib

import numpy as np

from tfrl.common.errors import UsageError
from tfrl.common.types import Nested, State
from tfrl.config.offline import OfflineConfig
from tfrl.data.batches import Transitions
from tfrl.data.dataset import Dataset, as_dataset
from tfrl.data.logged_steps import LoggedSteps, transitions_of
from tfrl.data.minibatches import share_of_minibatch
from tfrl.distributed.communicator import Communicator
from tfrl.envs.task import Task
from tfrl.models.heads import Head
from tfrl.models.networks import Policy


class DatasetSampler:
    """The setting `dataset`, checked against a task. Make it in `Trainer.prepare_training`, as an attribute.

    A checkpoint holds only its hash, so that a run cannot resume on other data.
    """

    def __init__(self, config: OfflineConfig, task: Task, policy: Policy[Head], communicator: Communicator) -> None:
        self._batch_size, self._rank_share = share_of_minibatch(config.batch_size, communicator)
        dataset = as_dataset(config.dataset, "dataset")
        self._steps = transitions_of(dataset, task)
        self._task = task
        self._preprocessor = policy.preprocessor
        self._reward_size = _reward_size(dataset, self._steps)

        digest = hashlib.sha256()
        for array in (*self._steps.observations, *self._steps.actions, self._steps.rewards, self._steps.terminated):
            digest.update(np.ascontiguousarray(array).data)
        self._hash = digest.hexdigest()

    @property
    def observations(self) -> Nested:
        """All of them, raw and nested as the space is."""
        return self._task.observations.join(self._steps.observations)

    @property
    def reward_size(self) -> float:
        """The range of the episodes' returns, for each step of the longest. For shuffled rows, the rewards' spread."""
        return self._reward_size

    def sample(self, rng: np.random.Generator, minibatches: int) -> Transitions:
        """This rank's share of some minibatches, as `[minibatch, batch, ...]`. Actions are the environment's."""
        task = self._task
        steps = self._steps.select(rng.integers(len(self._steps.rewards), size=(minibatches, self._batch_size)))
        return Transitions(
            observations=self._preprocessor.as_inputs(task.observations.join(steps.observations)),
            actions=task.actions.join(steps.actions),
            rewards=steps.rewards,
            next_observations=self._preprocessor.as_inputs(task.observations.join(steps.next_observations)),
            terminated=steps.terminated,
            action_masks=steps.observations[-1] if task.has_masks else None,
            next_action_masks=steps.next_observations[-1] if task.has_masks else None,
            rank_share=self._rank_share,
        )

    def state(self) -> State:
        """The dataset's hash."""
        return self._hash

    def load_state(self, state: State) -> None:
        """Refuse the checkpoint of a run on other data."""
        if state != self._hash:
            raise UsageError("The dataset has changed since this run began. Start a new run, with init_from=RUN.")


def _reward_size(dataset: Dataset, steps: LoggedSteps) -> float:
    lengths = np.diff(np.flatnonzero(dataset.ends), prepend=-1)
    is_shuffled = steps.ends.sum() > 2 * len(lengths)
    size = steps.rewards.std() if is_shuffled else np.ptp(dataset.returns) / lengths.max()
    # Returns that are all alike say nothing about the size of a reward.
    return float(max(size, 0.1 * np.abs(steps.rewards).mean())) or 1.0
