"""Exporting a policy as a SavedModel, a LiteRT model or ONNX, checked against the live one."""

import contextlib
import hashlib
import uuid
from collections.abc import Iterator
from pathlib import Path

import keras
import tensorflow as tf

from tfrl.acting.inference import Inference, Signature
from tfrl.common.errors import UsageError
from tfrl.common.types import NamedArrays, Tensors
from tfrl.common.variables import read
from tfrl.internals import litert
from tfrl.models.layers import check_weights_are_finite, float_weights, weights_replaced
from tfrl.run.exports.checks import check_export
from tfrl.run.exports.folder import LITERT_FILE, check_replaceable, write_export
from tfrl.run.exports.guards import with_assertions, with_invalid_rows_marked
from tfrl.run.exports.onnx import onnx_files


def export(inference: Inference, folder: Path, format: str, steps: int, is_in_run: bool) -> None:
    """Write an export into `folder`, which must be new, empty, an earlier export or the run's own."""
    make_files = {"savedmodel": _saved_model_files, "litert": _litert_files, "onnx": onnx_files}.get(format)
    if make_files is None:
        raise UsageError(f"format must be savedmodel, litert or onnx, not {format!r}.")
    is_in_run = is_in_run and format == "savedmodel"
    if not is_in_run:
        check_replaceable(folder, format)
    models = [model for signature in inference.exported_signatures.values() for model in signature.models]
    check_weights_are_finite(models, "the policy was not exported")
    weights = float_weights(models)
    with litert.muted(), tf.device("CPU"):
        files = make_files(inference, weights)
    weights_hash = hashlib.sha256(b"".join(read(weight).tobytes() for weight in weights)).hexdigest()
    write_export(folder, files, steps, weights_hash, format, is_in_run)


def _saved_model_files(inference: Inference, weights: list[keras.Variable]) -> dict[str, bytes]:
    signatures = {name: with_assertions(each, inference.agent) for name, each in inference.exported_signatures.items()}
    with _saved_in_memory(signatures, weights) as folder:
        loaded = tf.saved_model.load(folder)

        def run(name: str, inputs: NamedArrays) -> NamedArrays:
            return loaded.signatures[name](**{key: tf.constant(array) for key, array in inputs.items()})

        check_export(inference, run, list(signatures))
        paths = [f"{parent.rstrip('/')}/{name}" for parent, _, names in tf.io.gfile.walk(folder) for name in names]
        return {path.removeprefix(f"{folder}/"): tf.io.gfile.GFile(path, "rb").read() for path in paths}


def _litert_files(inference: Inference, weights: list[keras.Variable]) -> dict[str, bytes]:
    if not litert.has_interpreter():
        raise UsageError(
            "A LiteRT export is checked in LiteRT, which is not installed. Run: pip install ai-edge-litert"
        )
    if not litert.has_converter():
        raise UsageError("TensorFlow's converter to LiteRT is not available. Export a SavedModel instead.")
    if parts := inference.agent.policy.preprocessor.float64_parts:
        raise UsageError(
            f"LiteRT has no float64, which {', '.join(sorted(parts))} needs: it varies too little beside its mean. "
            "Export a SavedModel, or subtract the offset in the environment."
        )
    from ai_edge_litert.interpreter import Interpreter

    signatures = {
        name: with_invalid_rows_marked(signature, inference.agent)
        for name, signature in inference.exported_signatures.items()
        if name != "sample"
    }
    with _saved_in_memory(signatures, weights) as folder:
        try:
            model = litert.convert_saved_model(folder, list(signatures))
        except litert.ConversionError as error:
            raise UsageError(f"LiteRT cannot run this policy ({error}). Export a SavedModel instead.") from None
    interpreter = Interpreter(model_content=model)
    check_export(inference, lambda name, inputs: interpreter.get_signature_runner(name)(**inputs), list(signatures))
    return {LITERT_FILE: model}


@contextlib.contextmanager
def _saved_in_memory(signatures: dict[str, Signature], weights: list[keras.Variable]) -> Iterator[str]:
    """A SavedModel in TensorFlow's own memory. On disk, TensorFlow would read `[` or `\\` in a path as a pattern."""
    # Plain variables with distinct names, which session-style loaders such as TensorFlow Serving need.
    module = tf.Module()
    module.weights = [tf.Variable(w.value, trainable=False, name=f"weight_{i}") for i, w in enumerate(weights)]
    functions = {name: _trace(each, weights, module.weights) for name, each in signatures.items()}
    captured = {id(variable): variable for function in functions.values() for variable in function.variables}
    module.captured = list(captured.values())
    folder = f"ram://tfrl-{uuid.uuid4().hex}"
    try:
        tf.saved_model.save(module, folder, functions, tf.saved_model.SaveOptions(experimental_custom_gradients=False))
        yield folder
    finally:
        with contextlib.suppress(tf.errors.NotFoundError):
            tf.io.gfile.rmtree(folder)


def _trace(
    signature: Signature, weights: list[keras.Variable], copies: list[tf.Variable]
) -> tf.types.experimental.ConcreteFunction:
    def serve(**inputs: tf.Tensor) -> Tensors:
        with weights_replaced(weights, copies):
            return signature.function(inputs)

    return tf.function(serve, autograph=False).get_concrete_function(**signature.specs)
