"""The flags of a config class."""

import argparse
import inspect
import re
from typing import Any

from tfrl.config.fields import Setting, settings_of


def add_settings(parser: argparse.ArgumentParser, config_class: type) -> None:
    """A flag for each setting, grouped by the class that introduces it. Flags not given are left out of the result."""
    groups: dict[type, Any] = {}
    for name, setting in settings_of(config_class).items():
        home = next(c for c in reversed(config_class.__mro__) if name in inspect.get_annotations(c))
        if home not in groups:
            documented = (home.__doc__ or "").startswith("Settings")
            groups[home] = parser.add_argument_group(
                (home.__doc__ or "").rstrip(".") if documented else "Your settings"
            )
        options: dict[str, Any] = {
            "metavar": _metavar(setting),
            "nargs": "*" if setting.is_sequence or name == "seed" else None,
        }
        if setting.kind is bool:
            options = {"action": argparse.BooleanOptionalAction}
        text = f"{setting.help} {default_text(setting)}".strip().replace("%", "%%")
        groups[home].add_argument(setting.flag, dest=name, default=argparse.SUPPRESS, help=text, **options)
    # Numbers such as -1e3 and -inf are values, though argparse takes them for flags.
    parser._negative_number_matcher = re.compile(r"^-(\.?\d|inf)")


def given_settings(options: argparse.Namespace, config_class: type) -> dict[str, Any]:
    """The settings among parsed flags. `64 64` and `64,64` are the same list."""
    known = settings_of(config_class)
    given = {name: value for name, value in vars(options).items() if name in known}
    return {name: " ".join(value) if isinstance(value, list) else value for name, value in given.items()}


def normalized(arguments: list[str]) -> list[str]:
    """Flags in lower case with dashes, however they were typed."""
    return [re.sub(r"^--[\w-]+", lambda flag: flag[0].lower().replace("_", "-"), argument) for argument in arguments]


def default_text(setting: Setting) -> str:
    value = setting.default
    if value is None or value in ((), {}):
        return ""
    shown = (
        " ".join(map(str, value))
        if setting.is_sequence
        else {True: "on", False: "off"}[value]
        if setting.kind is bool
        else value
    )
    return f"[{shown}]"


def _metavar(setting: Setting) -> str:
    if setting.choices:
        return "{" + ",".join(map(str, setting.choices)) + "}"
    return {int: "N", float: "X"}.get(setting.kind, "VALUE")
