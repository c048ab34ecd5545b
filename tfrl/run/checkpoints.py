"""Saving and restoring everything in a state registry."""

import dataclasses
import math
from pathlib import Path

from tfrl.common.errors import UsageError
from tfrl.common.messages import notice
from tfrl.common.types import Json
from tfrl.config.base import BEST_POLICY_SETTINGS
from tfrl.config.stored.agreement import differs
from tfrl.config.stored.encoding import encode_config
from tfrl.config.stored.migrations import LATER_SETTINGS
from tfrl.distributed.communicator import Communicator
from tfrl.envs.task import Task
from tfrl.learning.inventory import Inventory
from tfrl.run.folder import RunFolder
from tfrl.run.manifest import Manifest, check_fit, make_manifest
from tfrl.run.migrations.weights import upgrade_format_1_weights
from tfrl.run.registry import Sections, StateMismatch, StateRegistry
from tfrl.run.state import RunState


@dataclasses.dataclass(frozen=True)
class Checkpoints:
    """Unless a method says otherwise, every rank calls it, and rank 0 reads or writes."""

    trainer_class: type
    task: Task
    state: RunState
    inventory: Inventory
    registry: StateRegistry
    communicator: Communicator

    def save(self, folder: RunFolder) -> None:
        """Add a checkpoint to a run."""
        sections = self._capture()
        self.communicator.on_root(lambda: folder.save(self.state.steps, sections, self.state.config.keep_checkpoints))

    def save_snapshot(self, path: str | Path) -> None:
        sections = self._capture()
        self.communicator.on_root(
            lambda: RunFolder(path).save_snapshot(self.state.steps, sections, self.trainer_class, self.state.config)
        )

    def save_best(self, folder: RunFolder) -> None:
        """Keep what inference needs as the run's best policy. Only rank 0 calls this."""
        self.inventory.scan()
        folder.save_best({"manifest": self._manifest()} | self.registry.capture_for_inference())

    def restore(self, source: RunFolder, best: bool, inference_only: bool, keep_budget: bool) -> None:
        """Load a run, a snapshot or one checkpoint file, and adopt its seed and, unless `keep_budget`, its budget."""
        self.inventory.scan()
        shares: list[Sections] = []
        stored_settings = {}
        with self.communicator.together():
            if self.communicator.rank == 0:
                names = self.registry.names(inference_only)
                sections = self._read(source, best, names, inference_only)
                shares = self.registry.split_by_rank(sections, names)
                stored_settings = sections["manifest"]["settings"]
        stored_settings = self.communicator.broadcast(stored_settings)
        try:
            self.registry.load(self.communicator.scatter(shares))
        except StateMismatch as error:
            raise UsageError(
                f"{source.name} is from other networks: {error}. Construct the trainer as it was then."
            ) from None
        self._forget_best_if_measured_otherwise(stored_settings, inference_only)
        adopted = ["seed"] if keep_budget else ["seed", "total_steps"]
        self.state.config = dataclasses.replace(self.state.config, **{name: stored_settings[name] for name in adopted})

    def _forget_best_if_measured_otherwise(self, stored_settings: dict[str, Json], inference_only: bool) -> None:
        ours = encode_config(self.state.config)
        theirs = LATER_SETTINGS | stored_settings
        changed = [name for name in BEST_POLICY_SETTINGS if differs(name, theirs[name], ours[name])]
        if changed and not inference_only and self.state.best_return > -math.inf:
            self.state.best_return = -math.inf
            if self.communicator.rank == 0:
                notice(f"{changed[0]} has changed, so the best policy will be chosen afresh from here on.")

    def _manifest(self) -> Manifest:
        return make_manifest(self.trainer_class, self.state.config, self.task)

    def _capture(self) -> Sections:
        self.inventory.scan()
        return {"manifest": self._manifest()} | self.registry.capture()

    def _read(self, source: RunFolder, best: bool, names: list[str], inference_only: bool) -> Sections:
        """The manifest and the named sections, once they are known to fit."""
        sections, version = source.read(["manifest", *names], best)
        config = self.state.config
        check_env = config.check_env and not inference_only
        check_fit(sections["manifest"], self.trainer_class, config, self.task, check_env, source.name)
        if missing := [name for name in names if name not in sections]:
            raise UsageError(
                f"{source.name} holds no state for {', '.join(missing)}. Construct the trainer as it was then or, "
                "for a best policy, with inference_only=True."
            )
        if version == 1:
            upgrade_format_1_weights(sections, self.inventory)
        return sections
