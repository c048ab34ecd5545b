"""The flags of a config class."""

import argparse
import inspect
from typing import Any

from tfrl.config.fields import Setting, settings_of


def add_settings(parser: argparse.ArgumentParser, config_class: type) -> None:
    """A flag for each setting, grouped by the class that introduces it. Flags not given are left out of the result."""
    groups = {}
    for name, setting in settings_of(config_class).items():
        home = next(
            ancestor for ancestor in reversed(config_class.__mro__) if name in inspect.get_annotations(ancestor)
        )
        if home not in groups:
            groups[home] = parser.add_argument_group(_group_title(home))
        default = default_text(setting)
        text = f"{setting.help} [{default}]" if default else setting.help
        groups[home].add_argument(
            setting.flag,
            dest=name,
            default=argparse.SUPPRESS,
            help=text.strip().replace("%", "%%"),
            **_options(setting),
        )


def given_settings(options: argparse.Namespace, config_class: type) -> dict[str, object]:
    """The settings among parsed flags. `64 64` and `64,64` are the same list."""
    known = settings_of(config_class)
    given = {name: value for name, value in vars(options).items() if name in known}
    return {name: " ".join(value) if isinstance(value, list) else value for name, value in given.items()}


def default_text(setting: Setting) -> str:
    """A default as it would be typed, or nothing if it is unset or empty."""
    value = setting.default
    if value is None or value in ((), {}):
        return ""
    if isinstance(value, tuple | list):
        return " ".join(map(str, value))
    if setting.kind is bool:
        return "on" if value else "off"
    return str(value)


def _group_title(config_class: type) -> str:
    docstring = config_class.__doc__ or ""
    return docstring.rstrip(".") if docstring.startswith("Settings") else "Your settings"


def _options(setting: Setting) -> dict[str, Any]:
    """The keywords of `add_argument` that depend on a setting's type."""
    if setting.kind is bool:
        return {"action": argparse.BooleanOptionalAction}
    takes_several = setting.is_sequence or setting.name == "seed"
    return {"metavar": _metavar(setting), "nargs": "*" if takes_several else None}


def _metavar(setting: Setting) -> str:
    if setting.choices:
        count = [] if setting.low is None else ["N"]
        return "{" + ",".join([*count, *map(str, setting.choices)]) + "}"
    if setting.kind is int:
        return "N"
    return "X" if setting.kind is float else "VALUE"
