"""Edited `config.json` files, and arguments to `tfrl.load`."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.support.envs import Counter, Noise
from tests.support.trainers import iterate, small


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("template") / "run"
    small("VPG", "CartPole-v1", run_dir=folder).train(16)
    return folder


def edit(template, remove=None, **changes):
    shutil.copytree(template, "run")
    record = json.loads(Path("run/config.json").read_text()) | changes
    record.pop(remove, None)
    Path("run/config.json").write_text(json.dumps(record))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"remove": "total_steps"}, "has no total_steps"),
        ({"remove": "algo"}, "has no algo"),
        ({"learning_rat": 0.5}, "no setting learning_rat. Did you mean learning_rate"),
        ({"num_envs": "two"}, "num_envs must be a whole number"),
        ({"algo": "vgp"}, "Did you mean vpg"),
        ({"env_kwargs": {"$tuple": 3}}, "env_kwargs is damaged"),
        ({"seed": 7}, "seed is 7, but the run was trained with 0"),
        ({"gamma": 0.5}, "gamma is 0.5, but the run was trained with 0.99"),
    ],
)
def test_a_bad_edit_of_config_json_is_named_with_the_file(template, changes, cause):
    edit(template, **changes)
    with pytest.raises(tfrl.UsageError, match=f"config.json.*{cause}"):
        tfrl.load("run")


def test_a_number_in_quotes_and_a_new_budget_are_read(template):
    edit(template, num_envs="2", total_steps=48.0)
    assert small("VPG", "CartPole-v1", run_dir="run", resume_if_exists=True).steps == 16
    assert tfrl.load("run").train()["steps"] == [16, 32, 48]


def test_an_environment_given_to_load_is_used_however_it_is_written():
    small("PPO", Counter, env_kwargs={}).save("snapshot")
    for env in (lambda: Counter(reward=7.0), Counter(reward=7.0)):
        assert tfrl.load("snapshot", inference_only=True, env=env).evaluate(1).mean_return == 21


@pytest.mark.parametrize(
    "settings",
    [{"wrappers": [lambda env: env]}, {"env_kwargs": {"reward": np.array([7.0])}}, {"baseline": object()}],
    ids=lambda settings: next(iter(settings)),
)
def test_code_that_the_run_did_not_have_is_refused(settings):
    small("PPO", Counter).save("snapshot")
    with pytest.raises(tfrl.UsageError, match=f"contradict.*{next(iter(settings))}"):
        tfrl.load("snapshot", trust=True, inference_only=True, **settings)


def pendulum(g, *wrappers):
    def make():
        env = gymnasium.make("Pendulum-v1", g=g)
        for wrapper in wrappers:
            env = wrapper(env)
        return env

    return make


def test_a_run_does_not_resume_on_an_environment_with_another_spec():
    iterate(small("VPG", pendulum(9.8), run_dir="run"))
    with pytest.raises(tfrl.UsageError, match='"g": 9.8.*"g": 1.6'):
        tfrl.load("run", env=pendulum(1.6))
    with pytest.raises(tfrl.UsageError, match="ClipReward"):
        clip = lambda env: gymnasium.wrappers.ClipReward(env, -1, 1)  # noqa: E731
        small("VPG", pendulum(9.8, clip), run_dir="run", resume_if_exists=True)
    assert tfrl.load("run", env=pendulum(9.8, gymnasium.wrappers.RecordEpisodeStatistics)).steps == 16
    assert tfrl.load("run", env=pendulum(1.6), check_env=False).steps == 16


def test_other_arrays_among_the_keywords_are_noticed():
    small("VPG", Counter, env_kwargs={"lengths": np.array([2, 3])}).save("snapshot")
    assert small("VPG", Counter, env_kwargs={"lengths": np.array([2, 3])}).restore("snapshot")
    with pytest.raises(tfrl.UsageError, match="another environment"):
        small("VPG", Counter, env_kwargs={"lengths": np.array([2, 4])}).restore("snapshot")


def test_a_dict_with_its_keys_in_another_order_is_refused():
    box = spaces.Box(-1, 1, (2,))
    small("PPO", lambda: Noise(spaces.Dict(x=box, goal=box))).save("snapshot")
    with pytest.raises(tfrl.UsageError, match="in the order"):
        small("PPO", lambda: Noise(spaces.Dict({"x": box, "goal": box}))).restore("snapshot")


def test_a_run_with_keep_episodes_loads_without_its_folder():
    trainer = small("VPG", "CartPole-v1", run_dir="run", keep_episodes=True)
    iterate(trainer)
    trainer.save("snapshot")
    for loaded in (tfrl.load("snapshot"), tfrl.load("run", run_dir=None)):
        assert iterate(loaded)["steps"] == [16, 32]
    assert len(list(Path("run/episodes").iterdir())) == 1


def test_an_infinite_end_of_target_range_clips_one_side_and_is_stored_as_standard_json():
    counting = {"env": Counter, "gamma": 0, "target_range": (-np.inf, 1), "run_dir": "run"}
    assert iterate(small("DDPG", **counting))["train/max_target"] == [1]
    assert json.loads(Path("run/config.json").read_text())["target_range"] == ["-inf", 1]
    assert tfrl.load("run", trust=True).config.target_range == (-np.inf, 1)


def test_keep_episodes_can_be_turned_on_when_a_run_resumes():
    small("PPO", "CartPole-v1", run_dir="run").train(16)
    tfrl.load("run", keep_episodes=True).train(32)
    assert [path.name for path in Path("run/episodes").iterdir()] == ["step-000000000032.npz"]
