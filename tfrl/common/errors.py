"""The errors that tfrl raises on purpose."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """A mistake in settings, inputs or hooks. The message names the cause and the fix.

    The commands print it in one line, without a traceback, and exit with status 2.
    """


class NumericalError(FloatingPointError):
    """NaN or infinity came from an environment or a loss. No checkpoint holds it, so the run can be resumed."""


class WriteError(OSError):
    """A file could not be written. Any earlier file of that name is untouched."""


class EnvError(RuntimeError):
    """An environment in a worker process raised an exception, took longer than `env_timeout`, or was killed.

    The message has its index and, for an exception, its traceback. The run has a checkpoint.
    """


class RankFailed(RuntimeError):
    """Another rank raised an exception, in work that all ranks did together."""


class CollectionInterrupted(BaseException):
    """A signal stopped a rollout or an evaluation, which has changed nothing.

    It is no `Exception`, so that an environment cannot catch it by mistake.
    """


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence with the known name nearest to `name`, or with all of them if they are few."""
    by_lower = {option.lower(): option for option in known}
    if near := difflib.get_close_matches(name.lower(), by_lower, n=1):
        return f" Did you mean {by_lower[near[0]]}?"
    return f" Choose from {', '.join(by_lower.values())}." if 0 < len(by_lower) <= 12 else ""
