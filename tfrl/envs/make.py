"""Making environments from settings, and refusing those that cannot work."""

import importlib
import importlib.util
import inspect
import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Env, spaces
from gymnasium.envs.registration import load_env_creator

from tfrl.common.errors import UsageError, suggestion
from tfrl.config.base import Config
from tfrl.config.code import find, import_module
from tfrl.config.packages import PACKAGES
from tfrl.envs.limits import time_limit
from tfrl.envs.trials import Trials
from tfrl.tasks.skills import OneOfAsTuple

OLD_GYM = (
    "This environment follows the old gym API. Port it to gymnasium.Env, where reset returns "
    "(observation, info) and step returns five values, or wrap it with shimmy (pip install shimmy)."
)


def is_instance(env: Any) -> bool:
    """Whether `env` is an environment that is already made."""
    return hasattr(env, "step") and not isinstance(env, type)


def make_env(config: Config, **extra_kwargs: Any) -> Env:
    """One copy of the environment, with its time limit, wrappers and trials."""
    env = _create(config.env, config.env_kwargs | extra_kwargs, config)
    for wrapper in config.wrappers:
        env = _checked(find(wrapper, "wrappers")(env), f"The wrapper {wrapper}")
    if isinstance(env.action_space, spaces.OneOf):
        env = OneOfAsTuple(env)
    if episodes := getattr(config, "episodes_per_trial", None):
        env = Trials(env, episodes, repeat_seed=config.repeat_trial_seed)  # type: ignore[attr-defined]
    return env


def _create(source: Any, kwargs: dict[str, Any], config: Config) -> Env:
    if isinstance(source, str):
        source = look_up(source.strip())
    if isinstance(source, str):
        return _make_registered(source, kwargs, config)
    if not is_instance(source):
        if not callable(source):
            raise UsageError(f"env must be a Gymnasium id or a function that makes an environment, not {source!r}.")
        _check_kwargs(source, kwargs)
        source = source(**kwargs)
    env = _checked(source, "env")
    own, asked = time_limit(env), config.max_episode_steps
    if asked and own and asked > own and not config.keep_time_limit:
        raise UsageError(
            f"max_episode_steps={asked} cannot lift the limit of {own} inside this environment. "
            "Set the limit where you make it, or pass its id."
        )
    return gymnasium.wrappers.TimeLimit(env, asked) if asked else env


def look_up(name: str) -> Any:
    """A registered id, or the function that `module:name` refers to."""
    module_name, _, env_id = name.rpartition(":")
    known = set(gymnasium.registry)
    if module_name:
        module = import_module(module_name, "env")
        if env_id not in gymnasium.registry and hasattr(module, env_id.split(".")[0]):
            return find(name, "env")
    for starts, (package, command) in PACKAGES.items():
        if env_id not in known and env_id.startswith(starts):
            if not importlib.util.find_spec(package.split(".")[0]):
                raise UsageError(f"{env_id} needs a package that is not installed. Run: {command}")
            importlib.import_module(package)
    if env_id in gymnasium.registry:
        return env_id
    versions = [spec for spec in gymnasium.registry.values() if spec.id.rpartition("-v")[0] == env_id]
    if versions:
        return max(versions, key=lambda spec: spec.version or 0).id
    raise UsageError(f"There is no environment {env_id!r}.{suggestion(env_id, gymnasium.registry)}")


def _make_registered(env_id: str, kwargs: dict[str, Any], config: Config) -> Env:
    spec = gymnasium.spec(env_id)
    limit = config.max_episode_steps
    if limit and config.keep_time_limit:
        limit = min(limit, spec.max_episode_steps or limit)
    try:
        creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
        if isinstance(creator, type) and not issubclass(creator, Env):
            raise UsageError(OLD_GYM)
        _check_kwargs(creator, {name: value for name, value in kwargs.items() if name != "max_episode_steps"})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is out of date")
            options: dict[str, Any] = (
                {"disable_env_checker": True} | kwargs | ({"max_episode_steps": limit} if limit else {})
            )
            env = gymnasium.make(env_id, **options)
    except gymnasium.error.DependencyNotInstalled as error:
        raise UsageError(f"{env_id} needs a package that is not installed: {error}") from None
    except ImportError as error:
        if getattr(spec.entry_point, "__module__", "") != "gymnasium.envs":
            raise
        raise UsageError(f"Gymnasium no longer has {env_id}. Use its newest version. ({error})") from None
    return _checked(env, env_id)


def _check_kwargs(creator: Any, kwargs: dict[str, Any]) -> None:
    """Refuse keywords that `creator` lacks. A class that takes any keyword hands it on to its bases."""
    bases = creator.__mro__ if isinstance(creator, type) else ()
    takers = [vars(base)["__init__"] for base in bases if "__init__" in vars(base)] or [creator]
    known: list[str] = []
    for taker in takers[:-1] or takers:
        parameters = inspect.signature(taker).parameters.values()
        known += [p.name for p in parameters if p.name != "self" and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        if all(p.kind != p.VAR_KEYWORD for p in parameters):
            for name in kwargs.keys() - known:
                raise UsageError(f"env_kwargs: the environment takes no {name!r}.{suggestion(name, known)}")
            return


def _checked(env: Any, source: str) -> Env:
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise UsageError("tfrl makes its own copies. Pass a function that makes one environment, and set num_envs.")
    if not is_instance(env):
        raise UsageError(f"{source} must give a Gymnasium environment, not {env!r}.")
    if not isinstance(env, Env):
        raise UsageError(OLD_GYM)
    for name in ("observation_space", "action_space"):
        space = getattr(env, name, None)
        if not isinstance(space, spaces.Space):
            raise UsageError(OLD_GYM if space is not None else f"The environment has no {name}. Set it in __init__.")
    parameters = inspect.signature(env.unwrapped.reset).parameters.values()
    if not any(p.name == "seed" or p.kind == p.VAR_KEYWORD for p in parameters):
        raise UsageError(OLD_GYM)
    return env


def narrowed(space: Any, low: tuple[float, ...] | None, high: tuple[float, ...] | None) -> Any:
    """An action space within the bounds that the settings give."""
    if low is None and high is None:
        return space
    if not isinstance(space, spaces.Box):
        raise UsageError(f"action_low and action_high are for a Box, and the actions are {space}. Remove them.")
    bounds = []
    for name, given, own in (("action_low", low, space.low), ("action_high", high, space.high)):
        if given is not None and len(given) not in (1, own.size):
            raise UsageError(f"{name} needs 1 value or {own.size}, not {len(given)}.")
        bounds.append(own if given is None else np.resize(given, own.shape).astype(own.dtype))
    if np.any(bounds[0] < space.low) or np.any(bounds[1] > space.high) or np.any(bounds[0] > bounds[1]):
        raise UsageError(f"action_low and action_high must be in order and within {space}.")
    return spaces.Box(bounds[0], bounds[1], dtype=space.dtype.type)  # type: ignore[union-attr]
