"""The points of training at which users' callbacks are called."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Generic, Literal, TypeVar

from tfrl.reporting.evaluation import Evaluation
from tfrl.reporting.history import Row

TrainerT = TypeVar("TrainerT", contravariant=True)
Event = Literal["on_iteration_begin", "on_iteration_end", "on_evaluation_end", "on_row_complete", "on_checkpoint"]


class TrainingEvents(Generic[TrainerT]):
    """The methods of `tfrl.Callback`. This layer passes the trainer on, and knows nothing about it."""

    def on_train_begin(self, trainer: TrainerT) -> None:
        """Called at the start of each call of `train` that has steps to take."""

    def on_iteration_begin(self, trainer: TrainerT) -> None:
        """Called before collecting the first steps of each logged row."""

    def on_iteration_end(self, trainer: TrainerT, metrics: Row) -> None:
        """Called with each row of `progress.csv`."""

    def on_evaluation_end(self, trainer: TrainerT, evaluation: Evaluation) -> None:
        """Called after each evaluation during training, once its row is logged."""

    def on_row_complete(self, trainer: TrainerT, metrics: Row) -> None:
        """Called after those two, with the row and all that any callback has added to it."""

    def on_checkpoint(self, trainer: TrainerT) -> None:
        """Called after each checkpoint is written."""

    def on_train_end(self, trainer: TrainerT) -> None:
        """Called however training ends."""


class Callbacks(Generic[TrainerT]):
    """Some callbacks, bound to the trainer that they are called with."""

    def __init__(self, callbacks: Sequence[TrainingEvents[TrainerT]], trainer: TrainerT) -> None:
        self._callbacks = callbacks
        self._trainer = trainer

    @contextlib.contextmanager
    def training(self) -> Iterator[None]:
        """Call `on_train_begin` now and, for each callback that got it, `on_train_end` afterwards."""
        with contextlib.ExitStack() as stack:
            for callback in self._callbacks:
                callback.on_train_begin(self._trainer)
                stack.callback(callback.on_train_end, self._trainer)
            yield

    def call(self, event: Event, *arguments: Row | Evaluation) -> None:
        for callback in self._callbacks:
            getattr(callback, event)(self._trainer, *arguments)
