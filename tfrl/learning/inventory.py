"""Finding the models, variables and optimizers among a trainer's attributes, and naming them."""

import hashlib
from collections.abc import Sequence

import keras
import tensorflow as tf

from tfrl.common.containers import walk
from tfrl.common.errors import UsageError
from tfrl.common.variables import Variable, as_tf_variable, read, variable_id
from tfrl.models.layers import variables_by_path


class Inventory:
    """What `scan` last found in a dict of attributes, also within lists, dicts and `tf.Module`s.

    The names are paths such as `critics/0`, and are those of checkpoints.
    """

    def __init__(self, attributes: dict[str, object]) -> None:
        #: The live dict, which gains attributes as hooks set them.
        self.attributes = attributes
        self.models: dict[str, keras.Layer] = {}
        self.optimizers: dict[str, keras.Optimizer] = {}
        #: All but the optimizers' own. One that several attributes reach has the name that a model gives it first.
        self.variables: dict[str, Variable] = {}

    def scan(self) -> None:
        found = dict(walk(self.attributes))
        self.models = {path: value for path, value in found.items() if isinstance(value, keras.Layer)}
        self.optimizers = {path: value for path, value in found.items() if isinstance(value, keras.Optimizer)}
        in_models = [entry for path, model in self.models.items() for entry in variables_by_path(model, path)]
        loose = [(path, value) for path, value in found.items() if isinstance(value, keras.Variable | tf.Variable)]
        # A variable's own attribute is a better name than its place in a list such as `policy_variables`.
        loose.sort(key=lambda entry: entry[0].count("/"))
        first_paths: dict[int, tuple[str, Variable]] = {}
        for path, variable in in_models + loose:
            first_paths.setdefault(variable_id(variable), (path, variable))
        self.variables = dict(first_paths.values())

    def name_of_optimizer(self, optimizer: keras.Optimizer) -> str:
        if all(known is not optimizer for known in self.optimizers.values()):
            self.scan()
        for name, known in self.optimizers.items():
            if known is optimizer:
                return name
        raise UsageError("minimize got an optimizer that no checkpoint would hold. Make it an attribute in build().")

    def holds_all(self, variables: Sequence[Variable]) -> bool:
        self.scan()
        return set(map(variable_id, variables)) <= set(map(variable_id, self.variables.values()))

    def digest(self) -> str:
        """A hash of the weights and statistics."""
        floats = [variable for variable in self.variables.values() if as_tf_variable(variable).dtype.is_floating]
        return hashlib.sha256(b"".join(read(variable).tobytes() for variable in floats)).hexdigest()
