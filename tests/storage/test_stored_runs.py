"""Runs that released versions stored must open whole, act as they did, and continue."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfrl
from tests.storage.stored_runs import recipes
from tests.support.trainers import ROOT, all_variables

STORED = ROOT / "tests/storage/stored_runs"


def stored_arrays(run):
    """Every weight, statistic and optimizer slot in a run's checkpoint, read without tfrl."""
    (path,) = Path(run).glob("checkpoints/step-*.npz")
    with np.load(path, max_header_size=10**6) as archive:
        entries = json.loads(archive["model.json"])["weights"]
        for name, optimizer in json.loads(archive["training.json"])["optimizers"].items():
            entries |= {f"{name}/{index}": entry for index, entry in enumerate(optimizer["values"])}
        return {name: archive[entry["$array"]] for name, entry in entries.items()}


@pytest.mark.parametrize("name", recipes.RECIPES)
def test_a_stored_run_has_every_weight_acts_as_it_did_and_continues(name, capsys):
    shutil.copytree(STORED / f"v1-{name}", "run")
    expected = np.load("run/expected.npz")
    trainer = tfrl.load("run", trust=True)

    networks = recipes.networks(trainer)
    assert set(networks) == {key for key in expected if key.rpartition(".")[2].isdigit()}
    for key, weight in networks.items():
        np.testing.assert_array_equal(weight, expected[key], key)
    live = [variable.numpy() for variable in all_variables(trainer)]
    for key, array in stored_arrays("run").items():
        assert any(each.shape == array.shape and np.allclose(each, array, 0, 2e-8) for each in live), key
    for key, answer in recipes.answers(trainer).items():
        np.testing.assert_allclose(answer, expected[key], 1e-5, 1e-5, err_msg=key)

    rows = len(trainer.history["steps"])
    assert len(trainer.train(more_steps=1)["steps"]) == rows + 1
    assert "could not be restored" not in capsys.readouterr().err
    assert not trainer.policy.preprocessor.float64_parts
    # No run holds that wrapper's statistics, and observations of size 1e-5 are now standardised more fully.
    if name in ("normalizing-wrapper", "shared"):
        return
    for key, answer in recipes.answers(trainer).items():
        np.testing.assert_allclose(answer, expected[f"later.{key}"], 1e-4, 1e-4, err_msg=key)


@pytest.mark.parametrize("name", ["trpo", "images"])
def test_a_newly_constructed_trainer_restores_a_stored_run_and_acts_as_it_did(name):
    algorithm, settings = recipes.RECIPES[name]
    trainer = getattr(tfrl, algorithm)(**settings).restore(STORED / f"v1-{name}")
    for key, answer in recipes.answers(trainer).items():
        np.testing.assert_allclose(answer, np.load(STORED / f"v1-{name}/expected.npz")[key], 1e-5, 1e-5)


@pytest.mark.parametrize("name", ["small-images", "odd-images", "normalizing-wrapper"])
def test_the_script_that_began_a_stored_run_continues_it_and_it_then_opens_again(name):
    shutil.copytree(STORED / f"v1-{name}", "run")
    algorithm, settings = recipes.RECIPES[name]
    trainer = getattr(tfrl, algorithm)(run_dir="run", resume_if_exists=True, **settings)
    trainer.train(more_steps=1)
    np.testing.assert_equal(recipes.answers(tfrl.load("run", trust=True)), recipes.answers(trainer))
