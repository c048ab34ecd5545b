"""Settings as JSON data, and back."""

import dataclasses
import json
import math
import sys
from typing import TYPE_CHECKING

from tfrl.common.errors import UsageError
from tfrl.common.types import Json
from tfrl.config.algorithms import ALGORITHMS
from tfrl.config.base import Config

if TYPE_CHECKING:
    import keras

#: The one key of the marker that stands for code which has no importable name.
UNIMPORTABLE = "unimportable"


def encode_config(config: Config) -> dict[str, Json]:
    """Every setting, by name."""
    return {field.name: encode_setting(getattr(config, field.name)) for field in dataclasses.fields(config)}


def encode_algorithm(trainer_class: type) -> Json:
    """A trainer's class as `--algo` takes it."""
    name = trainer_class.__name__.lower()
    is_built_in = name in ALGORITHMS and trainer_class.__module__.startswith("tfrl.")
    return name if is_built_in else _encode_code(trainer_class)


def encode_setting(value: object) -> Json:
    if isinstance(value, tuple | list):
        return [encode_setting(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "apply_gradients") and not isinstance(value, type):
        value = _serialize_optimizer(value)
    if isinstance(value, float) and math.isinf(value):
        return str(value)  # JSON has no infinity
    try:
        return json.loads(json.dumps(_add_tags(value), default=lambda number: number.item()))
    except (AttributeError, ValueError):
        return _encode_code(value)


def decode_setting(value: Json) -> object:
    """The Python value, with its tuples and keys as they were. Code stays a name, and is not imported."""
    if isinstance(value, list):
        return [decode_setting(item) for item in value]
    if not isinstance(value, dict):
        return value
    entries: Json = {key: decode_setting(item) for key, item in value.items()}
    if "$tuple" in entries:
        return tuple(entries["$tuple"])
    if "$items" in entries:
        entries = dict(entries["$items"])
    if entries.keys() & {"$tuple", "$items"}:  # decoding this again would reveal names that the trust check missed
        raise ValueError("a tag is nested in another")
    return entries


def is_unimportable(value: object) -> bool:
    """Whether an encoded setting holds code that its name does not identify, such as a lambda or a notebook's class."""
    if isinstance(value, list):
        return any(map(is_unimportable, value))
    if isinstance(value, str):
        return value.startswith("__main__:")
    return is_unimportable_marker(value)


def is_unimportable_marker(value: object) -> bool:
    """Whether it is such code, and has no name at all."""
    return isinstance(value, dict) and value.keys() == {UNIMPORTABLE}


def is_missing_here(value: object) -> bool:
    """Whether an encoded setting holds unimportable code that the running script or notebook does not define."""
    if isinstance(value, list):
        return any(map(is_missing_here, value))
    if isinstance(value, str) and is_unimportable(value):
        outermost_name = value.removeprefix("__main__:").split(".")[0]
        return not hasattr(sys.modules["__main__"], outermost_name)
    return is_unimportable(value)


def uncopyable_optimizer(optimizer: object) -> UsageError:
    return UsageError(
        f"tfrl copies and stores its optimizer, and Keras cannot copy your {type(optimizer).__name__}. Make its "
        "schedule a class with get_config, and decorate that with @keras.saving.register_keras_serializable()."
    )


def _encode_code(code: object) -> str | dict[str, str]:
    """`module:name` if that finds `code` again, and otherwise a marker that says what it was."""
    module = getattr(code, "__module__", "")
    path = getattr(code, "__qualname__", "")
    found: object = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, name, None)
    if found is code:
        return f"{module}:{path}"
    return {UNIMPORTABLE: path or type(code).__qualname__}


def _serialize_optimizer(optimizer: "keras.Optimizer") -> dict[str, Json]:
    import keras  # the optimizer shows that it is imported already

    try:
        serialized = keras.optimizers.serialize(optimizer)
    except NotImplementedError:
        raise uncopyable_optimizer(optimizer) from None
    serialized["config"].pop("name", None)
    return dict(serialized)


def _add_tags(value: object) -> object:
    """Tag what JSON would change: tuples, and dicts whose keys are not text."""
    if isinstance(value, dict):
        if all(isinstance(key, str) for key in value):
            return {key: _add_tags(item) for key, item in value.items()}
        return {"$items": _add_tags(list(value.items()))}
    if isinstance(value, tuple):
        return {"$tuple": _add_tags(list(value))}
    if isinstance(value, list):
        return [_add_tags(item) for item in value]
    if getattr(value, "ndim", 0):
        raise ValueError("an array would come back as a list")
    return value
