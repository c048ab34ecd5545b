"""The copies of an environment that one trainer uses."""

import weakref

from gymnasium import Env

from tfrl.common.errors import UsageError
from tfrl.config.base import Config
from tfrl.envs.identity import describe_env
from tfrl.envs.make import is_instance, make_env
from tfrl.envs.wrappers import check_no_normalizer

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
        self._unwrapped: set[int] = set()
        weakref.finalize(self, _close, [] if self.is_single else self._copies)
        self.first = self._grown(1)[0]
        check_no_normalizer(self.first, refuse=config.check_env)
        self.description = describe_env(self.first, config.env_kwargs)
        #: How many of the copies are in training, and so not free for evaluation.
        self._in_training = 0
        self.is_closed = False

    def for_training(self, count: int) -> list[Env]:
        self._in_training = count
        return self._grown(count)[:count]

    def for_evaluation(self, count: int) -> list[Env]:
        if self.is_single:
            return [self.first]
        return self._grown(self._in_training + count)[self._in_training :][:count]

    def close_idle(self) -> None:
        """Close the copies unless some are in training, to make room for one that is made elsewhere."""
        if not self._in_training:
            self.close()

    def close(self) -> None:
        """Close every copy that was made here. Evaluation makes new ones."""
        if not self.is_single:
            self.is_closed = True
            self._in_training = 0
            self._unwrapped.clear()
            _close(self._copies)

    def _grown(self, count: int) -> list[Env]:
        while len(self._copies) < count:
            env = make_env(self._config)
            if id(env.unwrapped) in self._unwrapped:
                raise UsageError(f"The function gave the same environment twice. {FUNCTION_FORM}, anew at each call.")
            self._unwrapped.add(id(env.unwrapped))
            self._copies.append(env)
        return self._copies


def _close(envs: list[Env]) -> None:
    while envs:
        envs.pop().close()
