import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.support.envs import SKILLS, Constant, Counter, Noise
from tests.support.trainers import iterate, small
from tfrl.models.layers import float_weights


def deviations(env=Constant, steps=1000, **settings):
    """How far each collected action is from the policy's own, as [environment, time]."""
    trainer = small("DDPG", env, train_freq=steps, **settings)
    batch = trainer.collect()
    own = np.tanh(trainer.policy(batch.observations.reshape(-1, 1))).reshape(batch.actions.shape)
    return (batch.actions - own)[..., 0]


def test_gaussian_noise_has_its_scale_on_the_unit_range_and_differs_by_environment():
    noise = deviations(lambda: Constant(spaces.Box(0, 100, (1,))), action_noise_scale=0.2)
    assert noise.std() == pytest.approx(0.2, abs=0.01) and abs(np.corrcoef(noise)[0, 1]) < 0.1
    assert np.abs(deviations(action_noise="none")).max() < 1e-6


def test_ornstein_uhlenbeck_noise_accumulates_and_resets_with_each_episode():
    by_step = deviations(steps=2500, action_noise="ou", action_noise_scale=1.0).reshape(-1, 5).std(0)
    np.testing.assert_allclose(by_step, 0.1 * np.sqrt([1, 2, 3, 4, 5]), rtol=0.08)


def test_epsilon_is_the_chance_of_a_uniform_action():
    assert np.mean(np.abs(deviations(action_noise="none", epsilon=0.3)) > 1e-6) == pytest.approx(0.3, abs=0.03)


def test_epsilon_follows_its_schedule():
    trainer = small("DQN", "CartPole-v1", buffer_size=2000, final_epsilon=0.2, epsilon_fraction=0.5)
    np.testing.assert_allclose(trainer.train(64)["train/epsilon"], [0.6, 0.2, 0.2, 0.2])


def test_warm_up_actions_are_uniform_and_on_the_policys_scale():
    env = Constant(spaces.Box(np.float32([0, -1]), np.float32([10, 3])))
    stored = small("DDPG", env, num_envs=1, train_freq=500, learning_starts=500).collect().actions[0]
    np.testing.assert_allclose(env.received, [5, 1] + [5, 2] * stored, atol=1e-5)
    np.testing.assert_allclose(stored.std(0), 3**-0.5, atol=0.04)


def test_a_users_own_noise_is_used_and_reset():
    class Ramp(tfrl.ActionNoise):
        level = 0.0

        def __call__(self, rng, size):
            self.level += 0.1
            return np.full(size, self.level)

        def reset(self):
            self.level = 0.0

    np.testing.assert_allclose(
        deviations(steps=6, action_noise=Ramp()), [[0.1, 0.2, 0.3, 0.4, 0.5, 0.1]] * 2, atol=1e-6
    )


def test_parameter_noise_is_drawn_once_for_each_episode_of_each_environment():
    trainer = small("DDPG", Constant, action_noise="none", param_noise=0.2, train_freq=3)
    actions = np.concatenate([trainer.collect().actions[..., 0] for _ in range(5)], 1).reshape(6, 5)
    assert (actions == actions[:, :1]).all() and len(set(actions[:, 0])) == 6


def test_parameter_noise_spares_layer_norm_and_the_statistics():
    trainer = small("DDPG", Counter, param_noise=0.2, layer_norm=True)
    weights = float_weights([trainer.policy])
    values = [weight.numpy() for weight in weights]
    moved = [
        w.name
        for w, a, b in zip(weights, values, trainer.parameter_noise.perturbed(values, 0), strict=True)
        if (a != b).any()
    ]
    assert moved == ["kernel", "bias"] * 2


@pytest.mark.parametrize(("sigma", "factor"), [(1e-4, 1.01), (1.0, 1 / 1.01)])
def test_sigma_adapts_every_fifty_updates_also_with_skills(sigma, factor):
    trainer = small(
        "DDPG",
        lambda: Noise(action_space=SKILLS),
        param_noise=0.1,
        gradient_steps=25,
        run_eagerly=False,
        jit_compile=False,
    )
    trainer.parameter_noise.sigma.assign(sigma)
    history = iterate(trainer, 4)
    np.testing.assert_allclose(history["train/param_noise_sigma"], sigma * factor ** np.array([0, 1, 1, 2]), rtol=1e-5)


def test_sigma_stays_bounded_and_a_choices_distance_does_not_depend_on_the_number_of_actions():
    trainer = small("DQN", lambda: Noise(action_space=spaces.Discrete(200)), param_noise=0.2)
    noise, rng = trainer.parameter_noise, np.random.default_rng(0)
    for _ in range(500):
        noise.adapt(distance=0.0)
    assert noise.sigma.numpy() == 1
    assert noise.squared_distances(rng.normal(size=(100, 3)).astype("f"), rng).mean() > 0.9


@pytest.mark.parametrize(
    ("settings", "std"),
    [
        ({"action_noise_scale": 0.2}, 10),
        ({"action_noise": "ou", "action_noise_scale": 1.0}, 5),
        ({"action_noise": "none", "epsilon": 1.0}, 100 / 12**0.5),
        ({"action_noise": "none"}, 0),
    ],
)
def test_a_prediction_that_is_not_deterministic_has_the_configured_exploration(settings, std):
    trainer = small("DDPG", lambda: Constant(spaces.Box(0, 100, (1,))), **settings)
    actions, _ = trainer.predict(np.zeros((2000, 1)), deterministic=False)
    assert actions.std() == pytest.approx(std, rel=0.08, abs=1e-4) and trainer.is_stochastic == bool(std)


def test_parameter_noise_reaches_predictions_and_evaluations_that_are_not_deterministic():
    env = Constant()
    trainer = small("DDPG", env, num_envs=1, action_noise="none", param_noise=0.2)
    plain = trainer.predict([0.0])[0]
    trainer.evaluate(1), trainer.evaluate(1, deterministic=False)
    assert np.allclose(env.received[:5], plain) and not np.isclose(env.received[5:], plain).any()
    assert trainer.predict([0.0], deterministic=False)[0] != plain
