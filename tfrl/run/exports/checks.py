"""Comparing an export with the live policy, before it is put in place."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfrl.acting.agent import Agent
from tfrl.acting.inference import Inference, Signature
from tfrl.common.types import NamedArrays
from tfrl.envs.bounds import float32_bounds

#: Runs an export's signature, by name.
Runner = Callable[[str, NamedArrays], NamedArrays]
#: The draws that are compared for `sample`.
SAMPLES = 128
#: The standard errors by which their means may differ.
STANDARD_ERRORS = 8


def check_export(inference: Inference, run: Runner, names: list[str]) -> None:
    """Raise unless the signatures with these `names` answer as the live ones do."""
    examples = _example_inputs(inference.agent)
    with tf.device("CPU"):  # a GPU may multiply with fewer digits than these comparisons need
        for name in names:
            signature = inference.exported_signatures[name]
            inputs = {key: examples[key].astype(spec.dtype.as_numpy_dtype) for key, spec in signature.specs.items()}
            if name == "sample":
                _check_samples(inference, run, inputs)
            else:
                _check_answers(signature, run(name, inputs), inputs)


def _check_answers(signature: Signature, exported: NamedArrays, inputs: NamedArrays) -> None:
    for key, live in signature.function({key: tf.constant(array) for key, array in inputs.items()}).items():
        tolerance = 1e-4 * max(1.0, float(np.abs(live).max())) if live.dtype.is_floating else 0
        if live.shape != exported[key].shape or not np.allclose(exported[key], live, 0, tolerance):
            raise _mismatch(key)


def _check_samples(inference: Inference, run: Runner, inputs: NamedArrays) -> None:
    """Draws for one input must have the live policy's mean, and must differ from call to call as its draws do."""
    inputs = {key: np.repeat(values[:1], SAMPLES, 0) for key, values in inputs.items()}
    rng = np.random.default_rng(0)
    live_calls = [inference.run("act", inputs | {"noise": inference.agent.head.draw(rng, SAMPLES)}) for _ in range(2)]
    exported_calls = [run("sample", inputs) for _ in range(2)]
    for part in inference.agent.actions.parts:
        # Both are [call, sample, ...].
        live = np.array([outputs[part.name] for outputs in live_calls], float)
        exported = np.array([outputs[part.name] for outputs in exported_calls], float)
        standard_error = np.sqrt((live.var((0, 1)) + exported.var((0, 1))) / (2 * SAMPLES))
        tolerance = STANDARD_ERRORS * standard_error + 1e-4 * np.maximum(np.abs(live.mean((0, 1))), 1)
        has_same_mean = np.all(np.abs(live.mean((0, 1)) - exported.mean((0, 1))) <= tolerance)
        live_draws_that_differ = np.not_equal(*live).reshape(SAMPLES, -1).any(-1).sum()
        repeats = live_draws_that_differ > SAMPLES // 4 and np.array_equal(*exported)
        if repeats or not has_same_mean:
            raise _mismatch(f"sampled {part.name}")


def _mismatch(what: str) -> RuntimeError:
    return RuntimeError(f"The export's {what} differs from the live policy's, so it was not written.")


def _example_inputs(agent: Agent, rows: int = 5) -> NamedArrays:
    """Inputs like those that the policy has met."""
    rng = np.random.default_rng(0)
    inputs = {}
    typical = agent.policy.preprocessor.typical_values(rng, rows)
    for part in (*agent.observations.parts, *agent.actions.parts):
        if part.is_discrete:
            values = rng.integers(part.starts, part.starts + part.counts, (rows, part.size))
        elif part.name in typical:
            values = typical[part.name]
        else:
            noise = rng.uniform(0, 255, (rows, part.size)) if part.is_image else rng.normal(size=(rows, part.size))
            values = np.clip(noise, *float32_bounds(part.box))
        inputs[part.name] = values.reshape(rows, *part.shape)
    inputs["action_mask"] = np.ones((rows, agent.actions.mask_size), bool)
    if agent.masked and next(part for part in agent.actions.parts if part.is_discrete).counts[0] > 1:
        inputs["action_mask"][::2, 0] = False
    inputs["state"] = rng.uniform(0, 0.5, (rows, agent.state_size)).astype(np.float32)
    return inputs
