"""Running the agent's graph quickly: through LiteRT, or as a concrete function."""

import contextlib
import importlib.util
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError

from tfrl.acting.agent import Agent, float_weights, with_weights
from tfrl.common.messages import native_stderr_muted
from tfrl.common.variables import read
from tfrl.models.user_models import has_convolutions

Arrays = list[np.ndarray]


@contextlib.contextmanager
def litert_muted() -> Iterator[None]:
    """LiteRT's converter and interpreter narrate what they do."""
    logger = logging.getLogger("absl")
    with native_stderr_muted():
        disabled, logger.disabled = logger.disabled, True
        try:
            yield
        finally:
            logger.disabled = disabled


class Actor:
    """Maps the agent's inputs and then noise, as arrays, to both forms of the action and then the state."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def load(self, weights: Arrays) -> None:
        self._weights = [tf.constant(weight) for weight in weights]

    def __call__(self, inputs: Arrays) -> Arrays:
        return [output.numpy() for output in self._function(*map(tf.constant, inputs), *self._weights)]


class LiteActor(Actor):
    """The same graph in LiteRT, for one batch size."""

    def __init__(self, function: Any, model: bytes, input_count: int, batch: int) -> None:
        from ai_edge_litert.interpreter import Interpreter

        with litert_muted():
            interpreter = Interpreter(model_content=model, num_threads=1)
            places = {detail["name"]: detail["index"] for detail in interpreter.get_input_details()}
            inputs = [places[tensor.op.name] for tensor in function.inputs]
            for place, tensor in zip(inputs[:input_count], function.inputs, strict=False):
                interpreter.resize_tensor_input(place, [batch, *tensor.shape[1:]])
            interpreter.allocate_tensors()
        self._inputs, self._weight_places = inputs[:input_count], inputs[input_count:]
        # Equal outputs share one name, so they are taken in order, which the agreement check confirms.
        self._outputs = [detail["index"] for detail in interpreter.get_output_details()]
        self._set, self._invoke, self._get = interpreter.set_tensor, interpreter.invoke, interpreter.get_tensor

    def load(self, weights: Arrays) -> None:
        for place, weight in zip(self._weight_places, weights, strict=True):
            self._set(place, weight)

    def __call__(self, inputs: Arrays) -> Arrays:
        for place, array in zip(self._inputs, inputs):  # noqa: B905 (this loop runs at every step)
            self._set(place, array)
        self._invoke()
        return list(map(self._get, self._outputs))


class Runtime:
    """Makes actors. The choice of runtime follows a fixed rule, not a timing, so that runs repeat."""

    def __init__(self, agent: Agent) -> None:
        self.weights = float_weights(agent.networks)
        specs = agent.specs(resized=True) | {"noise": tf.TensorSpec([None, agent.head.noise_size], name="noise")}
        self._specs = list(specs.values())

        def act(*arguments: tf.Tensor) -> list[tf.Tensor]:
            inputs = dict(zip(specs, arguments, strict=False))
            results = with_weights(self.weights, arguments[len(specs) :], lambda: agent.act(inputs, inputs["noise"]))
            return [tensor for tensor in tf.nest.flatten(results) if tensor is not None]

        shapes = [(spec.shape, spec.dtype) for spec in self._specs] + [(w.shape, w.dtype) for w in self.weights]
        arguments = [tf.TensorSpec(shape, dtype, f"input_{index}") for index, (shape, dtype) in enumerate(shapes)]
        self._function = tf.function(act, autograph=False).get_concrete_function(*arguments)
        self._model: bytes | None = None
        self._actors: dict[int, Actor] = {}
        obstacle = self._try_litert(agent)
        #: Which runtime acts, and why.
        self.description = f"a concrete function, since {obstacle}" if obstacle else "LiteRT"

    def values(self) -> Arrays:
        """The weights as they are now."""
        return list(map(read, self.weights))

    def new_actor(self, batch: int) -> Actor:
        if self._model is None:
            return Actor(self._function)
        return LiteActor(self._function, self._model, len(self._specs), batch)

    def actor(self, batch: int) -> Actor:
        """An actor for this batch size with the current weights."""
        if batch not in self._actors:
            self._actors[batch] = self.new_actor(batch)
        self._actors[batch].load(self.values())
        return self._actors[batch]

    def _try_litert(self, agent: Agent) -> str | None:
        """Convert the graph, or say what is in the way."""
        if importlib.util.find_spec("ai_edge_litert") is None:
            return "LiteRT is not installed"
        if has_convolutions(agent.networks):
            return "that is faster for convolutions"
        if any(spec.dtype == tf.float64 for spec in self._specs):
            return "an observation needs float64"
        if self._function.variables or self._function.captured_inputs:
            return "the policy reads tensors that are not its float32 Keras weights"
        try:
            with litert_muted():
                model = tf.lite.TFLiteConverter.from_concrete_functions([self._function]).convert()
                agrees = self._agrees(LiteActor(self._function, model, len(self._specs), 3))
        except (ConverterError, RuntimeError, ValueError):
            return "LiteRT cannot run one of the policy's operations"
        if not agrees:
            return "LiteRT's results differ from TensorFlow's"
        self._model = model
        return None

    def _agrees(self, actor: Actor) -> bool:
        rng = np.random.default_rng(0)
        inputs = [rng.uniform(0, 2, [3, *spec.shape[1:]]).astype(spec.dtype.as_numpy_dtype) for spec in self._specs]
        inputs[-1] -= 1
        inputs[-1][0] = 0
        reference = Actor(self._function)
        with tf.device("CPU"):  # a GPU may multiply with fewer digits than this comparison needs
            for each in (actor, reference):
                each.load(self.values())
            pairs = zip(actor(inputs), reference(inputs), strict=True)
        return all(ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-4, 1e-5) for ours, theirs in pairs)
