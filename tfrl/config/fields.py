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
from collections.abc import Callable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, Literal, NamedTuple

from tfrl.common.errors import UsageError, suggestion

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
#: The deepest nesting of lists and tables in a setting.
MAX_NESTING = 32


class Needs(NamedTuple):
    """The condition under which a setting has any effect, in words and as a test of a config."""

    words: str
    holds: Callable[[Any], object]


def setting(
    default: Any,
    help: str = "",
    *,
    low: float | None = None,
    above: float | None = None,
    high: float | None = None,
    infinite: bool = False,
    names: tuple[str, ...] = (),
    needs: Needs | None = None,
) -> Any:
    """A config field with its help text and limits.

    `low` and `high` are inclusive and `above` is exclusive. `infinite` allows ±inf. `names` lists
    the built-in choices of a field that also takes an object or a `module:name`.
    """
    details = {"help": help, "low": low, "above": above, "high": high, "names": names, "needs": needs}
    metadata = {key: value for key, value in details.items() if value not in (None, "", ())}
    if infinite:
        metadata["infinite"] = True
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class Setting:
    """What is known about one field of a config class."""

    name: str
    kind: Any
    optional: bool
    default: Any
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
    def choices(self) -> tuple[Any, ...]:
        return typing.get_args(self.kind) if typing.get_origin(self.kind) is Literal else self.names

    def read(self, value: Any) -> Any:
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

    def _refuse(self, wanted: str, value: Any, mend: str = "") -> typing.NoReturn:
        raise UsageError(f"{self.name} must be {wanted}, not {value!r}.{mend}")

    def _read_sequence(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, str):
            value = [part for part in re.split(r"[,\s]+", value.strip("[]() ")) if part]
        elif not hasattr(value, "__iter__"):
            value = [value]
        kinds = typing.get_args(self.kind) or (Any,)
        if len(kinds) > 1 and kinds[-1] is not ...:
            if len(value) != len(kinds):
                self._refuse(f"{len(kinds)} values", value)
            return tuple(map(self._read_item, kinds, value))
        return tuple(self._read_item(kinds[0], item) for item in value)

    def _read_item(self, kind: Any, value: Any) -> Any:
        if kind is bool:
            truth = (_TRUTH | {"1": True, "0": False}).get(str(value).strip().lower())
            return self._refuse("true or false", value) if truth is None else truth
        if kind in (int, float):
            return self._within_limits(self._read_number(kind, value))
        if kind is str:
            return os.fspath(value) if isinstance(value, str | os.PathLike) else self._refuse("text", value)
        if (typing.get_origin(kind) or kind) is dict:
            return self._read_mapping(value)
        if typing.get_origin(kind) is Literal or (self.names and isinstance(value, str) and ":" not in value):
            return self._read_choice(value)
        return value

    def _read_number(self, kind: type, value: Any) -> float:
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
        limits = [
            (self.low, "at least", self.low is None or number >= self.low),
            (self.above, "above", self.above is None or number > self.above),
            (self.high, "at most", self.high is None or number <= self.high),
        ]
        if not all(holds for _, _, holds in limits):
            wanted = " and ".join(f"{words} {limit:,}" for limit, words, _ in limits if limit is not None)
            self._refuse(wanted, number)
        return number

    def _read_mapping(self, value: Any) -> dict[str, Any]:
        wanted = """a JSON object such as '{"g": 9.8}'"""
        try:
            mapping = json.loads(value) if isinstance(value, str) else value
        except json.JSONDecodeError:
            self._refuse(wanted, value)
        except RecursionError:
            raise too_deep(self.name) from None
        check_nesting(mapping, self.name)
        return dict(mapping) if isinstance(mapping, Mapping) else self._refuse(wanted, value)

    def _read_choice(self, value: Any) -> Any:
        options = {canonical(str(choice)): choice for choice in self.choices}
        if canonical(str(value)) not in options:
            self._refuse(f"one of {', '.join(options)}", value, suggestion(str(value), options) * (len(options) > 3))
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


def settings_of(config_class: Any) -> dict[str, Setting]:
    """Every setting of a config class. A field that only changes a default keeps its help and limits."""
    return _settings_of(config_class)


@functools.lru_cache(maxsize=64)
def _settings_of(config_class: Any) -> dict[str, Setting]:
    hints = typing.get_type_hints(config_class)
    found = {}
    for field in dataclasses.fields(config_class):
        details: dict[str, Any] = {}
        for ancestor in reversed(config_class.__mro__):
            if inherited := vars(ancestor).get("__dataclass_fields__", {}).get(field.name):
                details |= {key: value for key, value in inherited.metadata.items() if hasattr(Setting, key)}
        kind, optional = hints[field.name], False
        if typing.get_origin(kind) in (typing.Union, types.UnionType):
            kinds = [option for option in typing.get_args(kind) if option is not type(None)]
            optional = len(kinds) < len(typing.get_args(kind))
            kind = kinds[0] if len(kinds) == 1 else Any
        default = field.default_factory() if callable(field.default_factory) else field.default
        found[field.name] = Setting(field.name, kind, optional or default is None, default, **details)
    return found
