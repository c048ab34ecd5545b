"""Making environments from settings, and refusing those that cannot work."""

import importlib
import importlib.util
import inspect
import warnings
from collections.abc import Callable, Set
from typing import Any

import gymnasium
from gymnasium import Env, spaces
from gymnasium.envs.registration import load_env_creator

from tfrl.common.errors import UsageError, suggestion
from tfrl.config.base import Config, is_env_instance
from tfrl.config.optional import OptionalSettings
from tfrl.config.packages import PACKAGES
from tfrl.config.references import find, import_module
from tfrl.envs.limits import time_limit
from tfrl.envs.skills import OneOfAsTuple
from tfrl.envs.trials import Trials

OLD_GYM = (
    "This environment follows the old gym API. Port it to gymnasium.Env, where reset returns "
    "(observation, info) and step returns five values, or wrap it with shimmy (pip install shimmy)."
)


def make_env(config: Config, **extra_kwargs: object) -> Env:
    """One copy of the environment, with its time limit, wrappers and trials."""
    env = _create(config.env, config.env_kwargs | extra_kwargs, config)
    for reference in config.wrappers:
        wrapper = find(reference, "wrappers")
        if not callable(wrapper):
            raise UsageError(f"Each of wrappers must be a function of an environment, and {reference!r} is not.")
        env = _checked(wrapper(env), f"The wrapper {reference}")
    if isinstance(env.action_space, spaces.OneOf):
        env = OneOfAsTuple(env, env.action_space)
    optional = OptionalSettings.of(config)
    if optional.episodes_per_trial:
        env = Trials(env, optional.episodes_per_trial, optional.repeat_trial_seed)
    return env


def look_up(name: str) -> object:
    """A registered id, or the function that `module:name` refers to."""
    module_name, _, env_id = name.rpartition(":")
    was_registered = env_id in gymnasium.registry
    if module_name:
        module = import_module(module_name, "env")
        if env_id not in gymnasium.registry and hasattr(module, env_id.split(".")[0]):
            return find(name, "env")
    for package in PACKAGES:
        if not was_registered and env_id.startswith(package.id_prefixes):
            if not importlib.util.find_spec(package.top_level):
                raise UsageError(f"{env_id} needs a package that is not installed. Run: {package.install_command}")
            importlib.import_module(package.module)
    if env_id in gymnasium.registry:
        return env_id
    versions = [spec for spec in gymnasium.registry.values() if spec.id.rpartition("-v")[0] == env_id]
    if versions:
        return max(versions, key=lambda spec: spec.version or 0).id
    raise UsageError(f"There is no environment {env_id!r}.{suggestion(env_id, gymnasium.registry)}")


def _create(source: object, kwargs: dict[str, Any], config: Config) -> Env:
    if isinstance(source, str):
        source = look_up(source.strip())
    if isinstance(source, str):
        return _make_registered(source, kwargs, config)
    if not is_env_instance(source):
        if not callable(source):
            raise UsageError(f"env must be a Gymnasium id or a function that makes an environment, not {source!r}.")
        _check_kwargs(source, kwargs.keys())
        source = source(**kwargs)
    env = _checked(source, "env")
    own_limit = time_limit(env)
    limit = config.max_episode_steps
    if limit and own_limit and limit > own_limit and not config.keep_time_limit:
        raise UsageError(
            f"max_episode_steps={limit} cannot lift the limit of {own_limit} inside this environment. "
            "Set the limit where you make it, or pass its id."
        )
    return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


def _make_registered(env_id: str, kwargs: dict[str, Any], config: Config) -> Env:
    spec = gymnasium.spec(env_id)
    options: dict[str, Any] = {"disable_env_checker": True} | kwargs
    if limit := config.max_episode_steps:
        own_limit = spec.max_episode_steps if config.keep_time_limit else None
        options["max_episode_steps"] = min(limit, own_limit or limit)
    try:
        creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
        if isinstance(creator, type) and not issubclass(creator, Env):
            raise UsageError(OLD_GYM)
        if creator is not None:
            _check_kwargs(creator, kwargs.keys() - {"max_episode_steps"})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is out of date")
            env = gymnasium.make(env_id, **options)
    except gymnasium.error.DependencyNotInstalled as error:
        raise UsageError(f"{env_id} needs a package that is not installed: {error}") from None
    except ImportError as error:
        was_removed = getattr(spec.entry_point, "__module__", "") == "gymnasium.envs"
        if not was_removed:
            raise
        raise UsageError(f"Gymnasium no longer has {env_id}. Use its newest version. ({error})") from None
    return _checked(env, env_id)


def _check_kwargs(creator: Callable[..., object], keywords: Set[str]) -> None:
    """Refuse keywords that `creator` lacks. A class that takes any keyword is assumed to pass it on to its bases."""
    functions = [creator]
    if isinstance(creator, type):
        constructors = [vars(base)["__init__"] for base in creator.__mro__ if "__init__" in vars(base)]
        functions = constructors[:-1] or constructors  # the last is that of `object`
    known: list[str] = []
    for function in functions:
        parameters = inspect.signature(function).parameters.values()
        known += [p.name for p in parameters if p.name != "self" and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        if any(p.kind == p.VAR_KEYWORD for p in parameters):
            continue
        if unknown := keywords - set(known):
            name = min(unknown)
            raise UsageError(f"env_kwargs: the environment takes no {name!r}.{suggestion(name, known)}")
        return


def _checked(env: object, source: str) -> Env:
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise UsageError("tfrl makes its own copies. Pass a function that makes one environment, and set num_envs.")
    if not is_env_instance(env):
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
