"""`tfrl.tune_hyperparameters`."""

import dataclasses
import importlib.util
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tfrl.common.errors import UsageError, suggestion
from tfrl.config.algorithms import ALGORITHMS
from tfrl.config.base import Config
from tfrl.config.fields import canonical, read_count
from tfrl.config.limits import MAX_ENV_WORKERS, MAX_REPEATS
from tfrl.config.resolve import read_settings
from tfrl.config.toml_file import read_config_file
from tfrl.distributed.launch import launched_size
from tfrl.envs.kinds import EnvLike
from tfrl.loading import find_trainer_class
from tfrl.run.folder import RunFolder
from tfrl.tuning.messages import as_text

if TYPE_CHECKING:
    import optuna


@dataclasses.dataclass(frozen=True, repr=False)
class Tuning:
    """What `tfrl.tune_hyperparameters` returns. Train again with `tfrl.PPO(env, **tuning.best_settings)`."""

    #: The best trial's values of the settings that were searched.
    best_settings: dict[str, object]
    best_score: float
    #: That trial's run folder.
    best_run: Path
    #: For Optuna's own tables and plots.
    study: "optuna.Study"

    def __repr__(self) -> str:
        return f"The best score is {self.best_score:.6g}, from {self.best_run.name}, with {as_text(self.best_settings)}"


def tune_hyperparameters(
    algo: str | type,
    env: EnvLike | None = None,
    *,
    run_dir: str | Path,
    trials: int = 30,
    search: Mapping[str, object] | str | Path | None = None,
    jobs: int = 1,
    preset: str | None = None,
    callbacks: Iterable[object] = (),
    trust: bool = False,
    **settings: object,
) -> Tuning:
    """Search for the settings with the best last value of `best_metric`. The same call continues a study.

        tuning = tfrl.tune_hyperparameters("ppo", "Pendulum-v1", trials=20, run_dir="study", total_steps=100_000)

    Args:
        algo: A name as for `--algo`, or a trainer's class.
        env: As for a trainer.
        run_dir: The study's folder. It gets a run for each trial, Optuna's `study.db`, and `best.toml`.
        trials: How many there are to be, with those of earlier calls.
        search: For each setting, a list of choices or a dict of `low`, `high`, and `log` or `step`. It can be a TOML
            file of those. By default it is the algorithm's usual space, without the settings that you give.
        jobs: Trials at once. With 1, a study repeats exactly.
        preset: As for a trainer.
        callbacks: Each trial gets its own copies.
        trust: As for a trainer.
        **settings: Those that all trials share.
    """
    if not (importlib.util.find_spec("optuna") and importlib.util.find_spec("tomli_w")):
        raise UsageError("Tuning needs packages that are not installed. Run: pip install optuna tomli-w")
    if launched_size() > 1:
        raise UsageError("A study cannot run under an MPI launcher. Start it alone, and set jobs.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")  # of Optuna's progress bar, which is not used
        from tfrl.tuning.plan import plan_study
        from tfrl.tuning.running import run_study

    trials = read_count("trials", trials, high=MAX_REPEATS)
    jobs = read_count("jobs", jobs, high=MAX_ENV_WORKERS)
    if isinstance(algo, str) and ":" not in algo:
        if canonical(algo) not in ALGORITHMS:
            raise UsageError(f"There is no algorithm {algo!r}.{suggestion(algo, ALGORITHMS)}")
        algo = canonical(algo)
    config_class: type[Config] = ALGORITHMS[str(algo)] if algo in ALGORITHMS else find_trainer_class(algo).Config
    given = read_settings(config_class, settings if env is None else settings | {"env": env})
    if isinstance(search, str | Path):
        search = read_config_file(os.fspath(search))
    plan = plan_study(algo, config_class, given, preset, search, list(callbacks), trust)
    return Tuning(*run_study(plan, RunFolder(run_dir), trials, jobs))
