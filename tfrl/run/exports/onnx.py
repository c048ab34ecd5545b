"""Converting a policy to ONNX, which has one function in a file."""

import contextlib
import importlib.util
import logging
from collections.abc import Iterator

import keras
import tensorflow as tf

from tfrl.acting.inference import Inference, Signature
from tfrl.common.errors import UsageError
from tfrl.common.types import NamedArrays, Tensors
from tfrl.common.variables import read
from tfrl.models.layers import weights_replaced
from tfrl.run.exports.checks import check_export
from tfrl.run.exports.folder import ONNX_FILE
from tfrl.run.exports.guards import with_invalid_rows_marked

OPSET = 17


def onnx_files(inference: Inference, weights: list[keras.Variable]) -> dict[str, bytes]:
    """`policy.onnx`, and a file for each other signature but `sample`, all checked in ONNX Runtime."""
    if not (importlib.util.find_spec("tf2onnx") and importlib.util.find_spec("onnxruntime")):
        raise UsageError("An ONNX export needs packages that are not installed. Run: pip install tf2onnx onnxruntime")
    import onnxruntime

    models = {}
    sessions = {}
    for name, signature in inference.exported_signatures.items():
        if name == "sample":
            continue
        try:
            models[name] = _convert(with_invalid_rows_marked(signature, inference.agent), weights)
            sessions[name] = onnxruntime.InferenceSession(models[name], providers=["CPUExecutionProvider"])
        except Exception as error:  # neither library has a base class of its errors
            raise UsageError(f"ONNX cannot run {name} ({str(error)[-300:]}). Export a SavedModel instead.") from None

    def run(name: str, inputs: NamedArrays) -> NamedArrays:
        output_names = [output.name for output in sessions[name].get_outputs()]
        return dict(zip(output_names, sessions[name].run(output_names, inputs), strict=True))

    check_export(inference, run, list(models))
    return {ONNX_FILE if name == "serving_default" else f"{name}.onnx": model for name, model in models.items()}


def _convert(signature: Signature, weights: list[keras.Variable]) -> bytes:
    import onnx
    import tf2onnx

    @tf.function(autograph=False)
    def serve(*inputs: tf.Tensor) -> Tensors:
        with weights_replaced(weights, list(map(tf.constant, values))):
            return signature.function(dict(zip(signature.specs, inputs, strict=True)))

    values = list(map(read, weights))
    specs = [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in signature.specs.items()]
    with _converter_muted():
        model, _ = tf2onnx.convert.from_function(serve, specs, opset=OPSET)
    # tf2onnx makes an input of each tensor that a layer keeps, as Keras's Normalization does.
    kept = {placeholder.name: tensor for tensor, placeholder in serve.get_concrete_function(*specs).graph.captures}
    for extra in [value for value in model.graph.input if value.name in kept]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(kept[extra.name].numpy(), extra.name))
        model.graph.input.remove(extra)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    return bytes(model.SerializeToString())


@contextlib.contextmanager
def _converter_muted() -> Iterator[None]:
    logger = logging.getLogger("tf2onnx")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
