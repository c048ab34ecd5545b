"""Settings and presets. Nothing here imports TensorFlow or the rest of tfrl."""
