"""Serve an exported RL² policy, with TensorFlow alone, on a bandit that it has never seen.

python -m tfrl.train --algo ppo --preset rl2 --env tfrl/BernoulliBandit-v0 --episodes-per-trial 10 --run-dir runs/bandit
python examples/serve_bandit.py runs/bandit/policy
"""

import sys

import tensorflow as tf

CHANCES = [0.1, 0.2, 0.1, 0.9, 0.2]

model = tf.saved_model.load(sys.argv[1])
serve = model.signatures["serving_default"]
# Everything is zero at the start of a trial, and this bandit's observation always is.
inputs = {
    name: tf.zeros([1, *spec.shape[1:]], spec.dtype) for name, spec in serve.structured_input_signature[1].items()
}
for pull in range(1, 11):
    outputs = serve(**inputs)
    arm = int(outputs["action"][0])
    reward = tf.cast(tf.random.uniform([1]) < CHANCES[arm], tf.float32)
    print(f"pull {pull}: arm {arm} paid {int(reward[0])}")
    inputs |= {
        "state": outputs["next_state"],
        "previous_action": outputs["action"],
        "previous_reward": reward,
        "previous_done": tf.ones([1]),  # each pull is an episode
    }
