"""Writing `config.json`, and reading and checking it."""

import contextlib
import dataclasses
import importlib.metadata
import json
import platform
from pathlib import Path
from typing import Self

from tfrl.common.errors import UsageError, suggestion
from tfrl.common.files import replacing
from tfrl.common.types import Json
from tfrl.common.version import __version__
from tfrl.config.algorithms import ALGORITHMS
from tfrl.config.base import Config
from tfrl.config.fields import check_nesting, settings_of
from tfrl.config.stored.encoding import decode_setting, encode_setting, is_unimportable
from tfrl.config.stored.migrations import FORMAT_VERSION, LATER_SETTINGS, check_not_newer, upgrade_settings

CONFIG_FILE = "config.json"
#: The keys of the file that are not settings.
NOT_SETTINGS = ("algo", "format_version", "snapshot", "versions")
_VERSIONED_PACKAGES = ("tensorflow", "keras", "tensorflow-probability", "gymnasium", "numpy")


def write_config_json(folder: Path, algo: Json, settings: dict[str, Json], is_snapshot: bool) -> None:
    versions = {"tfrl": __version__, "python": platform.python_version()}
    for package in _VERSIONED_PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # as with tensorflow-cpu
            versions[package] = importlib.metadata.version(package)
    contents = {"algo": algo, **settings, "format_version": FORMAT_VERSION, "snapshot": is_snapshot}
    with replacing(folder / CONFIG_FILE) as file:
        file.write(json.dumps(contents | {"versions": versions}, indent=2).encode() + b"\n")


def read_config_json(folder: Path, folder_name: str) -> dict[str, Json]:
    """The file as it is, once it is known to be tfrl's. `folder_name` is for messages."""
    path = folder / CONFIG_FILE
    if not path.is_file():
        cause = "has no config.json, so it holds no run and no checkpoint" if folder.exists() else "does not exist"
        if inner := next(folder.glob(f"*/{CONFIG_FILE}"), None):
            cause = f"is no run itself, but holds some, such as {inner.parent.name}"
        raise UsageError(f"{folder_name} {cause}. Give the folder of a run, or one that trainer.save wrote.")
    try:
        contents = json.loads(path.read_bytes())
        essentials = {"format_version": int(contents["format_version"]), "algo": contents["algo"]}
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except KeyError as error:
        raise UsageError(f"{path} has no {error.args[0]}: it is damaged, or is not tfrl's.") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise UsageError(f"{path} is damaged, or is not tfrl's ({error}).") from None
    check_not_newer(essentials["format_version"], path)
    return contents | essentials


@dataclasses.dataclass(frozen=True)
class StoredConfig:
    """What a `config.json` says, in the present format. The values are encoded."""

    #: The file, for messages.
    source: str
    algo: Json
    settings: dict[str, Json]
    is_snapshot: bool
    #: Values for the settings that the run is too old to have. The user can give others.
    implied: dict[str, Json]

    @classmethod
    def parse(cls, contents: dict[str, Json], source: str, image_layout: list[str] | None = None) -> Self:
        """Check the contents, as far as that needs no import. `image_layout` is for a run without that setting."""
        check_nesting(contents, source)
        algo = contents["algo"]
        is_built_in = isinstance(algo, str) and algo in ALGORITHMS
        is_reference = isinstance(algo, str) and ":" in algo
        if not (is_built_in or is_reference or is_unimportable(algo)):
            raise UsageError(f"{source}: there is no algorithm {algo!r}.{suggestion(str(algo), ALGORITHMS)}")
        settings = {name: value for name, value in contents.items() if name not in NOT_SETTINGS}
        settings = upgrade_settings(settings, contents["format_version"])
        later = LATER_SETTINGS | {"image_layout": image_layout}
        implied = {name: value for name, value in later.items() if name not in settings}
        stored = cls(source, algo, settings, bool(contents.get("snapshot")), implied)
        return stored.checked(ALGORITHMS[algo]) if is_built_in else stored.checked(Config, allow_others=True)

    def checked(self, config_class: type[Config], allow_others: bool = False) -> Self:
        """This config with each setting in its proper type. A missing, misspelt or mistyped one is refused."""
        known = settings_of(config_class)
        if not allow_others and (unknown := self.settings.keys() - known.keys()):
            name = min(unknown)
            raise UsageError(f"{self.source}: there is no setting {name}.{suggestion(name, known)} Fix or remove it.")
        # A user's own class may have gained settings since.
        built_in = next(ancestor for ancestor in config_class.__mro__ if ancestor.__module__.startswith("tfrl."))
        if missing := sorted(settings_of(built_in).keys() - self.settings.keys() - self.implied.keys()):
            raise UsageError(f"{self.source} has no {' or '.join(missing)}. Put back what was removed from it.")
        settings = dict(self.settings)
        for name, value in settings.items():
            if name in known and not is_unimportable(value):
                try:
                    settings[name] = encode_setting(known[name].read(decode_setting(value)))
                except (ValueError, TypeError) as error:
                    cause = error if isinstance(error, UsageError) else f"{name} is damaged ({error})."
                    raise UsageError(f"{self.source}: {cause}") from None
        return dataclasses.replace(self, settings=settings)

    def decoded(self) -> dict[str, object]:
        """`algo` and the settings as Python values, in which no name of code can hide from the trust check."""
        encoded = {"algo": self.algo} | self.settings
        return {name: decode_setting(value) for name, value in encoded.items()}

    def implied_for(self, config_class: type[Config]) -> dict[str, Json]:
        return {name: value for name, value in self.implied.items() if name in settings_of(config_class)}
