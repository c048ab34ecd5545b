"""Giving a new trainer the networks of another run."""

import keras
import numpy as np

from tfrl.common.errors import UsageError
from tfrl.common.messages import notice
from tfrl.common.variables import variable_id
from tfrl.distributed.communicator import Communicator
from tfrl.envs.space_descriptions import check_spaces_match, describe_spaces
from tfrl.envs.task import Task
from tfrl.learning.inventory import Inventory
from tfrl.models.layers import refresh_constants, variables_by_path
from tfrl.run.migrations.weights import upgrade_format_1_weights
from tfrl.run.registry import StateRegistry
from tfrl.run.source_run import read_source


def warm_start(path: str, task: Task, inventory: Inventory, registry: StateRegistry, ranks: Communicator) -> None:
    """The policy must fit. Any other model that the source lacks, or has in another shape, starts afresh."""
    other_parts = [name for name in registry.names(inference_only=True) if name not in ("run", "weights")]
    sections, version = ranks.on_root(lambda: read_source(path, ["weights", *other_parts]))
    check_spaces_match(sections["manifest"]["spaces"], describe_spaces(task), f"init_from: {path}")
    if version == 1:
        upgrade_format_1_weights(sections, inventory)
    stored: dict[str, np.ndarray] = sections["weights"]["values"]
    found = _values_by_variable(stored, inventory)

    def fits(model: keras.Layer) -> bool:
        return all(variable_id(variable) in found for variable in model.variables)

    policy = inventory.models["policy"]
    our_paths = {path for path, _ in variables_by_path(policy, "policy")}
    if not fits(policy) or any(name.startswith("policy/") and name not in our_paths for name in stored):
        raise UsageError(
            f"init_from: the policy of {path}, from {sections['manifest']['class']}, does not fit this algorithm's. "
            "Use an algorithm of the same kind, or pretrain on a dataset that the run records."
        )
    fresh = [name for name, model in inventory.models.items() if not fits(model)]
    variables = [
        variable for name, model in inventory.models.items() if name not in fresh for variable in model.variables
    ]
    # A variable outside any model counts unless it is private, as the counters of a run are.
    variables += [each for name, each in inventory.variables.items() if "/" not in name and not name.startswith("_")]
    for variable in variables:
        if variable_id(variable) in found:
            variable.assign(found[variable_id(variable)])
    refresh_constants(*inventory.models.values())
    registry.load({name: sections[name] for name in other_parts if sections.get(name) is not None})
    if fresh and ranks.rank == 0:
        notice(f"init_from: {path} gives the policy. It lacks {' and '.join(fresh)}, which will start afresh.")


def _values_by_variable(stored: dict[str, np.ndarray], inventory: Inventory) -> dict[int, np.ndarray]:
    """By the ids of the variables that have one. The source may know a shared variable by another of its paths."""
    named = [entry for name, model in inventory.models.items() for entry in variables_by_path(model, name)]
    return {
        variable_id(variable): stored[name]
        for name, variable in (*named, *inventory.variables.items())
        if name in stored and stored[name].shape == tuple(variable.shape)
    }
