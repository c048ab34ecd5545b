"""Assembling networks from the settings."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.common.streams import GLOBAL_GENERATORS_LOCK, separate_global_generators
from tfrl.config.off_policy import OffPolicyConfig
from tfrl.envs.spaces import Layout
from tfrl.envs.trials import is_trial_space
from tfrl.models.encoders import Encoder, dense_layers, orthogonal
from tfrl.models.heads import Head
from tfrl.models.keyed import Keyed, WithKey
from tfrl.models.memory import Gated, Memory, Recurrent
from tfrl.models.networks import DiscreteQFunction, Duelling, Network, Policy, QFunction, Torso
from tfrl.models.popart import Affine
from tfrl.models.preprocessor import Preprocessor
from tfrl.models.snail import Snail
from tfrl.models.unit_heads import GreedyHead, UnitHead
from tfrl.models.user_models import Own, copy_weights, make_independent


@contextlib.contextmanager
def seeded_layers(seed: int) -> Iterator[None]:
    """Seed the layers made within. Keras draws their seeds from `random`, whose state is put back."""
    with GLOBAL_GENERATORS_LOCK, separate_global_generators(seed), warnings.catch_warnings():
        # Layers without a `build` method are built by their first call, as intended.
        warnings.filterwarnings("ignore", "`build\\(\\)` was called on layer")
        yield


def check_keras_computes_in_float32() -> None:
    if (floatx := keras.config.floatx()) != "float32":
        raise UsageError(f'tfrl computes in float32, not {floatx}. Call keras.config.set_floatx("float32") first.')
    if (policy := keras.config.dtype_policy().name) != "float32":
        raise UsageError(
            f'tfrl computes in float32, not {policy}. Call keras.config.set_dtype_policy("float32") first.'
        )


class NetworkFactory:
    """Makes built networks that share one preprocessor."""

    def __init__(self, config: Any, observations: Layout, actions: Layout, episode_bound: int | None) -> None:
        check_keras_computes_in_float32()
        self.config, self.episode_bound = config, episode_bound
        self.preprocessor = Preprocessor(
            observations, config.normalize_observations, config.observation_clip, config.float64_observations
        )
        self._off_policy = isinstance(config, OffPolicyConfig)
        self._trial = is_trial_space(observations.space)
        self._example = self.preprocessor.example()
        self._seen = self._example["observation"] if self._trial else self._example
        inner = observations.space["observation"] if self._trial else observations.space  # type: ignore[index]
        self._own = {
            role: Own(role, setting, (inner if role == "encoder" else observations.space, actions.space))
            for role in ("policy", "critic", "encoder", "sequence_model")
            if (setting := getattr(config, role, None)) not in (None, "gru", "lstm", "snail")
        }
        sets_images = config.image_size or config.image_padding or config.image_model != "nature"
        if sets_images and not any(part.is_image for part in observations.parts):
            raise UsageError(f"image_size, image_model and image_padding need uint8 images, not {observations.space}.")

    def policy(self, head: Head, first: bool = True) -> Policy:
        """A policy. Only the `first` is made of the user's own model, and the rest of copies."""
        if "policy" in self._own:
            torso, layer = (
                self._complete("policy", first, self._example, head.size, head.meaning),
                keras.layers.Identity(),
            )
        else:
            torso, layer = self._torso(getattr(self.config, "policy_l2", 0.0)), self._output(head.size, 0.01)
        return self._built(Policy(self.preprocessor, torso, layer, head))

    def critic(self, torso: Torso | None = None) -> Network:
        """A network of values, on a `torso` of its own unless one is given."""
        return self._built(Network(self.preprocessor, *self._critic_parts(1, "the value", True, torso)))

    def policy_of(self, critic: Network, head: UnitHead) -> Policy:
        """The policy that goes with a Q function. For discrete actions it is made of that critic's own layers."""
        if isinstance(critic, DiscreteQFunction):
            return Policy(self.preprocessor, critic.torso, critic.output_layer, head)
        return self.policy(head)

    def separate_twins(self, critics: list[Network]) -> None:
        for twin in critics[1:] if "critic" in self._own else ():
            make_independent(twin.torso, critics[0].torso)

    def q_function(self, head: UnitHead, first: bool = True) -> Network:
        """A critic of observations and actions or, for discrete actions, with an output for each."""
        if isinstance(head, GreedyHead):
            return self._built(
                DiscreteQFunction(self.preprocessor, *self._critic_parts(head.size, head.meaning, first))
            )
        actions, own = tf.zeros([2, head.width]), "critic" in self._own
        if own:
            torso, layer = self._complete("critic", first, [self._example, actions], 1, "Q"), self._rescaler()
        else:
            torso, layer = self._torso(self.config.critic_l2, self.config.action_layer), self._output(1, 1.0)
            layer(torso.step(self._example, actions=actions)[0])
        return QFunction(self.preprocessor, torso, layer, own)

    def _critic_parts(self, size: int, meaning: str, first: bool, torso: Torso | None = None) -> tuple[Torso, Any]:
        """The torso and the output layer of a critic of observations alone."""
        if "critic" in self._own:
            return self._complete("critic", first, self._example, size, meaning), self._rescaler()
        torso = self._torso(getattr(self.config, "critic_l2", 0.0)) if torso is None else torso
        duelling = getattr(self.config, "duelling", False)
        return torso, self._output(size + 1, 1.0, Duelling) if duelling else self._output(size, 1.0)

    def _complete(self, role: str, first: bool, inputs: Any, size: int, meaning: str) -> Torso:
        own = self._own[role]
        model = own.original() if first else own.fresh()
        own.check_size(model, inputs, size, meaning)
        return Torso(model)

    def _torso(self, l2: float, before_action: int = 0) -> Torso:
        config, own = self.config, None
        if "encoder" in self._own:
            own = self._own["encoder"].copy(self._seen)
            self._own["encoder"].call(own, self._seen)
        early = getattr(config, "encoder_sizes", config.hidden_sizes[:before_action])
        early, late = (
            dense_layers(sizes, config, l2, self._off_policy) for sizes in (early, config.hidden_sizes[before_action:])
        )
        encoder, memory = Encoder(self.preprocessor.layout, config, own, self._trial, l2), self._memory()
        if self._trial and isinstance(memory, Gated) and config.keyed_memory:
            early, memory = [WithKey(early, memory.units, encoder.outcome_size)], Keyed(memory)
        return Torso(encoder, early, memory, late)

    def _memory(self) -> Memory | None:
        kind = getattr(self.config, "sequence_model", None)
        if kind is None:
            return None
        if "sequence_model" in self._own:
            own = self._own["sequence_model"]
            cell = own.fresh()
            if own.original().weights and not cell.weights:
                if not own.original().built:
                    raise UsageError(
                        "Your sequence_model has some weights but is not built. Call its build method first."
                    )
                cell.build_from_config(own.original().get_build_config())
                copy_weights(own.original(), cell)
            return Recurrent(cell)
        if kind != "snail":
            return Gated(kind, self.config.sequence_units, min(self.episode_bound or 100, 100))
        if self.episode_bound is None:
            raise UsageError(
                "SNAIL needs a bound on an episode's length, and this environment has none. Set max_episode_steps."
            )
        return Snail(self.episode_bound, max(1, self.config.sequence_units // 4))

    def _output(self, size: int, gain: float, kind: type = keras.layers.Dense) -> keras.Layer:
        if limit := getattr(self.config, "output_init", None):
            return kind(size, kernel_initializer=keras.initializers.RandomUniform(-limit, limit))
        if self._off_policy:
            return kind(size, kernel_initializer=keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform"))
        return kind(size, kernel_initializer=orthogonal(gain))

    def _rescaler(self) -> keras.Layer:
        return Affine() if self.config.popart else keras.layers.Identity()

    def _built(self, network: Any) -> Any:
        network.output_layer(network.torso.step(self._example, np.zeros((2, network.state_size), np.float32))[0])
        return network
