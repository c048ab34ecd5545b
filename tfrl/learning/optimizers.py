"""Making Keras optimizers from settings, and moving their rates on a schedule."""

import copy
import math
from collections.abc import Iterable
from typing import Any

import keras

from tfrl.common.errors import UsageError
from tfrl.common.variables import read, write
from tfrl.config.code import find, uncopyable


def make_optimizer(setting: Any, learning_rate: float | None) -> keras.Optimizer:
    """An optimizer by name, or a copy of the user's own, so that the setting stays as it was given."""
    if isinstance(setting, str) and ":" not in setting:
        return keras.optimizers.get({"class_name": setting, "config": {"learning_rate": learning_rate}})
    optimizer = _deserialized(setting) if isinstance(setting, dict) else find(setting, "optimizer")
    if isinstance(optimizer, type):
        return optimizer() if learning_rate is None else optimizer(learning_rate)
    if not isinstance(optimizer, keras.Optimizer):
        raise UsageError(f"optimizer must be a name or a Keras 3 optimizer, not {optimizer!r}.")
    try:
        return type(optimizer).from_config(optimizer.get_config())
    except (NotImplementedError, TypeError, ValueError) as error:
        raise uncopyable(optimizer) from error


def _deserialized(setting: dict[str, Any]) -> keras.Optimizer:
    try:
        return keras.optimizers.deserialize(copy.deepcopy(setting))  # Keras before 3.16 changes it
    except (TypeError, ValueError, KeyError, ImportError) as error:
        raise UsageError(
            f"Keras cannot make the stored optimizer {setting.get('class_name')}. Import the module that registers "
            "its classes first, or pass optimizer= to tfrl.load."
        ) from error


def check_supported(optimizer: keras.Optimizer) -> None:
    """Refuse an option that only `model.fit` puts into effect."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    if inner.use_ema and not inner.ema_overwrite_frequency:
        raise UsageError(
            "use_ema would be ignored: only model.fit moves the averages into the weights at its end. "
            "Remove it, or set ema_overwrite_frequency."
        )


def check_optimizer_settings(config: Any, given: set[str]) -> None:
    """Refuse, among the settings that were `given`, whatever the trainer's copy of an optimizer would lose."""
    _check_rates_apply(config, given)
    for name in given & {"optimizer", "critic_optimizer"}:
        setting = getattr(config, name)
        optimizer = find(setting, name) if isinstance(setting, str) and ":" in setting else setting
        if hasattr(getattr(optimizer, "inner_optimizer", optimizer), "_exclude_from_weight_decay"):
            raise UsageError(
                f"exclude_from_weight_decay would be ignored: Keras leaves it out of a copy of your {name}. "
                "Call it in a subclass's build(), on self.policy_optimizer and self.critic_optimizer."
            )


def _check_rates_apply(config: Any, given: set[str]) -> None:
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
