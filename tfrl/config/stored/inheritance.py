"""The settings that a new run takes from the one that it starts from."""

import json
from collections.abc import Mapping

from tfrl.common.errors import UsageError
from tfrl.common.types import Json
from tfrl.config.base import Config
from tfrl.config.fields import settings_of
from tfrl.config.stored.agreement import differs
from tfrl.config.stored.encoding import decode_setting, encode_setting, is_missing_here
from tfrl.config.stored.trust import check_trusted

#: With other values, the same weights would mean something else.
_FIXED = (
    "hidden_sizes", "activation", "layer_norm", "image_model", "image_padding", "image_layout", "image_size",
    "normalize_observations", "observation_clip", "critic_keys", "share_network", "sequence_model", "sequence_units",
    "encoder_sizes", "keyed_memory", "action_embedding", "duelling", "action_layer", "invert_gradients", "popart",
    "popart_clip", "reward_scale", "normalize_rewards", "policy", "critic", "encoder", "value_head", "atoms",
    "quantiles", "scale_returns", "critic_sizes", "batch_norm", "weight_norm",
)  # fmt: skip
#: These follow the source unless they are given.
_USUAL = (
    "baseline", "float64_observations", "action_masks", "observation_masks", "action_low", "action_high",
    "episodes_per_trial",
)  # fmt: skip
#: These too, if no `env` is given.
_ENVIRONMENT = (
    "env", "env_kwargs", "env_backend", "wrappers", "max_episode_steps", "keep_time_limit", "repeat_trial_seed",
    "eval_env", "eval_env_kwargs", "spaces",
)  # fmt: skip


def inherited_settings(
    stored: Mapping[str, Json], config_class: type[Config], given: Mapping[str, object], source: str, trust: bool
) -> dict[str, object]:
    """Those of the source's encoded settings that were not `given`, once they have passed the check of trust."""
    known = settings_of(config_class).keys() & stored.keys()
    for name in known & given.keys() & set(_FIXED):
        _check_agrees(name, stored[name], encode_setting(given[name]), source)
    names = (*_FIXED, *_USUAL) if given.get("env") is not None else (*_FIXED, *_USUAL, *_ENVIRONMENT)
    try:
        values = {name: decode_setting(stored[name]) for name in names if name in known and name not in given}
        action_space = (stored.get("spaces") or {}).get("action", {})
        if "low" in action_space:  # the source had no environment, and acts within its dataset's bounds
            bounds = {"action_low": action_space["low"], "action_high": action_space["high"]}
            values |= {name: bound for name, bound in bounds.items() if name in values and values[name] is None}
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        raise UsageError(f"The settings of {source} are damaged ({error}).") from None
    if missing := [name for name, value in values.items() if is_missing_here(value)]:
        raise UsageError(f"The {' and '.join(missing)} of {source} cannot be imported. Give that again.")
    if not trust:
        check_trusted(values, source)
    return values


def _check_agrees(name: str, stored: Json, asked: Json, source: str) -> None:
    is_code_under_another_name = name in ("policy", "critic", "encoder") and None not in (stored, asked)
    if differs(name, stored, asked) and not is_code_under_another_name:
        raise UsageError(
            f"The networks of {source} are for {name}={json.dumps(stored)}, not {json.dumps(asked)}. "
            f"Leave out {name}, which init_from then takes from there."
        )
