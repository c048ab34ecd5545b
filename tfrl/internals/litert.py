"""The converter to LiteRT, which TensorFlow has announced that it will remove.

Acting through LiteRT makes PPO on one CartPole about 9 times as fast. Without the converter, a concrete function
acts, and only SavedModels can be exported.
"""

import contextlib
import importlib.util
import logging
from collections.abc import Iterator

import tensorflow as tf

from tfrl.common.messages import native_stderr_muted
from tfrl.internals.switch import internals_allowed


class ConversionError(Exception):
    """LiteRT lacks one of a graph's operations."""


def has_converter() -> bool:
    return internals_allowed() and hasattr(getattr(tf, "lite", None), "TFLiteConverter")


def has_interpreter() -> bool:
    return importlib.util.find_spec("ai_edge_litert") is not None


def convert_function(function: tf.types.experimental.ConcreteFunction) -> bytes:
    with _converting():
        return tf.lite.TFLiteConverter.from_concrete_functions([function]).convert()


def convert_saved_model(folder: str, signatures: list[str]) -> bytes:
    with _converting():
        return tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=signatures).convert()


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Silence the progress messages of saving, converting and interpreting."""
    loggers = [logging.getLogger(name) for name in ("absl", "tensorflow")]
    with native_stderr_muted():
        were_disabled = [logger.disabled for logger in loggers]
        for logger in loggers:
            logger.disabled = True
        try:
            yield
        finally:
            for logger, was_disabled in zip(loggers, were_disabled, strict=True):
                logger.disabled = was_disabled


@contextlib.contextmanager
def _converting() -> Iterator[None]:
    try:
        with muted():
            yield
    except Exception as error:  # the converter's own class of errors is not public
        lines = [line for line in str(error).splitlines() if "error:" in line]
        cause = lines[0] if lines else str(error)
        raise ConversionError(cause[-200:]) from error
