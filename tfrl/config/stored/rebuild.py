"""The two ways from a stored run to a config: loading the run, and repeating the call that began it."""

import dataclasses
from collections.abc import Collection, Mapping

from tfrl.common.errors import UsageError
from tfrl.config.base import Config, is_env_instance
from tfrl.config.resolve import ConfigT, StoredSettings, resolve
from tfrl.config.stored.agreement import check_agreement
from tfrl.config.stored.encoding import encode_config, encode_setting, is_missing_here, is_unimportable_marker
from tfrl.config.stored.file import StoredConfig
from tfrl.config.stored.migrations import LATER_SETTINGS, OPT_IN_SETTINGS
from tfrl.config.stored.trust import check_trusted


def check_may_open(stored: StoredConfig, run: object, trust: bool, given: Collection[str] = ()) -> None:
    """Refuse a run whose code cannot be found, or is not trusted. Settings that are `given` again are the caller's."""
    values = {name: value for name, value in stored.decoded().items() if name not in given}
    for name in ("dataset", "pretrain", "eval_env"):  # each is asked for once it is needed, which may be never
        if is_unimportable_marker(values.get(name)):
            del values[name]
    if missing := [name for name, value in values.items() if is_missing_here(value)]:
        names = " and ".join(missing)
        raise UsageError(
            f"The {names} of {run} cannot be imported. In Python, construct the trainer "
            f"as before and call trainer.restore({str(run)!r}), or pass {names} to tfrl.load."
        )
    if not trust:
        check_trusted(values, run)


def settings_for_loading(
    stored: StoredConfig, config_class: type[Config], given: Mapping[str, object], run: object, trust: bool
) -> StoredSettings:
    """The run's settings, under those that the caller has `given`."""
    stored = stored.checked(config_class)
    asked = {name: encode_setting(value) for name, value in given.items()}
    check_agreement(OPT_IN_SETTINGS | stored.settings, asked, run)
    check_may_open(stored, run, trust, given=[*given, "algo"])  # on the very values that will be used
    values = stored.implied_for(config_class) | stored.decoded() | dict(given)
    del values["algo"]
    return StoredSettings(values)


def config_for_resuming(
    stored: StoredConfig,
    config: ConfigT,
    given: Mapping[str, object],
    preset: str | StoredSettings | None,
    inherited: Mapping[str, object],
    workers: int,
    run: object,
) -> ConfigT:
    """`config`, as `resolve` made it from these arguments, adjusted to continue the run, or else refused."""
    config_class = type(config)
    stored = stored.checked(config_class)
    if not isinstance(preset, StoredSettings):
        if "num_envs" not in given:
            # An iteration's steps were divided among as many environments as the run began with.
            were_divided = preset or is_env_instance(config.env)
            names = ("num_envs", "rollout_steps", "train_freq") if were_divided else ("num_envs",)
            sizes = {name: stored.settings[name] for name in names if name in stored.settings}
            config = resolve(config_class, sizes | dict(given), preset, inherited=inherited)
        # The call that began the run may be older than some settings, which then keep the run's values.
        stated = {name: stored.settings[name] for name in LATER_SETTINGS if name in stored.settings}
        later = stored.implied_for(config_class) | stated
        kept = later.keys() - given.keys() - OPT_IN_SETTINGS.keys()
        config = dataclasses.replace(config, **{name: later[name] for name in kept})
    check_agreement(
        OPT_IN_SETTINGS | stored.settings, encode_config(config), run, allow_more_envs=config.num_envs == workers
    )
    return dataclasses.replace(config, num_envs=max(config.num_envs, workers))
