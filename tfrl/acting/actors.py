"""Running the agent's graph quickly, with frozen weights: through LiteRT, or as a concrete function."""

from typing import Protocol, TypeAlias

import numpy as np
import tensorflow as tf

from tfrl.acting.agent import Agent
from tfrl.common.types import Arrays
from tfrl.internals import litert
from tfrl.models.layers import has_convolutions, weights_replaced

ConcreteFunction: TypeAlias = tf.types.experimental.ConcreteFunction


class Actor(Protocol):
    """The agent's graph with a copy of its weights, for one batch size."""

    def load(self, weights: Arrays) -> None:
        """Act with these values of `Agent.weights` from now on."""

    def __call__(self, inputs: Arrays) -> Arrays:
        """From the agent's inputs and then the noise, to the arrays of its `Decision`, end to end."""


class TensorFlowActor:
    def __init__(self, function: ConcreteFunction) -> None:
        self._function = function

    def load(self, weights: Arrays) -> None:
        self._weights = [tf.constant(weight) for weight in weights]

    def __call__(self, inputs: Arrays) -> Arrays:
        return [output.numpy() for output in self._function(*map(tf.constant, inputs), *self._weights)]


class LiteRTActor:
    """Runs `model`, which was converted from `function`. Its first `input_count` inputs are not weights."""

    def __init__(self, function: ConcreteFunction, model: bytes, input_count: int, batch_size: int) -> None:
        from ai_edge_litert.interpreter import Interpreter

        with litert.muted():
            interpreter = Interpreter(model_content=model, num_threads=1)
            index_by_name = {detail["name"]: detail["index"] for detail in interpreter.get_input_details()}
            indices = [index_by_name[tensor.op.name] for tensor in function.inputs]
            for index, tensor in zip(indices[:input_count], function.inputs, strict=False):
                interpreter.resize_tensor_input(index, [batch_size, *tensor.shape[1:]])
            interpreter.allocate_tensors()
        self._input_indices = indices[:input_count]
        self._weight_indices = indices[input_count:]
        # Equal outputs share one name, so they are taken in order, which the comparison with TensorFlow confirms.
        self._output_indices = [detail["index"] for detail in interpreter.get_output_details()]
        self._set = interpreter.set_tensor
        self._invoke = interpreter.invoke
        self._get = interpreter.get_tensor

    def load(self, weights: Arrays) -> None:
        for index, weight in zip(self._weight_indices, weights, strict=True):
            self._set(index, weight)

    def __call__(self, inputs: Arrays) -> Arrays:
        for index, array in zip(self._input_indices, inputs):  # noqa: B905 (the keyword would slow every step)
            self._set(index, array)
        self._invoke()
        return list(map(self._get, self._output_indices))


class Runtime:
    """Makes actors. Whether they use LiteRT follows a fixed rule and not a timing, so that runs repeat."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        specs = agent.input_specs(resized=True) | {"noise": tf.TensorSpec([None, agent.head.noise_size], name="noise")}
        self._input_specs = list(specs.values())

        def act(*arguments: tf.Tensor) -> list[tf.Tensor]:
            inputs = dict(zip(specs, arguments, strict=False))
            with weights_replaced(agent.weights, arguments[len(specs) :]):
                decision = agent.act(inputs, inputs["noise"])
            return [tensor for tensor in tf.nest.flatten(decision) if tensor is not None]

        arguments = [
            tf.TensorSpec(argument.shape, argument.dtype, f"input_{index}")
            for index, argument in enumerate([*self._input_specs, *agent.weights])
        ]
        self._function = tf.function(act, autograph=False).get_concrete_function(*arguments)
        #: Whether an actor reads nothing but the weights that it was given.
        self.is_self_contained = not (self._function.variables or self._function.captured_inputs)
        self._litert_model: bytes | None = None
        self._actors: dict[int, Actor] = {}
        obstacle = self._obstacle_to_litert(agent) or self._convert_to_litert()
        #: Which runtime acts, and why.
        self.description = f"a concrete function, since {obstacle}" if obstacle else "LiteRT"

    def new_actor(self, batch_size: int) -> Actor:
        """An actor that has no weights yet."""
        if self._litert_model is None:
            return TensorFlowActor(self._function)
        return LiteRTActor(self._function, self._litert_model, len(self._input_specs), batch_size)

    def actor(self, batch_size: int, weights: Arrays | None = None) -> Actor:
        """The shared actor for this batch size, with these `weights` or the current ones."""
        if batch_size not in self._actors:
            self._actors[batch_size] = self.new_actor(batch_size)
        self._actors[batch_size].load(self._agent.current_weights() if weights is None else weights)
        return self._actors[batch_size]

    def _obstacle_to_litert(self, agent: Agent) -> str | None:
        if not litert.has_interpreter():
            return "LiteRT is not installed"
        if not litert.has_converter():
            return "TensorFlow's converter to LiteRT is not available"
        if has_convolutions(agent.networks):
            return "that is faster for convolutions"
        if any(spec.dtype == tf.float64 for spec in self._input_specs):
            return "an observation needs float64"
        if not self.is_self_contained:
            return "the policy reads tensors that are not its float32 Keras weights"
        return None

    def _convert_to_litert(self) -> str | None:
        """Convert the graph, or say what went wrong."""
        try:
            model = litert.convert_function(self._function)
            with litert.muted():
                agrees = self._agrees_with_tensorflow(model)
        except (litert.ConversionError, RuntimeError, ValueError):
            return "LiteRT cannot run one of the policy's operations"
        if not agrees:
            return "LiteRT's results differ from TensorFlow's"
        self._litert_model = model
        return None

    def _agrees_with_tensorflow(self, model: bytes, batch_size: int = 3) -> bool:
        rng = np.random.default_rng(0)
        *inputs, noise = (
            rng.uniform(0, 2, [batch_size, *spec.shape[1:]]).astype(spec.dtype.as_numpy_dtype)
            for spec in self._input_specs
        )
        noise -= 1
        noise[0] = 0  # the first row acts deterministically
        converted = LiteRTActor(self._function, model, len(self._input_specs), batch_size)
        reference = TensorFlowActor(self._function)
        with tf.device("CPU"):  # a GPU may multiply with fewer digits than this comparison needs
            converted.load(self._agent.current_weights())
            reference.load(self._agent.current_weights())
            pairs = zip(converted([*inputs, noise]), reference([*inputs, noise]), strict=True)
        return all(ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-4, 1e-5) for ours, theirs in pairs)
