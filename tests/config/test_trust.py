"""Opening a stored run executes nothing that its files choose."""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import keras
import pytest

import tfrl
from tests.support.envs import Noise
from tests.support.trainers import python, small
from tfrl.config.stored.trust import untrusted_names


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("template")
    small("PPO", "CartPole-v1", run_dir=folder / "on").train(16)
    small("DDPG", "Pendulum-v1", run_dir=folder / "off").train(16)
    return folder


@pytest.fixture
def edited(template, monkeypatch):
    """Makes a run whose config.json has some changes, beside a module that leaves a marker when it is imported."""
    Path("stranger.py").write_text("open('marker', 'w').close()")
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "stranger", raising=False)

    def make(family="on", **changes):
        shutil.copytree(template / family, "run")
        config = Path("run/config.json")
        config.write_text(json.dumps(json.loads(config.read_text()) | changes))

    return make


def serialized(module, class_name, **config):
    return {"module": module, "class_name": class_name, "config": config, "registered_name": None}


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("on", {"env": "stranger:Task-v0"}),
        ("on", {"algo": "stranger:Thing"}),
        ("on", {"wrappers": ["stranger:thing"]}),
        ("on", {"wrappers": "stranger:thing"}),
        ("on", {"wrappers": {"$tuple": ["stranger:thing"]}}),
        *[("on", {name: "stranger:thing"}) for name in ("policy", "critic", "encoder", "sequence_model", "baseline")],
        *[("off", {name: "stranger:thing"}) for name in ("optimizer", "critic_optimizer", "action_noise")],
        ("off", {"replay_buffer": "stranger:thing"}),
        ("on", {"optimizer": serialized("stranger", "Thing")}),
        ("on", {"optimizer": serialized("keras.optimizers", "Adam", learning_rate=serialized("stranger", "Rate"))}),
        ("on", {"optimizer": {"$items": list(serialized("stranger", "Thing").items())}}),
    ],
    ids=str,
)
def test_a_name_in_a_stored_config_is_listed_and_not_imported(edited, family, changes):
    edited(family, **changes)
    for options in ({}, {"inference_only": True}):
        with pytest.raises(tfrl.UsageError, match="stranger:.*--trust"):
            tfrl.load("run", **options)
    assert not Path("marker").exists()


@pytest.mark.parametrize("depth", [2, 3, 4])
def test_a_name_cannot_hide_within_nested_marks(edited, depth):
    optimizer = serialized("stranger", "Thing")
    for _ in range(depth):
        optimizer = {"$items": list(optimizer.items())}
    edited(optimizer=optimizer)
    with pytest.raises(tfrl.UsageError, match="optimizer is damaged"):
        tfrl.load("run", inference_only=True)


@pytest.mark.parametrize("command", ["evaluate run", "export run --out policy", "train --resume run"])
@pytest.mark.parametrize("algo", ["ppo", "stranger:Thing"])
def test_a_command_refuses_such_a_run_before_any_import(edited, command, algo):
    edited(algo=algo, env="os:system", env_kwargs={"command": "touch marker"})
    Path("tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")
    name, *arguments = command.split()
    (message,) = python("-m", f"tfrl.{name}", *arguments, status=2).stderr.splitlines()
    assert "os:system" in message and "--trust" in message and not Path("marker").exists()


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "tfrl.distributed.startup:os.system"},
        {"env": "tfrl.distributed.launch:relaunch"},
        {"env": "minigrid:os.system"},
        {"env": "GymV26Environment-v0"},
        {"env": "keras.optimizers:Adam"},
        {"env": "__main__:main"},
        {"optimizer": "keras.optimizers:os.system"},
        {"optimizer": {"class_name": "__lambda__", "config": {}}},
        {"optimizer": serialized("keras.optimizers", "Adam") | {"registered_name": "theirs>Adam"}},
    ],
    ids=str,
)
def test_a_trusted_module_does_not_vouch_for_all_its_names(settings):
    assert untrusted_names(settings).keys() == settings.keys()


def test_tfrls_and_kerass_own_parts_and_known_ids_need_no_trust():
    schedule = keras.optimizers.schedules.CosineDecay(0.1, 100)
    small("PPO", "CartPole-v1", optimizer=keras.optimizers.AdamW(schedule)).save("snapshot")
    assert isinstance(tfrl.load("snapshot").policy_optimizer, keras.optimizers.AdamW)
    own = {"env": "ale_py:ALE/Pong-v5", "replay_buffer": "tfrl:ReplayBuffer", "optimizer": "tfrl.distributed:MpiAdam"}
    assert not untrusted_names(own)


def test_own_code_opens_when_it_is_trusted_or_given_again():
    small("PPO", Noise).save("snapshot")
    with pytest.raises(tfrl.UsageError, match="tests.support.envs:Noise"):
        tfrl.load("snapshot")
    for options in ({"trust": True}, {"env": Noise}, {"env": "tests.support.envs:Noise"}):
        assert tfrl.load("snapshot", **options).title == "PPO on Noise"


def test_a_checkpoint_cannot_name_a_function_to_call(template):
    (source,) = (template / "on").glob("checkpoints/step-*")
    with zipfile.ZipFile(source) as original, zipfile.ZipFile("forged.npz", "w") as forged:
        for name in original.namelist():
            data = original.read(name)
            if name == "attributes.json":
                data = json.dumps([{"luck": ["generator", {"bit_generator": "seed"}]}])
            forged.writestr(name, data)
    with pytest.raises(tfrl.UsageError, match="'seed', which is no generator"):
        small("PPO", "CartPole-v1").restore("forged.npz")


def test_a_link_in_a_run_is_not_written_through(edited):
    edited()
    Path("precious").write_text("mine")
    Path("run/.config.json.partial").symlink_to(Path("precious").absolute())
    tfrl.load("run").train(32)
    assert Path("precious").read_text() == "mine"
