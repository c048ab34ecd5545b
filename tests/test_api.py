"""What editors and type checkers see of the package."""

import ast
import inspect
import re
import typing
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.support.trainers import ROOT, python

USER_CODE = """
from dataclasses import dataclass

import tensorflow as tf
import tfrl


class Mine(tfrl.PPO):
    @dataclass(frozen=True)
    class Config(tfrl.PPO.Config):
        bonus: float = tfrl.setting(0.1, "A weight.")

    def policy_loss(self, batch: tfrl.Rollout) -> tuple[tf.Tensor, tfrl.Metrics]:
        print(batch.advantage)  # wrong
        return batch.mean(batch.advantages) * self.config.bonus * self.config.clip_range, {}


trainer = tfrl.PPO("CartPole-v1")
mean_return: float = trainer.evaluate().mean_return
trainer.train(5)["steps"]
tfrl.load("run", algo=tfrl.SAC).q_value(0, 0)
tfrl.PPOO  # wrong
trainer.trian(5)  # wrong
trainer.stop_trainig = True  # wrong
trainer.config.clip_rnage  # wrong
tfrl.SAC().config.clip_range  # wrong
Mine().config.bonuss  # wrong
tfrl.ops.td_targte  # wrong
"""


def test_mypy_finds_exactly_the_typos_in_a_users_script():
    Path("script.py").write_text(USER_CODE)
    report = python("-m", "mypy", "--ignore-missing-imports", "script.py", status=1, MYPYPATH=str(ROOT)).stdout
    reported_lines = [int(number) for number in re.findall(r"^script.py:(\d+): error", report, re.MULTILINE)]
    assert reported_lines == [number for number, line in enumerate(USER_CODE.split("\n"), 1) if "# wrong" in line]


def test_editors_see_the_same_names_as_python():
    imports = [node for node in ast.walk(ast.parse(inspect.getsource(tfrl))) if isinstance(node, ast.ImportFrom)]
    seen_by_editors = {alias.asname for node in imports for alias in node.names} - {None, "__version__"}
    assert seen_by_editors == set(dir(tfrl))


def test_importing_the_package_does_not_import_tensorflow():
    assert python("-c", "import sys, tfrl; tfrl.load; print('tensorflow' in sys.modules)").stdout == "False\n"


def public_functions():
    """Each public function, method and property that tfrl defines, with its name."""
    for name in tfrl.__all__:
        value = getattr(tfrl, name)
        if inspect.isfunction(value):
            yield name, value
        for member_name, member in inspect.getmembers_static(value) if inspect.isclass(value) else ():
            function = member.fget if isinstance(member, property) else member
            is_ours = inspect.isfunction(function) and function.__module__.startswith("tfrl.")
            is_ours = is_ours and function.__name__ == member_name  # and not the default of a field
            if is_ours and not member_name.startswith("_"):
                yield f"{name}.{member_name}", member


def test_every_public_name_has_a_docstring():
    classes = [value for name in tfrl.__all__ if inspect.isclass(value := getattr(tfrl, name))]
    assert [each for each in classes if not each.__doc__] == []
    assert [name for name, function in public_functions() if not inspect.getdoc(function)] == []


def classes_within(hint):
    if inspect.isclass(origin := typing.get_origin(hint) or hint):
        yield origin
    for argument in hint if isinstance(hint, list) else typing.get_args(hint):
        yield from classes_within(argument)


def test_every_type_that_a_trainers_methods_take_or_return_is_exported():
    exported = [getattr(tfrl, name) for name in tfrl.__all__]
    trainers = [value for value in exported if inspect.isclass(value) and issubclass(value, tfrl.Trainer)]
    names = {trainer.__name__ for trainer in trainers}
    used = {
        each
        for name, function in public_functions()
        if name.partition(".")[0] in names and not name.endswith((".config", ".train"))  # these two are generic
        for hint in typing.get_type_hints(getattr(function, "fget", function), localns={"np": np, "tf": tf}).values()
        for each in classes_within(hint)
        if each.__module__.startswith("tfrl.")
    }
    assert tfrl.Rollout in used
    assert [each for each in used if each not in exported] == []


@pytest.mark.parametrize(
    ("habit", "advice"),
    [
        (lambda: tfrl.PPO("MlpPolicy", "CartPole-v1"), "only argument without a keyword"),
        (lambda: tfrl.PPO(policy="MlpPolicy", env="CartPole-v1"), "only argument without a keyword"),
        (lambda: tfrl.PPO(n_steps=128), "Use rollout_steps"),
        (lambda: tfrl.PPO().learn(100), r"trainer.train\(total_steps\)"),
        (lambda: tfrl.PPO.load("run"), r"tfrl.load\(path\)"),
    ],
)
def test_a_habit_from_stable_baselines_gets_tfrls_form(habit, advice):
    with pytest.raises((tfrl.UsageError, AttributeError), match=advice):
        habit()


def test_python_is_as_quiet_as_the_commands():
    done = python("-c", "import tfrl; tfrl.VPG(verbose=0, rollout_steps=8).train(1)")
    assert done.stdout + done.stderr == ""
