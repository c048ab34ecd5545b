"""The weights of format 1, under the present names, with values for those that it lacked."""

import keras
import numpy as np
import tensorflow as tf

from tfrl.common.containers import walk
from tfrl.common.variables import variable_id
from tfrl.envs.bounds import float32_resolution
from tfrl.learning.inventory import Inventory
from tfrl.models.heads import StochasticHead
from tfrl.models.layers import layers_of
from tfrl.models.statistics import ImageScaler, Normalizer
from tfrl.run.registry import Sections


def upgrade_format_1_weights(sections: Sections, inventory: Inventory) -> None:
    """Change `sections` in place, for the trainer whose variables are in `inventory`."""
    names = {variable_id(variable): name for name, variable in inventory.variables.items()}
    layers = layers_of(*inventory.models.values())
    added = _added_weights(layers)
    renamed = {old_name: names[identity] for identity, old_name in _old_names(inventory, set(added)).items()}

    def present_name(stored_name: str) -> str:
        return renamed.get(stored_name, stored_name)

    values = {present_name(name): value for name, value in sections["weights"]["values"].items()}
    values |= {names[identity]: value for identity, value in added.items()}
    for layer in layers:
        if isinstance(layer, Normalizer) and (name := names[variable_id(layer.moments)]) in values:
            values[name] = _upgraded_moments(values[name], layer)
    sections["weights"]["values"] = values
    for optimizer in sections.get("optimizers", {}).values():
        optimizer["trains"] = [present_name(name) for name in optimizer["trains"]]


def _added_weights(layers: list[keras.Layer]) -> dict[int, np.ndarray]:
    """By their ids, the variables that format 1 lacked, with the values under which networks act as they did."""
    added = {}
    for layer in layers:
        if isinstance(layer, StochasticHead) and layer.normal_count:  # outputs were in the environment's units
            centre = np.zeros(layer.normal_count, np.float32)
            radius = np.ones(layer.normal_count, np.float32)
            added[variable_id(layer.action_scale)] = np.stack([centre, radius])
        if isinstance(layer, ImageScaler):  # images were scaled by their declared range
            added[variable_id(layer.tops)] = np.full(layer.tops.shape, layer.declared_top, np.float32)
    return added


def _old_names(inventory: Inventory, added_ids: set[int]) -> dict[int, str]:
    """By their ids, what format 1 called the variables: the first attribute to reach one, and its index in a model."""
    names: dict[int, str] = {}
    for path, value in walk(inventory.attributes):
        if isinstance(value, keras.Layer):
            identities = [identity for identity in map(variable_id, value.variables) if identity not in added_ids]
            for index, identity in enumerate(identities):
                names.setdefault(identity, f"{path}/{index}")
        elif isinstance(value, keras.Variable | tf.Variable):
            names.setdefault(variable_id(value), path)
    return names


def _upgraded_moments(moments: np.ndarray, normalizer: Normalizer) -> np.ndarray:
    if moments.shape != normalizer.moments.shape:  # loading will say so
        return moments
    count, mean, variance = moments
    variance = variance + 1e-8  # which was added wherever it was used
    # The statistics came from float32 values, so what float32 cannot resolve is a constant.
    return np.stack([count, mean, np.where(np.sqrt(variance) < float32_resolution(mean), 0, variance)])
