"""The built-in maps from prepared observations to features."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.common.types import Nested
from tfrl.config.base import Config
from tfrl.config.limits import MAX_WIDTH
from tfrl.config.optional import OptionalSettings
from tfrl.envs.spaces import Layout, Part
from tfrl.envs.task import Task
from tfrl.models.layers import NamedByAttribute, apply_layers

RELU_GAIN = math.sqrt(2)


class ImageModel(NamedTuple):
    #: The filters, kernel size and stride of each convolution.
    convolutions: list[tuple[int, int, int]]
    padding: str
    #: The widths of the dense layers after them.
    dense_sizes: list[int]
    #: The least height and width that it suits.
    least_size: int


IMAGE_MODELS = {
    "nature": ImageModel([(32, 8, 4), (64, 4, 2), (64, 3, 1)], "valid", [512], least_size=36),
    "small": ImageModel([(16, 5, 2), (16, 5, 2)], "same", [], least_size=13),
}
#: For images that are too small for the chosen model.
GRID_MODEL = ImageModel([(16, 3, 1), (32, 3, 2)], "same", [], least_size=1)


class UnitColumns(keras.initializers.Orthogonal):
    """Orthogonal, with each unit's incoming weights at norm 1."""

    def __call__(self, shape: tuple[int, ...], dtype: str | None = None) -> tf.Tensor:
        return keras.constraints.UnitNorm()(super().__call__(shape, dtype))


def kernel_options(config: Config, gain: float) -> dict[str, object]:
    """A dense layer's initialiser, orthogonal with this `gain` or as the settings say, and any constraint."""
    if OptionalSettings.of(config).weight_norm:
        return {"kernel_initializer": UnitColumns(), "kernel_constraint": keras.constraints.UnitNorm()}
    if config.dense_init == "uniform":
        return {"kernel_initializer": keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")}
    return {"kernel_initializer": keras.initializers.Orthogonal(gain)}


def dense_layers(sizes: Sequence[int], config: Config, l2: float) -> list[keras.Layer]:
    """Hidden layers with any normalisation and their activations. `l2` is the weight of ½ ‖kernel‖²."""
    batch_norm = OptionalSettings.of(config).batch_norm
    layers: list[keras.Layer] = []
    for size in sizes:
        if config.dense_init == "orthogonal":
            keras.initializers.Orthogonal()  # Uses up one of Keras's seeds. Without it, every seed gives another run.
        layer = keras.layers.Dense(
            size,
            activation=None if config.layer_norm or batch_norm else config.activation,
            use_bias=not batch_norm,
            kernel_regularizer=_l2_regularizer(l2),
            **kernel_options(config, RELU_GAIN),
        )
        layers.append(layer)
        if config.layer_norm:
            layers += [keras.layers.LayerNormalization(epsilon=1e-5), keras.layers.Activation(config.activation)]
        if batch_norm:
            layers += [keras.layers.BatchNormalization(), keras.layers.Activation(config.activation)]
    return layers


def flatten(values: tf.Tensor) -> tf.Tensor:
    """[batch, ...] as [batch, features]."""
    return tf.reshape(values, [-1, math.prod(values.shape[1:])])


class ImageEncoder(NamedByAttribute, keras.layers.Layer):
    """Convolutions over an image or a stack of frames, with its axes in any order."""

    def __init__(self, part: Part, config: Config, l2: float) -> None:
        super().__init__()
        height, width = (part.stored_shape[axis] for axis in part.picture_axes)
        channel_axes = [axis for axis in range(len(part.shape)) if axis not in part.picture_axes]
        channels = math.prod(part.shape[axis] for axis in channel_axes)
        self._channels_last = (0, *(axis + 1 for axis in (*part.picture_axes, *channel_axes)))
        self._image_shape = (height, width, channels)
        model = IMAGE_MODELS[config.image_model]
        if min(height, width) < model.least_size:
            model = GRID_MODEL
        elif config.image_padding:
            model = model._replace(padding=config.image_padding)
        self.convolutions = [
            keras.layers.Conv2D(
                filters,
                kernel_size,
                stride,
                model.padding,
                data_format="channels_last",
                activation="relu",
                kernel_initializer=keras.initializers.Orthogonal(RELU_GAIN),
                kernel_regularizer=_l2_regularizer(l2),
            )
            for filters, kernel_size, stride in model.convolutions
        ]
        self.dense_layers = [
            keras.layers.Dense(size, "relu", kernel_regularizer=_l2_regularizer(l2)) for size in model.dense_sizes
        ]

    def call(self, images: tf.Tensor) -> tf.Tensor:
        images = tf.reshape(tf.transpose(images, self._channels_last), [-1, *self._image_shape])
        return apply_layers(self.dense_layers, flatten(apply_layers(self.convolutions, images)))


class Encoder(NamedByAttribute, keras.layers.Layer):
    """Joins all parts of an observation into one vector. Images go through convolutions.

    A `user_encoder` replaces that for the environment's observation. In a trial, the previous
    action, reward and end are joined to its features.
    """

    def __init__(self, task: Task, layout: Layout, config: Config, user_encoder: keras.Layer | None, l2: float) -> None:
        super().__init__()
        self.user_encoder = user_encoder
        self._is_trial = task.is_trial
        parts = layout.parts
        previous_parts = [part for part in parts if task.is_trial and part.path[0] != "observation"]
        self._parts = tuple(parts if user_encoder is None else previous_parts)
        self._action_parts = tuple(part for part in previous_parts if part.path[0] == "previous_action")
        self.images = {part.name: ImageEncoder(part, config, l2) for part in self._parts if part.is_image}
        self._action_size = sum(part.encoded_size for part in self._action_parts)
        embedding = OptionalSettings.of(config).action_embedding if task.is_trial else None
        self.embedding = None if embedding is None else _action_embedding(embedding, self._action_size)

    @property
    def outcome_size(self) -> int:
        """How many of a trial's features, the last ones, are the previous action, reward and end."""
        return 2 + (self._action_size if self.embedding is None else self.embedding.units)

    def call(self, inputs: Nested, training: bool = False) -> tf.Tensor:
        features = []
        if self.user_encoder is not None:
            observation = inputs["observation"] if self._is_trial else inputs
            features.append(flatten(self.user_encoder(observation, training=training)))
        for part in self._parts:
            if part.is_image:
                features.append(self.images[part.name](part.pick(inputs)))
            elif self.embedding is None or part not in self._action_parts:
                features.append(flatten(part.pick(inputs)))
        if self.embedding is not None:
            previous_action = [flatten(part.pick(inputs)) for part in self._action_parts]
            features.append(self.embedding(tf.concat(previous_action, -1)))
        return tf.concat(features, -1)


def _l2_regularizer(l2: float) -> keras.Regularizer | None:
    return keras.regularizers.L2(l2 / 2) if l2 else None


def _action_embedding(setting: object, action_size: int) -> keras.Layer:
    """A learned layer for a size, or a fixed one for a matrix."""
    text = str(setting)
    if text.isdigit() and 0 < int(text) <= MAX_WIDTH:
        return keras.layers.Dense(int(text), use_bias=False)
    matrix = np.asarray(setting)
    if matrix.ndim != 2 or len(matrix) != action_size:
        raise UsageError(
            f"action_embedding must be a size up to {MAX_WIDTH:,}, "
            f"or a matrix with a row for each of {action_size} actions."
        )
    layer = keras.layers.Dense(matrix.shape[1], use_bias=False, trainable=False)
    layer.build((None, action_size))
    layer.set_weights([matrix])
    return layer
