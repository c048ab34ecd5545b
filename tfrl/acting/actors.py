"""Running the agent's graph quickly, with frozen weights: through LiteRT, or as a concrete function."""

import functools
from collections.abc import Callable
from typing import Protocol, TypeAlias

import numpy as np
import tensorflow as tf

from tfrl.acting.agent import Agent
from tfrl.acting.litert_actor import LiteRTModel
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


def _tensorflow_actor(function: ConcreteFunction, batch_size: int) -> Actor:
    return TensorFlowActor(function)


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
        #: The names of an actor's inputs, in order.
        self.input_names = list(specs)
        #: Makes an actor for a batch size, with no weights yet. With LiteRT, it can be sent to another process.
        self.new_actor: Callable[[int], Actor] = functools.partial(_tensorflow_actor, self._function)
        self._actors: dict[int, Actor] = {}
        obstacle = self._obstacle_to_litert(agent) or self._convert_to_litert()
        #: Which runtime acts, and why.
        self.description = f"a concrete function, since {obstacle}" if obstacle else "LiteRT"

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
            model = self._litert_model(litert.convert_function(self._function))
            with litert.muted():
                agrees = self._agrees_with_tensorflow(model)
        except (litert.ConversionError, RuntimeError, ValueError):
            return "LiteRT cannot run one of the policy's operations"
        if not agrees:
            return "LiteRT's results differ from TensorFlow's"
        self.new_actor = model.new_actor
        return None

    def _litert_model(self, content: bytes) -> LiteRTModel:
        count = len(self._input_specs)
        row_shapes = {tensor.op.name: tensor.shape.as_list()[1:] for tensor in self._function.inputs[:count]}
        return LiteRTModel(content, row_shapes, [tensor.op.name for tensor in self._function.inputs[count:]])

    def _agrees_with_tensorflow(self, model: LiteRTModel, batch_size: int = 3) -> bool:
        rng = np.random.default_rng(0)
        *inputs, noise = (
            rng.uniform(0, 2, [batch_size, *spec.shape[1:]]).astype(spec.dtype.as_numpy_dtype)
            for spec in self._input_specs
        )
        noise -= 1
        noise[0] = 0  # the first row acts deterministically
        converted = model.new_actor(batch_size)
        reference = TensorFlowActor(self._function)
        with tf.device("CPU"):  # a GPU may multiply with fewer digits than this comparison needs
            converted.load(self._agent.current_weights())
            reference.load(self._agent.current_weights())
            pairs = zip(converted([*inputs, noise]), reference([*inputs, noise]), strict=True)
        return all(ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-4, 1e-5) for ours, theirs in pairs)
