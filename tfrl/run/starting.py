"""Deciding a new trainer's config, from the user's settings, any stored run, the other ranks and the environment."""

from collections.abc import Mapping
from typing import NamedTuple

from tfrl.common.errors import UsageError
from tfrl.common.types import Json
from tfrl.config.base import Config
from tfrl.config.resolve import StoredSettings, resolve
from tfrl.config.stored.agreement import check_agreement
from tfrl.config.stored.encoding import encode_algorithm, encode_config
from tfrl.config.stored.file import StoredConfig
from tfrl.config.stored.rebuild import config_for_resuming
from tfrl.distributed.communicator import Communicator
from tfrl.envs.factory import EnvFactory
from tfrl.run.folder import RunFolder


class Start(NamedTuple):
    config: Config
    folder: RunFolder | None
    #: Whether the folder holds a run to continue.
    is_resuming: bool
    envs: EnvFactory


def start_run(
    trainer_class: type,
    config_class: type[Config],
    given: Mapping[str, object],
    preset: str | StoredSettings | None,
    resume_if_exists: bool,
    inference_only: bool,
    communicator: Communicator,
) -> Start:
    """Decide the config, and make the first environment. A vector environment of a fixed size decides `num_envs`."""

    def decide(settings: Mapping[str, object]) -> tuple[Config, RunFolder | None, bool]:
        return _config_for_run(trainer_class, config_class, settings, preset, resume_if_exists, communicator)

    config, folder, is_resuming = decide(given)
    envs = EnvFactory(config, communicator, inference_only)
    if envs.fixed_size is None or inference_only:
        return Start(config, folder, is_resuming, envs)

    sizes = communicator.gather_all(envs.fixed_size)
    is_stated = "num_envs" in given or is_resuming or isinstance(preset, StoredSettings)
    if len(set(sizes)) > 1 or (is_stated and config.num_envs != sum(sizes)):
        envs.close()
        raise UsageError(
            f"num_envs is {config.num_envs}, and the vector environment has {' + '.join(map(str, sizes))} copies. "
            "Make them agree, or pass a function with a parameter named num_envs."
        )
    if not is_stated:
        config, folder, is_resuming = decide({**given, "num_envs": sum(sizes)})
        envs.use_config(config)
    return Start(config, folder, is_resuming, envs)


def _config_for_run(
    trainer_class: type,
    config_class: type[Config],
    given: Mapping[str, object],
    preset: str | StoredSettings | None,
    resume_if_exists: bool,
    communicator: Communicator,
) -> tuple[Config, RunFolder | None, bool]:
    """The config, the run's folder, and whether that holds a run to continue."""
    config = resolve(config_class, given, preset, communicator.size)
    algo = encode_algorithm(trainer_class)
    _check_ranks_agree({"algo": algo} | encode_config(config), communicator)
    if config.run_dir is None:
        if resume_if_exists:
            raise UsageError("resume_if_exists needs a run_dir to look in.")
        return config, None, False
    folder = RunFolder(config.run_dir)

    def read_any_run() -> StoredConfig | None:
        folder.check_free(resume_if_exists)
        return folder.read_config() if folder.holds_run() else None

    stored = communicator.on_root(read_any_run)
    if stored is None:
        return config, folder, False
    if stored.is_snapshot:
        raise UsageError(f"{folder.name} is a snapshot, not a run. Load it, and give a new folder as run_dir.")
    check_agreement({"algo": stored.algo}, {"algo": algo}, folder.name)
    config = config_for_resuming(stored, config, given, preset, communicator.size, folder.name)
    return config, folder, True


def _check_ranks_agree(settings: dict[str, Json], communicator: Communicator) -> None:
    first, *others = communicator.gather_all(settings)
    for rank, theirs in enumerate(others, 1):
        for name, value in first.items():
            if not _ranks_may_have(name, value, theirs.get(name)):
                raise UsageError(
                    f"The ranks have different settings: {name} is {value!r} on rank 0 and {theirs.get(name)!r} "
                    f"on rank {rank}. Give all the same ones, the seed too: tfrl gives each environment its own stream."
                )


def _ranks_may_have(name: str, first: Json, other: Json) -> bool:
    if name == "run_dir":  # only rank 0 writes there
        return (first is None) == (other is None)
    return name == "verbose" or first == other
