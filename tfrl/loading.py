"""Trainers from names, and from stored runs. TensorFlow is imported only once a run has passed its checks."""

import importlib
import inspect
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, overload

from tfrl.common.errors import UsageError
from tfrl.config.algorithms import ALGORITHMS
from tfrl.config.references import find
from tfrl.config.resolve import read_settings
from tfrl.config.stored.rebuild import check_may_open, settings_for_loading
from tfrl.config.stored.trust import check_trust_argument
from tfrl.distributed.communicator import Communicator
from tfrl.distributed.job import world
from tfrl.distributed.startup import start_tensorflow
from tfrl.run.folder import RunFolder

if TYPE_CHECKING:
    from tfrl.callbacks import Callback
    from tfrl.trainer import Trainer

TrainerT = TypeVar("TrainerT", bound="Trainer")


def find_trainer_class(algo: str | type) -> "type[Trainer]":
    """The class for a built-in algorithm's name, or for `module:Class`."""
    start_tensorflow()
    from tfrl.trainer import Trainer

    if isinstance(algo, str) and algo in ALGORITHMS:
        found = getattr(importlib.import_module(f"tfrl.algorithms.{algo}"), algo.upper())
    else:
        found = find(algo, "algo")
    if not (isinstance(found, type) and issubclass(found, Trainer)):
        raise UsageError(f"{algo} is not a subclass of tfrl.Trainer.")
    return found


def find_callbacks(references: Iterable[object]) -> "list[Callback]":
    """Each is a callback, a list of them, or a class or function that makes those, or the `module:name` of any."""
    from tfrl.callbacks import Callback

    callbacks = []
    for reference in references:
        found = find(reference, "callbacks")
        if callable(found) and not isinstance(found, Callback):
            try:
                inspect.signature(found).bind()
            except TypeError as error:
                raise UsageError(f"callbacks: {reference} needs arguments ({error}). Name an instance.") from None
            found = found()
        for callback in found if isinstance(found, list | tuple) else [found]:
            if not isinstance(callback, Callback):
                raise UsageError(f"callbacks: {reference} gives {callback!r}, which is no tfrl.Callback.")
            callbacks.append(callback)
    return callbacks


@overload
def load(
    path: str | Path,
    *,
    trust: bool = ...,
    inference_only: bool = ...,
    best: bool = ...,
    algo: type[TrainerT],
    **settings: object,
) -> TrainerT: ...


@overload
def load(
    path: str | Path,
    *,
    trust: bool = ...,
    inference_only: bool = ...,
    best: bool = ...,
    algo: str | None = ...,
    **settings: object,
) -> "Trainer": ...


def load(
    path: str | Path,
    *,
    trust: bool = False,
    inference_only: bool = False,
    best: bool = False,
    algo: str | type | None = None,
    **settings: object,
) -> "Trainer":
    """The trainer of a run or a snapshot, at its newest checkpoint.

        tfrl.load("runs/cartpole").train(more_steps=50_000)

    Args:
        path: A run folder, or a snapshot from `trainer.save`.
        trust: Import and run the code that the run names, such as a `module:function`. Without this, such a run
            opens only if you give each of those settings again.
        inference_only: Read just the networks.
        best: Read just the networks that evaluated best.
        algo: The trainer's class, given again. Editors then know the result's type.
        **settings: A new budget or reporting settings, or code that cannot be imported, such as `env`. Training
            continues in the run's folder, unless `run_dir` gives another or `None`.
    """
    check_trust_argument(trust)
    inference_only = inference_only or best
    folder = RunFolder(path)
    communicator = Communicator() if inference_only else world()
    stored = communicator.on_root(folder.read_config)
    check_may_open(stored, path, trust, given=[*settings] if algo is None else [*settings, "algo"])
    if not best:
        communicator.on_root(folder.check_has_checkpoint)
    try:
        trainer_class = find_trainer_class(stored.algo if algo is None else algo)
    except UsageError as error:
        raise UsageError(
            f"{error} Or construct the trainer as before, and call trainer.restore({str(path)!r})."
        ) from None

    given = read_settings(trainer_class.Config, settings)
    run_dir = given.pop("run_dir", None if inference_only or stored.is_snapshot else str(path))
    continues_in_place = run_dir is not None and folder.is_same_as(RunFolder(run_dir))
    # A budget that is passed as a setting is kept when the checkpoint is restored.
    budget = {"total_steps": given["total_steps"]} if "total_steps" in given else {}
    trainer = trainer_class(
        preset=settings_for_loading(stored, trainer_class.Config, given, path, trust),
        run_dir=run_dir,
        resume_if_exists=continues_in_place,
        inference_only=inference_only,
        **budget,
    )
    return trainer if continues_in_place else trainer.restore(path, best)
