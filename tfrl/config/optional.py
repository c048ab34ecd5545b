"""Settings that only some algorithms have, for the parts that all of them share."""

import dataclasses
from typing import Self

from tfrl.config.base import Config
from tfrl.config.fields import settings_of


@dataclasses.dataclass(frozen=True)
class OptionalSettings:
    """Each default is what applies to an algorithm without that setting.

    A config turns a feature on by declaring a field of the same name.
    """

    # Environments.
    episodes_per_trial: int | None = None
    repeat_trial_seed: bool = True
    critic_keys: tuple[str, ...] = ()
    her: bool = False

    # Networks.
    critic: object = None
    popart: bool = False
    duelling: bool = False
    action_layer: int = 0
    output_init: float | None = None
    policy_l2: float = 0.0
    critic_l2: float = 0.0
    critic_sizes: tuple[int, ...] | None = None
    batch_norm: bool = False
    weight_norm: bool = False

    # Memory.
    sequence_model: object = None
    sequence_units: int = 64
    encoder_sizes: tuple[int, ...] = ()
    keyed_memory: bool = False
    action_embedding: object = None
    #: With this, a memory learns from replayed windows, and sees the previous action.
    sequence_length: int | None = None

    # Action heads.
    initial_log_std: float = -0.5
    invert_gradients: bool = False
    skill_temperature: float = 1.0
    final_skill_temperature: float | None = None

    # Optimizers. Without `update_epochs`, an on-policy algorithm takes one step on the whole rollout.
    critic_optimizer: object = None
    critic_learning_rate: float | None = None
    update_epochs: int | None = None

    @classmethod
    def of(cls, config: Config) -> Self:
        names = {field.name for field in dataclasses.fields(cls)} & settings_of(type(config)).keys()
        return cls(**{name: getattr(config, name) for name in names})
