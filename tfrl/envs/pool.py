"""The copies of an environment that one trainer uses."""

import weakref
from typing import Any

from gymnasium import Env

from tfrl.config.base import Config
from tfrl.config.errors import UsageError
from tfrl.envs.make import is_instance, make_env

FUNCTION_FORM = 'Pass a function that makes the environment, such as `lambda: gymnasium.make("CartPole-v1")`'


class Pool:
    """Makes copies when they are first needed, and closes those that it made when it is dropped."""

    def __init__(self, config: Config, workers: int, trains: bool) -> None:
        self._config = config
        #: Whether there is only the user's one instance, which evaluation then has to borrow.
        self.is_single = is_instance(config.env)
        if self.is_single and trains and config.num_envs > workers:
            raise UsageError(
                f"num_envs={config.num_envs} needs more than one instance. {FUNCTION_FORM}, or set num_envs=1."
            )
        if self.is_single and trains and config.eval_every != 0:
            raise UsageError(
                f"Evaluating during training needs a second instance. {FUNCTION_FORM}, or set eval_every=0."
            )
        self._copies: list[Env] = []
        self.first = self._grown(1)[0]
        self._finalizer = weakref.finalize(self, _close, [] if self.is_single else self._copies)

    def for_training(self, count: int) -> list[Env]:
        return self._grown(count)[:count]

    def for_evaluation(self, count: int, in_training: int) -> list[Env]:
        return [self.first] if self.is_single else self._grown(in_training + count)[in_training:][:count]

    def close(self) -> None:
        self._finalizer()

    def _grown(self, count: int) -> list[Env]:
        while len(self._copies) < count:
            env = make_env(self._config)
            if any(env.unwrapped is other.unwrapped for other in self._copies):
                raise UsageError(f"The function gave the same environment twice. {FUNCTION_FORM}, anew at each call.")
            self._copies.append(env)
        return self._copies


def _close(envs: list[Any]) -> None:
    for env in envs:
        env.close()
