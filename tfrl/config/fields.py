"""One dataclass field gives a setting's keyword, flag, help text and checks."""

import dataclasses
import functools
import json
import math
import numbers
import os
import re
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, Literal, NamedTuple, TypeVar

from tfrl.common.errors import UsageError, suggestion

T = TypeVar("T")
_BOOLEANS = dict.fromkeys(["true", "yes", "on", "1"], True) | dict.fromkeys(["false", "no", "off", "0"], False)
#: The deepest nesting of lists and tables in a setting.
MAX_NESTING = 32


class Needs(NamedTuple):
    """The condition under which a setting has any effect, in words and as a test of a config."""

    words: str
    #: Takes a config of the class that declares the setting.
    holds: Callable[[Any], object]


def unused(reason: str) -> Needs:
    """For an inherited setting that an algorithm has no use for."""
    return Needs(f"another algorithm: {reason}", lambda config: False)


def setting(
    default: T,
    help: str = "",
    *,
    low: float | None = None,
    above: float | None = None,
    high: float | None = None,
    infinite: bool = False,
    names: tuple[str, ...] = (),
    needs: Needs | None = None,
) -> T:
    """Declare a field of a `Config`, which becomes a keyword argument, a flag and a key of config files.

        beta: float = tfrl.setting(2.0, "The temperature of the weights.", above=0)

    Args:
        default: The value if none is given.
        help: The text for `--help`.
        low: The least value allowed.
        above: A bound that values must exceed.
        high: The largest value allowed.
        infinite: Whether ±inf is allowed.
        names: The built-in choices of a field that also takes an object, a `module:name` or, with `low`, a count.
        needs: The condition under which the setting has any effect. Giving it otherwise is an error.
    """
    details = {"help": help, "low": low, "above": above, "high": high, "names": names, "needs": needs}
    metadata = {key: value for key, value in details.items() if value not in (None, "", ())}
    if infinite:
        metadata["infinite"] = True
    if isinstance(default, dict):
        return typing.cast(T, dataclasses.field(default_factory=default.copy, metadata=metadata))
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class Setting:
    """What is known about one field of a config class."""

    name: str
    #: The field's type, without `None`.
    kind: object
    optional: bool
    default: object
    help: str = ""
    low: float | None = None
    above: float | None = None
    high: float | None = None
    infinite: bool = False
    names: tuple[str, ...] = ()
    needs: Needs | None = None

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def is_sequence(self) -> bool:
        return (typing.get_origin(self.kind) or self.kind) in (tuple, list)

    @property
    def choices(self) -> tuple[object, ...]:
        return typing.get_args(self.kind) if typing.get_origin(self.kind) is Literal else self.names

    def read(self, value: object) -> Any:
        """`value`, as typed in Python, a file or a flag, in this setting's type and within its limits."""
        check_nesting(value, self.name)
        if value is None or (isinstance(value, str) and value.strip().lower() == "none"):
            if self.optional:
                return None
            if "none" in self.choices:
                return "none"
        if self.is_sequence:
            return self._read_sequence(value)
        return self._read_item(self.kind, value)

    def _refuse(self, wanted: str, value: object, advice: str = "") -> typing.NoReturn:
        raise UsageError(f"{self.name} must be {wanted}, not {value!r}.{advice}")

    def _read_sequence(self, value: object) -> tuple[object, ...]:
        if isinstance(value, str):
            value = [part for part in re.split(r"[,\s]+", value.strip("[]() ")) if part]
        items = list(value) if isinstance(value, Iterable) else [value]
        kinds = typing.get_args(self.kind) or (object,)
        has_fixed_length = len(kinds) > 1 and kinds[-1] is not ...
        if not has_fixed_length:
            return tuple(self._read_item(kinds[0], item) for item in items)
        if len(items) != len(kinds):
            self._refuse(f"{len(kinds)} values", items)
        return tuple(map(self._read_item, kinds, items))

    def _read_item(self, kind: object, value: object) -> object:
        if kind is bool:
            word = str(value).strip().lower()
            return _BOOLEANS[word] if word in _BOOLEANS else self._refuse("true or false", value)
        if kind is int or kind is float:
            return self._within_limits(self._read_number(kind, value))
        if kind is str:
            return os.fspath(value) if isinstance(value, str | os.PathLike) else self._refuse("text", value)
        if (typing.get_origin(kind) or kind) is dict:
            return self._read_mapping(value)
        if self.names and self.low is not None and not str(value).strip().isalpha():  # a count, or else a name
            return self._within_limits(self._read_number(int, value))
        if typing.get_origin(kind) is Literal or (self.names and isinstance(value, str) and ":" not in value):
            return self._read_choice(value)
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    def _read_number(self, kind: type, value: object) -> float:
        wanted = "a whole number" if kind is int else "a number"
        if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
            self._refuse(wanted, value)
        try:
            number = Decimal(str(value).strip().replace("\N{MINUS SIGN}", "-"))
        except InvalidOperation:
            self._refuse(wanted, value, " Write numbers like 0.5, 1e6 or 1_000_000.")
        if self.infinite and number.is_infinite():
            return float(number)
        if not number.is_finite() or not math.isfinite(number) or (kind is int and number != int(number)):
            self._refuse(wanted, value)
        return kind(number)

    def _within_limits(self, number: float) -> float:
        too_low = self.low is not None and number < self.low
        not_above = self.above is not None and number <= self.above
        too_high = self.high is not None and number > self.high
        if too_low or not_above or too_high:
            limits = {"at least": self.low, "above": self.above, "at most": self.high}
            wanted = " and ".join(f"{words} {limit:,}" for words, limit in limits.items() if limit is not None)
            self._refuse(wanted, number)
        return number

    def _read_mapping(self, value: object) -> dict[str, object]:
        wanted = """a JSON object such as '{"g": 9.8}'"""
        try:
            mapping = json.loads(value) if isinstance(value, str) else value
        except json.JSONDecodeError:
            self._refuse(wanted, value)
        except RecursionError:
            raise too_deep(self.name) from None
        check_nesting(mapping, self.name)
        return dict(mapping) if isinstance(mapping, Mapping) else self._refuse(wanted, value)

    def _read_choice(self, value: object) -> object:
        options = {canonical(str(choice)): choice for choice in self.choices}
        if canonical(str(value)) not in options:
            advice = suggestion(str(value), options) if len(options) > 3 else ""
            wanted = "one of" if self.low is None else "a whole number or"
            self._refuse(f"{wanted} {', '.join(options)}", value, advice)
        return options[canonical(str(value))]


def check_nesting(value: object, name: str, depth: int = 0) -> None:
    """Refuse lists and dicts that are nested more deeply than any real setting."""
    if depth > MAX_NESTING:
        raise too_deep(name)
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            check_nesting(item, name, depth + 1)


def too_deep(name: str) -> UsageError:
    return UsageError(f"{name} is nested more than {MAX_NESTING} levels deep. Flatten it.")


def canonical(name: str) -> str:
    """A name as people type it, in lower case with underscores."""
    return re.sub(r"[-\s]+", "_", name.strip().lstrip("-").lower())


def read_count(name: str, value: object, low: int = 1, high: int | None = None) -> int:
    """An argument that is no setting, read and checked as a whole-number setting would be."""
    return int(Setting(name, int, optional=False, default=None, low=low, high=high).read(value))


def read_optional_count(name: str, value: object, low: int = 1, high: int | None = None) -> int | None:
    """As `read_count`, for an argument that can be unset."""
    return typing.cast(int | None, Setting(name, int, optional=True, default=None, low=low, high=high).read(value))


def settings_of(config_class: type) -> dict[str, Setting]:
    """Every setting of a config class. A field that only changes a default keeps its help and limits."""
    return _cached_settings(config_class)


@functools.lru_cache(maxsize=64)
def _cached_settings(config_class: type) -> dict[str, Setting]:
    hints = typing.get_type_hints(config_class)
    found = {}
    for field in dataclasses.fields(config_class):
        kind, optional = _without_none(hints[field.name])
        default = field.default_factory() if callable(field.default_factory) else field.default
        details = _inherited_details(config_class, field.name)
        found[field.name] = Setting(field.name, kind, optional or default is None, default, **details)
    return found


def _without_none(hint: object) -> tuple[object, bool]:
    """The type of a setting's values, which is `object` if there are several, and whether it can be `None`."""
    if typing.get_origin(hint) not in (typing.Union, types.UnionType):
        return hint, False
    options = typing.get_args(hint)
    kinds = [option for option in options if option is not type(None)]
    kind = kinds[0] if len(kinds) == 1 else object
    return kind, len(kinds) < len(options)


def _inherited_details(config_class: type, name: str) -> dict[str, Any]:
    details: dict[str, Any] = {}
    for ancestor in reversed(config_class.__mro__):
        if field := vars(ancestor).get("__dataclass_fields__", {}).get(name):
            details |= {key: value for key, value in field.metadata.items() if hasattr(Setting, key)}
    return details
