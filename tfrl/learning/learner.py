"""One gradient step: differentiate, reduce over ranks, clip, apply."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl import ops
from tfrl.common.errors import UsageError
from tfrl.common.variables import outside_the_trace, raw
from tfrl.config.base import Config, Metrics
from tfrl.distributed.communicator import Communicator
from tfrl.learning.compiler import Compiler, explained
from tfrl.learning.inventory import State
from tfrl.reporting.recorder import Recorder

LossFunction = Callable[[], Any]


class Descent:
    """Differentiates losses, and notices weights that they use and nothing optimises."""

    def __init__(
        self, config: Config, state: State, communicator: Communicator, compiler: Compiler, recorder: Recorder
    ) -> None:
        self._config, self._state, self._communicator = config, state, communicator
        self._compiler, self._recorder = compiler, recorder
        self._optimized: set[int] = set()
        self._seen: set[str] = set()
        self._stepped: set[int] = set()
        #: Variables that a loss gave a gradient which it did not apply, with that loss's name.
        self._unapplied: list[tuple[tf.Variable, str]] = []

    def minimize(self, loss_function: LossFunction, variables: Iterable[Any], optimizer: keras.Optimizer) -> Metrics:
        if not callable(loss_function):
            raise UsageError("minimize takes a function that computes the loss, as in `lambda: batch.mean(...)`.")
        variables = list({id(variable): variable for variable in variables}.values())
        prefix = self._state.name_of_optimizer(optimizer).removesuffix("optimizer").lstrip("_")
        name = f"{prefix.rstrip('_')}_loss".lstrip("_")
        if not optimizer.built:
            self._state.check_owned(variables, name)
            with outside_the_trace():
                optimizer.build(variables)
        self._state.check_trains(optimizer, variables, name)
        self._stepped.add(id(optimizer))
        variables = [variable for variable in variables if variable.trainable]
        if not variables:
            return self._compiler.kernel(lambda: self._frozen_loss(loss_function, name))

        def differentiate() -> tuple[Any, Metrics]:
            gradients, metrics = self.gradients(loss_function, variables, name)
            self._recorder.record(metrics)
            return gradients if self._communicator.size == 1 else ops.flatten(gradients), metrics

        gradients, metrics = self._compiler.kernel(differentiate)
        total = self._communicator.sum(gradients)

        def apply() -> None:
            ranks = self._communicator.size
            mean = total if ranks == 1 else ops.unflatten(total / ranks, variables)
            # An optimizer with a loss scale expects the gradients of the scaled loss.
            scaled = [optimizer.scale_loss(gradient) for gradient in self._clipped(mean, name)]
            getattr(optimizer, "apply_reduced", optimizer.apply)(scaled, variables)

        self._compiler.kernel(apply)
        return metrics

    def gradients(self, loss_function: LossFunction, variables: Sequence[Any], name: str) -> tuple[list[Any], Metrics]:
        """This rank's gradients of a loss and of the variables' regularisers, with the loss's metrics."""
        with tf.GradientTape() as tape:
            # A tape misses variables that were made frozen, even after their `trainable` is set.
            candidates = variables if name in self._seen else self._state.variables().values()
            tape.watch([raw(each) for each in candidates if each.trainable and not raw(each).trainable])
            loss, metrics = evaluate_loss(loss_function, name)
            objective = loss + regularization(variables)
        own = [raw(variable) for variable in variables]
        known = self._optimized | set(map(id, own))
        others = [] if name in self._seen else [v for v in tape.watched_variables() if id(v) not in known]
        self._seen.add(name)
        gradients = tape.gradient(objective, own + others)
        if all(gradient is None for gradient in gradients[: len(own)]):
            raise UsageError(
                f"{name} does not depend on the variables that it is to train. Compute it from their model."
            )
        self._optimized |= {id(v) for v, gradient in zip(own, gradients, strict=False) if gradient is not None}
        self._unapplied += [(v, name) for v, g in zip(others, gradients[len(own) :], strict=True) if g is not None]
        dense = [
            tf.zeros_like(v) if g is None else tf.convert_to_tensor(g) for v, g in zip(own, gradients, strict=False)
        ]
        return dense, {name: loss} | metrics

    def check_all_optimized(self) -> None:
        """Call after an update, when every optimizer has met its variables."""
        unapplied, self._unapplied = self._unapplied, []
        if not unapplied:
            return
        # An optimizer that tfrl has not stepped is one that the user steps, so its variables are trusted.
        optimized = self._optimized | self._state.optimized(but_for=self._stepped)
        for variable, loss in unapplied:
            if id(variable) not in optimized and (name := self._state.name_if_trainable(variable)):
                raise UsageError(
                    f"{loss} uses the trainable weight {name}, and nothing optimises it. Train it with self.minimize, "
                    "add it to that loss's self.policy_variables or self.critic_variables in build(), "
                    "or set trainable=False. "
                    "If it is trained only later, call optimizer.build(variables) in build()."
                )

    def forget_traces(self) -> None:
        self._seen.clear()

    def _frozen_loss(self, loss_function: LossFunction, name: str) -> Metrics:
        loss, metrics = evaluate_loss(loss_function, name)
        self._recorder.record({name: loss} | metrics)
        return {name: loss} | metrics

    def _clipped(self, gradients: list[tf.Tensor], name: str) -> list[tf.Tensor]:
        limit = self._config.max_grad_norm
        if limit is None:
            return gradients
        if self._config.clip_per_variable:
            return [tf.clip_by_norm(gradient, limit) for gradient in gradients]
        clipped, norm = tf.clip_by_global_norm(gradients, limit)
        self._recorder.record({name.removesuffix("loss") + "grad_norm": norm})
        return clipped


def evaluate_loss(loss_function: Callable[..., Any], name: str, *arguments: Any) -> tuple[tf.Tensor, Metrics]:
    """Call a loss that returns a scalar, or a scalar and metrics."""
    with explained(name):
        result = loss_function(*arguments)
    loss, metrics = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
    if not isinstance(metrics, dict) or not tf.is_tensor(loss):
        raise UsageError(f"{name} must return a scalar tensor and a dict of metrics, not {type(result).__name__}.")
    if loss.shape.rank != 0:
        raise UsageError(f"{name} must be a scalar, and has shape {loss.shape}. Average it with batch.mean(...).")
    return tf.cast(loss, tf.float32), metrics


def regularization(variables: Iterable[Any]) -> Any:
    """The sum of the penalties that Keras layers put on these weights."""
    return sum(variable.regularizer(variable) for variable in variables if getattr(variable, "regularizer", None))
