"""The sections of format 1, as those of the present format. Its weights keep their names until a trainer is known."""

from collections.abc import Callable, Collection

import numpy as np

from tfrl.common.types import Json, State
from tfrl.config.stored.migrations import upgrade_settings
from tfrl.envs.images import VECTOR
from tfrl.run.manifest import may_be_image
from tfrl.run.registry import Sections

#: The attributes of the off-policy family that have another name now.
_RENAMED_OFF_POLICY = {
    "_updates": "_update_count",
    "_noise_sigma": "_parameter_noise_sigma",
    "_reference": "_reference_batch",
}


def read_format_1(read_member: Callable[[str], State], names: Collection[str]) -> Sections:
    """At least the sections with these `names`, from the members `manifest`, `model`, `training` and `replay`."""
    manifest = read_member("manifest")
    manifest["settings"] = upgrade_settings(manifest["settings"], 1)
    for part in manifest["spaces"]["observations"].values():
        if (layout := _image_layout(part)) != VECTOR:
            part["image_layout"] = layout
    run = {"steps": manifest["steps"], "iterations": manifest["iterations"]}
    sections = {"manifest": manifest, "run": run}
    renamed = _RENAMED_OFF_POLICY if "buffer_size" in manifest["settings"] else {}
    if "weights" in names:
        model = read_member("model")
        sections |= {
            "weights": {"values": _with_keys(model["weights"], renamed), "frozen": []},
            "baseline": model["objects"],
        }
    if "optimizers" in names:
        training = read_member("training")
        sections |= _training_sections(training, renamed)
        run |= training["marks"]
    if "replay" in names:
        sections["replay"] = read_member("replay")
    return sections


def _training_sections(training: State, renamed: dict[str, str]) -> Sections:
    logbook = training["logbook"]
    logbook["episodes"] = logbook.pop("outcomes")
    return {
        "optimizers": {name: stored | {"schedule": None} for name, stored in training["optimizers"].items()},
        "logbook": logbook,
        "episodes": [_episode(environment) for environment in training["environments"]],
        "exploration": [environment.get("exploration") for environment in training["environments"]],
        "attributes": [_with_keys(attributes, renamed) for attributes in training["attributes"]],
        "global_generators": [None],
    }


def _with_keys(entries: dict[str, State], renamed: dict[str, str]) -> dict[str, State]:
    return {renamed.get(name, name): value for name, value in entries.items()}


def _episode(environment: State) -> State:
    log = environment["log"]
    unknown = {"checksums": np.full(log["length"], -1), "rewards": np.full(log["length"], np.nan)}
    pieces = [{"actions": actions} | unknown for actions in log["actions"]]
    return {
        "log": log | {"pieces": pieces, "attributes": {}, "changes": [], "awaits_reset": False},
        "episode_steps": log["length"],
        "attributes": {},
        "observation": environment["shown"],
        "memory": environment["memory"],
    }


def _image_layout(part: Json) -> str:
    """The axes as format 1 read them."""
    shape = part["shape"]
    if not may_be_image(part) or len(shape) > 4 or sorted(shape)[-2] < 3:
        return VECTOR
    if len(shape) == 3:
        return "chw" if shape[0] < min(shape[1:]) else "hwc"
    return "hw" if len(shape) == 2 else "chwc"
