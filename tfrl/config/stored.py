"""The settings of a stored run: reading them, checking them, and bringing those of older formats up to date."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfrl.common.errors import UsageError, suggestion
from tfrl.config.base import Config
from tfrl.config.code import is_unimportable, recorded, untagged
from tfrl.config.fields import check_nesting, settings_of
from tfrl.config.limits import MAX_BATCH_STEPS
from tfrl.config.resolve import ALGORITHMS

#: The keys of `config.json` that are not settings.
NOT_SETTINGS = ("algo", "format_version", "snapshot", "versions")
#: Settings that older runs lack, with the values under which they behave as they did.
_LATER_SETTINGS: dict[str, Any] = {
    "saturation_penalty": 0.0,
    "check_env": False,
    "restore_episodes": True,
    "float64_observations": False,
    "image_layout": None,
    "image_padding": None,
}


@dataclasses.dataclass(frozen=True)
class StoredConfig:
    """What a `config.json` says. Values are JSON data, as `tfrl.config.code.recorded` gives them."""

    #: The file, for messages.
    source: str
    algo: Any
    settings: dict[str, Any]
    is_snapshot: bool
    #: Values for the settings that the run is too old to have. The user can give others.
    implied: dict[str, Any]

    @classmethod
    def read(cls, record: dict[str, Any], source: str, image_layout: list[str] | None = None) -> "StoredConfig":
        """Check the record, as far as that needs no import. `image_layout` is that of a run too old to state it."""
        check_nesting(record, source)
        algo = record["algo"]
        if not (isinstance(algo, str) and (algo in ALGORITHMS or ":" in algo) or is_unimportable(algo)):
            raise UsageError(f"{source}: there is no algorithm {algo!r}.{suggestion(str(algo), ALGORITHMS)}")
        settings = {name: value for name, value in record.items() if name not in NOT_SETTINGS}
        settings = upgraded_settings(settings, record["format_version"])
        implied = _LATER_SETTINGS | {"image_layout": image_layout}
        implied = {name: value for name, value in implied.items() if name not in settings}
        stored = cls(source, algo, settings, bool(record.get("snapshot")), implied)
        is_built_in = isinstance(algo, str) and algo in ALGORITHMS
        return stored.checked(ALGORITHMS[algo]) if is_built_in else stored.checked(Config, allow_others=True)

    def checked(self, config_class: type[Config], allow_others: bool = False) -> "StoredConfig":
        """This config with each setting in its proper type. A missing, misspelt or mistyped one is refused."""
        known = settings_of(config_class)
        if not allow_others and (unknown := self.settings.keys() - known.keys()):
            name = min(unknown)
            raise UsageError(f"{self.source}: there is no setting {name}.{suggestion(name, known)} Fix or remove it.")
        # A user's own class may have gained settings since.
        built_in = next(ancestor for ancestor in config_class.__mro__ if ancestor.__module__.startswith("tfrl."))
        if missing := sorted(settings_of(built_in).keys() - self.settings.keys() - self.implied.keys()):
            raise UsageError(f"{self.source} has no {' or '.join(missing)}. Put back what was removed from it.")
        settings = dict(self.settings)
        for name, value in settings.items():
            if name in known and not is_unimportable(value):
                try:
                    settings[name] = recorded(known[name].read(untagged(value)))
                except (ValueError, TypeError) as error:
                    cause = error if isinstance(error, UsageError) else f"{name} is damaged ({error})."
                    raise UsageError(f"{self.source}: {cause}") from None
        return dataclasses.replace(self, settings=settings)

    @property
    def described(self) -> dict[str, Any]:
        """The algorithm and the settings."""
        return {"algo": self.algo} | self.settings

    def values_to_run(self) -> dict[str, Any]:
        """The algorithm and the settings as Python values, in which no name of code can hide."""
        return {name: untagged(value) for name, value in self.described.items()}

    def implied_for(self, config_class: type[Config]) -> dict[str, Any]:
        return {name: value for name, value in self.implied.items() if name in settings_of(config_class)}

    def later_settings(self, config_class: type[Config]) -> dict[str, Any]:
        """The run's values of the settings that the command which began it may be too old to give."""
        stated = {name: self.settings[name] for name in _LATER_SETTINGS if name in self.settings}
        return self.implied_for(config_class) | stated


def upgraded_settings(settings: Mapping[str, Any], version: int) -> dict[str, Any]:
    """Recorded settings of some format, with the meaning that they had then."""
    settings = dict(settings)
    if version < 2:
        if settings.get("normalize_observations") is False:
            settings["observation_clip"] = None  # it applied only to standardised observations
        if settings.get("image_model") == "small":
            settings["image_padding"] = "valid"
        if isinstance(settings.get("batch_size"), int):
            settings["batch_size"] = min(settings["batch_size"], MAX_BATCH_STEPS)
    return settings
