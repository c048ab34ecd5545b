"""Checkpoints of older formats, brought up to the present one. `tfrl.config.stored.migrations` does so for settings."""
