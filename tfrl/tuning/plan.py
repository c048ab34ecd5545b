"""What a study is to do, checked before its first trial."""

from typing import NamedTuple

from tfrl.common.errors import UsageError
from tfrl.common.types import Json
from tfrl.config.algorithms import ALGORITHMS
from tfrl.config.base import Config
from tfrl.config.stored.encoding import encode_algorithm, encode_setting
from tfrl.envs.workers.shipping import pack_ids
from tfrl.reporting.columns import check_will_be_logged
from tfrl.run.source_run import check_before_starting
from tfrl.tuning.messages import Job
from tfrl.tuning.search import Search, SearchSpace, usual_search

#: Settings that may differ when a study is continued.
_CHANGEABLE = ("verbose", "env_workers", "env_timeout", "env_restarts", "track", "final_export", "keep_checkpoints")


class StudyPlan(NamedTuple):
    job: Job
    space: SearchSpace
    #: That of a trial in which nothing is varied.
    config: Config
    #: The settings that the user gave, with `algo` and any `preset`, as a config file has them.
    given: dict[str, object]

    @property
    def description(self) -> dict[str, Json]:
        """All that must be the same to continue the study."""
        settings = {name: encode_setting(value) for name, value in self.given.items() if name not in _CHANGEABLE}
        return settings | {f"The search of {name}": repr(each) for name, each in self.space.distributions.items()}


def plan_study(
    algo: str | type,
    config_class: type[Config],
    given: dict[str, object],
    preset: str | None,
    search: Search | None,
    callbacks: list[object],
    trust: bool,
) -> StudyPlan:
    config = check_before_starting(config_class, given, preset, trust=trust)
    space = SearchSpace(usual_search(config, given) if search is None else search, config_class)
    if both := space.distributions.keys() & given.keys():
        raise UsageError(f"{min(both)} is both given and searched. Remove one.")
    if search is not None:
        _check_each_value_can_work(space, config_class, given, preset, trust)

    # A trial is scored ten times, the last at its end. It writes no export, which takes as long as a short training.
    defaults: dict[str, object] = {"final_export": False, "keep_checkpoints": 1}
    if config.eval_every is None and config.env is not None:
        defaults["eval_every"] = max(1, config.total_steps // 10)
    settings = defaults | given | {"verbose": 0}
    name = algo if isinstance(algo, str) else encode_algorithm(algo)
    has_own_code = bool(callbacks) or name not in list(ALGORITHMS)
    check_will_be_logged("The study's best_metric", config.best_metric, config, has_own_code)
    ids = [spec for env in (config.env, config.eval_env) if env is not None for spec in pack_ids(env)]
    head = {"algo": name} if preset is None else {"algo": name, "preset": preset}
    return StudyPlan(Job(algo, preset, settings, callbacks, trust, ids), space, config, head | given)


def _check_each_value_can_work(
    space: SearchSpace, config_class: type[Config], given: dict[str, object], preset: str | None, trust: bool
) -> None:
    """Refuse a value that is wrong by itself, and also beside each other value of the search."""
    extremes = space.extremes()
    for own in extremes:
        errors = []
        for other in ({}, *extremes):
            try:
                check_before_starting(config_class, given | other | own, preset, trust=trust)
                break
            except UsageError as error:
                errors.append(error)
        else:
            raise UsageError(f"search: {errors[0]}")
