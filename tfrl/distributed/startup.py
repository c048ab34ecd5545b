"""Starting TensorFlow: the right Keras, and this rank's share of the machine."""

import contextlib
import functools
import os
import warnings
from collections.abc import Iterator

from tfrl.common.errors import UsageError
from tfrl.common.garbage import garbage_collection_paused
from tfrl.common.messages import native_stderr_muted
from tfrl.distributed.communicator import Communicator
from tfrl.distributed.job import world
from tfrl.distributed.machine import core_count, usable_cores


@functools.cache
def start_tensorflow() -> None:
    """Import TensorFlow and set it up for this process."""
    try:
        communicator = world()
    except UsageError:  # evaluating and exporting need no MPI, and training will meet this error again
        communicator = Communicator()
    with _quietly(), garbage_collection_paused():
        _import_libraries()
    try:
        with _quietly():
            _share_cores(communicator)
            _share_gpus(communicator)
    except RuntimeError:
        if communicator.size > 1:
            warnings.warn(
                "TensorFlow started before tfrl could share this machine's cores among ranks. "
                "Put `from tfrl import Trainer` before the first tensor or model is made.",
                stacklevel=2,
            )


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Leave out TensorFlow's start-up lines, unless the user has asked for them with its own variable."""
    level = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with contextlib.nullcontext() if level == "0" else native_stderr_muted(), warnings.catch_warnings():
        yield


def _import_libraries() -> None:
    message = "tfrl needs Keras's TensorFlow backend: set KERAS_BACKEND=tensorflow."
    if os.environ.get("KERAS_BACKEND", "").lower() not in ("", "tensorflow"):
        raise UsageError(message)
    # Imported before TensorFlow, this package loads only the parts that are used.
    import tensorflow_probability  # noqa: F401, I001
    import keras

    if keras.backend.backend() != "tensorflow":
        raise UsageError(message)


def _share_cores(communicator: Communicator) -> None:
    """Limit TensorFlow's threads where other ranks or a CPU quota leave this process fewer cores than it sees."""
    import tensorflow as tf

    if tf.config.threading.get_intra_op_parallelism_threads():
        return
    if communicator.size > 1:
        tf.config.threading.set_intra_op_parallelism_threads(communicator.threads)
        tf.config.threading.set_inter_op_parallelism_threads(1)
    elif core_count() < len(usable_cores()) and "TF_NUM_INTRAOP_THREADS" not in os.environ:
        tf.config.threading.set_intra_op_parallelism_threads(core_count())


def _share_gpus(communicator: Communicator) -> None:
    """Give each rank one of the visible GPUs, whose memory it takes as needed. What the user configured is kept."""
    import tensorflow as tf

    gpus = tf.config.get_visible_devices("GPU")
    if gpus and communicator.size > 1:
        gpus = [gpus[communicator.local_rank % len(gpus)]]
        tf.config.set_visible_devices(gpus, "GPU")
    user_chose = "TF_FORCE_GPU_ALLOW_GROWTH" in os.environ or any(
        tf.config.get_logical_device_configuration(gpu) or tf.config.experimental.get_memory_growth(gpu) is not None
        for gpu in gpus
    )
    if not user_chose:
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
