import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.support.trainers import ROOT, everything, python


@pytest.mark.parametrize("workers", [1, 2])
def test_a_run_trains_resumes_and_exports_with_every_probe_off(workers):
    def train(flags):
        return python("-m", "tfrl.train", *flags.split(), "--workers", workers, TFRL_NO_INTERNALS="1")

    start = "--algo td3 --hidden-sizes 8 --learning-starts 100 --gradient-steps 4 --num-envs 2 --eval-episodes 1"
    assert "acting through a concrete function" in train(f"{start} --total-steps 500 --run-dir whole").stdout
    train(f"{start} --total-steps 300 --run-dir resumed")
    train("--resume resumed --total-steps 500")

    resumed = tfrl.load("resumed")
    np.testing.assert_array_equal(everything(resumed), everything(tfrl.load("whole")))
    model = tf.saved_model.load("resumed/policy")
    exported = model.signatures["serving_default"](observation=tf.ones((1, 3)))["action"][0]
    np.testing.assert_allclose(exported, resumed.predict(np.ones(3))[0], atol=1e-6)


def test_only_the_internals_package_names_a_private_module_of_another_library():
    private = re.compile(r"tensorflow\.(python|compiler)|tf\.__internal__|tf\.lite|keras\.src\b")
    users = {path.parent.name for path in Path(ROOT, "tfrl").rglob("*.py") if private.search(path.read_text())}
    assert users == {"internals"}
