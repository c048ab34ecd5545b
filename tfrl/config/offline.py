"""Settings of the algorithms that learn from a dataset alone."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from tfrl.common.errors import UsageError
from tfrl.config.base import Activation, Config
from tfrl.config.fields import setting, unused
from tfrl.config.limits import MAX_BATCH_STEPS, MAX_REPEATS
from tfrl.config.optional import OptionalSettings


@dataclass(frozen=True)
class OfflineConfig(Config):
    """Settings of the trainers that learn from a dataset."""

    quick_task: ClassVar[str | None] = None
    is_offline: ClassVar[bool] = True
    dense_init: ClassVar[Literal["orthogonal", "uniform"]] = "uniform"

    env: object = setting(None, "The environment of evaluations: a Gymnasium id, module:Id or module:function.")
    total_steps: int = setting(50_000, "The budget of updates.")
    restore_episodes: bool = setting(True, needs=unused("this one steps no environment in training"))
    hidden_sizes: tuple[int, ...] = (128, 128)
    activation: Activation = "relu"
    learning_rate: float = 3e-4
    log_every: int = 1000

    dataset: object = setting(None, "The logged steps to learn from: an .npz file or a Minari id.")
    spaces: dict[str, Any] = setting({}, "Without env, the run keeps the dataset's spaces here. Leave it unset.")
    batch_size: int = setting(256, "Transitions in a minibatch, over all workers.", low=1, high=MAX_BATCH_STEPS)
    gradient_steps: int = setting(250, "Updates in an iteration.", low=1, high=MAX_REPEATS)

    def check(self) -> None:
        super().check()
        if self.dataset is None:
            raise UsageError("This algorithm learns from logged steps. Give dataset: a file, a Minari id or a Dataset.")
        if self.env is not None:
            return
        needing_env = ("eval_env", "eval_env_kwargs", "env_kwargs", "wrappers", "eval_every", "video_every", "log_info")
        if name := next((name for name in needing_env if getattr(self, name)), None):
            raise UsageError(f"{name} would be ignored: it needs env, which this algorithm uses only to evaluate.")

    @property
    def steps_between_evaluations(self) -> int:
        return 0 if self.env is None else super().steps_between_evaluations


@dataclass(frozen=True)
class IQLConfig(OfflineConfig):
    """Settings of IQL."""

    tau: float = setting(0.005, "How far targets move toward their networks.", above=0, high=1)
    expectile: float = setting(0.7, "The expectile of Q that V learns. 0.5 is the mean.", above=0, high=1)
    advantage_weight: float = setting(3.0, "How strongly the policy prefers the better actions. 0 clones all.", low=0)
    max_weight: float = setting(100.0, "The most that one logged action can count.", above=0)
    normalize_rewards: bool = setting(True, "Scale rewards so that the dataset's returns span its longest episode.")
    initial_log_std: float = setting(
        OptionalSettings.initial_log_std,
        "The starting log standard deviation of Gaussian actions, where they span -1 to 1.",
    )

    @property
    def builds_a_network(self) -> bool:
        return True
