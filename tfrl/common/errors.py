"""The errors that tfrl raises on purpose."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """A mistake that the user can mend. The commands print it without a traceback."""


class NumericalError(FloatingPointError):
    """NaN or infinity came from an environment or a loss."""


class WriteError(OSError):
    """A file could not be written, and what it was to replace is as it was."""


class RankFailed(RuntimeError):
    """Another rank raised an exception, in work that all ranks did together."""


class Abandoned(BaseException):
    """A rollout or an evaluation was given up, and has changed nothing. An environment cannot catch it by mistake."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence with the known name nearest to `name`, or with all of them if they are few."""
    by_lower = {option.lower(): option for option in known}
    if near := difflib.get_close_matches(name.lower(), by_lower, n=1):
        return f" Did you mean {by_lower[near[0]]}?"
    return f" Choose from {', '.join(by_lower.values())}." if 0 < len(by_lower) <= 12 else ""
