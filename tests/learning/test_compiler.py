import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests.support.envs import NESTED_ACTIONS, NESTED_OBSERVATIONS, SKILLS, Line, Noise
from tests.support.trainers import everything, iterate, small, untimed
from tfrl.distributed import Communicator
from tfrl.learning.compiler import Compiler


def test_a_function_is_traced_again_only_for_a_new_shape_or_a_new_whole_number():
    traces = []

    def scaled_sum(values, scale, power):
        traces.append(power)
        return scale * tf.reduce_sum(values**power)

    compiler = Compiler(use_xla=False, run_eagerly=False, ranks=Communicator())
    calls = [([1, 2], 1.0, 2), ([3, 4], 0.5, 2), ([3, 4], 0.5, 3), ([1, 1, 1], 0.5, 3)]
    results = [compiler.call(scaled_sum, (np.float32(values), scale), {"power": n}) for values, scale, n in calls]
    assert results == [5, 12.5, 45.5, 1.5]
    assert traces == [2, 3, 3]


def masked():
    return Noise(action_space=spaces.Discrete(4), masked=True)


TRIALS = {"episodes_per_trial": 2, "sequence_units": 4}
OPTIONS = {
    "nested spaces": ("PPO", lambda: Noise(NESTED_OBSERVATIONS, NESTED_ACTIONS), {"batch_size": 5, "ent_coef": 0.1}),
    "masks and a shared network": ("PPO", masked, {"action_masks": True, "share_network": True, "target_kl": 1e-6}),
    "keyed trials": ("PPO", Noise, TRIALS | {"sequence_model": "gru", "keyed_memory": True, "batch_size": 8}),
    "snail": ("VPG", Noise, TRIALS | {"sequence_model": "snail"}),
    "trust region": ("TRPO", Noise, {"sequence_model": "lstm", "sequence_units": 2, "cg_iters": 2}),
    "baseline": ("NPG", Noise, {"baseline": "linear", "whole_episodes": True, "cg_iters": 2}),
    "skills": ("TD3", lambda: Noise(action_space=SKILLS), {"gradient_steps": 3, "popart": True}),
    "hindsight": ("DDPG", Line, {"her": True, "clip_targets": True, "target_update": "round"}),
    "temperature": ("SAC", Noise, {"gradient_steps": 2, "max_grad_norm": 0.1, "layer_norm": True}),
    "duelling": ("DQN", masked, {"action_masks": True, "duelling": True, "critic_l2": 0.1}),
}


@pytest.mark.parametrize("case", OPTIONS)
def test_a_compiled_update_gives_the_weights_and_metrics_of_an_eager_one(case):
    algorithm, env, settings = OPTIONS[case]
    if "baseline" not in settings:
        settings = settings | {"optimizer": "sgd", "learning_rate": 0.02}  # Adam would magnify rounding errors
    eager = small(algorithm, env, run_eagerly=True, **settings)
    compiled = small(algorithm, env, run_eagerly=False, **settings)
    eager_metrics = untimed(iterate(eager, 2))
    compiled_metrics = untimed(iterate(compiled, 2))

    np.testing.assert_allclose(everything(compiled), everything(eager), rtol=1e-3, atol=1e-4)
    assert compiled_metrics.keys() == eager_metrics.keys()
    for name, values in eager_metrics.items():
        np.testing.assert_allclose(compiled_metrics[name], values, rtol=1e-2, atol=1e-3, err_msg=name)
