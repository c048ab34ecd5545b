"""Running a torso over a rollout once, however many losses and statistics ask for its features."""

import contextlib
from collections.abc import Iterator
from typing import Self

import tensorflow as tf

from tfrl.data.batches import Rollout
from tfrl.models.networks import Network


class FeatureCache:
    """The features that are known within `Trainer.fixed_weights`. XLA would not merge two equal loops by itself."""

    def __init__(self) -> None:
        #: `None` while weights may change.
        self._entries: list[tuple[tuple[object, ...], tf.Tensor]] | None = None

    @contextlib.contextmanager
    def open(self) -> Iterator[Self]:
        """Remember features within this context."""
        self._entries = []
        try:
            yield self
        finally:
            self._entries = None

    def put(self, network: Network, batch: Rollout, features: tf.Tensor) -> None:
        """Supply features that were computed in another way, with the same weights."""
        if self._entries is not None:
            self._entries.append((_key(network, batch), features))

    def get(self, network: Network, batch: Rollout, state: tf.Tensor | None) -> tf.Tensor:
        """The features for a batch, from the cache or else from the network, whose memory starts at `state`."""
        wanted = _key(network, batch)
        for key, features in self._entries or ():
            if all(ours is theirs for ours, theirs in zip(key, wanted, strict=True)):
                return features
        features = network.features(batch.observations, batch.starts, state)
        self.put(network, batch, features)
        return features


def _key(network: Network, batch: Rollout) -> tuple[object, ...]:
    return network.torso, batch.observations, batch.episode_steps, batch.state
