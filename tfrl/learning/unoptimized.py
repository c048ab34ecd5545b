"""Noticing a trainable weight that a loss uses and nothing optimises."""

from collections.abc import Iterable

import keras
import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.common.variables import Variable, variable_id
from tfrl.internals.keras_optimizers import trained_variables
from tfrl.learning.inventory import Inventory


class UnoptimizedWeights:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._optimized_ids: set[int] = set()
        self._stepped_optimizer_ids: set[int] = set()
        #: Variables with a gradient that was not applied, each with the name of that loss.
        self._suspects: list[tuple[tf.Variable, str]] = []

    def note_stepped(self, optimizer: keras.Optimizer) -> None:
        self._stepped_optimizer_ids.add(id(optimizer))

    def note_optimized(self, variables: Iterable[Variable]) -> None:
        self._optimized_ids.update(map(variable_id, variables))

    def note_unapplied(self, variables: Iterable[tf.Variable], loss_name: str) -> None:
        self._suspects += [(variable, loss_name) for variable in variables]

    def is_optimized(self, variable: Variable) -> bool:
        return variable_id(variable) in self._optimized_ids

    def check(self) -> None:
        """Call this after an update, when every optimizer has met its variables."""
        suspects = self._suspects
        self._suspects = []
        if not suspects:
            return
        # An optimizer that tfrl has not stepped is one that the user steps, so its variables are trusted.
        for optimizer in self._inventory.optimizers.values():
            if id(optimizer) not in self._stepped_optimizer_ids:
                self.note_optimized(trained_variables(optimizer))
        for variable, loss_name in suspects:
            if not self.is_optimized(variable) and (name := self._name_if_trainable(variable)):
                raise UsageError(
                    f"{loss_name} uses the trainable weight {name}, and nothing optimises it. Train it with "
                    "self.minimize, add it to that loss's self.policy_variables or self.critic_variables in build(), "
                    "or set trainable=False. If it is trained only later, call optimizer.build(variables) in build()."
                )

    def _name_if_trainable(self, variable: tf.Variable) -> str | None:
        for path, known in self._inventory.variables.items():
            if variable_id(known) == id(variable):
                attribute = path.partition("/")[0]
                return f"self.{attribute} ({variable.name.removesuffix(':0')})" if known.trainable else None
        return variable.name
