"""The checkpoint file: a zip of JSON and NumPy arrays, in sections that are read separately."""

import errno
import json
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.config.errors import UsageError
from tfrl.storage.files import replacing

FORMAT_VERSION = 1
Sections = dict[str, Any]


class DamagedCheckpoint(UsageError):
    """A checkpoint cannot be read, or fails a checksum."""


def write_checkpoint(path: Path, sections: Sections) -> None:
    """Write each section as `<name>.json`, where `{"$array": member}` stands for an `.npy` member."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:

        def store(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            member = f"arrays/{len(archive.filelist)}.npy"
            with archive.open(member, "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, value, allow_pickle=False)
            return {"$array": member}

        archive.writestr("format.json", json.dumps({"format_version": FORMAT_VERSION}))
        for name, section in sections.items():
            archive.writestr(f"{name}.json", json.dumps(section, default=store))


def read_checkpoint(path: Path, names: Iterable[str]) -> Sections:
    """The named sections, whole and checked."""
    try:
        with zipfile.ZipFile(path) as archive:

            def fetch(entry: dict[str, Any]) -> Any:
                if entry.keys() != {"$array"}:
                    return entry
                with archive.open(entry["$array"]) as stream:
                    array = np.lib.format.read_array(stream, allow_pickle=False)
                    stream.read()  # the checksum is compared at the member's end
                return array

            version = json.loads(archive.read("format.json"))["format_version"]
            if version <= FORMAT_VERSION:
                return {name: json.loads(archive.read(f"{name}.json"), object_hook=fetch) for name in names}
    except Exception as error:  # damage reaches zipfile, NumPy and json in many forms
        if isinstance(error, MemoryError) or getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise  # the machine's fault, not the file's
        raise DamagedCheckpoint(f"The checkpoint {path} is damaged ({error}).") from None
    raise newer_format(path, version)


def newer_format(path: Path, version: int) -> UsageError:
    return UsageError(
        f"{path} has the newer format {version}, and this tfrl reads up to {FORMAT_VERSION}. Upgrade tfrl."
    )
