"""The settings that every trainer has."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from tfrl.common.errors import UsageError
from tfrl.common.types import Scalar
from tfrl.config.fields import Needs, setting, settings_of
from tfrl.config.habits import POLICY_ARGUMENT
from tfrl.config.limits import MAX_ENV_WORKERS, MAX_ENVS, MAX_REPEATS, MAX_WIDTH

OPTIMIZERS = ("adam", "adamw", "adamax", "adagrad", "lion", "nadam", "rmsprop", "sgd")
Activation = Literal["tanh", "relu", "elu", "gelu", "selu", "silu", "leaky_relu", "sigmoid"]

BUILT_IN_NETWORK = Needs("a network that tfrl builds, and yours are complete", lambda config: config.builds_a_network)
BUILT_IN_ENCODER = Needs("the built-in encoder", lambda config: config.encoder is None and config.builds_a_network)
ENV_WORKERS = Needs("env_workers, with single copies of an environment", lambda config: config.env_workers)
NAMED_OPTIMIZER = Needs(
    "an optimizer given by name, since a Keras optimizer brings its own rate",
    lambda config: isinstance(config.optimizer, str),
)
#: The settings that decide on which episodes a run is evaluated, and those that then pick its best policy.
EVALUATION_SETTINGS = ("eval_env", "eval_env_kwargs", "eval_seed")
BEST_POLICY_SETTINGS = (*EVALUATION_SETTINGS, "eval_episodes", "best_metric", "best_mode")
#: Settings that do not change what is learned, so they may differ when a run is resumed.
CHANGEABLE_ON_RESUME = frozenset(
    [
        *BEST_POLICY_SETTINGS,
        "video_every",
        "track",
        "final_export",
        "run_dir",
        "verbose",
        "log_every",
        "log_info",
        "eval_every",
        "checkpoint_every",
        "keep_checkpoints",
        "keep_episodes",
        "restore_episodes",
        "check_env",
        "env_workers",
        "env_timeout",
        "env_restarts",
        "run_eagerly",
        "jit_compile",
        "total_steps",
    ]
)


def scheduled(first: float, last: float | None, progress: Scalar) -> Scalar:
    """A setting that moves linearly to its `final_` value, if it has one, as `progress` goes from 0 to 1."""
    return first if last is None else first + (last - first) * progress


def is_env_instance(env: object) -> bool:
    """Whether the `env` setting is an environment that is already made."""
    return hasattr(env, "step") and not isinstance(env, type)


@dataclass(frozen=True)
class Config:
    """Settings of every trainer."""

    #: The task that is used when none is given.
    quick_task: ClassVar[str | None] = "CartPole-v1"
    #: Whether the algorithm learns from a dataset alone. Its steps are then updates.
    is_offline: ClassVar[bool] = False
    #: How dense layers start: orthogonal, or uniform within 1/sqrt(inputs).
    dense_init: ClassVar[Literal["orthogonal", "uniform"]] = "orthogonal"

    env: object = setting(None, "A Gymnasium id, module:Id, or module:function that makes an environment.")
    env_backend: Literal["gymnasium", "vector", "envpool"] = setting(
        "gymnasium", "How an id is made: as single copies, by its vector_entry_point, or by EnvPool."
    )
    env_workers: int | Literal["auto"] = setting(
        0,
        "Processes that step the environments: a number, where 0 is none, or auto.",
        low=0,
        high=MAX_ENV_WORKERS,
        names=("auto",),
    )
    env_timeout: float | None = setting(
        None, "Seconds after which a step or a reset counts as failed.", above=0, needs=ENV_WORKERS
    )
    env_restarts: int = setting(
        0, "How many failures restart a worker, and do not end the run.", low=0, needs=ENV_WORKERS
    )
    env_kwargs: dict[str, Any] = setting({}, "Keyword arguments of the environment, as JSON.")
    wrappers: tuple[object, ...] = setting((), "Wrappers, each a module:callable, applied in order.")
    max_episode_steps: int | None = setting(None, "A time limit in place of the environment's own.", low=1)
    keep_time_limit: bool = setting(
        False,
        "Keep the environment's own time limit where it is below max_episode_steps.",
        needs=Needs("max_episode_steps", lambda config: config.max_episode_steps),
    )
    action_masks: bool = setting(False, "Obey observation['action_mask'], info['action_mask'] or env.action_masks().")
    observation_masks: bool = setting(
        True,
        "Look for the mask in the observation first, and keep it from the networks.",
        needs=Needs("action_masks", lambda config: config.action_masks),
    )
    action_low: tuple[float, ...] | None = setting(None, "Narrower lower bounds of a Box action: one, or one each.")
    action_high: tuple[float, ...] | None = setting(None, "Narrower upper bounds of a Box action.")
    check_env: bool = setting(
        True, "Refuse Gymnasium's normalising wrappers, and resuming on an environment whose spec has changed."
    )
    restore_episodes: bool = setting(
        True, "Return to an interrupted episode by replaying its actions. Turn it off for a physical system."
    )

    total_steps: int = setting(100_000, "The budget of environment steps.", low=1)
    seed: int = setting(0, "The root of every random stream.", low=0)
    num_envs: int = setting(8, "Copies of the environment, over all workers.", low=1, high=MAX_ENVS)
    gamma: float = setting(0.99, "The discount factor.", low=0, high=1)

    init_from: str | None = setting(None, "Start with the networks of this run, snapshot or checkpoint file.")
    pretrain: object = setting(None, "Start by cloning the actions of this dataset: an .npz file or a Minari id.")
    pretrain_epochs: int | None = setting(
        None,
        "Passes over that dataset. Unset: 10, or as many as make 3,000 updates.",
        low=1,
        high=MAX_REPEATS,
        needs=Needs("pretrain", lambda config: config.pretrain is not None),
    )

    policy: object = setting(None, "Your own complete policy: a Keras model, or module:name.")
    encoder: object = setting(
        None, "Your own map from observations to features: a Keras model, or module:name.", needs=BUILT_IN_NETWORK
    )
    hidden_sizes: tuple[int, ...] = setting(
        (64, 64), "Widths of the hidden layers.", low=1, high=MAX_WIDTH, needs=BUILT_IN_NETWORK
    )
    activation: Activation = setting("tanh", "Activation of the hidden layers.", needs=BUILT_IN_NETWORK)
    layer_norm: bool = setting(False, "Put LayerNorm before each hidden activation.", needs=BUILT_IN_NETWORK)
    image_model: Literal["nature", "small"] = setting(
        "nature",
        "The convolutions for images: those of DQN, or two of 16 filters.",
        needs=BUILT_IN_ENCODER,
    )
    image_padding: Literal["valid", "same"] | None = setting(
        None, "The padding of those convolutions. Unset: valid for nature, and same for small.", needs=BUILT_IN_ENCODER
    )
    image_layout: tuple[str, ...] | None = setting(
        None,
        "The axes of uint8 arrays, such as hwc, chw or cchw, or vector for no image: one, or one each. "
        "Unset: chosen from the shape.",
    )
    image_size: tuple[int, int] | None = setting(None, "Resize images to this height and width.", low=1, high=MAX_WIDTH)
    normalize_observations: bool = setting(
        True, "Standardise vectors by running statistics, and scale images by the largest values seen."
    )
    float64_observations: bool = setting(
        True, "Take a Box as float64, in exports too, where float32 would blur it, as it does a timestamp."
    )
    observation_clip: float | None = setting(
        10.0, "Clip vectors to this size, after standardising. Without that, it applies only if you give it.", above=0
    )

    optimizer: object = setting("adam", "A name, or a Keras optimizer.", names=OPTIMIZERS)
    learning_rate: float = setting(1e-3, "The optimizer's step size.", low=0, needs=NAMED_OPTIMIZER)
    lr_schedule: Literal["constant", "linear", "cosine"] = setting(
        "constant", "How learning rates fall over total_steps."
    )
    final_lr_fraction: float = setting(
        0.0,
        "The share of each learning rate that is left at the end.",
        low=0,
        high=1,
        needs=Needs("lr_schedule=linear or cosine", lambda config: config.lr_schedule != "constant"),
    )
    max_grad_norm: float | None = setting(None, "Clip gradients to this norm.", above=0)
    clip_per_variable: bool = setting(
        False,
        "Clip each variable's gradient on its own.",
        needs=Needs("max_grad_norm", lambda config: config.max_grad_norm),
    )
    run_eagerly: bool = setting(False, "Run hooks as plain Python, for debugging.")
    jit_compile: bool | None = setting(None, "Compile updates with XLA. Unset: unless a CPU runs convolutions.")

    run_dir: str | None = setting(None, "The run folder. Unset: the command makes one under runs/.")
    verbose: int = setting(1, "0 is silent, 1 shows progress, 2 shows every logged metric.", low=0, high=2)
    log_every: int = setting(0, "Steps between logged rows; 0 logs every iteration.", low=0)
    log_info: tuple[str, ...] = setting((), "Numeric keys of info whose means are logged.")
    eval_every: int | None = setting(
        None,
        "Steps between evaluations, plus one at the end; 0 is never. Unset: a tenth of total_steps, at least 5,000.",
        low=0,
    )
    eval_episodes: int = setting(10, "Episodes in each evaluation.", low=1, high=MAX_REPEATS)
    eval_env: object = setting(None, "The environment of evaluations, given as env is. Unset: env.")
    eval_env_kwargs: dict[str, Any] = setting({}, "Its keyword arguments, as JSON. They override env_kwargs.")
    eval_seed: int | None = setting(0, "Picks the episodes of evaluations. none: the run's seed does.", low=0)
    best_metric: str = setting("eval/mean_return", "The logged column that picks the best policy.")
    best_mode: Literal["max", "min"] = setting("max", "Whether its largest or its least value is the best.")
    video_every: int = setting(0, "Steps between videos of an episode, in the run folder; 0 is never.", low=0)
    track: Literal["mlflow", "wandb"] | None = setting(None, "Send the settings, the log and the export to a tracker.")
    final_export: bool = setting(True, "Write a SavedModel into the run folder when training ends.")
    checkpoint_every: int | None = setting(
        None, "Steps between checkpoints; 0 saves only on stopping. Unset: every three minutes.", low=0
    )
    keep_checkpoints: int = setting(2, "How many of the newest checkpoints to keep.", low=1)

    def __post_init__(self) -> None:
        for name, field in settings_of(type(self)).items():
            object.__setattr__(self, name, field.read(getattr(self, name)))
        self.check()

    @classmethod
    def dependent_defaults(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Defaults that follow from some of the other `settings`."""
        return {}

    @property
    def builds_a_network(self) -> bool:
        """Whether tfrl builds any network itself, so that settings such as `hidden_sizes` apply."""
        return self.policy is None

    @property
    def steps_between_evaluations(self) -> int:
        """`eval_every`, with its unset value decided."""
        return max(self.total_steps // 10, 5000) if self.eval_every is None else self.eval_every

    @property
    def evaluation_seed(self) -> int:
        """`eval_seed`, with its unset value decided."""
        return self.seed if self.eval_seed is None else self.eval_seed

    def check(self) -> None:
        """Raise `UsageError` if settings contradict each other. Extend this to check your own."""
        for name in ("run_dir", "init_from", "pretrain", "eval_env"):
            if isinstance(value := getattr(self, name), str) and not value.strip():
                raise UsageError(f"{name} is empty. If it comes from a shell variable, set that.")
        names = [name for name in (self.env, self.policy) if isinstance(name, str)]
        if any(re.fullmatch(r"(Mlp|Cnn|MultiInput)(Lstm)?Policy", name) for name in names):
            raise UsageError(POLICY_ARGUMENT)
        if not isinstance(self.env, str | None) and not callable(self.env) and self.env_kwargs:
            raise UsageError("env_kwargs cannot reach an environment that is already made. Pass an id or a function.")
        if self.env_backend != "gymnasium" and not isinstance(self.env, str | None):
            raise UsageError("env_backend says how to make an id, and env is none. Remove env_backend.")


POPART = Needs("popart", lambda config: config.popart)
MEMORY = Needs("sequence_model", lambda config: config.sequence_model is not None)
TRIALS = Needs("episodes_per_trial", lambda config: config.episodes_per_trial)


@dataclass(frozen=True)
class CriticConfig(Config):
    """Settings of the trainers that learn a critic."""

    critic: object = setting(None, "Your own complete critic: a Keras model, or module:name.")
    critic_keys: tuple[str, ...] = setting((), "Keys of a Dict observation that only the critic sees.")
    reward_scale: float = setting(1.0, "Multiplies rewards for learning. Logged returns stay raw.", above=0)
    critic_optimizer: object = setting(None, "The critic's optimizer. Unset: as optimizer.", names=OPTIMIZERS)
    critic_learning_rate: float | None = setting(
        None,
        "The critic's step size. Unset: as learning_rate.",
        low=0,
        needs=Needs(NAMED_OPTIMIZER.words, lambda config: isinstance(config.critic_optimizer or config.optimizer, str)),
    )
    popart: bool = setting(False, "Learn values on a normalised scale, with outputs preserved as it moves.")
    popart_rate: float = setting(
        0.1, "Weight of each new batch in PopArt's statistics; 0 weighs all alike.", low=0, high=1, needs=POPART
    )
    popart_clip: float | None = setting(None, "Clip normalised values to this size.", above=0, needs=POPART)

    sequence_model: object = setting(None, "The memory, or your own Keras cell.", names=("gru", "lstm"))
    sequence_units: int = setting(
        64,
        "Units of the GRU or LSTM.",
        low=1,
        high=MAX_WIDTH,
        needs=Needs("sequence_model=gru or lstm", lambda config: config.sequence_model in ("gru", "lstm")),
    )
    encoder_sizes: tuple[int, ...] = setting(
        (), "Widths of dense layers before the memory.", low=1, high=MAX_WIDTH, needs=MEMORY
    )
    episodes_per_trial: int | None = setting(
        None, "Train on trials of this many episodes of one task.", low=1, high=MAX_REPEATS
    )
    repeat_trial_seed: bool = setting(
        True, "Without sample_tasks, make a task by repeating one seed through the trial.", needs=TRIALS
    )

    @property
    def builds_a_network(self) -> bool:
        return self.policy is None or self.critic is None

    def check(self) -> None:
        super().check()
        if self.episodes_per_trial and self.sequence_model is None:
            raise UsageError("episodes_per_trial needs a policy with memory. Set sequence_model, such as to gru.")
        if self.policy is not None and self.sequence_model is not None:
            raise UsageError("Your own policy is complete, so it cannot get a sequence_model. Pass it as encoder.")
