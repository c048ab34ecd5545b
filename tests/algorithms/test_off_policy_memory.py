import functools

import gymnasium
import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.support.envs import NESTED_OBSERVATIONS, SKILLS, Line, Noise, draw
from tests.support.trainers import flat, iterate, small

choice = functools.partial(Noise, action_space=spaces.Discrete(3))


def with_memory(algorithm, env=Noise, **settings):
    memory = {"sequence_model": "gru", "sequence_length": 3, "burn_in": 2, "batch_size": 12, "activation": "tanh"}
    if isinstance(settings.get("sequence_model", ""), str):
        memory["sequence_units"] = 3
    return small(algorithm, env, **memory | settings)


def one_batch(trainer):
    return trainer._replay_sampler.sample(np.random.default_rng(0), minibatches=8)


@pytest.mark.parametrize(
    ("algorithm", "env", "memory", "burn_in"),
    [("TD3", Noise, "gru", 2), ("SAC", Noise, keras.layers.SimpleRNNCell(3), 1), ("DQN", choice, "lstm", 0)],
)
def test_replayed_windows_give_the_values_that_acting_step_by_step_gave(algorithm, env, memory, burn_in):
    trainer = with_memory(algorithm, env, sequence_model=memory, burn_in=burn_in, normalize_observations=False)
    rollout = trainer.rollout(12)
    trainer.replay.add(rollout)
    steps = rollout.map_steps(lambda values: values.reshape(-1, *values.shape[2:]))
    acted = trainer.q_value(
        steps.observations, trainer.policy.head.for_environment([steps.actions])[0], steps.step_states
    )
    by_reward = dict(zip(steps.rewards, acted, strict=True))
    batch = one_batch(trainer)
    replayed = tf.function(trainer.q_values, jit_compile=True)(batch.observations, batch.actions).numpy().min(0)
    np.testing.assert_allclose(replayed, [by_reward[reward] for reward in batch.rewards], atol=1e-5)
    assert (
        np.abs(
            trainer.q_value(steps.observations, trainer.policy.head.for_environment([steps.actions])[0]) - acted
        ).max()
        > 1e-3
    )

    next_steps = np.flatnonzero(~(steps.terminated | steps.truncated) & (np.arange(24) % 12 < 11))
    outputs = trainer.policy(steps.observations, trainer.policy.own_state(steps.step_states)).numpy()
    next_by_reward = {steps.rewards[step]: outputs[step + 1] for step in next_steps}
    for reward, output in zip(batch.rewards, trainer.policy(batch.next_observations), strict=True):
        np.testing.assert_allclose(output, next_by_reward.get(reward, output), atol=1e-5)


def test_the_state_carries_the_action_that_was_taken_with_its_noise():
    rollout = with_memory("TD3", epsilon=0.5).rollout(12)
    continues = ~rollout.starts[:, 1:]
    np.testing.assert_array_equal(rollout.step_states[:, 1:, 3][continues], rollout.actions[:, :-1, 0][continues])
    assert not rollout.step_states[rollout.starts].any()


@pytest.fixture
def windows():
    trainer = with_memory("CDQ", normalize_observations=False)
    trainer.replay.add(trainer.rollout(30))
    batch = one_batch(trainer)
    return trainer, batch._replace(targets=np.ones(len(batch.rewards), "f"))


def gradients(trainer, batch):
    found = []
    for loss, variables in (
        (trainer.critic_loss, trainer.critic_variables),
        (trainer.policy_loss, trainer.policy_variables),
    ):
        with tf.GradientTape() as tape:
            value, _ = loss(batch)
        found += tape.gradient(value, variables)
    return flat(found)


def test_padding_changes_no_gradient(windows):
    trainer, batch = windows
    cut = batch.observations
    is_padding = np.arange(cut.actions.shape[1]) > cut.positions[:, -1:]
    is_burn_in_padding = np.arange(2) >= cut.burn_in_lengths[:, None]
    assert is_padding[:, :3].any() and is_burn_in_padding.any() and not is_burn_in_padding.all()
    junk = cut._replace(
        observations=np.where(is_padding[..., None], 7, cut.observations),
        actions=np.where(is_padding[..., None], 7, cut.actions),
        burn_in_observations=np.where(is_burn_in_padding[..., None], 7, cut.burn_in_observations),
        burn_in_actions=np.where(is_burn_in_padding[..., None], 7, cut.burn_in_actions),
    )
    changed = batch._replace(
        observations=junk,
        targets=np.where(batch.weights > 0, batch.targets, 99),
        actions=np.where(batch.weights[:, None] > 0, batch.actions, 7),
    )
    np.testing.assert_array_equal(gradients(trainer, changed), gradients(trainer, batch))


def test_a_burn_in_gives_the_gradient_of_a_window_that_starts_from_its_result(windows):
    trainer, batch = windows
    cut = batch.observations
    stale = cut.state + np.float32(0.3)
    state = stale.copy()
    networks = [trainer.policy, *trainer.critics]
    for time in range(2):
        _, stepped = trainer.predict(cut.burn_in_observations[:, time], state)
        stepped[:, 3 :: networks[0].state_size] = cut.burn_in_actions[:, time]
        state = np.where(time < cut.burn_in_lengths[:, None], stepped, state)
    started = tfrl.Windows(cut.observations, cut.actions, cut.positions, state)
    burnt_in = gradients(trainer, batch._replace(observations=cut._replace(state=stale)))
    np.testing.assert_allclose(burnt_in, gradients(trainer, batch._replace(observations=started)), atol=1e-6)
    assert np.abs(burnt_in - gradients(trainer, batch)).max() > 1e-4


def test_only_the_memory_learns_at_the_lower_rate():
    changes = []
    for fraction in (1, 0.25):
        trainer = with_memory("DQN", choice, memory_lr_fraction=fraction, learning_rate=0.1, run_eagerly=False)
        layers = (trainer.critic.torso.memory, trainer.critic.output_layer)
        before = [flat(layer.weights) for layer in layers]
        iterate(trainer)
        changes.append([flat(layer.weights) - old for layer, old in zip(layers, before, strict=True)])
    (fast_memory, fast_output), (slow_memory, slow_output) = changes
    assert np.abs(fast_memory).max() > 0.05
    np.testing.assert_allclose(slow_memory, 0.25 * fast_memory, atol=1e-6)
    np.testing.assert_allclose(slow_output, fast_output, atol=1e-6)


class Cue(gymnasium.Env):
    """Shows a sign, then nothing for three steps, and pays 1 if the last action repeats the sign."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.steps = self.np_random.integers(2), 0
        return np.float32([2 * self.sign - 1]), {}

    def step(self, action):
        self.steps += 1
        return np.float32([0]), float(self.steps == 4 and action == self.sign), self.steps == 4, False, {}


def test_dqn_with_its_usual_memory_settings_learns_to_recall_a_cue():
    trainer = tfrl.DQN(Cue, sequence_model="gru", sequence_length=4, burn_in=2, verbose=0, eval_every=0)
    trainer.train(6000)
    assert trainer.evaluate(50).mean_return == 1


def test_cloning_teaches_a_memory_and_training_continues_from_it():
    trainer = with_memory("DQN", Cue, sequence_units=8, cloning_steps=100)
    signs = np.arange(40) % 2
    observations = np.float32([[[2 * sign - 1], [0], [0], [0]] for sign in signs]).reshape(-1, 1)
    actions = np.ravel([[0, 0, 0, sign] for sign in signs])
    trainer.pretrain(tfrl.Dataset(observations, actions, terminated=np.arange(160) % 4 == 3), 60, learning_rate=0.05)
    assert "train/cloning_loss" in iterate(trainer) and trainer.evaluate(20).mean_return == 1


def test_exports_carry_the_state_as_predict_does():
    trainer = with_memory("SAC", sequence_model="lstm", value_head="categorical", atoms=5, learning_rate=0.03)
    iterate(trainer)
    model = tf.saved_model.load(str(trainer.export("saved")))
    onnx = onnxruntime.InferenceSession(trainer.export("onnx", "onnx") / "policy.onnx")
    trainer.export("litert", "litert")  # which checks itself against predict
    actor = trainer.actor()
    state = np.zeros((1, 3 * 7), np.float32)
    for observation in np.random.default_rng(0).normal(size=(5, 1, 3)).astype(np.float32):
        action, next_state = trainer.predict(observation, state)
        inputs = {"observation": observation, "state": state}
        served = model.signatures["serving_default"](**inputs)
        others = [
            [served["action"], served["next_state"]],
            onnx.run(["action", "next_state"], inputs),
            actor(observation, state),
        ]
        for other in others:
            np.testing.assert_allclose(np.hstack(other), np.hstack([action, next_state]), atol=1e-5)
        served_q = model.signatures["q_value"](**inputs, action=action)["q_value"]
        np.testing.assert_allclose(served_q, trainer.q_value(observation, action, state), atol=1e-5)
        state = next_state


def test_memory_works_with_images_skills_and_keys_that_only_the_critics_see():
    trainer = with_memory("TD3", lambda: Noise(NESTED_OBSERVATIONS, SKILLS), critic_keys=["flags"], gradient_steps=2)
    before = flat(trainer.policy.torso.memory.weights)
    iterate(trainer)
    observation = draw(NESTED_OBSERVATIONS, np.random.default_rng(0))
    action, state = trainer.predict({key: value for key, value in observation.items() if key != "flags"})
    assert (
        SKILLS.contains(action)
        and state.shape == (3 + 5,)
        and (flat(trainer.policy.torso.memory.weights) != before).any()
    )
    with pytest.raises(tfrl.UsageError, match="q_value needs the critics' memory"):
        trainer.q_value(observation, action)


def test_in_trials_the_memory_also_sees_rewards():
    trainer = with_memory("DQN", choice, episodes_per_trial=2)
    iterate(trainer)
    previous = {"previous_action": 1, "previous_done": 0}
    states = [trainer.predict(np.zeros(3), previous_reward=reward, **previous)[1] for reward in (0, 1)]
    assert (states[0] != states[1]).any()


def test_a_dataset_fills_the_replay_of_a_memory():
    trainer = with_memory("SAC", dataset=small("SAC").record_dataset(3))
    assert (one_batch(trainer).weights > 0).any() and np.isfinite(iterate(trainer)["train/critic_loss"][0])


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Line, {"her": True}, "her cannot replace it"),
        (Noise, {"param_noise": 0.1}, "Use action_noise or epsilon"),
        (Noise, {"batch_size": 10}, "Make batch_size a multiple"),
        (Noise, {"critic": keras.layers.Dense(1)}, "Pass it as encoder"),
        (Noise, {"sequence_model": "snail"}, "gru, lstm"),
    ],
)
def test_what_a_memory_cannot_work_with_is_refused(env, settings, message):
    with pytest.raises(tfrl.UsageError, match=message):
        with_memory("DDPG", env, **settings)
