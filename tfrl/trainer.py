"""The base of every algorithm: what users call, and the hooks that they override."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf

from tfrl import ops
from tfrl.acting.agent import Agent
from tfrl.acting.behaviours import NoiseSource, policy_noise
from tfrl.acting.evaluation import Evaluation
from tfrl.acting.inference import Inference, Signature
from tfrl.common.errors import UsageError
from tfrl.common.messages import notice
from tfrl.common.streams import Stream, derived_seed, generator
from tfrl.config import base
from tfrl.config.base import Metrics
from tfrl.config.fields import Setting, settings_of
from tfrl.config.limits import MAX_REPEATS, MAX_VERSION
from tfrl.config.resolve import Stored
from tfrl.data.batches import Rollout
from tfrl.distributed.communicator import Communicator, world
from tfrl.distributed.mpi_adam import broadcast_variables
from tfrl.distributed.startup import has_gpu
from tfrl.envs.factory import Pool
from tfrl.envs.limits import time_limit
from tfrl.envs.make import narrowed
from tfrl.envs.spaces import Layout
from tfrl.envs.trials import observation_layout
from tfrl.learning.compiler import Compiler
from tfrl.learning.features import FeatureCache
from tfrl.learning.frozen import KerasOptions, note_read
from tfrl.learning.inventory import State
from tfrl.learning.learner import Descent, LossFunction
from tfrl.learning.optimizers import check_optimizer_settings, check_supported, make_optimizer
from tfrl.models.factory import NetworkFactory, seeded_layers
from tfrl.models.heads import StochasticHead
from tfrl.models.networks import Network, Policy
from tfrl.models.user_models import MovingStatistics, has_convolutions
from tfrl.reporting import summary
from tfrl.reporting.callbacks import Callback
from tfrl.reporting.history import History
from tfrl.reporting.logbook import Logbook
from tfrl.run import checkpoints as snapshots
from tfrl.run.checkpoint_file import read_checkpoint
from tfrl.run.exports import formats as exports
from tfrl.run.folder import RunFolder
from tfrl.run.loop import Loop, Marks, spent_notice
from tfrl.run.sampler import Sampler
from tfrl.run.starting import settle_config
from tfrl.tasks.skills import is_one_of

#: The trainer's own attributes that are set after `build`, and that checkpoints need not hold.
_LATER_PARTS = {
    "_state", "_constructed", "_prediction_noise", "_compiler", "_descent", "_moving_statistics", "_agent",
    "_sampler", "_traced_inference", "_keras_options", "_retraces",
}  # fmt: skip


class Trainer:
    """Trains a policy. Subclass it and write `collect` and `update`, or subclass an algorithm.

    `env` is a Gymnasium id, a function that makes an environment, or one instance. Each field of
    `Config` is a keyword argument, and overrides the `preset`. With `resume_if_exists`, a run in
    `run_dir` is continued. An `inference_only` trainer makes nothing that only training needs.
    """

    Config: ClassVar[Any] = base.Config
    #: Makes the head that turns the policy's outputs into actions.
    Head: ClassVar[Any] = StochasticHead

    policy: Policy
    #: Environment steps and updates so far, over all ranks.
    steps: int
    iterations: int
    #: This rank's generator for `collect` and `update`. It is seeded afresh for each iteration.
    rng: np.random.Generator

    def __init__(
        self,
        env: Any = None,
        *,
        preset: str | Stored | None = None,
        resume_if_exists: bool = False,
        inference_only: bool = False,
        **settings: Any,
    ) -> None:
        users_attributes = set(vars(self))
        given = settings if env is None else settings | {"env": env}
        self.communicator: Communicator = Communicator() if inference_only else world()
        config, self._folder, resuming = settle_config(type(self), given, preset, resume_if_exists, self.communicator)
        self._config, self._given, self.inference_only = config, set(given), inference_only
        self.steps, self.iterations, self.stop_training = 0, 0, False
        self._marks, self._features = Marks(), FeatureCache()
        self._logbook = Logbook(self.communicator, config.log_info)
        self._pool = Pool(config, self.communicator.size, not inference_only)
        self.observation_space = self._pool.first.observation_space
        self.action_space = narrowed(self._pool.first.action_space, config.action_low, config.action_high)
        self.rng = generator(config.seed, Stream.WEIGHTS)

        self._state = State(vars(self), ignored=set(vars(self)) - users_attributes | _LATER_PARTS)
        with seeded_layers(derived_seed(config.seed, Stream.WEIGHTS)):
            self._build()
        if not (resuming or isinstance(preset, Stored)):  # a stored run continues as it began
            for optimizer in self._state.optimizers().values():
                check_supported(optimizer)
        if not inference_only:
            self._prepare_training()
        folder, described = self._folder, snapshots.described(type(self), config)
        if folder and self.communicator.on_root(lambda: folder.claim(resuming, described)):
            self.restore(folder.name)
        if not inference_only:
            self._state.name_unsaved()
        self._constructed = True

    # The hooks.

    def build(self) -> None:
        """Make extra models, optimizers and variables. As attributes they are checkpointed and synchronised."""

    def collect(self) -> Any:
        """Gather the experience for one update, usually with `self.rollout`."""
        raise NotImplementedError(f"{type(self).__name__} must define collect(). See docs/extending.md.")

    def update(self, batch: Any) -> Metrics | None:
        """Learn from what `collect` returned. Any metrics returned are logged."""
        raise NotImplementedError(f"{type(self).__name__} must define update(batch). See docs/extending.md.")

    # Tools for the hooks.

    def rollout(self, steps: int, whole_episodes: bool = False, deterministic: bool = False) -> Rollout:
        """Run the policy for `steps` in each environment and, for `whole_episodes`, on to each episode's end.

        Observation statistics stay frozen until the update is over. They start from a warm-up,
        which takes the first steps of the first rollout.
        """
        return self._sampler.rollout(steps, whole_episodes, deterministic)

    def minimize(self, loss_fn: LossFunction, variables: Iterable[Any], optimizer: keras.Optimizer) -> Metrics:
        """One step on a loss: differentiate, average over ranks, clip, apply.

        `loss_fn()` returns a scalar, or a scalar and metrics. Both are logged and returned, the loss
        under the optimizer's name: `self.model_optimizer` gives `model_loss`.
        """
        return self._descent.minimize(loss_fn, variables, optimizer)

    def gradient(
        self, loss_fn: LossFunction, variables: Sequence[Any], name: str = "loss"
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """A loss and its flat gradient, each averaged over ranks."""

        def differentiate() -> tf.Tensor:
            gradients, metrics = self._descent.gradients(loss_fn, variables, name)
            self.record(metrics)
            return ops.flatten([metrics[name], *gradients])

        joined = self.over_ranks(differentiate)
        return joined[0], joined[1:]

    def over_ranks(self, function: Callable[[], tf.Tensor]) -> tf.Tensor:
        """The average over ranks of what `function` computes from this rank's data."""
        return self._learners.mean(self._compiler.kernel(function))

    def record(self, metrics: Mapping[str, Any]) -> None:
        """Log the mean of each scalar as `train/<name>`, or the extreme if its name starts with `max_` or `min_`."""
        if not isinstance(metrics, Mapping):
            raise UsageError(
                f"Metrics, such as those that update returns, must be a dict, not {type(metrics).__name__}."
            )
        self._logbook.recorder.record(metrics)

    def make_optimizer(self, learning_rate: float | None = None) -> keras.Optimizer:
        """A new optimizer of the configured kind, by default at the configured rate."""
        rate = self.config.learning_rate if learning_rate is None else learning_rate
        optimizer = make_optimizer(self.config.optimizer, rate)
        if learning_rate is not None:
            optimizer.learning_rate = learning_rate
        return optimizer

    def normalize(self, observations: Any) -> Any:
        """Raw observations, with any leading axes, as networks get them."""
        return self.policy.preprocessor.prepare(observations)

    def distribution(self, batch: Rollout) -> Any:
        """The policy's distribution at each step, with `log_prob`, `entropy` and `kl_divergence`."""
        return self.policy.head.distribution(self.parameters(batch))

    def parameters(self, batch: Rollout) -> tf.Tensor:
        """What defines that distribution: means, log standard deviations and masked logits, end to end."""
        outputs = self.policy.output_layer(
            self._features.get(self.policy, batch, self._agent.policy_state(batch.state))
        )
        return self.policy.head.parameters(outputs, batch.action_masks)

    # What users call.

    @property
    def config(self) -> Any:
        """The settings, which cannot change."""
        return self._config

    @property
    def history(self) -> History:
        """Each column of `progress.csv` as a list."""
        return self._logbook.history

    @property
    def is_stochastic(self) -> bool:
        """Whether `deterministic=False` can give other actions: the policy is a distribution, or it explores."""
        return bool(self.policy.head.randomness)

    @property
    def title(self) -> str:
        env = self._pool.first.unwrapped
        return f"{type(self).__name__} on {env.spec.id if env.spec else type(env).__name__}"

    def train(
        self, total_steps: float | None = None, *, more_steps: float | None = None, callbacks: Iterable[Callback] = ()
    ) -> History:
        """Train until `total_steps` are done in all, or for `more_steps`. By default the config's budget."""
        self._check_whole()
        if self._pool.is_closed:
            raise UsageError("This trainer's environments are closed. Load its run, or restore into a new trainer.")
        if total_steps is not None and more_steps is not None:
            raise UsageError("Give total_steps or more_steps, not both.")
        callbacks = [callbacks] if isinstance(callbacks, Callback) else list(callbacks)
        if not all(isinstance(callback, Callback) for callback in callbacks):
            raise UsageError("callbacks must be a list of instances of tfrl.Callback.")
        budget = total = self.config.total_steps
        if total_steps is not None:
            budget = total = _count("total_steps", total_steps)
        if more_steps is not None:
            budget = self.steps + _count("more_steps", more_steps)
        if len(set(self.communicator.gather_all(budget))) > 1:
            raise UsageError("The ranks have different budgets. Call train with the same steps on all of them.")
        if self._logbook.logged_steps >= budget:
            if self.communicator.rank == 0:
                spent_notice(self.steps, budget)
            Loop(self, budget, callbacks).finish_spent_run()
        else:
            self._check_budget(budget)
            self._state.check_schedules()
            self._state.name_unsaved()
            self._config = dataclasses.replace(self.config, total_steps=max(total, budget))
            self.stop_training = False
            Loop(self, budget, callbacks).run()
        return self.history.copy()

    def predict(
        self, observation: Any, state: Any = None, deterministic: bool = True, action_mask: Any = None, **previous: Any
    ) -> tuple[Any, Any]:
        """The action for one raw observation or a batch, and the next state, which is `None` without memory.

        With `deterministic=False` the action is sampled, or gets the configured exploration.
        A policy trained on trials also takes `previous_action`, `previous_reward` and `previous_done`.
        """
        noise = None if deterministic else self._prediction_noise
        return self._inference.predict(observation, state, noise, action_mask, previous)

    def evaluate(
        self,
        episodes: int | None = None,
        deterministic: bool = True,
        seed: int | None = None,
        video: str | Path | None = None,
    ) -> Evaluation:
        """Run fresh episodes, which are the same for the same `seed`, and record them if `video` names a file.

        By default there are `eval_episodes` of them, or one for a video. Under MPI each rank that calls runs them all.
        """
        usual = self.config.eval_episodes if video is None else 1
        numbers = range(_count("episodes", usual if episodes is None else episodes, high=MAX_REPEATS))
        seed = self.config.seed if seed is None else _count("seed", seed, low=0)
        path = Path(video).expanduser() if video else None
        return Evaluation.of(self._sampler.episodes(numbers, seed, Stream.EVALUATION, deterministic, video=path))

    def export(self, path: str | Path, format: str = "savedmodel", model_version: int | None = None) -> Path:
        """Write the policy as a `savedmodel` or for `litert`, and return its folder. It needs no other rank."""
        folder = Path(path).expanduser()
        if model_version is not None:
            folder /= str(_count("model_version", model_version, low=0, high=MAX_VERSION))
        is_in_run = self._folder is not None and folder.resolve() == (self._folder.path / "policy").resolve()
        exports.export(self._inference, self._exported_models(), folder, format, self.steps, is_in_run)
        return folder

    def save(self, path: str | Path) -> None:
        """Write the whole state into a folder, for `tfrl.load` or `restore`. Under MPI every rank must call it."""
        self._check_whole()
        sections, described = snapshots.capture(self), snapshots.described(type(self), self.config)
        self.communicator.on_root(lambda: RunFolder(path).save_snapshot(self.steps, sections, described))

    def restore(self, path: str | Path, best: bool = False) -> Self:
        """Take on the state of a run, a snapshot or one checkpoint file. `best` needs `inference_only`."""
        if best and not self.inference_only:
            raise UsageError("The best policy is kept without its training state. Load it with inference_only=True.")
        folder = RunFolder(path)
        read = folder.read_best if best else folder.read_newest
        snapshots.restore(
            self, functools.partial(read_checkpoint, folder.path) if folder.path.is_file() else read, path
        )
        self._forget_traces()
        if self._folder is not None:
            self._folder.note_restored(folder)
        return self

    def close(self) -> None:
        """Close the environments now, which ends training. Dropping the trainer does so too."""
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def __repr__(self) -> str:
        return summary.as_text(self) if "_constructed" in vars(self) else super().__repr__()

    def _repr_html_(self) -> str:
        return summary.as_html(self)

    if not TYPE_CHECKING:  # a type checker would take any misspelt attribute for a valid one

        def __getattribute__(self, name: str) -> object:
            value = super().__getattribute__(name)
            note_read(self, name, value)
            return value

    def __setattr__(self, name: str, value: Any) -> None:
        current = vars(self).get(name, self)
        is_setting = current is self and (name in settings_of(self.Config) or name == "config")
        is_traced = isinstance(current, keras.Layer | keras.Optimizer | keras.Variable | tf.Variable)
        if "_constructed" in vars(self) and (is_setting or (is_traced and value is not current)):
            raise AttributeError(
                f"{name} cannot be set on a trainer, whose updates are compiled. Construct a new one, "
                "or assign to a variable or to an optimizer's learning_rate."
            )
        super().__setattr__(name, value)

    # What the two families extend.

    def _assemble(self, factory: NetworkFactory, head: Any) -> None:
        """Make the built-in networks, before `build` adds to them."""
        self.policy = factory.policy(head)

    def _remembering_critic(self) -> Network | None:
        return None

    def _critic_signatures(self) -> dict[str, Signature]:
        return {}

    def _exported_models(self) -> list[keras.Layer]:
        return [self.policy]

    def _runs_depth_first(self) -> bool:
        return False

    def _prepare_training(self) -> None:
        self._sampler.start(keep_infos=False)

    def _check_budget(self, total_steps: int) -> None:
        pass

    def _noise_source(self, rng: np.random.Generator) -> NoiseSource:
        """What makes actions random outside training."""
        return policy_noise(self.policy.head, rng)

    def _forget_traces(self) -> None:
        """Trace everything again, with what layers and optimizers hold now."""
        self._compiler.functions.clear()
        self._descent.forget_traces()
        self._sampler.forget_traces()
        self._traced_inference: Inference | None = None
        self._keras_options = KerasOptions(self._state.models().values(), self._state.optimizers().values())

    def _begin_iteration(self) -> None:
        self._drop_stale_traces()
        self._sampler.has_rollout = False
        self.rng = generator(self.config.seed, Stream.UPDATE, self.iterations, self.communicator.rank)
        self._sampler.unobserved = []

    def _end_iteration(self) -> None:
        self._logbook.recorder.settle(self.steps)
        self._descent.check_all_optimized()
        for batch in self._sampler.unobserved:
            self.policy.preprocessor.observe(batch.observations, batch.mask, self.communicator)
            self._moving_statistics.observe(batch)
        self._moving_statistics.average(self._learners)
        self._sampler.unobserved = []
        self.iterations += 1

    def _row_metrics(self) -> Metrics:
        """Figures that are computed only when a row is logged."""
        rates = {name: each.learning_rate for name, each in self._state.optimizers().items() if each.built}
        named = {name.removesuffix("optimizer") + "learning_rate": np.asarray(rate) for name, rate in rates.items()}
        return named | self.policy.preprocessor.statistics()

    def _environment_states(self) -> list[dict[str, Any]]:
        return self._sampler.collector.state()

    def _load_environment_states(self, states: list[dict[str, Any]]) -> None:
        self._sampler.collector.seed = self.config.seed
        for row, state in enumerate(states):
            self._sampler.collector.load_state(row, state)

    def _objects_state(self) -> dict[str, Any]:
        return {}

    def _load_objects_state(self, state: dict[str, Any]) -> None:
        pass

    def _replay_state(self) -> list[Any]:
        return []

    def _share_replay(self, rings: list[Any]) -> list[list[Any]]:
        return [[] for _ in range(self.communicator.size)]

    def _load_replay_state(self, rings: list[Any]) -> None:
        pass

    @property
    def _learners(self) -> Communicator:
        """The ranks that take gradient steps together."""
        return self.communicator

    # The rest.

    def _build(self) -> None:
        config = self.config
        check_optimizer_settings(config, self._given)
        observations = observation_layout(self.observation_space, config.image_size, config.image_layout)
        actions = Layout(self.action_space, "action")
        factory = NetworkFactory(config, observations, actions, time_limit(self._pool.first))
        self._assemble(factory, type(self).Head(actions, config))
        networks = self._state.models()
        inherited = next(c.build for c in type(self).__mro__ if c.__module__.startswith("tfrl."))  # type: ignore[attr-defined]
        if type(self).build is not inherited:  # an algorithm needs its own, whether or not a subclass calls it
            inherited(self)
        self.build()
        models = self._state.models()
        for name, network in networks.items():
            if models.get(name) is not network:
                raise UsageError(f"build() replaced self.{name}. Pass your own networks as policy= or critic= instead.")
        for name, model in models.items():
            if not model.built:
                raise UsageError(f"self.{name} has no weights yet. In build(), give it a keras.Input or call it once.")
        broadcast_variables(self._state.variables().values(), self.communicator)

        # XLA's convolutions on a CPU are many times slower than TensorFlow's own.
        suits_xla = not has_convolutions(list(models.values())) or has_gpu()
        xla = suits_xla if config.jit_compile is None else config.jit_compile
        self._compiler = Compiler(xla, config.run_eagerly, self._learners, self._runs_depth_first())
        self._descent = Descent(config, self._state, self._learners, self._compiler, self._logbook.recorder)
        self._moving_statistics = MovingStatistics(list(models.values()))
        self._agent = Agent(self.policy, self._remembering_critic(), config.action_masks)
        self._sampler = Sampler(self, self._agent)
        self._retraces = 0
        self._forget_traces()

    def _drop_stale_traces(self) -> None:
        if changed := self._keras_options.changed():
            self._forget_traces()
            self._retraces += 1
            if self._retraces == 4 and not self.config.run_eagerly:
                notice(f"Each change of an option such as {changed} compiles the update again, which is slow.")

    @property
    def _inference(self) -> Inference:
        self._drop_stale_traces()
        if self._traced_inference is None:
            self._traced_inference = Inference(self._agent, self._critic_signatures(), is_one_of(self._pool.first))
        return self._traced_inference

    @functools.cached_property
    def _prediction_noise(self) -> NoiseSource:
        return self._noise_source(generator(self.config.seed, Stream.PREDICTION))

    def _check_whole(self) -> None:
        if self.inference_only:
            raise UsageError("This trainer holds only its networks. Load it without inference_only or best.")


def _count(name: str, value: Any, low: int = 1, high: int | None = None) -> int:
    return Setting(name, int, False, None, low=low, high=high).read(value)
