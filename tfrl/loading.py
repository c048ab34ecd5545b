"""Trainers from names, and from stored runs. TensorFlow is imported only once a run has passed its checks."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tfrl
from tfrl.common.errors import UsageError
from tfrl.config.code import check_agreement, find, is_unimportable, recorded
from tfrl.config.resolve import ALGORITHMS, Stored, read_settings
from tfrl.config.stored import StoredConfig
from tfrl.config.trust import check_trusted
from tfrl.distributed.communicator import Communicator, world
from tfrl.run.folder import RunFolder

if TYPE_CHECKING:
    from tfrl.trainer import Trainer


def trainer_class(algo: str | type) -> "type[Trainer]":
    """The class for a built-in algorithm's name, or for `module:Class`."""
    base = tfrl.Trainer
    found = getattr(tfrl, algo.upper()) if isinstance(algo, str) and algo in ALGORITHMS else find(algo, "algo")
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UsageError(f"{algo} is not a subclass of tfrl.Trainer.")
    return found


def check_may_open(stored: StoredConfig, path: str | Path, trust: bool, given: Iterable[str] = ()) -> None:
    """Refuse a run whose code is not to be found, or not to be trusted. Settings `given` again are the caller's."""
    values = {name: value for name, value in stored.values_to_run().items() if name not in given}
    if missing := [name for name, value in values.items() if is_unimportable(value, here=True)]:
        names = " and ".join(missing)
        raise UsageError(
            f"The {names} of {path} cannot be imported. In Python, construct the trainer "
            f"as before and call trainer.restore({str(path)!r}), or pass {names} to tfrl.load."
        )
    if not trust:
        check_trusted(values, path)


def load(
    path: str | Path,
    *,
    trust: bool = False,
    inference_only: bool = False,
    best: bool = False,
    algo: str | type | None = None,
    **settings: Any,
) -> Any:
    """The trainer of a run or a snapshot, at its newest checkpoint.

    A run that names code of its own, such as `module:function`, opens only with `trust=True`, which
    imports and runs that code, or if you give each such setting again. `algo` gives the class again.

    Training a loaded run goes on in its folder, unless `run_dir` gives another or `None`. `settings`
    can also change the budget and the reporting, and supply code that cannot be imported, such as `env`.
    `inference_only` reads just the networks; `best` does so for those that evaluated best.
    """
    if not isinstance(trust, bool):
        raise UsageError(f"trust must be True or False, not {trust!r}.")
    inference_only = inference_only or best
    folder = RunFolder(path)
    communicator = Communicator() if inference_only else world()
    stored = communicator.on_root(folder.read_config)
    check_may_open(stored, path, trust, given=[*settings, *(["algo"] if algo is not None else [])])
    if not best:
        communicator.on_root(lambda: folder.checkpoints() or folder.read_newest(["manifest"]))
    try:
        cls = trainer_class(stored.algo if algo is None else algo)
    except UsageError as error:
        raise UsageError(
            f"{error} Or construct the trainer as before, and call trainer.restore({str(path)!r})."
        ) from None
    stored = stored.checked(cls.Config)
    settings = read_settings(cls.Config, settings)
    check_agreement(stored.settings, {name: recorded(value) for name, value in settings.items()}, path)

    own_folder = None if inference_only or stored.is_snapshot else str(path)
    run_dir = settings.pop("run_dir", own_folder)
    continues = run_dir is not None and RunFolder(run_dir).path.resolve() == folder.path.resolve()
    values = stored.implied_for(cls.Config) | stored.values_to_run() | settings
    del values["algo"]
    check_may_open(stored, path, trust, given=[*settings, "algo"])  # again, on the very values that are used
    budget = {"total_steps": settings["total_steps"]} if "total_steps" in settings else {}
    # As a preset, the settings get no second check for whether they have any effect.
    trainer = cls(
        preset=Stored(values), run_dir=run_dir, resume_if_exists=continues, inference_only=inference_only, **budget
    )
    return trainer if continues else trainer.restore(path, best)
