"""Assembling networks from the settings."""

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Iterator
from typing import TypeVar, cast

import keras
import numpy as np
import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.common.streams import GLOBAL_GENERATORS_LOCK, separate_global_generators
from tfrl.common.types import Nested
from tfrl.config.base import Config
from tfrl.config.optional import OptionalSettings
from tfrl.config.references import find
from tfrl.envs.spaces import Layout
from tfrl.envs.task import Task
from tfrl.envs.trials import is_trial_space
from tfrl.models.encoders import Encoder, dense_layers, kernel_options
from tfrl.models.heads import Head
from tfrl.models.keyed import KeyedMemory, WithKey
from tfrl.models.layers import copy_weights
from tfrl.models.memory import GatedMemory, Memory, RecurrentMemory
from tfrl.models.networks import (
    ActionValues,
    Critic,
    DiscreteQFunction,
    Duelling,
    Network,
    Policy,
    QFunction,
    UserQFunction,
)
from tfrl.models.off_policy_heads import GreedyHead, OffPolicyHead
from tfrl.models.popart import Affine
from tfrl.models.preprocessor import Preprocessor
from tfrl.models.snail import Snail
from tfrl.models.torso import ReplayedTorso, Torso
from tfrl.models.user_models import UserModel, build_like, clone, make_independent
from tfrl.models.value_heads import ValueHead

HeadT = TypeVar("HeadT", bound=Head)
LayerT = TypeVar("LayerT", bound=keras.Layer)
NetworkT = TypeVar("NetworkT", bound=Network)
#: The gains of orthogonal output layers. A policy starts close to uniform.
POLICY_GAIN = 0.01
CRITIC_GAIN = 1.0
#: The most steps for which a GRU's or an LSTM's units start out remembering.
MAX_MEMORY_HORIZON = 100


@contextlib.contextmanager
def seeded_layers(seed: int) -> Iterator[None]:
    """Seed the layers made within. Keras draws their seeds from `random`, whose state is put back."""
    with GLOBAL_GENERATORS_LOCK, separate_global_generators(seed), warnings.catch_warnings():
        # Layers without a `build` method are built by their first call, as intended.
        warnings.filterwarnings("ignore", "`build\\(\\)` was called on layer")
        yield


class NetworkFactory:
    """Makes the networks that the settings describe, for `Trainer.build_networks`.

    They are built, take raw observations, and share one set of observation statistics. Where the user has
    supplied a `policy`, a `critic`, an `encoder` or a `sequence_model`, they are made of that.
    """

    def __init__(self, config: Config, task: Task) -> None:
        _check_keras_computes_in_float32()
        #: The spaces and limits of the environment.
        self.task = task
        self._config = config
        self._optional = OptionalSettings.of(config)
        self._preprocessor = Preprocessor(
            task.observations, config.normalize_observations, config.observation_clip, config.float64_observations
        )
        self._example = self._preprocessor.example()
        self._user_policy = self._user_model("policy", config.policy, task.policy_observations)
        self._user_critic = self._user_model("critic", self._optional.critic, task.observations)
        layouts = dict.fromkeys([task.observations, task.policy_observations])
        self._user_encoders = {layout: self._user_model("encoder", config.encoder, layout) for layout in layouts}
        if task.critic_paths and isinstance(find(config.encoder, "encoder"), keras.Layer):
            raise UsageError(
                "With critic_keys the policy and the critic have different inputs, so one encoder cannot suit both. "
                "Pass a function of the observation and action spaces that builds it."
            )
        is_built_in_memory = self._optional.sequence_model in ("gru", "lstm", "snail")
        self._user_cell = (
            None
            if is_built_in_memory
            else self._user_model("sequence_model", self._optional.sequence_model, task.observations)
        )
        #: Each network made so far, with a function that makes another like it.
        self._recipes: list[tuple[Network, Callable[[], Network]]] = []
        sets_images = config.image_size or config.image_padding or config.image_model != "nature"
        if sets_images and not any(part.is_image for part in task.observations.parts):
            raise UsageError(
                f"image_size, image_model and image_padding need uint8 images, not {task.observation_space}."
            )

    def policy(self, head: HeadT) -> Policy[HeadT]:
        """A policy with the outputs that `head` takes."""
        policy = self._policy(head, use_original=True)
        return self._remember(policy, lambda: self._policy(self._head_like(head), use_original=False))

    def value_function(self, value_head: ValueHead, torso: Torso | None = None) -> Critic:
        """A critic of observations. Pass `policy.torso` for one that shares all but its output layer."""
        critic = self._value_function(value_head, torso, use_original=True)
        critic.state_start = -critic.state_size
        return self._remember(critic, lambda: self._value_function(value_head, None, use_original=False))

    def q_functions(self, head: OffPolicyHead, value_head: ValueHead, count: int = 1) -> list[QFunction]:
        """`count` independent critics of observations and actions. With a `GreedyHead`, each has a Q per action."""

        def make_another() -> QFunction:
            return self._q_function(head, value_head, use_original=False)

        first = self._q_function(head, value_head, use_original=True)
        twins = [make_another() for _ in range(count - 1)]
        if self._user_critic is not None:
            for twin in twins:
                make_independent(twin.torso, first.torso)
        critics = [first, *twins]
        for index, critic in enumerate(critics):
            critic.state_start = (index - count) * critic.state_size
        return [self._remember(critic, make_another) for critic in critics]

    def greedy_policy(self, critic: Critic, head: GreedyHead) -> Policy[GreedyHead]:
        """The policy that takes the action with the largest Q. It is made of the critic's own layers."""
        if self.task.critic_paths:
            raise UsageError("This policy is its critic, so it would see the critic_keys too. Remove them.")
        output_layer = ActionValues(critic) if critic.value_head.shape else critic.output_layer
        policy = Policy(self._preprocessor, critic.torso, output_layer, head)
        return self._remember(policy, lambda: self.greedy_policy(self.another(critic), head))

    def another(self, model: LayerT) -> LayerT:
        """A built model of the same architecture with new weights, for one of this factory's or any other."""
        for network, make_another in self._recipes:
            if network is model:
                twin = make_another()
                twin.state_start = network.state_start
                return cast(LayerT, twin)
        copy = clone(model, "model")
        build_like(model, copy, "model")
        return copy

    def _remember(self, network: NetworkT, make_another: Callable[[], Network]) -> NetworkT:
        self._recipes.append((network, make_another))
        return network

    def _user_model(self, setting: str, source: object, layout: Layout) -> UserModel | None:
        if source is None:
            return None
        space = layout.space
        if setting == "encoder" and is_trial_space(space):
            space = space["observation"]
        return UserModel(setting, source, space, self.task.action_space)

    def _head_like(self, head: Head) -> Head:
        return type(head)(head.layout, self._config) if head.weights else head

    def _policy(self, head: HeadT, use_original: bool) -> Policy[HeadT]:
        layout = self.task.policy_observations
        example = self._preprocessor.example(layout)
        if self._user_policy is not None:
            torso = _user_torso(self._user_policy, use_original, example, head.size, head.meaning)
            output_layer = keras.layers.Identity()
        else:
            torso = self._torso(layout, self._config.hidden_sizes, self._optional.policy_l2, head)
            output_layer = self._output_layer(head.size, POLICY_GAIN)
        _build(torso, output_layer, example)
        return Policy(self._preprocessor, torso, output_layer, head, layout)

    def _value_function(self, value_head: ValueHead, torso: Torso | None, use_original: bool) -> Critic:
        if self._user_critic is not None:
            torso = _user_torso(self._user_critic, use_original, self._example, 1, "the value")
            output_layer = self._layer_for_popart()
        else:
            torso = self._critic_torso() if torso is None else torso
            output_layer = self._output_layer(1, CRITIC_GAIN)
        _build(torso, output_layer, self._example)
        return Critic(self._preprocessor, torso, output_layer, value_head)

    def _q_function(self, head: OffPolicyHead, value_head: ValueHead, use_original: bool) -> QFunction:
        if isinstance(head, GreedyHead):
            return self._discrete_q_function(head, value_head, use_original)
        size = math.prod(value_head.shape)
        actions = tf.zeros([2, head.width])
        if self._user_critic is not None:
            torso = _user_torso(self._user_critic, use_original, [self._example, actions], size, value_head.meaning)
            return UserQFunction(self._preprocessor, torso, self._layer_for_popart(), value_head)
        torso = self._critic_torso(head)
        output_layer = self._output_layer(size, CRITIC_GAIN)
        _build(torso, output_layer, self._example, actions)
        return QFunction(self._preprocessor, torso, output_layer, value_head)

    def _discrete_q_function(self, head: GreedyHead, value_head: ValueHead, use_original: bool) -> QFunction:
        value_size = math.prod(value_head.shape)
        size = head.size * value_size
        if self._user_critic is not None:
            meaning = f"for each action in turn, {value_head.meaning}" if value_head.shape else head.meaning
            torso = _user_torso(self._user_critic, use_original, self._example, size, meaning)
            output_layer = self._layer_for_popart()
        else:
            torso = self._critic_torso(head)
            duelling = functools.partial(Duelling, value_size=value_size)
            output_layer = self._output_layer(
                size, CRITIC_GAIN, duelling if self._optional.duelling else keras.layers.Dense
            )
        _build(torso, output_layer, self._example)
        return DiscreteQFunction(self._preprocessor, torso, output_layer, value_head)

    def _critic_torso(self, head: Head | None = None) -> Torso:
        optional = self._optional
        sizes = self._config.hidden_sizes if optional.critic_sizes is None else optional.critic_sizes
        return self._torso(self.task.observations, sizes, optional.critic_l2, head, optional.action_layer)

    def _torso(
        self, layout: Layout, sizes: tuple[int, ...], l2: float, head: Head | None, layers_before_action: int = 0
    ) -> Torso:
        config = self._config
        user_encoder = None
        if source := self._user_encoders[layout]:
            example = self._preprocessor.example(layout)
            user_encoder = source.copy(example["observation"] if self.task.is_trial else example)
        encoder_layers = dense_layers(self._optional.encoder_sizes + sizes[:layers_before_action], config, l2)
        hidden_layers = dense_layers(sizes[layers_before_action:], config, l2)
        encoder = Encoder(self.task, layout, config, user_encoder, l2)
        memory = self._memory()
        if memory is not None and self._optional.sequence_length and isinstance(head, OffPolicyHead):
            return ReplayedTorso(encoder, encoder_layers, memory, hidden_layers, head.width)
        if self._optional.keyed_memory and self.task.is_trial and isinstance(memory, GatedMemory):
            encoder_layers = [WithKey(encoder_layers, memory.units, encoder.outcome_size)]
            memory = KeyedMemory(memory)
        return Torso(encoder, encoder_layers, memory, hidden_layers)

    def _memory(self) -> Memory | None:
        kind = self._optional.sequence_model
        units = self._optional.sequence_units
        time_limit = self.task.time_limit
        if self._user_cell is not None:
            return RecurrentMemory(_copy_of_cell(self._user_cell))
        if kind is None:
            return None
        if kind != "snail":
            return GatedMemory(str(kind), units, min(time_limit or MAX_MEMORY_HORIZON, MAX_MEMORY_HORIZON))
        if time_limit is None:
            raise UsageError(
                "SNAIL needs a bound on an episode's length, and this environment has none. Set max_episode_steps."
            )
        return Snail(time_limit, max(1, units // 4))

    def _output_layer(
        self, size: int, gain: float, layer_class: Callable[..., keras.Layer] = keras.layers.Dense
    ) -> keras.Layer:
        if limit := self._optional.output_init:
            return layer_class(size, kernel_initializer=keras.initializers.RandomUniform(-limit, limit))
        return layer_class(size, **kernel_options(self._config, gain))

    def _layer_for_popart(self) -> keras.Layer:
        """The output layer on top of a user's critic."""
        return Affine() if self._optional.popart else keras.layers.Identity()


def _build(torso: Torso, output_layer: keras.Layer, example: Nested, actions: tf.Tensor | None = None) -> None:
    state = np.zeros((2, torso.state_size), np.float32)
    features, _ = torso.step(example, state, actions)
    output_layer(features)


def _user_torso(source: UserModel, use_original: bool, inputs: Nested, size: int, meaning: str) -> Torso:
    """A user's complete network as a torso. Only one network is made of the original, and the rest of copies."""
    model = source.original() if use_original else source.fresh()
    source.build_complete(model, inputs, size, meaning)
    return Torso(model)


def _copy_of_cell(source: UserModel) -> keras.Layer:
    cell = source.fresh()
    if source.original().weights and not cell.weights:
        build_like(source.original(), cell, "sequence_model")
        copy_weights(source.original(), cell)
    return cell


def _check_keras_computes_in_float32() -> None:
    if (floatx := keras.config.floatx()) != "float32":
        raise UsageError(f'tfrl computes in float32, not {floatx}. Call keras.config.set_floatx("float32") first.')
    if (policy := keras.config.dtype_policy().name) != "float32":
        raise UsageError(
            f'tfrl computes in float32, not {policy}. Call keras.config.set_dtype_policy("float32") first.'
        )
