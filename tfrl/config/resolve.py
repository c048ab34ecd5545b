"""From defaults, a preset and the user's settings to one config."""

import dataclasses
import inspect
import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from tfrl.common.errors import UsageError, suggestion
from tfrl.config.algorithms import ALGORITHMS
from tfrl.config.base import Config, is_env_instance
from tfrl.config.fields import settings_of
from tfrl.config.habits import KEYWORDS
from tfrl.config.presets import preset_values

ConfigT = TypeVar("ConfigT", bound=Config)


class StoredSettings(dict[str, object]):
    """The settings of a stored run, which take the place of a preset when it is loaded.

    Like a preset's, they are not checked for whether they have any effect.
    """


def resolve(
    config_class: type[ConfigT],
    given: Mapping[str, object],
    preset: str | StoredSettings | None = None,
    workers: int = 1,
    inherited: Mapping[str, object] | None = None,
) -> ConfigT:
    """The config for the user's settings, over any `inherited` from `init_from`, over a preset's, over the defaults."""
    _check_config_class(config_class)
    if not isinstance(preset, str | Mapping | None):
        raise UsageError(f'preset must be a name, or several as in "mujoco,tqc", not {preset!r}.')
    given = read_settings(config_class, given)
    values: dict[str, Any] = (
        preset_values(preset, config_class, given) if isinstance(preset, str) else {**(preset or {})}
    )
    if given.get("dataset") is not None and "learning_starts" in settings_of(config_class):
        values["learning_starts"] = 0
    values |= {**(inherited or {}), **given}
    values = config_class.dependent_defaults(values) | values
    if values.get("env") is None:
        values["env"] = config_class.quick_task
    _choose_batch_sizes(config_class, values, given, workers)
    if not values.get("normalize_observations", settings_of(config_class)["normalize_observations"].default):
        values.setdefault("observation_clip", None)  # the usual limit is in standard deviations

    config = config_class(**values)
    _check_settings_have_effect(config, given)
    if workers > config.num_envs:
        raise UsageError(
            f"{workers} workers cannot share num_envs={config.num_envs}. "
            f"Raise num_envs to {workers}, leave it unset, or use fewer workers."
        )
    return config


def read_settings(config_class: type[Config], given: Mapping[str, object]) -> dict[str, Any]:
    """`given`, with each value in the type of its field."""
    known = settings_of(config_class)
    if unknown := given.keys() - known.keys():
        raise unknown_setting(min(unknown), known)
    return {name: known[name].read(value) for name, value in given.items()}


def unknown_setting(name: str, known: Iterable[str], as_flag: bool = False) -> UsageError:
    """The error for a setting that an algorithm lacks. It says which algorithms have it, or gives the nearest name."""

    def spelt(setting: str) -> str:
        return "--" + setting.replace("_", "-") if as_flag else setting

    if advice := KEYWORDS.get(name):
        return UsageError(f"{spelt(name)} is Stable-Baselines3's. {advice}")
    if owners := [algo for algo, config_class in ALGORITHMS.items() if name in settings_of(config_class)]:
        return UsageError(f"This algorithm would ignore {spelt(name)}, which is for {', '.join(owners)}. Remove it.")
    kind = "flag" if as_flag else "setting"
    return UsageError(f"There is no {kind} {spelt(name)}.{suggestion(spelt(name), map(spelt, known))}")


def _choose_batch_sizes(
    config_class: type[Config], values: dict[str, Any], given: Mapping[str, object], workers: int
) -> None:
    """Set `num_envs` and the steps that each environment takes in an iteration, unless the user has.

    `num_envs` rises to the number of workers. An environment object cannot be copied, so there each
    worker has one, and takes more steps instead.
    """
    known = settings_of(config_class)
    is_one_instance = is_env_instance(given.get("env"))
    if is_one_instance and given.get("eval_env") is None and not config_class.is_offline:
        values.setdefault("eval_every", 0)
    if "num_envs" not in given:
        usual_envs = values.get("num_envs", known["num_envs"].default)
        values["num_envs"] = workers if is_one_instance else max(usual_envs, workers)
        if is_one_instance and "rollout_steps" in known:
            usual_length = values.get("rollout_steps", known["rollout_steps"].default)
            values.setdefault("steps_per_iteration", usual_envs * usual_length)
    length_setting = "rollout_steps" if "rollout_steps" in known else "train_freq"
    steps_per_iteration = values.pop("steps_per_iteration", None)
    if steps_per_iteration and length_setting not in given:
        values[length_setting] = math.ceil(steps_per_iteration / values["num_envs"])


def _check_settings_have_effect(config: Config, given: Mapping[str, object]) -> None:
    known = settings_of(type(config))
    for name, value in given.items():
        needs = known[name].needs
        is_turned_off = value is None or value is False or (isinstance(value, str) and value == "none")
        if needs and not is_turned_off and not needs.holds(config):
            raise UsageError(f"{name} would be ignored: it needs {needs.words}. Change that, or remove {name}.")


def _check_config_class(config_class: type) -> None:
    """Refuse the ways to write a `Config` in which a field would silently not be one."""
    name = config_class.__qualname__
    members = vars(config_class)
    annotated = inspect.get_annotations(config_class)
    if not issubclass(config_class, Config):
        raise UsageError(f"{name} must extend its parent's, as in `class Config(tfrl.PPO.Config)`.")
    if annotated and "__dataclass_fields__" not in members:
        raise UsageError(f"Put @dataclass(frozen=True) on {name}, so that its fields are settings.")
    for field, value in members.items():
        is_meant_as_setting = field in settings_of(config_class) or isinstance(value, dataclasses.Field)
        if is_meant_as_setting and field not in annotated:
            raise UsageError(f"{name}.{field} needs a type to be a setting, as in `{field}: float = ...`.")
