"""The built-in maps from prepared observations to features."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.config.base import Config
from tfrl.config.limits import MAX_WIDTH
from tfrl.envs.spaces import Layout, Part
from tfrl.internals.dense import Dense

#: Filters, kernel size and stride of each convolution.
CONVOLUTIONS = {"nature": [(32, 8, 4), (64, 4, 2), (64, 3, 1)], "small": [(16, 5, 2), (16, 5, 2)]}
GRID_CONVOLUTIONS = [(16, 3, 1), (32, 3, 2)]
#: On-policy layers with fewer units gain less from tfrl's `Dense` than it takes to compile.
WIDE = 256


def orthogonal(gain: float) -> keras.Initializer:
    return keras.initializers.Orthogonal(gain)


def _penalty(l2: float) -> keras.Regularizer | None:
    return keras.regularizers.L2(l2 / 2) if l2 else None


def dense_layers(sizes: Sequence[int], config: Config, l2: float = 0.0, off_policy: bool = False) -> list[keras.Layer]:
    """Hidden layers: orthogonal, or uniform within 1/sqrt(inputs) if `off_policy`. `l2` weighs ½ ‖kernel‖²."""
    layers: list[keras.Layer] = []
    for size in sizes:
        uniform = keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")
        kind = Dense if off_policy or size >= WIDE else keras.layers.Dense
        layers.append(
            kind(
                size,
                activation=None if config.layer_norm else config.activation,
                kernel_initializer=uniform if off_policy else orthogonal(math.sqrt(2)),
                kernel_regularizer=_penalty(l2),
            )
        )
        if config.layer_norm:
            layers += [keras.layers.LayerNormalization(epsilon=1e-5), keras.layers.Activation(config.activation)]
    return layers


def through(layers: Sequence[keras.Layer], values: tf.Tensor) -> tf.Tensor:
    for layer in layers:
        values = layer(values)
    return values


def flatten(values: tf.Tensor) -> tf.Tensor:
    """[batch, ...] as [batch, features]."""
    return tf.reshape(values, [-1, math.prod(values.shape[1:])])


class ImageEncoder(keras.layers.Layer):
    """Convolutions over an image or a stack of frames, in either channel order."""

    def __init__(self, part: Part, model: str, padding: str | None, l2: float) -> None:
        super().__init__()
        self.height, self.width = (part.stored_shape[axis] for axis in part.picture_axes)
        channel_axes = [axis for axis in range(len(part.shape)) if axis not in part.picture_axes]
        self.order = [0, *(axis + 1 for axis in (*part.picture_axes, *channel_axes))]
        self.channels = part.size // math.prod(part.shape[axis] for axis in part.picture_axes)
        fits = min(self.height, self.width) >= (36 if model == "nature" else 13)
        padding = padding or ("valid" if model == "nature" else "same")
        self.stack = [
            keras.layers.Conv2D(
                filters, kernel, stride, padding if fits else "same", data_format="channels_last", activation="relu",
                kernel_initializer=orthogonal(math.sqrt(2)), kernel_regularizer=_penalty(l2),
            )
            for filters, kernel, stride in (CONVOLUTIONS[model] if fits else GRID_CONVOLUTIONS)
        ]  # fmt: skip
        self.summary = (
            [keras.layers.Dense(512, "relu", kernel_regularizer=_penalty(l2))] if fits and model == "nature" else []
        )

    def call(self, images: tf.Tensor) -> tf.Tensor:
        images = tf.reshape(tf.transpose(images, self.order), [-1, self.height, self.width, self.channels])
        return through(self.summary, flatten(through(self.stack, images)))


class Encoder(keras.layers.Layer):
    """Joins all parts of an observation, images through convolutions, into one vector.

    An `own` encoder replaces that for the environment's observation. In a trial, the previous
    action, reward and end are joined to its features.
    """

    def __init__(self, layout: Layout, config: Config, own: keras.Layer | None, trial: bool, l2: float) -> None:
        super().__init__()
        self.layout, self.own, self.trial = layout, own, trial
        self.parts = [part for part in layout.parts if own is None or (trial and part.path[0] != "observation")]
        self.images = {
            part.name: ImageEncoder(part, config.image_model, config.image_padding, l2)
            for part in self.parts
            if part.is_image
        }
        self.embedding = _embedding(getattr(config, "action_embedding", None), layout) if trial else None

    @property
    def outcome_size(self) -> int:
        """How many of a trial's features, the last ones, are the previous action, reward and end."""
        actions = sum(part.encoded_size for part in self.parts if part.path[0] == "previous_action")
        return 2 + (actions if self.embedding is None else self.embedding.units)

    def call(self, inputs: Any, training: bool = False) -> tf.Tensor:
        features: list[tf.Tensor] = []
        previous_action: list[tf.Tensor] = []
        if self.own is not None:
            features.append(flatten(self.own(inputs["observation"] if self.trial else inputs, training=training)))
        for part in self.parts:
            value = self.images[part.name](part.pick(inputs)) if part.is_image else flatten(part.pick(inputs))
            embedded = self.embedding is not None and part.path[0] == "previous_action"
            (previous_action if embedded else features).append(value)
        if self.embedding is not None:
            features.append(self.embedding(tf.concat(previous_action, -1)))
        return tf.concat(features, -1)


def _embedding(setting: Any, layout: Layout) -> keras.Layer | None:
    if setting is None:
        return None
    parts = [part for part in layout.parts if part.path[0] == "previous_action"]
    rows = sum(part.encoded_size for part in parts)
    if str(setting).isdigit() and 0 < int(setting) <= MAX_WIDTH:
        return keras.layers.Dense(int(setting), use_bias=False)
    if np.ndim(setting) != 2 or len(setting) != rows:
        raise UsageError(
            f"action_embedding must be a size up to {MAX_WIDTH:,}, or a matrix with a row for each of {rows} actions."
        )
    layer = keras.layers.Dense(np.shape(setting)[1], use_bias=False, trainable=False)
    layer.build((None, rows))
    layer.set_weights([np.asarray(setting)])
    return layer
