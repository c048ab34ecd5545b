"""Running a torso over a rollout once, however many losses and statistics ask for its features."""

import contextlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfrl.models.networks import Network


class FeatureCache:
    """Remembers features, but only within `open`, where no weight may change. XLA does not merge equal loops."""

    def __init__(self) -> None:
        self._known: list[tuple[tuple[Any, ...], tf.Tensor]] | None = None

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        self._known = []
        try:
            yield
        finally:
            self._known = None

    def put(self, network: Network, batch: Any, features: tf.Tensor) -> None:
        if self._known is not None:
            self._known.append((_key(network, batch), features))

    def get(self, network: Network, batch: Any, state: Any) -> tf.Tensor:
        for key, features in self._known or ():
            if all(ours is theirs for ours, theirs in zip(key, _key(network, batch), strict=True)):
                return features
        features = network.features(batch.observations, batch.starts, state)
        self.put(network, batch, features)
        return features


def _key(network: Network, batch: Any) -> tuple[Any, ...]:
    return network.torso, batch.observations, batch.episode_steps, batch.state
