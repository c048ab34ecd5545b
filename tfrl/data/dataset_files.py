"""Datasets on disk: tfrl's `.npz` files, and Minari's. Neither is read with pickle."""

import importlib.util
import json
import re
import urllib.parse
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space

from tfrl.common.errors import UsageError, suggestion
from tfrl.common.files import make_folder, replacing
from tfrl.common.types import NamedArrays, Nested
from tfrl.data.nested_arrays import map_leaves
from tfrl.envs.space_descriptions import decode_space, encode_space

#: The arguments of `Dataset` that are arrays, and those that are spaces, which a file holds as JSON text.
FIELDS = (
    "observations", "actions", "rewards", "terminated", "truncated", "next_observations", "action_masks",
    "next_action_masks",
)  # fmt: skip
_SPACES = ("observation_space", "action_space")
#: What D4RL and Minari call the ends of episodes.
_SYNONYMS = {
    "terminals": "terminated",
    "terminations": "terminated",
    "timeouts": "truncated",
    "truncations": "truncated",
}


def write_dataset(path: Path, fields: Mapping[str, Nested], *spaces: Space | None) -> None:
    """An entry of a dict is named as `observations/price`, and one of a tuple as `observations/#0`."""
    if path.suffix.lower() != ".npz":
        raise UsageError(f"A dataset's name must end in .npz, not {path.name!r}.")
    arrays: dict[str, Any] = {name: array for field, value in fields.items() for name, array in _members(field, value)}
    arrays |= {
        name: json.dumps(encode_space(space)) for name, space in zip(_SPACES, spaces, strict=True) if space is not None
    }
    make_folder(path.parent)
    with replacing(path) as file:
        np.savez(file, **arrays)


def read_dataset(name: str) -> dict[str, Any]:
    """The arguments of `Dataset`."""
    path = Path(name).expanduser()
    if path.is_file():
        return _read_npz(path)
    if (path / "data" / "metadata.json").is_file() or (re.fullmatch(r"[\w/-]+-v\d+", name) and not path.exists()):
        return _read_minari(name, path)
    cause = "is a folder that holds no Minari dataset" if path.is_dir() else "does not exist"
    raise UsageError(f"The dataset {name} {cause}. Give an .npz file, or a Minari id such as mujoco/hopper/medium-v0.")


def _members(name: str, value: Nested) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _members(f"{name}/{urllib.parse.quote(str(key), safe='')}", inner)
    elif isinstance(value, tuple):
        for index, inner in enumerate(value):
            yield from _members(f"{name}/#{index}", inner)
    else:
        yield name, value


def _nested(members: NamedArrays) -> Nested:
    """The inverse of `_members`, for names from which the common start is removed."""
    if "" in members:
        return members[""]
    groups: dict[str, NamedArrays] = {}
    for name, array in members.items():
        key, _, rest = name.partition("/")
        groups.setdefault(key, {})[rest] = array
    if groups.keys() == {f"#{index}" for index in range(len(groups))}:
        return tuple(_nested(groups[f"#{index}"]) for index in range(len(groups)))
    return {urllib.parse.unquote(key): _nested(inner) for key, inner in groups.items()}


def _read_npz(path: Path) -> dict[str, Any]:
    if not zipfile.is_zipfile(path):
        raise UsageError(
            f"{path} is not an .npz file. Read it yourself, make a tfrl.Dataset of its columns, and save that."
        )
    try:
        with np.load(path, allow_pickle=False) as archive:
            stored = _nested(dict(archive)) if len(archive) else {}
        spaces = {name: decode_space(json.loads(str(stored.pop(name)))) for name in _SPACES if name in stored}
    except (ValueError, TypeError, OSError, EOFError, zipfile.BadZipFile) as error:
        raise UsageError(f"Cannot read {path}, which must hold only arrays of numbers ({error}).") from None
    fields = {}
    for name, value in stored.items():
        field = _SYNONYMS.get(name, name)
        if field in fields:
            raise UsageError(f"{path} has {field} twice, the second time as {name}. Remove one.")
        if name in ("done", "dones"):
            raise UsageError(f"{path} has {name}, which leaves open why episodes ended. Give terminated and truncated.")
        if field not in (*FIELDS, "infos", "metadata"):
            raise UsageError(f"{path} has an array {name!r}, which no dataset has.{suggestion(name, FIELDS)}")
        fields[field] = value
    if missing := [name for name in ("observations", "actions") if name not in fields]:
        raise UsageError(f"{path} has no {' or '.join(missing)}.")
    return {name: fields[name] for name in FIELDS if name in fields} | spaces


def _read_minari(name: str, path: Path) -> dict[str, Any]:
    if importlib.util.find_spec("minari") is None:
        raise UsageError(f'The dataset {name} needs a package that is not installed. Run: pip install "minari[hdf5]"')
    import minari

    data = (path if path.exists() else minari.storage.get_dataset_path(name)) / "data"
    try:
        metadata = json.loads((data / "metadata.json").read_bytes())
    except FileNotFoundError:
        raise UsageError(f"There is no Minari dataset {name} on this machine. Run: minari download {name}") from None
    except ValueError as error:
        raise UsageError(f"The metadata of {name} is damaged ({error}).") from None
    if not (isinstance(metadata, dict) and all(metadata.get(space) for space in _SPACES)):
        raise UsageError(f"{name} does not state its spaces, so Minari would run the code that it names to find them.")
    source = minari.MinariDataset(data)
    episodes = list(map(_minari_episode, source.iterate_episodes()))
    if not episodes:
        raise UsageError(f"The dataset {name} has no steps.")
    fields = map_leaves(lambda *arrays: np.concatenate(arrays), *episodes)
    return dict(fields, observation_space=source.observation_space, action_space=source.action_space)


def _minari_episode(episode: Any) -> dict[str, Nested]:
    """Minari keeps each episode's final observation, and the `info` of its reset."""
    terminated = np.asarray(episode.terminations, bool)
    truncated = np.array(episode.truncations, bool)
    truncated[-1] |= ~terminated[-1]
    fields = {
        "observations": map_leaves(lambda array: array[:-1], episode.observations),
        "next_observations": map_leaves(lambda array: array[1:], episode.observations),
        "actions": episode.actions,
        "rewards": episode.rewards,
        "terminated": terminated,
        "truncated": truncated,
    }
    masks = (episode.infos or {}).get("action_mask")
    if isinstance(masks, np.ndarray) and len(masks) == len(terminated) + 1:
        fields |= {"action_masks": masks[:-1], "next_action_masks": masks[1:]}
    return fields
