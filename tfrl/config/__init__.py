"""Settings, presets and stored configs. Nothing here imports TensorFlow."""
