"""An actor in LiteRT's interpreter. It needs no TensorFlow."""

from typing import NamedTuple

from tfrl.common.messages import native_stderr_muted
from tfrl.common.types import Arrays


class LiteRTModel(NamedTuple):
    """The agent's graph, converted."""

    content: bytes
    #: The names of the agent's inputs and of the noise, with the shape of one row of each.
    row_shapes: dict[str, list[int]]
    weight_names: list[str]

    def new_actor(self, batch_size: int) -> "LiteRTActor":
        return LiteRTActor(self, batch_size)


class LiteRTActor:
    def __init__(self, model: LiteRTModel, batch_size: int) -> None:
        from ai_edge_litert.interpreter import Interpreter

        with native_stderr_muted():
            interpreter = Interpreter(model_content=model.content, num_threads=1)
            index_by_name = {detail["name"]: detail["index"] for detail in interpreter.get_input_details()}
            for name, shape in model.row_shapes.items():
                interpreter.resize_tensor_input(index_by_name[name], [batch_size, *shape])
            interpreter.allocate_tensors()
        self._input_indices = [index_by_name[name] for name in model.row_shapes]
        self._weight_indices = [index_by_name[name] for name in model.weight_names]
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
