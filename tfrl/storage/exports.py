"""Exporting a policy as a SavedModel or a LiteRT model, checked against the live one."""

import importlib.util
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError

from tfrl.config.errors import UsageError
from tfrl.envs.spaces import float32_bounds
from tfrl.experience.actors import litert_muted
from tfrl.experience.agent import float_weights, with_weights
from tfrl.inference import Arrays, Inference, Signature
from tfrl.storage.files import replacing_folder

LITERT_FILE = "policy.tflite"
#: Marks a folder as an export, with the steps trained and the files that belong to it.
NOTE = Path("assets.extra", "tfrl.json")
Runner = Callable[[str, Arrays], dict[str, Any]]


def export(inference: Inference, models: list[keras.Layer], folder: Path, format: str, steps: int) -> None:
    """Write an export into `folder`, which must be new, empty or an earlier export."""
    if format not in ("savedmodel", "litert"):
        raise UsageError(f"format must be savedmodel or litert, not {format!r}.")
    if folder.is_file() or _files(folder) - set(_note(folder).get("files", ())):
        raise UsageError(f"{folder} holds something other than an export, which would be lost. Choose a new folder.")
    if _files(folder) and (folder / LITERT_FILE).exists() != (format == "litert"):
        raise UsageError(f"{folder} holds an export in the other format, which would be lost. Choose a new folder.")
    weights = float_weights(models)
    with replacing_folder(folder) as partial, litert_muted():
        run = (_write_litert if format == "litert" else _write_saved_model)(inference, weights, partial)
        _check(inference, run)
        (partial / NOTE).parent.mkdir()
        (partial / NOTE).write_text(json.dumps({"steps": steps, "files": sorted(_files(partial) | {NOTE.as_posix()})}))


def exported_steps(folder: Path) -> int | None:
    """How long the policy in an export had trained."""
    return _note(folder).get("steps")


def _note(folder: Path) -> dict[str, Any]:
    return json.loads((folder / NOTE).read_text()) if (folder / NOTE).exists() else {}


def _files(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir()}


def _trace(signature: Signature, weights: list[keras.Variable], values: list[Any]) -> Any:
    def serve(**inputs: tf.Tensor) -> Any:
        return with_weights(weights, values, lambda: signature.function(inputs))

    return tf.function(serve, autograph=False).get_concrete_function(**signature.specs)


def _write_saved_model(inference: Inference, weights: list[keras.Variable], folder: Path) -> Runner:
    # Plain variables with distinct names, which session-style loaders such as TensorFlow Serving need.
    module = tf.Module()
    module.weights = [tf.Variable(w.value, trainable=False, name=f"weight_{i}") for i, w in enumerate(weights)]
    functions = {name: _trace(each, weights, module.weights) for name, each in inference.signatures.items()}
    module.captured = list({id(v): v for function in functions.values() for v in function.variables}.values())
    tf.saved_model.save(module, str(folder), functions, tf.saved_model.SaveOptions(experimental_custom_gradients=False))
    loaded = tf.saved_model.load(str(folder))
    return lambda name, inputs: loaded.signatures[name](**{key: tf.constant(x) for key, x in inputs.items()})


def _write_litert(inference: Inference, weights: list[keras.Variable], folder: Path) -> Runner:
    if importlib.util.find_spec("ai_edge_litert") is None:
        raise UsageError(
            "A LiteRT export is checked in LiteRT, which is not installed. Run: pip install ai-edge-litert"
        )
    from ai_edge_litert.interpreter import Interpreter

    _write_saved_model(inference, weights, folder / "source")
    names = [name for name in inference.signatures if name != "sample"]
    try:
        model = tf.lite.TFLiteConverter.from_saved_model(str(folder / "source"), signature_keys=names).convert()
    except ConverterError as error:
        cause = next((line for line in str(error).splitlines() if "error:" in line), str(error))[-200:]
        raise UsageError(f"LiteRT cannot run this policy ({cause}). Export a SavedModel instead.") from None
    tf.io.gfile.rmtree(str(folder / "source"))
    (folder / LITERT_FILE).write_bytes(model)
    interpreter = Interpreter(model_content=model)
    return lambda name, inputs: interpreter.get_signature_runner(name)(**inputs)


def _check(inference: Inference, run: Runner) -> None:
    inputs = _probe(inference)
    for name, signature in inference.signatures.items():
        if name == "sample":
            continue
        given = {key: inputs[key] for key in signature.specs}
        exported = run(name, given)
        for key, live in signature.function({key: tf.constant(x) for key, x in given.items()}).items():
            tolerance = 1e-4 * max(1.0, float(np.abs(live).max())) * live.dtype.is_floating
            if live.shape != exported[key].shape or not np.allclose(exported[key], live, 0, tolerance):
                raise RuntimeError(f"The export's {key} differs from the live policy's, so it was not written.")


def _probe(inference: Inference, rows: int = 5) -> Arrays:
    """Inputs like those that the policy has met."""
    agent, rng, inputs = inference.agent, np.random.default_rng(0), {}
    typical = agent.policy.preprocessor.typical(rng, rows)
    for part in (*agent.observations.parts, *agent.actions.parts):
        if part.is_discrete:
            values = rng.integers(part.starts, part.starts + part.counts, (rows, part.size))
        elif part.name in typical:
            values = typical[part.name]
        else:
            noise = rng.uniform(0, 255, (rows, part.size)) if part.is_image else rng.normal(size=(rows, part.size))
            values = np.clip(noise, *float32_bounds(part.space))
        inputs[part.name] = values.reshape(rows, *part.shape).astype(part.dtype)
    inputs["action_mask"] = np.ones((rows, agent.actions.mask_size), bool)
    if agent.masked and next(part for part in agent.actions.parts if part.is_discrete).counts[0] > 1:
        inputs["action_mask"][::2, 0] = False
    inputs["state"] = rng.uniform(0, 0.5, (rows, agent.state_size)).astype(np.float32)
    return inputs
