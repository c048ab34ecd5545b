"""Users' own Keras models: copying them, and refusing what would train wrongly."""

import inspect
import random

import keras
import numpy as np
import tensorflow as tf
from gymnasium import Space

from tfrl.common.errors import UsageError
from tfrl.common.types import Nested
from tfrl.config.references import find
from tfrl.models.layers import copy_weights, layers_of, refresh_constants
from tfrl.models.preprocessor import Preprocessor


class UserModel:
    """The source of a network that a setting supplies: a model, or a function of the two spaces that builds one."""

    def __init__(self, setting: str, source: object, observation_space: Space, action_space: Space) -> None:
        self._setting = setting
        self._source = find(source, setting)
        self._spaces = (observation_space, action_space)
        self._original: keras.Layer | None = None
        self._came_with_weights = False

    def original(self) -> keras.Layer:
        """The supplied model itself."""
        if self._original is None:
            self._original = self._make()
            self._came_with_weights = bool(self._original.weights)
        return self._original

    def fresh(self) -> keras.Layer:
        """A model of the same architecture that shares no weights with any other."""
        model, _ = self._make_another()
        return model

    def copy(self, inputs: Nested) -> keras.Layer:
        """A fresh model, built for `inputs`, with whatever weights were supplied."""
        model, is_clone = self._make_another()
        # A function that builds new layers each time has given them what weights they should have.
        if is_clone and self._came_with_weights:
            self.build(self.original(), inputs)
            self.build(model, inputs)
            copy_weights(self.original(), model)
        self.build(model, inputs)
        return model

    def build(self, model: keras.Layer, inputs: Nested) -> tf.Tensor:
        """Run `model` once, which builds it, and check what it takes and returns."""
        self._check_inputs(model, inputs)
        outputs = model(inputs, training=False)
        if not tf.is_tensor(outputs):
            raise UsageError(f"Your {self._setting} must return one tensor, not a {type(outputs).__name__}.")
        if outputs.dtype != tf.float32:
            raise UsageError(
                f"Your {self._setting} returns {outputs.dtype.name}, and tfrl computes in float32. "
                'Give its last layer dtype="float32".'
            )
        for layer in reversed(layers_of(model)):
            regularized = [weight for weight in layer.trainable_weights if weight.regularizer is not None]
            if len(layer.losses) > len(regularized):
                raise UsageError(
                    f"Your {self._setting}'s {type(layer).__name__} calls add_loss. Add that in a loss hook instead."
                )
        return outputs

    def build_complete(self, model: keras.Layer, inputs: Nested, size: int, meaning: str) -> None:
        """As `build`, for a whole policy or critic, which must have `size` outputs with this `meaning`."""
        outputs = self.build(model, inputs)
        shape = outputs.shape[1:]
        if size > 1 and np.min(outputs) > 0 and np.allclose(np.sum(outputs, -1), 1, rtol=0, atol=1e-6):
            raise UsageError(
                f"Your {self._setting} returns probabilities, and it must return {meaning}. Remove its softmax."
            )
        if shape.num_elements() != size:
            raise UsageError(
                f"Your {self._setting} has outputs of shape {tuple(shape)}, and it needs size {size}: {meaning}. "
                f"End it with keras.layers.Dense({size})."
            )

    def _check_inputs(self, model: keras.Layer, inputs: Nested) -> None:
        expected = getattr(model, "inputs", None) if isinstance(model, keras.Sequential | keras.Function) else None
        if expected:
            given = [tensor.shape[1:] for tensor in tf.nest.flatten(inputs)]
            all_found = all(any(shape.is_compatible_with(x.shape[1:]) for shape in given) for x in expected)
            if len(expected) != len(given) or not all_found:
                shapes = tf.nest.map_structure(lambda x: str(tuple(x.shape[1:])), inputs)
                raise UsageError(
                    f"Your {self._setting} takes inputs of shape {[tuple(x.shape[1:]) for x in expected]}, and it "
                    f"will get {shapes}, with discrete parts one-hot. Change its keras.Input."
                )
        parameters = inspect.signature(model.call).parameters.values()
        required = {p.name for p in parameters if p.default is p.empty and p.kind == p.POSITIONAL_OR_KEYWORD}
        if len(required - {"training"}) > 1:
            raise UsageError(
                f"Your {self._setting}'s call must take one input. A Q-function's is the list [observation, action]."
            )

    def _make_another(self) -> tuple[keras.Layer, bool]:
        """A model that shares nothing with the original, and whether it had to be cloned for that."""
        original_ids = {id(layer) for layer in layers_of(self.original()) if layer.variables or not layer.built}
        model = self._make()
        if any(id(layer) in original_ids for layer in layers_of(model)):
            return clone(model, self._setting), True
        return model, False

    def _make(self) -> keras.Layer:
        model = self._source
        if isinstance(model, type) and model.__module__.startswith("keras."):
            raise UsageError(
                f"{self._setting} must be a layer that is made, such as {model.__name__}(64), not its class."
            )
        if callable(model) and not isinstance(model, keras.Layer):
            if type(model).__module__.startswith("tf_keras"):
                raise UsageError(f"Your {self._setting} is a legacy Keras model. Build it with `import keras`.")
            model = model(*self._spaces)
        if not isinstance(model, keras.Layer):
            raise UsageError(
                f"{self._setting} must be a Keras 3 model, or a function of the observation and action spaces "
                f"that returns one, not {type(model).__name__}."
            )
        for layer in layers_of(model):
            self._check_layer(layer)
        return model

    def _check_layer(self, layer: keras.Layer) -> None:
        name = f"Your {self._setting}'s {type(layer).__name__} layer {layer.name!r}"
        if isinstance(layer, Preprocessor):
            raise UsageError(
                f"Your {self._setting} is a trainer's network, which normalises observations itself, so they would be "
                "normalised twice. To start from another run, save it and call tfrl.load(path, run_dir=NEW), "
                "or construct a trainer like it and call restore(path)."
            )
        if getattr(layer, "stateful", False):
            raise UsageError(f"{name} is stateful, which mixes up episodes. Pass its cell as sequence_model.")
        if layer.activity_regularizer is not None:
            raise UsageError(f"{name} has an activity_regularizer, which tfrl does not add. Put it in a loss hook.")


def clone(layer: keras.Layer, role: str) -> keras.Layer:
    """A layer of the same architecture, with new weights. `role` is what messages call it."""

    def clone_operation(operation: keras.Operation) -> keras.Operation:
        return clone(operation, role) if isinstance(operation, keras.Layer) else operation

    if isinstance(layer, keras.layers.Lambda):
        return layer
    if isinstance(layer, keras.Sequential | keras.Function):
        return keras.models.clone_model(layer, clone_function=clone_operation)
    try:
        # Keras adds these keys to a config, though a subclass's constructor may not take them.
        parameters = inspect.signature(type(layer).__init__).parameters
        takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
        unwanted = set() if takes_any else {"name", "dtype", "trainable"} - parameters.keys()
        config = {key: value for key, value in layer.get_config().items() if key not in unwanted}
        return type(layer).from_config(config)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise UsageError(
            f"tfrl needs copies of your {role}, and Keras cannot copy {type(layer).__name__}. Give it a get_config "
            "method or, for a setting, pass a function of the observation and action spaces that builds it."
        ) from error


def build_like(source: keras.Layer, copy: keras.Layer, role: str) -> None:
    """Build `copy` for the inputs that `source` was built for."""
    if source.built and not copy.built:
        copy.build_from_config(source.get_build_config())
    if len(copy.weights) != len(source.weights):
        raise UsageError(f"tfrl cannot build a copy of your {role}. Give it a keras.Input, or call its build method.")


def make_independent(twin: keras.Layer, first: keras.Layer) -> None:
    """Shuffle the kernels that a seeded initialiser made the same in both models. Frozen weights are copied."""
    rng = np.random.default_rng(random.getrandbits(64))
    for weight, original in zip(twin.weights, first.weights, strict=True):
        if not original.trainable:
            weight.assign(original)
            weight.trainable = False
        elif weight is not original and len(weight.shape) > 1 and np.array_equal(weight.numpy(), original.numpy()):
            weight.assign(rng.permuted(weight.numpy()))
    refresh_constants(twin)
