import csv
import json
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfrl
from tests.support.envs import Counter
from tests.support.trainers import small


def test_the_run_folder_holds_settings_logs_and_episodes():
    settings = {"eval_every": 32, "log_info": ["count"], "keep_episodes": True, "normalize_observations": False}
    history = small("PPO", Counter, run_dir="run", **settings).train(48)
    with open("run/progress.csv") as file:
        header, *rows = csv.reader(file)
    assert header == list(history) and header[:3] == ["steps", "time/elapsed", "episode/mean_return"]
    np.testing.assert_array_equal(
        [[float(cell or "nan") for cell in row] for row in rows], np.transpose(list(history.values()))
    )
    np.testing.assert_array_equal(history["eval/mean_return"], [np.nan, 6, 6])
    assert history["info/count"][0] == 15 / 8
    wanted = "policy_loss critic_loss policy_loss_change critic_loss_change entropy kl clip_fraction explained_variance"
    assert {f"train/{name}" for name in wanted.split()} | {"time/collect", "time/update", "episode/std_return"} <= set(
        header
    )
    config = json.loads(Path("run/config.json").read_text())
    assert (config["algo"], config["env"], config["total_steps"]) == ("ppo", "tests.support.envs:Counter", 48)
    assert "tensorflow" in config["versions"]
    assert list(np.load("run/episodes/step-000000000016.npz")["rewards"][1]) == [1, 2, 3, 1, 2, 3, 1, 2]


def test_off_policy_rows_follow_the_logging_interval():
    assert small("DDPG", log_every=40).train(100)["steps"] == [48, 80, 112]


@pytest.mark.parametrize("name", ["it's.mp4", "film.gif"])
def test_a_video_has_a_frame_for_each_step(name):
    result = small("PPO", "CartPole-v1").evaluate(video=name)
    frames = list(imageio.imiter(name))
    assert np.any(frames[0] != frames[-1])
    # A GIF holds equal frames as one longer one.
    assert 1 < len(frames) <= result.lengths[0] if name.endswith("gif") else len(frames) == result.lengths[0]


def test_an_environment_that_cannot_render_says_so():
    with pytest.raises(tfrl.UsageError, match="rgb_array"):
        small("PPO").evaluate(video="film.mp4")


def test_what_a_callback_records_lands_in_the_same_row_of_every_log():
    class Doubling(tfrl.Callback):
        def on_iteration_end(self, trainer, metrics):
            trainer.record({"twice": 2 * metrics["steps"]})

        def on_train_end(self, trainer):
            trainer.record({"last": 1})

    history = small("VPG", run_dir="run").train(48, callbacks=[Doubling()])
    assert history["train/twice"] == [32, 64, 96] and history["train/last"][-1] == 1
    with open("run/progress.csv") as file:
        assert [float(row["train/twice"]) for row in csv.DictReader(file)] == [32, 64, 96]
    events = EventAccumulator("run/tensorboard").Reload().Scalars("train/twice")
    assert [(event.step, event.value) for event in events] == [(16, 32), (32, 64), (48, 96)]


def test_the_least_and_the_largest_value_are_logged():
    class Place:
        def predict(self, features, episode_steps):
            return episode_steps - 5.0

        def fit(self, features, episode_steps, returns):
            pass

    history = small("VPG", Counter, baseline=Place, whole_episodes=True).train(1)
    assert (history["train/min_value"], history["train/max_value"]) == ([-5], [-3])
