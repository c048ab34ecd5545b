"""MLflow and Weights & Biases, behind one small interface."""

import importlib.util
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from tfrl.common.errors import UsageError
from tfrl.common.types import Json
from tfrl.reporting.history import Row

#: The MLflow experiment or the W&B project, unless the tracker's own environment variables name one.
DEFAULT_PROJECT = "tfrl"


class Tracker(Protocol):
    """One tracked run, open for one call of `train`."""

    run_id: str

    def send_rows(self, rows: Sequence[Row]) -> None: ...

    def send_export(self, folder: Path) -> None: ...

    def close(self) -> None: ...


def check_installed(name: str) -> None:
    if importlib.util.find_spec(name) is None:
        raise UsageError(f"track={name} needs a package that is not installed. Run: pip install {name}")


def open_tracker(name: str, folder: Path, run_id: str | None, settings: Mapping[str, Json]) -> Tracker:
    """Continue the tracked run with this id, or else begin one for the run in `folder`."""
    run_name = f"{folder.parent.name}/{folder.name}"
    if name == "mlflow":
        return MlflowTracker(run_name, run_id, settings)
    return WandbTracker(run_name, run_id, settings, folder)


class MlflowTracker:
    def __init__(self, run_name: str, run_id: str | None, settings: Mapping[str, Json]) -> None:
        import mlflow
        from mlflow.entities import Param, RunTag

        self._client = mlflow.MlflowClient()
        if run_id is None:
            run = self._client.create_run(self._experiment_id(), run_name=run_name)
        else:
            run = self._client.get_run(run_id)
        self.run_id = str(run.info.run_id)
        self._client.update_run(self.run_id, status="RUNNING")
        # A parameter cannot change, so a setting that a resume has changed, such as the budget, becomes a tag.
        known = run.data.params
        texts = {name: str(value) for name, value in settings.items()}
        params = [Param(name, text) for name, text in texts.items() if name not in known]
        tags = [RunTag(name, text) for name, text in texts.items() if known.get(name, text) != text]
        self._client.log_batch(self.run_id, params=params, tags=tags)

    def send_rows(self, rows: Sequence[Row]) -> None:
        from mlflow.entities import Metric

        now = round(1000 * time.time())
        metrics = [
            Metric(name, value, now, int(row["steps"]))
            for row in rows
            for name, value in row.items()
            if name != "steps"
        ]
        self._client.log_batch(self.run_id, metrics)

    def send_export(self, folder: Path) -> None:
        self._client.log_artifacts(self.run_id, str(folder), "policy")

    def close(self) -> None:
        self._client.set_terminated(self.run_id)

    def _experiment_id(self) -> str:
        if given := os.environ.get("MLFLOW_EXPERIMENT_ID"):
            return given
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", DEFAULT_PROJECT)
        experiment = self._client.get_experiment_by_name(name)
        return str(self._client.create_experiment(name) if experiment is None else experiment.experiment_id)


class WandbTracker:
    def __init__(self, run_name: str, run_id: str | None, settings: Mapping[str, Json], folder: Path) -> None:
        import wandb

        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", DEFAULT_PROJECT),
            name=os.environ.get("WANDB_NAME", run_name),
            id=run_id,
            resume="allow",
            reinit="create_new",
            dir=os.environ.get("WANDB_DIR", folder),
            settings=wandb.Settings(console="off", quiet=True),
        )
        self.run_id = str(self._run.id)
        self._run.config.update(dict(settings), allow_val_change=True)
        self._run.define_metric("*", step_metric="steps")

    def send_rows(self, rows: Sequence[Row]) -> None:
        for row in rows:
            self._run.log(row)

    def send_export(self, folder: Path) -> None:
        self._run.log_artifact(str(folder), name=f"policy-{self.run_id}", type="model")

    def close(self) -> None:
        self._run.finish()
