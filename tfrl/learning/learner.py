"""Gradient steps: differentiate, average over ranks, clip, apply."""

from collections.abc import Callable, Iterable, Sequence

import keras
import tensorflow as tf

from tfrl.common.devices import has_gpu
from tfrl.common.errors import UsageError
from tfrl.common.types import Metrics
from tfrl.common.variables import Variable, as_tf_variable, variable_id
from tfrl.config.base import Config
from tfrl.distributed.communicator import Communicator
from tfrl.internals.keras_optimizers import build_optimizer, trained_variables
from tfrl.learning.compiler import Compiler
from tfrl.learning.hook_errors import LossFunction, evaluate_loss
from tfrl.learning.inventory import Inventory
from tfrl.learning.unoptimized import UnoptimizedWeights
from tfrl.models.layers import has_convolutions
from tfrl.ops.flat import flatten, unflatten
from tfrl.reporting.recorder import Recorder


class Learner:
    """Compiles updates and takes their gradient steps, together with the other `ranks`."""

    def __init__(self, config: Config, inventory: Inventory, ranks: Communicator, recorder: Recorder) -> None:
        self._config = config
        self._inventory = inventory
        self._ranks = ranks
        self._recorder = recorder
        # XLA's convolutions on a CPU are many times slower than TensorFlow's own.
        suits_xla = has_gpu() or not has_convolutions(inventory.models.values())
        use_xla = suits_xla if config.jit_compile is None else config.jit_compile
        self.compiler = Compiler(use_xla, config.run_eagerly, ranks)
        self._unoptimized = UnoptimizedWeights(inventory)
        #: The losses that have been searched for weights which nothing optimises.
        self._searched_losses: set[str] = set()

    def minimize(
        self, loss_function: LossFunction, variables: Iterable[Variable], optimizer: keras.Optimizer
    ) -> Metrics:
        """Take one step, and record the loss and its metrics."""
        if not callable(loss_function):
            raise UsageError("minimize takes a function that computes the loss, as in `lambda: batch.mean(...)`.")
        name = _loss_name(self._inventory.name_of_optimizer(optimizer))
        unique = list({id(variable): variable for variable in variables}.values())
        self._prepare_optimizer(optimizer, unique, name)
        trainable = [variable for variable in unique if variable.trainable]
        if not trainable:
            return self.compiler.on_this_rank(lambda: self._record_loss(loss_function, name))
        is_alone = self._ranks.size == 1

        def differentiate() -> tuple[tf.Tensor | list[tf.Tensor], Metrics]:
            gradients, metrics = self._local_gradients(loss_function, trainable, name)
            to_sum = gradients if is_alone else flatten(gradients)
            return to_sum, metrics

        gradients, metrics = self.compiler.on_this_rank(differentiate)
        summed = self._ranks.sum(gradients)

        def apply() -> None:
            averaged = summed if is_alone else unflatten(tf.divide(summed, self._ranks.size), trainable)
            # An optimizer with a loss scale expects the gradients of the scaled loss.
            scaled = [optimizer.scale_loss(gradient) for gradient in self._clipped(averaged, name)]
            # MpiAdam's own `apply` would average them again.
            getattr(optimizer, "apply_reduced", optimizer.apply)(scaled, trainable)

        self.compiler.on_this_rank(apply)
        return metrics

    def flat_gradient(
        self, loss_function: LossFunction, variables: Sequence[Variable], name: str
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """A loss and its gradient as one vector, each averaged over ranks."""

        def differentiate() -> tf.Tensor:
            gradients, metrics = self._local_gradients(loss_function, variables, name)
            return flatten([metrics[name], *gradients])

        loss_and_gradient = self.over_ranks(differentiate)
        return loss_and_gradient[0], loss_and_gradient[1:]

    def over_ranks(self, function: Callable[[], tf.Tensor]) -> tf.Tensor:
        return self._ranks.mean(self.compiler.on_this_rank(function))

    def side_by_side(
        self, first: Callable[[], object], second: Callable[[], object], fixed: Iterable[Variable]
    ) -> None:
        """Make two compiled calls, at the same time if they share no variables but `fixed` ones."""
        background = self.compiler.background
        # Ranks must join their sums in one order, and a plain graph may hold Python functions.
        with background.queuing(self._ranks.size == 1 and self.compiler.is_one_program):
            first()
        with background.overtaking({id(as_tf_variable(each)) for each in fixed}), self._recorder.separately():
            second()

    def finish_update(self, steps: int) -> None:
        """Wait for the update. Raise if a loss was not finite, or used a weight that nothing optimises."""
        self.compiler.background.wait()
        self._recorder.flush(steps)
        self._unoptimized.check()

    def forget_traces(self) -> None:
        self.compiler.forget_traces()
        self._searched_losses.clear()

    def _prepare_optimizer(self, optimizer: keras.Optimizer, variables: list[Variable], loss_name: str) -> None:
        if not optimizer.built:
            if not variables or not self._inventory.holds_all(variables):
                raise UsageError(
                    f"{loss_name} must train variables that a checkpoint holds. "
                    "Make their model an attribute in build()."
                )
            build_optimizer(optimizer, variables)
        known_ids = set(map(variable_id, trained_variables(optimizer)))
        if known_ids and not known_ids.issuperset(map(variable_id, variables)):
            raise UsageError(
                f"The optimizer of {loss_name} belongs to other variables. Make one for each set, in build()."
            )
        self._unoptimized.note_stepped(optimizer)

    def _local_gradients(
        self, loss_function: LossFunction, variables: Sequence[Variable], name: str
    ) -> tuple[list[tf.Tensor], Metrics]:
        """This rank's gradients of a loss and of the variables' regularisers. The loss and its metrics are recorded."""
        is_first_time = name not in self._searched_losses
        self._searched_losses.add(name)
        candidates = self._inventory.variables.values() if is_first_time else variables
        with tf.GradientTape() as tape:
            # A tape misses variables that were made frozen, even after their `trainable` is set.
            thawed = [each for each in candidates if each.trainable and not as_tf_variable(each).trainable]
            tape.watch(list(map(as_tf_variable, thawed)))
            loss, metrics = evaluate_loss(name, loss_function)
            objective = loss + regularization(variables)

        wanted = list(map(as_tf_variable, variables))
        others = self._other_variables(tape, wanted) if is_first_time else []
        gradients, other_gradients = tape.gradient(objective, (wanted, others))
        if all(gradient is None for gradient in gradients):
            raise UsageError(
                f"{name} does not depend on the variables that it is to train. Compute it from their model."
            )
        self._unoptimized.note_optimized(_with_gradients(wanted, gradients))
        self._unoptimized.note_unapplied(_with_gradients(others, other_gradients), name)
        dense = [
            tf.zeros_like(variable) if gradient is None else tf.convert_to_tensor(gradient)
            for variable, gradient in zip(wanted, gradients, strict=True)
        ]
        metrics = {name: loss} | metrics
        self._recorder.record(metrics)
        return dense, metrics

    def _other_variables(self, tape: tf.GradientTape, wanted: list[tf.Variable]) -> list[tf.Variable]:
        """The variables that a loss has read, and that neither it nor an earlier loss trains."""
        wanted_ids = set(map(id, wanted))
        watched = tape.watched_variables()
        return [each for each in watched if id(each) not in wanted_ids and not self._unoptimized.is_optimized(each)]

    def _record_loss(self, loss_function: LossFunction, name: str) -> Metrics:
        loss, metrics = evaluate_loss(name, loss_function)
        metrics = {name: loss} | metrics
        self._recorder.record(metrics)
        return metrics

    def _clipped(self, gradients: list[tf.Tensor], loss_name: str) -> list[tf.Tensor]:
        max_norm = self._config.max_grad_norm
        if max_norm is None:
            return gradients
        if self._config.clip_per_variable:
            return [tf.clip_by_norm(gradient, max_norm) for gradient in gradients]
        clipped, norm = tf.clip_by_global_norm(gradients, max_norm)
        self._recorder.record({loss_name.removesuffix("loss") + "grad_norm": norm})
        return clipped


def regularization(variables: Iterable[Variable]) -> tf.Tensor | int:
    """The sum of the penalties that Keras layers put on these weights."""
    return sum(variable.regularizer(variable) for variable in variables if getattr(variable, "regularizer", None))


def _loss_name(optimizer_name: str) -> str:
    """`policy_loss` for `policy_optimizer`, and `loss` for `optimizer`."""
    prefix = optimizer_name.replace("/", "_").removesuffix("optimizer").strip("_")
    return f"{prefix}_loss" if prefix else "loss"


def _with_gradients(variables: list[tf.Variable], gradients: list[tf.Tensor | None]) -> list[tf.Variable]:
    return [variable for variable, gradient in zip(variables, gradients, strict=True) if gradient is not None]
