"""What a study and the process of a trial say to each other."""

from collections.abc import Mapping
from typing import NamedTuple


class Job(NamedTuple):
    """What all trials share. A process gets it once, after the study's `sys.path`."""

    algo: str | type
    preset: str | None
    settings: dict[str, object]
    callbacks: list[object]
    trust: bool
    #: As `pack_ids` gives them.
    registered_ids: list[bytes]


class Score(NamedTuple):
    """A trial has a new value of the study's metric. The reply says whether it is to stop."""

    #: How many intervals between evaluations have passed.
    stage: int
    value: float


class Ending(NamedTuple):
    """A trial is over."""

    #: Its last score, or `None` if it failed.
    value: float | None
    error: str
    #: Whether its process has grown, and should be replaced.
    is_worn: bool


def as_text(settings: Mapping[str, object]) -> str:
    """Some settings, for the user."""
    return ", ".join(f"{name}={value:{'.3g' if type(value) is float else ''}}" for name, value in settings.items())
