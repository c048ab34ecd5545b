"""When off-policy trainers collect and update."""

import threading

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.support.envs import Counter
from tests.support.simulators import Wander
from tests.support.trainers import everything, iterate, small

GREEDY = {"action_noise": "none", "learning_rate": 0.1, "normalize_observations": False, "num_envs": 1}
COMPILED = {"run_eagerly": False, "log_every": 10_000}


class InTurn(tfrl.DDPG):
    overlaps_update = False


@pytest.mark.parametrize(("overlap", "lag"), [(True, 1), (False, 0)])
def test_a_round_acts_on_the_weights_from_before_the_last_update_if_it_may_overlap(overlap, lag):
    env = Counter((8,))
    trainer = small("DDPG", env, overlap_updates=overlap, **GREEDY)
    first_actions = []
    for _ in range(4):
        first_actions.append(trainer.predict([0])[0])
        iterate(trainer)
    assert len(np.unique(first_actions)) == 4
    np.testing.assert_allclose(env.received[::8][lag:], first_actions[: 4 - lag], atol=1e-6)


def test_overlapping_gives_the_run_that_taking_turns_does():
    trainers = [small(algorithm, Wander, gradient_steps=200, **COMPILED) for algorithm in (tfrl.DDPG, InTurn)]
    for trainer in trainers:
        trainer.train(200)
    np.testing.assert_array_equal(*map(everything, trainers))


def test_environments_step_while_an_update_runs():
    is_updating = threading.Event()
    has_stepped = threading.Event()

    class Signalling(Counter):
        def step(self, action):
            if len(self.received) == 16 and is_updating.wait(20):
                has_stepped.set()
            return super().step(action)

    def wait_for_a_step():
        if len(env.received) < 16:  # the update that compiles does not overlap
            return np.float32(1)
        is_updating.set()
        return np.float32(has_stepped.wait(20))

    class Waiting(tfrl.DDPG):
        def critic_target(self, batch):
            self.record({"min_overlapped": tf.reshape(tf.numpy_function(wait_for_a_step, [], tf.float32), [])})
            return super().critic_target(batch)

    env = Signalling()
    history = small(Waiting, env, num_envs=1, jit_compile=False, **COMPILED).train(24)
    assert history["train/min_overlapped"] == [1]


def test_with_whole_episodes_updates_come_only_between_episodes_and_at_the_usual_rate():
    events = []

    class Rig(Counter):
        def reset(self, **options):
            events.append("[")
            return super().reset(**options)

        def step(self, action):
            result = super().step(action)
            events.append("]" if result[2] else ".")
            return result

    class Watched(tfrl.DDPG):
        def critic_target(self, batch):
            events.append("u")
            return super().critic_target(batch)

    small(Watched, Rig((5, 3)), num_envs=1, train_freq=2, whole_episodes=True).train(13)
    assert "".join(events) == "[....]uu[..]uu[....]uu"
