"""Where a trainer's episodes come from: the environment of training, and any others that it is evaluated in."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Container, Iterator, Mapping

import gymnasium
import numpy as np
from gymnasium import spaces

from tfrl.common.errors import UsageError
from tfrl.config.base import Config
from tfrl.config.stored.encoding import is_unimportable_marker
from tfrl.distributed.communicator import Communicator
from tfrl.envs.factory import EnvFactory
from tfrl.envs.make import EnvRecipe, look_up
from tfrl.envs.space_descriptions import check_spaces_match, describe_spaces
from tfrl.envs.task import Task


class EnvSources:
    """`main` makes copies of the setting `env`. A trainer that learns from a dataset may have only a `task`."""

    def __init__(self, config: Config, communicator: Communicator, task: Task, main: EnvFactory | None) -> None:
        self.task = task
        self._config = config
        self._communicator = communicator
        self._main = main
        self._held_out: EnvFactory | None = None

    @property
    def main(self) -> EnvFactory:
        if self._main is None:
            raise UsageError("This trainer has no environment. Give one as env, to it or to evaluate.")
        return self._main

    @property
    def is_closed(self) -> bool:
        return self._main is not None and self._main.is_closed

    @property
    def has_held_out(self) -> bool:
        """Whether evaluations are in another environment than training."""
        return self._config.eval_env is not None or bool(self._config.eval_env_kwargs)

    def for_evaluation(self) -> EnvFactory:
        """The environment that the settings give to evaluations."""
        if not self.has_held_out:
            return self.main
        if self._held_out is None:
            self._held_out = self._open(self._config.eval_env, self._config.eval_env_kwargs, "eval_env")
        return self._held_out

    @contextlib.contextmanager
    def for_one_evaluation(self, env: object, kwargs: Mapping[str, object]) -> Iterator[EnvFactory]:
        """That of `for_evaluation`, unless there is an `env`, or `kwargs` to override its own."""
        config = self._config
        if env is None and not kwargs:
            yield self.for_evaluation()
        elif env is config.env and not kwargs:
            yield self.main
        else:
            if env is None:
                env = config.eval_env
                kwargs = config.eval_env_kwargs | dict(kwargs)
            with contextlib.closing(self._open(env, kwargs, "env")) as factory:
                yield factory

    def close(self) -> None:
        for factory in filter(None, (self._main, self._held_out)):
            factory.close()

    def _open(self, env: object, kwargs: Mapping[str, object], setting: str) -> EnvFactory:
        """Another environment, or the main one with other `kwargs`. Its spaces must match."""
        if is_unimportable_marker(env):
            raise UsageError("The run's eval_env cannot be imported. Pass eval_env to tfrl.load, or env to evaluate.")
        open_factories = list(filter(None, (self._main, self._held_out)))
        first_index = max((factory.free_index() for factory in open_factories), default=0)
        try:
            config = self._config_for(self.main.recipe.env if env is None else env, dict(kwargs))
            factory = EnvFactory(config, self._communicator, inference_only=True, first_index=first_index)
        except UsageError as error:
            raise UsageError(f"Making {setting} for evaluation failed. {error}") from None
        try:
            check_spaces_match(describe_spaces(factory.task), describe_spaces(self.task), f"The evaluation's {setting}")
            if self._main is not None and not self._config.is_offline:
                factory.check_distinct_from(self._main)
        except UsageError:
            factory.close()
            raise
        return factory

    def _config_for(self, env: object, kwargs: dict[str, object]) -> Config:
        """The trainer's config with another environment. Wrappers, limits and masks stay."""
        config = self._config
        is_main = _source_of(env, config) == _source_of(config.env, config)
        is_plain_id = isinstance(env, str) and ":" not in env
        changes: dict[str, object] = {"env": env, "env_backend": config.env_backend}
        if not (is_main or is_plain_id):
            changes["env_backend"] = "gymnasium"
        if config.max_episode_steps and "max_episode_steps" in kwargs:
            changes["max_episode_steps"] = kwargs.pop("max_episode_steps")
        if self._main is None and isinstance(box := self.task.action_space, spaces.Box):
            changes |= {"action_low": box.low.ravel(), "action_high": box.high.ravel()}  # those of the dataset

        inherited = config.env_kwargs
        if not is_main:
            inherited = self._inherited_kwargs(EnvRecipe(env, str(changes["env_backend"])), kwargs)
        return dataclasses.replace(config, env_kwargs=inherited | kwargs, **changes)  # type: ignore[arg-type]

    def _inherited_kwargs(self, recipe: EnvRecipe, overriding: Container[str]) -> dict[str, object]:
        """Those of `env_kwargs` that another environment leaves open. The rest could point it at the training data."""
        config = self._config
        source = _source_of(recipe.env, config)
        own: Container[str] = ()
        if isinstance(source, functools.partial):
            own = source.keywords
            source = source.func
        elif isinstance(source, str) and source in gymnasium.registry:
            own = gymnasium.spec(source).kwargs
        inherited = {
            name: value
            for name, value in config.env_kwargs.items()
            if recipe.takes(name) and name not in own and name not in overriding
        }
        if callable(source) and source != _source_of(config.env, config):
            for name, parameter in inspect.signature(source).parameters.items():
                has_default = parameter.default is not parameter.empty
                if name in inherited and has_default and not np.array_equal(parameter.default, inherited[name]):
                    raise UsageError(
                        f"It has its own default for {name}, and env_kwargs has another value. Say which is meant, "
                        "in eval_env_kwargs or in the env_kwargs of evaluate."
                    )
        return inherited


def _source_of(env: object, config: Config) -> object:
    """The same for all ways to name an environment."""
    return look_up(env.strip()) if isinstance(env, str) and config.env_backend != "envpool" else env
