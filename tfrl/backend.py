"""Starting TensorFlow: the right Keras, and this rank's share of the machine."""

import contextlib
import functools
import gc
import os
import warnings
from collections.abc import Iterator

from tfrl.config.errors import UsageError
from tfrl.distributed.communicator import world


@functools.cache
def start() -> None:
    """Import TensorFlow and set it up for this process."""
    communicator = world()
    with collection_paused():
        _import_stack()
    if communicator.size > 1:
        _share_machine(communicator.local_rank, communicator.local_size, communicator.threads)


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    """Importing and tracing make millions of objects that stay, so looking for garbage among them only costs time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@functools.cache
def is_tested_release() -> bool:
    """Whether shortcuts that rest on TensorFlow's internals may be taken. Without them tfrl is only slower."""
    import tensorflow as tf

    return bool(tf.__version__.startswith("2.22."))


def has_gpu() -> bool:
    import tensorflow as tf

    return bool(tf.config.get_visible_devices("GPU"))


def _import_stack() -> None:
    mend = "tfrl needs Keras's TensorFlow backend: set KERAS_BACKEND=tensorflow."
    if os.environ.get("KERAS_BACKEND", "").lower() not in ("", "tensorflow"):
        raise UsageError(mend)
    # Imported before TensorFlow, this package loads only the parts that are used.
    import tensorflow_probability  # noqa: F401, I001
    import keras

    if keras.backend.backend() != "tensorflow":
        raise UsageError(mend)


def _share_machine(local_rank: int, local_size: int, threads: int) -> None:
    import tensorflow as tf

    try:
        if not tf.config.threading.get_intra_op_parallelism_threads():
            tf.config.threading.set_intra_op_parallelism_threads(threads)
            tf.config.threading.set_inter_op_parallelism_threads(1)
        if gpus := tf.config.list_physical_devices("GPU"):
            gpu = gpus[local_rank % len(gpus)]
            tf.config.set_visible_devices(gpu, "GPU")
            tf.config.experimental.set_memory_growth(gpu, local_size > len(gpus))
    except RuntimeError:
        warnings.warn(
            "TensorFlow started before tfrl could share this machine's cores among ranks. "
            "Put `from tfrl import Trainer` before the first tensor or model is made.",
            stacklevel=2,
        )
