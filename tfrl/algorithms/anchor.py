"""Holding a cloned policy in place while its critics are still untrained."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.common.types import Arrays, State
from tfrl.common.variables import read
from tfrl.config.off_policy import OffPolicyConfig
from tfrl.data.batches import Transitions
from tfrl.models.layers import float_weights, weights_replaced
from tfrl.models.networks import Policy
from tfrl.models.off_policy_heads import OffPolicyHead


class Pull(NamedTuple):
    """What a compiled update needs of an anchor."""

    weights: Arrays
    #: From 1 down to 0.
    strength: np.float32

    def loss(self, policy: Policy[OffPolicyHead], batch: Transitions) -> tf.Tensor:
        """The loss of cloning what the policy did with those weights, on the replay's observations."""
        head = policy.head
        with weights_replaced(float_weights([policy]), self.weights):
            cloned = head.finish(head.propose(policy(batch.observations)), batch.action_masks)
        losses = head.cloning_loss(policy(batch.observations), head.for_environment([cloned]), batch.action_masks)
        return self.strength * batch.mean(losses)


class Anchor:
    """The policy's weights as they were cloned, if they were."""

    def __init__(self) -> None:
        self._weights: Arrays = []
        self._first_step = 0

    def drop_at(self, policy: Policy[OffPolicyHead], steps: int) -> None:
        self._weights = list(map(read, float_weights([policy])))
        self._first_step = steps

    def pull(self, steps: int, config: OffPolicyConfig) -> Pull | None:
        """It fades over `cloning_steps`, or else over the rest of the budget."""
        last_step = config.total_steps if config.cloning_steps is None else self._first_step + config.cloning_steps
        if not self._weights or steps >= last_step:
            return None
        return Pull(self._weights, np.float32((last_step - steps) / (last_step - self._first_step)))

    def state(self) -> State:
        return {"weights": self._weights, "first_step": self._first_step}

    def load_state(self, state: State) -> None:
        self._weights = state["weights"]
        self._first_step = state["first_step"]
