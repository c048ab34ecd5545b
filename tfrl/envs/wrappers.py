"""Looking through an environment's chain of wrappers."""

from collections.abc import Iterator

import gymnasium

from tfrl.common.errors import UsageError
from tfrl.common.messages import notice

#: Wrappers whose running statistics no checkpoint or export would hold.
NORMALIZERS = ("NormalizeObservation", "NormalizeReward")


def wrappers_of(env: gymnasium.Env) -> Iterator[gymnasium.Wrapper]:
    """From the outermost to the innermost."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def check_no_normalizer(env: gymnasium.Env, refuse: bool) -> None:
    """Refuse a normalising wrapper anywhere in the chain, or else only say what it does."""
    for name in NORMALIZERS:
        if any(isinstance(wrapper, getattr(gymnasium.wrappers, name)) for wrapper in wrappers_of(env)):
            message = (
                f"The wrapper {name} keeps statistics that no checkpoint, evaluation or export has, so their results "
                "are wrong. Remove it: tfrl's normalize_observations and popart do the same work inside the networks."
            )
            if refuse:
                raise UsageError(f"{message} To restore an old run that has it, set check_env=False.")
            notice(message)
