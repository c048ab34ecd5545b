"""Which names in a stored run may be imported without the user's consent. Nothing here imports them."""

import re
from collections.abc import Iterator, Mapping

from tfrl.common.errors import UsageError
from tfrl.config.packages import PACKAGES

#: tfrl's own parts, by the setting that takes them. Other names in the same modules are not trusted.
_OWN_PARTS = {
    "algo": r"tfrl(\.algorithms\.\w+)?:(VPG|NPG|TRPO|PPO|DDPG|CDQ|TD3|SAC|XQC|DQN|IQL)",
    "env": r"tfrl\.tasks\.\w+:(BernoulliBandit|GaussianBandit|TabularMDP|BitFlipping|Skills)|tfrl:tfrl/\w+-v\d+",
    "baseline": r"tfrl\.algorithms\.baselines:(Linear|Zero)Baseline",
    "replay_buffer": r"tfrl(\.data\.replay)?:ReplayBuffer",
}
_OPTIMIZER = r"keras(\.src)?\.optimizers(\.schedules|\.[a-z]\w*)?:[A-Z][A-Za-z]*|tfrl\.distributed(\.mpi_adam)?:MpiAdam"
_SAFE_NAMES = _OWN_PARTS | {"eval_env": _OWN_PARTS["env"], "optimizer": _OPTIMIZER, "critic_optimizer": _OPTIMIZER}
#: The settings of tfrl's own algorithms that can name code.
CODE_SETTINGS = (*_SAFE_NAMES, "wrappers", "policy", "critic", "encoder", "sequence_model", "action_noise")
#: How Keras marks plain data within a serialised optimizer.
_KERAS_DATA = ("__tuple__", "__numpy__", "__tensor__")


def untrusted_names(settings: Mapping[str, object]) -> dict[str, list[str]]:
    """For each setting that has some, the names that opening a run with these `settings` would import or call."""
    untrusted = {}
    for setting in CODE_SETTINGS:
        if names := [name for name in _names_in(settings.get(setting)) if not _is_safe(setting, name)]:
            untrusted[setting] = names
    return untrusted


def check_trust_argument(trust: object) -> None:
    """Text such as "false" must not count as consent."""
    if not isinstance(trust, bool):
        raise UsageError(f"trust must be True or False, not {trust!r}.")


def check_trusted(settings: Mapping[str, object], run: object) -> None:
    """Refuse stored `settings` that would run code of their own choosing."""
    if untrusted := untrusted_names(settings):
        listed = "; ".join(f"{setting} is {', '.join(map(repr, names))}" for setting, names in untrusted.items())
        raise UsageError(
            f"Opening {run} would import and run code that it names: {listed}. If you trust the run, add --trust or "
            "trust=True. The train command, tfrl.load and a new trainer can also be given each of those settings again."
        )


def _names_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        # Gymnasium's bridges to the old gym import whatever their keywords name.
        if ":" in value or value.strip().startswith("GymV"):
            yield value.strip()
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _names_in(item)
    elif isinstance(value, dict):
        yield from _serialized_classes(value)


def _serialized_classes(value: object) -> Iterator[str]:
    """What Keras would look up to deserialise `value`."""
    if isinstance(value, dict):
        is_data = value.get("class_name") in _KERAS_DATA and "module" not in value
        if value.keys() & {"class_name", "module"} and not is_data:
            yield f"{value.get('module')}:{value.get('class_name')}"
            if value.get("registered_name") not in (None, value.get("class_name"), "tfrl>MpiAdam"):
                yield str(value["registered_name"])
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _serialized_classes(item)


def _is_safe(setting: str, name: str) -> bool:
    if setting in _SAFE_NAMES and re.fullmatch(_SAFE_NAMES[setting], name):
        return True
    module, _, env_id = name.partition(":")
    is_an_id = setting in ("env", "eval_env") and re.fullmatch(
        r"[\w/-]+-v\d+", env_id
    )  # and so not an attribute of the module
    return bool(is_an_id) and any(module in (package.module, package.top_level) for package in PACKAGES)
