"""The copies of an environment that one trainer uses, and the processes that they are in."""

import weakref
from collections.abc import Sequence

import gymnasium

from tfrl.common.errors import UsageError
from tfrl.common.messages import notice
from tfrl.config.base import Config, is_env_instance
from tfrl.config.optional import OptionalSettings
from tfrl.distributed.communicator import Communicator
from tfrl.distributed.machine import core_count
from tfrl.envs.batch import EnvBatch
from tfrl.envs.group import EnvGroup, GroupOptions
from tfrl.envs.grouping import PASS_A_FUNCTION, check_distinct, group_of
from tfrl.envs.kinds import AnyEnv, Kind
from tfrl.envs.make import EnvRecipe, unsupported
from tfrl.envs.observations import observation_specs
from tfrl.envs.task import Task
from tfrl.envs.workers.placement import MAX_AUTO_WORKERS, Placement, choose_placement, time_a_step
from tfrl.envs.workers.remote_group import Supervision, WorkerGroup
from tfrl.envs.workers.shared import SharedArrays
from tfrl.envs.workers.shipping import CannotSend, pack
from tfrl.envs.wrappers import check_no_normalizer


class EnvFactory:
    """Makes copies when they are first needed, and closes those that it made when it is dropped.

    Training has this rank's share of the indices below `num_envs`, and evaluation has indices from there on.
    """

    def __init__(self, config: Config, communicator: Communicator, inference_only: bool, first_index: int = 0) -> None:
        """`first_index` is the least for evaluation, where another factory's copies have the ones before it."""
        self.recipe = EnvRecipe.of(config, cores=communicator.threads or core_count())
        self.is_closed = False
        self._config = config
        self._communicator = communicator
        self._first_index = first_index
        self._supervision = Supervision(config.env_timeout, config.env_restarts, config.seed)
        #: What is to be closed. A finalizer holds this dict, and so must not be given the factory.
        self._open: dict[str, EnvBatch | AnyEnv] = {}
        self._placement: Placement | None = None
        self._package = b""
        self._is_evaluation_size_fixed = False
        #: Whether there is only the user's one environment object, which evaluation then has to borrow.
        self.has_one_instance = is_env_instance(config.env)
        if not self.has_one_instance:
            weakref.finalize(self, _close_all, self._open)

        # The first copy shows the spaces. It then becomes part of the first batch, if that can use it.
        # Where hindsight needs its goal functions and the others may be in workers, it stays apart and open instead.
        self._has_goal_copy = bool(OptionalSettings.of(config).her and config.env_workers and not inference_only)
        if inference_only:
            self._first_indices = self._evaluation_indices(1)
        elif self._has_goal_copy:
            self._first_indices = range(config.num_envs + communicator.rank, config.num_envs + communicator.rank + 1)
        else:
            self._first_indices = communicator.share(config.num_envs)
        self._first = self.recipe.make(self._first_indices[0], len(self._first_indices))
        self._open["goals" if self._has_goal_copy else "first"] = self._first
        self.task = Task.of(self._first, config)
        check_no_normalizer(self.task.wrapper_names, refuse=config.check_env)
        #: The copies in a vector environment that cannot be given its size.
        self.fixed_size: int | None = None
        if isinstance(self._first, gymnasium.vector.VectorEnv):
            takes_size = not self.has_one_instance and self.recipe.takes_size()
            self.fixed_size = None if takes_size else self._first.num_envs
        if not inference_only:
            self._check_settings_suit_kind()

    def use_config(self, config: Config) -> None:
        """Continue with a config that differs only in `num_envs`, and in what follows from that."""
        self._config = config
        self._first_indices = self._communicator.share(config.num_envs)

    def for_training(self, info_keys: tuple[str, ...] | None) -> EnvBatch:
        """This rank's share of the environments."""
        config = self._config
        num_envs = config.num_envs
        if self.has_one_instance and self.task.kind is not Kind.VECTOR and num_envs > self._communicator.size:
            raise UsageError(f"num_envs={num_envs} needs more than one instance. {PASS_A_FUNCTION}, or set num_envs=1.")
        if self.has_one_instance and config.eval_env is None and (config.eval_every != 0 or config.video_every):
            raise UsageError(
                f"Evaluating or filming during training needs a second instance. {PASS_A_FUNCTION}, give an "
                "eval_env, or set eval_every=0 and video_every=0."
            )
        batch = self._make_batch(GroupOptions(self._communicator.share(num_envs), info_keys=info_keys))
        if self.task.compute_reward is not None and isinstance(self._first, gymnasium.Env):
            batch.goal_env = self._first
        self._open["training"] = batch
        return batch

    @property
    def could_use_workers(self) -> bool:
        """Whether this rank has several copies that `env_workers` would spread over processes."""
        is_movable = self.task.kind is not Kind.VECTOR and not self.has_one_instance
        return is_movable and self._config.env_workers == 0 and len(self._communicator.share(self._config.num_envs)) > 1

    def for_evaluation(self, count: int, fix_size: bool = False) -> EnvBatch:
        """`count` copies that are not in training, or else the one instance.

        Copies are made again when another number is needed. After `fix_size` they are kept, with all their state.
        """
        count = self.fixed_size or (1 if self.has_one_instance else count)
        batch = self._open.get("evaluation")
        if not (isinstance(batch, EnvBatch) and (len(batch.indices) == count or self._is_evaluation_size_fixed)):
            self._close("evaluation")
            batch = self._make_batch(self._evaluation_options(self._evaluation_indices(count)))
            self._open["evaluation"] = batch
        self._is_evaluation_size_fixed |= fix_size
        return batch

    def make_for_video(self, **extra_kwargs: object) -> AnyEnv:
        """One more copy, which the caller closes."""
        return self.recipe.make(self.free_index(), 1, **extra_kwargs)

    def video_batch(self, env: AnyEnv) -> EnvBatch:
        """A batch around that copy, with whatever attributes the evaluation's have been given."""
        options = self._evaluation_options([self._next_index()] * (self.fixed_size or 1))
        group = group_of([env], self.task, options)
        batch = EnvBatch([group], group.observations, self.task)
        if isinstance(evaluation := self._open.get("evaluation"), EnvBatch):
            batch.set_attributes(evaluation.attributes[:1])
        return batch

    def free_index(self) -> int:
        """Close the idle copies, since a simulator may allow only a few, and return an index that no copy has."""
        self._close("first")
        if not self._is_evaluation_size_fixed:
            self._close("evaluation")
        return self._next_index()

    def check_distinct_from(self, other: "EnvFactory") -> None:
        if self._first.unwrapped is other._first.unwrapped:
            raise UsageError(f"The evaluation's environment is the one that trains. {PASS_A_FUNCTION}, anew each time.")

    def close(self) -> None:
        """Close every copy that was made here. Evaluation makes new ones."""
        if not self.has_one_instance:
            self.is_closed = True
            _close_all(self._open)

    def _close(self, role: str) -> None:
        if role in self._open and not self.has_one_instance:
            self._open.pop(role).close()

    def _evaluation_indices(self, count: int) -> range:
        """The ranks take them in turn, since each can have any number of copies."""
        ranks = self._communicator
        first = self._config.num_envs + ranks.rank + (ranks.size if self._has_goal_copy else 0)
        first = max(first, self._first_index)
        return range(first, first + count * ranks.size, ranks.size)

    def _evaluation_options(self, indices: Sequence[int]) -> GroupOptions:
        return GroupOptions(indices, is_for_evaluation=True, info_keys=self._config.log_info)

    def _next_index(self) -> int:
        evaluation = self._open.get("evaluation")
        in_use = len(evaluation.indices) if isinstance(evaluation, EnvBatch) else 0
        return self._evaluation_indices(in_use + 1)[-1]

    def _check_settings_suit_kind(self) -> None:
        config = self._config
        kind = self.task.kind
        space = self.task.observation_space
        has_unused_mask = isinstance(space, gymnasium.spaces.Dict) and "action_mask" in space.spaces
        if has_unused_mask and not config.action_masks and self._communicator.rank == 0:
            notice("The observation has an action_mask, but the policy obeys it only with action_masks.")
        if kind is Kind.MULTI_AGENT and OptionalSettings.of(config).her:
            raise unsupported("her", kind)
        if self._supervision.is_needed and not config.env_workers:
            notice("env_timeout and env_restarts have no effect without env_workers.")
        needs_workers = config.env_workers != "auto" or self._supervision.is_needed
        if not (config.env_workers and needs_workers):
            return
        if kind is Kind.VECTOR:
            raise UsageError(
                "A vector environment steps its own copies, so it takes no env_workers, env_timeout or env_restarts. "
                "Remove them, or pass a function that makes one copy."
            )
        if self.has_one_instance:
            raise UsageError(f"An environment that is already made cannot be sent to a worker. {PASS_A_FUNCTION}.")

    def _make_batch(self, options: GroupOptions) -> EnvBatch:
        task = self.task
        if task.kind is Kind.VECTOR or self.has_one_instance:
            placement = Placement(workers=0)
        else:
            placement = self._placement_for(len(options.indices))
        if not placement.workers:
            group = group_of(self._local_copies(options.indices), task, options)
            return EnvBatch([group], group.observations, task)

        shares = placement.shares(len(options.indices))
        rows = len(options.indices) * task.rows_per_env
        shared = SharedArrays.create(observation_specs(task, rows), task.actions, len(shares))
        groups: list[EnvGroup] = []
        if not placement.steps_here:
            self._close("first")  # a worker makes the copy with its index
        try:
            for number, share in enumerate(shares):
                its_options = options._replace(indices=options.indices[share.start : share.stop])
                its_rows = slice(share.start * task.rows_per_env, share.stop * task.rows_per_env)
                if number == 0 and placement.steps_here:
                    observations = [array[its_rows] for array in shared.observations]
                    groups.append(group_of(self._local_copies(its_options.indices), task, its_options, observations))
                else:
                    view = shared.view(its_rows, number)
                    groups.append(WorkerGroup(self._package, view, its_options, self._supervision, placement.spins))
            workers = [group for group in groups if isinstance(group, WorkerGroup)]
            for worker in workers:
                worker.send_setup()
            for worker in workers:
                worker.wait_until_ready()
        except BaseException:
            for group in groups:
                group.close()
            raise
        return EnvBatch(groups, shared.observations, task)

    def _local_copies(self, indices: Sequence[int]) -> list[AnyEnv]:
        """A copy for each index, or one vector environment for them all."""
        if self.has_one_instance:
            return [self._first]
        is_vector = self.task.kind is Kind.VECTOR
        is_first_usable = indices[0] == self._first_indices[0] and "first" in self._open
        if is_first_usable and (not is_vector or len(indices) == (self.fixed_size or len(self._first_indices))):
            copies = [self._first]
            del self._open["first"]
        else:
            self._close("first")
            copies = [self.recipe.make(indices[0], len(indices) if is_vector else 1)]
            if "training" in self._open:
                check_distinct([self._first, *copies])
        if is_vector:
            (env,) = copies
            if isinstance(env, gymnasium.vector.VectorEnv) and env.num_envs != len(indices):
                raise UsageError(f"The function was asked for num_envs={len(indices)}, and made {env.num_envs} copies.")
            return copies
        return copies + [self.recipe.make(index) for index in indices[1:]]

    def _placement_for(self, count: int) -> Placement:
        if self._placement is None:
            self._placement = self._first_placement()
        return self._placement.limited_to(count)

    def _first_placement(self) -> Placement:
        setting = self._config.env_workers
        count = len(self._communicator.share(self._config.num_envs))
        is_supervised = self._supervision.is_needed
        if setting == 0 or (setting == "auto" and count == 1 and not is_supervised):
            return Placement(workers=0)
        try:
            self._package = pack(self.recipe, self.task)
        except CannotSend:
            if setting != "auto" or is_supervised:
                raise
            return Placement(workers=0)
        if isinstance(setting, int):
            return Placement(setting)
        if is_supervised:  # a timed step in this process could hang or crash
            return Placement(min(count, MAX_AUTO_WORKERS))
        if "first" not in self._open:
            self._open["first"] = self.recipe.make(self._next_index())
        try:
            cost = time_a_step(self._open["first"], self.task)
        finally:
            self._close("first")
        return choose_placement(cost, count, self.recipe.cores)


def _close_all(opened: dict[str, "EnvBatch | AnyEnv"]) -> None:
    while opened:
        _, closable = opened.popitem()
        closable.close()
