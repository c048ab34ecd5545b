"""The base of every algorithm: what users call, the hooks that they override, and the wiring of the parts."""

import contextlib
import dataclasses
import functools
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, Never, ParamSpec, Protocol, Self, TypeAlias, TypeVar, cast

import gymnasium
import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfrl.acting.actors import Runtime
from tfrl.acting.agent import Agent
from tfrl.acting.collector import Collector
from tfrl.acting.environments import Environments
from tfrl.acting.evaluation import Player, PolicyPlayer
from tfrl.acting.exploration import Exploration, Explorer, exploring_noise
from tfrl.acting.frozen_policy import FrozenPolicy
from tfrl.acting.function_player import FunctionPlayer
from tfrl.acting.inference import Inference, Signature
from tfrl.acting.training_episodes import training_episodes
from tfrl.common.errors import UsageError
from tfrl.common.messages import notice
from tfrl.common.stateful import Scope, Stateful
from tfrl.common.streams import OwnedGlobalGenerators, Stream, derived_seed, generator, separate_global_generators
from tfrl.common.types import Arrays, Metrics, Nested, NoiseSource, Scalar
from tfrl.common.variables import Variable
from tfrl.config import base, habits
from tfrl.config.fields import read_count, settings_of
from tfrl.config.limits import MAX_VERSION
from tfrl.config.resolve import StoredSettings
from tfrl.config.stored.trust import check_trust_argument
from tfrl.data import minibatches
from tfrl.data.batches import Rollout
from tfrl.data.dataset import Dataset
from tfrl.data.minibatches import Plan
from tfrl.distributed.communicator import Communicator
from tfrl.distributed.job import world
from tfrl.distributed.mpi_adam import broadcast_variables
from tfrl.envs.kinds import EnvLike
from tfrl.envs.task import Task
from tfrl.envs.workers.advice import WorkerAdvice
from tfrl.learning import optimizers
from tfrl.learning.features import FeatureCache
from tfrl.learning.hook_errors import LossFunction
from tfrl.learning.inventory import Inventory
from tfrl.learning.learner import Learner
from tfrl.learning.traced_constants import WatchedAttributes
from tfrl.learning.traces import Traces
from tfrl.models import heads
from tfrl.models.batch_norm import BatchNormStatistics
from tfrl.models.factory import LayerT, NetworkFactory, seeded_layers
from tfrl.models.layers import check_weights_are_finite
from tfrl.models.networks import Network, Policy
from tfrl.models.popart import PopArt
from tfrl.models.targets import Targets
from tfrl.models.torso import ReplayedTorso
from tfrl.reporting.columns import check_best_metric
from tfrl.reporting.evaluation import Evaluation
from tfrl.reporting.events import Callbacks, TrainingEvents
from tfrl.reporting.history import History
from tfrl.reporting.logbook import Logbook
from tfrl.reporting.logs import Log, folder_logs
from tfrl.reporting.progress import ProgressLog
from tfrl.reporting.summary import Summary, run_heading
from tfrl.run.attribute_states import Optimizers, PlainAttributes, Weights, check_schedules_are_present
from tfrl.run.checkpoints import Checkpoints
from tfrl.run.evaluator import Evaluator, ResetOptions, choose_games
from tfrl.run.exports import formats
from tfrl.run.folder import RunFolder
from tfrl.run.interrupts import Interrupts
from tfrl.run.loop import Algorithm, Run
from tfrl.run.pretraining import clone_dataset
from tfrl.run.registry import StateRegistry
from tfrl.run.rollouts import RolloutSource
from tfrl.run.starting import start_run
from tfrl.run.state import RunState
from tfrl.run.videos import Videos
from tfrl.run.warm_start import warm_start

T = TypeVar("T")
P = ParamSpec("P")
TrainerT = TypeVar("TrainerT", bound="Trainer")
ConfigT = TypeVar("ConfigT", bound=base.Config, covariant=True)


class _HasConfig(Protocol[ConfigT]):
    """Lets editors take the type of `trainer.config` from the trainer's `Config`, also in a user's subclass."""

    _state: RunState

    @property
    def Config(self) -> type[ConfigT]: ...


def compiled(method: Callable[Concatenate[TrainerT, P], T]) -> Callable[Concatenate[TrainerT, P], T]:
    """Compile a trainer's method as its updates are: for XLA and MPI, unless `run_eagerly` is set.

        @tfrl.compiled
        def update(self, batch): ...

    Arrays, tensors and Python floats may change between calls. Any other change, such as in an
    array's shape or an int, compiles it again.
    """

    @functools.wraps(method)
    def call(self: TrainerT, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._learner.compiler.call(types.MethodType(method, self), args, kwargs)

    return call


class Trainer(WatchedAttributes):
    """Trains a policy. Use or subclass an algorithm such as `tfrl.PPO`, or write `collect` and `update` yourself.

        trainer = tfrl.PPO("CartPole-v1", seed=0, run_dir="runs/cartpole")
        trainer.train(100_000)
        action, state = trainer.predict(observation)

    Args:
        env: A Gymnasium id, a function that makes an environment, or one environment object. Gymnasium's vector
            environments and PettingZoo's parallel ones work too.
        preset: The name of a recipe of settings, or several as in "mujoco,tqc".
        resume_if_exists: Continue the run in `run_dir`, if there is one.
        inference_only: Make nothing that only training needs.
        trust: Import and run the code that the run in `init_from` names.
        **settings: Any field of `Config`. These override the preset.
    """

    # Checkpoints hold whatever hooks put into `__dict__`. The trainer's own parts are kept out of it.
    __slots__ = (
        "communicator", "inference_only", "given_settings", "stop_training", "rng",
        "_state", "_folder", "_envs", "_inventory", "_registry", "_attributes", "_logbook", "_interrupts",
        "_factory", "_targets", "_features", "_batch_norms", "_learner", "_traces",
        "_agent", "_exploration", "_runtime", "_inference", "_prediction_noise",
        "_rollouts", "_evaluator", "_checkpoints", "_inference_runtime", "_is_constructed",
    )  # fmt: skip

    #: A frozen dataclass of settings. Extend it in a subclass, and the new fields become arguments and flags.
    Config: TypeAlias = base.Config
    #: Makes the head that turns the policy's outputs into actions.
    Head: ClassVar[heads.HeadFactory] = heads.StochasticHead

    #: A Keras model of raw observations, with their statistics inside.
    policy: Policy[heads.Head]
    #: All ranks of this job.
    communicator: Communicator
    #: The names of the settings that the user gave, and that are not from a preset or the defaults.
    given_settings: frozenset[str]
    #: Set this in a callback or a hook to end training after the present iteration.
    stop_training: bool
    #: This rank's generator for `collect` and `update`. It is seeded afresh for each iteration.
    rng: np.random.Generator

    def __init__(
        self,
        env: EnvLike | None = None,
        *others: Never,
        preset: str | StoredSettings | None = None,
        resume_if_exists: bool = False,
        inference_only: bool = False,
        trust: bool = False,
        **settings: object,
    ) -> None:
        if others:
            raise UsageError(habits.POLICY_ARGUMENT)
        check_trust_argument(trust)
        given = settings if env is None else settings | {"env": env}
        self.communicator = Communicator() if inference_only else world()
        self.inference_only = inference_only
        self.given_settings = frozenset(given)
        self.stop_training = False
        config, self._folder, is_resuming, is_new, self._envs = start_run(
            type(self), self.Config, given, preset, resume_if_exists, inference_only, trust, self.communicator
        )
        self.rng = generator(config.seed, Stream.WEIGHTS)
        self._state = RunState(config)
        self._logbook = Logbook(self.communicator, config.log_info)
        self._interrupts = Interrupts()

        self._set_up_checkpoints()
        self._set_up_networks()
        if not (is_resuming or isinstance(preset, StoredSettings)):  # a stored run continues as it began
            for optimizer in self._inventory.optimizers.values():
                optimizers.check_supported(optimizer)
        self._set_up_learning()
        self._set_up_acting()
        if is_new:
            self._begin_new_run()

        folder = self._folder
        if folder is not None:
            has_checkpoint = self.communicator.on_root(lambda: folder.claim(is_resuming, type(self), config))
            if has_checkpoint:
                self.restore(folder.name)
        if not inference_only:
            self._attributes.warn_of_unsaved()
        self._is_constructed = True

    # What users call.

    @property
    def config(self: _HasConfig[ConfigT]) -> ConfigT:
        """The settings, which cannot change."""
        return cast(ConfigT, self._state.config)

    @property
    def steps(self) -> int:
        """The environment steps so far, over all ranks. A `collect` that takes steps by itself adds them here."""
        return self._state.steps

    @steps.setter
    def steps(self, steps: int) -> None:
        self._state.steps = steps

    @property
    def iterations(self) -> int:
        """The calls of `update` so far."""
        return self._state.iterations

    @property
    def starts_trained(self) -> bool:
        """Whether the policy has come from `init_from` or `pretrain`."""
        return self._state.starts_trained

    @property
    def env_task(self) -> Task:
        """The spaces, limits and goal functions of the environment."""
        return self._envs.task

    @property
    def observation_space(self) -> gymnasium.Space:
        """That of one environment or agent, with its wrappers, and without any action mask that it holds."""
        return self._envs.task.observation_space

    @property
    def action_space(self) -> gymnasium.Space:
        """That of the environment, within `action_low` and `action_high`."""
        return self._envs.task.action_space

    @property
    def envs(self) -> Environments:
        """The environments of training, with `call`, `get_attr` and `set_attr`. Checkpoints hold the values set."""
        episodes = self._training_rollouts().episodes
        self._check_is_open()
        return Environments(episodes.collector.envs, episodes.set_attributes, is_checkpointed=True)

    @property
    def eval_envs(self) -> Environments:
        """The environments of evaluation, with the same methods as `envs`."""
        batch = self._evaluator.environments()
        return Environments(batch, batch.set_attributes, is_checkpointed=False)

    @property
    def history(self) -> History:
        """Each column of `progress.csv` as a list."""
        return self._logbook.history

    @property
    def is_stochastic(self) -> bool:
        """Whether `deterministic=False` can give other actions: the policy is a distribution, or it explores."""
        explores = self._exploration is not None and self._exploration.is_random(self._state.exploration_progress)
        return explores or self.policy.head.policy_noise_size > 0

    @property
    def title(self) -> str:
        """The algorithm and the environment, as in "PPO on CartPole-v1"."""
        return f"{type(self).__name__} on {self._envs.task.name}"

    def train(
        self,
        total_steps: float | None = None,
        *,
        more_steps: float | None = None,
        callbacks: Iterable[TrainingEvents[Self]] = (),
    ) -> History:
        """Train until the first iteration's end at or past a budget. By default that is the config's `total_steps`.

        Args:
            total_steps: The environment steps to reach, with those of earlier calls.
            more_steps: The steps to add to those so far.
            callbacks: Instances of `tfrl.Callback`.

        Returns:
            A copy of `history`.
        """
        self._check_can_train()
        self._check_is_open()
        callbacks = [callbacks] if isinstance(callbacks, TrainingEvents) else list(callbacks)
        if not all(isinstance(callback, TrainingEvents) for callback in callbacks):
            raise UsageError("callbacks must be a list of instances of tfrl.Callback.")
        budget = self._read_budget(total_steps, more_steps)
        check_best_metric(self.config, has_own_code=bool(callbacks) or not type(self).__module__.startswith("tfrl."))
        if self._logbook.logged_steps >= budget:
            if self.communicator.rank == 0:
                notice(
                    f"The budget of {budget:,} steps is spent: {self.steps:,} are done. To continue, call "
                    "train(more_steps=...), or resume with a larger --total-steps."
                )
            self._make_run(budget, callbacks, logs=[]).export_if_missing()
            return self.history.copy()

        self.check_budget(budget)
        self._inventory.scan()
        check_schedules_are_present(self._inventory.optimizers)
        self._attributes.warn_of_unsaved()
        if self._folder is not None:  # a mistake in a signature must not wait for the export at the end of the run
            for name in self.signatures(self._agent.for_inference()):
                self._inference().trace(name)
        # Schedules follow `total_steps`, which `more_steps` can raise but not lower.
        schedule_end = budget if more_steps is None else max(self.config.total_steps, budget)
        self._state.config = dataclasses.replace(self.config, total_steps=schedule_end)
        self.stop_training = False
        self._make_run(budget, callbacks, self._folder_logs() + self._progress_logs(budget)).train()
        return self.history.copy()

    def pretrain(
        self,
        dataset: Dataset | str | Path,
        epochs: int | None = None,
        batch_size: int = 256,
        learning_rate: float = 1e-3,
    ) -> list[float]:
        """Clone a dataset's actions, after fitting the observation statistics to it. Every MPI rank must call this.

        Args:
            dataset: A `tfrl.Dataset`, or what its `load` takes.
            epochs: Passes over it. By default 10, or as many as make 3,000 updates.
            batch_size: Steps in a minibatch. With memory, that is whole episodes of about as many.
            learning_rate: Adam's, at first. It falls to 0.

        Returns:
            The mean loss of each pass.
        """
        self._check_can_train()
        if self._folder is not None and self._folder.is_just_resumed:  # as when a script is run again
            if self.communicator.rank == 0:
                notice("pretrain is skipped, since it would overwrite the resumed run. A new run can have init_from.")
            return []
        losses = self._clone(dataset, epochs, batch_size, learning_rate)
        self._save_outside_training()
        return losses

    def log(self, values: Mapping[str, Scalar]) -> None:
        """Add columns to the log under their own names, as in `trainer.log({"val/profit": 3.5})`.

        From a callback, or after `train`, they join the last row. A name's values in one row are averaged, over MPI
        ranks too. After `train`, every rank must call this.
        """
        self._check_can_train()
        if not tf.executing_eagerly():
            raise UsageError("Compiled code cannot call log. Use self.record there.")
        self._logbook.add_columns(values)
        if self.steps:
            self._save_outside_training()

    def predict(
        self,
        observation: Nested,
        state: npt.ArrayLike | None = None,
        deterministic: bool = True,
        action_mask: Nested = None,
        **previous: Nested,
    ) -> tuple[Nested, np.ndarray | None]:
        """The policy's action for one raw observation, or for a batch.

        Args:
            observation: As the environment gives it, a nested batch, or a list of observations.
            state: What the previous call returned, or `None` at an episode's start.
            deterministic: If false, the action is sampled, or gets the configured exploration.
            action_mask: For a policy trained with `action_masks`.
            **previous: For one trained on trials: `previous_action`, `previous_reward` and `previous_done`.

        Returns:
            The action as the environment takes it, and the next state, which is `None` without memory.
        """
        noise = None if deterministic else self._prediction_noise()
        return self._inference().predict(observation, state, action_mask, previous, noise)

    def evaluate(
        self,
        episodes: int | None = None,
        deterministic: bool = True,
        seed: int | None = None,
        video: str | Path | None = None,
        *,
        env: EnvLike | None = None,
        env_kwargs: Mapping[str, object] | None = None,
        reset_options: ResetOptions | None = None,
    ) -> Evaluation:
        """Run the policy for some fresh episodes. Under MPI, each rank that calls this runs them all.

        Args:
            episodes: How many. By default `eval_episodes`, or one for a video.
            deterministic: As for `predict`.
            seed: The same seed gives the same episodes. By default it is `eval_seed`.
            video: An `.mp4`, `.webm` or `.gif` file in which to record them.
            env: Any environment with matching spaces. By default it is `eval_env`, or else the one of training.
            env_kwargs: Keyword arguments that override the environment's usual ones.
            reset_options: The `options` of `reset`, with an entry for each episode.
        """
        games = choose_games(
            episodes,
            default_episodes=1 if video else self.config.eval_episodes,
            seed=self.config.evaluation_seed if seed is None else seed,
            reset_options=reset_options,
        )
        kwargs = settings_of(self.Config)["env_kwargs"].read(env_kwargs or {})
        video_path = Path(video).expanduser() if video else None
        return Evaluation.of(self._evaluator.evaluate(self._player(deterministic), games, video_path, env, kwargs))

    def record_dataset(
        self,
        episodes: int | None = None,
        deterministic: bool = True,
        seed: int | None = None,
        *,
        function: Callable[..., Nested] | None = None,
        reset_options: ResetOptions | None = None,
    ) -> Dataset:
        """The steps of some episodes in the environment of training. They are never those of an evaluation.

        Args:
            episodes: How many. By default `eval_episodes`.
            deterministic: As for `predict`.
            seed: The same seed gives the same episodes. By default it is the run's.
            function: What acts in place of the policy, as for `tfrl.evaluate_policy`.
            reset_options: As for `evaluate`.
        """
        seed = self.config.seed if seed is None else seed
        games = choose_games(episodes, self.config.eval_episodes, seed, reset_options, Stream.RECORDING)
        player = self._player(deterministic) if function is None else FunctionPlayer(function)
        return self._evaluator.record(player, games).as_logged().as_dataset(self.env_task)

    def actor(self) -> FrozenPolicy:
        """A copy of the policy as it is now, to call like `predict`. It is many times quicker on one observation."""
        agent = self._agent.for_inference()
        check_weights_are_finite(agent.networks, "the policy cannot be copied")
        runtime = self._runtime() if agent.state_size == self._agent.state_size else self._inference_runtime()
        return FrozenPolicy(
            task=self.env_task,
            format=agent.input_format,
            noise_size=agent.head.noise_size,
            input_names=runtime.input_names,
            new_actor=runtime.new_actor,
            weights=agent.current_weights(),
            noise_source=self._noise_source(generator(self.config.seed, Stream.PREDICTION, self.steps)),
        )

    def export(self, path: str | Path, format: str = "savedmodel", model_version: int | None = None) -> Path:
        """Write the policy for use without tfrl, after checking it against `predict`. This needs no other rank.

        Args:
            path: A new folder, or that of an earlier export.
            format: `savedmodel`, `litert` or `onnx`.
            model_version: Write into the subfolder of this number, as TensorFlow Serving expects.

        Returns:
            The folder that was written.
        """
        folder = Path(path).expanduser()
        if model_version is not None:
            folder /= str(read_count("model_version", model_version, low=0, high=MAX_VERSION))
        is_in_run = self._folder is not None and folder.resolve() == self._folder.export_folder.resolve()
        formats.export(self._inference(), folder, format, self.steps, is_in_run)
        return folder

    def save(self, path: str | Path) -> None:
        """Write the whole state into a folder, for `tfrl.load` or `restore`. Under MPI every rank must call this."""
        self._check_can_train()
        self._checkpoints.save_snapshot(path)

    def restore(self, path: str | Path, best: bool = False) -> Self:
        """Load a stored state into this trainer, and return the trainer. Under MPI every rank must call this.

        Args:
            path: A run folder, a snapshot from `save`, or one checkpoint file.
            best: Load the run's best policy. The trainer must be `inference_only`.
        """
        if best and not self.inference_only:
            raise UsageError("The best policy is kept without its training state. Load it with inference_only=True.")
        source = RunFolder(path)
        self._checkpoints.restore(source, best, self.inference_only, keep_budget="total_steps" in self.given_settings)
        self._traces.forget()
        if self._folder is not None:
            self._folder.note_restored(source)
        return self

    def close(self) -> None:
        """Close the environments now, which ends training. A `with` block, or dropping the trainer, does so too."""
        self._envs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return self._summary().as_text() if hasattr(self, "_is_constructed") else super().__repr__()

    def _repr_html_(self) -> str:
        return self._summary().as_html()

    if not TYPE_CHECKING:  # a type checker would allow an assignment to any misspelt attribute
        load = habits.MissingClassAttribute()

        def __getattr__(self, name: str) -> object:
            if name in habits.ATTRIBUTES:
                raise habits.missing_attribute(name)
            return object.__getattribute__(self, name)  # for its own error

        def __setattr__(self, name: str, value: object) -> None:
            if name.startswith("_") and name in Trainer.__slots__ and hasattr(self, name):
                raise AttributeError(f"{name} is the name of one of tfrl's own parts. Give your attribute another.")
            if hasattr(self, "_is_constructed"):
                self._check_may_set(name, value)
            super().__setattr__(name, value)

    # The hooks of any algorithm.

    def build(self) -> None:
        """Make extra models, optimizers and variables. As attributes they are checkpointed and synchronised.

        The algorithm's own networks exist by now, so there is no need to call `super().build()`.
        """

    def collect(self) -> Any:
        """Gather the experience for one update, usually with `self.rollout`. `update` gets whatever this returns."""
        raise NotImplementedError(f"{type(self).__name__} must define collect(). See docs/extending.md.")

    def update(self, batch: Any) -> Metrics | None:
        """Learn from what `collect` returned. Any metrics that this returns are logged."""
        raise NotImplementedError(f"{type(self).__name__} must define update(batch). See docs/extending.md.")

    # The hooks of a family of algorithms, in the order in which they are first called.

    def build_networks(self, factory: NetworkFactory, head: heads.Head) -> None:
        """Set `self.policy`, and make the algorithm's other networks and optimizers. `build` comes next."""
        self.policy = factory.policy(head)

    @property
    def learning_ranks(self) -> Communicator:
        """The ranks that take gradient steps together. By default, all."""
        return self.communicator

    def recurrent_critics(self) -> Sequence[Network]:
        """The critics with memories of their own, which are stepped beside the policy and are part of its `state`."""
        return []

    def make_exploration(self) -> Exploration | None:
        """How `explore`, and acting with `deterministic=False`, choose actions. It needs an off-policy `Head`."""
        return None

    def prepare_training(self, task: Task) -> None:
        """Make what only training needs, such as a replay. An `inference_only` trainer skips this."""

    def begin_run(self) -> None:
        """Set up what a new run starts with, after any `init_from`. A run that is resumed or loaded skips this."""

    def after_cloning(self) -> None:
        """`pretrain` has changed the policy, and made every target equal to its model."""

    @property
    def needs_infos(self) -> bool:
        """Whether rollouts carry each step's numeric `info`, as `batch.infos`."""
        return False

    @property
    def overlaps_update(self) -> bool:
        """Whether the compiled calls of `update` may still be running during the next `collect`.

        They then return `None`, and neither hook may read a variable after them. See `acting_weights`.
        """
        return False

    def check_budget(self, total_steps: int) -> None:
        """Raise `UsageError` if training to `total_steps` cannot work. Each call of `train` asks first."""

    def row_metrics(self) -> Metrics:
        """Metrics to compute only when a row is logged. Add to those of `super().row_metrics()`."""
        return optimizers.rate_metrics(self._inventory.optimizers) | self.policy.preprocessor.metrics()

    def signatures(self, agent: Agent) -> dict[str, Signature]:
        """Functions to export beside the policy, by name, such as a critic's. `call_signature` runs them."""
        return {}

    # Tools for building.

    def make_optimizer(self, learning_rate: float | None = None) -> keras.Optimizer:
        """A new optimizer of the configured kind, by default at the configured rate. Keep it as an attribute."""
        rate = self.config.learning_rate if learning_rate is None else learning_rate
        optimizer = optimizers.make_optimizer(self.config.optimizer, rate)
        if learning_rate is not None:  # a copy of the user's optimizer has that one's rate
            optimizer.learning_rate = learning_rate
        return optimizer

    def make_target(self, model: LayerT) -> LayerT:
        """A frozen copy of any built model, which `move_targets` moves toward it. Keep it as an attribute."""
        target = self._factory.another(model)
        self._targets.add(model, target)
        return target

    def register_state(self, name: str, part: Stateful, scope: Scope, for_inference: bool = False) -> None:
        """Have checkpoints hold an object's state, and say how that is divided among MPI ranks.

        An attribute with `state` and `load_state` methods needs no registering, and then counts as `Scope.PER_RANK`.

        Args:
            name: The name of its section in a checkpoint.
            part: The object.
            scope: Whether its state is the same on all ranks, each rank's own, or each environment's.
            for_inference: Whether `predict` or a signature needs it, so that the best policy is kept with it.
        """
        self._registry.add(name, part, scope, for_inference)

    # Tools for collecting.

    def rollout(self, steps: int, whole_episodes: bool = False, deterministic: bool = False) -> Rollout:
        """Run the policy for `steps` in each environment and, for `whole_episodes`, on to each episode's end.

        The steps are counted in `self.steps`. Observation statistics stay frozen until the update is over. They start
        from a warm-up, which takes the first steps of the first rollout.
        """
        return self._training_rollouts().rollout(steps, whole_episodes, deterministic)

    def explore(self, steps: int, whole_episodes: bool = False, weights: Arrays | None = None) -> Rollout:
        """As `rollout`, but as `make_exploration` says, and optionally with earlier `acting_weights`.

        Observations keep the environment's dtypes, and move the statistics only through `update_statistics`.
        """
        return self._training_rollouts().explore(steps, whole_episodes, weights)

    def acting_weights(self) -> Arrays:
        """A copy of the policy's weights and statistics, with which `explore` can act while an update changes them."""
        return self._agent.current_weights()

    def update_statistics(self, observations: Nested, mask: np.ndarray) -> None:
        """Move the observation statistics by all ranks' raw `observations`, where `mask` is true."""
        self.policy.preprocessor.observe(observations, mask, self.communicator)

    def fit_statistics(self, observations: Nested) -> None:
        """Move them by a dataset's raw `observations`, which all ranks have."""
        self.policy.preprocessor.fit(observations)

    # Tools for updating.

    def minimize(self, loss_fn: LossFunction, variables: Iterable[Variable], optimizer: keras.Optimizer) -> Metrics:
        """Take one step on a loss: differentiate, average over ranks, clip, apply.

        `loss_fn()` returns a scalar, or a scalar and metrics. Both are logged and returned, the loss
        under the optimizer's name: `self.model_optimizer` gives `model_loss`.
        """
        return self._learner.minimize(loss_fn, variables, optimizer)

    def gradient(
        self, loss_fn: LossFunction, variables: Sequence[Variable], name: str = "loss"
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """A loss and its gradient as one vector, each averaged over ranks. The loss is logged under `name`."""
        return self._learner.flat_gradient(loss_fn, variables, name)

    @compiled
    def move_targets(self, tau: Scalar) -> None:
        """Move every target from `make_target` by the share `tau` of its distance from its model."""
        self.on_this_rank(lambda: self._targets.move(tau))

    def plan_minibatches(self, batch: Rollout, passes: int, size: int) -> Plan:
        """Shuffle a rollout into minibatches for some `passes`. Call this in Python, and give compiled code the plan.

        `size` is the steps in a minibatch over all ranks or, for a policy with memory, its whole rows. 0 takes all.
        """
        by_rows = batch.state is not None
        total_rows = self.config.num_envs * self.env_task.rows_per_env
        return minibatches.plan_minibatches(batch.mask, passes, size, by_rows, total_rows, self.rng, self.communicator)

    def for_each_minibatch(
        self, batch: Rollout, plan: Plan, step: Callable[[Rollout], object], stop: Callable[[], tf.Tensor] | None = None
    ) -> tf.Tensor:
        """Call `step(minibatch)` as planned, in a loop that is traced once. Returns the number of passes made.

        If `stop()` is true after a pass, no more are made. It must be the same on all ranks.
        """
        return minibatches.for_each_minibatch(batch, plan, step, stop)

    def side_by_side(self, first: Callable[[], object], second: Callable[[], object]) -> None:
        """Call two functions that each call a compiled method, as if in this order. Their results are dropped.

        They run on two cores if they share no variable but the observation statistics and PopArt's, which they must
        not change.
        """
        popart: list[keras.Layer] = [layer for layer in self._inventory.models.values() if isinstance(layer, PopArt)]
        fixed = [variable for layer in (self.policy.preprocessor, *popart) for variable in layer.variables]
        self._learner.side_by_side(first, second, fixed)

    def over_ranks(self, function: Callable[[], tf.Tensor]) -> tf.Tensor:
        """The average over ranks of what `function` computes from this rank's data."""
        return self._learner.over_ranks(function)

    def on_this_rank(self, function: Callable[[], T]) -> T:
        """Call a part of a compiled update that involves no other rank, and return its tensors.

        This changes no result. Where a whole update cannot be one XLA program, the part still is one.
        """
        return self._learner.compiler.on_this_rank(function)

    def broadcast_weights(self) -> None:
        """Give every rank the weights and statistics that rank 0 has."""
        broadcast_variables(self._inventory.variables.values(), self.communicator)

    def record(self, metrics: Mapping[str, Scalar]) -> None:
        """Log the mean of each scalar as `train/<name>`, or the extreme if its name starts with `max_` or `min_`."""
        self._logbook.recorder.record(metrics)

    # Tools for running the networks.

    def normalize(self, observations: Nested) -> Nested:
        """Raw observations, with any leading axes, as networks get them."""
        return self.policy.preprocessor.prepare(observations)

    def distribution(self, batch: Rollout) -> heads.Distribution:
        """The policy's distribution at each step, with `log_prob`, `entropy` and `kl_divergence`."""
        return self.policy.head.distribution(self.parameters(batch))

    def parameters(self, batch: Rollout) -> tf.Tensor:
        """What defines that distribution: means, log standard deviations and masked logits, end to end."""
        return self.policy.head.parameters(self.outputs_of(self.policy, batch), batch.action_masks)

    def outputs_of(self, network: Network, batch: Rollout) -> tf.Tensor:
        """A network's outputs at each step, `[environment, time, n]`, with any memory unrolled."""
        return self._features.outputs(network, batch, self.memory_of(network, batch))

    def memory_of(self, network: Network, batch: Rollout) -> tf.Tensor | None:
        """The part of `batch.state` that belongs to one network."""
        return network.own_state(batch.state)

    def fixed_weights(self) -> contextlib.AbstractContextManager[FeatureCache]:
        """A context in which you change no weight, so that each network runs only once for the same batch."""
        return self._features.open()

    def call_signature(
        self,
        name: str,
        observation: Nested,
        state: npt.ArrayLike | None = None,
        action: Nested = None,
        action_mask: Nested = None,
        **previous: Nested,
    ) -> dict[str, np.ndarray]:
        """Run one of `signatures` on what `predict` takes and, if it has actions among its inputs, on an `action`."""
        return self._inference().call(name, observation, state, action, action_mask, previous)

    # The wiring.

    def _set_up_checkpoints(self) -> None:
        self._inventory = Inventory(vars(self))
        self._registry = StateRegistry(self.communicator, self.config.num_envs, self.env_task.rows_per_env)
        self._attributes = PlainAttributes(vars(self), self._registry.holds)
        self._checkpoints = Checkpoints(
            type(self), self._envs.task, self._state, self._inventory, self._registry, self.communicator
        )
        self.register_state("run", self._state, Scope.SHARED, for_inference=True)
        self.register_state("weights", Weights(self._inventory), Scope.SHARED, for_inference=True)
        self.register_state("optimizers", Optimizers(self._inventory), Scope.SHARED)
        self.register_state("logbook", self._logbook, Scope.SHARED)
        self.register_state("attributes", self._attributes, Scope.PER_RANK)
        self.register_state("global_generators", OwnedGlobalGenerators(self.communicator.rank), Scope.PER_RANK)

    def _set_up_networks(self) -> None:
        task = self._envs.task
        optimizers.check_optimizer_settings(self.config, self.given_settings)
        self._targets = Targets()
        self._features = FeatureCache()
        with seeded_layers(derived_seed(self.config.seed, Stream.WEIGHTS)):
            self._factory = NetworkFactory(self.config, task)
            self.build_networks(self._factory, type(self).Head(task.actions, self.config))
            self._inventory.scan()
            own_networks = self._inventory.models
            self.build()
        self._inventory.scan()
        for name, network in own_networks.items():
            if self._inventory.models.get(name) is not network:
                raise UsageError(f"build() replaced self.{name}. Pass your own networks as policy= or critic= instead.")
        for name, model in self._inventory.models.items():
            if not model.built:
                raise UsageError(f"self.{name} has no weights yet. In build(), give it a keras.Input or call it once.")
        self.broadcast_weights()

    def _set_up_learning(self) -> None:
        self._learner = Learner(self.config, self._inventory, self.learning_ranks, self._logbook.recorder)
        self._batch_norms = BatchNormStatistics(self._inventory.models.values())
        self._traces = Traces(self._inventory, warn=not self.config.run_eagerly)
        self._traces.on_forget(self._learner.forget_traces)

    def _set_up_acting(self) -> None:
        agent = Agent(self.policy, self.recurrent_critics(), self.config.action_masks)
        self._agent = agent
        self._exploration = self.make_exploration()
        if self._exploration is not None:
            self._exploration.check_suits(agent.head)
            self._traces.on_forget(self._exploration.forget_traces)
        deployed = agent.for_inference()
        # These are made at their first use.
        self._runtime = self._traces.cached(lambda: Runtime(agent))
        self._inference_runtime = self._traces.cached(lambda: Runtime(deployed))
        self._inference = self._traces.cached(lambda: Inference(deployed, self.signatures(deployed), self.env_task))
        self._prediction_noise = functools.cache(
            lambda: self._noise_source(generator(self.config.seed, Stream.PREDICTION))
        )
        if not self.inference_only:
            self.prepare_training(self._envs.task)
        self._rollouts = None if self.inference_only or self.config.is_offline else self._make_rollout_source()
        if self._envs.has_held_out and not self.inference_only:  # a mistake must not wait for the first evaluation
            with self.communicator.together(), separate_global_generators():
                self._envs.for_evaluation().free_index()
        episodes = None if self._rollouts is None else self._rollouts.episodes
        self._evaluator = Evaluator(self.config, self._envs, episodes, self._interrupts, self.communicator)

    def _begin_new_run(self) -> None:
        config = self.config
        if config.init_from is not None:
            warm_start(config.init_from, self.env_task, self._inventory, self._registry, self.communicator)
            self._state.starts_trained = True
        if self.inference_only:
            return
        self.begin_run()
        if config.pretrain is not None:
            self._clone(config.pretrain, config.pretrain_epochs)

    def _clone(
        self, dataset: object, epochs: int | None, batch_size: int = 256, learning_rate: float = 1e-3
    ) -> list[float]:
        losses = clone_dataset(
            self.policy, dataset, self.env_task, self.config, self.communicator, epochs, batch_size, learning_rate
        )
        self.broadcast_weights()
        self._targets.move(1.0)
        self._state.starts_trained = True
        self.after_cloning()
        return losses

    def _save_outside_training(self) -> None:
        if not self._logbook.is_in_use:
            self._make_run(self.steps, [], self._folder_logs()).save_changes()

    def _player(self, deterministic: bool = True) -> Player:
        return PolicyPlayer(self._agent, self._runtime, None if deterministic else self._noise_source)

    def _make_rollout_source(self) -> RolloutSource:
        config = self.config
        factory = self._envs.main
        envs = factory.for_training(info_keys=None if self.needs_infos else config.log_info)
        collector = Collector(self._agent, envs, keeps_states=isinstance(self.policy.torso, ReplayedTorso))
        episodes = training_episodes(collector, config.seed, config.restore_episodes)
        self.register_state("episodes", episodes, episodes.scope)
        explorer = None
        if self._exploration is not None:
            explorer = Explorer(self._exploration, self._agent.head, envs.size)
            explorer.warn_of_unsaved()
            self.register_state("exploration", explorer, Scope.PER_ENVIRONMENT)
        wants_advice = factory.could_use_workers and "env_workers" not in self.given_settings
        return RolloutSource(
            state=self._state,
            task=self._envs.task,
            episodes=episodes,
            runtime=self._runtime,
            explorer=explorer,
            batch_norms=self._batch_norms,
            logbook=self._logbook,
            interrupts=self._interrupts,
            communicator=self.communicator,
            returns_infos=self.needs_infos,
            worker_advice=WorkerAdvice(factory.recipe.cores) if wants_advice else None,
        )

    def _make_run(self, budget: int, callbacks: Sequence[TrainingEvents[Self]], logs: list[Log]) -> Run:
        algorithm = Algorithm(
            collect=self._collect,
            update=self._update,
            finish_update=self._finish_update,
            row_metrics=self.row_metrics,
            wants_to_stop=lambda: bool(self.stop_training),
            export=self.export,
        )
        videos = None
        if self._folder is not None and self.communicator.rank == 0:
            videos = Videos(self._folder.path, self._evaluator, self._player())
        return Run(
            algorithm=algorithm,
            budget=budget,
            state=self._state,
            folder=self._folder,
            logbook=self._logbook,
            logs=logs,
            callbacks=Callbacks(callbacks, self),
            evaluate=functools.partial(self._evaluator.evaluate_together, self._player()),
            videos=videos,
            checkpoints=self._checkpoints,
            inventory=self._inventory,
            interrupts=self._interrupts,
            communicator=self.communicator,
        )

    def _folder_logs(self) -> list[Log]:
        if self._folder is None or self.communicator.rank > 0:
            return []
        return folder_logs(self._folder.path, type(self), self.config)

    def _progress_logs(self, budget: int) -> list[Log]:
        if not self.config.verbose or self.communicator.rank > 0:
            return []
        rollouts = self._rollouts
        runtime = None if rollouts is None else self._runtime().description
        processes = "" if rollouts is None else rollouts.episodes.collector.envs.description
        heading = run_heading(self.title, self.env_task, self.communicator.size, self.steps, runtime, processes)
        unit = "updates" if self.config.is_offline else "steps"
        return [ProgressLog(heading, self.steps, budget, self.config.verbose > 1, unit)]

    def _collect(self) -> object:
        self._traces.forget_if_stale()
        if self._rollouts is not None:
            self._rollouts.begin_iteration()
        self.rng = generator(self.config.seed, Stream.UPDATE, self.iterations, self.communicator.rank)
        return self.collect()

    def _update(self, batch: object) -> bool:
        background = self._learner.compiler.background
        may_overlap = self.overlaps_update and self.communicator.size == 1 and self._runtime().is_self_contained
        with background.queuing(may_overlap):
            metrics = self.update(batch)
        if metrics is not None:
            self.record(metrics)
        if self._rollouts is not None:
            self._rollouts.end_iteration()
        return background.is_busy

    def _finish_update(self) -> None:
        self._learner.finish_update(self.steps)
        self._batch_norms.average_over(self.learning_ranks)

    def _check_can_train(self) -> None:
        if self.inference_only:
            raise UsageError("This trainer holds only its networks. Load it without inference_only or best.")

    def _check_is_open(self) -> None:
        if self._envs.is_closed:
            raise UsageError("This trainer's environments are closed. Load its run, or restore into a new trainer.")

    def _training_rollouts(self) -> RolloutSource:
        self._check_can_train()
        if self._rollouts is None:
            raise UsageError("This algorithm learns from a dataset, and steps no environment in training.")
        return self._rollouts

    def _noise_source(self, rng: np.random.Generator) -> NoiseSource:
        """What makes actions random outside training."""
        head = self.policy.head
        if self._exploration is None:
            return head.noise_from(rng)
        return exploring_noise(self._exploration, head, rng, lambda: self._state.exploration_progress)

    def _read_budget(self, total_steps: float | None, more_steps: float | None) -> int:
        if total_steps is not None and more_steps is not None:
            raise UsageError("Give total_steps or more_steps, not both.")
        if more_steps is not None:
            budget = self.steps + read_count("more_steps", more_steps)
        else:
            budget = self.config.total_steps if total_steps is None else read_count("total_steps", total_steps)
        if len(set(self.communicator.gather_all(budget))) > 1:
            raise UsageError("The ranks have different budgets. Call train with the same steps on all of them.")
        return budget

    def _summary(self) -> Summary:
        return Summary.of(self.title, self.config, self._envs.task, self.policy, self.steps, self.history)

    def _check_may_set(self, name: str, value: object) -> None:
        """Refuse an assignment that compiled code would not notice."""
        attributes = vars(self)
        is_setting = name not in attributes and (name == "config" or name in settings_of(self.Config))
        current = attributes.get(name)
        is_traced = isinstance(current, keras.Layer | keras.Optimizer | keras.Variable | tf.Variable)
        if is_setting or (is_traced and value is not current):
            raise AttributeError(
                f"{name} cannot be set on a trainer, whose updates are compiled. Construct a new one, "
                "or assign to a variable or to an optimizer's learning_rate."
            )
