"""Runs a SavedModel as TensorFlow Serving does: in a session, and without tfrl."""

import sys

import numpy as np
import tensorflow as tf

with tf.compat.v1.Session(graph=tf.Graph()) as session:
    signatures = tf.compat.v1.saved_model.load(session, ["serve"], sys.argv[1]).signature_def
    inputs, results = np.load("inputs.npz"), {}
    for name in sys.argv[2:]:
        for rows in (1, 7):
            feeds = {info.name: inputs[key][:rows] for key, info in signatures[name].inputs.items()}
            results |= session.run(
                {f"{key}/{rows}": info.name for key, info in signatures[name].outputs.items()}, feeds
            )
assert "tfrl" not in sys.modules
np.savez("outputs.npz", **results)
