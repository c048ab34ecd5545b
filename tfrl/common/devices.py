"""The device on which TensorFlow computes."""

import tensorflow as tf


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def device_name() -> str:
    """Where updates run, in words."""
    gpus = tf.config.get_visible_devices("GPU")
    if not gpus:
        return "the CPU"
    model = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "unknown model")
    return f"{gpus[0].name.removeprefix('/physical_device:')} ({model})"
