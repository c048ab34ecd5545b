"""Finding the code that a setting names as `module:name`."""

import importlib
from types import ModuleType

from tfrl.common.errors import UsageError, suggestion


def find(reference: object, setting: str) -> object:
    """The object that `module:name` refers to. Anything but a string is returned as it is."""
    if not isinstance(reference, str):
        return reference
    module_name, _, path = reference.partition(":")
    if not module_name or not path:
        raise UsageError(f"{setting} must look like module:name, not {reference!r}.")
    found: object = import_module(module_name, setting)
    for name in path.split("."):
        if not hasattr(found, name):
            public = [option for option in dir(found) if not option.startswith("_")]
            raise UsageError(f"{setting}: {module_name} has no {path}.{suggestion(name, public)}")
        found = getattr(found, name)
    return found


def find_instance(reference: object, setting: str) -> object:
    """As `find`, for a setting that takes an object or its class."""
    found = find(reference, setting)
    return found() if isinstance(found, type) else found


def import_module(name: str, setting: str) -> ModuleType:
    """Import a module that the user named. An error inside it keeps its traceback."""
    if not all(part.isidentifier() for part in name.split(".")) or name.endswith(".py"):
        raise UsageError(f"{setting}: {name!r} is not a module name. For folder/file.py, write folder.file.")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        is_missing_itself = f"{name}.".startswith(f"{error.name}.")
        if not is_missing_itself:
            raise
        raise UsageError(
            f"{setting}: there is no module {name}. Install it, or run from the folder that holds it."
        ) from None
