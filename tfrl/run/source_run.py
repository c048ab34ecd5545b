"""The run, snapshot or checkpoint that `init_from` names."""

from collections.abc import Collection, Mapping

from tfrl.common.errors import UsageError
from tfrl.config.base import Config
from tfrl.config.resolve import read_settings, resolve
from tfrl.config.stored.inheritance import inherited_settings
from tfrl.config.stored.migrations import LATER_SETTINGS
from tfrl.envs.make import look_up
from tfrl.run.checkpoint_file import Checkpoint
from tfrl.run.folder import RunFolder
from tfrl.run.manifest import image_layout_setting


def read_source(path: str, names: Collection[str] = ()) -> Checkpoint:
    """Its manifest, and those of the named sections that it has."""
    source = RunFolder(path)
    try:
        if not source.path.is_file():
            source.read_config()
            if not source.checkpoints():
                raise UsageError(f"{path} has no checkpoint yet.")
        return source.read(["manifest", *names])
    except UsageError as error:
        raise UsageError(f"init_from: {error}") from None


def settings_from_source(
    config_class: type[Config], given: Mapping[str, object], resume_if_exists: bool, trust: bool
) -> dict[str, object]:
    """What a new run inherits. One that resumes has those settings itself, so its source may be gone."""
    given = read_settings(config_class, given)
    path = given.get("init_from")
    if not isinstance(path, str) or not path.strip():
        return {}
    run_dir = given.get("run_dir")
    if resume_if_exists and isinstance(run_dir, str) and RunFolder(run_dir).checkpoints():
        path = run_dir
    manifest = read_source(path).sections["manifest"]
    settings = LATER_SETTINGS | {"image_layout": image_layout_setting(manifest)} | manifest["settings"]
    return inherited_settings(settings, config_class, given, path, trust)


def check_before_starting(
    config_class: type[Config],
    given: Mapping[str, object],
    preset: str | None,
    workers: int = 1,
    resume_if_exists: bool = False,
    trust: bool = False,
) -> Config:
    """The config of a new run, after all checks that need no TensorFlow."""
    inherited = settings_from_source(config_class, given, resume_if_exists, trust)
    config = resolve(config_class, given, preset, workers, inherited)
    for env in (config.env, config.eval_env):
        is_plain_id = isinstance(env, str) and ":" not in env  # a user's module may import TensorFlow
        if is_plain_id and config.env_backend != "envpool":
            look_up(str(env).strip())
    return config
