"""Code by name: finding `module:name`, and recording settings as JSON."""

import functools
import importlib
import json
import math
import sys
from typing import Any

from tfrl.common.errors import UsageError, suggestion
from tfrl.config.base import REPORTING, Config
from tfrl.config.resolve import values_of

UNIMPORTABLE = "unimportable"


def find(reference: Any, purpose: str) -> Any:
    """The object that `module:name` refers to. Anything but a string is returned as it is."""
    if not isinstance(reference, str):
        return reference
    module_name, _, path = reference.partition(":")
    if not module_name or not path:
        raise UsageError(f"{purpose} must look like module:name, not {reference!r}.")
    found = import_module(module_name, purpose)
    for name in path.split("."):
        if not hasattr(found, name):
            public = [option for option in dir(found) if not option.startswith("_")]
            raise UsageError(f"{purpose}: {module_name} has no {path}.{suggestion(name, public)}")
        found = getattr(found, name)
    return found


def import_module(name: str, purpose: str) -> Any:
    """Import a module that the user named. An error inside it keeps its traceback."""
    if not all(part.isidentifier() for part in name.split(".")) or name.endswith(".py"):
        raise UsageError(f"{purpose}: {name!r} is not a module name. For folder/file.py, write folder.file.")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise UsageError(
            f"{purpose}: there is no module {name}. Install it, or run from the folder that holds it."
        ) from None


def name_of(code: Any) -> str | dict[str, str]:
    """`module:name` if that finds `code` again, and otherwise a marker that says what it was."""
    module, path = getattr(code, "__module__", ""), getattr(code, "__qualname__", "")
    found = functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), sys.modules.get(module))
    return f"{module}:{path}" if found is code else {UNIMPORTABLE: path or type(code).__qualname__}


def record(config: Config) -> dict[str, Any]:
    """Every setting as JSON data."""
    return {name: recorded(value) for name, value in values_of(config).items()}


def recorded(value: Any) -> Any:
    """One setting as JSON data."""
    if isinstance(value, tuple | list):
        return [recorded(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "apply_gradients") and not isinstance(value, type):
        value = serialized_optimizer(value)
    if isinstance(value, float) and math.isinf(value):
        return str(value)  # JSON has no infinity
    try:
        return json.loads(json.dumps(_tagged(value), default=lambda number: number.item()))
    except (AttributeError, ValueError):
        return name_of(value)


def serialized_optimizer(optimizer: Any) -> dict[str, Any]:
    """A Keras optimizer as JSON data, from which Keras can make it again."""
    optimizers = sys.modules["keras"].optimizers
    try:
        serialized = optimizers.serialize(optimizer)
    except NotImplementedError:
        raise uncopyable(optimizer) from None
    serialized["config"].pop("name", None)
    return dict(serialized)


def uncopyable(optimizer: object) -> UsageError:
    return UsageError(
        f"tfrl copies and stores its optimizer, and Keras cannot copy your {type(optimizer).__name__}. Make its "
        "schedule a class with get_config, and decorate that with @keras.saving.register_keras_serializable()."
    )


def _tagged(value: Any) -> Any:
    """`env_kwargs` with what JSON would change, which is tuples and keys that are not text, marked."""
    if isinstance(value, dict):
        if all(isinstance(key, str) for key in value):
            return {key: _tagged(item) for key, item in value.items()}
        return {"$items": _tagged(list(value.items()))}
    if isinstance(value, tuple):
        return {"$tuple": _tagged(list(value))}
    if getattr(value, "ndim", 0):
        raise ValueError("an array would come back as a list")
    return [_tagged(item) for item in value] if isinstance(value, list) else value


def untagged(value: Any) -> Any:
    """The inverse of that marking."""
    if isinstance(value, list):
        return [untagged(item) for item in value]
    if not isinstance(value, dict):
        return value
    inner = {key: untagged(item) for key, item in value.items()}
    if "$tuple" in inner:
        return tuple(inner["$tuple"])
    result = dict(inner["$items"]) if "$items" in inner else inner
    if result.keys() & {"$tuple", "$items"}:  # a second reading would find what the first did not show
        raise ValueError("a mark is nested in another")
    return result


def is_unimportable(value: Any, here: bool = False) -> bool:
    """Whether a recorded value does not say for certain what it was, or cannot be found `here`.

    A name in `__main__` is found again only by the same script or notebook.
    """
    if isinstance(value, list):
        return any(is_unimportable(item, here) for item in value)
    if isinstance(value, str) and value.startswith("__main__:"):
        return not (here and hasattr(sys.modules["__main__"], value.partition(":")[2].split(".")[0]))
    return isinstance(value, dict) and value.keys() == {UNIMPORTABLE}


def check_agreement(stored: dict[str, Any], asked: dict[str, Any], place: object) -> None:
    """Refuse recorded settings that would change what a stored run learns."""
    differences = [
        f"{name} is {json.dumps(stored[name])} there and {json.dumps(asked[name])} here"
        for name in contradictions(stored, asked)
    ]
    if differences:
        raise UsageError(
            f"These settings contradict the run in {place}: {'; '.join(differences)}. "
            "Use the stored values, or start a new run in another folder."
        )


def contradictions(stored: dict[str, Any], asked: dict[str, Any]) -> list[str]:
    """The names of the settings that affect learning, and that both have with different values."""
    shared = [name for name in asked if name in stored and name not in REPORTING]
    return [name for name in shared if _contradicts(name, stored[name], asked[name])]


def _contradicts(name: str, stored: Any, asked: Any) -> bool:
    """Whether two recorded values differ for certain. One that cannot be imported may be any code, but not none."""
    if name == "wrappers":
        return len(stored) != len(asked) or any(map(_contradicts, ["wrapper"] * len(stored), stored, asked))
    if not (is_unimportable(stored) or is_unimportable(asked)):
        return bool(stored != asked)
    if name in ("algo", "env"):
        return False
    return any(value in (None, {}) or (isinstance(value, str) and ":" not in value) for value in (stored, asked))
