import resource
import signal
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces

import tfrl
from tests.support.envs import NESTED_ACTIONS, NESTED_OBSERVATIONS, Noise, draw
from tests.support.trainers import ROOT, iterate, python, small
from tfrl.common.errors import WriteError


def served(trainer, format):
    """The exported policy as a function of arrays."""
    folder = trainer.export(format, format)
    if format == "litert":
        return Interpreter(str(folder / "policy.tflite")).get_signature_runner("serving_default")
    model = tf.saved_model.load(str(folder))
    return lambda **inputs: model.signatures["serving_default"](**{key: tf.constant(x) for key, x in inputs.items()})


def test_a_session_without_tfrl_gets_the_actions_and_values_of_predict():
    trainer = small("PPO", lambda: Noise(NESTED_OBSERVATIONS, NESTED_ACTIONS), learning_rate=0.03, reward_scale=2)
    iterate(trainer, 2)
    trainer.export("policy")
    rng = np.random.default_rng(0)
    seen = [draw(NESTED_OBSERVATIONS, rng) for _ in range(7)]
    np.savez(
        "inputs.npz",
        observation_camera=[each["camera"] for each in seen],
        observation_body_0=np.float32([each["body"][0] for each in seen]),
        observation_body_1=np.int64([each["body"][1] for each in seen]),
        observation_flags=np.int64([each["flags"] for each in seen]),
        observation_dials=np.int64([each["dials"] for each in seen]),
    )
    python(ROOT / "tests/support/session_loader.py", "policy", "serving_default", "value")
    outputs, (action, _) = np.load("outputs.npz"), trainer.predict(seen)
    expected = {"action_gear": action["gear"], "value": trainer.value(seen)}
    for name, values in (
        expected | {f"action_rest_{index}": part for index, part in enumerate(action["rest"])}
    ).items():
        for rows in (1, 7):
            np.testing.assert_allclose(outputs[f"{name}/{rows}"], values[:rows], atol=1e-5)
    rest = tuple(outputs[f"action_rest_{index}/7"][3] for index in range(3))
    assert NESTED_ACTIONS.contains({"gear": outputs["action_gear/7"][3], "rest": rest})


def test_separate_samples_from_the_export_are_fresh():
    model = tf.saved_model.load(str(small("PPO", lambda: Noise(action_space=spaces.Discrete(2))).export("policy")))
    actions = [model.signatures["sample"](observation=tf.zeros((1, 3)))["action"] for _ in range(10_000)]
    assert np.mean(actions) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("format", ["savedmodel", "litert"])
@pytest.mark.parametrize("memory", ["gru", "lstm", "snail", keras.layers.SimpleRNNCell(3)], ids=str)
def test_an_exported_memory_replays_a_trial_as_predict_does(memory, format):
    trainer = small("PPO", sequence_model=memory, episodes_per_trial=4, max_episode_steps=5, learning_rate=0.03)
    iterate(trainer)
    serve, rng, state = served(trainer, format), np.random.default_rng(0), None
    previous = {"previous_action": np.zeros(1), "previous_reward": 0, "previous_done": 0}
    exported_state = np.zeros((1, trainer.predict(np.zeros(3))[1].size), np.float32)
    for step in range(20):
        inputs = {"observation": rng.normal(size=3)} | previous
        outputs = serve(state=exported_state, **{name: np.float32([value]) for name, value in inputs.items()})
        (action, state), exported_state = (trainer.predict(state=state, **inputs), np.asarray(outputs["next_state"]))
        np.testing.assert_allclose([*outputs["action"][0], *exported_state[0]], [*action, *state], atol=1e-5, rtol=1e-5)
        previous = {"previous_action": action, "previous_reward": rng.normal(), "previous_done": step % 5 == 4}


@pytest.mark.parametrize("format", ["savedmodel", "litert"])
def test_an_exported_q_policy_obeys_its_mask(format):
    trainer = small("DQN", lambda: Noise(action_space=spaces.Discrete(4), masked=True), action_masks=True, popart=True)
    iterate(trainer)
    serve = served(trainer, format)
    outputs = serve(observation=np.zeros((4, 3), np.float32), action_mask=np.eye(4, dtype=bool))
    assert list(outputs["action"]) == [0, 1, 2, 3]
    if format == "savedmodel":
        with pytest.raises(tf.errors.InvalidArgumentError, match="no legal action"):
            serve(observation=np.zeros((1, 3), np.float32), action_mask=np.zeros((1, 4), bool))


def test_an_export_that_differs_from_the_live_policy_is_not_written():
    class Fickle(keras.layers.Layer):
        def call(self, inputs):
            return inputs + float(tf.executing_eagerly())

    trainer = small("PPO", encoder=Fickle())
    with pytest.raises(RuntimeError, match="differs from the live policy"):
        trainer.export("policy")
    assert not list(Path().iterdir())


def test_exports_replace_their_own_kind_and_can_be_versioned():
    trainer = small("DDPG")
    assert trainer.export("models", model_version=2) == trainer.export("models", model_version=2) == Path("models/2")
    assert set(tf.saved_model.load("models/2").signatures) == {"serving_default", "q_value"}
    with pytest.raises(tfrl.UsageError, match="other format"):
        trainer.export("models/2", "litert")
    Path("models/2/assets/logo.png").touch()
    with pytest.raises(tfrl.UsageError, match="would be lost"):
        trainer.export("models/2")


@pytest.mark.parametrize("format", ["savedmodel", "litert"])
def test_a_policy_with_nan_weights_is_neither_exported_nor_evaluated(format):
    trainer = small("PPO", "CartPole-v1")
    trainer.policy.output_layer.bias.assign([np.nan, 0])
    for attempt in (lambda: trainer.export("policy", format), trainer.evaluate):
        with pytest.raises(tfrl.NumericalError, match="bias holds NaN"):
            attempt()
    assert not list(Path().iterdir())


@pytest.mark.parametrize("format", ["savedmodel", "litert"])
def test_an_input_that_predict_refuses_is_an_error_or_gets_an_action_outside_the_space(format):
    observations = spaces.Dict(cell=spaces.Discrete(500), speed=spaces.Box(-1, 1, (1,)))
    serve = served(
        small("PPO", lambda: Noise(observations, spaces.Discrete(3), masked=True), action_masks=True), format
    )
    good = {"observation_cell": np.int64([499, 0]), "observation_speed": np.zeros((2, 1), "f")}
    good["action_mask"] = np.array([[False, False, True]] * 2)
    assert list(serve(**good)["action"]) == [2, 2]
    for name, value, message in [
        ("observation_cell", 9999, "outside Discrete"),
        ("observation_speed", np.nan, "NaN"),
        ("action_mask", False, "no legal action"),
    ]:
        bad = good | {name: good[name].copy()}
        bad[name][1] = value
        if format == "litert":
            assert list(serve(**bad)["action"]) == [2, -1]
        else:
            with pytest.raises(tf.errors.InvalidArgumentError, match=message):
                serve(**bad)


def test_samples_differ_between_servers_though_the_exporting_process_set_a_seed():
    tf.random.set_seed(1)
    try:
        small("PPO").export("policy")
        servers = [tf.saved_model.load("policy") for _ in range(2)]
        first, second = (model.signatures["sample"](observation=tf.zeros((9, 3)))["action"] for model in servers)
    finally:
        tf.random.set_seed(None)
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("noise", [tf.ones_like, tf.sin], ids=["biased", "repeating"])
def test_an_export_whose_samples_are_wrong_is_not_written(noise):
    trainer = small("PPO")
    trainer.policy.head.draw_in_graph = lambda rows: noise(tf.cast(tf.range(rows), tf.float32))[:, None]
    with pytest.raises(RuntimeError, match="sampled action differs"):
        trainer.export("policy")


def test_a_full_disk_during_an_export_is_one_line_that_names_the_folder():
    trainer, limits = small("PPO"), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8192, limits[1]))
    try:
        with pytest.raises(WriteError, match="Cannot write .*policy: File too large"):
            trainer.export("policy")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits), signal.signal(signal.SIGXFSZ, handler)
    assert not list(Path().iterdir())


def test_a_saved_model_refuses_inputs_of_the_wrong_shape():
    serve = served(
        small("PPO", lambda: Noise(spaces.Dict(a=spaces.Box(-1, 1, (2,)), b=spaces.Discrete(2)))), "savedmodel"
    )
    for a, b, message in (([[0.0], [0.0]], [0, 0], "observation_a"), ([[0.0, 0.0]], [0, 0], "different batch sizes")):
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            serve(observation_a=np.float32(a), observation_b=np.int64(b))
