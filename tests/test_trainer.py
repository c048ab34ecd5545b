import gc
import random
import weakref
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.support.envs import Counter, Noise
from tests.support.trainers import StopAt, everything, flat, iterate, python, small


def test_training_stops_at_the_first_boundary_past_its_budget(capsys):
    trainer = small("PPO", total_steps=20)
    assert trainer.train()["steps"] == [16, 32]
    assert trainer.train(30)["steps"] == [16, 32] and "more_steps" in capsys.readouterr().err
    assert trainer.train(more_steps=17)["steps"] == [16, 32, 48, 64] and trainer.config.total_steps == 49
    assert not list(Path().iterdir())


def test_the_schedule_follows_steps_over_total_steps():
    history = small("PPO", learning_rate=0.01, lr_schedule="linear").train(64)
    np.testing.assert_allclose(history["train/critic_learning_rate"], [0.01, 0.0075, 0.005, 0.0025], rtol=1e-5)


def test_a_seed_repeats_a_run_whatever_else_happens_in_the_process():
    states = random.getstate(), np.random.get_state()[1].copy()
    alone, mixed, other = small("PPO"), small("PPO", eval_every=16), small("PPO", seed=1)
    iterate(alone, 2)
    for _ in range(2):
        iterate(other), iterate(mixed), mixed.predict(np.zeros(3), deterministic=False), mixed.evaluate(2)
    np.testing.assert_array_equal(everything(alone), everything(mixed))
    assert not np.array_equal(everything(alone), everything(other))
    assert random.getstate() == states[0] and (np.random.get_state()[1] == states[1]).all()


def test_a_changed_setting_takes_effect_or_raises():
    trainer = small("PPO", run_eagerly=False, lr_schedule="linear")
    iterate(trainer)
    for owner, name in (
        (trainer, "learning_rate"),
        (trainer, "config"),
        (trainer, "policy"),
        (trainer.config, "gamma"),
    ):
        with pytest.raises(AttributeError):
            setattr(owner, name, 0)
    trainer.policy_optimizer.learning_rate, before = 0.0, flat(trainer.policy_variables)
    iterate(trainer)
    assert (flat(trainer.policy_variables) == before).all()


def test_stochastic_predictions_are_fresh_at_each_call():
    trainer = small("PPO", lambda: Noise(action_space=spaces.Discrete(2)))
    actions = [trainer.predict(np.zeros(3), deterministic=False)[0] for _ in range(10_000)]
    assert np.mean(actions) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"observation": np.zeros(4)}, r"has shape \(4,\). It needs \(3,\)"),
        ({"observation": (np.zeros(3), {})}, "only the first"),
        ({"observation": [0, np.nan, 0]}, "NaN"),
        ({"state": np.zeros(5)}, r"state has shape \(5,\), and this policy needs \(4,\)"),
        ({"action_mask": [1]}, "without action_masks"),
        ({"previous_reward": 1.0}, "trained on trials"),
    ],
)
def test_predict_names_what_is_wrong_with_its_input(arguments, message):
    trainer = small("PPO", sequence_model="gru", sequence_units=2)
    with pytest.raises(tfrl.UsageError, match=message):
        trainer.predict(**{"observation": np.zeros(3)} | arguments)


def test_evaluation_counts_every_episode_once_and_repeats_with_its_seed():
    trainer = small("PPO")
    first = trainer.evaluate(12, seed=3)
    assert first == trainer.evaluate(12, seed=3) != trainer.evaluate(12, seed=4)
    assert len(set(first.returns)) == 12 and first.returns[:3] == trainer.evaluate(3, seed=3).returns
    assert first.mean_return == pytest.approx(np.mean(first.returns)) and first.success_rate is None


def test_one_instance_works_and_evaluation_does_not_disturb_its_episode():
    plain, evaluated = (
        tfrl.VPG(gymnasium.make("CartPole-v1"), rollout_steps=8, verbose=0, run_eagerly=True) for _ in range(2)
    )
    iterate(plain, 2), iterate(evaluated), evaluated.evaluate(2), iterate(evaluated)
    np.testing.assert_array_equal(everything(plain), everything(evaluated))


def test_callbacks_see_each_event_and_can_stop_training():
    events = []

    class Log(tfrl.Callback):
        pass

    for name in [name for name in dir(tfrl.Callback) if name.startswith("on_")]:
        setattr(Log, name, lambda *_, name=name: events.append(name[3:]))
    trainer = small("PPO", eval_every=32, run_dir="run")
    assert trainer.train(10**6, callbacks=[Log(), StopAt(2)])["steps"] == [16, 32]
    assert events == [
        "train_begin",
        *["iteration_begin", "iteration_end", "row_complete"],
        *["iteration_begin", "iteration_end", "evaluation_end", "row_complete"],
        "checkpoint",
        "train_end",
    ]


@pytest.mark.parametrize("algorithm", ["PPO", "DDPG"])
def test_a_dropped_trainer_frees_its_environments_and_buffers(algorithm):
    closed = []

    class Closing(Counter):
        def close(self):
            closed.append(1)

    trainer = small(algorithm, Closing, run_eagerly=False, jit_compile=False)
    iterate(trainer), trainer.evaluate(1), trainer.predict([0.0])
    references = [weakref.ref(held) for held in (trainer, getattr(trainer, "replay", trainer))]
    del trainer
    gc.collect()
    assert [reference() for reference in references] == [None, None] and len(closed) == 3


def test_the_summary_shows_progress_and_keeps_text_as_text():
    trainer = small("PPO", Counter, log_info=["<b>"])
    iterate(trainer)
    assert "PPO on Counter" in repr(trainer) and "16 of" in repr(trainer)
    assert "&lt;b&gt;" in trainer._repr_html_()


def test_another_keras_backend_gets_one_line_that_says_what_to_change():
    assert "set KERAS_BACKEND=tensorflow" in python("-c", "import tfrl; tfrl.PPO", status=1, KERAS_BACKEND="jax").stderr
