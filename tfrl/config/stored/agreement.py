"""Whether some settings can continue a stored run. Both sides are encoded."""

import json
from collections.abc import Mapping

from tfrl.common.errors import UsageError
from tfrl.common.types import Json
from tfrl.config.base import CHANGEABLE_ON_RESUME
from tfrl.config.stored.encoding import is_unimportable


def check_agreement(
    stored: Mapping[str, Json], asked: Mapping[str, Json], run: object, allow_more_envs: bool = False
) -> None:
    """Refuse settings that would change what a stored run learns."""
    differences = [
        f"{name} is {json.dumps(stored[name])} there and {json.dumps(asked[name])} here"
        for name in contradictions(stored, asked, allow_more_envs)
    ]
    if differences:
        raise UsageError(
            f"These settings contradict the run in {run}: {'; '.join(differences)}. "
            "Use the stored values, or start a new run in another folder."
        )


def contradictions(stored: Mapping[str, Json], asked: Mapping[str, Json], allow_more_envs: bool) -> list[str]:
    """The names of the settings that affect learning, and that both sides have with different values.

    `allow_more_envs` lets `num_envs` rise, as it must when a run resumes with more workers.
    """
    names = [name for name in asked if name in stored and name not in CHANGEABLE_ON_RESUME]
    if allow_more_envs and asked["num_envs"] > stored["num_envs"]:
        names.remove("num_envs")
    return [name for name in names if differs(name, stored[name], asked[name])]


def differs(name: str, stored: Json, asked: Json) -> bool:
    """Whether two values differ for certain. Unimportable code might be any code, but it is not the lack of code."""
    if name == "wrappers":
        pairs = zip(stored, asked, strict=False)
        return len(stored) != len(asked) or any(differs("wrapper", *pair) for pair in pairs)
    if not (is_unimportable(stored) or is_unimportable(asked)):
        return bool(stored != asked)
    if name in ("algo", "env", "dataset", "pretrain") and None not in (stored, asked):
        return False
    return _is_no_code(stored) or _is_no_code(asked)


def _is_no_code(value: Json) -> bool:
    is_built_in_choice = isinstance(value, str) and ":" not in value
    return value in (None, {}) or is_built_in_choice
