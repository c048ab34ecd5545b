"""The one graph that acts, for the collector, `predict` and the export alike."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfrl.acting.inputs import InputFormat
from tfrl.common.types import Arrays, Nested, Tensors
from tfrl.common.variables import read
from tfrl.models.heads import Head
from tfrl.models.layers import float_weights
from tfrl.models.networks import Network, Policy


class Decision(NamedTuple):
    """What an agent does for a batch of observations."""

    #: The parts of the action as the environment takes them.
    env_actions: list[tf.Tensor]
    #: The parts of the action as batches store them.
    actions: list[tf.Tensor]
    #: `None` without memory.
    next_state: tf.Tensor | None


class Agent:
    """Acting, as a pure function of weights, raw observations, memory and noise. `Trainer.signatures` gets it.

    Critics with memories of their own are stepped beside the policy, so that one `state` holds all memories.
    """

    def __init__(self, policy: Policy[Head], recurrent_critics: Sequence[Network], masked: bool) -> None:
        self.policy = policy
        self.head = policy.head
        #: The layouts of the two spaces.
        self.observations = policy.preprocessor.layout
        self.actions = policy.head.layout
        self.masked = masked
        self.networks: list[Network] = [policy, *recurrent_critics]
        self.state_size = sum(network.state_size for network in self.networks)

    @functools.cached_property
    def weights(self) -> list[keras.Variable]:
        """Those of which an actor has a copy."""
        return float_weights(self.networks)

    def current_weights(self) -> Arrays:
        """A copy of their values."""
        return list(map(read, self.weights))

    @property
    def input_dtypes(self) -> list[np.dtype]:
        """Those of the observation's parts, and of the action mask if there is one."""
        mask_dtypes = [np.dtype(bool)] if self.masked else []
        return self.policy.preprocessor.dtypes + mask_dtypes

    @property
    def input_format(self) -> InputFormat:
        """What a reader of users' inputs must know."""
        return InputFormat(self.policy.preprocessor.dtypes, self.state_size)

    @property
    def has_critic_keys(self) -> bool:
        """Whether some parts of an observation are for critics only."""
        return self.policy.layout is not self.observations

    def for_inference(self) -> "Agent":
        """The agent of `predict` and the export. They do not take the critic's keys, so they cannot step its memory."""
        return Agent(self.policy, [], self.masked) if self.has_critic_keys else self

    def input_specs(
        self, resized: bool = False, with_mask: bool = True, with_critic_keys: bool = True
    ) -> dict[str, tf.TensorSpec]:
        """The inputs, by name and in order: the observation's parts, the action mask and the state."""
        specs = {}
        for part, dtype in zip(self.observations.parts, self.policy.preprocessor.dtypes, strict=True):
            if not with_critic_keys and part not in self.policy.layout.parts:
                continue
            shape = part.stored_shape if resized else part.shape
            specs[part.name] = tf.TensorSpec([None, *shape], dtype, part.name)
        if self.masked and with_mask:
            specs["action_mask"] = tf.TensorSpec([None, self.actions.mask_size], tf.bool, "action_mask")
        if self.state_size:
            specs["state"] = tf.TensorSpec([None, self.state_size], tf.float32, "state")
        return specs

    def action_specs(self) -> dict[str, tf.TensorSpec]:
        """The parts of an action as the environment takes it, for a signature with actions among its inputs."""
        return {part.name: tf.TensorSpec([None, *part.shape], part.dtype, part.name) for part in self.actions.parts}

    def observation_in(self, inputs: Tensors) -> Nested:
        """The nested observation among a signature's inputs. A part that it does not take is `None`."""
        return self.observations.join([inputs.get(part.name) for part in self.observations.parts])

    def act(self, inputs: Tensors, noise: tf.Tensor) -> Decision:
        """Decide on the inputs that `input_specs` names. Zero noise gives the deterministic action."""
        observation = self.observation_in(inputs)
        state = inputs.get("state")
        outputs, next_state = self.policy.step(observation, self.policy.own_state(state))
        actions = self.head.act(outputs, noise, inputs.get("action_mask"))
        if self.state_size:
            states = [self.policy.torso.with_action(next_state, actions)]
            for critic in self.networks[1:]:
                critic_state = critic.torso.next_state(critic.prepare(observation), critic.own_state(state))
                states.append(critic.torso.with_action(critic_state, actions))
            next_state = tf.concat(states, -1)
        return Decision(self.head.for_environment(actions), actions, next_state)
