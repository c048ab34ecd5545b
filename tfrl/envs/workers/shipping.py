"""Sending a worker what it needs to make environments, also where that is a lambda or a notebook's class."""

import contextlib
import dataclasses
import pickle
import warnings

import cloudpickle
import gymnasium

from tfrl.common.errors import UsageError
from tfrl.config.packages import PACKAGES
from tfrl.envs.make import EnvRecipe
from tfrl.envs.task import Task

#: A worker registers the ids that begin like this by importing their packages.
_KNOWN_PREFIXES = tuple(prefix for package in PACKAGES for prefix in package.id_prefixes)


class CannotSend(UsageError):
    def __init__(self, what: str, cause: object) -> None:
        super().__init__(
            f"{what} cannot be sent to a worker process ({cause}). Open files, connections and the like inside the "
            "function that makes the environment, or set env_workers=0."
        )


def pack(recipe: EnvRecipe, task: Task) -> bytes:
    """The recipe, the task, and the registered ids that it may need."""
    without_goal_functions = dataclasses.replace(task, compute_reward=None, compute_terminated=None)
    return dumps((recipe, without_goal_functions, pack_ids(recipe.env)), "The environment")


def unpack(package: bytes) -> tuple[EnvRecipe, Task]:
    warnings.filterwarnings("ignore", ".*Overriding environment")  # importing a module may register its ids again
    recipe, task, specs = pickle.loads(package)
    register_ids(specs)
    return recipe, task


def pack_ids(env: object) -> list[bytes]:
    """The registered ids that making `env` may need."""
    specs = []
    name = env.strip().rpartition(":")[2] if isinstance(env, str) else None
    named = [spec for spec in gymnasium.registry.values() if name in (spec.id, spec.id.rpartition("-v")[0])]
    for spec in named or gymnasium.registry.values():  # a function may make any id
        if spec.id.startswith(_KNOWN_PREFIXES):
            continue
        try:
            specs.append(dumps(spec, "The environment"))
        except CannotSend:
            if named:
                raise
    return specs


def register_ids(specs: list[bytes]) -> None:
    for pickled in specs:
        with contextlib.suppress(ImportError):
            spec = pickle.loads(pickled)
            gymnasium.registry[spec.id] = spec


def dumps(value: object, what: str) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError, ValueError, RuntimeError) as error:
        raise CannotSend(what, error) from None
