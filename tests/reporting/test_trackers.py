import json
import struct
from pathlib import Path

import mlflow
import pytest
from wandb.proto.wandb_internal_pb2 import Record

import tfrl
from tests.support.trainers import iterate, small


class Validates(tfrl.Callback):
    def on_iteration_end(self, trainer, metrics):
        trainer.log({"val/profit": trainer.iterations})


def test_mlflow_gets_one_run_with_every_row_though_it_fails_at_first(monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "no-such-store://here")
    iterate(small("PPO", track="mlflow", run_dir="run", final_export=False), callbacks=[Validates()])
    assert "mlflow failed, which does not stop training" in capsys.readouterr().err

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('mlflow.db').absolute()}")
    iterate(tfrl.load("run", trust=True), callbacks=[Validates()])
    history = iterate(tfrl.load("run", trust=True, final_export=True), callbacks=[Validates()])
    client = mlflow.MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("tfrl").experiment_id])
    assert (run.info.status, run.data.params["algo"], run.data.params["gamma"]) == ("FINISHED", "ppo", "0.99")
    for column in ("train/kl", "val/profit"):
        points = sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, column))
        assert points == list(zip(history["steps"], history[column], strict=True))
    assert "policy/saved_model.pb" in [file.path for file in client.list_artifacts(run.info.run_id, "policy")]


def records_in(path):
    """W&B's offline file is a LevelDB log: blocks of 32 kB, with chunks that each have a header of 7 bytes."""
    data = path.read_bytes()
    position = 7
    record = b""
    while position + 7 <= len(data):
        if (room := -position % 32768) and room < 7:
            position += room
        _, length, kind = struct.unpack_from("<IHB", data, position)
        record += data[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):  # a whole record, or its last chunk
            yield Record.FromString(record)
            record = b""


def test_wandb_gets_one_run_with_every_row_and_the_export(monkeypatch):
    for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(name, str(Path(name).absolute()))
    iterate(small("PPO", track="wandb", run_dir="run", final_export=False), callbacks=[Validates()])
    iterate(tfrl.load("run", trust=True, final_export=True), callbacks=[Validates()])
    records = [record for path in sorted(Path("run/wandb").glob("offline-*/*.wandb")) for record in records_in(path)]
    assert len({record.run.run_id for record in records if record.HasField("run")}) == 1
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in each.history.item} for each in records
    ]
    assert [row["steps"] for row in rows if "train/kl" in row] == [16, 32]
    assert [(row["steps"], row["val/profit"]) for row in rows if "val/profit" in row] == [(16, 1), (32, 2)]
    assert "gamma" in [item.key for record in records for item in record.config.update]
    assert "saved_model.pb" in [entry.path for record in records for entry in record.artifact.manifest.contents]


def test_tracking_needs_a_folder():
    with pytest.raises(tfrl.UsageError, match="track needs a run_dir"):
        small("PPO", track="mlflow")
