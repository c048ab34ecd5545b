"""Exporting a policy as a SavedModel or a LiteRT model, checked against the live one."""

import contextlib
import hashlib
import importlib.util
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError

from tfrl.acting.actors import litert_muted
from tfrl.acting.agent import check_weights_are_finite, float_weights, with_weights
from tfrl.acting.inference import Inference, Signature
from tfrl.common.errors import UsageError
from tfrl.common.variables import read
from tfrl.run.exports.checks import check_export
from tfrl.run.exports.folder import LITERT_FILE, check_replaceable, write_export
from tfrl.run.exports.guards import guarded


def export(
    inference: Inference, models: list[keras.Layer], folder: Path, format: str, steps: int, is_in_run: bool
) -> None:
    """Write an export into `folder`, which must be new, empty, an earlier export or the run's own."""
    if format not in ("savedmodel", "litert"):
        raise UsageError(f"format must be savedmodel or litert, not {format!r}.")
    is_in_run = is_in_run and format == "savedmodel"
    if not is_in_run:
        check_replaceable(folder, format)
    check_weights_are_finite(models, "the policy was not exported")
    weights = float_weights(models)
    with litert_muted(), tf.device("CPU"):
        files = (_litert_files if format == "litert" else _saved_model_files)(inference, weights)
    weights_hash = hashlib.sha256(b"".join(read(weight).tobytes() for weight in weights)).hexdigest()
    write_export(folder, files, steps, weights_hash, format, is_in_run)


def _saved_model_files(inference: Inference, weights: list[keras.Variable]) -> dict[str, bytes]:
    signatures = {name: guarded(each, inference.agent, can_assert=True) for name, each in inference.signatures.items()}
    with _saved_in_memory(signatures, weights) as folder:
        loaded = tf.saved_model.load(folder)

        def run(name: str, inputs: dict[str, Any]) -> dict[str, Any]:
            return loaded.signatures[name](**{key: tf.constant(x) for key, x in inputs.items()})

        check_export(inference, run, list(signatures))
        paths = [f"{parent.rstrip('/')}/{name}" for parent, _, names in tf.io.gfile.walk(folder) for name in names]
        return {path.removeprefix(f"{folder}/"): tf.io.gfile.GFile(path, "rb").read() for path in paths}


def _litert_files(inference: Inference, weights: list[keras.Variable]) -> dict[str, bytes]:
    if importlib.util.find_spec("ai_edge_litert") is None:
        raise UsageError(
            "A LiteRT export is checked in LiteRT, which is not installed. Run: pip install ai-edge-litert"
        )
    if parts := inference.agent.policy.preprocessor.float64_parts:
        raise UsageError(
            f"LiteRT has no float64, which {', '.join(sorted(parts))} needs: it varies too little beside its mean. "
            "Export a SavedModel, or subtract the offset in the environment."
        )
    from ai_edge_litert.interpreter import Interpreter

    names = [name for name in inference.signatures if name != "sample"]
    signatures = {name: guarded(inference.signatures[name], inference.agent, can_assert=False) for name in names}
    with _saved_in_memory(signatures, weights) as folder:
        try:
            model = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=names).convert()
        except ConverterError as error:
            cause = next((line for line in str(error).splitlines() if "error:" in line), str(error))[-200:]
            raise UsageError(f"LiteRT cannot run this policy ({cause}). Export a SavedModel instead.") from None
    interpreter = Interpreter(model_content=model)
    check_export(inference, lambda name, inputs: interpreter.get_signature_runner(name)(**inputs), names)
    return {LITERT_FILE: model}


@contextlib.contextmanager
def _saved_in_memory(signatures: dict[str, Signature], weights: list[keras.Variable]) -> Iterator[str]:
    """A SavedModel in TensorFlow's own memory. On disk, TensorFlow would read `[` or `\\` in a path as a pattern."""
    # Plain variables with distinct names, which session-style loaders such as TensorFlow Serving need.
    module = tf.Module()
    module.weights = [tf.Variable(w.value, trainable=False, name=f"weight_{i}") for i, w in enumerate(weights)]
    functions = {name: _trace(each, weights, module.weights) for name, each in signatures.items()}
    module.captured = list({id(v): v for function in functions.values() for v in function.variables}.values())
    folder = f"ram://tfrl-{uuid.uuid4().hex}"
    try:
        tf.saved_model.save(module, folder, functions, tf.saved_model.SaveOptions(experimental_custom_gradients=False))
        yield folder
    finally:
        with contextlib.suppress(tf.errors.NotFoundError):
            tf.io.gfile.rmtree(folder)


def _trace(signature: Signature, weights: list[keras.Variable], values: list[Any]) -> Any:
    def serve(**inputs: tf.Tensor) -> Any:
        return with_weights(weights, values, lambda: signature.function(inputs))

    return tf.function(serve, autograph=False).get_concrete_function(**signature.specs)
