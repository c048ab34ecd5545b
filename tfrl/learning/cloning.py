"""Behaviour cloning: supervised learning of a dataset's actions."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfrl.common.types import Arrays, Nested
from tfrl.config.base import Config
from tfrl.data.logged_steps import LoggedSteps
from tfrl.distributed.communicator import Communicator
from tfrl.learning.inventory import Inventory
from tfrl.learning.learner import Learner
from tfrl.models.heads import Head
from tfrl.models.networks import Policy
from tfrl.models.off_policy_heads import OffPolicyHead
from tfrl.models.torso import ReplayedTorso
from tfrl.models.windows import Windows
from tfrl.ops.loops import repeat
from tfrl.ops.masked import masked_sum
from tfrl.reporting.recorder import Recorder

#: Unless the passes are given, there are at least so many, and as many as make so many updates.
LEAST_EPOCHS = 10
LEAST_UPDATES = 3000
#: The observation statistics then weigh as this many steps or more, so that later ones move them only slowly.
STATISTICS_STEPS = 100_000
#: A memory is trained on whole episodes, or on pieces of this length if they are longer.
MAX_SEQUENCE_STEPS = 1024
#: One compiled call takes minibatches of about this size in all.
CALL_BYTES = 32 * 2**20


class _Minibatches(NamedTuple):
    """Arrays of `[update, sequence, time, ...]`."""

    observations: Nested
    actions: Arrays
    action_masks: np.ndarray | None
    #: False for padding.
    mask: np.ndarray


class Cloning:
    """Trains a policy by itself, with Adam at a rate that falls to 0. Without memory, a sequence is one step."""

    def __init__(
        self,
        policy: Policy[Head],
        steps: LoggedSteps,
        config: Config,
        epochs: int | None,
        batch_size: int,
        learning_rate: float,
    ) -> None:
        self._policy = policy
        self._steps = steps
        self._has_masks = config.action_masks
        longest = MAX_SEQUENCE_STEPS if policy.state_size else 1
        self._firsts = np.flatnonzero(steps.episode_steps % longest == 0)
        self._lengths = np.diff(self._firsts, append=len(steps.ends))
        self._sequences_per_update = min(max(1, round(batch_size / self._lengths.mean())), len(self._firsts))
        self._updates_per_epoch = math.ceil(len(self._firsts) / self._sequences_per_update)
        self.epochs = epochs or max(LEAST_EPOCHS, math.ceil(LEAST_UPDATES / self._updates_per_epoch))

        schedule = keras.optimizers.schedules.CosineDecay(learning_rate, self.epochs * self._updates_per_epoch)
        self._optimizer = keras.optimizers.Adam(schedule)
        inventory = Inventory({"policy": policy, "cloning_optimizer": self._optimizer})
        inventory.scan()
        self._recorder = Recorder()
        with_clipping = dataclasses.replace(config, max_grad_norm=1.0, clip_per_variable=False)
        self._learner = Learner(with_clipping, inventory, Communicator(), self._recorder)

    def run(self, rng: np.random.Generator, after_epoch: Callable[[int, float], None]) -> list[float]:
        """The mean loss of each pass."""
        step_bytes = sum(array[0].nbytes for array in self._steps.observations)
        update_bytes = step_bytes * self._sequences_per_update * int(self._lengths.max())
        calls = math.ceil(self._updates_per_epoch / max(1, CALL_BYTES // update_bytes))
        shape = (calls, math.ceil(self._updates_per_epoch / calls), self._sequences_per_update)
        losses = []
        for epoch in range(self.epochs):
            for sequences in np.resize(rng.permutation(len(self._firsts)), shape):  # the last is filled from the first
                self._learner.compiler.call(self._learn, (self._gather(sequences),), {})
            self._recorder.flush(steps=0)
            losses.append(self._recorder.totals["cloning_loss"].mean)
            self._recorder.totals = {}
            after_epoch(epoch + 1, losses[-1])
        return losses

    def _gather(self, sequences: np.ndarray) -> _Minibatches:
        times = np.arange(self._lengths.max())
        mask = times < self._lengths[sequences, None]
        steps = self._steps.select(self._firsts[sequences, None] + np.where(mask, times, 0))
        preprocessor = self._policy.preprocessor
        observations = preprocessor.as_inputs(preprocessor.layout.join(steps.observations))
        return _Minibatches(observations, steps.actions, steps.observations[-1] if self._has_masks else None, mask)

    def _learn(self, minibatches: _Minibatches) -> None:
        def step(index: tf.Tensor) -> None:
            batch = tf.nest.map_structure(lambda values: None if values is None else values[index], minibatches)
            self._learner.minimize(lambda: self._loss(batch), self._policy.trainable_variables, self._optimizer)

        repeat(minibatches.mask.shape[0], step)

    def _loss(self, batch: _Minibatches) -> tf.Tensor:
        policy = self._policy
        sequences = batch.mask.shape[0]
        action_masks = None if batch.action_masks is None else _flat(batch.action_masks)
        losses = policy.head.cloning_loss(self._outputs(batch), list(map(_flat, batch.actions)), action_masks)
        # Dividing by the usual size of a minibatch lets a long episode count for more than a short one.
        return masked_sum(losses, _flat(batch.mask)) / np.float32(sequences * self._lengths.mean())

    def _outputs(self, batch: _Minibatches) -> tf.Tensor:
        """The policy's, `[sequence × time, n]`."""
        policy = self._policy
        if not policy.state_size:
            return policy(policy.layout.map(_flat, batch.observations), training=True)
        sequences, length = batch.mask.shape
        state = tf.zeros([sequences, policy.state_size])
        times = tf.broadcast_to(tf.range(length), [sequences, length])
        if isinstance(policy.torso, ReplayedTorso) and isinstance(policy.head, OffPolicyHead):
            actions = policy.head.from_environment(list(map(_flat, batch.actions)))
            actions = tf.reshape(actions, [sequences, length, *actions.shape[1:]])
            return policy(Windows(batch.observations, actions, times, state))
        return _flat(policy.output_layer(policy.features(batch.observations, times == 0, state)))


def _flat(values: tf.Tensor) -> tf.Tensor:
    """`[sequence, time, ...]` as `[sequence × time, ...]`."""
    return tf.reshape(values, [-1, *values.shape[2:]])
