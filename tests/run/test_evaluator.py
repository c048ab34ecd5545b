"""Evaluating on other environments and other episodes than those of training."""

import functools
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.support.envs import Noise
from tests.support.simulators import Relay, Shop
from tests.support.trainers import everything, iterate, small
from tfrl import evaluate

SHOP = "tests.support.simulators:Shop"
gymnasium.register("DearShop-v0", SHOP, kwargs={"price": 8})
OFTEN = {"eval_every": 16, "eval_episodes": 2}


def test_held_out_keywords_override_those_of_training_and_change_nothing_that_is_learned():
    settings = OFTEN | {"env_kwargs": {"price": 2, "fee": 0.5}, "log_info": ["cost"]}
    trainer = small("PPO", Shop, eval_env_kwargs={"price": 10}, **settings)
    history = iterate(trainer, 2)
    assert history["episode/mean_return"] == [4.5, 4.5]
    assert history["eval/mean_return"] == [28.5, 28.5]
    assert history["eval/info/cost"] == [19, 19]
    assert trainer.evaluate().infos == {"cost": 19}
    assert trainer.evaluate(env_kwargs={"fee": 1}).mean_return == 27
    assert trainer.evaluate(env=Shop).mean_return == 4.5
    assert trainer.eval_envs.get_attr("reward") == (9.5, 9.5)
    plain = small("PPO", Shop, **settings)
    iterate(plain, 2)
    np.testing.assert_array_equal(everything(trainer), everything(plain))


@pytest.mark.parametrize(
    ("eval_env", "expected"),
    [(lambda fee: Shop(5, fee), 12), (functools.partial(Shop, price=7), 18), (Shop(9), 27), ("DearShop-v0", 21)],
    ids=["a function", "a partial", "an object", "an id"],
)
def test_another_environment_gets_only_the_keywords_that_it_leaves_open(eval_env, expected):
    trainer = small("PPO", Shop, env_kwargs={"price": 2, "fee": 1}, eval_env=eval_env, **OFTEN)
    assert iterate(trainer)["eval/mean_return"] == [expected]


def test_the_final_policy_is_evaluated_and_a_run_from_it_keeps_the_held_out_environment():
    trainer = small("PPO", Shop, eval_env_kwargs={"price": 2}, eval_every=1000, run_dir="run", final_export=False)
    np.testing.assert_equal(trainer.train(32)["eval/mean_return"], [np.nan, 6])
    assert tfrl.PPO(init_from="run/checkpoints/best.npz", trust=True).evaluate().mean_return == 6


def test_an_eval_env_that_cannot_be_imported_is_asked_for_only_when_it_is_needed():
    small("PPO", "CartPole-v1", eval_env=lambda: gymnasium.make("CartPole-v1")).save("snapshot")
    with pytest.raises(tfrl.UsageError, match="eval_env cannot be imported"):
        tfrl.load("snapshot")
    opened = tfrl.load("snapshot", inference_only=True)
    assert opened.evaluate(1, env="CartPole-v1").lengths
    with pytest.raises(tfrl.UsageError, match="eval_env cannot be imported"):
        opened.evaluate()


def test_an_environment_object_is_evaluated_in_training_if_there_is_a_second():
    assert iterate(small("PPO", Shop(1), num_envs=1, eval_env=Shop(2), eval_every=8))["eval/mean_return"] == [6]
    env = Shop()
    with pytest.raises(tfrl.UsageError, match="the one that trains"):
        small("PPO", env, num_envs=1, eval_env=env)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"eval_env_kwargs": {"size": 3}}, r"its observation is floats of shape \(3,\), and here .* \(2,\)"),
        ({"eval_env": lambda: Noise(spaces.Box(-9, 9, (2,)), spaces.Discrete(3))}, r"choices among \[3\]"),
        ({"eval_env_kwargs": {"prise": 3}}, "eval_env .* Did you mean price"),
        ({"env_kwargs": {"price": 2}, "eval_env": lambda price=5: Shop(price)}, "own default for price"),
        ({"best_metric": "eval/mean_retrun", **OFTEN}, "Did you mean eval/mean_return"),
        ({"best_metric": "eval/info/cost", **OFTEN}, "Add cost to log_info"),
        ({"best_metric": "eval/max_return"}, "eval_every is 0"),
    ],
)
def test_a_mistake_is_named_before_the_run_has_a_folder(settings, message):
    with pytest.raises(tfrl.UsageError, match=message):
        small("PPO", Shop, run_dir="run", **settings)
    assert not Path("run/config.json").exists()


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Shop, {}),
        (Shop, {"env_workers": 2}),
        (lambda num_envs: gymnasium.vector.SyncVectorEnv([Shop] * num_envs), {}),
        (gymnasium.vector.SyncVectorEnv([Shop] * 2), {}),
    ],
    ids=["single", "workers", "vector", "fixed vector"],
)
def test_reset_options_give_one_episode_each_in_order(env, settings):
    with small("PPO", env, **settings) as trainer:
        assert trainer.evaluate(reset_options=[{"bonus": bonus} for bonus in (3, 0, 1)]).returns == [12, 3, 6]
        with pytest.raises(tfrl.UsageError, match="Leave out episodes"):
            trainer.evaluate(5, reset_options=[{}])


@pytest.mark.parametrize("backend", ["gymnasium", "vector"])
def test_seeds_settings_and_heuristics_meet_the_same_episodes(backend):
    def always_left(observation):
        return 0

    heuristic = tfrl.evaluate_policy(always_left, "CartPole-v1", episodes=12, env_backend=backend)
    assert len(set(heuristic.returns)) > 1
    for seed, num_envs in ((1, 2), (2, 7)):
        settings = {"seed": seed, "num_envs": num_envs, "eval_every": 1, "eval_episodes": 12, "learning_rate": 0}
        trainer = small("PPO", "CartPole-v1", env_backend=backend, **settings)
        trainer.policy.output_layer.bias.assign([99, 0])
        assert trainer.evaluate().returns == heuristic.returns
        assert iterate(trainer)["eval/mean_return"] == [heuristic.mean_return]
    assert tfrl.evaluate_policy(trainer.actor(), "CartPole-v1", 12, env_backend=backend).returns == heuristic.returns
    assert tfrl.evaluate_policy(always_left, "CartPole-v1", 12, 5, env_backend=backend).returns != heuristic.returns


def test_a_heuristic_gets_masks_and_its_own_state_for_each_episode():
    def count_steps(observation, state, action_mask):
        seen.append(state)
        return np.argmax(action_mask), (state or 0) + 1

    seen = []
    result = tfrl.evaluate_policy(count_steps, lambda: Noise(action_space=spaces.Discrete(5), masked=True), episodes=9)
    assert sorted(state or 0 for state in seen) == sorted(step for length in result.lengths for step in range(length))
    agents = tfrl.evaluate_policy(lambda observation: observation["action_mask"].argmax(), Relay, action_masks=True)
    assert agents.mean_return == pytest.approx((1 * 2 + 2 * 3 + 3 * 4) / 3)


@pytest.mark.parametrize("action", [2.5, [0.1, 0.2], "left", np.nan])
def test_a_heuristics_bad_action_is_shown(action):
    with pytest.raises(tfrl.UsageError, match="The function returned"):
        tfrl.evaluate_policy(lambda observation: action, "Pendulum-v1")


def test_the_command_evaluates_on_other_episodes_and_needs_trust_for_a_stored_eval_env(capsys, monkeypatch):
    monkeypatch.setattr("tfrl.cli.running.GlobalGenerators.own", lambda seed: None)
    monkeypatch.setattr("tfrl.cli.running.run_alone", lambda: None)
    iterate(small("PPO", lambda: Shop(), eval_env=SHOP, log_info=["cost"], run_dir="run", final_export=False))
    flags = ["--env", SHOP, "--env-kwargs", '{"price": 2}', "--reset-options", '[{"bonus": 1}, {}]', "--json"]
    evaluate.main(["run", *flags])
    result = json.loads(capsys.readouterr().out)
    assert (result["returns"], result["infos"]) == ([9, 6], {"cost": 4})
    with pytest.raises(tfrl.UsageError, match=f"eval_env is '{SHOP}'"):
        tfrl.load("run", env=Shop)


def test_videos_are_recorded_from_the_start_and_change_nothing():
    filmed = small("PPO", Shop, video_every=32, run_dir="run", final_export=False)
    plain = small("PPO", Shop)
    for trainer in (filmed, plain):
        trainer.train(48)
    assert sorted(path.name for path in Path("run/videos").iterdir()) == [f"step-{step:012d}.mp4" for step in (0, 32)]
    np.testing.assert_array_equal(everything(filmed), everything(plain))
    blind = small("PPO", video_every=32, run_dir="blind")
    with pytest.raises(tfrl.UsageError, match="cannot be recorded"):
        blind.train(48)
    assert blind.steps == 0
