"""The folder of one run: its settings, its lock and its checkpoints."""

import contextlib
import itertools
import json
from collections.abc import Collection, Iterator
from pathlib import Path

from tfrl.common.errors import UsageError
from tfrl.common.files import make_folder, writing
from tfrl.common.messages import notice
from tfrl.common.types import Json
from tfrl.config.base import Config
from tfrl.config.stored.agreement import contradictions
from tfrl.config.stored.encoding import encode_algorithm, encode_config
from tfrl.config.stored.file import CONFIG_FILE, StoredConfig, read_config_json, write_config_json
from tfrl.run.checkpoint_file import Checkpoint, DamagedCheckpoint, read_checkpoint, write_checkpoint
from tfrl.run.lock import LOCK_FILE, MARKER_FILE, locked
from tfrl.run.manifest import image_layout_setting
from tfrl.run.registry import Sections

#: Shows that a run has had a checkpoint, even once its checkpoints are deleted.
SAVED_MARKER = ".checkpointed"


class RunFolder:
    """A run, or a snapshot, which is a run folder with one checkpoint and no logs."""

    def __init__(self, path: str | Path) -> None:
        if not str(path).strip():
            raise UsageError("The folder's name is empty. If it comes from a shell variable, set that.")
        self.path = Path(path).expanduser().absolute()
        #: The path as the user gave it, for messages.
        self.name = str(path)
        self.config_path = self.path / CONFIG_FILE
        self.checkpoint_folder = self.path / "checkpoints"
        self.best_path = self.checkpoint_folder / "best.npz"
        self.export_folder = self.path / "policy"
        #: The newest checkpoint that this object's trainer has read or written.
        self._continues_from: Path | None = None
        self._claimed_at: Path | None = None

    def is_same_as(self, other: "RunFolder") -> bool:
        return self.path.resolve() == other.path.resolve()

    def holds_run(self) -> bool:
        return any((self.path / name).exists() for name in ("config.json", "progress.csv", "checkpoints", "policy"))

    def reserve(self) -> bool:
        """Make the folder, and say whether it is new. So commands that start together get different folders."""
        make_folder(self.path.parent)
        with contextlib.suppress(FileExistsError):
            self.path.mkdir()
            return True
        return False

    def read_config(self) -> StoredConfig:
        """The run's settings, checked and in the present format."""
        contents = read_config_json(self.path, self.name)
        image_layout = None if "image_layout" in contents else self._stored_image_layout()
        return StoredConfig.parse(contents, str(self.config_path), image_layout)

    def write_config(self, trainer_class: type, config: Config, is_snapshot: bool = False) -> None:
        write_config_json(self.path, encode_algorithm(trainer_class), encode_config(config), is_snapshot)

    def locked(self) -> contextlib.AbstractContextManager[None]:
        make_folder(self.path)
        return locked(self.path, self.name)

    def claim(self, resuming: bool, trainer_class: type, config: Config) -> bool:
        """Make this a new trainer's folder, and say whether it has a checkpoint to restore."""
        with self.locked():
            if not resuming:
                self.check_empty()
            if not self.config_path.exists():
                self.write_config(trainer_class, config)
            self._continues_from = self._newest()
            self._claimed_at = self._continues_from
            if self._continues_from is None:
                self._prepare_restart()
        return self._continues_from is not None

    @property
    def is_just_resumed(self) -> bool:
        """Whether the trainer's state came from this run, and no checkpoint has been added since."""
        return self._claimed_at is not None and self._claimed_at == self._continues_from

    def note_restored(self, source: "RunFolder") -> None:
        """The trainer's state now comes from `source`. From anywhere else, it cannot continue this run."""
        self._continues_from = self._newest() if self.is_same_as(source) else None

    @contextlib.contextmanager
    def training(self) -> Iterator[None]:
        """Hold the lock for the trainer that claimed the folder, unless another has continued the run."""
        with self.locked():
            if self._newest() != self._continues_from:
                raise UsageError(
                    f"The run in {self.name} is not where this trainer is: another has continued it, or this one "
                    "was restored from elsewhere. Load the run again, or train in a new run_dir."
                )
            try:
                yield
            finally:
                self._continues_from = self._newest()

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
            if later > path:  # it was damaged, and the run has continued from an earlier one
                later.rename(f"{later}.unused")
        for stale in (*self.checkpoints()[:-keep], *self.checkpoint_folder.glob(".*.partial")):
            stale.unlink()

    def save_snapshot(self, steps: int, sections: Sections, trainer_class: type, config: Config) -> None:
        """Make this a snapshot with just this checkpoint."""
        if self.holds_run() and not self.read_config().is_snapshot:
            raise UsageError(f"{self.name} holds a run, which a snapshot would overwrite. Choose another folder.")
        with self.locked():
            if not self.config_path.exists():  # so that a save which fails can be tried again
                self.write_config(trainer_class, config, is_snapshot=True)
            self.save(steps, sections, keep=1)
            for replaced in list(self.checkpoint_folder.glob("step-*.npz.unused")):
                replaced.unlink()
            self.write_config(trainer_class, config, is_snapshot=True)

    def save_best(self, sections: Sections) -> None:
        make_folder(self.checkpoint_folder)
        write_checkpoint(self.best_path, sections)

    def read(self, names: Collection[str], best: bool = False) -> Checkpoint:
        """The best or the newest checkpoint or, if this is one file and no folder, that."""
        if self.path.is_file():
            return read_checkpoint(self.path, names)
        return self._read_best(names) if best else self._read_newest(names)

    def _read_best(self, names: Collection[str]) -> Checkpoint:
        if not self.best_path.exists():
            raise UsageError(f"{self.name} has no best policy: it was never evaluated in training. Leave out best.")
        return read_checkpoint(self.best_path, names)

    def _read_newest(self, names: Collection[str]) -> Checkpoint:
        """The newest checkpoint that is whole."""
        damage: list[str] = []
        for path in reversed(self.checkpoints()):
            try:
                checkpoint = read_checkpoint(path, names)
            except FileNotFoundError:
                if path.is_symlink():
                    raise
                return self._read_newest(names)  # the run is training, and has just replaced it
            except DamagedCheckpoint as error:
                damage.append(str(error))
                continue
            if damage:
                notice(f"{' '.join(damage)} Using the earlier {path.name} instead.")
            self._reconcile_with_config_file(checkpoint.sections["manifest"]["settings"])
            return checkpoint
        if damage:
            raise UsageError(" ".join(damage))
        raise self._no_checkpoint()

    def check_has_checkpoint(self) -> None:
        if not self.checkpoints():
            raise self._no_checkpoint()

    def _no_checkpoint(self) -> UsageError:
        return UsageError(f"{self.name} has no checkpoint yet. To start it again, use --resume-if-exists.")

    def _newest(self) -> Path | None:
        return max(self.checkpoints(), default=None)

    def _reconcile_with_config_file(self, saved: dict[str, Json]) -> None:
        """Give a checkpoint's settings the budget in `config.json`. Any other edit of that file is refused."""
        stated = self.read_config().settings
        saved["total_steps"] = stated["total_steps"]  # a new budget is written there before any checkpoint has it
        if edited := contradictions(saved, stated, allow_more_envs=True):
            name = edited[0]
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
        for path in (*reversed(self.checkpoints()), self.best_path):
            with contextlib.suppress(DamagedCheckpoint, FileNotFoundError):
                return image_layout_setting(read_checkpoint(path, ["manifest"]).sections["manifest"])
        return None
