"""Noticing the classic mistake in a loss: `[batch, 1]` minus `[batch]`, which broadcasts to `[batch, batch]`."""

from collections.abc import Callable, Iterable

import tensorflow as tf


def is_column_broadcast_with_row(values: tf.Tensor, row: tuple[int, ...], batch_tensors: Iterable[object]) -> bool:
    """Whether a trace made `values` from a column, and a tensor of shape `row` that came from `batch_tensors`."""
    square = (*row, row[-1])
    column = (*row, 1)
    if square == column or not tf.is_symbolic_tensor(values) or values.shape != square:
        return False
    batch_ids = {id(tensor) for tensor in batch_tensors}
    for tensor in _ancestors(values, lambda tensor: tensor.shape.rank == len(square) and tensor.shape == square):
        operands = {tuple(each.shape): each for each in tensor.op.inputs if each.shape.rank is not None}
        if operands.keys() == {column, row}:
            row_ancestors = _ancestors(operands[row], lambda _: True)
            if any(id(ancestor) in batch_ids for ancestor in row_ancestors):
                return True
    return False


def _ancestors(tensor: tf.Tensor, follow: Callable[[tf.Tensor], bool]) -> list[tf.Tensor]:
    """`tensor` and what a trace computed it from, as far back as `follow` holds."""
    found = {id(tensor): tensor}
    pending = [tensor]
    while pending:
        inputs = [each for each in pending.pop().op.inputs if id(each) not in found and follow(each)]
        found |= {id(each): each for each in inputs}
        pending += inputs
    return list(found.values())
