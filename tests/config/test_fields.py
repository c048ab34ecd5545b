import dataclasses
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfrl import UsageError
from tfrl.config.fields import settings_of
from tfrl.config.on_policy import PPOConfig
from tfrl.config.resolve import ALGORITHMS


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [
        ("total_steps", "1e6", 1_000_000),
        ("total_steps", "1_000_000", 1_000_000),
        ("total_steps", 2.5e3, 2500),
        ("hidden_sizes", "64, 32", (64, 32)),
        ("hidden_sizes", [8.0], (8,)),
        ("hidden_sizes", 8, (8,)),
        ("activation", " Leaky-ReLU", "leaky_relu"),
        ("sequence_model", "GRU", "gru"),
        ("target_kl", "None", None),
        ("popart", "No", False),
        ("env_kwargs", '{"g": 2}', {"g": 2}),
    ],
)
def test_values_are_read_as_people_type_them(name, typed, meant):
    value = getattr(PPOConfig(**{name: typed}), name)
    assert value == meant and type(value) is type(meant)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("gamma", 1.5, "at least 0 and at most 1"),
        ("gamma", "nan", "a number"),
        ("gamma", "0,99", "like 0.5"),
        ("gamma", None, "a number"),
        ("total_steps", 1.5, "whole number"),
        ("num_envs", True, "whole number"),
        ("hidden_sizes", (64, 0), "at least 1"),
        ("activation", "rellu", "Did you mean relu"),
        ("image_size", "30", "2 values"),
        ("env_kwargs", "{g: 2}", "JSON"),
    ],
)
def test_bad_values_name_the_setting_and_the_fix(name, value, message):
    with pytest.raises(UsageError, match=f"{name} must be.*{message}"):
        PPOConfig(**{name: value})


@given(st.integers(0, 2**70))
def test_whole_numbers_survive_any_spelling(number):
    assert PPOConfig(seed=f"{number:_}").seed == PPOConfig(seed=str(number)).seed == number


def test_a_new_default_keeps_the_help_and_limits():
    @dataclasses.dataclass(frozen=True)
    class Mine(PPOConfig):
        gamma: float = 0.5

    assert settings_of(Mine)["gamma"].help == settings_of(PPOConfig)["gamma"].help
    with pytest.raises(UsageError):
        Mine(gamma=2)


def test_every_setting_is_documented():
    assert not [name for config in ALGORITHMS.values() for name, s in settings_of(config).items() if not s.help]


def test_settings_need_no_tensorflow():
    code = "import sys, tfrl.config.references, tfrl.train; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
