"""A trainer's use of its replay: sizing it, sharing it among ranks, and drawing a round from it."""

import inspect
from collections.abc import Callable, Iterator
from typing import cast

import numpy as np
import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.common.types import Arrays, Nested, State
from tfrl.config.base import scheduled
from tfrl.config.off_policy import OffPolicyConfig
from tfrl.config.references import find
from tfrl.data.batches import Rollout, Transitions, step_fields
from tfrl.data.hindsight import Hindsight
from tfrl.data.logged_steps import LoggedSteps
from tfrl.data.minibatches import share_of_minibatch
from tfrl.data.regroup import regroup
from tfrl.data.replay import PLAIN, Replay, ReplayBuffer, Sampling
from tfrl.data.replayed_datasets import as_rollouts, steps_in_rings
from tfrl.data.rings import ReplayFormat
from tfrl.data.td_errors import TDErrors
from tfrl.distributed.communicator import Communicator
from tfrl.distributed.machine import memory_limit
from tfrl.envs.infos import join_rows
from tfrl.envs.task import Task
from tfrl.models.networks import Policy
from tfrl.models.off_policy_heads import OffPolicyHead
from tfrl.models.windows import Windows

#: A round whose samples are larger than this, as with images, is split into several calls.
CALL_BYTES = 64 * 2**20
#: This is added to an error, so that no step's priority is 0.
LEAST_ERROR = 1e-6


class ReplaySampler:
    """The replay that off-policy settings describe, with hindsight and MPI. Make it in `Trainer.prepare_training`.

        self.sampler = tfrl.ReplaySampler(self.config, task, self.policy, self.communicator)
        self.register_state("replay", self.sampler, tfrl.Scope.PER_ENVIRONMENT)

    With memory, `state_size` is that of the policy and its `recurrent_critics` together.
    Under `sync="gradients"` each rank keeps the rings of its own environments. Otherwise rank 0 keeps all.
    """

    def __init__(
        self,
        config: OffPolicyConfig,
        task: Task,
        policy: Policy[OffPolicyHead],
        communicator: Communicator,
        state_size: int = 0,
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
        window = config.sequence_length if config.has_memory else 1
        self._batch_size, self._rank_share = share_of_minibatch(config.batch_size, learning_ranks, window)
        self._rings_per_env = task.rows_per_env
        self._ring_count = config.num_envs * task.rows_per_env
        self._capacity = config.buffer_size // self._ring_count
        self.updates_per_round = config.updates_per_round(task.rows_per_env)
        self.hindsight = Hindsight(task, config.her_k, config.her_strategy) if config.her else None
        mask_size = task.actions.mask_size if config.action_masks else 0
        self._format = ReplayFormat(
            task.observations, policy.head.stored_dtype, mask_size, config.her, config.prioritized_replay, state_size
        )
        self._errors = TDErrors(self.updates_per_round, self._batch_size) if config.prioritized_replay else None

        source = ReplayBuffer if config.replay_buffer is None else find(config.replay_buffer, "replay_buffer")
        self._is_built_in = isinstance(source, type) and issubclass(source, ReplayBuffer)
        if self._is_built_in:
            self._check_capacity()
        self.check_memory(config.total_steps)
        own_envs = learning_ranks.share(config.num_envs)
        self._own_rings = range(own_envs.start * task.rows_per_env, own_envs.stop * task.rows_per_env)
        only_collects = self._is_central and communicator.rank > 0
        #: `None` on a rank that only collects.
        self.buffer = None if only_collects else self._make_buffer(source, len(self._own_rings))

    def check(self, rollout: Rollout) -> None:
        """Refuse a rollout that relabelling would contradict."""
        if self.hindsight is not None:
            with self._communicator.together():
                self.hindsight.check(rollout)

    def add(self, rollout: Rollout) -> None:
        """Every rank calls this with its own rollout."""
        if self._is_central and self._communicator.size > 1:
            shares = self._communicator.gather(rollout)
            rollout = _concatenate(shares) if shares else rollout
        if self.buffer is not None:
            self._update_priorities()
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

    def sample(self, rng: np.random.Generator, minibatches: int = 1, progress: float | None = None) -> Transitions:
        """This rank's share of some minibatches, end to end, in the dtypes that networks take.

        Any priorities apply only if the run's `progress` is given, on which the importance weights depend.
        """
        count = minibatches * self._batch_size
        batch = self._draw(count, rng, self._sampling(progress))
        weights = np.ones(count) if batch.weights is None else batch.weights
        weights = np.reshape(weights, (minibatches, -1))
        batch = batch._replace(
            observations=self._as_inputs(batch.observations),
            next_observations=self._as_inputs(batch.next_observations),
            discounts=np.full(count, self._config.gamma, np.float32) if batch.discounts is None else batch.discounts,
            weights=(weights / weights.mean(1, keepdims=True)).astype(np.float32).ravel(),
            rank_share=self._rank_share,
        )
        return batch.map_steps(np.ascontiguousarray)

    def sample_round(self, rng: np.random.Generator, progress: float = 0.0) -> Iterator[Transitions]:
        """The samples of one round as `[update, batch, ...]`, in equal pieces. Usually there is one.

        With priorities, call `report_errors` for each minibatch in turn.
        """
        self._update_priorities()
        updates = self.updates_per_round
        step_bytes = self._format._replace(state_size=0).record.itemsize
        max_per_piece = min(max(1, CALL_BYTES // (2 * step_bytes * self._config.batch_size)), updates)
        per_piece = next(size for size in range(max_per_piece, 0, -1) if updates % size == 0)
        for _ in range(updates // per_piece):
            samples = self.sample(rng, per_piece, progress).map_steps(lambda x: x.reshape(per_piece, -1, *x.shape[1:]))
            if self._errors is not None:
                self._errors.expect(np.asarray(samples.indices))
            yield samples

    def report_errors(self, errors: tf.Tensor) -> None:
        """Give the TD errors of the round's next minibatch, from compiled code. They count from the next round on."""
        if self._errors is not None:
            self._errors.report(errors)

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
        self._update_priorities()
        return [] if self.buffer is None else self.buffer.state()

    def load_state(self, rings: list[State]) -> None:
        """Replace the contents by this rank's entry of `split_by_rank`."""
        if self.buffer is not None:
            self._update_priorities()  # or they would reach the new contents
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

    def _sampling(self, progress: float | None) -> Sampling:
        config = self._config
        sampling = PLAIN
        if config.n_step > 1:
            sampling = sampling._replace(n_step=config.n_step, gamma=config.gamma)
        if config.prioritized_replay and progress is not None:
            sampling = sampling._replace(
                importance_exponent=float(scheduled(config.importance_exponent, 1.0, progress))
            )
        if config.has_memory:
            sampling = sampling._replace(window=config.sequence_length, burn_in=config.burn_in, gamma=config.gamma)
        return sampling

    def _draw(self, count: int, rng: np.random.Generator, sampling: Sampling) -> Transitions:
        """A user's replay must show that it has followed the `sampling`."""
        assert self.buffer is not None
        if sampling == PLAIN:
            return self.buffer.sample(count, rng)
        batch = cast(ReplayBuffer, self.buffer).sample(count, rng, sampling=sampling)
        if sampling.n_step > 1 and batch.discounts is None:
            raise UsageError("Your replay_buffer ignores n_step: its sample has no discounts. See tfrl.Sampling.")
        if sampling.importance_exponent is not None and (batch.weights is None or batch.indices is None):
            raise UsageError("Your replay_buffer ignores prioritized_replay: its sample needs weights and indices.")
        if sampling.window and (batch.weights is None or not isinstance(batch.observations, Windows)):
            raise UsageError("Your replay_buffer ignores sequence_model: its sample needs windows and their weights.")
        return batch

    def _as_inputs(self, observations: Nested) -> Nested:
        if isinstance(observations, Windows):
            return observations.map_observations(self._preprocessor.as_inputs)
        return self._preprocessor.as_inputs(observations)

    def _update_priorities(self) -> None:
        if self._errors is None:
            return
        indices, errors = self._errors.take()
        if len(indices):
            priorities = (np.abs(errors) + LEAST_ERROR) ** self._config.priority_exponent
            cast(ReplayBuffer, self.buffer).update_priorities(indices, priorities)

    def _make_buffer(self, source: object, rings: int) -> Replay:
        buffer = source
        if isinstance(source, type) or (callable(source) and not hasattr(source, "sample")):
            buffer = cast(Callable[..., object], source)(self._format, rings, self._capacity, self.hindsight)
        elif self.hindsight is not None:
            raise UsageError("A replay_buffer that is already made cannot be given her's relabelling. Pass its class.")
        methods = ["add", "sample", "state", "load_state"]
        if self._config.prioritized_replay:
            methods.append("update_priorities")
        if missing := [name for name in methods if not hasattr(buffer, name)]:
            raise UsageError(f"Your replay_buffer has no {' or '.join(missing)}. See tfrl.ReplayBuffer.")
        replay = cast(Replay, buffer)
        if self._sampling(0.0) != PLAIN:
            self._check_takes_sampling(replay)
        return replay

    def _check_takes_sampling(self, replay: Replay) -> None:
        try:
            inspect.signature(replay.sample).bind(1, None, sampling=PLAIN)
        except TypeError:
            raise UsageError(
                "Your replay_buffer would ignore n_step, prioritized_replay and sequence_model. Turn them off, or "
                "give it sample(count, rng, **options), and pass the options on to tfrl.ReplayBuffer's sample."
            ) from None

    def _check_capacity(self) -> None:
        config = self._config
        span = config.n_step + (config.burn_in + config.sequence_length if config.has_memory else 0)
        if span >= self._capacity > 1:
            settings = "burn_in, sequence_length and n_step" if config.has_memory else "n_step"
            raise UsageError(
                f"A sample of {span:,} steps is longer than the replay of one environment. "
                f"Lower {settings}, or raise buffer_size to at least {(span + 1) * self._ring_count:,}."
            )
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
