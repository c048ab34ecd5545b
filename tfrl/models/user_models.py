"""Users' own Keras models: copying them, and refusing what would train wrongly."""

import inspect
import random
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.config.code import find
from tfrl.models.preprocessor import Preprocessor


def layers_of(model: keras.Layer) -> Iterator[keras.Layer]:
    """`model` and every layer within it."""
    return iter(model._flatten_layers())


def has_convolutions(models: Sequence[keras.Layer]) -> bool:
    return any(hasattr(layer, "kernel_size") for model in models for layer in layers_of(model))


def copy_weights(source: keras.Layer, copy: keras.Layer) -> None:
    """Give `copy` the values of the weights of `source`, and freeze what is frozen there."""
    for theirs, mine in zip(source.weights, copy.weights, strict=True):
        mine.assign(theirs)
        mine.trainable = theirs.trainable
    refresh(copy)


def refresh(model: keras.Layer) -> None:
    """Call after assigning weights. Some layers compute with constants that they made from them."""
    for layer in layers_of(model):
        if isinstance(layer, keras.layers.Normalization | Preprocessor):
            layer.finalize_state()


class Own:
    """The source of a network that a setting supplies: a model, or a function of the two spaces."""

    def __init__(self, role: str, setting: Any, spaces: tuple[Any, Any]) -> None:
        self.role, self._spaces = role, spaces
        self._source = find(setting, role)
        self._first: keras.Layer | None = None

    def original(self) -> keras.Layer:
        """The supplied model itself."""
        if self._first is None:
            self._first = self._made()
            self._supplies_weights = bool(self._first.weights)
        return self._first

    def fresh(self) -> keras.Layer:
        """A model of the same architecture that shares no weights with any other."""
        first, made = self.original(), self._made()
        shared = {id(layer) for layer in layers_of(first) if layer.variables or not layer.built}
        self._repeats = any(id(layer) in shared for layer in layers_of(made))
        return self._cloned(made) if self._repeats else made

    def copy(self, inputs: Any) -> keras.Layer:
        """A fresh model, built for `inputs`, with whatever weights were supplied."""
        model, original = self.fresh(), self.original()
        # Where a function builds new layers each time, it has given them what weights they should have.
        if self._supplies_weights and self._repeats:
            for each in (original, model):
                self.call(each, inputs)
            copy_weights(original, model)
        return model

    def call(self, model: keras.Layer, inputs: Any) -> tf.Tensor:
        """Run `model` once, which builds it, and check that it takes these inputs."""
        expected = getattr(model, "inputs", None) if isinstance(model, keras.Sequential | keras.Function) else None
        given = [x.shape[1:] for x in tf.nest.flatten(inputs)]
        fits = [any(shape.is_compatible_with(x.shape[1:]) for shape in given) for x in expected or ()]
        if expected and (len(expected) != len(given) or not all(fits)):
            shapes = tf.nest.map_structure(lambda x: str(tuple(x.shape[1:])), inputs)
            raise UsageError(
                f"Your {self.role} takes inputs of shape {[tuple(x.shape[1:]) for x in expected]}, and it will "
                f"get {shapes}, with discrete parts one-hot. Change its keras.Input."
            )
        required = [
            p
            for p in inspect.signature(model.call).parameters.values()
            if p.default is p.empty and p.kind == p.POSITIONAL_OR_KEYWORD
        ]
        if len([parameter for parameter in required if parameter.name != "training"]) > 1:
            raise UsageError(
                f"Your {self.role}'s call must take one input. A Q-function's is the list [observation, action]."
            )
        outputs = model(inputs, training=False)
        if not tf.is_tensor(outputs):
            raise UsageError(f"Your {self.role} must return one tensor, not a {type(outputs).__name__}.")
        if outputs.dtype != tf.float32:
            raise UsageError(
                f"Your {self.role} returns {outputs.dtype.name}, and tfrl computes in float32. "
                'Give its last layer dtype="float32".'
            )
        for layer in layers_of(model):
            if layer._losses:
                raise UsageError(
                    f"Your {self.role}'s {type(layer).__name__} calls add_loss. Add that in a loss hook instead."
                )
        return outputs

    def check_size(self, model: keras.Layer, inputs: Any, size: int, meaning: str) -> None:
        outputs = self.call(model, inputs)
        shape = outputs.shape[1:]
        if size > 1 and np.min(outputs) > 0 and np.allclose(np.sum(outputs, -1), 1, rtol=0, atol=1e-6):
            raise UsageError(
                f"Your {self.role} returns probabilities, and it must return {meaning}. Remove its softmax."
            )
        if shape.num_elements() != size:
            raise UsageError(
                f"Your {self.role} has outputs of shape {tuple(shape)}, and it needs size {size}: {meaning}. "
                f"End it with keras.layers.Dense({size})."
            )

    def _made(self) -> keras.Layer:
        model = self._source
        if isinstance(model, type) and model.__module__.startswith("keras."):
            raise UsageError(f"{self.role} must be a layer that is made, such as {model.__name__}(64), not its class.")
        if callable(model) and not isinstance(model, keras.Layer):
            if type(model).__module__.startswith("tf_keras"):
                raise UsageError(f"Your {self.role} is a legacy Keras model. Build it with `import keras`.")
            model = model(*self._spaces)
        if not isinstance(model, keras.Layer):
            raise UsageError(
                f"{self.role} must be a Keras 3 model, or a function of the observation and action spaces "
                f"that returns one, not {type(model).__name__}."
            )
        for layer in layers_of(model):
            name = f"Your {self.role}'s {type(layer).__name__} layer {layer.name!r}"
            if isinstance(layer, Preprocessor):
                raise UsageError(
                    f"Your {self.role} is a trainer's network, which normalises observations itself, so they would be "
                    "normalised twice. To start from another run, save it and call tfrl.load(path, run_dir=NEW), "
                    "or construct a trainer like it and call restore(path)."
                )
            if getattr(layer, "stateful", False):
                raise UsageError(f"{name} is stateful, which mixes up episodes. Pass its cell as sequence_model.")
            if layer.activity_regularizer is not None:
                raise UsageError(f"{name} has an activity_regularizer, which tfrl does not add. Put it in a loss hook.")
        return model

    def _cloned(self, layer: keras.Layer) -> keras.Layer:
        if isinstance(layer, keras.layers.Lambda):
            return layer
        if isinstance(layer, keras.Sequential | keras.Function):
            return keras.models.clone_model(layer, clone_function=self._cloned_step)
        try:
            # Keras adds these keys to a config, though a subclass's constructor may not take them.
            parameters = inspect.signature(type(layer).__init__).parameters
            takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
            unwanted = set() if takes_any else {"name", "dtype", "trainable"} - parameters.keys()
            clone = type(layer).from_config(
                {key: value for key, value in layer.get_config().items() if key not in unwanted}
            )
        except (NotImplementedError, TypeError, ValueError) as error:
            raise UsageError(
                f"tfrl needs copies of your {self.role}, and Keras cannot copy {type(layer).__name__}. Pass a "
                "function of the observation and action spaces that builds it, or give it a get_config method."
            ) from error
        return clone

    def _cloned_step(self, step: Any) -> Any:
        return self._cloned(step) if isinstance(step, keras.Layer) else step


class MovingStatistics:
    """The statistics of BatchNormalization layers, which no gradient moves."""

    def __init__(self, models: list[keras.Layer]) -> None:
        self._networks = [model for model in models if hasattr(model, "torso") and _batch_norms(model)]
        layers = {id(layer): layer for model in models for layer in _batch_norms(model)}
        self._weights = [weight for layer in layers.values() for weight in (layer.moving_mean, layer.moving_variance)]

    def observe(self, batch: Any) -> None:
        """Move them by a rollout's valid steps. On-policy losses leave them frozen, as they were for acting."""
        for network in self._networks:
            observations = network.preprocessor.layout.map(lambda x: x[batch.mask], batch.observations)
            network.torso.encoder(network.preprocessor.prepare(observations), training=True)

    def average(self, communicator: Any) -> None:
        for weight in self._weights if communicator.size > 1 else ():
            weight.assign(communicator.mean(weight.numpy()))


def _batch_norms(model: keras.Layer) -> list[Any]:
    return [layer for layer in layers_of(model) if isinstance(layer, keras.layers.BatchNormalization)]


def make_independent(twin: keras.Layer, first: keras.Layer) -> None:
    """Shuffle the kernels that a seeded initialiser made the same in both models."""
    rng = np.random.default_rng(random.getrandbits(64))
    for mine, theirs in zip(twin.weights, first.weights, strict=True):
        if not theirs.trainable:
            mine.assign(theirs)
            mine.trainable = False
        elif mine is not theirs and len(mine.shape) > 1 and np.array_equal(mine.numpy(), theirs.numpy()):
            mine.assign(rng.permuted(mine.numpy()))
    refresh(twin)
