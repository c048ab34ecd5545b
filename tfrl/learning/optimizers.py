"""Making Keras optimizers from settings, and moving their rates on a schedule."""

import contextlib
import copy
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set

import keras
import numpy as np
import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.common.types import Json, Metrics
from tfrl.common.variables import read, write
from tfrl.config.base import Config
from tfrl.config.optional import OptionalSettings
from tfrl.config.references import find
from tfrl.config.stored.encoding import uncopyable_optimizer
from tfrl.internals.keras_optimizers import excludes_from_weight_decay


def make_optimizer(setting: object, learning_rate: float) -> keras.Optimizer:
    """An optimizer by name or class, or a copy of the user's own, which keeps its own rate."""
    if isinstance(setting, str) and ":" not in setting:
        return keras.optimizers.get({"class_name": setting, "config": {"learning_rate": learning_rate}})
    optimizer = _deserialize(setting) if isinstance(setting, dict) else find(setting, "optimizer")
    if isinstance(optimizer, type):
        return optimizer(learning_rate)
    if not isinstance(optimizer, keras.Optimizer):
        raise UsageError(f"optimizer must be a name or a Keras 3 optimizer, not {optimizer!r}.")
    try:
        return type(optimizer).from_config(optimizer.get_config())
    except (NotImplementedError, TypeError, ValueError) as error:
        raise uncopyable_optimizer(optimizer) from error


def check_supported(optimizer: keras.Optimizer) -> None:
    """Refuse an option that only `model.fit` puts into effect."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    if inner.use_ema and not inner.ema_overwrite_frequency:
        raise UsageError(
            "use_ema would be ignored: only model.fit moves the averages into the weights at its end. "
            "Remove it, or set ema_overwrite_frequency."
        )


def check_optimizer_settings(config: Config, given: Set[str]) -> None:
    """Refuse, among the settings that were `given`, whatever the trainer's copy of an optimizer would lose."""
    optional = OptionalSettings.of(config)
    critic_optimizer = optional.critic_optimizer or config.optimizer
    if optional.critic_learning_rate is None:
        optimizers_by_rate = {"learning_rate": [config.optimizer, critic_optimizer]}
    else:
        optimizers_by_rate = {"learning_rate": [config.optimizer], "critic_learning_rate": [critic_optimizer]}
    for rate, settings in optimizers_by_rate.items():
        if rate in given and all(_is_reference(each) and _imported(each) is not None for each in settings):
            raise UsageError(f"{rate} would be ignored: {settings[0]} brings its own. Remove {rate}.")

    for name, setting in {"optimizer": config.optimizer, "critic_optimizer": optional.critic_optimizer}.items():
        optimizer = _imported(setting) if _is_reference(setting) else setting
        if name in given and excludes_from_weight_decay(getattr(optimizer, "inner_optimizer", optimizer)):
            raise UsageError(
                f"exclude_from_weight_decay would be ignored: Keras leaves it out of a copy of your {name}. "
                "Call it in a subclass's build(), on self.policy_optimizer and self.critic_optimizer."
            )


def rate_factor(config: Config, progress: float) -> float:
    """The share of the initial learning rate that is left at `progress`, which is below 1."""
    curves = {"constant": 1.0, "linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2}
    curve = curves[config.lr_schedule]
    return curve + (1 - curve) * config.final_lr_fraction


@contextlib.contextmanager
def slowed(variables: Sequence[keras.Variable], share: float) -> Iterator[None]:
    """These variables keep only a `share` of the step that is taken within, as under a lower learning rate."""
    before = [tf.convert_to_tensor(variable.value) for variable in variables]
    yield
    for variable, old in zip(variables, before, strict=True):
        variable.assign(old + share * (variable.value - old))


def scale_rates(optimizers: Iterable[keras.Optimizer], ratio: float) -> None:
    """Multiply learning rates, so that a rate which the user has set by hand still counts."""
    for optimizer in optimizers:
        if isinstance(rate := optimizer.learning_rate, keras.Variable):
            write(rate, float(read(rate)) * ratio)


def rate_metrics(optimizers: Mapping[str, keras.Optimizer]) -> Metrics:
    """The rate of each optimizer that has stepped, as `policy_learning_rate` for `policy_optimizer`."""
    return {
        name.removesuffix("optimizer") + "learning_rate": np.asarray(optimizer.learning_rate)
        for name, optimizer in optimizers.items()
        if optimizer.built
    }


def _is_reference(setting: object) -> bool:
    return isinstance(setting, str) and ":" in setting


def _imported(reference: object) -> keras.Optimizer | None:
    """The optimizer that `module:name` refers to, unless that is a class."""
    found = find(reference, "optimizer")
    return found if isinstance(found, keras.Optimizer) else None


def _deserialize(setting: dict[str, Json]) -> keras.Optimizer:
    try:
        return keras.optimizers.deserialize(copy.deepcopy(setting))  # Keras before 3.16 changes it
    except (TypeError, ValueError, KeyError, ImportError) as error:
        raise UsageError(
            f"Keras cannot make the stored optimizer {setting.get('class_name')}. Import the module that registers "
            "its classes first, or pass optimizer= to tfrl.load."
        ) from error
