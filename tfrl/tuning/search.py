"""What a study varies: each algorithm's usual search space, or the user's own."""

import json
from collections.abc import Mapping
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from tfrl.common.errors import UsageError, suggestion
from tfrl.config.base import CHANGEABLE_ON_RESUME, Config
from tfrl.config.fields import Setting, canonical, settings_of
from tfrl.config.off_policy import DDPGConfig, DQNConfig, OffPolicyConfig, SACConfig, XQCConfig
from tfrl.config.offline import IQLConfig
from tfrl.config.on_policy import NPGConfig, OnPolicyConfig, PPOConfig, VPGConfig
from tfrl.config.resolve import unknown_setting
from tfrl.config.stored.encoding import encode_setting, is_unimportable

#: For each setting, a list of choices, or a dict of `low` and `high` with an optional `log` or `step`.
Search = Mapping[str, object]


def _log_range(low: float, high: float) -> dict[str, object]:
    return {"low": low, "high": high, "log": True}


_USUAL: dict[type, dict[str, object]] = {
    Config: {
        "learning_rate": _log_range(1e-4, 3e-3),
        "gamma": [0.9, 0.95, 0.98, 0.99, 0.995, 0.999],
        "hidden_sizes": [[64, 64], [128, 128], [256, 256]],
    },
    OnPolicyConfig: {"rollout_steps": [64, 128, 256, 512], "gae_lambda": [0.8, 0.9, 0.95, 0.98]},
    VPGConfig: {"learning_rate": _log_range(3e-4, 3e-2), "ent_coef": [0.0, 0.001, 0.01]},
    PPOConfig: {
        "batch_size": [128, 256, 512],
        "update_epochs": [5, 10, 20],
        "clip_range": [0.1, 0.2, 0.3],
        "ent_coef": [0.0, 0.001, 0.01],
    },
    NPGConfig: {"target_kl": _log_range(0.002, 0.05), "cg_iters": [10, 15, 25]},
    OffPolicyConfig: {"batch_size": [64, 128, 256], "tau": _log_range(0.002, 0.05)},
    DDPGConfig: {"action_noise_scale": [0.05, 0.1, 0.2, 0.4]},
    SACConfig: {"initial_temperature": [0.02, 0.2, 1.0]},
    XQCConfig: {"initial_temperature": [0.003, 0.01, 0.03], "n_step": [1, 2, 3]},
    DQNConfig: {"final_epsilon": [0.01, 0.05, 0.1], "epsilon_fraction": [0.05, 0.2, 0.5]},
    IQLConfig: {"expectile": [0.6, 0.7, 0.8, 0.9], "advantage_weight": _log_range(0.5, 10)},
}


class SearchSpace:
    """Optuna stores only plain choices, so one such as `[64, 64]` stands there as JSON text."""

    def __init__(self, search: Search, config_class: type[Config]) -> None:
        if not isinstance(search, Mapping) or not search:
            raise UsageError("The search is empty. Give it a setting, as in `gamma = [0.9, 0.99]`.")
        self._known = settings_of(config_class)
        self.distributions: dict[str, BaseDistribution] = {}
        self._decoded: dict[tuple[str, object], object] = {}
        for key, entry in search.items():
            name = canonical(str(key))
            if name not in self._known:
                raise UsageError(f"search: {unknown_setting(name, self._known)}")
            if name in CHANGEABLE_ON_RESUME:
                raise UsageError(f"search: {name} cannot be searched, since every trial must be measured alike.")
            try:
                self.distributions[name] = self._distribution(self._known[name], entry)
            except ValueError as error:
                raise UsageError(f"search: {name}: {error}") from None

    def settings_for(self, params: Mapping[str, object]) -> dict[str, object]:
        """A study's file could name any code among its `params`, so they must be within the space."""
        for name, value in params.items():
            if not self._holds(name, value):
                raise UsageError(f"The study has a trial with {name}={value!r}, which is outside the search.")
        return {name: self._decoded.get((name, value), value) for name, value in params.items()}

    def extremes(self) -> list[dict[str, object]]:
        """Every choice, and both ends of every range, each by itself."""
        return [self.settings_for({name: value}) for name in self.distributions for value in self._listed(name)]

    def params_of(self, config: Config) -> dict[str, object] | None:
        """A config's own values, if all are within the space."""
        params = {name: self._plain(getattr(config, name)) for name in self.distributions}
        has_steps = any(getattr(each, "step", None) not in (None, 1) for each in self.distributions.values())
        return params if not has_steps and all(map(self._holds, params, params.values())) else None

    def _holds(self, name: str, value: object) -> bool:
        if name not in self.distributions:
            return False
        if isinstance(self.distributions[name], CategoricalDistribution):
            return value in self._listed(name)
        low, high = self._listed(name)
        return isinstance(value, int | float) and bool(low <= value <= high)

    def _listed(self, name: str) -> list[Any]:
        distribution: Any = self.distributions[name]
        is_choice = isinstance(distribution, CategoricalDistribution)
        return list(distribution.choices) if is_choice else [distribution.low, distribution.high]

    def _distribution(self, setting: Setting, entry: object) -> BaseDistribution:
        if isinstance(entry, Mapping):
            return _range(setting, {canonical(str(key)): value for key, value in entry.items()})
        if not isinstance(entry, list | tuple):
            raise UsageError("give a list of choices, or a range such as {low = 1e-4, high = 1e-2, log = true}.")
        if not entry:
            raise UsageError("its list of choices is empty.")
        values = [setting.read(choice) for choice in entry]
        if any(is_unimportable(encode_setting(value)) for value in values):
            raise UsageError("a study stores its choices, so give code as module:name.")
        choices = list(map(self._plain, values))
        self._decoded |= {(setting.name, choice): value for choice, value in zip(choices, values, strict=True)}
        return CategoricalDistribution(list(dict.fromkeys(choices)))

    @staticmethod
    def _plain(value: object) -> Any:
        encoded = encode_setting(value)
        return json.dumps(encoded) if isinstance(encoded, list | dict) else encoded


def usual_search(config: Config, fixed: Mapping[str, object]) -> dict[str, object]:
    """The algorithm's space, widened to hold the config's own values, without what is `fixed` or has no effect."""
    known = settings_of(type(config))
    search = {name: entry for base in reversed(type(config).__mro__) for name, entry in _USUAL.get(base, {}).items()}
    usable: dict[str, object] = {}
    for name, entry in search.items():
        needs = known[name].needs
        is_inherited = name == "hidden_sizes" and config.init_from is not None
        if name in fixed or is_inherited or (needs and not needs.holds(config)):
            continue
        own = getattr(config, name)
        if isinstance(entry, dict):
            usable[name] = entry | {"low": min(entry["low"], own or entry["low"]), "high": max(entry["high"], own)}
        elif isinstance(entry, list):
            usable[name] = [*entry, own]
    return usable


def _range(setting: Setting, entry: dict[str, object]) -> BaseDistribution:
    keys = ("low", "high", "log", "step")
    if unknown := entry.keys() - set(keys):
        raise UsageError(f"a range has no {min(unknown)!r}.{suggestion(min(unknown), keys)}")
    if setting.kind not in (int, float):
        raise UsageError("it is no number, so give a list of choices.")
    if not {"low", "high"} <= entry.keys():
        raise UsageError("a range needs low and high.")
    low = setting.read(entry["low"])
    high = setting.read(entry["high"])
    if low is None or high is None or low >= high:
        raise UsageError(f"the range from {low} to {high} is empty. low must be below high.")
    is_log = Setting("log", bool, optional=False, default=False).read(entry.get("log", False))
    step = Setting("step", setting.kind, optional=True, default=None, above=0).read(entry.get("step"))
    if setting.kind is int:
        return IntDistribution(low, high, log=is_log, step=step or 1)
    return FloatDistribution(low, high, log=is_log, step=step)
