"""Running a network over a rollout once, however many losses and statistics ask for its outputs."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Self

import keras
import tensorflow as tf

from tfrl.data.batches import Rollout
from tfrl.models.networks import Network


class FeatureCache:
    """What is known within `Trainer.fixed_weights`. XLA would not merge two equal loops by itself."""

    def __init__(self) -> None:
        #: The features of torsos, and the outputs of networks. `None` while weights may change.
        self._entries: list[tuple[tuple[object, ...], tf.Tensor]] | None = None

    @contextlib.contextmanager
    def open(self) -> Iterator[Self]:
        """Remember results within this context."""
        self._entries = []
        try:
            yield self
        finally:
            self._entries = None

    def put_features(self, network: Network, batch: Rollout, features: tf.Tensor) -> None:
        """Supply the features of a network's torso, which were computed in another way with the same weights."""
        self._remembered(network.torso, batch, lambda: features)

    def put_outputs(self, network: Network, batch: Rollout, outputs: tf.Tensor) -> None:
        """The same for a network's outputs."""
        self._remembered(network, batch, lambda: outputs)

    def outputs(self, network: Network, batch: Rollout, state: tf.Tensor | None) -> tf.Tensor:
        """The outputs for a batch, from the cache or else from the network, whose memory starts at `state`."""

        def features() -> tf.Tensor:
            return network.features(batch.observations, batch.starts, state)

        return self._remembered(
            network, batch, lambda: network.output_layer(self._remembered(network.torso, batch, features))
        )

    def _remembered(self, layer: keras.Layer, batch: Rollout, compute: Callable[[], tf.Tensor]) -> tf.Tensor:
        wanted = (layer, batch.observations, batch.episode_steps, batch.state)
        for key, value in self._entries or ():
            if all(ours is theirs for ours, theirs in zip(key, wanted, strict=True)):
                return value
        value = compute()
        if self._entries is not None:
            self._entries.append((wanted, value))
        return value
