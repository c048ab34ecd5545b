"""From defaults, a preset and the user's settings to one config."""

import dataclasses
import inspect
from collections.abc import Iterable
from typing import Any, TypeVar

from tfrl.common.errors import UsageError, suggestion
from tfrl.config import off_policy, on_policy
from tfrl.config.base import Config
from tfrl.config.fields import settings_of
from tfrl.config.presets import preset_values

ALGORITHMS: dict[str, type[Config]] = {
    "vpg": on_policy.VPGConfig,
    "npg": on_policy.NPGConfig,
    "trpo": on_policy.TRPOConfig,
    "ppo": on_policy.PPOConfig,
    "ddpg": off_policy.DDPGConfig,
    "cdq": off_policy.CDQConfig,
    "td3": off_policy.TD3Config,
    "sac": off_policy.SACConfig,
    "dqn": off_policy.DQNConfig,
}
ConfigT = TypeVar("ConfigT", bound=Config)


class Stored(dict[str, Any]):
    """The settings of a stored run, which take the place of a preset when it is loaded."""


def read_settings(config_class: type[Config], given: dict[str, Any]) -> dict[str, Any]:
    """`given` in the types of `config_class`."""
    known = settings_of(config_class)
    for name in given.keys() - known.keys():
        raise unknown_setting(name, known)
    return {name: known[name].read(value) for name, value in given.items()}


def unknown_setting(name: str, known: Iterable[str], as_flag: bool = False) -> UsageError:
    """The error for a name that an algorithm lacks: who has it, or the nearest name."""

    def shown(setting: str) -> str:
        return "--" + setting.replace("_", "-") if as_flag else setting

    if owners := [algo for algo, config_class in ALGORITHMS.items() if name in settings_of(config_class)]:
        return UsageError(f"This algorithm would ignore {shown(name)}, which is for {', '.join(owners)}. Remove it.")
    kind = "flag" if as_flag else "setting"
    return UsageError(f"There is no {kind} {shown(name)}.{suggestion(shown(name), map(shown, known))}")


def resolve(
    config_class: type[ConfigT],
    given: dict[str, Any],
    preset: str | Stored | None = None,
    workers: int = 1,
    one_copy: bool = False,
) -> ConfigT:
    """The config for the user's settings, over those of a preset, over the defaults.

    An unset `num_envs` rises to `workers`, or falls to 1 if there is only `one_copy` of the environment.
    """
    check_config_class(config_class)
    known = settings_of(config_class)
    given = read_settings(config_class, given)
    values = (preset_values(preset, config_class, given) if isinstance(preset, str) else dict(preset or {})) | given
    if values.get("env") is None:
        values["env"] = config_class.quick_task

    usual_envs = values.get("num_envs", known["num_envs"].default)
    if "num_envs" not in given:
        values["num_envs"] = workers if one_copy else max(usual_envs, workers)
    if one_copy:
        values.setdefault("eval_every", 0)
        if "rollout_steps" in known and "num_envs" not in given:
            usual_steps = usual_envs * values.get("rollout_steps", known["rollout_steps"].default)
            values.setdefault("steps_per_iteration", usual_steps)
    length = "rollout_steps" if "rollout_steps" in known else "train_freq"
    if (total := values.pop("steps_per_iteration", None)) and length not in given:
        values[length] = -(-total // values["num_envs"])
    if not values.get("normalize_observations", known["normalize_observations"].default):
        values.setdefault("observation_clip", None)  # the usual limit is in standard deviations

    config = config_class(**values)
    for name, value in given.items():
        needs = known[name].needs
        turned_off = value is None or value is False or (isinstance(value, str) and value == "none")
        if needs and not turned_off and not needs.holds(config):
            raise UsageError(f"{name} would be ignored: it needs {needs.words}. Change that, or remove {name}.")
    check_workers(config, workers)
    return config


def check_config_class(config_class: type) -> None:
    """Refuse the ways to write a `Config` in which a field would silently not be one."""
    name, members = config_class.__qualname__, vars(config_class)
    annotated = inspect.get_annotations(config_class)
    if not issubclass(config_class, Config):
        raise UsageError(f"{name} must extend its parent's, as in `class Config(tfrl.PPO.Config)`.")
    if annotated and "__dataclass_fields__" not in members:
        raise UsageError(f"Put @dataclass(frozen=True) on {name}, so that its fields are settings.")
    for field, value in members.items():
        if field not in annotated and (field in settings_of(config_class) or isinstance(value, dataclasses.Field)):
            raise UsageError(f"{name}.{field} needs a type to be a setting, as in `{field}: float = ...`.")


def check_workers(config: Config, workers: int) -> None:
    if workers > config.num_envs:
        raise UsageError(
            f"{workers} workers cannot share num_envs={config.num_envs}. "
            f"Raise num_envs to {workers}, leave it unset, or use fewer workers."
        )


def values_of(config: Config) -> dict[str, Any]:
    """Every setting by name. Unlike `dataclasses.asdict`, it copies no model or environment."""
    return {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
