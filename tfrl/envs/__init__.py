"""Spaces, making environments, trials and the built-in tasks."""
