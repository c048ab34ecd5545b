"""The checkpoint file: a zip of JSON and NumPy arrays, in sections that are read separately."""

import errno
import json
import mmap
import struct
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tfrl.common.errors import UsageError
from tfrl.common.files import replacing
from tfrl.common.large_arrays import PIECE_BYTES, Disposable
from tfrl.run.migrations import upgrade_sections

FORMAT_VERSION = 2
#: NumPy's own limit is too low for a record with hundreds of fields.
MAX_HEADER_BYTES = 2**24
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
                np.lib.format.write_array(stream, value, (2, 0), allow_pickle=False)
            return {"$array": member}

        archive.writestr("format.json", json.dumps({"format_version": FORMAT_VERSION}))
        for name, section in sections.items():
            archive.writestr(f"{name}.json", json.dumps(section, default=store))


def read_checkpoint(path: Path, names: Iterable[str]) -> Sections:
    """The named sections, whole, checked and in the present format."""
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:

            def fetch(entry: dict[str, Any]) -> Any:
                return _read_array(file, archive, entry["$array"]) if entry.keys() == {"$array"} else entry

            version = json.loads(archive.read("format.json"))["format_version"]
            if version <= FORMAT_VERSION:
                sections = {name: json.loads(archive.read(f"{name}.json"), object_hook=fetch) for name in names}
                return upgrade_sections(sections, version)
    except Exception as error:  # damage reaches zipfile, NumPy and json in many forms
        if isinstance(error, MemoryError) or getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise  # the machine's fault, not the file's
        raise DamagedCheckpoint(f"The checkpoint {path} is damaged ({error}).") from None
    raise newer_format(path, version)


def _read_array(file: BinaryIO, archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """One member. A large array of records is mapped, so that restoring a replay does not hold it twice."""
    member, format = archive.getinfo(name), np.lib.format
    with archive.open(member) as stream:
        read_header = (
            format.read_array_header_1_0 if format.read_magic(stream)[0] == 1 else format.read_array_header_2_0
        )
        shape, _, dtype = read_header(stream, max_header_size=MAX_HEADER_BYTES)
        header_size = stream.tell()
        is_mappable = member.compress_type == zipfile.ZIP_STORED and len(shape) == 1 and not dtype.hasobject
        if not (is_mappable and dtype.names and member.file_size > PIECE_BYTES):
            stream.seek(0)
            array = format.read_array(stream, allow_pickle=False, max_header_size=MAX_HEADER_BYTES)
            stream.read()  # the checksum is compared at the member's end
            return array
        while stream.read(PIECE_BYTES):
            pass
    # A member's data follows 30 bytes, the last four of which give the lengths of two more fields.
    memory = Disposable(file.fileno(), 0, access=mmap.ACCESS_COPY)
    start = member.header_offset + 30 + sum(struct.unpack_from("<HH", memory, member.header_offset + 26))
    return np.ndarray(shape, dtype, memory, start + header_size)


def newer_format(path: Path, version: int) -> UsageError:
    return UsageError(
        f"{path} has the newer format {version}, and this tfrl reads up to {FORMAT_VERSION}. Upgrade tfrl."
    )
