"""The one graph that acts, for the collector, `predict` and the export alike."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.common.errors import NumericalError
from tfrl.common.variables import read
from tfrl.models.networks import Network, Policy

Tensors = dict[str, tf.Tensor]


class Agent:
    """A pure function of weights, raw observations, state and noise.

    A critic with a memory of its own is stepped beside the policy, so that one `state` serves both.
    """

    def __init__(self, policy: Policy, remembering_critic: Network | None, masked: bool) -> None:
        self.policy, self.head, self.critic = policy, policy.head, remembering_critic
        self.observations, self.actions = policy.preprocessor.layout, policy.head.layout
        self.masked = masked
        self.state_size = policy.state_size + (0 if self.critic is None else self.critic.state_size)

    @property
    def networks(self) -> list[Network]:
        return [self.policy] if self.critic is None else [self.policy, self.critic]

    @property
    def input_dtypes(self) -> list[np.dtype]:
        """Those of the observation's parts, and of the action mask if there is one."""
        return self.policy.preprocessor.dtypes + ([np.dtype(bool)] if self.masked else [])

    def specs(self, resized: bool = False, mask: bool = True) -> dict[str, tf.TensorSpec]:
        """The inputs, by name and in order: the observation's parts, the action mask and the state."""
        shapes: dict[str, Any] = {
            part.name: (part.stored_shape if resized else part.shape, dtype)
            for part, dtype in zip(self.observations.parts, self.policy.preprocessor.dtypes, strict=True)
        }
        if self.masked and mask:
            shapes["action_mask"] = ([self.actions.mask_size], tf.bool)
        if self.state_size:
            shapes["state"] = ([self.state_size], tf.float32)
        return {name: tf.TensorSpec([None, *shape], dtype, name) for name, (shape, dtype) in shapes.items()}

    def observation(self, inputs: Tensors) -> Any:
        return self.observations.join([inputs[part.name] for part in self.observations.parts])

    def policy_state(self, state: Any) -> Any:
        return state if self.critic is None else state[:, : self.policy.state_size]

    def critic_state(self, state: Any) -> Any:
        return state if self.critic is None else state[:, self.policy.state_size :]

    def act(self, inputs: Tensors, noise: tf.Tensor) -> tuple[list[tf.Tensor], list[tf.Tensor], Any]:
        """The action's parts for the environment, its parts as batches store them, and the next state."""
        observation, state = self.observation(inputs), inputs.get("state")
        outputs, next_state = self.policy.step(observation, self.policy_state(state))
        if self.critic is not None:
            next_state = tf.concat([next_state, self.critic.step(observation, self.critic_state(state))[1]], -1)
        stored = self.head.act(outputs, noise, inputs.get("action_mask"))
        return self.head.for_environment(stored), stored, next_state


def float_weights(models: Sequence[keras.Layer]) -> list[keras.Variable]:
    """The float32 weights of some models, each once."""
    unique = {id(weight): weight for model in models for weight in model.weights if weight.dtype == "float32"}
    return list(unique.values())


def check_weights_are_finite(models: Sequence[keras.Layer], consequence: str) -> None:
    """A discrete policy with NaN weights would go on choosing its first action without a sign."""
    for weight in float_weights(models):
        if not np.isfinite(read(weight)).all():
            raise NumericalError(f"The weight {weight.path} holds NaN or infinity, so {consequence}.")


def with_weights(weights: Sequence[keras.Variable], values: Sequence[Any], function: Callable[[], Any]) -> Any:
    """Call `function` as if `weights` had these `values`."""
    with keras.StatelessScope(list(zip(weights, values, strict=True)), initialize_variables=False):
        return function()
