import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.support.envs import NESTED_ACTIONS, NESTED_OBSERVATIONS, Noise, draw
from tests.support.trainers import iterate, small


def session(path):
    model = onnxruntime.InferenceSession(path)
    names = [output.name for output in model.get_outputs()]
    return lambda **inputs: dict(zip(names, model.run(names, inputs), strict=True))


def test_onnx_matches_predict_on_nested_spaces_with_images_under_the_saved_models_names():
    trainer = small("PPO", lambda: Noise(NESTED_OBSERVATIONS, NESTED_ACTIONS), learning_rate=0.03, image_size=(6, 6))
    iterate(trainer)
    trainer.export("onnx", "onnx")
    signature = tf.saved_model.load(str(trainer.export("saved"))).signatures["serving_default"]
    seen = [draw(NESTED_OBSERVATIONS, np.random.default_rng(seed)) for seed in range(7)]
    parts = trainer.env_task.observations.parts
    inputs = {part.name: np.array([part.pick(each) for each in seen], part.dtype) for part in parts}
    outputs = session("onnx/policy.onnx")(**inputs)
    assert inputs.keys() == signature.structured_input_signature[1].keys()
    assert outputs.keys() == signature.structured_outputs.keys()
    actions, _ = trainer.predict(seen)
    for part in trainer.env_task.actions.parts:
        np.testing.assert_allclose(outputs[part.name], part.pick(actions), atol=1e-5)
    np.testing.assert_allclose(session("onnx/value.onnx")(**inputs)["value"], trainer.value(seen), atol=1e-4)
    with pytest.raises(tfrl.UsageError, match="another format"):
        trainer.export("saved", "onnx")


@pytest.mark.parametrize("memory", ["lstm", "snail"])
def test_onnx_matches_predict_with_memory_and_masks(memory):
    settings = {"sequence_model": memory, "action_masks": True, "learning_rate": 0.05, "baseline": "zero"}
    trainer = small("PPO", lambda: Noise(action_space=spaces.Discrete(4), masked=True), **settings)
    iterate(trainer)
    act = session(trainer.export("onnx", "onnx") / "policy.onnx")
    rng = np.random.default_rng(0)
    state = np.zeros_like(trainer.predict(np.zeros((3, 3)), action_mask=np.ones((3, 4)))[1])
    for _ in range(5):
        observations = rng.normal(size=(3, 3)).astype(np.float32)
        masks = rng.permuted(np.tile([True, True, False, False], (3, 1)), axis=1)
        outputs = act(observation=observations, state=state, action_mask=masks)
        actions, state = trainer.predict(observations, state, action_mask=masks)
        assert outputs["action"].tolist() == actions.tolist()
        np.testing.assert_allclose(outputs["next_state"], state, atol=1e-5)
    assert act(observation=observations * np.nan, state=state, action_mask=masks)["action"].tolist() == [-1] * 3


def test_onnx_holds_the_constants_of_a_users_layers_and_an_off_policy_critic():
    encoder = keras.Sequential([keras.Input((3,)), keras.layers.Normalization(mean=[1, 2, 3], variance=[4, 4, 9])])
    trainer = small("SAC", encoder=encoder)
    folder = trainer.export("onnx", "onnx")
    observations = np.float32([[0.5, -1, 2]])
    action = session(folder / "policy.onnx")(observation=observations)["action"]
    np.testing.assert_allclose(action, trainer.predict(observations)[0], atol=1e-5)
    q_value = session(folder / "q_value.onnx")(observation=observations, action=action)["q_value"]
    np.testing.assert_allclose(q_value, trainer.q_value(observations, action), atol=1e-5)


def test_the_distribution_is_that_of_the_sampled_actions():
    space = spaces.Dict(gear=spaces.Discrete(3), speed=spaces.Box(-100, 300, (1,)))
    trainer = small("PPO", lambda: Noise(action_space=space), initial_log_std=-2)
    trainer.policy.output_layer.bias.assign([0, np.log(3), np.log(6), 0.25])
    signature = tf.saved_model.load(str(trainer.export("saved"))).signatures["distribution"]
    described = {name: values.numpy()[0] for name, values in signature(observation=tf.zeros((1, 3))).items()}
    np.testing.assert_allclose(described["probabilities_gear"], [0.1, 0.3, 0.6], atol=1e-6)
    np.testing.assert_allclose(
        [described["mean_speed"], described["std_speed"]], [[150], [200 * np.exp(-2)]], rtol=1e-5
    )
    samples, _ = trainer.predict(np.zeros((4000, 3)), deterministic=False)
    np.testing.assert_allclose(np.bincount(samples["gear"]) / 4000, described["probabilities_gear"], atol=0.03)
    np.testing.assert_allclose(samples["speed"].std(), described["std_speed"], rtol=0.05)
