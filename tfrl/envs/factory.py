"""The copies of an environment that one trainer uses."""

import weakref

from gymnasium import Env

from tfrl.common.errors import UsageError
from tfrl.config.base import Config, is_env_instance
from tfrl.envs.batch import EnvBatch
from tfrl.envs.make import make_env
from tfrl.envs.serial import SerialEnvs
from tfrl.envs.task import Task
from tfrl.envs.wrappers import check_no_normalizer

_PASS_A_FUNCTION = 'Pass a function that makes the environment, such as `lambda: gymnasium.make("CartPole-v1")`'


class EnvFactory:
    """Makes copies when they are first needed, and closes those that it made when it is dropped."""

    def __init__(self, config: Config) -> None:
        self._config = config
        #: Whether there is only the user's one environment object, which evaluation then has to borrow.
        self.has_one_instance = is_env_instance(config.env)
        self.is_closed = False
        #: The copies for training, and then those for evaluation.
        self._copies: list[Env] = []
        self._training_count = 0
        self._unwrapped_ids: set[int] = set()
        if not self.has_one_instance:
            weakref.finalize(self, _close_all, self._copies)
        (first,) = self._first_copies(1)
        check_no_normalizer(first, refuse=config.check_env)
        self.task = Task.of(first, config)

    def for_training(self, indices: range, ranks: int, keep_infos: bool) -> EnvBatch:
        """The environments with these global indices, which are the share of one of `ranks`."""
        if self.has_one_instance and self._config.num_envs > ranks:
            raise UsageError(
                f"num_envs={self._config.num_envs} needs more than one instance. {_PASS_A_FUNCTION}, or set num_envs=1."
            )
        if self.has_one_instance and self._config.eval_every != 0:
            raise UsageError(
                f"Evaluating during training needs a second instance. {_PASS_A_FUNCTION}, or set eval_every=0."
            )
        self._training_count = len(indices)
        names = [f"environment {index}" for index in indices]
        return SerialEnvs(self._first_copies(len(indices)), names, self.task, self._config.action_masks, keep_infos)

    def for_evaluation(self, count: int) -> EnvBatch:
        """`count` copies that are not in training, or else the one instance."""
        if self.has_one_instance:
            return self.evaluation_batch(self._copies)
        copies = self._first_copies(self._training_count + count)
        return self.evaluation_batch(copies[self._training_count :])

    def evaluation_batch(self, envs: list[Env]) -> EnvBatch:
        names = ["an evaluation environment"] * len(envs)
        return SerialEnvs(envs, names, self.task, self._config.action_masks, cut_long_episodes=True)

    def close_unless_training(self) -> None:
        """Make room for a copy that is made elsewhere, since a simulator may allow only one."""
        if not self._training_count:
            self.close()

    def close(self) -> None:
        """Close every copy that was made here. Evaluation makes new ones."""
        if not self.has_one_instance:
            self.is_closed = True
            self._training_count = 0
            self._unwrapped_ids.clear()
            _close_all(self._copies)

    def _first_copies(self, count: int) -> list[Env]:
        while len(self._copies) < count:
            env = make_env(self._config)
            if id(env.unwrapped) in self._unwrapped_ids:
                raise UsageError(
                    f"The function gave the same environment twice. {_PASS_A_FUNCTION}, anew at each call."
                )
            self._unwrapped_ids.add(id(env.unwrapped))
            self._copies.append(env)
        return self._copies[:count]


def _close_all(envs: list[Env]) -> None:
    while envs:
        envs.pop().close()
