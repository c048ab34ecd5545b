"""Settings of older formats, brought up to the present one. `tfrl.run.migrations` does the same for checkpoints."""

from collections.abc import Mapping

from tfrl.common.errors import UsageError
from tfrl.common.types import Json
from tfrl.config.limits import MAX_BATCH_STEPS

#: The version of `config.json` and of checkpoints, which change together.
FORMAT_VERSION = 2
#: Later settings that do nothing unless they are given.
OPT_IN_SETTINGS: dict[str, Json] = {
    "eval_env": None,
    "eval_env_kwargs": {},
    "best_metric": "eval/mean_return",
    "best_mode": "max",
    "video_every": 0,
    "track": None,
    "final_export": True,
    "init_from": None,
    "pretrain": None,
    "pretrain_epochs": None,
    "dataset": None,
    "final_lr_fraction": 0.0,
    "n_step": 1,
    "prioritized_replay": False,
    "priority_exponent": 0.6,
    "importance_exponent": 0.4,
    "value_head": "scalar",
    "atoms": 101,
    "quantiles": 25,
    "dropped_quantiles": None,
    "pessimism": 1.0,
    "scale_returns": False,
    "critic_sizes": None,
    "munchausen": False,
    "munchausen_temperature": 0.03,
    "munchausen_weight": 0.9,
    "sequence_model": None,
    "sequence_units": 64,
    "encoder_sizes": [],
    "episodes_per_trial": None,
    "repeat_trial_seed": True,
    "sequence_length": 32,
    "burn_in": 8,
    "memory_lr_fraction": 1.0,
}
#: Settings that older runs lack, with the values under which they behave as they did.
LATER_SETTINGS: dict[str, Json] = OPT_IN_SETTINGS | {
    "eval_seed": None,
    "cloning_steps": None,
    "saturation_penalty": 0.0,
    "check_env": False,
    "restore_episodes": True,
    "float64_observations": False,
    "image_layout": None,
    "image_padding": None,
    "env_backend": "gymnasium",
    "env_workers": 0,
    "env_timeout": None,
    "env_restarts": 0,
    "observation_masks": False,
    "critic_keys": [],
    "whole_episodes": False,
    "overlap_updates": False,
}
#: Where the modules that format 1 can name are now.
_MOVED_MODULES = {
    "tfrl.envs.bandits": "tfrl.tasks.bandits",
    "tfrl.envs.bit_flipping": "tfrl.tasks.bit_flipping",
    "tfrl.envs.skills": "tfrl.tasks.skills",
    "tfrl.envs.tabular_mdp": "tfrl.tasks.tabular_mdp",
    "tfrl.experience.noise": "tfrl.acting.noise",
    "tfrl.experience.replay": "tfrl.data.replay",
}


def check_not_newer(version: int, path: object) -> None:
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{path} has the newer format {version}, and this tfrl reads up to {FORMAT_VERSION}. Upgrade tfrl."
        )


def upgrade_settings(settings: Mapping[str, Json], version: int) -> dict[str, Json]:
    """Encoded settings of some format, with the meaning that they had then."""
    settings = dict(settings)
    if version < 2:
        settings = {name: _with_present_module(value) for name, value in settings.items()}
        if settings.get("normalize_observations") is False:
            settings["observation_clip"] = None  # it applied only to standardised observations
        if settings.get("image_model") == "small":
            settings["image_padding"] = "valid"
        if isinstance(settings.get("batch_size"), int):
            settings["batch_size"] = min(settings["batch_size"], MAX_BATCH_STEPS)
    return settings


def _with_present_module(value: Json) -> Json:
    if not isinstance(value, str):
        return value
    module, colon, name = value.partition(":")
    return _MOVED_MODULES.get(module, module) + colon + name
