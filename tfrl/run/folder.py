"""The folder of one run: its settings, its lock and its checkpoints."""

import contextlib
import importlib.metadata
import itertools
import json
import platform
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tfrl
from tfrl.common.errors import UsageError
from tfrl.common.files import make_folder, replacing, writing
from tfrl.common.messages import notice
from tfrl.config.code import contradictions
from tfrl.config.stored import StoredConfig
from tfrl.run.checkpoint_file import (
    FORMAT_VERSION,
    DamagedCheckpoint,
    Sections,
    newer_format,
    read_checkpoint,
    write_checkpoint,
)
from tfrl.run.lock import LOCK_FILE, MARKER_FILE, locked
from tfrl.run.migrations import image_layout_setting

PACKAGES = ("tensorflow", "keras", "tensorflow-probability", "gymnasium", "numpy")
#: Shows that a run has had a checkpoint, even once its checkpoints are deleted.
SAVED_MARKER = ".checkpointed"


class RunFolder:
    """A run, or a snapshot, which is a run folder with one checkpoint and no logs."""

    def __init__(self, path: str | Path) -> None:
        if not str(path).strip():
            raise UsageError("The folder's name is empty. If it comes from a shell variable, set that.")
        self.path = Path(path).expanduser().absolute()
        self.name = str(path)
        self.config_path = self.path / "config.json"
        self.checkpoint_folder = self.path / "checkpoints"
        self.best = self.checkpoint_folder / "best.npz"
        #: The newest checkpoint that this object's trainer has read or written, if any.
        self._known: list[Path] = []

    def holds_run(self) -> bool:
        return any((self.path / name).exists() for name in ("config.json", "progress.csv", "checkpoints", "policy"))

    def reserve(self) -> bool:
        """Make the folder, and say whether it is new. Commands that start together then differ in theirs."""
        make_folder(self.path.parent)
        with contextlib.suppress(FileExistsError):
            self.path.mkdir()
            return True
        return False

    def read_config(self) -> StoredConfig:
        """The run's settings, checked and in the present format."""
        record = self.read_record()
        image_layout = None if "image_layout" in record else self._stored_image_layout()
        return StoredConfig.read(record, str(self.config_path), image_layout)

    def read_record(self) -> dict[str, Any]:
        """`config.json` as it is."""
        if not self.config_path.is_file():
            cause = (
                "has no config.json, so it holds no run and no checkpoint" if self.path.exists() else "does not exist"
            )
            raise UsageError(f"{self.name} {cause}. Give the folder of a run, or one that trainer.save wrote.")
        try:
            record = json.loads(self.config_path.read_bytes())
            record["format_version"], _ = int(record["format_version"]), record["algo"]
        except OSError as error:
            raise UsageError(f"Cannot read {self.config_path}: {error.strerror}.") from None
        except KeyError as error:
            raise UsageError(f"{self.config_path} has no {error.args[0]}: it is damaged, or is not tfrl's.") from None
        except (ValueError, TypeError, RecursionError) as error:
            raise UsageError(f"{self.config_path} is damaged, or is not tfrl's ({error}).") from None
        if record["format_version"] > FORMAT_VERSION:
            raise newer_format(self.config_path, record["format_version"])
        return dict(record)

    def write_config(self, settings: dict[str, Any], snapshot: bool = False) -> None:
        versions = {"tfrl": tfrl.__version__, "python": platform.python_version()}
        for package in PACKAGES:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # as with tensorflow-cpu
                versions[package] = importlib.metadata.version(package)
        record = settings | {"format_version": FORMAT_VERSION, "snapshot": snapshot, "versions": versions}
        with replacing(self.config_path) as file:
            file.write(json.dumps(record, indent=2).encode() + b"\n")

    def locked(self) -> contextlib.AbstractContextManager[None]:
        make_folder(self.path)
        return locked(self.path, self.name)

    def claim(self, resuming: bool, settings: dict[str, Any]) -> bool:
        """Make this a new trainer's folder, and say whether it has a checkpoint to restore."""
        with self.locked():
            if not resuming:
                self.check_empty()
            if not self.config_path.exists():
                self.write_config(settings)
            self._known = self.checkpoints()[-1:]
            if not self._known:
                self._prepare_restart()
        return bool(self._known)

    def note_restored(self, source: "RunFolder") -> None:
        """The trainer's state now comes from `source`. From anywhere else, it cannot continue this run."""
        self._known = self.checkpoints()[-1:] if source.path.resolve() == self.path.resolve() else []

    @contextlib.contextmanager
    def training(self) -> Iterator[None]:
        """Hold the lock for the trainer that claimed the folder, unless another has gone on with the run."""
        with self.locked():
            if self.checkpoints()[-1:] != self._known:
                raise UsageError(
                    f"The run in {self.name} is not where this trainer is: another has continued it, or this one "
                    "was restored from elsewhere. Load the run again, or train in a new run_dir."
                )
            try:
                yield
            finally:
                self._known = self.checkpoints()[-1:]

    def check_free(self, resuming: bool) -> None:
        """Refuse a folder that is in use or, unless `resuming`, holds a run."""
        if any((self.path / name).exists() for name in (LOCK_FILE, MARKER_FILE)):
            with self.locked():
                pass
        if not resuming:
            self.check_empty()

    def check_empty(self) -> None:
        if self.holds_run():
            raise UsageError(
                f"{self.name} already holds a run. Continue it with --resume-if-exists, or use another folder."
            )

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.checkpoint_folder.glob(f"step-{'[0-9]' * 12}.npz"))

    def save(self, steps: int, sections: Sections, keep: int) -> None:
        make_folder(self.checkpoint_folder)
        path = self.checkpoint_folder / f"step-{steps:012d}.npz"
        write_checkpoint(path, sections)
        with writing(self.path / SAVED_MARKER):
            (self.path / SAVED_MARKER).touch()
        for later in self.checkpoints():
            if later > path:  # it was damaged, and the run has gone on from an earlier one
                later.rename(f"{later}.unused")
        for stale in (*self.checkpoints()[:-keep], *self.checkpoint_folder.glob(".*.partial")):
            stale.unlink()

    def save_snapshot(self, steps: int, sections: Sections, settings: dict[str, Any]) -> None:
        """Make this a snapshot with just this checkpoint."""
        if self.holds_run() and not self.read_config().is_snapshot:
            raise UsageError(f"{self.name} holds a run, which a snapshot would overwrite. Choose another folder.")
        with self.locked():
            if not self.config_path.exists():  # so that a save which fails can be tried again
                self.write_config(settings, snapshot=True)
            self.save(steps, sections, keep=1)
            for replaced in list(self.checkpoint_folder.glob("step-*.npz.unused")):
                replaced.unlink()
            self.write_config(settings, snapshot=True)

    def save_best(self, sections: Sections) -> None:
        make_folder(self.checkpoint_folder)
        write_checkpoint(self.best, sections)

    def read_best(self, names: Iterable[str]) -> Sections:
        if not self.best.exists():
            raise UsageError(f"{self.name} has no best policy: it was never evaluated. Leave out --best.")
        return read_checkpoint(self.best, names)

    def read_newest(self, names: Iterable[str]) -> Sections:
        """The newest checkpoint that is whole."""
        damage: list[str] = []
        for path in reversed(self.checkpoints()):
            try:
                sections = read_checkpoint(path, names)
            except FileNotFoundError:
                if path.is_symlink():
                    raise
                return self.read_newest(names)  # the run is training, and has just replaced it
            except DamagedCheckpoint as error:
                damage.append(str(error))
                continue
            if damage:
                notice(f"{' '.join(damage)} Using the earlier {path.name} instead.")
            saved, stated = sections["manifest"]["settings"], self.read_config().settings
            saved["total_steps"] = stated["total_steps"]  # a new budget is in config.json before any checkpoint has it
            self._check_unedited(saved, stated)
            return sections
        raise UsageError(
            " ".join(damage) or f"{self.name} has no checkpoint yet. To start it again, use --resume-if-exists."
        )

    def _check_unedited(self, saved: dict[str, Any], stated: dict[str, Any]) -> None:
        """Refuse an edit of `config.json` that its checkpoints would overrule."""
        if stated["num_envs"] > saved["num_envs"]:  # it can rise, as it does for more workers
            stated = stated | {"num_envs": saved["num_envs"]}
        for name in contradictions(saved, stated):
            raise UsageError(
                f"{self.config_path} says that {name} is {json.dumps(stated[name])}, but the run was trained with "
                f"{json.dumps(saved[name])}. Put that value back, or start a new run in another folder."
            )

    def _prepare_restart(self) -> None:
        """Only a run that was killed before its first checkpoint starts again, and it keeps its log."""
        if any((self.path / name).exists() for name in ("policy", SAVED_MARKER)):
            raise UsageError(
                f"{self.name} holds a run whose checkpoints are gone, so it cannot continue. "
                "Put them back, or start again in another folder."
            )
        log = self.path / "progress.csv"
        if log.is_file() and len(log.read_bytes().splitlines()) > 1:
            names = (self.path / f"progress-attempt-{attempt}.csv" for attempt in itertools.count(1))
            kept = log.rename(next(name for name in names if not name.exists()))
            notice(f"{self.name} has no checkpoint, so it starts again. Its earlier log is now {kept.name}.")

    def _stored_image_layout(self) -> list[str] | None:
        """The `image_layout` setting for a run that is older than it."""
        for path in (*reversed(self.checkpoints()), self.best):
            with contextlib.suppress(DamagedCheckpoint, FileNotFoundError):
                return image_layout_setting(read_checkpoint(path, ["manifest"])["manifest"])
        return None
