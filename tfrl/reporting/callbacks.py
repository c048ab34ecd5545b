"""Code that runs at points of training."""

from typing import Any

Row = dict[str, float]


class Callback:
    """Override any of these. Setting `trainer.stop_training = True` ends the run.

    Under MPI every rank calls its callbacks, with the same metrics.
    """

    def on_train_begin(self, trainer: Any) -> None:
        pass

    def on_iteration_begin(self, trainer: Any) -> None:
        """Called before collecting the first steps of each logged row."""

    def on_iteration_end(self, trainer: Any, metrics: Row) -> None:
        """Called with each row of `progress.csv`."""

    def on_evaluation_end(self, trainer: Any, evaluation: Any) -> None:
        pass

    def on_checkpoint(self, trainer: Any) -> None:
        pass

    def on_train_end(self, trainer: Any) -> None:
        """Called however training ends."""
