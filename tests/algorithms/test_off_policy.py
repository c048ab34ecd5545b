import operator

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.support import reference
from tests.support.envs import NESTED_OBSERVATIONS, SKILLS, Constant, Counter, Line, Noise, draw
from tests.support.trainers import everything, flat, iterate, small
from tests.support.updates import PLAIN, FixedNoise, descended, followed, one_update, q


@pytest.mark.parametrize(
    ("algorithm", "noise"), [("CDQ", {}), ("TD3", {"target_noise": 0.3, "target_noise_clip": 0.6})]
)
def test_an_update_with_popart_matches_numpy(algorithm, noise):
    _, batch, before, after = one_update(getattr(tfrl, algorithm), popart=True, reward_scale=4, policy_delay=1, **noise)
    policy, *critics, target_policy = before
    actions = np.tanh(reference.mlp(target_policy, batch.next_observations, 1))
    if algorithm == "TD3":
        actions = (actions + (0.3 * FixedNoise.values).clip(-0.6, 0.6)).clip(-1, 1)
    least = np.minimum(*(q(target, batch.next_observations, actions) for target in critics[2:]))
    targets = 4 * batch.rewards + 0.9 * ~batch.terminated * least
    mean, std = targets.mean(), np.sqrt(np.mean(targets**2))
    critics = [np.concatenate([w[:-5], w[-5:-1] / std, (w[-1:] - mean) / std]) for w in critics]
    first, second = (
        descended(lambda w: np.mean((q(w, batch.observations, batch.actions) - (targets - mean) / std) ** 2), w)
        for w in critics[:2]
    )
    policy = descended(
        lambda w: -q(first, batch.observations, np.tanh(reference.mlp(w, batch.observations, 1))).mean(), policy
    )
    expected = [policy, first, second, *map(followed, (*critics[2:], target_policy), (first, second, policy))]
    np.testing.assert_allclose(np.concatenate(after), np.concatenate(expected), atol=2e-5)


@pytest.mark.parametrize(
    ("settings", "temperature", "target_entropy"),
    [({}, 0.2, -1), ({"initial_temperature": 2, "target_entropy": 5}, 2, 5)],
)
def test_a_sac_update_matches_numpy(settings, temperature, target_entropy):
    trainer, batch, (policy, *critics), after = one_update(tfrl.SAC, **settings)

    def act(weights, observations):
        return reference.squashed_gaussian(reference.mlp(weights, observations, 2), FixedNoise.values)

    def soft_value(weights, pair, observations):
        actions, log_probs = act(weights, observations)
        return np.minimum(*(q(critic, observations, actions) for critic in pair)) - temperature * log_probs

    targets = batch.rewards + 0.9 * ~batch.terminated * soft_value(policy, critics[2:], batch.next_observations)
    pair = [
        descended(lambda w: np.mean((q(w, batch.observations, batch.actions) - targets) ** 2), w) for w in critics[:2]
    ]
    expected = [
        descended(lambda w: -soft_value(w, pair, batch.observations).mean(), policy),
        *pair,
        *map(followed, critics[2:], pair),
    ]
    np.testing.assert_allclose(np.concatenate(after), np.concatenate(expected), atol=2e-5)
    entropy = -act(policy, batch.observations)[1].mean()
    expected_log_temperature = np.log(temperature) - 0.05 * (entropy - target_entropy)
    assert trainer.log_temperature.numpy() == pytest.approx(expected_log_temperature, abs=1e-5)


@pytest.mark.parametrize("duelling", [False, True])
def test_a_masked_double_dqn_update_matches_numpy(duelling):
    env = lambda: Noise(action_space=spaces.Discrete(4), masked=True)  # noqa: E731
    _, batch, (_, critic, target), after = one_update(tfrl.DQN, env, action_masks=True, duelling=duelling)

    def values(weights, observations):
        outputs = reference.mlp(weights, observations, 4 + duelling)
        return outputs[:, :1] + outputs[:, 1:] - outputs[:, 1:].mean(1, keepdims=True) if duelling else outputs

    best = np.where(batch.next_action_masks, values(critic, batch.next_observations), -np.inf).argmax(1)
    targets = batch.rewards + 0.9 * ~batch.terminated * values(target, batch.next_observations)[range(8), best]
    critic = descended(
        lambda w: np.mean((values(w, batch.observations)[range(8), batch.actions] - targets) ** 2), critic
    )
    np.testing.assert_allclose(after[1:], [critic, followed(target, critic)], atol=2e-5)


@pytest.mark.parametrize(("settings", "moved_to"), [({}, 20 - 0.05 * 0.1 * 2 * 17), ({"saturation_penalty": 0}, 20)])
def test_a_policy_in_the_flat_end_of_its_tanh_is_drawn_back(settings, moved_to):
    trainer = small("DDPG", **PLAIN | settings)
    layer = trainer.policy.output_layer
    layer.set_weights([np.zeros((4, 1)), np.array([20.0])])
    iterate(trainer)
    assert flat([layer.bias]) == pytest.approx([moved_to])


def test_the_target_takes_the_smaller_critic_for_each_transition():
    trainer = small("CDQ", Counter, gamma=0.5, hidden_sizes=(), normalize_observations=False)
    for target, slope, offset in zip(trainer.target_critics, (8, -2), (2, 6), strict=True):
        target.set_weights([np.array([[slope], [0]]), np.array([offset])])
    batch = tfrl.Transitions(None, None, np.ones(2, "f"), np.float32([[0], [1]]), np.zeros(2, bool))
    assert trainer.critic_target(batch).numpy().tolist() == [2, 3]


@pytest.mark.parametrize("settings", [{"clip_targets": True}, {"popart": True, "reward_scale": 50}])
def test_a_time_limit_is_not_a_termination_and_positive_returns_are_not_clipped(settings):
    trainer = small(
        "DDPG",
        Constant,
        gamma=0.9,
        tau=0.5,
        learning_rate=0.02,
        gradient_steps=50,
        run_eagerly=False,
        lr_schedule="linear",
        activation="tanh",
        **settings,
    )
    trainer.train(800)
    assert trainer.q_value([0.0], trainer.predict([0.0])[0]) == pytest.approx(10, abs=0.3)


@pytest.mark.parametrize(
    ("settings", "bias", "expected"),
    [
        ({}, 99, 47.5),
        ({"clip_targets": True}, 99, 0),
        ({"clip_targets": True, "reward_scale": 3}, -99, -4),
        ({"target_range": (-1, 7)}, 99, 7),
    ],
)
def test_targets_are_clipped_to_what_the_scaled_rewards_allow(settings, bias, expected):
    trainer = small("DDPG", lambda: Counter(timeout=True, reward=-2.0), gamma=0.5, **settings)
    trainer.target_critics[0].output_layer.set_weights([np.zeros((4, 1)), np.array([bias])])
    assert iterate(trainer)["train/mean_target"] == [pytest.approx(expected)]


def test_the_policy_and_targets_wait_for_their_delay_across_rounds():
    trainer, moved = small("TD3", policy_delay=3, normalize_observations=False), []
    for _ in range(4):
        before = [flat(model.weights) for model in (trainer.policy, trainer.target_critics[1])]
        iterate(trainer)
        moved.append(
            [
                (flat(m.weights) != w).any()
                for m, w in zip((trainer.policy, trainer.target_critics[1]), before, strict=True)
            ]
        )
    assert moved == [[False] * 2, [False] * 2, [True] * 2, [False] * 2]


def test_whole_delays_in_one_call_equal_calls_that_cut_across_them():
    whole, cut = (small("TD3", policy_delay=3, gradient_steps=6) for _ in range(2))
    whole.replay.add(whole.collect())
    (samples,), seeds = whole._replay_sampler.sample_round(whole.rng), np.arange(6)
    whole._learn(samples, seeds)
    for piece in np.split(seeds, 3):
        cut._learn(samples.map_steps(operator.itemgetter(piece)), piece)
    assert (whole.critic_optimizer.iterations, whole.policy_optimizer.iterations) == (6, 2)
    np.testing.assert_array_equal(everything(whole), everything(cut))


def test_targets_can_move_once_a_round():
    trainer = small("DDPG", gradient_steps=3, target_update="round", **PLAIN)
    before = flat(trainer.target_critics[0].weights)
    iterate(trainer)
    np.testing.assert_allclose(
        flat(trainer.target_critics[0].weights), followed(before, flat(trainer.critic.weights)), atol=1e-6
    )


@pytest.mark.parametrize("network", ["policy", "critic"])
def test_l2_decays_the_hidden_kernels_alone(network):
    plain, decayed = (small("DDPG", **PLAIN | {f"{network}_l2": weight}) for weight in (0, 2))
    start = getattr(plain, network).get_weights()
    iterate(plain), iterate(decayed)
    changes = [
        b - a
        for a, b in zip(getattr(plain, network).get_weights(), getattr(decayed, network).get_weights(), strict=True)
    ]
    np.testing.assert_allclose(changes[0], -0.05 * 2 * start[0], atol=1e-6)
    assert not any(change.any() for change in changes[1:])


@pytest.mark.parametrize("per_variable", [False, True])
def test_gradients_are_clipped_together_or_one_by_one(per_variable):
    trainer = small("DDPG", **PLAIN | {"learning_rate": 10, "max_grad_norm": 1e-3, "clip_per_variable": per_variable})
    start = trainer.critic.get_weights()
    iterate(trainer)
    norms = [np.linalg.norm(b - a) for a, b in zip(start, trainer.critic.get_weights(), strict=True)]
    np.testing.assert_allclose(norms if per_variable else np.linalg.norm(norms), 1e-2, rtol=1e-3)


def test_the_policy_and_the_critic_each_step_with_their_own_optimizer_and_rate():
    _, batch, (policy, critic, target_critic, target_policy), after = one_update(
        tfrl.DDPG, critic_optimizer="adam", critic_learning_rate=0.01, preactivation_penalty=0.7
    )
    next_actions = np.tanh(reference.mlp(target_policy, batch.next_observations, 1))
    targets = batch.rewards + 0.9 * ~batch.terminated * q(target_critic, batch.next_observations, next_actions)

    def critic_loss(weights):
        return np.mean((q(weights, batch.observations, batch.actions) - targets) ** 2)

    critic -= 0.01 * np.sign(reference.derivative(critic_loss, critic))  # Adam's first step

    def policy_loss(weights):
        outputs = reference.mlp(weights, batch.observations, 1)
        return 0.7 * np.mean(outputs**2) - q(critic, batch.observations, np.tanh(outputs)).mean()

    np.testing.assert_allclose(after[0], descended(policy_loss, policy), atol=1e-4)
    np.testing.assert_allclose(after[1], critic, atol=1e-4)


def test_inverted_gradients_replace_the_tanh_in_the_policys_update():
    _, batch, (policy, *_), (policy_after, critic, *_) = one_update(tfrl.DDPG, invert_gradients=True)
    actions = reference.mlp(policy, batch.observations, 1)
    slopes = (q(critic, batch.observations, actions + 1e-6) - q(critic, batch.observations, actions)) / 1e-6
    room = np.where(slopes > 0, 1 - actions[:, 0], actions[:, 0] + 1) / 2
    expected = descended(lambda w: -np.mean(slopes * room * reference.mlp(w, batch.observations, 1)[:, 0]), policy)
    np.testing.assert_allclose(policy_after, expected, atol=2e-5)


def test_updates_have_their_number_and_size_and_begin_at_learning_starts():
    sizes = []

    class Watched(tfrl.DDPG):
        def process_batch(self, batch):
            sizes.append((self.steps, len(batch.rewards)))
            return batch

    small(Watched, learning_starts=20, gradient_steps=2, batch_size=5).train(48)
    assert sizes == [(32, 5), (32, 5), (48, 5), (48, 5)]


def test_a_cosine_schedule_sets_each_rounds_rate():
    history = small("DDPG", learning_rate=0.4, lr_schedule="cosine").train(48)
    np.testing.assert_allclose(history["train/critic_learning_rate"], [0.4, 0.3, 0.1], rtol=1e-5)


def test_clipped_values_do_not_run_away():
    trainer = small(
        "DDPG", Counter, popart=True, popart_clip=0.3, gradient_steps=300, run_eagerly=False, **PLAIN | {"gamma": 0}
    )
    iterate(trainer, 2)
    batch = trainer.replay.sample(20, trainer.rng)
    assert 0.25 < np.abs(trainer.critic(batch.observations, batch.actions)).max() < 2


def test_dqn_learns_from_images_and_l2_reaches_the_convolutions():
    images = spaces.Box(0, 255, (4, 36, 36), np.uint8)
    trainer = small("DQN", lambda: Noise(images, spaces.Discrete(2)), critic_l2=0.1)
    kernels = [variable for variable in trainer.critic_variables if len(variable.shape) == 4]
    before = flat(kernels)
    iterate(trainer)
    assert len(kernels) == 3 and all(kernel.regularizer for kernel in kernels) and (flat(kernels) != before).all()


def test_the_baselines_preset_builds_the_original_networks():
    trainer = tfrl.DDPG("Pendulum-v1", preset="baselines")
    shapes = [tuple(weight.shape) for weight in trainer.critic.trainable_weights if weight.name in ("kernel", "gamma")]
    assert shapes == [(3, 64), (64,), (65, 64), (64,), (64, 1)]
    assert 0.002 < np.abs(trainer.policy.output_layer.kernel).max() <= 0.003


def test_each_network_can_have_a_keras_optimizer():
    trainer = small("DDPG", optimizer=keras.optimizers.RMSprop(0.0), critic_optimizer=keras.optimizers.SGD(0.1))
    before = flat(trainer.policy_variables), flat(trainer.critic_variables)
    iterate(trainer)
    assert (flat(trainer.policy_variables) == before[0]).all() and (flat(trainer.critic_variables) != before[1]).any()


OWN_OPTIMIZER = keras.optimizers.SGD(0.5)


@pytest.mark.parametrize("rate", ["learning_rate", "critic_learning_rate"])
def test_a_rate_that_an_imported_optimizer_would_ignore_is_refused(rate):
    made = f"{__name__}:OWN_OPTIMIZER"
    with pytest.raises(tfrl.UsageError, match=f"^{rate} would be ignored"):
        small("DDPG", optimizer=made, **{rate: 0.1})
    for optimizers in ({"optimizer": "keras.optimizers:SGD"}, {"optimizer": made, "critic_optimizer": "adam"}):
        assert small("DDPG", **optimizers, **{rate: 0.25}).critic_optimizer.learning_rate == 0.25


def test_tuple_observations_are_normalised_and_clipped_in_training_as_in_acting():
    trainer = small("SAC", lambda: Noise(NESTED_OBSERVATIONS), observation_clip=0.5)
    iterate(trainer)
    assert trainer.policy.preprocessor is trainer.target_critics[1].preprocessor
    observation = draw(NESTED_OBSERVATIONS, np.random.default_rng(0))
    far, farther = (observation | {"body": (np.full((2, 2), size), 0)} for size in (50.0, 90.0))
    assert trainer.q_value(far, [0.0]) == trainer.q_value(farther, [0.0]) != trainer.q_value(observation, [0.0])


def test_hindsight_obeys_the_warm_up_and_the_reward_scale():
    seen = []

    class Watched(tfrl.DDPG):
        def critic_target(self, batch):
            seen.extend(zip(batch.rewards.numpy(), batch.terminated.numpy(), strict=True))
            return super().critic_target(batch)

    trainer = small(Watched, Line, her=True, reward_scale=3, learning_starts=20, batch_size=64)
    iterate(trainer)
    assert not seen
    iterate(trainer)
    assert set(seen) == {(-3, False), (0, True)}
    assert np.abs(trainer.normalize(trainer.replay.sample(50, trainer.rng).observations)["desired_goal"]).max() < 5


def test_logged_metrics_cover_only_their_own_interval_and_a_fixed_reference_batch():
    history = iterate(small("DDPG", lambda: Counter((8, 4, 4)), learning_rate=0, normalize_observations=False), 3)
    assert history["episode/mean_length"] == [8, 4, 8]
    for name in ("q", "policy_q", "action"):
        assert len(set(history[f"train/reference_mean_{name}"])) == 1 and history[f"train/reference_std_{name}"][0] > 0
    assert history["train/max_target"][0] > history["train/mean_target"][0]


def test_training_again_continues_from_the_same_weights():
    whole, pieces = small("CDQ"), small("CDQ")
    whole.train(48), iterate(pieces, 3)
    np.testing.assert_array_equal(everything(whole), everything(pieces))


@pytest.mark.parametrize("space", [SKILLS, spaces.OneOf(SKILLS[1].spaces)])
def test_skills_work_in_training_predict_and_q_value(space):
    trainer = small("TD3", lambda: Noise(action_space=space), gradient_steps=2)
    iterate(trainer)
    action, _ = trainer.predict(np.zeros(3))
    assert space.contains(action) and np.isfinite(trainer.q_value(np.zeros(3), action))
    outputs = tf.saved_model.load(str(trainer.export("policy"))).signatures["serving_default"](
        observation=tf.zeros((1, 3))
    )
    assert outputs.keys() == {"action_0", "action_1_0", "action_1_1"} and outputs["action_0"][0] == action[0]
