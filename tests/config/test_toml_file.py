from pathlib import Path

import pytest

from tfrl import UsageError
from tfrl.config.resolve import ALGORITHMS, resolve
from tfrl.config.toml_file import read_config_file


@pytest.mark.parametrize(
    "text",
    [
        b'total_steps = 1000000\nactivation = "relu"\n',
        b'\xef\xbb\xbfTotal-Steps=1e6\r\n\r\n\tACTIVATION  =  "ReLU"  # a comment',
        b'"total steps" = "1_000_000"\n--activation = \'relu\'\n',
    ],
)
def test_files_as_people_save_them_give_the_same_config(text):
    Path("c.toml").write_bytes(text)
    config = resolve(ALGORITHMS["ppo"], read_config_file("c.toml"))
    assert (config.total_steps, config.activation) == (1_000_000, "relu")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"gamma = 0.9\nenv = CartPole-v1\n", "line 2.*quotes"),
        (b"gae-lambda = 0.9\ngae_lambda = 0.8\n", "gae_lambda twice"),
        ("gamma = 0.9".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_files_that_are_ambiguous_or_broken_name_the_cause(text, message):
    Path("c.toml").write_bytes(text)
    with pytest.raises(UsageError, match=message):
        read_config_file("c.toml")
