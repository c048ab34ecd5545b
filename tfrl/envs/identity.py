"""What a made environment says about itself, so that a run does not resume on another one."""

import hashlib
import json
from collections.abc import Mapping

import numpy as np

from tfrl.common.errors import UsageError
from tfrl.envs.kinds import AnyEnv
from tfrl.envs.limits import time_limit

#: Wrappers that change nothing that a policy sees, or that are described by the time limit.
_PASSIVE_WRAPPERS = (
    "HumanRendering", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "RecordVideo",
    "RenderCollection", "TimeLimit",
)  # fmt: skip


def describe_env(env: AnyEnv, env_kwargs: Mapping[str, object]) -> dict[str, object]:
    """The id, keywords, time limit and wrappers of an environment, as far as they are known, as JSON data."""
    description: dict[str, object] = {"max_episode_steps": time_limit(env)}
    keywords = dict(env_kwargs)
    if (spec := getattr(env, "spec", None)) is not None:
        description["id"] = spec.id
        description["wrappers"] = [
            [wrapper.name, _comparable(wrapper.kwargs)]
            for wrapper in spec.additional_wrappers
            if wrapper.name not in _PASSIVE_WRAPPERS
        ]
        keywords |= spec.kwargs
    for incidental in ("render_mode", "num_envs", "vectorization_mode"):
        keywords.pop(incidental, None)
    return description | {"kwargs": _comparable(keywords)}


def check_same_env(stored: Mapping[str, object], ours: Mapping[str, object], run: object) -> None:
    differences = [
        f"{name} is {json.dumps(stored.get(name))} there and {json.dumps(ours.get(name))} here"
        for name in sorted(stored.keys() | ours.keys())
        if json.dumps(stored.get(name), sort_keys=True) != json.dumps(ours.get(name), sort_keys=True)
    ]
    if differences:
        raise UsageError(
            f"{run} was trained on another environment: {'; '.join(differences)}. "
            "Make it as it was then or, if the difference is intended, set check_env=False (--no-check-env)."
        )


def _comparable(value: object) -> object:
    """Data stands for itself, an array for its hash, and any other object for nothing."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping):
        return {str(key): _comparable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_comparable(item) for item in value]
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return f"array {hashlib.sha256(value.tobytes()).hexdigest()[:16]}"
    return value if isinstance(value, bool | int | float | str) else None
