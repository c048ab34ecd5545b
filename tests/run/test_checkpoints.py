import collections
import functools
import json
import resource
import shutil
import signal
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.support.envs import Counter, Noise
from tests.support.trainers import ROOT, everything, iterate, small
from tfrl.run import checkpoint_file as checkpoint

load = functools.partial(tfrl.load, trust=True)  # these runs name the tests' environments


def contents(folder="run"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("template") / "run"
    small("DDPG", run_dir=folder, checkpoint_every=16, eval_every=16, eval_episodes=1).train(64)
    return folder


@pytest.fixture
def run(template):
    shutil.copytree(template, "run")
    return sorted(Path("run/checkpoints").glob("step-*"))


def damage(path, section):
    """Flip one bit within the largest array of a section."""
    with zipfile.ZipFile(path) as archive:
        members = [
            info for info in archive.infolist() if f'"{info.filename}"' in archive.read(f"{section}.json").decode()
        ]
        data, array = (bytearray(path.read_bytes()), archive.read(max(members, key=lambda info: info.file_size)))
    data[data.index(array) + len(array) - 1] ^= 1
    path.write_bytes(data)


def test_the_newest_checkpoints_are_kept_without_pickles(run):
    assert [path.name for path in run] == ["step-000000000048.npz", "step-000000000064.npz"]
    assert {Path(name).suffix for name in zipfile.ZipFile(run[-1]).namelist()} == {".json", ".npy"}
    assert all(value is not None for value in np.load(run[-1], allow_pickle=False).values())


def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(run, capsys):
    damage(run[-1], "weights")
    trainer = load("run")
    assert trainer.steps == 48 and "is damaged" in capsys.readouterr().err
    trainer.train()
    assert load("run").steps == 64


def test_inference_does_not_read_the_replay(run):
    for path in run:
        damage(path, "replay")
    assert load("run", inference_only=True).steps == 64
    with pytest.raises(tfrl.UsageError, match="is damaged"):
        load("run")


def truncate(run):
    for path in run:
        path.write_bytes(path.read_bytes()[:999])


def make_newer(run):
    with zipfile.ZipFile(run[-1], "w") as archive:
        archive.writestr("format.json", json.dumps({"format_version": checkpoint.FORMAT_VERSION + 1}))


@pytest.mark.parametrize(
    ("harm", "attempt", "message"),
    [
        (truncate, lambda: load("run"), "is damaged"),
        (make_newer, lambda: load("run"), "newer format"),
        (lambda run: [path.unlink() for path in run], lambda: load("run"), "no checkpoint"),
        (None, lambda: load("run/tensorboard"), "holds no run"),
        (None, lambda: load("run", gamma=0.5), "gamma is 0.99 there and 0.5 here"),
        (None, lambda: small("DDPG", run_dir="run", resume_if_exists=True, seed=4), "seed is 0 there and 4 here"),
        (None, lambda: small("TD3", run_dir="run", resume_if_exists=True), "algo is"),
        (None, lambda: small("DDPG", run_dir="run"), "already holds a run"),
        (None, lambda: small("DDPG").save("run"), "would overwrite"),
        (None, lambda: small("DDPG").export("run"), "would be lost"),
        (None, lambda: small("DDPG", lambda: Noise(spaces.Discrete(3))).restore("run"), "other spaces"),
        (None, lambda: small("SAC").restore("run"), "trained by DDPG"),
    ],
)
def test_what_cannot_be_resumed_is_named_and_the_folder_stays(run, harm, attempt, message):
    if harm:
        harm(run)
    before = contents()
    with pytest.raises(tfrl.UsageError, match=message):
        attempt()
    assert contents() == before


def test_a_checkpoint_of_other_networks_loads_nothing():
    def policy(*sizes):
        return lambda *_: keras.Sequential([keras.layers.Dense(size) for size in sizes])

    small("PPO", policy=policy(2, 1)).save("snapshot")
    other = small("PPO", policy=policy(3, 1), seed=1)
    before = everything(other)
    with pytest.raises(tfrl.UsageError, match="other networks"):
        other.restore("snapshot")
    np.testing.assert_array_equal(everything(other), before)


def test_a_run_in_use_or_continued_since_is_refused(run):
    stale = load("run")

    class Intruder(tfrl.Callback):
        def on_iteration_end(self, trainer, metrics):
            with pytest.raises(tfrl.UsageError, match="in use"):
                load("run")
            self.steps_seen = load("run", inference_only=True).steps

    iterate(load("run"), callbacks=[intruder := Intruder()])
    assert intruder.steps_seen == 64
    with pytest.raises(tfrl.UsageError, match="another has continued"):
        iterate(stale)


def test_a_save_that_runs_out_of_space_leaves_the_checkpoint_before(run):
    trainer, limits = load("run"), resource.getrlimit(resource.RLIMIT_FSIZE)

    class Shrink(tfrl.Callback):
        def on_iteration_end(self, trainer, metrics):
            resource.setrlimit(resource.RLIMIT_FSIZE, (run[-1].stat().st_size // 2, limits[1]))

    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    try:
        with pytest.raises(OSError):
            iterate(trainer, callbacks=[Shrink()])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits), signal.signal(signal.SIGXFSZ, handler)
    assert sorted(Path("run/checkpoints").iterdir())[1:] == run and load("run").steps == 64


def test_code_that_cannot_be_imported_reloads_by_restore_or_by_being_passed():
    first = small("PPO", lambda: Noise())
    iterate(first)
    first.save("snapshot"), first.save("snapshot")
    with pytest.raises(tfrl.UsageError, match="env of snapshot cannot be imported.*restore"):
        load("snapshot")
    for again in (load("snapshot", env=Noise), small("PPO", seed=9).restore("snapshot")):
        np.testing.assert_array_equal(everything(again), everything(first))
        assert (again.config.run_dir, again.config.seed) == (None, 0)


def test_the_best_policy_is_the_one_that_evaluated_best():
    history = small("PPO", "CartPole-v1", run_dir="run", eval_every=16, learning_rate=0.3).train(96)
    best = max(zip(history["eval/mean_return"], history["steps"], strict=True))[1]
    assert len(set(history["eval/mean_return"])) > 1 and load("run", best=True).steps == best


@pytest.mark.parametrize(
    "stored", sorted((ROOT / "tests/storage/stored_runs").glob("v*-policy")), ids=lambda path: path.name
)
def test_runs_stored_by_released_versions_open_whole(stored, capsys):
    shutil.copytree(stored, "run")
    expected, trainer = json.loads(Path("run/expected.json").read_text()), load("run", run_eagerly=True)
    np.testing.assert_allclose(trainer.predict(expected["observation"])[0], expected["action"], atol=1e-5)
    model = tf.saved_model.load("run/policy")
    assert "serving_default" in model.signatures and load("run", best=True).steps in expected["steps"]
    assert everything(trainer).sum() == pytest.approx(expected["sum"]) and trainer.history["steps"] == expected["steps"]
    assert len(getattr(trainer, "replay", [])) == expected["transitions"]
    assert len(iterate(trainer)["steps"]) == len(expected["steps"]) + 1
    assert "could not be restored" not in capsys.readouterr().err


def test_a_run_that_is_older_than_a_setting_continues_as_it_began():
    shutil.copytree(ROOT / "tests/storage/stored_runs/v1-off-policy", "old")
    assert load("old").config.saturation_penalty == 0
    assert load("old", saturation_penalty=0.5).config.saturation_penalty == 0.5

    small("DDPG", run_dir="requeued")
    config = Path("requeued/config.json")
    config.write_text(config.read_text().replace('"saturation_penalty": 0.1,', ""))
    for _ in range(2):
        trainer = small("DDPG", run_dir="requeued", resume_if_exists=True)
        iterate(trainer)
        assert trainer.config.saturation_penalty == 0


def test_a_restore_from_elsewhere_cannot_overwrite_a_run(run):
    small("DDPG").save("snapshot")
    before = contents()
    with pytest.raises(tfrl.UsageError, match="restored from elsewhere"):
        iterate(load("run").restore("snapshot"))
    assert contents() == before


def test_a_finished_run_without_checkpoints_is_not_started_over(run):
    shutil.rmtree("run/checkpoints")
    with pytest.raises(tfrl.UsageError, match="checkpoints are gone"):
        small("DDPG", run_dir="run", resume_if_exists=True)


def test_a_new_budget_and_a_fork_survive_a_kill_before_their_first_checkpoint(run):
    class Crash(tfrl.Callback):
        def on_iteration_begin(self, trainer):
            raise tfrl.NumericalError

    for folder in ("run", "fork"):
        with pytest.raises(tfrl.NumericalError):
            load("run", run_dir=folder).train(1000, callbacks=[Crash()])
        assert (load(folder).config.total_steps, load(folder).steps) == (1000, 64)


def test_a_keras_optimizer_and_any_env_kwargs_reload_as_given():
    kwargs = {"lengths": (2, 3), "timeout": {0: [np.float32(1)]}}
    first = small(
        "PPO", Counter, env_kwargs=kwargs, optimizer=keras.optimizers.SGD(0.1), lr_schedule="linear", run_dir="run"
    )
    first.train(48)
    again = load("run")
    assert again.config.env_kwargs == kwargs
    np.testing.assert_array_equal(everything(again), everything(first))


def test_restoring_an_untrained_snapshot_clears_the_optimizers():
    trainer = small("PPO")
    trainer.save("snapshot"), iterate(trainer)
    once = everything(trainer)
    iterate(trainer.restore("snapshot"))
    np.testing.assert_array_equal(everything(trainer), once)


def test_dict_subclasses_are_kept_and_what_cannot_be_is_named(capsys):
    class Mine(tfrl.PPO):
        def build(self):
            self.visits, self.path = collections.Counter(), Path()

    first = small(Mine)
    first.visits[1, 2] += 3
    first.save("snapshot")
    assert capsys.readouterr().err.count("leave out") == 1
    assert small(Mine).restore("snapshot").visits.most_common() == [((1, 2), 3)]
