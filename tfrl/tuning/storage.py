"""A study's folder: Optuna's database, and the best settings as a config file."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path

import optuna
import tomli_w
from optuna.trial import TrialState

from tfrl.common.errors import UsageError
from tfrl.common.files import replacing
from tfrl.config.stored.agreement import differs
from tfrl.config.stored.encoding import encode_setting, is_unimportable
from tfrl.tuning.plan import StudyPlan

DATABASE = "study.db"
STUDY_NAME = "tfrl"
#: Trials are neither pruned nor guided until this many have finished.
STARTUP_TRIALS = 5
#: A trial is not pruned before this stage of 10.
WARM_UP_STAGES = 3


@contextlib.contextmanager
def open_study(folder: Path, plan: StudyPlan) -> Iterator[optuna.Study]:
    """The study in a folder, or a new one. Trials that a kill has cut short are queued again."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        path = folder / DATABASE
        # A path can hold characters that a URL would read otherwise.
        engine = {"creator": lambda: sqlite3.connect(path, check_same_thread=False)}
        storage = optuna.storages.RDBStorage(f"sqlite:///{DATABASE}", engine_kwargs=engine)
        study = _load_or_create(storage, plan)
        if not study.get_trials(states=[TrialState.COMPLETE]):  # nothing is lost by starting again with other settings
            if study.user_attrs.get("tfrl") != plan.description:
                optuna.delete_study(study_name=STUDY_NAME, storage=storage)
                study = _load_or_create(storage, plan)
            study.set_user_attr("tfrl", plan.description)
        _check_same_study(study, plan, folder)
        # With the same seed, a resumed study would try the same settings again.
        study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=STARTUP_TRIALS, seed=(plan.config.seed + len(study.trials)) % 2**32, constant_liar=True
        )
        for trial in study.get_trials(states=[TrialState.RUNNING]):
            study.tell(trial.number, state=TrialState.FAIL)
            study.enqueue_trial(trial.params)
        yield study
    finally:
        optuna.logging.set_verbosity(verbosity)


def finished_trials(study: optuna.Study) -> list[optuna.trial.FrozenTrial]:
    """Those that ran to an end of their own, be that an error."""
    trials = study.get_trials(deepcopy=False)
    scored = (TrialState.COMPLETE, TrialState.PRUNED)
    return [trial for trial in trials if trial.state in scored or "error" in trial.user_attrs]


def write_best(path: Path, settings: Mapping[str, object]) -> None:
    """Code that has no importable name becomes text that `train` refuses, until a flag gives it."""
    table = {}
    for name, value in settings.items():
        encoded = encode_setting(value)
        if is_unimportable(encoded):
            table[name] = f"<give {name} again>"
        elif isinstance(encoded, dict):
            text = json.dumps(value if name.endswith("kwargs") else encoded, default=encode_setting)
            table[name] = text if "null" in text else json.loads(text)  # TOML has no null, and a setting takes JSON
        else:
            table[name] = "none" if encoded is None else encoded
    with replacing(path) as file:
        tomli_w.dump(table, file)


def _load_or_create(storage: optuna.storages.BaseStorage, plan: StudyPlan) -> optuna.Study:
    return optuna.create_study(
        storage=storage,
        study_name=STUDY_NAME,
        direction="maximize" if plan.config.best_mode == "max" else "minimize",
        pruner=optuna.pruners.MedianPruner(STARTUP_TRIALS, WARM_UP_STAGES),
        load_if_exists=True,
    )


def _check_same_study(study: optuna.Study, plan: StudyPlan, folder: Path) -> None:
    description = plan.description
    stored = study.user_attrs.get("tfrl", {})
    for name in sorted(stored.keys() | description.keys()):
        if differs(name, stored.get(name), description.get(name)):
            raise UsageError(
                f"{name} is {json.dumps(stored.get(name))} in the study in {folder}, and "
                f"{json.dumps(description.get(name))} here. Use the stored value, or start a study in another folder."
            )
