"""The moving statistics of BatchNormalization layers, which no gradient moves."""

from collections.abc import Collection

import keras
import numpy as np

from tfrl.common.types import Nested
from tfrl.distributed.communicator import Communicator
from tfrl.models.layers import layers_of
from tfrl.models.networks import Network


class BatchNormStatistics:
    def __init__(self, models: Collection[keras.Layer]) -> None:
        self._networks = [model for model in models if isinstance(model, Network) and _batch_norms(model)]
        layers = _batch_norms(*models)
        self._weights = [weight for layer in layers for weight in (layer.moving_mean, layer.moving_variance)]

    def observe(self, observations: Nested, mask: np.ndarray) -> None:
        """Move them by a rollout's valid steps. On-policy losses leave them frozen, as they were for acting."""
        for network in self._networks:
            valid = network.layout.map(lambda part: part[mask], observations)
            network.torso.encoder(network.prepare(valid), training=True)

    def average_over(self, ranks: Communicator) -> None:
        if ranks.size > 1:
            for weight in self._weights:
                weight.assign(ranks.mean(weight.numpy()))


def _batch_norms(*models: keras.Layer) -> list[keras.layers.BatchNormalization]:
    return [layer for layer in layers_of(*models) if isinstance(layer, keras.layers.BatchNormalization)]
