"""Spaces as JSON data, which does not depend on Gymnasium's version."""

import numpy as np
from gymnasium import Space, spaces

from tfrl.common.errors import UsageError
from tfrl.common.types import Json
from tfrl.envs.bounds import float32_bounds
from tfrl.envs.spaces import Layout, Part
from tfrl.envs.task import Task

#: For `observations` and for `actions`, what networks depend on in each part, by its name.
Description = dict[str, dict[str, Json]]


def describe_spaces(task: Task) -> Description:
    return {"observations": describe_parts(task.observations), "actions": describe_parts(task.actions, is_action=True)}


def describe_parts(layout: Layout, is_action: bool = False) -> dict[str, Json]:
    return {part.name: _describe_part(part, is_action) for part in layout.parts}


def check_spaces_match(theirs: Description, ours: Description, source: str) -> None:
    """Refuse spaces that the same networks cannot serve. The width of a float makes no difference."""
    for role, their_parts in theirs.items():
        our_parts = ours[role]
        if list(their_parts) != list(our_parts):
            raise _mismatch(source, f"its {role} have the parts {list(their_parts)}", list(our_parts))
        for name in our_parts:
            their_part = _comparable(their_parts[name])
            our_part = _comparable(our_parts[name])
            if their_part != our_part:
                raise _mismatch(source, f"its {name} is {_in_words(their_part)}", _in_words(our_part))


def encode_space(space: Space) -> Json:
    """All of a space that tfrl supports, for `decode_space`."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [[key, encode_space(inner)] for key, inner in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": list(map(encode_space, space.spaces))}
    common = {"shape": list(space.shape or ()), "dtype": str(space.dtype)}
    if isinstance(space, spaces.Box):
        return {"type": "Box", "low": _encode_bound(space.low), "high": _encode_bound(space.high)} | common
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()} | common
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary"} | common
    raise UsageError(f"tfrl cannot store the space {space}.")


def decode_space(data: Json) -> Space:
    match data:
        case {"type": "Dict", "spaces": items}:
            return spaces.Dict([(key, decode_space(inner)) for key, inner in items])
        case {"type": "Tuple", "spaces": items}:
            return spaces.Tuple(map(decode_space, items))
        case {"type": "Box", "low": low, "high": high, "shape": shape, "dtype": dtype}:
            bounds = [np.resize(np.array(bound, dtype), shape) for bound in (low, high)]
            return spaces.Box(bounds[0], bounds[1], tuple(shape), np.dtype(dtype).type)
        case {"type": "Discrete", "n": n, "start": start}:
            return spaces.Discrete(n, start=start)
        case {"type": "MultiDiscrete", "nvec": counts, "start": start, "dtype": dtype}:
            return spaces.MultiDiscrete(counts, dtype, start=start)
        case {"type": "MultiBinary", "shape": shape}:
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    raise UsageError(f"{data!r} is not a space as tfrl stores it.")


def _encode_bound(bound: np.ndarray) -> list[Json]:
    """Its flat values, or just one where they are all the same. JSON has no infinity, so that is text."""
    values = bound.ravel()[:1] if np.all(bound == bound.ravel()[0]) else bound.ravel()
    return [str(value) if np.isinf(value) else value for value in values.tolist()]


def _describe_part(part: Part, is_action: bool) -> dict[str, Json]:
    described: dict[str, Json] = {"shape": list(part.shape), "dtype": str(part.env_dtype)}
    if part.is_discrete:
        described |= {"counts": part.counts.tolist(), "starts": part.starts.tolist()}
    elif is_action:
        described["bounds"] = [bound.tolist() for bound in float32_bounds(part.box)]
    elif part.is_image:
        described["image_layout"] = part.image_layout
    return described


def _comparable(part: dict[str, Json]) -> dict[str, Json]:
    comparable = part | {"dtype": "float" if part["dtype"].startswith("float") else "integer"}
    if "bounds" in part:  # a float64 bound and its float32 form can round inward to neighbouring numbers
        comparable["bounds"] = [[float(f"{value:.6g}") for value in bound] for bound in part["bounds"]]
    return comparable


def _in_words(part: dict[str, Json]) -> str:
    if "counts" in part:
        return f"choices among {part['counts']} values from {part['starts']}"
    kind = f"a {part['image_layout']} image" if "image_layout" in part else f"{part['dtype']}s"
    bounds = " from {} to {}".format(*part["bounds"]) if "bounds" in part else ""
    return f"{kind} of shape {tuple(part['shape'])}{bounds}"


def _mismatch(source: str, theirs: str, ours: object) -> UsageError:
    return UsageError(f"{source} has other spaces than this trainer: {theirs}, and here that is {ours}.")
