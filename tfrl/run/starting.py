"""Deciding a new trainer's config, from the user's settings, any stored run, the other ranks and the environment."""

from collections.abc import Mapping
from typing import NamedTuple

from tfrl.common.errors import UsageError
from tfrl.common.types import Json
from tfrl.config.base import Config
from tfrl.config.offline import OfflineConfig
from tfrl.config.resolve import StoredSettings, resolve
from tfrl.config.stored.agreement import check_agreement
from tfrl.config.stored.encoding import encode_algorithm, encode_config
from tfrl.config.stored.file import StoredConfig
from tfrl.config.stored.rebuild import config_for_resuming
from tfrl.data.dataset import as_dataset
from tfrl.distributed.communicator import Communicator
from tfrl.envs.factory import EnvFactory
from tfrl.envs.sources import EnvSources
from tfrl.envs.space_descriptions import decode_space, encode_space
from tfrl.envs.task import Task
from tfrl.reporting.columns import check_best_metric
from tfrl.reporting.trackers import check_installed
from tfrl.run.folder import RunFolder
from tfrl.run.source_run import settings_from_source

_SPACE_ROLES = ("observation", "action")


class Start(NamedTuple):
    config: Config
    folder: RunFolder | None
    #: Whether the folder holds a run to continue.
    is_resuming: bool
    #: Whether it begins at step 0, with no stored state to restore.
    is_new: bool
    envs: EnvSources


def start_run(
    trainer_class: type,
    config_class: type[Config],
    given: Mapping[str, object],
    preset: str | StoredSettings | None,
    resume_if_exists: bool,
    inference_only: bool,
    trust: bool,
    communicator: Communicator,
) -> Start:
    """Decide the config, and make the first environments. A vector environment of a fixed size decides `num_envs`."""
    is_loading = isinstance(preset, StoredSettings)
    inherited: dict[str, object] = {}
    if not is_loading:
        with communicator.together():
            inherited = settings_from_source(config_class, given, resume_if_exists, trust)
        settings = inherited | dict(given)
        if config_class.is_offline and settings.get("env") is None and not settings.get("spaces"):
            given = _with_spaces_of_dataset(given)

    def decide(settings: Mapping[str, object]) -> tuple[Config, RunFolder | None, bool]:
        return _config_for_run(trainer_class, config_class, settings, preset, inherited, resume_if_exists, communicator)

    config, folder, is_resuming = decide(given)
    factory = None
    if isinstance(config, OfflineConfig) and config.env is None:
        observation_space, action_space = (decode_space(config.spaces.get(role)) for role in _SPACE_ROLES)
        task = Task.of_spaces("a dataset", observation_space, action_space, config)
    else:
        only_evaluates = inference_only or config.is_offline
        factory = EnvFactory(config, communicator, only_evaluates)
        task = factory.task
        if not only_evaluates:
            is_stated = "num_envs" in given or is_resuming or is_loading
            size = _fixed_num_envs(factory, config.num_envs if is_stated else None, communicator)
            if size is not None and not is_stated:
                config, folder, is_resuming = decide({**given, "num_envs": size})
                factory.use_config(config)

    if not inference_only:
        _check_reporting(config, given)
    has_checkpoint = is_resuming and folder is not None and bool(communicator.on_root(folder.checkpoints))
    envs = EnvSources(config, communicator, task, factory)
    return Start(config, folder, is_resuming, not (is_loading or has_checkpoint), envs)


def _with_spaces_of_dataset(given: Mapping[str, object]) -> Mapping[str, object]:
    """The config keeps them, so that the run opens without its dataset."""
    if given.get("dataset") is None:  # which the config refuses
        return given
    spaces = as_dataset(given["dataset"], "dataset").spaces()
    return {**given, "spaces": dict(zip(_SPACE_ROLES, map(encode_space, spaces), strict=True))}


def _fixed_num_envs(factory: EnvFactory, stated: int | None, communicator: Communicator) -> int | None:
    """The copies over all ranks, for a vector environment that cannot be given its size."""
    if factory.fixed_size is None:
        return None
    sizes = communicator.gather_all(factory.fixed_size)
    if len(set(sizes)) > 1 or stated not in (None, sum(sizes)):
        factory.close()
        raise UsageError(
            f"num_envs is {stated or 'unset'}, and the vector environment has {' + '.join(map(str, sizes))} copies. "
            "Make them agree, or pass a function with a parameter named num_envs."
        )
    return sum(sizes)


def _check_reporting(config: Config, given: Mapping[str, object]) -> None:
    check_best_metric(config, has_own_code=True)  # callbacks are known only once training starts
    for name in ("track", "video_every"):
        if name in given and getattr(config, name) and config.run_dir is None:
            raise UsageError(f"{name} needs a run_dir to keep its files in.")
    if config.track is not None and config.run_dir is not None:
        check_installed(config.track)


def _config_for_run(
    trainer_class: type,
    config_class: type[Config],
    given: Mapping[str, object],
    preset: str | StoredSettings | None,
    inherited: Mapping[str, object],
    resume_if_exists: bool,
    communicator: Communicator,
) -> tuple[Config, RunFolder | None, bool]:
    """The config, the run's folder, and whether that holds a run to continue."""
    config = resolve(config_class, given, preset, communicator.size, inherited)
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
    config = config_for_resuming(stored, config, given, preset, inherited, communicator.size, folder.name)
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
