"""Upper limits of settings, far above real use, so that a typing mistake is refused before it fills the memory."""

from tfrl.common.errors import UsageError

#: Copies of an environment, and so also workers.
MAX_ENVS = 100_000
#: Processes that step environments, for each MPI rank.
MAX_ENV_WORKERS = 1024
#: Units of a layer, and pixels along a side of an image.
MAX_WIDTH = 32_768
#: Steps in one rollout, round or minibatch, over all environments.
MAX_BATCH_STEPS = 100_000_000
#: Repetitions: passes, gradient steps in a round, solver iterations and episodes.
MAX_REPEATS = 10_000_000
#: A model's version, which TensorFlow Serving reads as a 64-bit integer.
MAX_VERSION = 2**63 - 1


def check_batch_steps(product: str, steps: int) -> None:
    """Refuse settings whose `product` is more steps than can be held at once."""
    if steps > MAX_BATCH_STEPS:
        raise UsageError(f"{product} must be at most {MAX_BATCH_STEPS:,}, not {steps:,}.")
