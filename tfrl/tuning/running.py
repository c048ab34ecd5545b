"""Running a study, and telling the user how it goes."""

import tempfile
from pathlib import Path

import optuna
from optuna.trial import FrozenTrial, TrialState

from tfrl.common.errors import UsageError
from tfrl.common.messages import notice
from tfrl.run.folder import RunFolder
from tfrl.tuning.messages import as_text
from tfrl.tuning.plan import StudyPlan
from tfrl.tuning.pool import run_trials
from tfrl.tuning.storage import finished_trials, open_study, write_best

#: If so many trials have failed in the same way and none has worked, the fault is not in the search.
SAME_FAILURES = 3


def run_study(
    plan: StudyPlan, folder: RunFolder, trials: int, jobs: int
) -> tuple[dict[str, object], float, Path, optuna.Study]:
    """The best trial's settings, its score and its folder, and the study."""
    if folder.holds_run():
        raise UsageError(f"{folder.name} holds a run. Give the study a folder of its own.")
    config = plan.config
    with folder.locked(), open_study(folder.path, plan) as study:
        if not study.trials and (usual := plan.space.params_of(config)):
            study.enqueue_trial(usual)  # so that the best is at least as good as no tuning
        progress = _Progress(plan, folder, study, trials)
        left = max(0, trials - len(finished_trials(study)))
        if config.verbose:
            print(
                f"Tuning {', '.join(plan.space.distributions)} for {config.best_metric}: {left} trials to go.",
                flush=True,
            )
        run_trials(study, plan.job, left, min(jobs, max(left, 1)), progress.ask, progress.on_ending)
        if not study.get_trials(states=[TrialState.COMPLETE]):
            raise UsageError(
                f"No trial has worked. The last one said: {finished_trials(study)[-1].user_attrs['error']}"
            )
        progress.write_best()
    best = study.best_trial
    return plan.space.settings_for(best.params), study.best_value, progress.folder_of(best.number), study


class _Progress:
    def __init__(self, plan: StudyPlan, folder: RunFolder, study: optuna.Study, trials: int) -> None:
        self._plan = plan
        self._folder = folder
        self._study = study
        self._trials = trials
        self._errors: list[str] = []

    def folder_of(self, number: int) -> Path:
        return Path(self._folder.name).expanduser() / f"trial-{number:03d}"

    def ask(self) -> tuple[optuna.Trial, dict[str, object]]:
        trial = self._study.ask(self._plan.space.distributions)
        if (earlier := self.folder_of(trial.number)).exists():  # from a study that was begun again
            earlier.rename(tempfile.mkdtemp(prefix=f"unused-{earlier.name}-", dir=earlier.parent))
        return trial, self._plan.space.settings_for(trial.params) | {"run_dir": str(self.folder_of(trial.number))}

    def on_ending(self, trial: FrozenTrial) -> bool:
        """Returns whether to continue."""
        settings = as_text(self._plan.space.settings_for(trial.params))
        if trial.state is TrialState.FAIL:
            self._errors.append(trial.user_attrs["error"])
            notice(f"Trial {trial.number} failed, with {settings}. {self._errors[-1]}")
            has_worked = bool(self._study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]))
            return has_worked or self._errors.count(self._errors[-1]) < SAME_FAILURES
        if trial.state is TrialState.COMPLETE:
            self.write_best()
        if self._plan.config.verbose:
            outcome = "pruned at" if trial.state is TrialState.PRUNED else "scored"
            done = f"{len(finished_trials(self._study)):>{len(str(self._trials))}} / {self._trials}"
            best = f"best {self._study.best_value:.6g}"
            print(f"{done}  trial {trial.number} {outcome} {trial.value:.6g} ({best})  {settings}", flush=True)
        return True

    def write_best(self) -> None:
        best = self._plan.space.settings_for(self._study.best_trial.params)
        write_best(self._folder.path / "best.toml", self._plan.given | best)
