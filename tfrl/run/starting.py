"""Settling a new trainer's config: between the user's settings, a stored run and the other ranks."""

import dataclasses
from typing import Any

from tfrl.common.errors import UsageError
from tfrl.config.base import Config
from tfrl.config.code import check_agreement
from tfrl.config.resolve import Stored, resolve
from tfrl.config.stored import StoredConfig
from tfrl.distributed.communicator import Communicator
from tfrl.envs.make import is_instance
from tfrl.run.checkpoints import described
from tfrl.run.folder import RunFolder


def settle_config(
    trainer_class: Any, given: dict[str, Any], preset: Any, resume_if_exists: bool, communicator: Communicator
) -> tuple[Config, RunFolder | None, bool]:
    """The config, the run folder if there is one, and whether that holds a run to continue."""
    one_copy = is_instance(given.get("env"))
    config = resolve(trainer_class.Config, given, preset, communicator.size, one_copy)
    _check_ranks_agree(described(trainer_class, config), communicator)
    if config.run_dir is None:
        if resume_if_exists:
            raise UsageError("resume_if_exists needs a run_dir to look in.")
        return config, None, False
    folder = RunFolder(config.run_dir)

    def inspect() -> StoredConfig | None:
        folder.check_free(resume_if_exists)
        return folder.read_config() if folder.holds_run() else None

    stored = communicator.on_root(inspect)
    if stored is None:
        return config, folder, False
    if stored.is_snapshot:
        raise UsageError(f"{folder.name} is a snapshot, not a run. Load it, and give a new folder as run_dir.")
    check_agreement({"algo": stored.algo}, {"algo": described(trainer_class, config)["algo"]}, folder.name)
    stored = stored.checked(trainer_class.Config)
    stored_envs = stored.settings["num_envs"]
    if not isinstance(preset, Stored):
        if "num_envs" not in given:
            # A preset's steps were divided among as many environments as the run began with.
            names = ("num_envs", "rollout_steps", "train_freq") if preset else ("num_envs",)
            sizes = {name: stored.settings[name] for name in names if name in stored.settings}
            config = resolve(trainer_class.Config, sizes | given, preset, 1, one_copy)
        later = stored.later_settings(trainer_class.Config)
        config = dataclasses.replace(config, **{name: later[name] for name in later.keys() - given.keys()})
    risen = {"num_envs": stored_envs} if stored_envs < config.num_envs == communicator.size else {}
    check_agreement(stored.described, described(trainer_class, config) | risen, folder.name)
    return dataclasses.replace(config, num_envs=max(config.num_envs, communicator.size)), folder, True


def _check_ranks_agree(settings: dict[str, Any], communicator: Communicator) -> None:
    first, *others = communicator.gather_all(settings)
    for rank, theirs in enumerate(others, 1):
        for name in first.keys() - {"verbose"}:
            differs = (
                (first[name] is None) != (theirs.get(name) is None)
                if name == "run_dir"
                else first[name] != theirs.get(name)
            )
            if differs:
                raise UsageError(
                    f"The ranks have different settings: {name} is {first[name]!r} on rank 0 and {theirs.get(name)!r} "
                    f"on rank {rank}. Give all the same ones, the seed too: tfrl gives each environment its own stream."
                )
