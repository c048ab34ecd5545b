import re
import runpy
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.support.trainers import ROOT, python

EXAMPLES = ROOT / "examples"
PROJECT = EXAMPLES / "5_whole_project.ipynb"


@pytest.fixture
def example(monkeypatch, capsys):
    """Runs a script in this process, which has imported TensorFlow already, and returns what it prints."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("path", sorted(set(EXAMPLES.glob("*.ipynb")) - {PROJECT}), ids=lambda path: path.stem)
def test_a_notebook_learns_in_a_real_kernel_with_each_cell_run_twice(path):
    notebook = nbformat.read(path, 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    notebook.cells = [nbformat.v4.new_code_cell(cell.source) for cell in cells for _ in range(2)]
    nbclient.NotebookClient(notebook, timeout=300).execute()
    outputs = [output for cell in notebook.cells for output in cell.outputs]
    text = " ".join(output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs)
    rates, returns = re.findall(r"success rate ([\d.]+)", text), re.findall(r"Mean return (\S+)", text)
    assert min(map(float, rates)) > 0.9 if rates else min(map(float, returns)) > 150
    assert ("LiveCurve" in path.read_text()) == any("image/png" in output.get("data", {}) for output in outputs)


def test_the_project_beats_its_rule_on_the_test_period_with_small_budgets():
    notebook = nbformat.read(PROJECT, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    code[0].source += "\nSTEPS = 30_000\nTRIALS = 2"
    for cell in code:
        cell.source = cell.source.replace("for seed in range(3)", "for seed in range(1)")
    nbclient.NotebookClient(notebook, timeout=300).execute()
    outputs = [output for cell in code for output in cell.outputs]
    text = " ".join(output.get("text", "") for output in outputs)
    rule, policy, deployed = numbers_after("(?:the rule|the policy|ONNX Runtime):", text)
    assert deployed == policy > 1.03 * rule > 0
    assert "INFO" not in text and "Warning" not in text


def numbers_after(phrase, text):
    return [float(number.replace(",", "")) for number in re.findall(rf"{phrase} (-?[\d,]*\.?\d+)", text)]


def test_the_popart_example_learns_values_of_the_rewards_size_only_with_popart(example):
    plain, with_popart = numbers_after("Q at the bottom:", example("popart", "1500"))
    assert with_popart < -20_000 < plain < 0  # each step there costs 9,870


def test_the_hindsight_example_learns_to_reach(example):
    (success_rate,) = numbers_after("success rate", example("hindsight", "6000"))
    assert success_rate > 0.5


def test_the_skills_example_learns_to_walk_to_the_door(example):
    first, *_, last = map(float, re.findall(r"(\S+) from the door", example("skills", "20000")))
    assert abs(last) < 0.2 < abs(first)


def test_the_batched_example_learns_to_park(example):
    (success_rate,) = numbers_after("success rate", example("batched_simulator", "500000"))
    assert success_rate > 0.9


def test_the_agents_of_the_example_learn(example):
    before, after = numbers_after("Mean return", example("several_agents", "20000"))
    assert after > before + 5


def test_the_bandit_examples_use_a_run_of_the_command(example):
    trials = "--algo ppo --preset rl2 --env tfrl/BernoulliBandit-v0 --episodes-per-trial 10 --total-steps 2e5"
    python("-m", "tfrl.train", *trials.split(), "--eval-every", "0", "--run-dir", "run")
    regret = example("bandit_regret", "run", "regret.png")
    learned, thompson, _ = map(float, re.findall(r"regret (\S+)", regret))
    assert 2.4 < thompson < 2.7 and learned < 3.0 and Path("regret.png").exists()  # random: 3.33
    assert python(EXAMPLES / "serve_bandit.py", "run/policy").stdout.count("paid") == 10


@pytest.mark.parametrize(
    ("algo", "flags", "column"),
    [
        ("curiosity:CuriousPPO", ["--curiosity", "0.1"], "train/predictor_loss"),
        ("reinforce:Reinforce", [], "train/entropy"),
    ],
)
def test_an_own_algorithm_runs_through_the_commands(algo, flags, column):
    python(
        "-m",
        "tfrl.train",
        "--algo",
        f"examples.{algo}",
        *flags,
        "--total-steps",
        "3000",
        "--run-dir",
        "run",
        "--no-jit-compile",
    )
    assert column in Path("run/progress.csv").read_text()
    python("-m", "tfrl.export", "run", "--out", "policy", "--trust")
    model = tf.saved_model.load("policy")
    observations = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)
    exported = model.signatures["serving_default"](observation=tf.constant(observations))["action"]
    predicted, _ = tfrl.load("run", trust=True, inference_only=True).predict(observations)
    np.testing.assert_array_equal(exported, predicted)


def test_the_pixel_model_trains_on_real_vizdoom():
    flags = "--algo ppo --preset rl2-pixels --env VizdoomBasic-v1 --num-envs 2 --total-steps 200 --eval-episodes 1"
    python("-m", "tfrl.train", *flags.split(), "--env-kwargs", '{"frame_skip": 4}', "--run-dir", "run")
    history = tfrl.load("run").history
    assert history["steps"] == [128, 256]
    assert min(history["train/kl"]) > 0
