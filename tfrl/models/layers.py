"""Looking into Keras layers: what they hold, and what its name is in a checkpoint."""

from collections.abc import Iterable, Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf

from tfrl.common.containers import walk
from tfrl.common.errors import NumericalError
from tfrl.common.variables import read


class NamedByAttribute:
    """Marks one of tfrl's layers whose weights a checkpoint names after the attributes that hold them.

    So the names of its public attributes are part of the checkpoint format, and their order is not.
    """


class DerivesConstants:
    """Marks one of tfrl's layers that must be told when its weights have been assigned."""

    def finalize_state(self) -> None:
        raise NotImplementedError


def variables_by_path(layer: keras.Layer, path: str) -> Iterator[tuple[str, keras.Variable]]:
    """Every variable of a layer, with a path such as `policy/torso/hidden_layers/0/1`. It can have several.

    Within a layer of Keras's or of the user's, a variable is named by its index.
    """
    if isinstance(layer, NamedByAttribute):
        attributes = {name: value for name, value in vars(layer).items() if not name.startswith("_")}
        for inner_path, value in walk(attributes, path):
            if isinstance(value, keras.Variable):
                yield inner_path, value
            elif isinstance(value, keras.Layer):
                yield from variables_by_path(value, inner_path)
    for index, variable in enumerate(layer.variables):
        yield f"{path}/{index}", variable


def layers_of(*models: keras.Layer) -> list[keras.Layer]:
    """The models and every layer within them, each once. A layer comes before those within it."""
    found: dict[int, keras.Layer] = {}

    def visit(layer: keras.Layer) -> None:
        found[id(layer)] = layer
        for _, value in walk(vars(layer)):
            if isinstance(value, keras.Layer) and id(value) not in found:
                visit(value)

    for model in models:
        visit(model)
    return list(found.values())


def has_convolutions(models: Iterable[keras.Layer]) -> bool:
    return any(hasattr(layer, "kernel_size") for layer in layers_of(*models))


def float_weights(models: Iterable[keras.Layer]) -> list[keras.Variable]:
    """The float32 weights of some models, each once."""
    unique = {id(weight): weight for model in models for weight in model.weights if weight.dtype == "float32"}
    return list(unique.values())


def check_weights_are_finite(models: Iterable[keras.Layer], consequence: str) -> None:
    """A discrete policy with NaN weights would keep choosing its first action, with no sign of a fault."""
    for weight in float_weights(models):
        if not np.isfinite(read(weight)).all():
            raise NumericalError(f"The weight {weight.path} holds NaN or infinity, so {consequence}.")


def weights_replaced(weights: Sequence[keras.Variable], values: Sequence[tf.Tensor]) -> keras.StatelessScope:
    """A context in which layers compute as if `weights` had these `values`."""
    return keras.StatelessScope(list(zip(weights, values, strict=True)), initialize_variables=False)


def copy_weights(source: keras.Layer, copy: keras.Layer) -> None:
    """Give `copy` the values of the weights of `source`, and freeze what is frozen there."""
    for original, copied in zip(source.weights, copy.weights, strict=True):
        copied.assign(original)
        copied.trainable = original.trainable
    refresh_constants(copy)


def refresh_constants(*models: keras.Layer) -> None:
    """Call this after assigning weights. Some layers compute with constants that they made from them."""
    for layer in layers_of(*models):
        if isinstance(layer, keras.layers.Normalization | DerivesConstants):
            layer.finalize_state()


def apply_layers(layers: Iterable[keras.Layer], values: tf.Tensor, training: bool = False) -> tf.Tensor:
    for layer in layers:
        values = layer(values, training=True) if training else layer(values)
    return values
