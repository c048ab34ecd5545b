"""Making environments from settings, and refusing those that cannot work."""

import dataclasses
import functools
import importlib
import importlib.util
import inspect
import warnings
from collections.abc import Callable, Set
from typing import Any, Self

import gymnasium
from gymnasium import Env, spaces
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import VectorWrapper

from tfrl.common.errors import UsageError, suggestion
from tfrl.config.base import Config, is_env_instance
from tfrl.config.optional import OptionalSettings
from tfrl.config.packages import PACKAGES
from tfrl.config.references import find, import_module
from tfrl.envs.envpool import adopt_pool, is_envpool, make_envpool
from tfrl.envs.kinds import OLD_GYM, AnyEnv, Kind, check_usable, kind_of
from tfrl.envs.limits import time_limit
from tfrl.envs.skills import OneOfAsTuple
from tfrl.envs.trials import Trials


@dataclasses.dataclass(frozen=True)
class EnvRecipe:
    """The settings from which an environment is made. Unlike a whole config, they can be sent to a worker."""

    env: object
    env_backend: str = "gymnasium"
    env_kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    wrappers: tuple[object, ...] = ()
    max_episode_steps: int | None = None
    keep_time_limit: bool = False
    episodes_per_trial: int | None = None
    repeat_trial_seed: bool = True
    #: How many threads EnvPool may use.
    cores: int = 1

    @classmethod
    def of(cls, config: Config, cores: int = 1) -> Self:
        settings: dict[str, Any] = vars(OptionalSettings.of(config)) | vars(config) | {"cores": cores}
        return cls(**{field.name: settings[field.name] for field in dataclasses.fields(cls)})

    def make(self, index: int = 0, num_envs: int = 1, **extra_kwargs: object) -> AnyEnv:
        """One copy with its time limit, wrappers and trials, or a vector environment of `num_envs` from `index` on."""
        env = self._create(self.env_kwargs | extra_kwargs, index, num_envs)
        for reference in self.wrappers:
            env = _wrapped(env, reference)
        if not isinstance(env, Env):
            if self.episodes_per_trial:
                raise unsupported("episodes_per_trial", kind_of(env))
            return env
        if isinstance(env.action_space, spaces.OneOf):
            env = OneOfAsTuple(env, env.action_space)
        return Trials(env, self.episodes_per_trial, self.repeat_trial_seed) if self.episodes_per_trial else env

    def takes(self, keyword: str) -> bool:
        """Whether what makes the environment accepts a keyword. An id is taken to."""
        source = look_up(self.env.strip()) if isinstance(self.env, str) and self.env_backend != "envpool" else self.env
        if is_env_instance(source):
            return False
        try:
            if callable(source):
                _check_kwargs(source, {keyword})
        except UsageError:
            return False
        return True

    def takes_size(self) -> bool:
        """Whether `make` can choose the size of a vector environment."""
        if "num_envs" in self.env_kwargs:
            return False
        is_name = isinstance(self.env, str) and self.env_backend != "envpool"
        source = look_up(str(self.env).strip()) if is_name else self.env
        return not callable(source) or bool(_asked_for(source, num_envs=1))

    def _create(self, kwargs: dict[str, Any], index: int, num_envs: int) -> AnyEnv:
        source = self.env
        if self.env_backend == "envpool":
            limit = {"max_episode_steps": self.max_episode_steps} if self.max_episode_steps else {}
            return make_envpool(str(source).strip(), num_envs, self.cores, limit | kwargs, self.keep_time_limit)
        if isinstance(source, str):
            source = look_up(source.strip())
        if isinstance(source, str):
            return self._make_registered(source, kwargs, num_envs)
        if self.env_backend != "gymnasium":
            raise UsageError(f"env_backend says how to make an id, and {self.env!r} is none. Remove env_backend.")
        if not is_env_instance(source):
            if not callable(source):
                raise UsageError(f"env must be a Gymnasium id or a function that makes an environment, not {source!r}.")
            _check_kwargs(source, kwargs.keys())
            return self._with_time_limit(_call_factory(source, kwargs, index, num_envs))
        return self._with_time_limit(_usable(source))

    def _with_time_limit(self, env: AnyEnv) -> AnyEnv:
        limit = self.max_episode_steps
        own_limit = time_limit(env)
        if limit is None or (self.keep_time_limit and own_limit and own_limit <= limit and not isinstance(env, Env)):
            return env
        if own_limit and limit > own_limit and not self.keep_time_limit:
            raise UsageError(
                f"max_episode_steps={limit} cannot lift the limit of {own_limit} inside this environment. "
                "Set the limit where you make it, or pass its id."
            )
        if kind_of(env) is Kind.VECTOR:
            raise UsageError("max_episode_steps cannot reach into a vector environment. Set it where you make that.")
        # The group that steps a PettingZoo environment applies the limit.
        return gymnasium.wrappers.TimeLimit(env, limit) if isinstance(env, Env) else env

    def _make_registered(self, env_id: str, kwargs: dict[str, Any], num_envs: int) -> AnyEnv:
        spec = gymnasium.spec(env_id)
        options = dict(kwargs)
        if limit := self.max_episode_steps:
            own_limit = spec.max_episode_steps if self.keep_time_limit else None
            options["max_episode_steps"] = min(limit, own_limit or limit)
        is_vector = self.env_backend == "vector" or spec.entry_point is None
        entry_point = spec.vector_entry_point if is_vector else spec.entry_point
        if entry_point is None:
            raise UsageError(f"{env_id} has no vector_entry_point. Remove env_backend, and set env_workers instead.")
        try:
            creator = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
            if isinstance(creator, type) and not issubclass(creator, Env | gymnasium.vector.VectorEnv):
                raise UsageError(OLD_GYM)
            _check_kwargs(creator, kwargs.keys() - {"max_episode_steps"})
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*(is out of date|AutoresetMode)")
                if is_vector:
                    options = {"num_envs": num_envs} | options
                    return check_usable(
                        gymnasium.make_vec(env_id, vectorization_mode="vector_entry_point", **options), env_id
                    )
                return check_usable(gymnasium.make(env_id, **{"disable_env_checker": True, **options}), env_id)
        except gymnasium.error.DependencyNotInstalled as error:
            raise UsageError(f"{env_id} needs a package that is not installed: {error}") from None
        except ImportError as error:
            was_removed = getattr(spec.entry_point, "__module__", "") == "gymnasium.envs"
            if not was_removed:
                raise
            raise UsageError(f"Gymnasium no longer has {env_id}. Use its newest version. ({error})") from None


def unsupported(setting: str, kind: Kind) -> UsageError:
    return UsageError(f"{setting} does not work with {kind.value}. Remove it, or use {Kind.SINGLE.value}.")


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
    advice = " Name a function as module:function." if "." in env_id else suggestion(env_id, gymnasium.registry)
    raise UsageError(f"There is no environment {env_id!r}.{advice}")


def _call_factory(factory: Callable[..., object], kwargs: dict[str, Any], index: int, num_envs: int) -> AnyEnv:
    offered = _asked_for(factory, index=index, num_envs=num_envs)
    try:
        inspect.signature(factory).bind(**offered | kwargs)
    except TypeError as error:
        raise UsageError(
            f"The environment cannot be made ({error}). tfrl passes parameters named index and num_envs. "
            "Give any others in env_kwargs."
        ) from None
    env = _usable(factory(**offered | kwargs))
    if "num_envs" in offered.keys() - kwargs.keys() and kind_of(env) is not Kind.VECTOR:
        env.close()
        raise UsageError(
            "A function with a parameter named num_envs must make a vector environment of that size. "
            "If this one needs the number for something else, give it in env_kwargs."
        )
    return env


def _usable(env: object) -> AnyEnv:
    return check_usable(adopt_pool(env) if is_envpool(env) else env, "env")


def _asked_for(factory: Callable[..., object], **offered: int) -> dict[str, int]:
    """Those of the `offered` arguments that a factory names among its parameters, and has not bound already."""
    bound = factory.keywords if isinstance(factory, functools.partial) else {}
    parameters = inspect.signature(factory).parameters
    return {name: value for name, value in offered.items() if name in parameters and name not in bound}


def _wrapped(env: AnyEnv, reference: object) -> AnyEnv:
    wrapper = find(reference, "wrappers")
    if not callable(wrapper):
        raise UsageError(f"Each of wrappers must be a function of an environment, and {reference!r} is not.")
    for base, kind in ((gymnasium.Wrapper, Kind.SINGLE), (VectorWrapper, Kind.VECTOR)):
        if isinstance(wrapper, type) and issubclass(wrapper, base) and kind_of(env) is not kind:
            raise UsageError(
                f"The wrapper {wrapper.__name__} is for {kind.value}, and this is {kind_of(env).value}. "
                "Gymnasium has wrappers for vector environments in gymnasium.wrappers.vector."
            )
    return check_usable(wrapper(env), f"The wrapper {reference}")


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
