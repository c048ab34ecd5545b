"""A trainer's use of its replay: sizing it, sharing it among ranks, and drawing a round from it."""

from collections.abc import Callable, Iterator
from typing import cast

import numpy as np
import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.common.types import Arrays, State
from tfrl.config.off_policy import OffPolicyConfig
from tfrl.config.references import find
from tfrl.data.batches import Rollout, Transitions, step_fields
from tfrl.data.hindsight import Hindsight
from tfrl.data.logged_steps import LoggedSteps
from tfrl.data.minibatches import share_of_minibatch
from tfrl.data.regroup import regroup
from tfrl.data.replay import Replay, ReplayBuffer, ReplayFormat
from tfrl.data.replayed_datasets import as_rollouts, steps_in_rings
from tfrl.distributed.communicator import Communicator
from tfrl.distributed.machine import memory_limit
from tfrl.envs.infos import join_rows
from tfrl.envs.task import Task
from tfrl.models.networks import Policy
from tfrl.models.off_policy_heads import OffPolicyHead

#: A round whose samples are larger than this, as with images, is split into several calls.
CALL_BYTES = 64 * 2**20


class ReplaySampler:
    """The replay that off-policy settings describe, with hindsight and MPI. Make it in `Trainer.prepare_training`.

        self.sampler = tfrl.ReplaySampler(self.config, task, self.policy, self.communicator)
        self.register_state("replay", self.sampler, tfrl.Scope.PER_ENVIRONMENT)

    Under `sync="gradients"` each rank keeps the rings of its own environments. Otherwise rank 0 keeps all.
    """

    def __init__(
        self, config: OffPolicyConfig, task: Task, policy: Policy[OffPolicyHead], communicator: Communicator
    ) -> None:
        if not isinstance(config, OffPolicyConfig):
            raise UsageError("A ReplaySampler needs the off-policy settings. Extend tfrl.OffPolicyTrainer.Config.")
        self._config = config
        self._task = task
        self._head = policy.head
        self._preprocessor = policy.preprocessor
        self._communicator = communicator
        self._is_central = config.sync == "experience"
        learning_ranks = Communicator() if self._is_central else communicator
        self._batch_size, self._rank_share = share_of_minibatch(config.batch_size, learning_ranks)
        self._rings_per_env = task.rows_per_env
        self._ring_count = config.num_envs * task.rows_per_env
        self._capacity = config.buffer_size // self._ring_count
        self.updates_per_round = config.updates_per_round(task.rows_per_env)
        self._hindsight = Hindsight(task, config.her_k, config.her_strategy) if config.her else None
        mask_size = task.actions.mask_size if config.action_masks else 0
        self._format = ReplayFormat(task.observations, policy.head.stored_dtype, mask_size, config.her)

        source = ReplayBuffer if config.replay_buffer is None else find(config.replay_buffer, "replay_buffer")
        self._is_built_in = isinstance(source, type) and issubclass(source, ReplayBuffer)
        if self._is_built_in:
            self._check_holds_an_episode()
        self.check_memory(config.total_steps)
        own_envs = learning_ranks.share(config.num_envs)
        self._own_rings = range(own_envs.start * task.rows_per_env, own_envs.stop * task.rows_per_env)
        only_collects = self._is_central and communicator.rank > 0
        #: `None` on a rank that only collects.
        self.buffer = None if only_collects else self._make_buffer(source, len(self._own_rings))

    def check(self, rollout: Rollout) -> None:
        """Refuse a rollout that relabelling would contradict."""
        if self._hindsight is not None:
            with self._communicator.together():
                self._hindsight.check(rollout)

    def add(self, rollout: Rollout) -> None:
        """Every rank calls this with its own rollout."""
        if self._is_central and self._communicator.size > 1:
            shares = self._communicator.gather(rollout)
            rollout = _concatenate(shares) if shares else rollout
        if self.buffer is not None:
            self.buffer.add(rollout)

    def add_logged(self, steps: LoggedSteps) -> None:
        """Every rank calls this with all of a dataset's steps, and keeps its share."""
        fullest_ring = max(len(ends) + int(ends.sum()) + 2 for ends in np.array_split(steps.ends, self._ring_count))
        if self._is_built_in and fullest_ring > self._capacity:
            raise UsageError(
                f"buffer_size={self._config.buffer_size:,} cannot hold the dataset, and part of it would be lost. "
                f"Raise it to {fullest_ring * self._ring_count:,}, plus the steps that you will collect."
            )
        if self.buffer is not None:
            stored_actions = self._head.from_environment(list(map(tf.constant, steps.actions))).numpy()
            for rollout in as_rollouts(steps, stored_actions, self._task, self._ring_count, self._own_rings):
                self.buffer.add(rollout)

    def logged_steps(self) -> LoggedSteps:
        """All that the ranks keep. Every rank calls this."""
        if not self._is_built_in:
            raise UsageError("Only tfrl's own replay, or a subclass of it, can be made into a dataset.")
        rings = [ring for share in self._communicator.gather_all(self.state()) for ring in share]

        def env_actions(stored: np.ndarray) -> Arrays:
            return [part.numpy() for part in self._head.for_environment([tf.constant(stored)])]

        return steps_in_rings(rings, self._task, env_actions)

    def sample(self, rng: np.random.Generator, minibatches: int = 1) -> Transitions:
        """This rank's share of some minibatches, end to end, in the dtypes that networks take."""
        assert self.buffer is not None
        batch = self.buffer.sample(minibatches * self._batch_size, rng)
        batch = batch._replace(
            observations=self._preprocessor.as_inputs(batch.observations),
            next_observations=self._preprocessor.as_inputs(batch.next_observations),
            rank_share=self._rank_share,
        )
        return batch.map_steps(np.ascontiguousarray)

    def sample_round(self, rng: np.random.Generator) -> Iterator[Transitions]:
        """The samples of one round as `[update, batch, ...]`, in equal pieces. Usually there is one."""
        updates = self.updates_per_round
        bytes_per_update = 2 * self._format.record.itemsize * self._config.batch_size
        max_per_piece = min(max(1, CALL_BYTES // bytes_per_update), updates)
        per_piece = next(size for size in range(max_per_piece, 0, -1) if updates % size == 0)
        for _ in range(updates // per_piece):
            samples = self.sample(rng, per_piece)
            yield samples.map_steps(lambda x: x.reshape(per_piece, self._batch_size, *x.shape[1:]))

    def check_memory(self, total_steps: int) -> None:
        """Refuse a budget whose replay would not fit on one machine, since rank 0 gathers it to save it."""
        buffer_size = self._config.buffer_size
        record_bytes = self._format.record.itemsize
        episodes = total_steps // (self._task.time_limit or total_steps)
        needed = min(buffer_size, total_steps + episodes) * record_bytes
        available = memory_limit()
        if self._is_built_in and needed > available:
            raise UsageError(
                f"A replay of buffer_size={buffer_size:,} needs {needed / 1e9:,.1f} GB for {total_steps:,} "
                f"steps, and this process can have {available / 1e9:,.1f} GB of memory. "
                f"Lower buffer_size to {available // record_bytes // 2:,} or so."
            )

    def state(self) -> list[State]:
        """The rings that this rank keeps."""
        return [] if self.buffer is None else self.buffer.state()

    def load_state(self, rings: list[State]) -> None:
        """Replace the contents by this rank's entry of `split_by_rank`."""
        if self.buffer is not None:
            self.buffer.load_state(rings)

    def split_by_rank(self, rings: list[State]) -> list[list[State]]:
        """All stored rings, divided among the ranks of this job."""
        ranks = range(self._communicator.size)
        if self._config.replay_buffer is None and len(rings) != self._ring_count:
            rings = regroup(rings, self._ring_count, self._capacity)
        if self._is_central:
            return [rings if rank == 0 else [] for rank in ranks]
        per_env = self._rings_per_env
        shares = [self._communicator.share(len(rings) // per_env, rank) for rank in ranks]
        return [rings[envs.start * per_env : envs.stop * per_env] for envs in shares]

    def _make_buffer(self, source: object, rings: int) -> Replay:
        buffer = source
        if isinstance(source, type) or (callable(source) and not hasattr(source, "sample")):
            buffer = cast(Callable[..., object], source)(self._format, rings, self._capacity, self._hindsight)
        elif self._hindsight is not None:
            raise UsageError("A replay_buffer that is already made cannot be given her's relabelling. Pass its class.")
        if missing := [name for name in ("add", "sample", "state", "load_state") if not hasattr(buffer, name)]:
            raise UsageError(f"Your replay_buffer has no {' or '.join(missing)}. See tfrl.ReplayBuffer.")
        return cast(Replay, buffer)

    def _check_holds_an_episode(self) -> None:
        config = self._config
        episode_length = self._task.time_limit or 1
        least = (episode_length + 1) * self._ring_count
        if config.buffer_size < least:
            raise UsageError(
                f"buffer_size={config.buffer_size:,} cannot hold an episode of {episode_length:,} steps and its final "
                f"observation for each of {self._ring_count} environments or agents. Raise it to at least {least:,}."
            )


def _concatenate(rollouts: list[Rollout]) -> Rollout:
    """The rows of some rollouts of equal length, as one."""
    first = rollouts[0]
    fields = {
        name: tf.nest.map_structure(lambda *arrays: np.concatenate(arrays), *(getattr(each, name) for each in rollouts))
        for name in step_fields(first)
    }
    infos = join_rows([each.infos or {} for each in rollouts], [len(each.mask) for each in rollouts])
    return first._replace(infos=infos, **fields)
