"""Looking through an environment's chain of wrappers."""

from collections.abc import Collection, Iterator

import gymnasium

from tfrl.common.errors import UsageError
from tfrl.common.messages import notice

#: Gymnasium's wrappers whose running statistics no checkpoint or export would hold.
NORMALIZERS = ("NormalizeObservation", "NormalizeReward")


def wrappers_of(env: object) -> Iterator[gymnasium.Wrapper | gymnasium.vector.VectorWrapper]:
    """From the outermost to the innermost."""
    while isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield env
        env = env.env


def gymnasium_wrapper_names(env: object) -> frozenset[str]:
    """The names of the classes of Gymnasium's that the wrappers are, or extend."""
    bases = [base for wrapper in wrappers_of(env) for base in type(wrapper).__mro__]
    return frozenset(base.__name__ for base in bases if base.__module__.startswith("gymnasium.wrappers"))


def check_no_normalizer(wrapper_names: Collection[str], refuse: bool) -> None:
    """Refuse a normalising wrapper, or else only say what it does."""
    for name in NORMALIZERS:
        if name in wrapper_names:
            message = (
                f"The wrapper {name} keeps statistics that no checkpoint, evaluation or export has, so their results "
                "are wrong. Remove it: tfrl's normalize_observations and popart do the same work inside the networks."
            )
            if refuse:
                raise UsageError(f"{message} To restore an old run that has it, set check_env=False.")
            notice(message)
