import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.support import reference
from tests.support.envs import Constant, Counter, Noise
from tests.support.trainers import flat, iterate, small
from tfrl.algorithms.baselines import LinearBaseline
from tfrl.data.next_steps import can_reuse_outputs
from tfrl.data.padding import pad_to
from tfrl.data.slices import SLICE_STEPS

RAW = {"normalize_observations": False, "popart": False}


class Watched(tfrl.PPO):
    """Keeps the batch that the policy is updated on."""

    def update_policy(self, batch, plan):
        self.seen = [batch]
        super().update_policy(batch, plan)


def prepared(env=Noise, iterations=1, **settings):
    trainer = small(Watched, env, **settings)
    iterate(trainer, iterations)
    return trainer.seen[0]


def reference_start(trainer):
    """A batch, both networks' weights, and the advantages and returns by NumPy."""
    trainer.policy.output_layer.kernel.assign(np.random.default_rng(0).normal(0, 0.3, (4, 1)))
    batch, policy, critic = trainer.collect(), flat(trainer.policy_variables), flat(trainer.critic_variables)
    values, following = (reference.mlp(critic, x, 1)[..., 0] for x in (batch.observations, batch.next_observations))
    gains = reference.advantages(batch, values, following, trainer.config.gamma, trainer.config.gae_lambda)
    assert batch.terminated.any() and batch.truncated.any()
    return batch, policy, critic, (gains - gains.mean()) / gains.std(), gains + values


def log_probs(weights, batch):
    return reference.gaussian_log_prob(batch.actions, reference.mlp(weights, batch.observations, 1), weights[-1])


def test_a_ppo_update_matches_numpy():
    settings = {"optimizer": "sgd", "learning_rate": 0.1, "update_epochs": 3, "ent_coef": 0.05, "max_grad_norm": 0.7}
    trainer = small("PPO", rollout_steps=16, run_eagerly=False, clip_range=0.1, **settings | RAW)
    batch, policy, critic, advantages, returns = reference_start(trainer)
    old = log_probs(policy, batch)

    def policy_loss(weights):
        ratio = np.exp(log_probs(weights, batch) - old)
        return -np.minimum(ratio * advantages, ratio.clip(0.9, 1.1) * advantages).mean() - 0.05 * weights[-1]

    def descend(loss, weights):
        gradient = reference.derivative(loss, weights)
        return weights - 0.1 * gradient * min(1, 0.7 / np.linalg.norm(gradient))

    for _ in range(3):
        policy = descend(policy_loss, policy)
    critic = descend(lambda w: np.mean((reference.mlp(w, batch.observations, 1)[..., 0] - returns) ** 2), critic)
    assert (np.abs(np.exp(log_probs(policy, batch) - old) - 1) > 0.1).any()
    trainer.update(batch)
    np.testing.assert_allclose(flat(trainer.policy_variables), policy, atol=1e-5)
    np.testing.assert_allclose(flat(trainer.critic_variables), critic, atol=1e-5)


def test_a_large_rollout_gets_the_same_advantages_and_logs_in_slices():
    trainer = small("VPG", num_envs=4, rollout_steps=3072, run_eagerly=False, batch_size=0, optimizer="sgd", **RAW)
    batch, policy, critic, advantages, returns = reference_start(trainer)
    assert can_reuse_outputs(batch) and batch.mask.size == 3 * SLICE_STEPS

    def collect_the_same():
        trainer.steps += batch.mask.size
        return batch

    trainer.collect = collect_the_same
    history = iterate(trainer)

    def critic_loss(weights):
        return np.mean((reference.mlp(weights, batch.observations, 1)[..., 0] - returns) ** 2)

    gradient = reference.derivative(lambda weights: np.mean(log_probs(weights, batch) * advantages), policy)
    np.testing.assert_allclose(
        flat(trainer.policy_variables), policy + trainer.config.learning_rate * gradient, atol=1e-6
    )
    change = critic_loss(flat(trainer.critic_variables)) - critic_loss(critic)
    assert history["train/critic_loss_change"][-1] == pytest.approx(change, rel=1e-2)


def test_a_vpg_update_matches_numpy():
    trainer = small("VPG", rollout_steps=16, optimizer="sgd", learning_rate=0.1, **RAW)
    batch, policy, _, advantages, _ = reference_start(trainer)
    trainer.update(batch)
    gradient = reference.derivative(lambda weights: np.mean(log_probs(weights, batch) * advantages), policy)
    np.testing.assert_allclose(flat(trainer.policy_variables), policy + 0.1 * gradient, atol=1e-5)


@pytest.mark.parametrize("algorithm", ["NPG", "TRPO"])
def test_a_natural_gradient_update_matches_an_explicit_fisher_matrix(algorithm):
    trainer = small(algorithm, rollout_steps=16, cg_iters=40, target_kl=0.3, run_eagerly=algorithm == "NPG", **RAW)
    batch, policy, _, advantages, _ = reference_start(trainer)
    observations, old, std = batch.observations.reshape(-1, 3), log_probs(policy, batch), np.exp(policy[-1])
    jacobian = reference.derivative(lambda weights: reference.mlp(weights, observations, 1)[:, 0], policy)
    fisher = jacobian.T @ jacobian / len(jacobian) / std**2 + np.diag([0.1] * (len(policy) - 1) + [2.1])

    def surrogate(weights):
        return np.mean(np.exp(log_probs(weights, batch) - old) * advantages)

    def kl(weights):
        shift = reference.mlp(weights, observations, 1) - reference.mlp(policy, observations, 1)
        return np.mean(weights[-1] - policy[-1] + (std**2 + shift**2) / (2 * np.exp(2 * weights[-1])) - 0.5)

    direction = np.linalg.solve(fisher, reference.derivative(surrogate, policy))
    tries = [policy + 0.8**j * np.sqrt(0.6 / (direction @ fisher @ direction)) * direction for j in range(10)]
    expected = next(w for w in tries if algorithm == "NPG" or (kl(w) <= 0.3 and surrogate(w) >= surrogate(policy)))
    trainer.update(batch)
    np.testing.assert_allclose(flat(trainer.policy_variables), expected, atol=3e-4)


def lone_log_std(reward=1.0, progress=0.0, **settings):
    """TRPO on N(0, 1) with only its log-std free, after an update on action 0 with this advantage."""
    policy = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros", trainable=False)])
    plain = {"baseline": "zero", "gamma": 0, "normalize_advantage": False, "cg_damping": 0, "initial_log_std": 0}

    class Forced(tfrl.TRPO):
        def process_batch(self, batch):
            return batch._replace(actions=tf.zeros_like(batch.actions), progress=progress)

    trainer = small(Forced, lambda: Counter(reward=reward), policy=policy, **plain | settings)
    return iterate(trainer), flat(trainer.policy_variables)


def test_the_line_search_rejects_a_step_just_outside_the_trust_region():
    history, weights = lone_log_std()
    np.testing.assert_allclose([*weights, *history["train/kl"]], [-0.08, 0.006755], atol=1e-6)
    assert history["train/backtracks"] == [1]


def test_the_trust_region_follows_its_schedule():
    """At δ = 0.0025 the full step is −0.05, whose KL of 0.002585 is rejected."""
    history, weights = lone_log_std(progress=0.75, final_target_kl=0)
    np.testing.assert_allclose([*weights, *history["train/backtracks"]], [-0.04, 1], atol=1e-6)


@pytest.mark.parametrize("settings", [{"reward": 0.0}, {"backtrack_iters": 1}])
def test_without_a_good_step_the_policy_stays_and_the_log_shows_it(settings):
    history, weights = lone_log_std(**settings)
    assert list(weights) == history["train/step_norm"] == history["train/kl"] == [0]


def test_a_time_limit_is_not_a_termination():
    trainer = small("PPO", Constant, gamma=0.9, learning_rate=0.02, critic_epochs=10, run_eagerly=False, reward_scale=3)
    trainer.train(4000)
    assert trainer.value([0.0]) == pytest.approx(10, abs=0.2)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"sequence_model": "lstm", "share_network": True},
        {"sequence_model": "gru", "episodes_per_trial": 2, "action_embedding": 3, "keyed_memory": True},
        {"sequence_model": "snail", "sequence_units": 8},
    ],
)
def test_the_update_starts_from_the_distribution_that_acted(settings):
    """With almost no spread, the stored actions are the running actor's means."""
    batch = prepared(lambda: Noise(drift=0.5), 3, initial_log_std=-25, learning_rate=0, **settings)
    assert np.std(batch.actions[batch.mask]) > 1e-4
    np.testing.assert_allclose(batch.parameters[..., :1][batch.mask], batch.actions[batch.mask], atol=1e-6)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [("PPO", {}), ("PPO", {"sequence_model": "gru"}), ("TRPO", {"sequence_model": "lstm", "cg_iters": 2})],
)
def test_longer_padding_full_of_nan_changes_nothing(algorithm, settings):
    results = []
    for extra in (0, 3):
        trainer = small(
            algorithm, whole_episodes=True, batch_size=0, optimizer="sgd", ent_coef=0.1, rollout_steps=4, **settings
        )
        batch = trainer.collect()
        batch = pad_to(batch, batch.mask.shape[1] + extra)
        if extra:
            mask = batch.mask
            batch = batch.map_steps(
                lambda x, m=mask: np.where(m.T, x.T, np.nan).T.astype("f") if x.dtype.kind == "f" else x
            )
        trainer.update(batch)
        logged = [total for total, _ in trainer._logbook.recorder.totals.values()]
        results.append([*flat(trainer.policy_variables + trainer.critic_variables), *logged])
    np.testing.assert_allclose(*results, rtol=1e-3, atol=1e-5, equal_nan=False)


def test_returns_run_across_the_episodes_of_a_trial():
    settings = {"sequence_model": "gru", "episodes_per_trial": 2, "gamma": 1, "value_target": "reward_to_go"}
    batch = prepared(lambda: Counter((2,), timeout=True), rollout_steps=4, **settings)
    np.testing.assert_allclose(batch.returns, [[6, 5, 3, 2]] * 2, atol=1e-5)


def test_advantages_are_standardised_over_valid_steps_and_can_be_made_positive():
    plain, positive = (np.asarray(b.advantages[b.mask]) for b in (prepared(), prepared(positive_advantage=True)))
    np.testing.assert_allclose([plain.mean(), plain.std()], [0, 1], atol=1e-5)
    np.testing.assert_allclose(positive, plain - plain.min(), atol=1e-5)


@pytest.mark.parametrize("memory", [{}, {"sequence_model": "gru", "share_network": True}])
@pytest.mark.parametrize(("target_kl", "passes"), [(None, 3), (1e-9, 1)])
def test_passes_stop_once_the_kl_is_too_large(target_kl, passes, memory):
    assert iterate(small("PPO", update_epochs=3, target_kl=target_kl, **memory))["train/policy_passes"] == [passes]


@pytest.mark.parametrize("weight", [0, 0.5])
def test_a_shared_network_trains_its_value_head_by_vf_coef(weight):
    trainer = small("PPO", share_network=True, vf_coef=weight, sequence_model="gru", popart=False)
    before = flat(trainer.critic.output_layer.weights)
    iterate(trainer)
    assert trainer.critic.torso is trainer.policy.torso
    assert np.array_equal(flat(trainer.critic.output_layer.weights), before) == (weight == 0)


def test_the_entropy_bonus_follows_its_schedule():
    trainer = small("VPG", ent_coef=1, final_ent_coef=0.2, learning_rate=0, initial_log_std=0)
    batch = trainer.collect()._replace(progress=0.5)
    bonus = trainer.entropy_bonus(trainer.distribution(batch), batch)
    assert float(bonus) == pytest.approx(0.6 * 0.5 * np.log(2 * np.pi * np.e))


def test_the_logged_entropy_is_analytic():
    history = iterate(
        small("PPO", lambda: Noise(action_space=spaces.Box(-1, 1, (2,))), learning_rate=0, initial_log_std=0)
    )
    assert history["train/entropy"] == [pytest.approx(np.log(2 * np.pi * np.e))]


def test_the_linear_baseline_recovers_a_function_of_its_features():
    rng, baseline = np.random.default_rng(0), LinearBaseline()
    features, steps = rng.normal(0, 8, (200, 2)), rng.integers(300, size=200)
    returns = features.clip(-10, 10)[:, 0] ** 2 - features.clip(-10, 10)[:, 1] + (steps / 100) ** 3 + 4
    baseline.fit(features, steps, returns)
    np.testing.assert_allclose(baseline.predict(features, steps), returns, atol=1e-3)


def test_a_baseline_object_is_fitted_after_it_is_used():
    settings = {
        "baseline": "linear",
        "whole_episodes": True,
        "gamma": 1,
        "gae_lambda": 1,
        "normalize_observations": False,
    }
    assert not np.any(prepared(Counter, 1, **settings).values)
    np.testing.assert_allclose(prepared(Counter, 2, **settings).values[0, :3], [6, 5, 3], atol=1e-3)


def test_a_supplied_action_embedding_stays_fixed():
    matrix = np.arange(6.0).reshape(3, 2)
    trainer = small(
        "PPO",
        lambda: Noise(action_space=spaces.Discrete(3)),
        sequence_model="gru",
        episodes_per_trial=2,
        action_embedding=matrix,
    )
    assert "episode/mean_return_2" in iterate(trainer)
    np.testing.assert_array_equal(trainer.policy.torso.encoder.embedding.kernel, matrix)


def test_the_recurrent_fisher_product_is_the_hessian_of_the_kl():
    trainer = small("TRPO", sequence_model="gru", sequence_units=2, **RAW)
    trainer.policy.output_layer.kernel.assign(np.ones((4, 1)))
    batch = trainer.collect()
    batch, start = batch._replace(parameters=trainer.parameters(batch)), flat(trainer.policy_variables)
    vector = np.random.default_rng(0).normal(size=len(start))
    product = tf.function(lambda: trainer.fisher_product(batch, np.float32(vector)), autograph=False)()

    def slope(step):
        trainer.move_policy(np.float32(start + step * vector))
        return trainer.gradient(lambda: trainer.kl(batch), trainer.policy_variables)[1].numpy()

    np.testing.assert_allclose(
        product, (slope(2e-4) - slope(-2e-4)) / 4e-4, rtol=0.02, atol=0.02 * np.abs(product).mean()
    )


def test_episodes_of_varying_length_cause_few_compilations():
    trainer = small("PPO", whole_episodes=True, run_eagerly=False, jit_compile=False, batch_size=4)
    assert len(set(np.diff(iterate(trainer, 40)["steps"]))) > 5
    functions = [function for function, *_ in trainer._learner.compiler._traces]
    assert max(map(functions.count, functions)) <= 3


def test_snail_needs_a_bound_on_episodes():
    with pytest.raises(tfrl.UsageError, match="Set max_episode_steps"):
        small("PPO", Counter, sequence_model="snail")


def test_repeating_a_seed_is_refused_where_tasks_are_sampled():
    with pytest.raises(tfrl.UsageError, match="has sample_tasks"):
        small("PPO", "tfrl/BernoulliBandit-v0", sequence_model="gru", episodes_per_trial=2, repeat_trial_seed=True)
