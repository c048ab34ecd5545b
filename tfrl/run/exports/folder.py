"""The folder of an export: its note, what may be replaced, and whether it is still whole."""

import contextlib
import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from tfrl.common.errors import UsageError
from tfrl.common.files import make_folder, replacing_folder
from tfrl.common.types import Json
from tfrl.distributed.launch import launched_size

LITERT_FILE = "policy.tflite"
ONNX_FILE = "policy.onnx"
#: The file by which an export in each format is recognised.
FORMAT_FILES = {"savedmodel": "saved_model.pb", "litert": LITERT_FILE, "onnx": ONNX_FILE}
#: Marks a folder as an export, with the steps trained, the files that belong to it and their hashes.
NOTE = "assets.extra/tfrl.json"
#: Files that a desktop leaves in any folder that it shows.
_LITTER = re.compile(r"(.*/)?(\.DS_Store|Thumbs\.db|desktop\.ini|\._[^/]*)")
#: Seconds to wait for another process that is writing the same export.
LOCK_WAIT = 60


def check_replaceable(folder: Path, format: str) -> None:
    """Refuse a `folder` that is not new, empty or an earlier export of this format."""
    files = {name for name in _files(folder) if not _LITTER.fullmatch(name)}
    if folder.is_file() or files - set(_note(folder).get("files", ())):
        raise UsageError(f"{folder} holds something other than an export, which would be lost. Choose a new folder.")
    if any(name in files for other, name in FORMAT_FILES.items() if other != format):
        raise UsageError(f"{folder} holds an export in another format, which would be lost. Choose a new folder.")


def write_export(
    folder: Path, files: dict[str, bytes], steps: int, weights_hash: str, format: str, is_in_run: bool
) -> None:
    """Put `files` in place of the export in `folder`. A run's own export keeps any other files that it has gained."""
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    note = {"steps": steps, "weights": weights_hash, "files": sorted([*files, NOTE]), "sha256": hashes}
    with _one_writer(folder):
        if not is_in_run:
            check_replaceable(folder, format)
        if launched_size() > 1 and exported_steps(folder) == steps and _note(folder).get("weights") == weights_hash:
            return  # another rank has just written the same, and may be reading it
        with replacing_folder(folder) as partial:
            if format == "savedmodel":
                (partial / "assets").mkdir()
            for name in _files(folder) - files.keys() - {NOTE}:
                if is_in_run or _LITTER.fullmatch(name):
                    (partial / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(folder / name, partial / name, follow_symlinks=False)
            for name, data in (files | {NOTE: json.dumps(note).encode()}).items():
                (partial / name).parent.mkdir(parents=True, exist_ok=True)
                (partial / name).write_bytes(data)


def exported_steps(folder: Path) -> int | None:
    """How long the policy in an export had trained, or `None` unless all its files are as they were written."""
    note = _note(folder)
    with contextlib.suppress(OSError, KeyError, TypeError):
        hashes = {name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in note["sha256"]}
        if hashes == note["sha256"]:
            return note["steps"]
    return None


def _note(folder: Path) -> dict[str, Json]:
    with contextlib.suppress(OSError, ValueError):
        if isinstance(note := json.loads((folder / NOTE).read_bytes()), dict):
            return note
    return {}


def _files(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir()}


@contextlib.contextmanager
def _one_writer(folder: Path) -> Iterator[None]:
    """Every rank of a script may export to the same folder at once."""
    path = folder.resolve()
    make_folder(path.parent)
    lock_file = path.with_name(f".{path.name}.lock")
    lock = filelock.FileLock(lock_file, timeout=LOCK_WAIT)
    with contextlib.suppress(OSError):  # a file system without locks, or a lock left by a process that was killed
        lock.acquire()
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            lock_file.unlink()
        lock.release()
