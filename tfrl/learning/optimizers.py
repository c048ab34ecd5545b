"""Making Keras optimizers from settings, and moving their rates on a schedule."""

import math
from collections.abc import Iterable
from typing import Any

import keras

from tfrl.config.code import find
from tfrl.config.errors import UsageError
from tfrl.variables import read, write


def make_optimizer(setting: Any, learning_rate: float | None) -> keras.Optimizer:
    """An optimizer by name, or a copy of the user's own, so that the setting stays as it was given."""
    if isinstance(setting, str) and ":" not in setting:
        return keras.optimizers.get({"class_name": setting, "config": {"learning_rate": learning_rate}})
    optimizer = keras.optimizers.deserialize(setting) if isinstance(setting, dict) else find(setting, "optimizer")
    if isinstance(optimizer, type):
        return optimizer() if learning_rate is None else optimizer(learning_rate)
    if not isinstance(optimizer, keras.Optimizer):
        raise UsageError(f"optimizer must be a name or a Keras 3 optimizer, not {optimizer!r}.")
    return type(optimizer).from_config(optimizer.get_config())


def check_rates_apply(config: Any, given: set[str]) -> None:
    """Refuse a rate that was `given` for a `module:name` optimizer which turns out to have its own."""
    critic = getattr(config, "critic_optimizer", None) or config.optimizer
    if getattr(config, "critic_learning_rate", None) is None:
        reached = {"learning_rate": [config.optimizer, critic]}
    else:
        reached = {"learning_rate": [config.optimizer], "critic_learning_rate": [critic]}
    for rate, optimizers in reached.items():
        if rate in given and all(map(_is_imported_and_made, optimizers)):
            raise UsageError(f"{rate} would be ignored: {optimizers[0]} brings its own. Remove {rate}.")


def _is_imported_and_made(setting: Any) -> bool:
    return isinstance(setting, str) and ":" in setting and isinstance(find(setting, "optimizer"), keras.Optimizer)


def rate_factor(schedule: str, progress: float) -> float:
    """The share of the initial learning rate that is left at `progress`, which is below 1."""
    return {"constant": 1.0, "linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2}[schedule]


def scale_rates(optimizers: Iterable[keras.Optimizer], ratio: float) -> None:
    """Multiply learning rates, so that a rate which the user has set by hand still counts."""
    for optimizer in optimizers:
        if isinstance(rate := optimizer.learning_rate, keras.Variable):
            write(rate, float(read(rate)) * ratio)
