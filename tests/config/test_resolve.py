import pytest

from tfrl import UsageError
from tfrl.cli.train_arguments import parse_train_arguments
from tfrl.config.presets import PRESETS
from tfrl.config.resolve import ALGORITHMS, resolve


def test_the_users_settings_override_a_preset():
    config = resolve(ALGORITHMS["ppo"], {"gae_lambda": 0.5}, "spinningup")
    assert (config.gae_lambda, config.update_epochs, config.batch_size, config.learning_rate) == (0.5, 80, 0, 3e-4)


@pytest.mark.parametrize("envs", [1, 5, 8])
def test_a_presets_steps_are_a_total_over_environments(envs):
    assert resolve(ALGORITHMS["trpo"], {"num_envs": envs}, "spinningup").rollout_steps * envs == 4000


def test_every_preset_resolves_for_the_algorithms_that_it_suits():
    for preset, recipe in PRESETS.items():
        suited = [config for config in ALGORITHMS.values() if issubclass(config, tuple(recipe))]
        assert suited and all(resolve(config, {}, preset) != resolve(config, {}) for config in suited)


def test_garage_moves_targets_once_a_round_only_with_her():
    assert resolve(ALGORITHMS["ddpg"], {"her": True}, "garage").target_update == "round"
    assert resolve(ALGORITHMS["ddpg"], {}, "garage").target_update == "step"


def test_unset_num_envs_rises_to_the_workers_and_updates_keep_pace():
    config = resolve(ALGORITHMS["ddpg"], {}, workers=4)
    assert (config.num_envs, config.updates_per_round()) == (4, 4 * config.train_freq)
    with pytest.raises(UsageError, match="4 workers cannot share num_envs=2"):
        resolve(ALGORITHMS["ddpg"], {"num_envs": 2}, workers=4)


@pytest.mark.parametrize(
    ("algo", "settings", "preset", "message"),
    [
        ("ppo", {"gama": 0.9}, None, "Did you mean gamma"),
        ("trpo", {"clip_range": 0.1}, None, "ignore clip_range, which is for ppo"),
        ("ppo", {"vf_coef": 1}, None, "needs share_network"),
        ("ppo", {"sequence_units": 8}, None, "needs sequence_model"),
        ("ddpg", {"her_k": 2}, None, "needs her"),
        ("sac", {"clip_targets": True}, None, "target_range"),
        ("dqn", {"action_noise": "ou"}, None, "use epsilon"),
        ("trpo", {"share_network": True}, None, "trust region"),
        ("ppo", {"episodes_per_trial": 2}, None, "needs a policy with memory"),
        ("ddpg", {"clip_targets": True, "gamma": 1}, None, "no bound"),
        ("ppo", {}, "spiningup", "Did you mean spinningup"),
        ("ppo", {}, "baselines", "Its presets are"),
    ],
)
def test_settings_that_cannot_work_are_refused(algo, settings, preset, message):
    with pytest.raises(UsageError, match=message):
        resolve(ALGORITHMS[algo], settings, preset)


def test_the_garage_preset_has_the_originals_rates_and_clips_targets_with_her():
    config = resolve(ALGORITHMS["ddpg"], {"her": True}, "garage")
    assert (config.learning_rate, config.critic_learning_rate) == (1e-4, 1e-3)
    assert config.clip_targets and not config.normalize_observations and config.observation_clip is None


def test_the_original_rl2_has_twin_grus_and_nothing_else():
    config = resolve(ALGORITHMS["ppo"], {"episodes_per_trial": 100}, "rl2-original")
    assert (config.sequence_model, config.sequence_units, config.share_network) == ("gru", 256, False)
    assert not (config.keyed_memory or config.hidden_sizes or config.encoder_sizes)
    assert (config.learning_rate, config.critic_learning_rate, config.lr_schedule) == (3e-4, 1e-3, "constant")
    assert (config.gae_lambda, config.ent_coef, config.final_ent_coef) == (0.3, 0.01, None)


@pytest.mark.parametrize("flags", ["--preset mujoco,tqc", "--preset mujoco --preset tqc"])
def test_presets_combine(flags):
    parsed = parse_train_arguments(["--algo", "sac", *flags.split()], description=None)
    config = resolve(parsed.config_class, parsed.settings, parsed.preset)
    assert (config.learning_starts, config.dropped_quantiles) == (10_000, 2)
