"""Trainers from names, and from stored runs."""

from pathlib import Path
from typing import Any

import tfrl
from tfrl.config.base import REPORTING
from tfrl.config.code import check_agreement, find, is_unimportable, recorded, untagged
from tfrl.config.errors import UsageError
from tfrl.config.fields import settings_of
from tfrl.config.resolve import ALGORITHMS, Stored, later_settings, read_settings
from tfrl.distributed.communicator import Communicator, world
from tfrl.storage.run_folder import RunFolder, settings_in
from tfrl.trainer import Trainer


def trainer_class(algo: str) -> type[Trainer]:
    """The class for a built-in algorithm's name, or for `module:Class`."""
    found = getattr(tfrl, algo.upper()) if algo in ALGORITHMS else find(algo, "algo")
    if not (isinstance(found, type) and issubclass(found, Trainer)):
        raise UsageError(f"{algo} is not a subclass of tfrl.Trainer.")
    return found


def load(path: str | Path, *, inference_only: bool = False, best: bool = False, **settings: Any) -> Any:
    """The trainer of a run or a snapshot, at its newest checkpoint. This imports the modules that it names.

    Training a loaded run goes on in its folder, unless `run_dir` gives another or `None`. `settings`
    can also change the budget and the reporting, and supply code that cannot be imported, such as `env`.
    `inference_only` reads just the networks; `best` does so for those that evaluated best.
    """
    inference_only = inference_only or best
    folder = RunFolder(path)

    def read() -> dict[str, Any]:
        record = folder.read_config()
        if not folder.checkpoints() and not best:
            folder.read_newest(["manifest"])
        return record

    record = (Communicator() if inference_only else world()).on_root(read)
    stored = settings_in(record) | {"algo": record["algo"]}
    if missing := [
        name for name, value in stored.items() if is_unimportable(value, here=True) and name not in settings
    ]:
        hint = "" if "algo" in missing else f", or pass {' and '.join(missing)} to tfrl.load"
        raise UsageError(
            f"The {' and '.join(missing)} of {path} cannot be imported. In Python, construct the trainer "
            f"as before and call trainer.restore({str(path)!r}){hint}."
        )
    try:
        cls = trainer_class(stored.pop("algo"))
    except UsageError as error:
        raise UsageError(
            f"{error} Or construct the trainer as before, and call trainer.restore({str(path)!r})."
        ) from None
    settings = read_settings(cls.Config, settings)
    check_agreement(stored, {name: recorded(value) for name, value in settings.items()}, path)

    own_folder = None if inference_only or record.get("snapshot") else str(path)
    run_dir = settings.pop("run_dir", own_folder)
    continues = run_dir is not None and RunFolder(run_dir).path.resolve() == folder.path.resolve()
    # What agrees with the stored run needs no second check for whether it has any effect.
    changes = {
        name: value
        for name, value in settings.items()
        if name in REPORTING or name not in stored or is_unimportable(stored[name])
    }
    known = {name: untagged(value) for name, value in stored.items() if name in settings_of(cls.Config)}
    base = Stored(later_settings(cls.Config, stored) | known | changes)
    budget = {"total_steps": changes["total_steps"]} if "total_steps" in changes else {}
    trainer = cls(preset=base, run_dir=run_dir, resume_if_exists=continues, inference_only=inference_only, **budget)  # type: ignore[arg-type]
    return trainer if continues else trainer.restore(path, best)
