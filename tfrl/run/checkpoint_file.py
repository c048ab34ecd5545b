"""The checkpoint file: a zip of JSON and NumPy arrays, in sections that are read separately."""

import errno
import json
import mmap
import struct
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from tfrl.common.errors import UsageError
from tfrl.common.files import replacing
from tfrl.common.large_arrays import PIECE_BYTES, Disposable
from tfrl.common.types import Json, State
from tfrl.config.stored.migrations import FORMAT_VERSION, check_not_newer
from tfrl.run.migrations.sections import read_format_1
from tfrl.run.registry import Sections

#: NumPy's own limit is too low for a record with hundreds of fields.
MAX_HEADER_BYTES = 2**24
#: The header of a member of a zip. It ends with the lengths of the two fields between it and the data.
_LOCAL_HEADER = struct.Struct("<26xHH")


class DamagedCheckpoint(UsageError):
    """A checkpoint cannot be read, or fails a checksum."""


class Checkpoint(NamedTuple):
    sections: Sections
    #: The format in which it was written.
    version: int


def write_checkpoint(path: Path, sections: Sections) -> None:
    """Write each section as `<name>.json`, where `{"$array": member}` stands for an `.npy` member."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:

        def encode_array(value: np.ndarray | np.generic) -> Json:
            if isinstance(value, np.generic):
                return value.item()
            member = f"arrays/{len(archive.filelist)}.npy"
            with archive.open(member, "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, value, (2, 0), allow_pickle=False)
            return {"$array": member}

        archive.writestr("format.json", json.dumps({"format_version": FORMAT_VERSION, "sections": list(sections)}))
        for name, section in sections.items():
            archive.writestr(f"{name}.json", json.dumps(section, default=encode_array))


def read_checkpoint(path: Path, names: Collection[str]) -> Checkpoint:
    """Those of the named sections that the file has: whole, checked, and laid out as in the present format."""
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:

            def decode_array(entry: dict[str, Json]) -> State:
                return _read_array(file, archive, entry["$array"]) if entry.keys() == {"$array"} else entry

            def read_member(name: str) -> State:
                return json.loads(archive.read(f"{name}.json"), object_hook=decode_array)

            header = read_member("format")
            version = header["format_version"]
            check_not_newer(version, path)
            if version == 1:
                return Checkpoint(read_format_1(read_member, names), version)
            return Checkpoint({name: read_member(name) for name in names if name in header["sections"]}, version)
    except Exception as error:  # damage reaches zipfile, NumPy and json in many forms
        error_number = getattr(error, "errno", None)
        is_system_error = isinstance(error, MemoryError) or error_number not in (None, errno.EINVAL)
        if is_system_error or isinstance(error, UsageError):
            raise
        raise DamagedCheckpoint(f"The checkpoint {path} is damaged ({error}).") from None


def _read_array(file: BinaryIO, archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """One member. A large array of records is mapped, so that restoring a replay does not hold it twice."""
    member = archive.getinfo(name)
    npy = np.lib.format
    with archive.open(member) as stream:
        major_version, _ = npy.read_magic(stream)
        read_header = npy.read_array_header_1_0 if major_version == 1 else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream, max_header_size=MAX_HEADER_BYTES)
        header_size = stream.tell()
        is_mappable = member.compress_type == zipfile.ZIP_STORED and len(shape) == 1 and not dtype.hasobject
        if not (is_mappable and dtype.names and member.file_size > PIECE_BYTES):
            stream.seek(0)
            array = npy.read_array(stream, allow_pickle=False, max_header_size=MAX_HEADER_BYTES)
            stream.read()  # the checksum is compared at the member's end
            return array
        while stream.read(PIECE_BYTES):  # only to have the checksum compared
            pass
    memory = Disposable(file.fileno(), 0, access=mmap.ACCESS_COPY)
    name_length, extra_length = _LOCAL_HEADER.unpack_from(memory, member.header_offset)
    start = member.header_offset + _LOCAL_HEADER.size + name_length + extra_length
    return np.ndarray(shape, dtype, memory, start + header_size)
